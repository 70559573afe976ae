"""Saving a run in progress to a checkpoint, and restoring it.

checkpoint.pt holds the loop's `State`, the loss scaler, the weights, the optimiser and the averaged weights. With
`--shard`, the processes write those last three to a new folder under checkpoint-shards/, and checkpoint.pt names that
folder. Either way a checkpoint takes effect at the moment when checkpoint.pt is replaced, so a run that is killed
while saving keeps its earlier one.

`torch.distributed.checkpoint` is slow to import, so only the functions for sharded runs import it.
"""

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
_SCORE_KEY = "merit"  # A checkpoint stores the selection metric, `Validation.score`, under this key.


def save_checkpoint(run: RunDir, step: TrainStep, state: State) -> None:
    """Save all that is needed to resume the run. Every process must call this."""
    step.align_buffers()
    checkpoint: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "position": _state_to_values(state),
        "scaler": step.scaler.state_dict(),
    }
    if step.parallel.sharded:
        checkpoint["shards"] = _save_shards(run, step)
    else:
        checkpoint["network"] = step.network.state_dict()
        checkpoint["optimizer"] = step.optimizer.state_dict()
        checkpoint["average"] = _averaged_weights(step)
    step.group.on_main(lambda: _replace_checkpoint(run, checkpoint))


def read_checkpoint(run: RunDir) -> State:
    """Return the loop's state from a run's checkpoint. Its `saved` holds the tensors, for `restore_step`."""
    try:
        checkpoint = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
    except Exception as error:
        raise SightsmithError(
            f"Cannot read {run.checkpoint} ({type(error).__name__}); restore it, or delete it to resume from the start."
        ) from error
    require(checkpoint["format_version"] == FORMAT_VERSION, f"{run.checkpoint} has a newer format; upgrade sightsmith.")

    state = _state_from_values(migrations.migrate_checkpoint_position(checkpoint["position"]))
    state.saved = checkpoint
    return state


def restore_step(run: RunDir, step: TrainStep, checkpoint: dict[str, Any]) -> None:
    """Load a checkpoint's weights, optimiser, averaged weights and loss scaler into a training step."""
    if step.parallel.sharded:
        _load_shards(run, step, checkpoint["shards"])
    else:
        step.network.load_state_dict(checkpoint["network"])
        step.optimizer.load_state_dict(checkpoint["optimizer"])
        for name, tensor in _averaged_weights(step).items():
            tensor.copy_(checkpoint["average"][name])
    if checkpoint["scaler"]:  # It is empty unless the run was in fp16, which it may have changed to since.
        step.scaler.load_state_dict(checkpoint["scaler"])


def _replace_checkpoint(run: RunDir, checkpoint: dict[str, Any]) -> None:
    """Write checkpoint.pt, and then remove the shards of any earlier checkpoint."""
    with atomic_write(run.checkpoint) as stream:
        torch.save(checkpoint, stream)
    run.discard("checkpoint-shards/*", spare_folder=checkpoint.get("shards"))


def _state_to_values(state: State) -> dict[str, Any]:
    """Return the loop's state as the plain values that a checkpoint holds."""
    values = asdict(replace(state, saved={}))  # `asdict` would copy any tensors in `saved`.
    del values["saved"]
    if best := values["best"]:
        best[_SCORE_KEY] = best.pop("score")
    return values


def _state_from_values(values: dict[str, Any]) -> State:
    """Return the state that `_state_to_values` stored."""
    best = None
    if best_values := values.pop("best"):
        score = best_values.pop(_SCORE_KEY)
        best = Validation(score=score, **best_values)
    return State(**values, best=best)


def _averaged_weights(step: TrainStep) -> dict[str, torch.Tensor]:
    """Return the tensors of the weights' moving average. There are none if the recipe keeps no average."""
    return step.average.tensors if step.average else {}


def _sharded_tensors(step: TrainStep) -> dict[str, Any]:
    """Return this process's shards of the weights, the optimiser and the average, to be saved or loaded into."""
    from torch.distributed.checkpoint.state_dict import get_state_dict

    network, optimizer = get_state_dict(step.network, step.optimizer)
    return {"network": network, "optimizer": optimizer, "average": _averaged_weights(step)}


def _save_shards(run: RunDir, step: TrainStep) -> str:
    """Write every process's shards to a new folder, and return that folder's name."""
    from torch.distributed.checkpoint import CheckpointException, save

    # The name is new, because the folder that checkpoint.pt still names must stay whole.
    folder_name = step.group.broadcast(uuid.uuid4().hex)
    folder = run.checkpoint_shards / folder_name
    try:
        save(_sharded_tensors(step), checkpoint_id=folder)
    except CheckpointException as error:
        shutil.rmtree(folder, ignore_errors=True)
        first_cause, _traceback = next(iter(error.failures.values()))  # There is one for each process that failed.
        raise write_failure(run.checkpoint_shards, first_cause) from error
    return folder_name


def _load_shards(run: RunDir, step: TrainStep, folder_name: str) -> None:
    """Load this process's shards from the folder that `_save_shards` wrote."""
    from torch.distributed.checkpoint import CheckpointException, load
    from torch.distributed.checkpoint.state_dict import set_state_dict

    folder = run.checkpoint_shards / folder_name
    tensors = _sharded_tensors(step)
    try:
        load(tensors, checkpoint_id=folder)  # This fills the tensors in place, which is all that the average needs.
    except CheckpointException as error:
        raise SightsmithError(f"Cannot read {folder}; keep the run on storage that every machine shares.") from error
    set_state_dict(
        step.network, step.optimizer, model_state_dict=tensors["network"], optim_state_dict=tensors["optimizer"]
    )
