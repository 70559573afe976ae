"""Listing the training runs that a study needs. A job is one such run: one call of `train`.

A study compares arms, as a trial does. An arm is a network with a recipe, and makes one row of the table of results.
It needs a job for each seed, and more if it is pretrained first or is an ensemble.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sightsmith.networks.catalogue import spec_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.studies.arms import Arm, TrainingSetup
from sightsmith.support import schema

# Fine-tuning takes this share of the study's steps. The CoAtNet paper fine-tunes for 30 epochs after 90 of pretraining.
FINETUNING_SHARE = 1 / 3
_MEMBER_SEED_STRIDE = 1000  # the difference between the seeds of an ensemble's members
_MAX_FOLDER_NAME_LENGTH = 50
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Job:
    """One training run of a study."""

    name: str  # for messages, such as "CCTT, seed 0"
    folder: Path
    training: TrainingSetup
    seed: int
    share: float = 1.0  # the share of the training pictures to train on
    length_factor: int = 1
    is_pretraining: bool = False
    starts_from: "Job | None" = None  # the pretraining job whose weights this one fine-tunes

    @property
    def run(self) -> RunDir:
        return RunDir(self.folder)

    @property
    def relative_length(self) -> float:
        """This run's length, as a multiple of the study's steps."""
        return self.length_factor * (FINETUNING_SHARE if self.starts_from else 1.0)

    @property
    def is_finished(self) -> bool:
        return bool(self.run.read_plan().get("finished"))

    def steps(self, study_steps: int) -> int:
        """Return the number of steps that this run trains for."""
        return max(1, round(study_steps * self.relative_length))

    def train_arguments(self, study_steps: int) -> dict[str, Any]:
        """Return the keyword arguments of `train` that are particular to this run. A run that has begun is resumed."""
        recipe = replace(self.training.recipe, steps=self.steps(study_steps), patience=None)
        has_begun = self.run.plan.exists()
        return {
            "out": str(self.run.folder),
            "model": spec_to_values(self.training.spec),
            "size": self.training.spec.size,
            "recipe": schema.to_plain_values(recipe),
            "weights": str(self.starts_from.run.folder) if self.starts_from else "none",
            "seed": self.seed,
            "share": self.share,
            "resume": has_begun,
            # Unless it is told, `train` may turn mirroring off by itself, but every row must train as it is defined.
            "flip": None if has_begun else recipe.augmentation.flip,
        }


@dataclass(frozen=True)
class SeededArm:
    """One arm under one seed, which gives one measurement."""

    arm: Arm
    jobs: list[Job]  # one for each member of the arm's ensemble, so usually just one
    score_file: Path  # where the measurement is stored


class StudyJobs:
    """All the jobs of a study, and the measurements that they are for.

    Identical runs are made only once. Rows that differ only in how they are scored therefore share their jobs, as do
    rows with the same pretraining.
    """

    def __init__(self, folder: Path, arms: Sequence[Arm], seed_count: int, test_digest: str | None = None) -> None:
        """List the jobs. `test_digest` identifies the test pictures, if the runs are to be scored on those."""
        self._folder = folder
        self._jobs_by_key: dict[object, Job] = {}  # The key is everything that affects a run's result.

        # Measurements on test pictures have files of their own, which no longer count if those pictures change.
        suffix = f"-test-{test_digest[:_DIGEST_LENGTH]}" if test_digest else ""

        # The jobs are listed seed by seed, so that a study that is stopped halfway has covered every row alike.
        self.seeded_arms: list[SeededArm] = []
        for seed in range(seed_count):
            for row_number, arm in enumerate(arms, 1):
                member_seeds = [seed + _MEMBER_SEED_STRIDE * member for member in range(arm.settings.ensemble)]
                jobs = [self._find_or_add_job(row_number, arm, member_seed) for member_seed in member_seeds]
                score_file = folder / "scores" / f"{row_number}-{seed}{suffix}.json"
                self.seeded_arms.append(SeededArm(arm, jobs, score_file))
        self.all = list(self._jobs_by_key.values())

    def unfinished(self) -> list[Job]:
        """Return the jobs that are still to be done. A pretraining job comes before those that start from it."""
        return [job for job in self.all if not job.is_finished]

    def _find_or_add_job(self, row_number: int, arm: Arm, seed: int) -> Job:
        """Return the job that trains an arm with a seed. Add it and its pretraining, unless they are listed."""
        row_folder = self._folder / "runs" / _folder_name(row_number, arm.row.name)
        name = f"{arm.row.name}, seed {seed}"

        pretraining_job = None
        if arm.pretraining:
            folder = row_folder / f"pretrained-{seed}"
            job = Job(f"{name}, pretraining", folder, arm.pretraining, seed, is_pretraining=True)
            pretraining_job = self._jobs_by_key.setdefault((arm.pretraining, seed), job)

        share = arm.settings.share
        length_factor = arm.settings.length_factor
        folder = row_folder / f"seed-{seed}"
        job = Job(name, folder, arm.training, seed, share, length_factor, starts_from=pretraining_job)
        return self._jobs_by_key.setdefault((arm.training, seed, share, length_factor, pretraining_job), job)


def _folder_name(row_number: int, row_name: str) -> str:
    """Return the name of a row's folder, such as "2-cctt-a-tenth" for row 2, "CCTT, a tenth"."""
    hyphenated_name = re.sub(r"[^a-z0-9]+", "-", f"{row_number} {row_name}".lower())
    return hyphenated_name[:_MAX_FOLDER_NAME_LENGTH].strip("-")
