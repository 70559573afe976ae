"""A study laid out on its pictures and its machine: fixing its steps, training its runs and writing its results."""

from pathlib import Path
from time import monotonic
from typing import Any

import torch

from sightsmith.datasets.finding import Opened
from sightsmith.datasets.grouping.signatures import small_reader
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.training_data import TrainingData, check_training_data, find_training_data
from sightsmith.features.backbone import small_size
from sightsmith.model.engines.hardware import choose_device, choose_precision
from sightsmith.model.engines.runner import Compute
from sightsmith.studies.arms import Arm, arms_of, common_recipe, rounds
from sightsmith.studies.definition import Study
from sightsmith.studies.estimate import Estimator
from sightsmith.studies.jobs import Jobs, lanes_for, work
from sightsmith.studies.measuring import is_measured, measure, views_needed
from sightsmith.studies.page import write_study
from sightsmith.studies.record import StudyRecord
from sightsmith.studies.request import Request
from sightsmith.studies.results import claim_results, row_result
from sightsmith.studies.verdicts import least_effect
from sightsmith.support.console import clock, say, track
from sightsmith.support.errors import require
from sightsmith.support.files import make_folder, read_json, write_json
from sightsmith.support.machine import peak_bytes, processor_name
from sightsmith.support.ownership import STUDY_FORMS, check_none, is_ours, is_study, is_taken
from sightsmith.training.config import TrainConfig

DEFAULT_SECONDS = 3600
MOST_EPOCHS = 100  # that a budget is spent on, unless the recipe asks for more
FEWEST_STEPS = 2
_RESULTS = "results.json"


def check_folder(folder: Path) -> None:
    begun = is_study(folder)
    foreign = [name for name, form in STUDY_FORMS.items() if not (begun and is_ours(folder / name, form))]
    foreign += [] if begun else ["runs", "scores"]
    check_none(filter(is_taken, (folder / name for name in foreign)), "give another --out")


