"""The part of a task that turns a network's logits into an answer.

The methods that take `operate` run in NumPy and are also written into an exported file; see `operators.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sightsmith.tasks.operators import Operate, in_numpy

# The parts of an answer, by their names in an exported file. Each is an array with a row for each picture, or a node.
Decision = dict[str, Any]


class Deciding(ABC):
    """How a model of a task answers."""

    output_name: ClassVar[str] = "probabilities"  # An exported file calls the outputs this.
    has_thresholds: ClassVar[bool] = False
    has_exclusive_classes: ClassVar[bool] = False  # Whether each picture is of exactly one class.

    @abstractmethod
    def activate(self, operate: Operate, logits: Any) -> Any:
        """Return the outputs for these logits."""

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """Return the outputs for an array of logits."""
        return self.activate(in_numpy, logits)

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        """Return logits that would give these outputs."""
        return np.log(outputs.clip(1e-37))

    @property
    def logit_of_zero(self) -> float:
        """The logit of a picture that has nothing to count, from which the logits of tiles are added up."""
        return 0.0

    def as_shares(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs on a scale from 0 to 1, on which two engines are compared."""
        return outputs

    def logit_offsets(self, stored: Sequence[float], class_count: int, scaled_novelty_limit: float) -> np.ndarray:
        """Return what is added to the logits once they have been divided by the temperature.

        `scaled_novelty_limit` is the limit for novelty, divided by the temperature too.
        """
        return np.array(stored or [0] * class_count, np.float32)

    def thresholds(self, stored: Sequence[float] | None, class_count: int) -> np.ndarray | None:
        """Return the thresholds that `decide` takes: the stored ones, or else defaults. None if it takes none."""
        return None

    @abstractmethod
    def decide(self, operate: Operate, outputs: Any, thresholds: np.ndarray | None) -> Decision:
        """Return each picture's `confidence`, and any further parts of its answer, such as the labels `present`."""

    @abstractmethod
    def pool_frames(
        self, outputs: np.ndarray, novelties: np.ndarray, background: Sequence[int]
    ) -> tuple[np.ndarray, int]:
        """Return the outputs of a whole group from those of its frames, and the position of its best frame.

        `background` has the numbers of the classes that mean that nothing is there. One frame keeps its own outputs.
        """

    def logit_margin(self, operate: Operate, logits: Any) -> Any:
        """Return a number for each picture that is lower for out-of-distribution ones, or None if logits give none."""
        return None

    def prediction_fields(self, outputs: np.ndarray, decision: Decision, classes: Sequence[str]) -> dict[str, Any]:
        """Return the fields of one picture's `Prediction`. The decision is for a batch of that one picture.

        `top` yields every class with its probability, the likeliest first.
        """
        order = np.argsort(-outputs, kind="stable")
        top = ((classes[number], float(outputs[number])) for number in order)
        return {"label": classes[order[0]], "probability": float(outputs.max()), "top": top}

    def explanation_fields(
        self, outputs: np.ndarray, decision: Decision, classes: Sequence[str], explained_class: int
    ) -> dict[str, Any]:
        """Return the fields of one picture's `Explanation` that say which answer its heat map explains."""
        return {"label": classes[explained_class], "probability": float(outputs[explained_class])}

    def heat_baseline(self, weight: np.ndarray) -> np.ndarray:
        """Return what a heat map subtracts from a class's row of the last layer's weight.

        The difference is the direction in feature space that raises the class's output.
        """
        return np.zeros_like(weight[0])

    def defect_heat_baseline(self, weight: np.ndarray, is_good: np.ndarray) -> np.ndarray:
        """Return what a heat map subtracts from a defect's row instead. `is_good` marks the classes of good parts."""
        return self.heat_baseline(weight)
