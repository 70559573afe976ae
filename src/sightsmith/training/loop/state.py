"""What changes as a run goes on, and the models that it offers for delivery."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from sightsmith.evaluation.score import Score
from sightsmith.features.held_out import HeldOut
from sightsmith.runs.folder import RunDir
from sightsmith.support.files import write_json
from sightsmith.tasks.metrics import Metrics
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class Validation:
    """How one set of weights did on the validation pictures."""

    merit: float  # the task's main figure, or with --balance its balanced form
    top1: float | None
    loss: float
    epoch: int
    weights: str  # "head", "live" or "averaged"

    @classmethod
    def of(cls, metrics: Metrics, epoch: int, weights: str, balanced: bool) -> "Validation":
        return cls(metrics.score(balanced), metrics.top1, metrics.loss, epoch, weights)

    def beats(self, other: "Validation | None") -> bool:
        return other is None or (self.merit, -self.loss) > (other.merit, -other.loss)

    def record(self, score: Score) -> dict[str, Any]:
        """The start of metrics.json."""
        return {"split": "val", "epoch": self.epoch, "weights": self.weights, **score.values}

    def write(self, metrics: Metrics, task: Task, run: RunDir) -> None:
        """As it stands in a run that is not finished."""
        write_json(run.metrics, self.record(Score.of(metrics.to_json(), task, "chose")))


@dataclass(frozen=True)
class Candidate:
    validation: Validation
    weights: Mapping[str, Tensor]
    held_out: HeldOut | None = None  # None if its own answers on the validation pictures are all that it has
    refitted: bool = False  # whether it went on to learn the validation pictures after it was scored on them


@dataclass
class State:
    step: int = 0
    done: bool = False
    seconds: float = 0.0  # spent so far, including the time before any resumption
    timed: tuple[int, float] | None = None  # as `Length.timed` gave it
    loss_sum: float = 0.0  # these three are of the epoch in progress
    good_steps: int = 0
    skipped_steps: int = 0
    best: Validation | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)  # a checkpoint's tensors, until the trainer takes them
