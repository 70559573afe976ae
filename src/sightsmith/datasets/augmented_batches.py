"""Batches of augmented training pictures."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.images.augmentation import Augmentation


@dataclass(frozen=True)
class Views:
    pixels: np.ndarray  # N×H×W×3 bytes
    draws: np.ndarray | None  # for each picture, the changes and the shift that are left to the device
    examples: Sequence[Example]


@dataclass(frozen=True)
class ViewMaker:
    """Makes batches on threads or in worker processes, which never import torch."""

    reader: Reader
    augmentation: Augmentation
    crop_only: bool
    epoch: int = 0

    def __call__(self, seeded: Sequence[tuple[Example, str]]) -> Views:
        augmentation, preprocessing = self.augmentation, self.reader.preprocessing
        pixels, draws = np.empty((len(seeded), *preprocessing.size, 3), np.uint8), []
        for row, (example, seed) in zip(pixels, seeded, strict=True):
            picture, random = self.reader.read(example), Random(seed)
            turn = self.epoch + zlib.crc32(example.digest or os.fsencode(example.name))
            if self.crop_only:
                row[:] = np.asarray(augmentation.cropped(picture, preprocessing, random))
                changes = augmentation.draw_changes(random, turn)
                draws.append([*changes, *augmentation.draw_shift(preprocessing.size, random)])
            else:
                row[:] = augmentation.apply(picture, preprocessing, random, turn)
        return Views(pixels, np.array(draws, np.float32) if draws else None, [example for example, _ in seeded])
