"""The steps of a training run. `take_steps` is the whole of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import monotonic

import torch

from sightsmith.model.engines.out_of_memory import explaining_out_of_memory
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say
from sightsmith.support.errors import require
from sightsmith.support.files import make_folder
from sightsmith.training.budget import Budget
from sightsmith.training.candidate import Candidate
from sightsmith.training.config import Callback, TrainConfig, TrainInputs
from sightsmith.training.distributed.launcher import launch
from sightsmith.training.distributed.process_group import join_group, was_launched
from sightsmith.training.final_model import finish
from sightsmith.training.fitters import fitters_of
from sightsmith.training.job import TrainJob, TrainRequest
from sightsmith.training.resuming import start_job


def take_steps(request: TrainRequest) -> None:
    """Start or resume a run, fit its model, cross-validate it if that is asked for, and save it.

    Every process of a distributed run calls this. Each step sees to it that only one does what must be done once.
    """
    job = start_job(request)
    if job is None:  # The run is finished already.
        return
    best = fit_model(job)
    for fold in _fold_jobs(job):
        finish(fold, fit_model(fold))
    finish(job, best)


def fit_model(job: TrainJob) -> Candidate | None:
    """Run the task's fitters in turn, and return the best model that any of them has made in this process."""
    best = None
    for fitter in fitters_of(job.task, job.config):
        best = fitter.fit(job, best)
    return best


def _fold_jobs(job: TrainJob) -> Iterator[TrainJob]:
    """Start each fold that is not finished. A fold is an ordinary run in its own folder, and resumes like one."""
    for number in range(job.fold_count):
        say(f"Fold {number + 1} of {job.fold_count}:")
        run = job.run.fold(number)
        job.group.on_main(partial(make_folder, run.folder))
        config = job.group.broadcast(replace(job.config, fold=number, resume=run.plan.exists(), overwrite=False))
        inputs = replace(job.inputs, callbacks=())
        if fold := start_job(TrainRequest(inputs, config, run, job.group, Budget(config.budget_seconds, monotonic()))):
            yield fold


def check_processes(config: TrainConfig) -> None:
    """Refuse a number of processes, or a sharding among them, that this machine cannot run."""
    devices = config.devices
    require(not config.shard or was_launched() or devices > 1, "--shard needs --devices N, or torchrun.")
    device_type = config.compute().device.type
    require(device_type != "mps" or devices == 1, "MPS runs one process only; drop --devices, or use --device cpu.")
    if device_type == "cuda":
        gpus = torch.cuda.device_count()
        require(devices <= gpus, f"--devices {devices} needs {devices} GPUs; there are {gpus}.")


def start_processes(inputs: TrainInputs, config: TrainConfig, run: RunDir, started: float) -> None:
    """Take the steps in this process, or in a new process for each device."""
    check_processes(config)
    devices = config.devices

    # The callbacks stay in this process, so they are passed apart from the rest, which is pickled.
    work = partial(_run_process, replace(inputs, callbacks=()), config, run, started)
    if devices > 1 and not was_launched():
        launch(work, devices, torch.get_num_threads(), inputs.callbacks)
    else:
        work(inputs.callbacks)


def _run_process(
    inputs: TrainInputs, config: TrainConfig, run: RunDir, started: float, callbacks: Sequence[Callback]
) -> None:
    """Join the other processes and take the steps, while the main process holds the run's folder."""
    with join_group(config.compute().device) as group, ExitStack() as claim:
        writing = run.open_for_training(config.overwrite, config.resume, config.folds or 0)
        destination = group.broadcast(group.on_main(partial(claim.enter_context, writing)))
        inputs = replace(inputs, callbacks=callbacks)
        with explaining_out_of_memory(group.device, "training"):
            take_steps(TrainRequest(inputs, config, destination, group, Budget(config.budget_seconds, started)))
        group.on_main(claim.close)