class Experiment:
    def __init__(self, definition: Study, request: Request, sources: list[Opened], folder: Path) -> None:
        self.definition, self.request, self.sources, self.folder = definition, request, sources, folder
        self.device = choose_device(request.device)
        self.precision = choose_precision(request.precision, self.device)
        self.sets = [self._read(source) for source in sources]
        self.data = self.sets[0]
        typical = self.sets[-1].train.typical_size(request.max_pixels)
        usual = small_size(typical) if request.scale == "small" else None
        self.record = record = StudyRecord(folder, common_recipe(definition))
        self.shown = arms_of(definition, request.size or usual, len(self.data.classes), record.choices)
        self.arms = record.in_order(self.shown)
        self.jobs = Jobs(folder, self.arms, request.seeds)
        self.estimator = Estimator(self.data, self.sets[-1], lanes_for(self.device, request.jobs), self.precision)
        batching = self.estimator.batching(first := self.jobs.all[0])
        self.epoch_steps = batching.steps_per_epoch * rounds(first.share) / batching.repeats  # of one pass over all

    def plan(self, started: float) -> dict[str, Any]:
        """What is left to do. The steps are fixed once, for all rows and every later continuation."""
        request = self.request
        epochs = request.epochs
        if request.scale == "paper" and request.time is None:
            epochs = epochs or self.jobs.all[0].training.recipe.epochs
        steps = max(1, round(epochs * self.epoch_steps)) if epochs else None
        if earlier := self.record.earlier_steps(steps, self.sets):
            say("Continuing, with the steps that were fixed at the start.")
            steps = earlier
        left = [job for job in self.jobs.all if not job.finished]
        scorings = [(arm, views_needed(arm, self.data)) for arm, file, _ in self._scorings() if not is_measured(file)]
        estimate, spent = self.estimator.estimate(left, scorings), monotonic() - started
        if not steps:
            budget = DEFAULT_SECONDS if request.time is None else request.time
            most = round(max(MOST_EPOCHS, self.jobs.all[0].training.recipe.epochs or 0) * self.epoch_steps)
            steps, least = min(most, estimate.steps_within(budget - spent)), spent + estimate.seconds(FEWEST_STEPS)
            require(
                steps >= FEWEST_STEPS,
                f"{len(left)} runs take about {clock(least)} with hardly any training, more than --time "
                f"{clock(budget)}; give more time, fewer --seeds or a smaller --size.",
            )
        say(
            f"{len(left)} of {len(self.jobs.all)} runs to do, of {steps:,} steps ({steps / self.epoch_steps:.1f} "
            f"epochs) each. Estimated time: {clock(estimate.seconds(steps))}."
        )
        say(self._resolving_power())
        rows = [
            {"name": arm.row.name, **{key: arm.cost[key] for key in ("size", "parameters", "multiply_adds")}}
            for arm in self.shown
        ]
        return {
            "name": self.definition.name,
            "steps": steps,
            "epochs": steps / self.epoch_steps,
            "runs": len(left),
            "seconds": estimate.seconds(steps),
            "bytes": peak_bytes() * min(len(self.estimator.lanes), max(1, len(left))),
            "rows": rows,
        }

    def _resolving_power(self) -> str:
        seeds, validated = self.request.seeds, len(self.data.val)
        effect, with_more = least_effect(validated, seeds), least_effect(validated, seeds + 2)
        if not (effect and with_more):
            return "One seed can resolve no effect, however large; give --seeds 3 or more for verdicts."
        return (
            f"The smallest effect that {seeds} seeds and {validated:,} validation pictures can resolve is about "
            f"{100 * effect:.1f} points; {seeds + 2} seeds would resolve {100 * with_more:.1f}."
        )

    def train(self, steps: int) -> None:
        self.record.write(steps, self.arms, self.sets)
        calls = {}
        for job in (job for job in self.jobs.all if not job.finished):
            source = self.sources[-1 if job.pretrains else 0]
            calls[job] = {"data": source, **self.request.training_options(source), **job.options(steps)}
        work(calls, self.estimator.lanes)

    def write(self, steps: int) -> dict[str, Any]:
        make_folder(self.folder / "scores")
        decoding, scorings = TrainConfig(max_pixels=self.request.max_pixels).part(DecodeOptions), self._scorings()
        for arm, file, key in track(scorings, "Measuring", len(scorings)):
            if not is_measured(file):
                compute = Compute(self.device, "eager")  # as the runs were validated
                write_json(file, measure(arm, self.jobs.members[key], self.data, compute, decoding))
        counts = len(self.data.val), len(self.data.classes)
        rows = [
            row_result(arm, [read_json(file) for its, file, _ in scorings if its is arm], *counts) for arm in self.shown
        ]
        tuned = next((job for job in self.jobs.all if job.after), None)
        heading, gpu = self.definition.heading, self.device.type == "cuda"
        results = {
            "name": self.definition.name,
            "title": heading.title or self.definition.name,
            "question": heading.question,
            "source": heading.source,
            "scale": self.request.scale,
            "data": self.sources[0].name if isinstance(self.sources[0], Path) else self.sources[0].title,
            "pictures": {"train": len(self.data.train), "val": len(self.data.val)},
            "seeds": self.request.seeds,
            "least_effect": least_effect(len(self.data.val), self.request.seeds),
            "steps": steps,
            "epochs": steps / self.epoch_steps,
            "pretraining": tuned and {"pictures": len(self.sets[-1].train), "tuning_steps": tuned.steps(steps)},
            "hardware": f"{torch.cuda.get_device_name(self.device) if gpu else processor_name()}, {self.precision}",
            "rows": rows,
            "claims": claim_results(self.definition, rows, len(self.data.val)),
        }
        check_folder(self.folder)
        write_json(self.folder / _RESULTS, results)
        write_study(self.folder, results)
        return results

    def _read(self, source: Opened) -> TrainingData:
        options = TrainConfig.parse({**self.request.training_options(source), "cache_mb": 0})
        layout = find_training_data(source, None, options.part(DataOptions), options)
        layout.announce()
        splits = layout.splits
        require(not splits["train"].several, f"{source} has several labels to a picture; a study takes one.")
        return check_training_data(layout, small_reader(options.part(DecodeOptions), splits["train"]), options)

    def _scorings(self) -> list[tuple[Arm, Path, tuple[int, int]]]:
        scores = self.folder / "scores"
        return [(self.arms[row], scores / f"{row + 1}-{seed}.json", (row, seed)) for row, seed in self.jobs.members]
