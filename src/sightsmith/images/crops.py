"""GoogLeNet's multi-crop evaluation, scaled to any input size.

A prediction is averaged over several views of a picture. One crop is the usual central view, and two add its mirror
image. For 144, three squares are taken along the picture's long side. At each of four scales a square gives six boxes
(its corners, its centre and the whole of it), and each box is also mirrored. For 12, only the middle square and the
first scale are used. Where the input is not square, a "square" has the input's proportions.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from sightsmith.images.preprocessing import Box, Preprocessing
from sightsmith.support.errors import require

CROP_COUNTS = (1, 2, 12, 144)
_SCALES = (256 / 224, 288 / 224, 320 / 224, 352 / 224)  # the side of a square, divided by the side of a crop
_CORNERS_AND_CENTRE = ((0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5))  # as (x, y), from the top left to the bottom right


def check_crops(crops: int) -> None:
    require(crops in CROP_COUNTS, f"--crops takes 1, 2, 12 or 144, not {crops}.")


def views(picture: Image.Image, preprocessing: Preprocessing, crops: int) -> Iterator[np.ndarray]:
    """Yield `crops` views of a picture, one at a time, each as H×W×3 bytes at the network's input size."""
    for box in _crop_boxes(picture, preprocessing, crops):
        pixels = np.asarray(preprocessing.resize_box(picture, box))
        yield pixels
        if crops > 1:
            yield pixels[:, ::-1]


def _crop_boxes(picture: Image.Image, preprocessing: Preprocessing, crops: int) -> list[Box]:
    """Return the boxes that the views are cut from. A view and its mirror image share one."""
    if crops <= 2:
        return [preprocessing.view_box(picture)]

    scales = _SCALES if crops == 144 else _SCALES[:1]
    positions = (0, 0.5, 1) if crops == 144 else (0.5,)
    squares = [_square(picture, preprocessing, position) for position in positions]
    boxes = []
    for scale in scales:
        for square in squares:
            boxes.extend(_six_boxes(square, scale))
    return boxes


def _square(picture: Image.Image, preprocessing: Preprocessing, position: float) -> Box:
    """Return the largest box of the input's proportions, at the start (0), middle (0.5) or end (1) of the long side."""
    if preprocessing.fit == "squash":
        return 0, 0, picture.width, picture.height
    input_height, input_width = preprocessing.size
    aspect = input_width / input_height
    width = min(picture.width, picture.height * aspect)
    height = min(picture.height, picture.width / aspect)
    left = (picture.width - width) * position
    top = (picture.height - height) * position
    return left, top, left + width, top + height


def _six_boxes(square: Box, scale: float) -> list[Box]:
    """Return five boxes that are `scale` times smaller than a square, at its corners and centre, and then itself."""
    left, top, right, bottom = square
    spare_width = (right - left) * (1 - 1 / scale)
    spare_height = (bottom - top) * (1 - 1 / scale)
    boxes = [
        (left + x * spare_width, top + y * spare_height, right - (1 - x) * spare_width, bottom - (1 - y) * spare_height)
        for x, y in _CORNERS_AND_CENTRE
    ]
    return [*boxes, square]
