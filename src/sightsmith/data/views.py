"""Batches of training views, made on threads or in worker processes. The workers never import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from sightsmith.data.augmentation import Augmentation
from sightsmith.data.reader import Example, Reader


@dataclass(frozen=True)
class Views:
    pixels: np.ndarray  # N×H×W×3 bytes
    draws: np.ndarray | None  # for each picture, the changes and the shift that are left to the device
    examples: Sequence[Example]


@dataclass(frozen=True)
class ViewMaker:
    reader: Reader
    augmentation: Augmentation
    crop_only: bool

    def __call__(self, seeded: Sequence[tuple[Example, str]]) -> Views:
        augmentation, preprocessing = self.augmentation, self.reader.preprocessing
        pixels, draws = np.empty((len(seeded), *preprocessing.size, 3), np.uint8), []
        for row, (example, seed) in zip(pixels, seeded, strict=True):
            picture, random = self.reader.read(example), Random(seed)
            if self.crop_only:
                row[:] = np.asarray(augmentation.cropped(picture, preprocessing, random))
                draws.append([*augmentation.draw_changes(random), *augmentation.draw_shift(preprocessing.size, random)])
            else:
                row[:] = augmentation.apply(picture, preprocessing, random)
        return Views(pixels, np.array(draws, np.float32) if draws else None, [example for example, _ in seeded])
