"""`train --dry-run`: the plan, and what it would take."""

import math
from typing import Any

import torch

from sightsmith.datasets.sources.base import Share
from sightsmith.features.head import views_of
from sightsmith.features.table import FEATURE_BYTES
from sightsmith.model.engines.runner import COMPILE_SECONDS
from sightsmith.networks.catalogue import spec_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.support import schema
from sightsmith.support.errors import require
from sightsmith.support.machine import peak_bytes
from sightsmith.support.ownership import check_none
from sightsmith.training.budget import REPORT_PICTURES, Budget, closing_seconds, head_seconds, step_seconds
from sightsmith.training.config import Inputs, ProcessOptions, TrainConfig
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.pipeline import Planned, prepare

_FEATURE_COPIES = 3  # that fitting a head holds at once
_WEIGHT_COPIES = 3, 5  # while the model is saved; and while it is compiled for a long pass


def dry_run(inputs: Inputs, config: TrainConfig, run: RunDir, started: float) -> dict[str, Any]:
    """The pictures are read and a few steps are timed, as one of the run's processes would take them."""
    require(not config.resume, f"A run that is resumed has its plan in {run.plan}; leave out --dry-run or --resume.")
    check_none(run.in_the_way(config.folds or 0), "give another --out")
    require(config.overwrite or run.is_vacant(), f"{run.folder} holds a run; give another --out, or --overwrite.")
    device, budget = config.compute().device, Budget(config.budget, started)
    planned = prepare(inputs, config, run, ProcessGroup(device, Share(0, config.devices)), budget)
    plan, data, seconds = planned.plan, planned.data, budget.spent
    forward = plan.model.program(planned.network).seconds(device)
    head, held = _head_cost(planned, forward)
    seconds += head + _teacher_seconds(planned, device) + closing_seconds(len(data.classes))
    seconds += forward * (REPORT_PICTURES + (data.closing_pictures if plan.recipe else len(data.test or ())))
    steps = None
    if (recipe := plan.recipe) and (batching := plan.batching):
        steps = batching.steps_of(recipe)
        objective = Objective(recipe, data.labels.task, [1] * len(data.classes), device)
        step = TrainStep(planned.network, objective, ProcessOptions(), plan.precision, ProcessGroup(device, Share()))
        each = step_seconds(step, plan.model.spec.size, max(2, batching.batch_size)) * batching.total_batch
        each += forward * len(data.val) / batching.steps_per_epoch
        seconds += (steps or math.inf) * each / (1 if device.type == "cpu" else config.devices)
    return {
        "model": plan.model.name,
        "network": spec_to_values(plan.model.spec),
        "size": list(plan.model.spec.size),
        "weights": plan.weights,
        "tune": plan.tune,
        "recipe": recipe and schema.plain(recipe),
        "batching": plan.batching and schema.plain(plan.batching),
        "steps": steps,
        "classes": data.classes,
        "pictures": {"train": len(data.train), "val": len(data.val), "test": len(data.test or ())},
        "device": plan.device,
        "precision": plan.precision,
        "seconds": min(seconds, config.budget or math.inf) * (1 + (config.folds or 0)),
        "bytes": peak_bytes() and (peak_bytes() + held) * config.devices,
        "device_bytes": torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
    }


def _head_cost(planned: Planned, forward: float) -> tuple[float, int]:
    """The seconds, and the bytes that are still to be taken."""
    data, network = planned.data, planned.network
    weights = sum(tensor.nbytes for tensor in network.state_dict().values())
    if not planned.frozen:
        return 0.0, _WEIGHT_COPIES[0] * weights
    pictures = len(data.train) + len(data.val)
    passing = forward * pictures * planned.frozen.new_share(data.train)
    fitting = 0.0 if data.labels.task.normal else head_seconds(views_of(network), pictures, len(data.classes))
    features = min(FEATURE_BYTES, 4 * pictures * network.head.linear.in_features)
    return passing + fitting, _FEATURE_COPIES * features + _WEIGHT_COPIES[passing > COMPILE_SECONDS] * weights


def _teacher_seconds(planned: Planned, device: torch.device) -> float:
    if not (teacher := planned.teacher):
        return 0.0
    return teacher.config.program(teacher.network).seconds(device) * (len(planned.data.taught) + len(planned.data.val))
