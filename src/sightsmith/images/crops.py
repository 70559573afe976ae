"""GoogLeNet's multi-crop evaluation, in proportion to any input size."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from sightsmith.images.preprocessing import Box, Preprocessing
from sightsmith.support.errors import require

CROPS = (1, 2, 12, 144)
_SCALES = (256 / 224, 288 / 224, 320 / 224, 352 / 224)


def check_crops(crops: int) -> None:
    require(crops in CROPS, f"--crops takes 1, 2, 12 or 144, not {crops}.")


def views(picture: Image.Image, preprocessing: Preprocessing, crops: int) -> Iterator[np.ndarray]:
    """The views of a picture, one at a time."""
    if crops <= 2:
        boxes = [preprocessing.region(picture)]
    else:
        scales, places = (_SCALES, (0, 0.5, 1)) if crops == 144 else (_SCALES[:1], (0.5,))
        squares = [_square(picture, preprocessing, place) for place in places]
        boxes = [box for scale in scales for square in squares for box in _six_views(square, scale)]
    for box in boxes:
        pixels = np.asarray(preprocessing.resized(picture, box))
        yield pixels
        if crops > 1:
            yield pixels[:, ::-1]


def _square(picture: Image.Image, preprocessing: Preprocessing, place: float) -> Box:
    """The largest box of the input's proportions, at the start (0), middle or end (1) of the long side."""
    if preprocessing.fit == "squash":
        return 0, 0, *picture.size
    aspect = preprocessing.size[1] / preprocessing.size[0]
    width, height = min(picture.width, picture.height * aspect), min(picture.height, picture.width / aspect)
    left, top = (picture.width - width) * place, (picture.height - height) * place
    return left, top, left + width, top + height


def _six_views(square: Box, scale: float) -> list[Box]:
    """Four corners, the centre, and the whole square."""
    left, top, right, bottom = square
    spare_x, spare_y = (right - left) * (1 - 1 / scale), (bottom - top) * (1 - 1 / scale)
    parts = [
        (left + x * spare_x, top + y * spare_y, right - (1 - x) * spare_x, bottom - (1 - y) * spare_y)
        for x, y in ((0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5))
    ]
    return [*parts, square]
