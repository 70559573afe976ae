"""Making batches of augmented training pictures, on threads or in worker processes.

This module must not import torch, so that a worker process never has to load it.
"""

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
class AugmentedBatch:
    """A batch of training pictures, either fully augmented or only cropped."""

    pixels: np.ndarray  # N×H×W×3 bytes
    # For pictures that are only cropped, the random values with which the training loop finishes them on its device.
    # Each row holds the four fields of `MirrorAndColour`, and then the shift in rows and in columns.
    draws: np.ndarray | None
    examples: Sequence[Example]


@dataclass(frozen=True)
class BatchAugmenter:
    """Reads and augments the pictures of a batch. It can be pickled, to be sent to a worker process."""

    reader: Reader
    augmentation: Augmentation
    crop_only: bool  # whether the changes after the crop are only drawn here, and left for the training loop to make
    epoch: int = 0

    def __call__(self, examples_and_seeds: Sequence[tuple[Example, str]]) -> AugmentedBatch:
        """Return the batch of these examples. Each picture's random changes come from its own seed."""
        augmentation = self.augmentation
        preprocessing = self.reader.preprocessing
        pixels = np.empty((len(examples_and_seeds), *preprocessing.size, 3), np.uint8)
        draws = []

        for index, (example, seed) in enumerate(examples_and_seeds):
            picture = self.reader.read(example)
            random = Random(seed)
            flip_counter = self._flip_counter(example)
            if self.crop_only:
                pixels[index] = np.asarray(augmentation.crop_picture(picture, preprocessing, random))
                changes = augmentation.draw_changes(random, flip_counter)
                shift = augmentation.draw_shift(preprocessing.size, random)
                draws.append([*changes, *shift])
            else:
                pixels[index] = augmentation.apply(picture, preprocessing, random, flip_counter)

        examples = [example for example, _ in examples_and_seeds]
        return AugmentedBatch(pixels, np.array(draws, np.float32) if draws else None, examples)

    def _flip_counter(self, example: Example) -> int:
        """Return the epoch plus a hash of the picture, so that alternating flips mirror about half in each epoch."""
        return self.epoch + zlib.crc32(example.digest or os.fsencode(example.name))
