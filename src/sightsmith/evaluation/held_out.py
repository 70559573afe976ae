"""Predictions for pictures that the predicting model has not learnt from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sightsmith.data.reader import Example


@dataclass(frozen=True)
class HeldOutRow:
    example: Example
    logits: np.ndarray
    novelty: float
    weight: np.ndarray | None = None  # of the last layer that gave these logits


@dataclass(frozen=True)
class HeldOut:
    references: np.ndarray  # the features that the delivered model measures novelty against
    validation: Iterable[HeldOutRow]  # shuffled; it may be a stream that can be read only once
    # A frozen network has learnt nothing from the training pictures, so cross-validation predicts those too.
    crossed: Sequence[HeldOutRow] = ()


def path_of(example: Example) -> str:
    """A file's path is absolute, so that the table can be used from any folder."""
    return str(Path(example.source).absolute()) if isinstance(example.source, str) else str(example)


def group_of(example: Example) -> str:
    return example.unit or example.group or str(example)
