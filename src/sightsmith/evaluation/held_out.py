"""Predictions for pictures that the predicting model has not learnt from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sightsmith.data.reader import Example


@dataclass(frozen=True)
class HeldOutRow:
    example: Example
    logits: np.ndarray
    novelty: float


@dataclass(frozen=True)
class HeldOut:
    references: np.ndarray  # the features that novelty is measured against
    validation: Iterable[HeldOutRow]  # shuffled; it may be a stream that can be read only once
    # A frozen network has learnt nothing from the training pictures, so cross-validation gives more evidence.
    crossed: tuple[np.ndarray, np.ndarray] | None = None  # logits and labels
    reference_novelties: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
