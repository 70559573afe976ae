"""Saving and restoring a run in progress. A checkpoint takes effect when checkpoint.pt is replaced."""

import shutil
import uuid
from dataclasses import asdict, replace
from typing import Any

import torch

from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import atomic_write, write_failure
from sightsmith.training.candidate import Validation
from sightsmith.training.loop.state import State
from sightsmith.training.loop.step import TrainStep

FORMAT_VERSION = 1
_SCORE_KEY = "merit"  # A checkpoint stores `Validation.score` under this key.


def save_checkpoint(run: RunDir, step: TrainStep, state: State) -> None:
    step.align_buffers()
    saved: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "position": _position(state),
        "scaler": step.scaler.state_dict(),
    }
    if step.parallel.sharded:
        saved["shards"] = _save_shards(run, step)
    else:
        saved["network"] = step.network.state_dict()
        saved["optimizer"] = step.optimizer.state_dict()
        saved["average"] = step.average.tensors if step.average else {}

    def commit() -> None:
        with atomic_write(run.checkpoint) as stream:
            torch.save(saved, stream)
        run.discard("checkpoint-shards/*", but=saved.get("shards"))

    step.group.on_main(commit)


def read_checkpoint(run: RunDir) -> State:
    try:
        saved = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
    except Exception as error:
        raise SightsmithError(
            f"Cannot read {run.checkpoint} ({type(error).__name__}); restore it, or delete it to resume from the start."
        ) from error
    require(saved["format_version"] == FORMAT_VERSION, f"{run.checkpoint} has a newer format; upgrade sightsmith.")
    position = migrations.position(saved["position"])
    best = position.pop("best")
    if best:
        best = Validation(score=best.pop(_SCORE_KEY), **best)
    return State(**position, best=best, saved=saved)


def _position(state: State) -> dict[str, Any]:
    """Return a run's state as the plain values that a checkpoint holds."""
    position = asdict(replace(state, saved={}))
    del position["saved"]
    if best := position["best"]:
        best[_SCORE_KEY] = best.pop("score")
    return position


def restore(run: RunDir, step: TrainStep, saved: dict[str, Any]) -> None:
    if step.parallel.sharded:
        _load_shards(run, step, saved["shards"])
    else:
        step.network.load_state_dict(saved["network"])
        step.optimizer.load_state_dict(saved["optimizer"])
        for key, tensor in step.average.tensors.items() if step.average else ():
            tensor.copy_(saved["average"][key])
    step.scaler.load_state_dict(saved["scaler"])


def _sharded_state(step: TrainStep) -> dict[str, Any]:
    from torch.distributed.checkpoint.state_dict import get_state_dict

    network, optimizer = get_state_dict(step.network, step.optimizer)
    return {
        "network": network,
        "optimizer": optimizer,
        "average": step.average.tensors if step.average else {},
    }


def _save_shards(run: RunDir, step: TrainStep) -> str:
    from torch.distributed.checkpoint import CheckpointException, save

    name = step.group.broadcast(uuid.uuid4().hex)  # never the folder that checkpoint.pt points to
    try:
        save(_sharded_state(step), checkpoint_id=run.checkpoint_shards / name)
    except CheckpointException as error:
        shutil.rmtree(run.checkpoint_shards / name, ignore_errors=True)
        cause, _ = next(iter(error.failures.values()))
        raise write_failure(run.checkpoint_shards, cause) from error
    return name


def _load_shards(run: RunDir, step: TrainStep, name: str) -> None:
    from torch.distributed.checkpoint import CheckpointException, load
    from torch.distributed.checkpoint.state_dict import set_state_dict

    state = _sharded_state(step)
    try:
        load(state, checkpoint_id=run.checkpoint_shards / name)
    except CheckpointException as error:
        raise SightsmithError(
            f"Cannot read {run.checkpoint_shards / name}; keep the run on storage that every machine shares."
        ) from error
    set_state_dict(
        step.network,
        step.optimizer,
        model_state_dict=state["network"],
        optim_state_dict=state["optimizer"],
    )
