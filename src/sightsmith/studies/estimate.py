"""Estimating how long a study will take, by timing a few training steps of each of its networks.

That timing gives the seconds to train on one picture. The rest of the work is counted in pictures too, where scoring
one costs the share `SCORING_COST` of training on it. The total is a fixed time plus a time for each step, so it can be
solved for the number of steps that fit a budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.datasets.training_data import TrainingData
from sightsmith.networks.creation import build_network
from sightsmith.studies.arms import Arm, TrainingSetup
from sightsmith.studies.jobs import Job
from sightsmith.studies.results import count_scored_views
from sightsmith.support.console import track
from sightsmith.training.budget import SCORING_COST, measure_training_seconds
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Batching

_AUGMENTATION_FACTOR = 1.05  # A real step, with augmentation, takes this many times as long as a timed one.
_RUN_OVERHEAD_SECONDS = 2.0  # the time to set up one run and to write its files
_READING_SECONDS_PER_PICTURE = 3e-4  # the time that each picture adds to setting up a run
_PROCESS_START_SECONDS = 5.0


@dataclass(frozen=True)
class TimeEstimate:
    """An estimated time, as a linear function of the study's number of steps."""

    fixed_seconds: float
    seconds_per_step: float

    def seconds(self, steps: int) -> float:
        """Return the time that this number of steps takes."""
        return self.fixed_seconds + steps * self.seconds_per_step

    def steps_within(self, seconds: float) -> int:
        """Return the number of steps that fit into this time. It is below 1 if none does."""
        return int((seconds - self.fixed_seconds) / self.seconds_per_step)


@dataclass(frozen=True)
class TimeEstimator:
    """Estimates the time of a study's jobs, for its pictures and on this machine."""

    data: TrainingData
    pretraining_data: TrainingData | None
    devices: list[str]  # one for each run that can go on at the same time
    precision: str

    def batching(self, job: Job) -> Batching:
        """Return how a job's epochs divide into steps."""
        picture_count = max(1, round(job.share * len(self._data_of(job).train)))
        return Batching.of(job.training.recipe, picture_count, 1)  # Each run has one process.

    def parallel_runs(self, job_count: int) -> int:
        """Return how many of this many jobs run at the same time, which is at least one."""
        return min(len(self.devices), max(1, job_count))

    def estimate(self, jobs: Sequence[Job], measured_arms: Sequence[Arm]) -> TimeEstimate:
        """Estimate the time to run the jobs, and then to measure the arms. An arm is listed once for each seed."""
        picture_seconds = cache(self._picture_seconds)  # Each network and recipe is timed only once.

        fixed_seconds = 0.0
        seconds_per_step = 0.0
        for job in track(jobs, "Timing", len(jobs)):
            job_estimate = self._estimate_job(job, picture_seconds(job.training))
            fixed_seconds += job_estimate.fixed_seconds
            seconds_per_step += job_estimate.seconds_per_step
        for arm in measured_arms:
            fixed_seconds += SCORING_COST * picture_seconds(arm.training) * count_scored_views(arm, self.data)

        parallel_runs = self.parallel_runs(len(jobs))
        return TimeEstimate(fixed_seconds / parallel_runs, seconds_per_step / parallel_runs)

    def _estimate_job(self, job: Job, picture_seconds: float) -> TimeEstimate:
        """Estimate the time of one job, whose network takes `picture_seconds` to train on one picture."""
        data = self._data_of(job)
        batching = self.batching(job)
        picture_count = len(data.train) + len(data.val)
        # If the recipe keeps averaged weights, each validation scores those too.
        validation_count = len(data.val) * (2 if job.training.recipe.average_decay else 1)

        # A step trains on one batch, and bears its share of the validation that ends each epoch.
        training_cost = _AUGMENTATION_FACTOR * batching.total_batch
        validation_cost = SCORING_COST * validation_count / batching.steps_per_epoch
        seconds_per_step = job.relative_length * picture_seconds * (training_cost + validation_cost)

        # The last epoch is validated even if it is cut short, which on average adds half a validation.
        scored_count = validation_count / 2 + data.final_pass_count
        if job.starts_from:  # Fine-tuning usually begins with a pass over the pictures, to fit a new head.
            scored_count += picture_count
        fixed_seconds = SCORING_COST * picture_seconds * scored_count
        fixed_seconds += _RUN_OVERHEAD_SECONDS + _READING_SECONDS_PER_PICTURE * picture_count
        if len(self.devices) > 1:
            fixed_seconds += _PROCESS_START_SECONDS
        return TimeEstimate(fixed_seconds, seconds_per_step)

    def _data_of(self, job: Job) -> TrainingData:
        """Return the pictures that a job trains on."""
        if job.is_pretraining and self.pretraining_data:
            return self.pretraining_data
        return self.data

    def _picture_seconds(self, training: TrainingSetup) -> float:
        """Measure the time to train on one picture, with only the threads that one of the parallel runs will get."""
        device = torch.device(self.devices[0])
        class_count = len(self.data.classes)
        batch_size = max(2, min(training.recipe.batch_size, len(self.data.train)))

        objective = Objective(training.recipe, self.data.encoder.task, [1] * class_count, device)
        network = build_network(training.spec, class_count)
        step = TrainStep(network, objective, ProcessOptions(), self.precision, ProcessGroup(device, ProcessShare()))

        thread_count = torch.get_num_threads()
        torch.set_num_threads(max(1, thread_count // len(self.devices)))
        try:
            return measure_training_seconds(step, training.spec.size, batch_size)
        finally:
            torch.set_num_threads(thread_count)
