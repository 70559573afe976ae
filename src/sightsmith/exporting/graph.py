"""The exported graph: resizing and cropping, the trunk, then everything that makes an answer of its features."""

import json
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper

from sightsmith.exporting.resizing import as_double, resized
from sightsmith.images.decoding import BACKGROUND
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import config_to_values
from sightsmith.model.engines.runtimes import INPUT, OUTPUT
from sightsmith.model.heat import upsampling_matrix
from sightsmith.model.novelty import NEIGHBOUR, novelty
from sightsmith.model.onnx_model import BIAS, CONFIG_KEY, PICTURES, REFERENCES, WEIGHT
from sightsmith.model.torch_model import Classifier
from sightsmith.support.version import VERSION
from sightsmith.tasks.operators import in_numpy


class Writer:
    """Adds nodes to a graph. Arguments that are not names become constants."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self._count = 0

    def constant(self, value: object, name: str | None = None) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name or self._name()))
        return self.graph.initializer[-1].name

    def __call__(self, operator: str, *inputs: object, out: str | None = None, **attributes: object) -> str:
        if operator == "Double":
            return self._double(*inputs)
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [out or self._name(), *([self._name()] if operator == "TopK" else [])]
        # ONNX Runtime 1.21 names the nodes that it fuses after these, and refuses two of one name.
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))  # type: ignore[arg-type]
        return outputs[0]

    def branch(self, body: Callable[[], str]) -> onnx.GraphProto:
        """The nodes that `body` writes, as a graph for an If that gives pictures."""
        outer, self.nodes = self.nodes, []
        result = helper.make_tensor_value_info(body(), TensorProto.UINT8, [None, None, None, 3])
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self._name(), [], [result])

    def _double(self, value: object) -> str:
        """Return a node's output or a constant in double precision."""
        if isinstance(value, str):
            return self("Cast", value, to=TensorProto.DOUBLE)
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value, np.float64), self._name()))
        return self.graph.initializer[-1].name

    def _name(self) -> str:
        self._count += 1
        return f"sightsmith_{self._count}"


def whole_model(classifier: Classifier, trunk: bytes, fixed_size: bool = False) -> bytes:
    model = onnx.load_model_from_string(trunk)
    graph, config = model.graph, classifier.config
    write, middle, (_, *taps) = Writer(graph), list(graph.node), graph.output
    if fixed_size:
        for node in middle:
            node.input[:] = [PICTURES if name == INPUT else name for name in node.input]
    else:
        _prepare(write, config.preprocessing)
    write.nodes += middle
    outputs = _answer(write, classifier) + _heat(write, classifier, taps)
    sides = config.preprocessing.size if fixed_size else ("H", "W")
    inputs = [helper.make_tensor_value_info(PICTURES, TensorProto.UINT8, ["N", *sides, 3])]
    inner = [*([] if fixed_size else graph.input), *taps]  # where `Exported` cuts the graph
    model.graph.CopyFrom(
        helper.make_graph(write.nodes, "classifier", inputs, outputs, graph.initializer, value_info=inner)
    )
    model.producer_name, model.producer_version = "sightsmith", VERSION
    stored = {
        "labels": config.classes,
        "preprocessing": described(config.preprocessing, fixed_size),
        CONFIG_KEY: config_to_values(config),
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in stored.items()})
    return model.SerializeToString()


def described(preprocessing: Preprocessing, fixed_size: bool) -> dict[str, object]:
    """What the caller of a file must do, or what the graph does for the caller."""
    return {
        "input": "uint8, N x height x width x 3, RGB, upright; the graph normalises it",
        "levels": preprocessing.levels,
        "resized_in_graph": not fixed_size,
        "least_side": preprocessing.least_side,
        "size": preprocessing.size,
        "fit": preprocessing.fit,
        "crop_fraction": preprocessing.crop_fraction,
        "outer_size": preprocessing.outer_size,
        "interpolation": preprocessing.interpolation,
        "antialias": True,
        "background": preprocessing.fill or BACKGROUND,
    }


def _quotient(write: Writer, dividend: object, divisor: object) -> str:
    """Divide whole numbers and round down. OpenVINO's Div of integers does not round down, so doubles are divided."""
    exact = write("Div", as_double(write, dividend), as_double(write, divisor))
    return write("Cast", write("Floor", exact), to=TensorProto.INT64)


def _reduced(write: Writer, least_side: int) -> str:
    """`decode`'s first step, which only large pictures take."""
    sides = write("Shape", PICTURES, start=1, end=3)
    factor = _quotient(write, write("ReduceMin", sides), least_side)
    large = write.branch(lambda: _block_means(write, sides, factor))
    small = write.branch(lambda: write("Identity", PICTURES))
    return write("If", write("Greater", factor, 1), then_branch=large, else_branch=small)


