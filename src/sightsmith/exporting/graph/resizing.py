"""Pillow's resize, written out in ONNX operators.

ONNX has a Resize operator with the same filters, but ONNX Runtime computes its weights in single precision, so that
about one byte in 5,000 comes out a level off. A model that was trained with `--normal` is so sensitive that this shows
in its answer. These nodes follow Pillow's own arithmetic, and give the same bytes.

A picture is resized along one axis at a time. Each new row is a weighted sum of the few old rows around its centre,
which are called its taps. When the picture shrinks, the filter widens to take in more of them.
"""

from onnx import TensorProto

from sightsmith.model.engines.graph_writer import GraphWriter

_WEIGHT_SCALE = 2**22  # Pillow holds each weight as a whole number, scaled by this.
_FILTER_RADIUS = {"bilinear": 1, "bicubic": 2}  # The radius is in pixels of the smaller of the two pictures.


def resize_box(write: GraphWriter, pictures: str, start: str, end: str, size: str, interpolation: str) -> str:
    """Resize a box of N×H×W×3 bytes to `size`.

    `start` and `end` are the box's corners, in double precision. Like `size`, they give the vertical number first.
    """
    # Pillow holds the box in single precision.
    start = write("Cast", start, to=TensorProto.FLOAT)
    end = write("Cast", end, to=TensorProto.FLOAT)
    steps = write("Div", write.as_double(write("Sub", end, start)), write.as_double(size))
    start = write.as_double(start)

    # `Preprocessing` resizes the width first, and rounds to bytes before it resizes the height. Each pass swaps rows
    # and columns and then resizes the rows, so after both the pictures are upright again.
    for axis in (1, 0):
        pictures = write("Transpose", pictures, perm=[0, 2, 1, 3])
        axis_start = write("Gather", start, axis)
        step = write("Gather", steps, axis)
        row_count = write("Gather", size, axis)
        pictures = _resize_rows(write, pictures, axis_start, step, row_count, interpolation)
    return pictures


def _resize_rows(write: GraphWriter, pictures: str, start: str, step: str, row_count: str, interpolation: str) -> str:
    """Return pictures of `row_count` new rows, which begin at the old row `start` and lie `step` old rows apart."""
    height = write("Gather", write("Shape", pictures), 1)
    tap_rows, weights = _taps(write, height, start, step, row_count, interpolation)

    flat_rows = write("Reshape", pictures, [0, 0, -1])  # N × H × 3W
    taps = write.as_double(write("Gather", flat_rows, tap_rows, axis=1))  # N × new rows × taps × 3W
    sums = write("MatMul", write("Unsqueeze", weights, [1]), taps)  # This is exact, since doubles hold all the digits.

    # Adding a half before rounding down rounds to the nearest byte.
    sums = write("Add", sums, write.as_double(0.5))
    sums = write("Clip", sums, write.as_double(0), write.as_double(255))
    new_rows = write("Cast", write("Floor", sums), to=TensorProto.UINT8)
    return write("Reshape", new_rows, [0, 0, -1, 3])


def _taps(
    write: GraphWriter, height: str, start: str, step: str, row_count: str, interpolation: str
) -> tuple[str, str]:
    """Return the numbers of the old rows that each new row is made from, and their weights. Both are rows × taps."""
    half = write.as_double(0.5)
    filter_scale = write("Max", step, write.as_double(1))
    radius = write("Mul", filter_scale, write.as_double(_FILTER_RADIUS[interpolation]))
    new_rows = write.as_double(write("Unsqueeze", write("Range", 0, row_count, 1), [1]))
    centres = write("Add", start, write("Mul", write("Add", new_rows, half), step))

    # Every new row gets the same number of taps. Those beyond the filter's radius get no weight.
    first_rows = write("Floor", write("Add", write("Sub", centres, radius), half))
    first_rows = write("Max", write("Cast", first_rows, to=TensorProto.INT64), 0)
    diameter = write("Cast", write("Add", radius, radius), to=TensorProto.INT64)
    tap_count = write("Add", diameter, 1)
    tap_rows = write("Add", first_rows, write("Range", 0, tap_count, 1))

    offsets = write("Add", write("Sub", write.as_double(tap_rows), centres), half)
    distances = write("Div", write("Abs", offsets), filter_scale)
    weights = _filter_weights(write, distances, interpolation)

    # A tap below the picture's edge gets no weight either, and reads the last row so that Gather stays in range.
    is_inside = write("Less", tap_rows, height)
    weights = write("Mul", weights, write.as_double(is_inside))
    tap_rows = write("Min", tap_rows, write("Sub", height, 1))

    weights = write("Div", weights, write("ReduceSum", weights, [1]))
    return tap_rows, _round_to_fixed_point(write, weights)


def _filter_weights(write: GraphWriter, distances: str, interpolation: str) -> str:
    """Return the filter's weight at each distance from its centre: a triangle, or Keys's cubic with a = -0.5."""
    # Both filters are 0 at their radius, so this makes them 0 beyond it too.
    distances = write("Min", distances, write.as_double(_FILTER_RADIUS[interpolation]))
    if interpolation == "bilinear":
        return _polynomial(write, distances, [-1, 1])

    # The cubic has one piece for distances below 1, and another for the rest. Masks of 0 and 1 choose between them.
    one = write.as_double(1)
    is_near = write.as_double(write("Less", distances, one))
    is_far = write("Sub", one, is_near)
    near_weights = write("Mul", is_near, _polynomial(write, distances, [1.5, -2.5, 0, 1]))
    far_weights = write("Mul", is_far, _polynomial(write, distances, [-0.5, 2.5, -4, 2]))
    return write("Add", near_weights, far_weights)


def _polynomial(write: GraphWriter, x: str, coefficients: list[float]) -> str:
    """Evaluate a polynomial by Horner's rule. The coefficient of the highest power comes first."""
    value = write.as_double(coefficients[0])
    for coefficient in coefficients[1:]:
        value = write("Add", write("Mul", value, x), write.as_double(coefficient))
    return value


def _round_to_fixed_point(write: GraphWriter, weights: str) -> str:
    """Round weights to the precision in which Pillow holds them. Halves round away from zero."""
    scale = write.as_double(_WEIGHT_SCALE)
    magnitudes = write("Mul", write("Abs", weights), scale)
    magnitudes = write("Floor", write("Add", magnitudes, write.as_double(0.5)))
    return write("Div", write("Mul", magnitudes, write("Sign", weights)), scale)
