"""The models that fitters produce, and the validation score by which the best of them is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from sightsmith.evaluation.score import Score
from sightsmith.evaluation.unlabelled_report import UnlabelledAnswers
from sightsmith.features.held_out import HeldOut
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.support.files import write_json
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class Validation:
    """How one set of weights did on the validation pictures."""

    score: float  # The selection metric: the task's main figure, or with --balance its balanced form.
    top1: float | None
    loss: float
    epoch: int  # It is 0 for a head on the frozen network.
    weights: str  # It is "head", or for an epoch either "live" or "averaged".

    @classmethod
    def of(cls, metrics: Metrics, epoch: int, weights: str, balanced: bool) -> "Validation":
        return cls(metrics.score(balanced), metrics.top1, metrics.loss, epoch, weights)

    def beats(self, other: "Validation | None") -> bool:
        """Tell whether these weights are better than others. Of two with the same score, the lower loss wins."""
        return other is None or (self.score, -self.loss) > (other.score, -other.loss)

    def to_json(self, score: Score) -> dict[str, Any]:
        """Return the first keys of metrics.json: which weights these are, and their full score."""
        return {"split": "val", "epoch": self.epoch, "weights": self.weights, **score.values}

    def write(self, metrics: Metrics, task: Task, run: RunDir) -> None:
        """Write metrics.json for a run in progress, in case it is stopped."""
        write_json(run.metrics, self.to_json(Score.of(metrics.to_json(), task, "chose")))


@dataclass(frozen=True)
class HeadFindings:
    """What fitting a linear head has found out, which decides whether and how the network is then fine-tuned."""

    blend: dict[str, float]  # The share that each feature set has in the head.
    near_copies: int  # The number of validation pictures whose features are nearly those of a training picture.
    keeps_near_copies_apart: bool  # If so, those do not flatter the head's score.
    held_back: list[str]  # The short digests of the training pictures that it has held out with them.
    losses: list[float | None]  # The validation pictures' losses in order, if fine-tuning will have to beat them.
    mirroring_matters: bool
    forward_seconds: float  # The network's time for one picture. It is measured only under a time budget.


@dataclass(frozen=True)
class Candidate:
    """Weights that may become the run's final model."""

    weights: Mapping[str, Tensor]
    validation: Validation | None = None  # It is None for weights that had no rival to be scored against.
    held_out: HeldOut | None = None  # If it is None, the weights are run on the validation pictures to calibrate them.
    refitted: bool = False  # True if the weights have learnt the validation pictures since those were scored.
    head: HeadFindings | None = None
    unlabelled: UnlabelledAnswers | None = None  # A zero-shot head has these, for the pictures that it was adapted to.


def copy_weights(network: Network) -> dict[str, Tensor]:
    """Return a copy of a network's weights on the CPU."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}
