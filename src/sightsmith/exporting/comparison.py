"""Comparing an exported file's answers with those of `predict`, picture by picture.

Answers are compared by their outputs, whatever the task: the numbers must be close, and the decisions must be the
model's own. So a picture on a threshold may fall on either side of it, and any other must get the same decision.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.model.predictor import Inference, Predictor
from sightsmith.tasks.operators import in_numpy

TOLERANCE = 0.02  # of a probability; for another number, this share of its scale
_LEAST_WIDTH = 0.01  # that an interval counts as, in standard deviations of the values; rounding exceeds a narrower one
_LEAST_NOVELTY = 1e-3  # that a novelty is measured against, for the same reason

Outputs = Mapping[str, np.ndarray]  # by their names in an exported file, with a row for each picture


@dataclass(frozen=True)
class Comparison:
    """How the answers that were found differ from those expected. Each array has a value for each picture."""

    same: np.ndarray  # whether users get the same labels and marks, and a value within the tolerance
    faults: dict[str, np.ndarray]  # for each output, whether it is wrong by more than the tolerance explains
    differences: np.ndarray  # the largest change in a probability, or in a value as a share of its interval's width
    mean_difference: float  # in the task's shares, which INT8 is judged by

    @property
    def wrong(self) -> np.ndarray:
        """Whether each picture has a fault in any output."""
        return np.any(list(self.faults.values()), axis=0)

    def figures(self) -> dict[str, Any]:
        """Give the figures that `export` reports."""
        return {
            "agreement": float(self.same.mean()),
            "difference": self.mean_difference,
            "largest_difference": float(self.differences.max()),
        }


def outputs_of(model: Predictor, answers: Sequence[Inference]) -> Outputs:
    """Give what `predict` says for these answers, in the form of an exported file's outputs."""
    numbers = {model.task.deciding.output_name: np.stack([answer.outputs for answer in answers])}
    if answers[0].novelty is not None:
        numbers["novelty"] = np.array([answer.novelty for answer in answers])
    return numbers | _decided(model, numbers)


def marks_in(outputs: Outputs) -> list[str]:
    """Name the outputs that say yes or no of a whole picture, such as `unknown`."""
    return [name for name, values in outputs.items() if values.dtype == bool and values.ndim == 1]


def compare(model: Predictor, expected: Outputs, found: Outputs) -> Comparison:
    """Compare each output that is expected with the one that was found."""
    main = model.task.deciding.output_name
    decisions = [name for name, values in expected.items() if values.dtype == bool]
    distances = {
        name: _distances(expected[name], found[name], _scale(model, name, expected))
        for name in expected
        if name not in decisions
    }
    faults = {name: distance > TOLERANCE for name, distance in distances.items()}
    # A decision may differ where the model itself would decide so from the file's numbers, which are close.
    from_own_numbers = _decided(model, found)
    same = found[main].argmax(1) == expected[main].argmax(1)
    same[~np.isfinite(found[main]).all(1)] = False
    for name in decisions:
        changed = found[name] != expected[name]
        unexplained = changed & (found[name] != from_own_numbers[name])
        faults[name] = np.count_nonzero(_by_picture(unexplained), axis=1) > 0
        same[_by_picture(changed).any(1)] = False
    if "interval" in expected:  # there users act on the numbers themselves
        same &= ~faults[main] & ~faults["interval"]
    shares = np.abs(
        np.nan_to_num(model.task.deciding.as_shares(found[main])) - model.task.deciding.as_shares(expected[main])
    )
    return Comparison(same, faults, distances[main], float(shares.max(1).mean()))


def _decided(model: Predictor, numbers: Outputs) -> dict[str, np.ndarray]:
    return model.decide(in_numpy, numbers[model.task.deciding.output_name], numbers.get("novelty"))


def _scale(model: Predictor, name: str, expected: Outputs) -> np.ndarray | float:
    """Give what a change in an output is measured against. A value's own size says nothing of its precision."""
    if name == "novelty":
        return np.maximum(expected[name], max(model.calibration.novelty_limit or 0, _LEAST_NOVELTY))
    if "interval" not in expected:
        return 1.0
    low, high = expected["interval"].astype(float).T
    deviation = expected[model.task.deciding.output_name].astype(float).std()
    return np.maximum(high - low, _LEAST_WIDTH * deviation)


def _distances(expected: np.ndarray, found: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Give each picture's largest change, as a share of the scale. A NaN is as far off as a number can be."""
    changes = _by_picture(np.abs(found.astype(float) - expected.astype(float))).max(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.where(changes == 0, 0, changes / scale)
    return np.nan_to_num(shares, nan=np.finfo(float).max)  # JSON has no infinity


def _by_picture(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)
