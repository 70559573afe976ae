"""Random changes to one training picture. All randomness comes from the generator passed in, so a run can replay."""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from sightsmith.images.preprocessing import Box, Preprocessing
from sightsmith.images.randaugment import FULL_MAGNITUDE, RANDAUGMENT
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size

_MAX_ASPECT_CHANGE = 4 / 3  # how far a random crop's proportions may differ from the input's, either way


class MirrorAndColour(NamedTuple):
    """Whether to mirror a picture, and the factors by which to change its colours. A factor of 1 changes nothing."""

    is_mirrored: bool
    brightness: float = 1
    contrast: float = 1
    saturation: float = 1


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The random changes that a recipe makes to each training picture."""

    crop: Literal["shift", "area", "none"] = "area"  # move the picture a little, cut out a random part, or neither
    shift: float = 0.0625  # for "shift": the furthest move, as a share of each side
    min_area: float = 0.5  # for "area": the least share of the picture that is kept
    flip: bool = True  # whether half of the pictures are mirrored
    alternate_flips: bool = False  # whether each epoch mirrors just the pictures that the one before did not
    colour: float = 0.0  # the largest change of brightness, contrast and saturation
    randaugment_layers: int = 0  # how many of RandAugment's operations each picture gets
    randaugment_magnitude: float = 0.0  # their strength on TensorFlow's scale, where 10 is full strength

    def __post_init__(self) -> None:
        require(0 <= self.shift <= 0.5, "'augmentation.shift' must be from 0 to 0.5.")
        require(0 < self.min_area <= 1, "'augmentation.min_area' must be above 0, up to 1.")
        require(0 <= self.colour <= 1, "'augmentation.colour' must be from 0 to 1.")
        require(0 <= self.randaugment_layers <= 10, "'augmentation.randaugment_layers' must be from 0 to 10.")
        require(0 <= self.randaugment_magnitude <= 30, "'augmentation.randaugment_magnitude' must be from 0 to 30.")

    def apply(
        self, picture: Image.Image, preprocessing: Preprocessing, random: Random, flip_counter: int = 0
    ) -> np.ndarray:
        """Return an augmented view of a picture as H×W×3 bytes. `draw_changes` explains `flip_counter`."""
        picture = self.crop_picture(picture, preprocessing, random)

        changes = self.draw_changes(random, flip_counter)
        if changes.is_mirrored:
            picture = ImageOps.mirror(picture)
        if self.colour:
            picture = ImageEnhance.Brightness(picture).enhance(changes.brightness)
            picture = ImageEnhance.Contrast(picture).enhance(changes.contrast)
            picture = ImageEnhance.Color(picture).enhance(changes.saturation)

        strength = self.randaugment_magnitude / FULL_MAGNITUDE
        for operation in random.choices(list(RANDAUGMENT.values()), k=self.randaugment_layers):
            picture = operation(picture, strength, random)

        pixels = np.asarray(picture)
        if self.crop == "shift":
            pixels = _shift_pixels(pixels, *self.draw_shift(preprocessing.size, random))
        return pixels

    def crop_picture(self, picture: Image.Image, preprocessing: Preprocessing, random: Random) -> Image.Image:
        """Return the picture at the input size: a random part of it for "area", and otherwise its central view."""
        if self.crop == "area":
            box = _draw_box(picture, preprocessing.size, self.min_area, random)
            return preprocessing.resize_box(picture, box)
        if (picture.height, picture.width) == preprocessing.size and preprocessing.crop_fraction == 1:
            return picture
        return preprocessing.resize_box(picture, preprocessing.view_box(picture))

    def draw_changes(self, random: Random, flip_counter: int) -> MirrorAndColour:
        """Draw whether to mirror a picture, and how to change its colours.

        `flip_counter` starts at a number of the picture's own and grows by one with each epoch. With `alternate_flips`,
        the picture is mirrored whenever it is odd.
        """
        if not self.flip:
            is_mirrored = False
        elif self.alternate_flips:
            is_mirrored = flip_counter % 2 == 1
        else:
            is_mirrored = random.random() < 0.5

        if not self.colour:
            return MirrorAndColour(is_mirrored)
        brightness = 1 + random.uniform(-self.colour, self.colour)
        contrast = 1 + random.uniform(-self.colour, self.colour)
        saturation = 1 + random.uniform(-self.colour, self.colour)
        return MirrorAndColour(is_mirrored, brightness, contrast, saturation)

    def draw_shift(self, size: Size, random: Random) -> tuple[int, int]:
        """Draw the rows and the columns by which to move the view. Both are 0 unless `crop` is "shift"."""
        share = self.shift if self.crop == "shift" else 0
        max_rows, max_columns = (round(side * share) for side in size)
        rows = random.randint(-max_rows, max_rows)
        columns = random.randint(-max_columns, max_columns)
        return rows, columns


def _draw_box(picture: Image.Image, input_size: Size, min_area: float, random: Random) -> Box:
    """Draw Inception's crop: a box with a random share of the area, and with nearly the input's proportions."""
    input_height, input_width = input_size
    area = picture.width * picture.height * random.uniform(min_area, 1)
    aspect = input_width / input_height * _MAX_ASPECT_CHANGE ** random.uniform(-1, 1)
    width = min(picture.width, math.sqrt(area * aspect))
    height = min(picture.height, math.sqrt(area / aspect))
    left = random.uniform(0, picture.width - width)
    top = random.uniform(0, picture.height - height)
    return left, top, left + width, top + height


def _shift_pixels(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Move the view by whole pixels, so that a tiny picture is not blurred. The edge is repeated into the gap."""
    height, width = pixels.shape[:2]
    pixels = pixels.take(np.arange(height) + rows, axis=0, mode="clip")
    return pixels.take(np.arange(width) + columns, axis=1, mode="clip")
