"""Turning a picture upright by its EXIF orientation, and shrinking it first so that fewer pixels are turned."""

import math

from PIL import Image

from sightsmith.images.region import PixelBox

ORIENTATION_TAG = 0x0112
UPRIGHT = 1  # the orientation of a picture that needs no turning

# The operation that brings each of the other orientations upright.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The orientations whose stored columns, and those whose stored rows, run backwards in the upright picture.
_COLUMNS_REVERSED = (2, 3, 7, 8)
_ROWS_REVERSED = (3, 4, 6, 7)


def read_orientation(picture: Image.Image) -> int:
    """Return the picture's EXIF orientation, or `UPRIGHT` if it has none that can be read."""
    try:
        return int(picture.getexif().get(ORIENTATION_TAG, UPRIGHT))
    except Exception:  # A viewer shows a picture whose EXIF block is damaged, so it is not refused here either.
        return UPRIGHT


def swaps_sides(orientation: int) -> bool:
    """Tell whether turning a picture of this orientation upright exchanges its width and height."""
    return orientation > 4


def turn_upright(picture: Image.Image, orientation: int) -> Image.Image:
    """Return the picture upright. One that needs no turning is returned as it is, not copied."""
    if orientation not in _TRANSPOSITIONS:
        return picture
    return picture.transpose(_TRANSPOSITIONS[orientation])


def upright_sides(picture: Image.Image, orientation: int) -> tuple[int, int]:
    """Return the width and the height that a picture will have once it is upright."""
    return (picture.height, picture.width) if swaps_sides(orientation) else picture.size


def crop_before_turning(picture: Image.Image, box: PixelBox, orientation: int) -> Image.Image:
    """Cut from a picture that is not upright yet the part that is this box of the upright one."""
    left, top, right, bottom = box
    if swaps_sides(orientation):
        left, top, right, bottom = top, left, bottom, right
    if orientation in _COLUMNS_REVERSED:
        left, right = picture.width - right, picture.width - left
    if orientation in _ROWS_REVERSED:
        top, bottom = picture.height - bottom, picture.height - top
    return picture.crop((left, top, right, bottom))


def reduce_before_turning(picture: Image.Image, least_side: int | None, orientation: int) -> Image.Image:
    """Shrink a picture by the largest whole factor that leaves no side shorter than `least_side`.

    Square blocks of pixels are averaged. They start at the corner that is the top left once the picture is upright,
    so reducing and then turning gives the same pixels as turning and then reducing.
    """
    factor = min(picture.size) // least_side if least_side else 1
    if factor <= 1:
        return picture

    # The pixels that fill no whole block lie at the end of the upright picture, which may be the stored one's start.
    leading_columns = picture.width % factor if orientation in _COLUMNS_REVERSED else 0
    leading_rows = picture.height % factor if orientation in _ROWS_REVERSED else 0
    if leading_columns == 0 and leading_rows == 0:
        return picture.reduce(factor)

    # Pillow always starts its blocks at the top left, so the leading columns and rows are reduced separately.
    reduced = Image.new(picture.mode, (math.ceil(picture.width / factor), math.ceil(picture.height / factor)))
    column_ranges = [(0, leading_columns), (leading_columns, picture.width)]
    row_ranges = [(0, leading_rows), (leading_rows, picture.height)]
    for left, right in column_ranges:
        for top, bottom in row_ranges:
            if left < right and top < bottom:
                part = picture.reduce(factor, (left, top, right, bottom))
                reduced.paste(part, (math.ceil(left / factor), math.ceil(top / factor)))
    return reduced
