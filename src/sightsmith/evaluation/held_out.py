"""Predictions for pictures that the predicting model has not learnt from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.data.reader import Example


@dataclass(frozen=True)
class HeldOutRow:
    example: Example
    logits: np.ndarray
    novelty: float


@dataclass(frozen=True)
class HeldOut:
    references: np.ndarray  # the features that the delivered model measures novelty against
    validation: Iterable[HeldOutRow]  # shuffled; it may be a stream that can be read only once
    # A frozen network has learnt nothing from the training pictures, so cross-validation predicts those too.
    crossed: Sequence[HeldOutRow] = ()