def _block_means(write: Writer, sides: str, factor: str) -> str:
    """`Image.reduce`, with its rounding: it adds half the count, and multiplies by the count's 24-bit reciprocal."""
    blocks = _quotient(write, write("Add", sides, write("Sub", factor, 1)), factor)
    spare = write("Sub", write("Mul", blocks, factor), sides)
    padded = write("Pad", PICTURES, write("Concat", [0] * 5, spare, [0], axis=0))
    strips = write("Reshape", padded, write("Concat", [0], write("Gather", blocks, [0]), factor, [-1], axis=0))
    sums = write("ReduceSum", write("Cast", strips, to=TensorProto.FLOAT), [2])
    sums = write("Reshape", sums, write("Concat", [0], blocks, [-1], axis=0))
    sums = write("MatMul", sums, write("Tile", np.eye(3), write("Concat", factor, [1], axis=0)))  # by channel

    def block_sides(axis: int) -> str:
        """The last block may be narrower."""
        starts = write("Range", 0, side := write("Gather", sides, axis), write("Squeeze", factor))
        return write("Min", write("Sub", side, starts), factor)

    counts = write("Mul", write("Unsqueeze", block_sides(0), [1]), block_sides(1))
    half = as_double(write, _quotient(write, counts, 2))
    reciprocal = write("Div", as_double(write, _quotient(write, 2**24, counts)), as_double(write, 2**24))
    planes = as_double(write, write("Transpose", sums, perm=[0, 3, 1, 2]))
    means = write("Cast", write("Mul", write("Add", planes, half), reciprocal), to=TensorProto.UINT8)
    return write("Transpose", means, perm=[0, 2, 3, 1])


def _prepare(write: Writer, preprocessing: Preprocessing) -> None:
    """Write the steps of `Preprocessing.read` and `Preprocessing.pixels`, so that they give the very same bytes."""
    pictures = _reduced(write, preprocessing.least_side)
    sides = write("Shape", pictures, start=1, end=3)
    if preprocessing.fit == "pad":
        pictures = _padded(write, pictures, sides, preprocessing)
    else:
        pictures = _cropped(write, pictures, sides, preprocessing)
    write("Reshape", pictures, [-1, *preprocessing.size, 3], out=INPUT)  # so that engines know the trunk's sizes


def _cropped(write: Writer, pictures: str, sides: str, preprocessing: Preprocessing) -> str:
    """Resize the part of each picture that `Preprocessing.region` names, for the fits "crop" and "squash"."""
    outer = write.constant(preprocessing.outer_size)
    if preprocessing.fit == "crop":
        outer = write("Max", outer, _filling(write, sides, outer))
    kept = write("Min", outer, preprocessing.size)
    start = _centred(write, outer, kept)
    end = write("Add", start, kept)

    def in_picture(place: str) -> str:
        return write("Div", as_double(write, write("Mul", place, sides)), as_double(write, outer))

    pictures = resized(write, pictures, in_picture(start), in_picture(end), kept, preprocessing.interpolation)
    if preprocessing.fill:
        pictures = _framed(write, pictures, kept, preprocessing.size, preprocessing.fill)
    return pictures


def _padded(write: Writer, pictures: str, sides: str, preprocessing: Preprocessing) -> str:
    """Resize each whole picture to lie within the outer size, fill it out and cut out the centre, for the fit "pad"."""
    outer = write.constant(preprocessing.outer_size)
    exact_sides = as_double(write, sides)
    if preprocessing.fill:
        shrink = write("ReduceMax", write("Div", exact_sides, as_double(write, outer)))
        inner = write("Cast", write("Round", write("Div", exact_sides, shrink)), to=TensorProto.INT64)
        inner = write("Max", inner, 1)
        frame = write("Max", inner, preprocessing.size)
    else:
        inner = write("Max", write("Min", outer, _filling(write, sides, outer)), 1)
        frame = outer
    pictures = resized(write, pictures, as_double(write, [0, 0]), exact_sides, inner, preprocessing.interpolation)
    pictures = _framed(write, pictures, inner, frame, preprocessing.fill or BACKGROUND)
    start = _centred(write, frame, preprocessing.size)
    return write("Slice", pictures, start, write("Add", start, preprocessing.size), [1, 2])


def _filling(write: Writer, sides: str, outer: str) -> str:
    """Give the length of each side if the other filled the outer size, at the picture's proportions."""
    other_outer = write("Gather", outer, [1, 0])
    other_side = write("Gather", sides, [1, 0])
    return _quotient(write, write("Mul", other_outer, sides), other_side)


