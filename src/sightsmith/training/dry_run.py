"""`train --dry-run`: the plan of a run, and the time and memory that it would take."""

import math
from typing import Any

import torch

from sightsmith.datasets.framing import tiles_per_picture
from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.model.engines.out_of_memory import OutOfMemory, explaining_out_of_memory
from sightsmith.networks.catalogue import spec_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.support import schema
from sightsmith.support.errors import require
from sightsmith.support.machine import peak_memory_bytes
from sightsmith.support.ownership import refuse_foreign_files
from sightsmith.training.budget import REPORT_PICTURES, Budget, closing_seconds
from sightsmith.training.config import TrainConfig, TrainInputs
from sightsmith.training.distillation.teacher import Teacher
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.fitters import fitters_of
from sightsmith.training.fitters.base import FitCost, weight_bytes
from sightsmith.training.job import TrainJob, TrainRequest
from sightsmith.training.pipeline import check_processes
from sightsmith.training.preparation import prepare

_SAVING_COPIES = 3  # Saving the model holds this many more copies of its weights.


def dry_run(inputs: TrainInputs, config: TrainConfig, run: RunDir, started: float) -> dict[str, Any]:
    """Return the plan and its estimates. The pictures are read and a few steps are timed, but nothing is written."""
    require(not config.resume, f"A run that is resumed has its plan in {run.plan}; leave out --dry-run or --resume.")
    refuse_foreign_files(run.files_in_the_way(config.folds or 0), "give another --out")
    require(config.overwrite or run.is_vacant(), f"{run.folder} holds a run; give another --out, or --overwrite.")
    check_processes(config)

    # This process plans as the first of the run's processes would, without starting the others.
    device = config.compute().device
    group = ProcessGroup(device, ProcessShare(0, config.devices))
    job, cost = _plan_and_estimate(TrainRequest(inputs, config, run, group, Budget(config.budget_seconds, started)))
    run_count = 1 + (config.folds or 0)
    process_bytes = peak_memory_bytes() + cost.bytes - (cost.spared_bytes if device.type == "cpu" else 0)

    plan = job.plan
    data = job.data
    return {
        "model": plan.model.name,
        "network": spec_to_values(plan.model.spec),
        "size": list(plan.model.spec.size),
        "weights": plan.weights,
        "tune": plan.tune,
        "recipe": schema.to_plain_values(plan.recipe) if plan.recipe else None,
        "batching": schema.to_plain_values(plan.batching) if plan.batching else None,
        "steps": plan.batching.total_steps(plan.recipe) if plan.recipe and plan.batching else None,
        "classes": data.classes,
        "pictures": {"train": len(data.train), "val": len(data.val), "test": len(data.test or ())},
        "device": plan.device,
        "precision": plan.precision,
        "seconds": min(cost.seconds, config.budget_seconds or math.inf) * run_count,
        "bytes": process_bytes * config.devices,
        "device_bytes": torch.cuda.max_memory_allocated(device) - cost.spared_bytes if device.type == "cuda" else None,
    }


def _plan_and_estimate(request: TrainRequest) -> tuple[TrainJob, FitCost]:
    """Plan the run, and measure its cost with the whole network on this process's device."""
    device = request.group.device
    if device.type == "cuda":  # An earlier call from Python may have reached a higher peak.
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
    try:
        with explaining_out_of_memory(device, "training"):
            job, teacher, _ = prepare(request)
            return job, _estimate(job, teacher)
    except OutOfMemory:
        if not request.config.shard:
            raise
        raise OutOfMemory(
            "A dry run times the whole network on one device, which has too little memory for it; leave out --dry-run, "
            "since --shard may still make it fit."
        ) from None


def _estimate(job: TrainJob, teacher: Teacher | None) -> FitCost:
    """Return the cost of one whole run: what planning it has taken, any teacher's pass, the fitters and the scoring."""
    data = job.data
    device = job.group.device
    seconds = job.budget.spent
    if job.extractor and not job.plan.recipe:  # Every pass is then the frozen network's, which may be in INT8.
        forward_seconds = job.extractor.runner.seconds_per_picture()
    else:
        forward_seconds = job.plan.model.program(job.network).seconds_per_picture(device)
    if teacher:
        seconds += teacher.config.program(teacher.network).seconds_per_picture(device) * (
            len(data.epoch_pictures) + len(data.val)
        )

    memory = _SAVING_COPIES * weight_bytes(job.network)
    spared_bytes = 0
    for fitter in fitters_of(job.task, job.config):
        cost = fitter.estimate(job, forward_seconds)
        seconds += cost.seconds
        memory += cost.bytes
        spared_bytes += cost.spared_bytes

    # A head has its held-out predictions already, so only the test pictures then need another pass.
    scored_pictures = data.final_pass_count if job.plan.recipe else len(data.test or ())
    views = (scored_pictures + REPORT_PICTURES) * tiles_per_picture(data.train, job.reader)
    seconds += forward_seconds * views + closing_seconds(len(data.classes))
    return FitCost(seconds, memory, spared_bytes)
