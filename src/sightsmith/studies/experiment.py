"""Carrying out a study on given pictures: fixing its number of steps, training its runs, and writing its results."""

from functools import lru_cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.opening import OpenedData
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.training_data import TrainingData, prepare_training_data
from sightsmith.datasets.training_layout import read_training_layout
from sightsmith.features.backbone import small_input_size
from sightsmith.model.engines.hardware import choose_device, choose_precision
from sightsmith.model.engines.runner import Compute
from sightsmith.studies.arms import Arm, build_arms, common_recipe, passes_per_epoch
from sightsmith.studies.definition import Study
from sightsmith.studies.estimate import TimeEstimate, TimeEstimator
from sightsmith.studies.jobs import StudyJobs
from sightsmith.studies.options import StudyOptions
from sightsmith.studies.record import StudyRecord
from sightsmith.studies.report import write_study_report
from sightsmith.studies.results import is_measured, measure, scored_pictures, summarise_claim, summarise_row
from sightsmith.studies.scheduling import run_jobs, slot_devices
from sightsmith.studies.verdicts import smallest_resolvable_effect
from sightsmith.studies.wording import describe_changed_seeds, describe_resolvable_effect
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import require
from sightsmith.support.files import make_folder, read_json, write_json
from sightsmith.support.formatting import duration_text
from sightsmith.support.machine import peak_memory_bytes, processor_name
from sightsmith.support.ownership import STUDY_FILES, is_occupied, is_ours, is_study, refuse_foreign_files
from sightsmith.support.quantities import Size
from sightsmith.training.config import TrainConfig

DEFAULT_BUDGET_SECONDS = 3600
MAX_EPOCHS = 100  # A time budget is spent on no more epochs than this, unless the recipe asks for more.
MIN_STEPS = 2  # A time budget that allows fewer steps is refused.
RESULTS_FILE = "results.json"


def check_folder(folder: Path) -> None:
    """Refuse a folder in which a study would replace files that sightsmith did not write, or that have been edited."""
    if is_study(folder):
        foreign_names = [name for name, form in STUDY_FILES.items() if not is_ours(folder / name, form)]
    else:
        foreign_names = [*STUDY_FILES, "runs", "scores"]
    refuse_foreign_files([folder / name for name in foreign_names if is_occupied(folder / name)], "give another --out")


