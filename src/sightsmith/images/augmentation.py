"""Random changes to one training picture. All chance comes from the generator given, so a run can replay."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from sightsmith.images.preprocessing import Box, Preprocessing
from sightsmith.support.errors import require
from sightsmith.support.schema import Size

_GREY = (128, 128, 128)
_ENHANCERS = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    crop: Literal["shift", "area", "none"] = "area"
    shift: float = 0.0625  # for "shift": the furthest move, as a share of each side
    min_area: float = 0.5  # for "area": the least share of the picture that is kept
    flip: bool = True
    alternate_flips: bool = False  # each epoch mirrors the pictures that the one before did not
    colour: float = 0.0  # the largest change of brightness, contrast and saturation
    randaugment_layers: int = 0
    randaugment_magnitude: float = 0.0  # on TensorFlow's scale, where 10 is full strength

    def __post_init__(self) -> None:
        require(0 <= self.shift <= 0.5, "'augmentation.shift' must be from 0 to 0.5.")
        require(0 < self.min_area <= 1, "'augmentation.min_area' must be above 0, up to 1.")
        require(0 <= self.colour <= 1, "'augmentation.colour' must be from 0 to 1.")
        require(0 <= self.randaugment_layers <= 10, "'augmentation.randaugment_layers' must be from 0 to 10.")
        require(
            0 <= self.randaugment_magnitude <= 30,
            "'augmentation.randaugment_magnitude' must be from 0 to 30.",
        )

    def apply(self, picture: Image.Image, preprocessing: Preprocessing, random: Random, turn: int = 0) -> np.ndarray:
        picture = self.cropped(picture, preprocessing, random)
        mirrored, *factors = self.draw_changes(random, turn)
        picture = ImageOps.mirror(picture) if mirrored else picture
        for enhancer, factor in zip(_ENHANCERS, factors, strict=True) if self.colour else ():
            picture = enhancer(picture).enhance(factor)
        for operation in random.choices(list(RANDAUGMENT.values()), k=self.randaugment_layers):
            picture = operation(picture, self.randaugment_magnitude / 10, random)
        pixels = np.asarray(picture)
        # It moves by whole pixels, so that a tiny picture is not blurred; the edge repeats into the gap.
        for axis, move in enumerate(self.draw_shift(preprocessing.size, random) if self.crop == "shift" else ()):
            pixels = pixels.take(np.arange(pixels.shape[axis]) + move, axis, mode="clip")
        return pixels

    def cropped(self, picture: Image.Image, preprocessing: Preprocessing, random: Random) -> Image.Image:
        if self.crop == "area":
            return preprocessing.resized(picture, _random_box(picture, preprocessing.size, self.min_area, random))
        if picture.size[::-1] == preprocessing.size and preprocessing.crop_fraction == 1:
            return picture
        return preprocessing.resized(picture, preprocessing.region(picture))

    def draw_changes(self, random: Random, turn: int) -> list[float]:
        """Whether to mirror, and the factors of brightness, contrast and saturation.

        `turn` is a number of the picture's own that grows by one with each epoch.
        """
        mirrored = self.flip and (turn % 2 == 1 if self.alternate_flips else random.random() < 0.5)
        return [mirrored, *(1 + random.uniform(-self.colour, self.colour) if self.colour else 1 for _ in _ENHANCERS)]

    def draw_shift(self, size: Size, random: Random) -> list[int]:
        reaches = (round(side * self.shift) * (self.crop == "shift") for side in size)
        return [random.randint(-reach, reach) for reach in reaches]


def _random_box(picture: Image.Image, size: Size, min_area: float, random: Random) -> Box:
    """Inception's crop: a random share of the area, within 4:3 either way of the input's proportions."""
    area = picture.width * picture.height * random.uniform(min_area, 1)
    aspect = size[1] / size[0] * (4 / 3) ** random.uniform(-1, 1)
    width = min(picture.width, math.sqrt(area * aspect))
    height = min(picture.height, math.sqrt(area / aspect))
    left, top = random.uniform(0, picture.width - width), random.uniform(0, picture.height - height)
    return left, top, left + width, top + height


Operation = Callable[[Image.Image, float, Random], Image.Image]  # the number is the strength; 1 is full


def _affine(entry: int, reach: Callable[[Image.Image], float]) -> Operation:
    def operation(picture: Image.Image, strength: float, random: Random) -> Image.Image:
        matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
        matrix[entry] = random.choice((-1, 1)) * strength * reach(picture)
        return picture.transform(picture.size, Image.Transform.AFFINE, matrix, fillcolor=_GREY)

    return operation


def _enhance(enhancer: type) -> Operation:
    return lambda picture, strength, _: enhancer(picture).enhance(0.1 + 1.8 * strength)


def _solarise_add(picture: Image.Image, strength: float, _: Random) -> Image.Image:
    return picture.point(lambda value: min(255, value + int(110 * strength)) if value < 128 else value)


def _cutout(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    reach = int(strength * 40 / 224 * min(picture.size))
    x, y = random.randrange(picture.width), random.randrange(picture.height)
    picture = picture.copy()
    picture.paste(_GREY, (x - reach, y - reach, x + reach, y + reach))
    return picture


# TensorFlow's sixteen operations and ranges. Its distances in pixels, set for 224, are shares of the side here.
RANDAUGMENT: dict[str, Operation] = {
    "auto-contrast": lambda picture, *_: ImageOps.autocontrast(picture),
    "equalise": lambda picture, *_: ImageOps.equalize(picture),
    "invert": lambda picture, *_: ImageOps.invert(picture),
    "rotate": lambda picture, strength, random: picture.rotate(random.choice((-30, 30)) * strength, fillcolor=_GREY),
    "posterise": lambda picture, strength, _: ImageOps.posterize(picture, min(8, max(1, int(4 * strength)))),
    "solarise": lambda picture, strength, _: ImageOps.solarize(picture, int(256 * strength)),
    "solarise-add": _solarise_add,
    "colour": _enhance(ImageEnhance.Color),
    "contrast": _enhance(ImageEnhance.Contrast),
    "brightness": _enhance(ImageEnhance.Brightness),
    "sharpness": _enhance(ImageEnhance.Sharpness),
    "shear-x": _affine(1, lambda _: 0.3),
    "shear-y": _affine(3, lambda _: 0.3),
    "translate-x": _affine(2, lambda picture: 100 / 224 * picture.width),
    "translate-y": _affine(5, lambda picture: 100 / 224 * picture.height),
    "cutout": _cutout,
}