def _centred(write: Writer, sides: str, kept: object) -> str:
    """Give the place where the central `kept` pixels of each side begin. Halves round to even, as in Python."""
    half_spare = write("Mul", write("Cast", write("Sub", sides, kept), to=TensorProto.FLOAT), 0.5)
    return write("Cast", write("Round", half_spare), to=TensorProto.INT64)


def _framed(write: Writer, pictures: str, sides: str, frame: object, colour: tuple[int, int, int]) -> str:
    """Put each picture in the middle of a frame of that size and colour."""
    spare = write("Sub", frame, sides)
    before = _quotient(write, spare, 2)
    margins = write("Concat", [0], before, [0, 0], write("Sub", spare, before), [0], axis=0)
    # Pad takes one value for all channels, so the colour is taken off first and added again.
    fill = np.array(colour, np.float32)
    levels = write("Sub", write("Cast", pictures, to=TensorProto.FLOAT), fill)
    filled = write("Add", write("Pad", levels, margins), fill)
    return write("Cast", filled, to=TensorProto.UINT8)


def _answer(write: Writer, classifier: Classifier) -> list[onnx.ValueInfoProto]:
    weight, bias = classifier.linear
    logits = write("Gemm", OUTPUT, write.constant(weight, WEIGHT), write.constant(bias, BIAS), transB=1)
    config = classifier.config
    answer = write("Identity", config.calibrated_outputs(write, logits), out=config.task.deciding.output_name)
    # The same rule on no picture at all gives each output's type and shape.
    examples: dict[str, np.ndarray] = {
        answer: config.calibrated_outputs(in_numpy, np.zeros((0, len(bias)), np.float32))
    }
    if config.references is not None:
        distance = _distance(write, config.references, classifier.novelty_limit or 0)
        write("Identity", novelty(write, config.task, distance, logits, config.calibration.novelty_lead), out="novelty")
        examples["novelty"] = np.zeros(0, np.float32)
    elif config.feature_is_novelty:
        write("Squeeze", OUTPUT, [1], out="novelty")
        examples["novelty"] = np.zeros(0, np.float32)
    for name, node in classifier.decide(write, answer, "novelty" if "novelty" in examples else None).items():
        write("Identity", node, out=name)
    examples |= classifier.decide(in_numpy, examples[answer], examples.get("novelty"))
    examples[OUTPUT] = np.zeros((0, weight.shape[1]), np.float32)
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(empty.dtype), ["N", *empty.shape[1:]])
        for name, empty in sorted(
            examples.items(), key=lambda item: item[0] == "needs_review"
        )  # callers go by position
    ]


def _heat(write: Writer, classifier: Classifier, taps: list[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """`heat_map` for the likeliest class, but above the mean rather than the median. Matrices do the enlarging."""
    shapes = [[axis.dim_value for axis in tap.type.tensor_type.shape.dim[1:]] for tap in taps]
    if all(shape[:2] == [1, 1] for shape in shapes):
        return []
    size, maps, start = classifier.config.preprocessing.size, [], 0
    direction = write("Gather", WEIGHT, write("ArgMax", classifier.task.deciding.output_name, axis=1, keepdims=0))
    direction = write("Sub", direction, classifier.task.deciding.heat_baseline(classifier.linear[0]))
    for tap, (rows, columns, width) in zip(taps, shapes, strict=True):
        if (rows, columns) != (1, 1):
            share = write("Unsqueeze", write("Slice", direction, [start], [start + width], [1]), [1, 2])
            cells = write("ReduceSum", write("Mul", tap.name, share), [3], keepdims=0)
            wide = write("MatMul", cells, upsampling_matrix(columns, size[1]).T)
            maps.append(write("MatMul", upsampling_matrix(rows, size[0])[None], wide))
        start += width
    heat = write("Sum", *maps)
    above = write("Relu", write("Sub", heat, write("ReduceMean", heat, [1, 2])))
    write("Div", above, write("Max", write("ReduceMax", above, [1, 2]), 1e-12), out="heat")
    return [helper.make_tensor_value_info("heat", TensorProto.FLOAT, ["N", *size])]


def _distance(write: Writer, references: np.ndarray, limit: float) -> str:
    kind = np.float16 if limit > 0.05 else np.float32  # half precision moves a distance by up to 0.0005
    last = write("Slice", OUTPUT, [-references.shape[1]], [2**31], [1])
    direction = write("Div", last, write("Max", write("ReduceL2", last, [1]), 1e-12))
    stored = write("Cast", write.constant(references.astype(kind), REFERENCES), to=TensorProto.FLOAT)
    nearest = write("TopK", write("Gemm", direction, stored, transB=1), [min(NEIGHBOUR, len(references))])
    return write("Sub", 1.0, write("ReduceMin", nearest, [1], keepdims=0))
