"""The nodes before the trunk, which bring pictures of any size to the network's input size.

They repeat the steps of `Preprocessing.read` and `Preprocessing.pixels` with the same rounding, so that the network
gets the very same bytes as in `predict`. A large picture is first shrunk by a whole factor. It is then resized, and
cropped or padded as the `fit` says.

The pictures' size is known only when the file runs, so even the arithmetic on sizes is written as nodes. `pictures`
is always a tensor of N×H×W×3 bytes, and a size or a corner is a tensor of two numbers, with the height first.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from sightsmith.exporting.graph.resizing import resize_box
from sightsmith.images.decoding import BACKGROUND
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.engines.runtimes import INPUT
from sightsmith.support.quantities import Size

_RECIPROCAL_SCALE = 2**24  # Pillow's `reduce` holds a reciprocal as a whole number, scaled by this.


class View(NamedTuple):
    """Where the network's input lies in a picture that has been resized. It reaches outside where there is padding."""

    resized_size: str
    start: str


def write_resizing(write: GraphWriter, pictures: str, preprocessing: Preprocessing) -> View:
    """Write the nodes that lead to the trunk's input from whole pictures, their region, or one tile of each."""
    pictures = _shrink_if_large(write, pictures, preprocessing.least_side)
    if preprocessing.fit == "pad":
        pictures, view = _resize_and_pad(write, pictures, preprocessing)
    else:
        pictures, view = _crop_and_resize(write, pictures, preprocessing)
    # The pictures have this shape already. The node is there so that engines know the sizes in the trunk.
    write("Reshape", pictures, [-1, *preprocessing.size, 3], out=INPUT)
    return view


def _shrink_if_large(write: GraphWriter, pictures: str, least_side: int) -> str:
    """Shrink pictures by the largest whole factor that leaves no side below `least_side`, as `decode` does."""
    size = _size_of(write, pictures)
    factor = write.floor_divide(write("ReduceMin", size), least_side)
    shrink = write.branch(lambda: _average_blocks(write, pictures, size, factor))
    leave_alone = write.branch(lambda: write("Identity", pictures))
    return write("If", write("Greater", factor, 1), then_branch=shrink, else_branch=leave_alone)


def _average_blocks(write: GraphWriter, pictures: str, size: str, factor: str) -> str:
    """Replace each square of `factor` pixels a side by its mean, as `Image.reduce` does.

    Pillow does not divide a block's sum by its count of pixels. It adds half the count, multiplies by the count's
    24-bit reciprocal, and rounds down.
    """
    sums = _block_sums(write, pictures, size, factor)
    block_heights = _block_lengths(write, write("Gather", size, 0), factor)
    block_widths = _block_lengths(write, write("Gather", size, 1), factor)
    counts = write("Mul", write("Unsqueeze", block_heights, [1]), block_widths)  # rows × columns

    half_counts = write.as_double(write.floor_divide(counts, 2))
    scaled_reciprocals = write.as_double(write.floor_divide(_RECIPROCAL_SCALE, counts))
    reciprocals = write("Div", scaled_reciprocals, write.as_double(_RECIPROCAL_SCALE))

    # The channels go first for a moment, so that the counts broadcast over them.
    sums = write.as_double(write("Transpose", sums, perm=[0, 3, 1, 2]))
    means = write("Mul", write("Add", sums, half_counts), reciprocals)
    means = write("Cast", means, to=TensorProto.UINT8)
    return write("Transpose", means, perm=[0, 2, 3, 1])


def _block_sums(write: GraphWriter, pictures: str, size: str, factor: str) -> str:
    """Return the sum of each square of `factor` pixels a side, as N × rows × columns × 3 floats."""
    # Zeros at the bottom and on the right make the last blocks whole.
    grid_size = write.floor_divide(write("Add", size, write("Sub", factor, 1)), factor)
    padding = write("Sub", write("Mul", grid_size, factor), size)
    padded = write("Pad", pictures, _pads(write, [0, 0], padding))

    # In the shape that Reshape takes, 0 keeps an axis as it is.
    row_count = write("Gather", grid_size, [0])
    strips = write("Reshape", padded, write("Concat", [0], row_count, factor, [-1], axis=0))  # N × rows × factor × 3W
    column_sums = write("ReduceSum", write("Cast", strips, to=TensorProto.FLOAT), [2])
    blocks = write("Reshape", column_sums, write("Concat", [0], grid_size, [-1], axis=0))

    # The last axis now holds a block's `factor` columns as RGBRGB..., and a stack of identity matrices adds those up.
    identities = write("Tile", np.eye(3), write("Concat", factor, [1], axis=0))
    return write("MatMul", blocks, identities)


def _block_lengths(write: GraphWriter, side: str, factor: str) -> str:
    """Return the length of each block along one side. It is `factor`, except that the last may be shorter."""
    starts = write("Range", 0, side, write("Squeeze", factor))
    return write("Min", write("Sub", side, starts), factor)


