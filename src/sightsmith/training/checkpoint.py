"""Saving and restoring a run in progress. Replacing checkpoint.pt is the one moment a checkpoint counts."""

import shutil
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from sightsmith.errors import SightsmithError, require
from sightsmith.files import replacing, write_failure
from sightsmith.training.learner import Learner
from sightsmith.training.run import Run

FORMAT_VERSION = 1


@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0  # spent so far, over every sitting
    loss_sum: float = 0.0  # these three are of the epoch in progress
    good_steps: int = 0
    skipped_steps: int = 0
    best: dict[str, Any] | None = None  # the delivered model's merit, top1, loss, epoch and weights
    history: list[dict[str, Any]] = field(default_factory=list)
    done: bool = False
    stage: str = "all"  # or "last", while only the last stages train; steps count from the start of each
    earlier_epochs: int = 0

    def next_stage(self) -> "Position":
        return Position(seconds=self.seconds, best=self.best, history=self.history, earlier_epochs=len(self.history))


def save_checkpoint(run: Run, learner: Learner, position: Position) -> None:
    learner.align_buffers()
    saved = {
        "format_version": FORMAT_VERSION,
        "position": asdict(position),
        "scaler": learner.scaler.state_dict(),
    }
    if learner.scaled.sharded:
        saved["shards"] = _save_shards(run, learner)
    else:
        saved["network"] = learner.network.state_dict()
        saved["optimizer"] = learner.optimizer.state_dict()
        saved["average"] = learner.average.tensors if learner.average else {}

    def commit() -> None:
        with replacing(run.checkpoint) as stream:
            torch.save(saved, stream)
        for folder in run.checkpoint_shards.glob("*"):
            if folder.name != saved.get("shards"):
                shutil.rmtree(folder)

    learner.team.lead(commit)


def read_checkpoint(run: Run) -> tuple[Position, dict[str, Any]]:
    try:
        saved = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
    except Exception as error:
        raise SightsmithError(
            f"Cannot read {run.checkpoint} ({type(error).__name__}); restore it, or delete it to resume from the start."
        ) from error
    require(saved["format_version"] == FORMAT_VERSION, f"{run.checkpoint} has a newer format; upgrade sightsmith.")
    return Position(**saved["position"]), saved


def restore(run: Run, learner: Learner, saved: dict[str, Any]) -> None:
    if learner.scaled.sharded:
        _load_shards(run, learner, saved["shards"])
    else:
        learner.network.load_state_dict(saved["network"])
        learner.optimizer.load_state_dict(saved["optimizer"])
        for key, tensor in learner.average.tensors.items() if learner.average else ():
            tensor.copy_(saved["average"][key])
    learner.scaler.load_state_dict(saved["scaler"])


def _sharded_state(learner: Learner) -> dict[str, Any]:
    from torch.distributed.checkpoint.state_dict import get_state_dict

    network, optimizer = get_state_dict(learner.network, learner.optimizer)
    return {
        "network": network,
        "optimizer": optimizer,
        "average": learner.average.tensors if learner.average else {},
    }


def _save_shards(run: Run, learner: Learner) -> str:
    from torch.distributed.checkpoint import CheckpointException, save

    name = learner.team.broadcast(uuid.uuid4().hex)  # never the folder that checkpoint.pt points to
    try:
        save(_sharded_state(learner), checkpoint_id=run.checkpoint_shards / name)
    except CheckpointException as error:
        shutil.rmtree(run.checkpoint_shards / name, ignore_errors=True)
        cause, _ = next(iter(error.failures.values()))
        raise write_failure(run.checkpoint_shards, cause) from error
    return name


def _load_shards(run: Run, learner: Learner, name: str) -> None:
    from torch.distributed.checkpoint import CheckpointException, load
    from torch.distributed.checkpoint.state_dict import set_state_dict

    state = _sharded_state(learner)
    try:
        load(state, checkpoint_id=run.checkpoint_shards / name)
    except CheckpointException as error:
        raise SightsmithError(
            f"Cannot read {run.checkpoint_shards / name}; keep the run on storage that every machine shares."
        ) from error
    set_state_dict(
        learner.network,
        learner.optimizer,
        model_state_dict=state["network"],
        optim_state_dict=state["optimizer"],
    )