class Experiment:
    """One study, on its pictures and on this machine. Call `plan`, `train` and `write_results`, in that order."""

    def __init__(
        self,
        study: Study,
        options: StudyOptions,
        source: OpenedData,
        pretraining_source: OpenedData | None,
        folder: Path,
    ) -> None:
        """Read and check the pictures, and list the runs. Nothing is written to `folder` yet."""
        self.study = study
        self.options = options
        self.folder = folder
        self.device = choose_device(options.device)
        self.precision = choose_precision(options.precision, self.device)

        self.source = source
        self.pretraining_source = pretraining_source
        self.data = self._read_data(source, with_test=options.test)
        self.pretraining_data = None if pretraining_source is None else self._read_data(pretraining_source)
        input_size = self._input_size()

        self.record = StudyRecord(folder, common_recipe(study))
        # The results show the rows in the order of the study's file. The runs are numbered in the stored order.
        self.arms = build_arms(study, input_size, len(self.data.classes), self.record.choices)
        self.stored_arms = self.record.in_stored_order(self.arms)
        test_digest = self.data.test.fingerprint() if self.data.test else None
        self.jobs = StudyJobs(folder, self.stored_arms, options.seeds, test_digest)
        self.seeds_seen_before = _seeds_seen_before(folder, options.seeds)

        self.devices = slot_devices(self.device, options.jobs)
        self.estimator = TimeEstimator(self.data, self.pretraining_data, self.devices, self.precision)
        self.steps_per_epoch = self._steps_per_epoch()

    def plan(self, start_time: float) -> dict[str, Any]:
        """Choose the number of steps, say what is left to do and how long it will take, and return that plan.

        The steps are fixed once, for all rows and for every later continuation. `start_time` is the `monotonic()` time
        from which the budget counts.
        """
        steps = self._steps_from_epochs()
        if stored_steps := self.record.stored_steps(steps, self._data_sets()):
            say("Continuing, with the steps that were fixed at the start.")
            steps = stored_steps

        jobs = self.jobs.unfinished()
        unmeasured_arms = [seeded.arm for seeded in self.jobs.seeded_arms if not is_measured(seeded.score_file)]
        estimate = self.estimator.estimate(jobs, unmeasured_arms)
        if steps is None:
            steps = self._steps_from_budget(estimate, monotonic() - start_time, len(jobs))

        epochs = steps / self.steps_per_epoch
        say(
            f"{len(jobs)} of {len(self.jobs.all)} runs to do, of {steps:,} steps ({epochs:.1f} epochs) each. "
            f"Estimated time: {duration_text(estimate.seconds(steps))}."
        )
        say(describe_resolvable_effect(len(scored_pictures(self.data)), self.options.seeds))
        if self.seeds_seen_before:
            warn(describe_changed_seeds(self.seeds_seen_before, self.options.seeds))
        return {
            "name": self.study.name,
            "steps": steps,
            "epochs": epochs,
            "runs": len(jobs),
            "seconds": estimate.seconds(steps),
            "bytes": peak_memory_bytes() * self.estimator.parallel_runs(len(jobs)),
            "rows": [_planned_row(arm) for arm in self.arms],
        }

    def train(self, steps: int) -> None:
        """Write study.json, and train every run that is not finished."""
        self.record.write(steps, self.stored_arms, self._data_sets())
        arguments_by_job = {}
        for job in self.jobs.unfinished():
            source = self.source
            if job.is_pretraining and self.pretraining_source is not None:
                source = self.pretraining_source
            shared_arguments = self.options.training_options(source)
            arguments_by_job[job] = {"data": source, **shared_arguments, **job.train_arguments(steps)}
        run_jobs(arguments_by_job, self.devices)

    def write_results(self, steps: int) -> dict[str, Any]:
        """Measure the finished runs, write results.json and the report, and return the results."""
        self._measure_runs()
        rows = [summarise_row(arm, self._read_measurements(arm), self.data) for arm in self.arms]
        results = {
            "name": self.study.name,
            "title": self.study.top_level.title or self.study.name,
            "question": self.study.top_level.question,
            "source": self.study.top_level.source,
            "scale": self.options.scale,
            "data": self.source.name if isinstance(self.source, Path) else self.source.display_name,
            "pictures": {"train": len(self.data.train), "val": len(self.data.val), "test": len(self.data.test or ())},
            "leaks": self.data.leaks,
            "seeds": self.options.seeds,
            "seeds_seen_before": self.seeds_seen_before,
            "least_effect": smallest_resolvable_effect(len(scored_pictures(self.data)), self.options.seeds),
            "steps": steps,
            "epochs": steps / self.steps_per_epoch,
            "pretraining": self._describe_pretraining(steps),
            "hardware": self._describe_hardware(),
            "rows": rows,
            "claims": [summarise_claim(claim, rows, self.data) for claim in self.study.claims],
        }

        check_folder(self.folder)  # The user may have added or edited a file while the runs were training.
        write_json(self.folder / RESULTS_FILE, results)
        write_study_report(self.folder, results)
        return results

    def _read_data(self, source: OpenedData, with_test: bool = False) -> TrainingData:
        """List, check and split the pictures of a source, just as each run will. No run reads the test pictures."""
        config = TrainConfig.parse({**self.options.training_options(source), "cache_mb": 0, "test": with_test})
        layout = read_training_layout(source, None, config.subset(DataOptions), config)
        layout.announce()
        require(
            "test" in layout.splits or not with_test,
            f"{source} has no test pictures; put some in a folder test/ beside train/, or leave out --test.",
        )
        training_pictures = layout.splits["train"]
        require(not training_pictures.multi_label, f"{source} has several labels to a picture; a study takes one.")
        reader = make_preview_reader(config.subset(DecodeOptions), training_pictures)
        # Each row mirrors pictures or not as it is defined, so there is nothing to find out about that.
        return prepare_training_data(layout, reader, config, flip=False)

    def _data_sets(self) -> list[TrainingData]:
        """Return the study's data, followed by its pretraining data if it has any."""
        return [self.data, self.pretraining_data] if self.pretraining_data else [self.data]

    def _input_size(self) -> Size | None:
        """Return the input size for all rows, or None if each network keeps its own, as at the papers' scale."""
        if self.options.size:
            return self.options.size
        if self.options.scale == "paper":
            return None
        first_data = self.pretraining_data or self.data
        return small_input_size(first_data.train.typical_size(self.options.max_pixels))

    def _steps_per_epoch(self) -> float:
        """Return the steps that the first job takes for one pass over all its data, which a study calls an epoch.

        An epoch of the run itself can differ, since a run may train on a share of the pictures and repeat them.
        """
        first_job = self.jobs.all[0]
        batching = self.estimator.batching(first_job)
        return batching.steps_per_epoch * passes_per_epoch(first_job.share) / batching.repeats

    def _steps_from_epochs(self) -> int | None:
        """Return the steps that --epochs or the paper's own recipe asks for, or None if the time budget decides."""
        epochs = self.options.epochs
        if epochs is None and self.options.scale == "paper" and self.options.time is None:
            epochs = self.jobs.all[0].training.recipe.epochs
        return max(1, round(epochs * self.steps_per_epoch)) if epochs else None

    def _steps_from_budget(self, estimate: TimeEstimate, spent_seconds: float, run_count: int) -> int:
        """Return the most steps that fit into what is left of the time budget. Refuse a budget that is too small."""
        budget_seconds = DEFAULT_BUDGET_SECONDS if self.options.time is None else self.options.time
        max_epochs = max(MAX_EPOCHS, self.jobs.all[0].training.recipe.epochs or 0)
        max_steps = round(max_epochs * self.steps_per_epoch)
        steps = min(max_steps, estimate.steps_within(budget_seconds - spent_seconds))

        min_seconds = spent_seconds + estimate.seconds(MIN_STEPS)
        require(
            steps >= MIN_STEPS,
            f"{run_count} runs take about {duration_text(min_seconds)} with hardly any training, more than --time "
            f"{duration_text(budget_seconds)}; give more time, fewer --seeds or a smaller --size.",
        )
        return steps

    def _measure_runs(self) -> None:
        """Measure each arm under each seed and store the numbers, unless they are stored already."""
        make_folder(self.folder / "scores")
        decoding = TrainConfig(max_pixels=self.options.max_pixels).subset(DecodeOptions)
        # Most studies have one preprocessing for all rows, so that their pictures are decoded only once.
        reader_for = lru_cache(maxsize=1)(partial(Reader, decoding=decoding))
        for seeded in track(self.jobs.seeded_arms, "Measuring", len(self.jobs.seeded_arms)):
            if not is_measured(seeded.score_file):
                compute = Compute(self.device, "eager")  # This is the engine that validated the runs.
                write_json(seeded.score_file, measure(seeded.arm, seeded.jobs, self.data, compute, reader_for))

    def _read_measurements(self, arm: Arm) -> list[dict[str, Any]]:
        """Return an arm's stored measurement under each seed."""
        return [read_json(seeded.score_file) for seeded in self.jobs.seeded_arms if seeded.arm is arm]

    def _describe_pretraining(self, steps: int) -> dict[str, int] | None:
        """Return the number of pretraining pictures and of fine-tuning steps, or None if no row pretrains."""
        fine_tuning_jobs = [job for job in self.jobs.all if job.starts_from]
        if not fine_tuning_jobs or not self.pretraining_data:
            return None
        return {"pictures": len(self.pretraining_data.train), "tuning_steps": fine_tuning_jobs[0].steps(steps)}

    def _describe_hardware(self) -> str:
        """Return the name of the GPU or the processor, with the precision."""
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else processor_name()
        return f"{name}, {self.precision}"


def _seeds_seen_before(folder: Path, seed_count: int) -> int | None:
    """Return the number of seeds with which this study first gave verdicts, if that is not today's number."""
    if not (folder / RESULTS_FILE).exists():
        return None
    earlier_results = read_json(folder / RESULTS_FILE)
    first_count = earlier_results.get("seeds_seen_before") or earlier_results["seeds"]
    # One seed gives no verdict, so it is only a trial run.
    return None if first_count in (1, seed_count) else first_count


def _planned_row(arm: Arm) -> dict[str, Any]:
    """Return what the plan says of an arm: its name, its input size and the cost of one model."""
    return {
        "name": arm.row.name,
        "size": arm.cost["size"],
        "parameters": arm.cost["parameters"],
        "multiply_adds": arm.cost["multiply_adds"],
    }
