"""Pillow's resize, written out in ONNX operators.

ONNX has a Resize operator with the same filter, but ONNX Runtime computes its weights in single precision, so that
about one byte in 5,000 comes out a level off. A model of normal pictures has so narrow a scale that this shows in its
answer. These nodes follow Pillow's own arithmetic, and give the same bytes.
"""

from onnx import TensorProto

from sightsmith.tasks.operators import Operate

_WEIGHT_UNIT = 2**22  # Pillow rounds each weight to a whole number of these parts
_RADIUS = {"bilinear": 1, "bicubic": 2}  # of each filter, in pixels of the smaller picture


def as_double(write: Operate, value: object) -> str:
    """Convert a node or a constant to double precision."""
    return write("Cast", value, to=TensorProto.DOUBLE)


def resized(write: Operate, pictures: str, start: str, end: str, sides: str, interpolation: str) -> str:
    """Resize a box of N×H×W×3 bytes to `sides`.

    The box runs from `start` to `end`, in double precision. These and `sides` each give the rows, then the columns.
    """
    # Pillow holds the box in single precision.
    start = write("Cast", start, to=TensorProto.FLOAT)
    end = write("Cast", end, to=TensorProto.FLOAT)
    steps = write("Div", as_double(write, write("Sub", end, start)), as_double(write, sides))
    start = as_double(write, start)
    # `Preprocessing` resizes across first, and that pass is rounded to bytes before the one down.
    for axis in (1, 0):
        pictures = write("Transpose", pictures, perm=[0, 2, 1, 3])
        first, step, count = (write("Gather", pair, axis) for pair in (start, steps, sides))
        pictures = _resized_rows(write, pictures, first, step, count, interpolation)
    return pictures


def _resized_rows(write: Operate, pictures: str, start: str, step: str, count: str, interpolation: str) -> str:
    """Make `count` rows, each a weighted sum of the rows near its centre. The centres lie `step` rows apart."""
    shape = write("Shape", pictures)
    rows, weights = _taps(write, write("Gather", shape, 1), start, step, count, interpolation)
    flat = write("Reshape", pictures, [0, 0, -1])
    near = as_double(write, write("Gather", flat, rows, axis=1))  # N × count × taps × the bytes of a row
    sums = write("MatMul", write("Unsqueeze", weights, [1]), near)  # exact, since doubles hold all the digits
    levels = write("Clip", write("Add", sums, as_double(write, 0.5)), as_double(write, 0), as_double(write, 255))
    levels = write("Cast", write("Floor", levels), to=TensorProto.UINT8)
    return write("Reshape", levels, [0, 0, -1, 3])


def _taps(write: Operate, height: str, start: str, step: str, count: str, interpolation: str) -> tuple[str, str]:
    """Give the rows that each new row is made from, and their weights. Both are count × taps."""
    half = as_double(write, 0.5)
    stretch = write("Max", step, as_double(write, 1))  # the filter widens as the picture shrinks
    radius = write("Mul", stretch, as_double(write, _RADIUS[interpolation]))
    numbers = as_double(write, write("Unsqueeze", write("Range", 0, count, 1), [1]))
    centres = write("Add", start, write("Mul", write("Add", numbers, half), step))

    first = write("Floor", write("Add", write("Sub", centres, radius), half))
    first = write("Max", write("Cast", first, to=TensorProto.INT64), 0)
    taps = write("Add", write("Cast", write("Add", radius, radius), to=TensorProto.INT64), 1)
    rows = write("Add", first, write("Range", 0, taps, 1))

    offsets = write("Add", write("Sub", as_double(write, rows), centres), half)
    weights = _filter(write, write("Div", write("Abs", offsets), stretch), interpolation)
    weights = write("Mul", weights, as_double(write, write("Less", rows, height)))  # no row beyond the edge counts
    weights = write("Div", weights, write("ReduceSum", weights, [1]))
    return write("Min", rows, write("Sub", height, 1)), _rounded(write, weights)


def _filter(write: Operate, distances: str, interpolation: str) -> str:
    """Give the weight at each distance from the centre: a triangle, or Keys's cubic with a = -0.5."""
    distances = write("Min", distances, as_double(write, _RADIUS[interpolation]))  # where both filters end at 0

    def polynomial(highest: float, *coefficients: float) -> str:
        value = as_double(write, highest)
        for coefficient in coefficients:
            value = write("Add", write("Mul", value, distances), as_double(write, coefficient))
        return value

    if interpolation == "bilinear":
        return polynomial(-1, 1)
    one = as_double(write, 1)
    inner = as_double(write, write("Less", distances, one))
    outer = write("Sub", one, inner)
    inner_weights = write("Mul", inner, polynomial(1.5, -2.5, 0, 1))
    outer_weights = write("Mul", outer, polynomial(-0.5, 2.5, -4, 2))
    return write("Add", inner_weights, outer_weights)


def _rounded(write: Operate, weights: str) -> str:
    """Round weights to Pillow's fixed point, in which halves go away from zero."""
    unit = as_double(write, _WEIGHT_UNIT)
    parts = write("Floor", write("Add", write("Mul", write("Abs", weights), unit), as_double(write, 0.5)))
    return write("Div", write("Mul", parts, write("Sign", weights)), unit)
