"""RandAugment's sixteen operations, with the ranges that TensorFlow gives them.

An operation takes a picture, a strength and a random generator, and returns a new picture. A strength of 1 is
TensorFlow's magnitude of 10. TensorFlow sets its distances in pixels, for a side of 224; here they are shares of the
side, so that they suit any input size.
"""

from collections.abc import Callable
from random import Random

from PIL import Image, ImageEnhance, ImageOps

Operation = Callable[[Image.Image, float, Random], Image.Image]

FULL_MAGNITUDE = 10
_GREY = (128, 128, 128)  # the colour of the gaps that an operation leaves

# The amounts of change at full strength.
_ROTATION_DEGREES = 30
_SHEAR = 0.3
_TRANSLATION_SHARE = 100 / 224
_SOLARISE_ADDITION = 110


def _draw_sign(random: Random) -> int:
    return random.choice((-1, 1))


def _rotate(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    return picture.rotate(_draw_sign(random) * _ROTATION_DEGREES * strength, fillcolor=_GREY)


def _posterise(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    """Keep only the highest bits of each sample: four of them at full strength."""
    bits = min(8, max(1, int(4 * strength)))
    return ImageOps.posterize(picture, bits)


def _solarise(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    """Invert the samples from a threshold upwards."""
    return ImageOps.solarize(picture, threshold=int(256 * strength))


def _solarise_add(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    """Brighten the samples in the darker half of the range."""
    addition = int(_SOLARISE_ADDITION * strength)
    return picture.point(lambda value: min(255, value + addition) if value < 128 else value)


def _enhancement(enhancer: type) -> Operation:
    """Return an operation that applies one of Pillow's enhancers, with a factor that runs from 0.1 to 1.9."""
    return lambda picture, strength, _: enhancer(picture).enhance(0.1 + 1.8 * strength)


def _affine(
    picture: Image.Image, shear_x: float = 0, shear_y: float = 0, shift_x: float = 0, shift_y: float = 0
) -> Image.Image:
    """Shear a picture, or shift it by a number of pixels."""
    matrix = (1, shear_x, shift_x, shear_y, 1, shift_y)
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix, fillcolor=_GREY)


def _shear_x(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    return _affine(picture, shear_x=_draw_sign(random) * strength * _SHEAR)


def _shear_y(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    return _affine(picture, shear_y=_draw_sign(random) * strength * _SHEAR)


def _translate_x(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    full_shift = _TRANSLATION_SHARE * picture.width
    return _affine(picture, shift_x=_draw_sign(random) * strength * full_shift)


def _translate_y(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    full_shift = _TRANSLATION_SHARE * picture.height
    return _affine(picture, shift_y=_draw_sign(random) * strength * full_shift)


def _cutout(picture: Image.Image, strength: float, random: Random) -> Image.Image:
    """Paint a grey square around a random pixel. At full strength it reaches 40 pixels of 224 each way."""
    half_side = int(strength * 40 / 224 * min(picture.size))
    x = random.randrange(picture.width)
    y = random.randrange(picture.height)
    picture = picture.copy()
    picture.paste(_GREY, (x - half_side, y - half_side, x + half_side, y + half_side))
    return picture


# Operations are drawn by their position here, so another order would change the run that a seed gives.
RANDAUGMENT: dict[str, Operation] = {
    "auto-contrast": lambda picture, *_: ImageOps.autocontrast(picture),
    "equalise": lambda picture, *_: ImageOps.equalize(picture),
    "invert": lambda picture, *_: ImageOps.invert(picture),
    "rotate": _rotate,
    "posterise": _posterise,
    "solarise": _solarise,
    "solarise-add": _solarise_add,
    "colour": _enhancement(ImageEnhance.Color),
    "contrast": _enhancement(ImageEnhance.Contrast),
    "brightness": _enhancement(ImageEnhance.Brightness),
    "sharpness": _enhancement(ImageEnhance.Sharpness),
    "shear-x": _shear_x,
    "shear-y": _shear_y,
    "translate-x": _translate_x,
    "translate-y": _translate_y,
    "cutout": _cutout,
}
