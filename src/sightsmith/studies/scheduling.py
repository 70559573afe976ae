"""Running a study's jobs: one after another in this process, or several at a time in worker processes."""

from collections.abc import Collection, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sightsmith.studies.jobs import Job
from sightsmith.support.console import say
from sightsmith.support.errors import Interrupted, SightsmithError
from sightsmith.support.files import make_folder
from sightsmith.support.interrupts import deferred_signals
from sightsmith.training.distributed.launcher import Workers, explain_worker_error
from sightsmith.training.train import train

_POLL_SECONDS = 0.2  # how often to look for a signal such as Ctrl-C while the workers train


class _Assignment(NamedTuple):
    """A job, and the slot that it runs in. There is one slot for each run that can go on at the same time."""

    slot: int
    job: Job


def slot_devices(device: torch.device, slot_count: int | None) -> list[str]:
    """Return a device for each run that can go on at the same time.

    "cuda" without an index stands for all GPUs, which are dealt out in turn. By default, each device gets one run.
    """
    if device.type == "cuda" and device.index is None:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        devices = [str(device)]
    return [devices[slot % len(devices)] for slot in range(slot_count or len(devices))]


def run_jobs(arguments_by_job: Mapping[Job, dict[str, Any]], devices: list[str]) -> None:
    """Call `train` with each job's keyword arguments, for as many jobs at a time as there are entries in `devices`."""
    if len(devices) > 1:
        _run_in_workers(arguments_by_job, devices)
        return
    for number, (job, arguments) in enumerate(arguments_by_job.items(), 1):
        say(f"Run {number} of {len(arguments_by_job)}: {job.name}")
        try:
            train(**arguments, device=devices[0])
        except SightsmithError as error:
            raise SightsmithError(f"{job.name}: {error}") from None


def _run_in_workers(arguments_by_job: Mapping[Job, dict[str, Any]], devices: list[str]) -> None:
    """Keep a worker process busy in each slot until all jobs are done. A failed job or a signal stops them all."""
    job_count = len(arguments_by_job)
    waiting = list(arguments_by_job)
    running: dict[Future[None], _Assignment] = {}
    with Workers(len(devices), torch.get_num_threads()) as workers, deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                for slot, job in _next_assignments(waiting, running.values(), len(devices)):
                    waiting.remove(job)
                    say(f"Run {job_count - len(waiting)} of {job_count}, on {devices[slot]}: {job.name}")
                    future = workers.submit(_train_with_log, job.folder, arguments_by_job[job], devices[slot])
                    running[future] = _Assignment(slot, job)

                for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    job = running.pop(future).job
                    error = future.exception()
                    if error and not signals:
                        raise _job_error(job, error)
        finally:
            workers.interrupt()
            wait(running)  # An interrupted worker saves its run before it ends.
    if signals:
        raise Interrupted(signals[0])


def _next_assignments(waiting: list[Job], running: Collection[_Assignment], slot_count: int) -> list[_Assignment]:
    """Give the free slots to the first jobs that can start. A fine-tuning job must wait for its pretraining to end."""
    busy_slots = {assignment.slot for assignment in running}
    free_slots = [slot for slot in range(slot_count) if slot not in busy_slots]
    unfinished_jobs = set(waiting) | {assignment.job for assignment in running}
    ready_jobs = [job for job in waiting if job.starts_from not in unfinished_jobs]
    return [_Assignment(slot, job) for slot, job in zip(free_slots, ready_jobs, strict=False)]


def _job_error(job: Job, worker_error: BaseException) -> BaseException:
    """Return the exception to raise for a job that failed in a worker. A message for the user gets the job's name."""
    error = explain_worker_error(worker_error)
    if isinstance(error, SightsmithError):
        return SightsmithError(f"{job.name}: {error}")
    return error


def _train_with_log(folder: Path, arguments: dict[str, Any], device: str) -> None:
    """Train in a worker, with the progress going to log.txt in the run's folder rather than to the shared terminal."""
    make_folder(folder)
    with (folder / "log.txt").open("a", encoding="utf-8") as log, redirect_stderr(log):
        train(**arguments, device=device)
