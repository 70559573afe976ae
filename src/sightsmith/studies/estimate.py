"""How long a study takes, by timing a few steps of each of its networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from sightsmith.datasets.sources.base import Share
from sightsmith.datasets.training_data import TrainingData
from sightsmith.networks.creation import build
from sightsmith.studies.arms import Arm, Training
from sightsmith.studies.jobs import Job
from sightsmith.support.console import track
from sightsmith.training.budget import SCORING_COST, step_seconds
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Batching

_FEEDING_COST = 1.05  # of a step with its pictures' augmentation, in steps without
_RUN_SECONDS = 2.0  # to set a run up and write it, beside...
_READING_SECONDS = 3e-4  # ...this for each picture
_PROCESS_SECONDS = 5.0  # to start one


@dataclass(frozen=True)
class Estimate:
    fixed: float
    per_step: float

    def seconds(self, steps: int) -> float:
        return self.fixed + steps * self.per_step

    def steps_within(self, seconds: float) -> int:
        return int((seconds - self.fixed) / self.per_step)


@dataclass(frozen=True)
class Estimator:
    data: TrainingData
    pretraining_data: TrainingData | None
    lanes: list[str]
    precision: str

    def batching(self, job: Job) -> Batching:
        return Batching.of(job.training.recipe, max(1, round(job.share * len(self._data(job).train))), 1)

    def estimate(self, jobs: Sequence[Job], scorings: Sequence[tuple[Arm, int]]) -> Estimate:
        """`scorings` are arms, and how many views each must score once the runs are over."""
        pace, lanes = cache(self._picture_seconds), min(len(self.lanes), max(1, len(jobs)))
        fixed = per_step = 0.0
        for job in track(jobs, "Timing", len(jobs)):
            data, batching, picture = self._data(job), self.batching(job), pace(job.training)
            validated = len(data.val) * (2 if job.training.recipe.average_decay else 1)
            in_step = _FEEDING_COST * batching.total_batch + SCORING_COST * validated / batching.steps_per_epoch
            per_step += job.length * picture * in_step
            passed = validated / 2 + data.closing_pictures + (len(data.train) + len(data.val)) * bool(job.after)
            fixed += SCORING_COST * picture * passed + _READING_SECONDS * (len(data.train) + len(data.val))
            fixed += _RUN_SECONDS + _PROCESS_SECONDS * (len(self.lanes) > 1)
        scoring = sum(SCORING_COST * pace(arm.training) * views for arm, views in scorings)
        return Estimate((fixed + scoring) / lanes, per_step / lanes)

    def _data(self, job: Job) -> TrainingData:
        return self.pretraining_data if job.pretrains and self.pretraining_data else self.data

    def _picture_seconds(self, training: Training) -> float:
        """The time to train on one picture, with the cores that one lane gets."""
        device, classes, threads = torch.device(self.lanes[0]), len(self.data.classes), torch.get_num_threads()
        count = max(2, min(training.recipe.batch_size, len(self.data.train)))
        objective = Objective(training.recipe, self.data.labels.task, [1] * classes, device)
        step = TrainStep(
            build(training.spec, classes), objective, ProcessOptions(), self.precision, ProcessGroup(device, Share())
        )
        torch.set_num_threads(max(1, threads // len(self.lanes)))
        try:
            return step_seconds(step, training.spec.size, count)
        finally:
            torch.set_num_threads(threads)