def _crop_and_resize(write: GraphWriter, pictures: str, preprocessing: Preprocessing) -> tuple[str, View]:
    """Resize the part of each picture that `Preprocessing.view_box` names. This is for the fits "crop" and "squash"."""
    size = _size_of(write, pictures)

    # The crop is placed as if the whole picture had been resized first.
    resized_size = write.constant(preprocessing.outer_size)
    if preprocessing.fit == "crop":
        resized_size = write("Max", resized_size, _proportional_sides(write, size, resized_size))
    crop_size = write("Min", resized_size, preprocessing.size)
    crop_start = _centred_start(write, resized_size, crop_size)
    crop_end = write("Add", crop_start, crop_size)

    def in_original_pixels(corner: str) -> str:
        return write("Div", write.as_double(write("Mul", corner, size)), write.as_double(resized_size))

    box_start = in_original_pixels(crop_start)
    box_end = in_original_pixels(crop_end)
    pictures = resize_box(write, pictures, box_start, box_end, crop_size, preprocessing.interpolation)
    if preprocessing.fill:
        pictures = _centre_on_canvas(write, pictures, crop_size, preprocessing.size, preprocessing.fill)
    view_start = write("Sub", crop_start, _margin_before(write, crop_size, preprocessing.size))
    return pictures, View(resized_size, view_start)


def _resize_and_pad(write: GraphWriter, pictures: str, preprocessing: Preprocessing) -> tuple[str, View]:
    """Resize each picture to fit within the outer size, pad it, and cut out the centre. This is for the fit "pad"."""
    size = _size_of(write, pictures)
    size_as_double = write.as_double(size)
    outer_size = write.constant(preprocessing.outer_size)

    if preprocessing.fill:  # With a fill, the picture is placed as timm places it, which rounds its size differently.
        shrink_factor = write("ReduceMax", write("Div", size_as_double, write.as_double(outer_size)))
        resized_size = write("Round", write("Div", size_as_double, shrink_factor))
        resized_size = write("Max", write("Cast", resized_size, to=TensorProto.INT64), 1)
        canvas_size = write("Max", resized_size, preprocessing.size)
    else:
        resized_size = write("Min", outer_size, _proportional_sides(write, size, outer_size))
        resized_size = write("Max", resized_size, 1)
        canvas_size = outer_size

    top_left = write.as_double([0, 0])
    pictures = resize_box(write, pictures, top_left, size_as_double, resized_size, preprocessing.interpolation)
    pictures = _centre_on_canvas(write, pictures, resized_size, canvas_size, preprocessing.fill or BACKGROUND)

    crop_start = _centred_start(write, canvas_size, preprocessing.size)
    crop_end = write("Add", crop_start, preprocessing.size)
    view_start = write("Sub", crop_start, _margin_before(write, resized_size, canvas_size))
    return write("Slice", pictures, crop_start, crop_end, [1, 2]), View(resized_size, view_start)


def _proportional_sides(write: GraphWriter, size: str, target_size: str) -> str:
    """Return the height of a picture that is scaled to the target's width, and its width at the target's height."""
    swapped_target = write("Gather", target_size, [1, 0])
    swapped_size = write("Gather", size, [1, 0])
    return write.floor_divide(write("Mul", swapped_target, size), swapped_size)


def _centred_start(write: GraphWriter, size: str, crop_size: str | Size) -> str:
    """Return the top left corner of a central crop. Halves round to even, as they do in Python."""
    margins = write("Cast", write("Sub", size, crop_size), to=TensorProto.FLOAT)
    start = write("Round", write("Mul", margins, 0.5))
    return write("Cast", start, to=TensorProto.INT64)


def _centre_on_canvas(
    write: GraphWriter, pictures: str, size: str, canvas_size: str | Size, colour: tuple[int, int, int]
) -> str:
    """Put each picture in the middle of a canvas of one colour."""
    before = _margin_before(write, size, canvas_size)
    after = write("Sub", write("Sub", canvas_size, size), before)

    # Pad fills all channels with the same value. So the colour is subtracted first, and added again afterwards.
    fill = np.array(colour, np.float32)
    shifted = write("Sub", write("Cast", pictures, to=TensorProto.FLOAT), fill)
    padded = write("Pad", shifted, _pads(write, before, after))
    return write("Cast", write("Add", padded, fill), to=TensorProto.UINT8)


def _margin_before(write: GraphWriter, size: str, canvas_size: str | Size) -> str:
    """Return the top left corner of a picture in the middle of a canvas."""
    return write.floor_divide(write("Sub", canvas_size, size), 2)


def _pads(write: GraphWriter, before: str | list[int], after: str) -> str:
    """Return the input of Pad that adds rows and columns before and after those of N×H×W×3 pictures."""
    return write("Concat", [0], before, [0, 0], after, [0], axis=0)


def _size_of(write: GraphWriter, pictures: str) -> str:
    return write("Shape", pictures, start=1, end=3)
