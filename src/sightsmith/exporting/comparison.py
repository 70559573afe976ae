"""Comparing an exported file's answers with those of `predict`, picture by picture.

Answers are compared through the file's outputs, whatever the task. An output holds either numbers (probabilities, a
value, an interval, a novelty) or decisions (a yes or no, or the reason for review). Numbers must be close to the
expected ones. A decision may differ only if the model's own rule gives that decision for the file's numbers. So a
picture that lies on a threshold may fall on either side of it, and any other picture must get the same decision.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.model.predictor import Inference, Predictor
from sightsmith.tasks.operators import in_numpy

TOLERANCE = 0.02  # A probability may change by this much, and any other number by this share of its scale.

# Mere rounding would exceed the tolerance on a tiny scale, so the scales have these lower bounds.
_MIN_INTERVAL_WIDTH = 0.01  # This one is in standard deviations of the values.
_MIN_NOVELTY_SCALE = 1e-3

NamedOutputs = Mapping[str, np.ndarray]  # An exported file's outputs by their names, each with a row for each picture.


@dataclass(frozen=True)
class AnswerComparison:
    """How a file's answers differ from the expected ones. Each array has an entry for each picture."""

    # Whether users get the same labels and marks, and in regression a value and an interval within the tolerance.
    is_same_answer: np.ndarray
    # For each output, whether it differs by more than the tolerance explains.
    faults: dict[str, np.ndarray]
    # The largest change in a probability, or the change in a value as a share of its interval's width.
    differences: np.ndarray
    # The mean of each picture's largest change, on the task's scale from 0 to 1. INT8 is judged by this.
    mean_difference: float

    @property
    def has_fault(self) -> np.ndarray:
        """Whether each picture has a fault in any output."""
        return np.any(list(self.faults.values()), axis=0)

    def figures(self) -> dict[str, Any]:
        """Return the figures that `export` reports."""
        return {
            "agreement": float(self.is_same_answer.mean()),
            "difference": self.mean_difference,
            "largest_difference": float(self.differences.max()),
        }


def as_named_outputs(model: Predictor, inferences: Sequence[Inference]) -> NamedOutputs:
    """Return a model's numbers for some pictures, and its decisions on them, as an exported file would give them."""
    numbers = {model.task.deciding.output_name: np.stack([inference.outputs for inference in inferences])}
    if inferences[0].novelty is not None:
        numbers["novelty"] = np.array([inference.novelty for inference in inferences])
    return numbers | _decide(model, numbers)


def compare_answers(model: Predictor, expected: NamedOutputs, actual: NamedOutputs) -> AnswerComparison:
    """Compare each expected output with the actual one of the same name."""
    main_name = model.task.deciding.output_name
    decision_names = [name for name, values in expected.items() if not np.issubdtype(values.dtype, np.floating)]
    number_names = [name for name in expected if name not in decision_names]

    differences = {}
    faults = {}
    for name in number_names:
        differences[name] = _largest_changes(expected[name], actual[name], _scale(model, name, expected))
        faults[name] = differences[name] > TOLERANCE

    is_same_answer = actual[main_name].argmax(1) == expected[main_name].argmax(1)
    is_same_answer &= np.isfinite(actual[main_name]).all(1)
    if "interval" in expected:  # With an interval, the numbers themselves are the answer that users act on.
        is_same_answer &= ~faults[main_name] & ~faults["interval"]

    decisions_by_rule = _decide(model, actual)
    for name in decision_names:
        has_changed = actual[name] != expected[name]
        breaks_rule = actual[name] != decisions_by_rule[name]
        faults[name] = _any_in_row(has_changed & breaks_rule)
        if name != "reason":  # An answer that goes to a person for another reason is still the same answer.
            is_same_answer &= ~_any_in_row(has_changed)
    if "reason" in faults:  # A wrong mark brings a wrong reason with it, which is no fault of its own.
        faults["reason"] &= ~faults["needs_review"]

    mean_difference = _mean_difference(model, expected[main_name], actual[main_name])
    return AnswerComparison(is_same_answer, faults, differences[main_name], mean_difference)


def box_agreement(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the share of N×4 boxes whose centre lies in the expected box.

    Another box is no fault, since rounding decides between two places whose evidence is equally strong.
    """
    centres = (actual[:, :2] + actual[:, 2:]) / 2
    is_inside = (expected[:, :2] <= centres) & (centres <= expected[:, 2:])
    return float(is_inside.all(1).mean())


def _decide(model: Predictor, numbers: NamedOutputs) -> dict[str, np.ndarray]:
    """Return what the model's own rule decides for these numbers."""
    return model.decide(in_numpy, numbers[model.task.deciding.output_name], numbers.get("novelty"))


def _scale(model: Predictor, name: str, expected: NamedOutputs) -> np.ndarray | float:
    """Return what a change in the named output is measured against, for each picture or for all alike.

    A novelty is measured against itself, or against its limit if that is larger. A value is measured against the width
    of its interval, since its own size says nothing of its precision.
    """
    if name == "novelty":
        min_scale = max(model.calibration.novelty_limit or 0, _MIN_NOVELTY_SCALE)
        return np.maximum(expected[name], min_scale)
    if "interval" in expected:
        low, high = expected["interval"].astype(float).T
        deviation = expected[model.task.deciding.output_name].astype(float).std()
        return np.maximum(high - low, _MIN_INTERVAL_WIDTH * deviation)
    return 1.0


def _largest_changes(expected: np.ndarray, actual: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return each picture's largest change in one output, as a share of the scale."""
    changes = np.abs(actual.astype(float) - expected.astype(float))
    largest_changes = _as_rows(changes).max(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.where(largest_changes == 0, 0, largest_changes / scale)
    # A NaN is as far off as a number can be. It becomes the largest float, because JSON has no infinity.
    return np.nan_to_num(shares, nan=np.finfo(float).max)


def _mean_difference(model: Predictor, expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the mean of each picture's largest change in the model's outputs, on the task's scale from 0 to 1."""
    expected_shares = model.task.deciding.as_shares(expected)
    actual_shares = np.nan_to_num(model.task.deciding.as_shares(actual))
    return float(np.abs(actual_shares - expected_shares).max(1).mean())


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    """Tell for each picture whether any of its entries is true."""
    return np.asarray(_as_rows(flags).any(axis=1))


def _as_rows(values: np.ndarray) -> np.ndarray:
    """Return an output as a matrix with a row for each picture, even if it has only one entry for each."""
    return values.reshape(len(values), -1)
