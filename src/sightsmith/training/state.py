"""What changes as a run goes on, and what its phases hand back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from sightsmith.evaluation.held_out import HeldOut
from sightsmith.evaluation.metrics import Metrics


@dataclass(frozen=True)
class Score:
    """How one set of weights did on the validation pictures."""

    value: float  # top-1, balanced accuracy or mAP
    top1: float
    loss: float
    epoch: int
    weights: str  # "head", "live" or "averaged"

    @classmethod
    def of(cls, metrics: Metrics, epoch: int, weights: str, balanced: bool) -> "Score":
        return cls(metrics.score(balanced), metrics.top1, metrics.loss, epoch, weights)

    def beats(self, other: "Score | None") -> bool:
        return other is None or (self.value, -self.loss) > (other.value, -other.loss)


@dataclass(frozen=True)
class Candidate:
    """A model that a phase offers for delivery."""

    score: Score
    weights: Mapping[str, Tensor]
    held_out: HeldOut | None = None  # None if its own answers on the validation pictures are all that it has
    refitted: bool = False  # whether it went on to learn the validation pictures after it was scored on them
    scored_weights: Mapping[str, Tensor] | None = None  # those from before that, if more than the head changed


@dataclass
class State:
    phase: str = "head"
    step: int = 0  # within the phase
    done: bool = False  # with the phase
    stopped: bool = False  # by a callback, so that no later phase runs
    seconds: float = 0.0  # spent so far, including the time before any resumption
    earlier_epochs: int = 0  # of earlier phases
    loss_sum: float = 0.0  # these three are of the epoch in progress
    good_steps: int = 0
    skipped_steps: int = 0
    best: Score | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)  # a checkpoint's tensors, until the trainer takes them

    def enter(self, phase: str) -> None:
        """Begin a phase, unless the run was resumed within it."""
        if phase != self.phase:
            self.phase, self.step, self.done, self.earlier_epochs = phase, 0, False, len(self.history)
