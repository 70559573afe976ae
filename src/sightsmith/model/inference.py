"""`Inference`, the numbers that a model computes for a picture."""

from dataclasses import dataclass

import numpy as np

from sightsmith.images.region import PixelBox
from sightsmith.support.errors import UnreadablePicture


@dataclass(frozen=True)
class Inference:
    """The numbers that a model computes for one picture, before any decision."""

    outputs: np.ndarray  # These are calibrated: a probability for each class, or one value.
    features: np.ndarray
    novelty: float | None = None
    box: PixelBox | None = None  # Only a tiled model has one.


InferenceOrError = Inference | UnreadablePicture
