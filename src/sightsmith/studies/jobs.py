"""The runs that a study needs, and doing them: here, or several at a time in processes of their own."""

import re
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from sightsmith.networks.catalogue import spec_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.studies.arms import Arm, Training
from sightsmith.support import schema
from sightsmith.support.console import say
from sightsmith.support.errors import Interrupted, SightsmithError
from sightsmith.support.files import make_folder
from sightsmith.support.interrupts import deferred_signals
from sightsmith.training.distributed.launcher import Workers, explained
from sightsmith.training.train import train

FINETUNING_SHARE = 1 / 3  # of the steps, after pretraining: the paper's 30 epochs after 90
_MEMBER_SEEDS = 1000  # between an ensemble's members


@dataclass(frozen=True)
class Job:
    title: str
    folder: Path
    training: Training
    seed: int
    share: float = 1.0
    pretrains: bool = False
    after: "Job | None" = None  # whose weights it starts from

    @property
    def run(self) -> RunDir:
        return RunDir(self.folder)

    @property
    def length(self) -> float:
        """As a share of the study's steps."""
        return FINETUNING_SHARE if self.after else 1.0

    @property
    def finished(self) -> bool:
        return bool(self.run.read_plan().get("finished"))

    def steps(self, study_steps: int) -> int:
        return max(1, round(study_steps * self.length))

    def options(self, steps: int) -> dict[str, Any]:
        recipe = replace(self.training.recipe, steps=self.steps(steps), patience=None)
        return {
            "out": str(self.run.folder),
            "model": spec_to_values(self.training.spec),
            "size": self.training.spec.size,
            "recipe": schema.plain(recipe),
            "weights": str(self.after.run.folder) if self.after else "none",
            "seed": self.seed,
            "share": self.share,
            "resume": (begun := self.run.plan.exists()),
            "flip": None if begun else recipe.augmentation.flip,  # every row trains as it is defined
        }


class Jobs:
    """Rows that differ only in how they are scored share their runs."""

    def __init__(self, folder: Path, arms: Sequence[Arm], seeds: int) -> None:
        self._folder = folder
        self._made: dict[object, Job] = {}
        # Seed by seed, so that a study stopped halfway has covered every row alike.
        self.members = {
            (number, seed): [self._job(number, arm, seed + _MEMBER_SEEDS * n) for n in range(arm.setting.ensemble)]
            for seed in range(seeds)
            for number, arm in enumerate(arms)
        }
        self.all = list(self._made.values())

    def _job(self, number: int, arm: Arm, seed: int) -> Job:
        name = re.sub(r"[^a-z0-9]+", "-", f"{number + 1} {arm.row.name}".lower())[:50].strip("-")
        folder, title, first = self._folder / "runs" / name, f"{arm.row.name}, seed {seed}", None
        if arm.pretraining:
            job = Job(f"{title}, pretraining", folder / f"pretrained-{seed}", arm.pretraining, seed, pretrains=True)
            first = self._made.setdefault((arm.pretraining, seed), job)
        job = Job(title, folder / f"seed-{seed}", arm.training, seed, arm.setting.share, after=first)
        return self._made.setdefault((arm.training, seed, job.share, first), job)


def lanes_for(device: torch.device, jobs: int | None) -> list[str]:
    """The device of each run that goes on at one time."""
    every_gpu = device.type == "cuda" and device.index is None
    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if every_gpu else [str(device)]
    return [devices[lane % len(devices)] for lane in range(jobs or len(devices))]


def work(calls: dict[Job, dict[str, Any]], lanes: list[str]) -> None:
    """`calls` holds each job's arguments of `train`."""
    if len(lanes) > 1:
        _side_by_side(calls, lanes)
        return
    for number, (job, call) in enumerate(calls.items(), 1):
        say(f"Run {number} of {len(calls)}: {job.title}")
        try:
            train(**call, device=lanes[0])
        except SightsmithError as error:
            raise SightsmithError(f"{job.title}: {error}") from None


def _side_by_side(calls: dict[Job, dict[str, Any]], lanes: list[str]) -> None:
    waiting, running = list(calls), dict[Future[None], tuple[int, Job]]()
    with Workers(len(lanes), torch.get_num_threads()) as workers, deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                unfinished = {*waiting, *(job for _, job in running.values())}
                free = sorted(set(range(len(lanes))) - {lane for lane, _ in running.values()})
                for lane, job in zip(free, [job for job in waiting if job.after not in unfinished], strict=False):
                    waiting.remove(job)
                    say(f"Run {len(calls) - len(waiting)} of {len(calls)}, on {lanes[lane]}: {job.title}")
                    running[workers.submit(_train_with_log, job.folder, calls[job], lanes[lane])] = lane, job
                for future in wait(running, 0.2, FIRST_COMPLETED).done:
                    _, job = running.pop(future)
                    if (error := future.exception()) and not signals:
                        cause = explained(error)
                        raise SightsmithError(f"{job.title}: {cause}") if isinstance(cause, SightsmithError) else cause
        finally:
            workers.interrupt()
            wait(running)  # each saves its run first
    if signals:
        raise Interrupted(signals[0])


def _train_with_log(folder: Path, call: dict[str, Any], device: str) -> None:
    make_folder(folder)
    with (folder / "log.txt").open("a", encoding="utf-8") as log, redirect_stderr(log):
        train(**call, device=device)
