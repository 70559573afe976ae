"""The exported graph: resizing and cropping, the trunk, then everything that makes an answer of its features."""

import json
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper

import sightsmith
from sightsmith.datasets.decoding import BACKGROUND
from sightsmith.datasets.preprocessing import Preprocessing
from sightsmith.model.card import card_to_values
from sightsmith.model.engines.runtimes import INPUT, OUTPUT
from sightsmith.model.heat import enlarging
from sightsmith.model.novelty import NEIGHBOUR, novelty
from sightsmith.model.onnx_model import BIAS, CARD_KEY, PICTURES, REFERENCES, WEIGHT
from sightsmith.model.torch_model import Classifier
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
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [out or self._name(), *([self._name()] if operator == "TopK" else [])]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))  # type: ignore[arg-type]
        return outputs[0]

    def branch(self, body: Callable[[], str]) -> onnx.GraphProto:
        """The nodes that `body` writes, as a graph for an If that gives pictures."""
        outer, self.nodes = self.nodes, []
        result = helper.make_tensor_value_info(body(), TensorProto.UINT8, [None, None, None, 3])
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self._name(), [], [result])

    def _name(self) -> str:
        self._count += 1
        return f"sightsmith_{self._count}"


def whole_model(classifier: Classifier, trunk: bytes, fixed_size: bool = False) -> bytes:
    model = onnx.load_model_from_string(trunk)
    graph, card = model.graph, classifier.card
    write, middle, (_, *taps) = Writer(graph), list(graph.node), graph.output
    if fixed_size:
        for node in middle:
            node.input[:] = [PICTURES if name == INPUT else name for name in node.input]
    else:
        _prepare(write, card.preprocessing)
    write.nodes += middle
    outputs = _answer(write, classifier) + _heat(write, classifier, taps)
    sides = card.preprocessing.size if fixed_size else ("H", "W")
    inputs = [helper.make_tensor_value_info(PICTURES, TensorProto.UINT8, ["N", *sides, 3])]
    inner = [*([] if fixed_size else graph.input), *taps]  # where `Exported` cuts the graph
    model.graph.CopyFrom(
        helper.make_graph(write.nodes, "classifier", inputs, outputs, graph.initializer, value_info=inner)
    )
    model.producer_name, model.producer_version = "sightsmith", sightsmith.__version__
    stored = {
        "labels": card.classes,
        "preprocessing": described(card.preprocessing, fixed_size),
        CARD_KEY: card_to_values(card),
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in stored.items()})
    return model.SerializeToString()


def described(preprocessing: Preprocessing, fixed_size: bool) -> dict[str, object]:
    """What the caller of a file must do, or what the graph does for the caller."""
    return {
        "input": "uint8, N x height x width x 3, RGB, upright; the graph normalises it",
        "levels": preprocessing.levels,
        "resized_in_graph": not fixed_size,
        "size": preprocessing.size,
        "fit": preprocessing.fit,
        "crop_fraction": preprocessing.crop_fraction,
        "outer_size": preprocessing.outer_size,
        "interpolation": preprocessing.interpolation,
        "antialias": True,
        "background": preprocessing.fill or BACKGROUND,
    }


def _reduced(write: Writer, least_side: int) -> str:
    """`decode`'s first step, which only large pictures take."""
    sides = write("Shape", PICTURES, start=1, end=3)
    factor = write("Div", write("ReduceMin", sides), least_side)
    large = write.branch(lambda: _block_means(write, sides, factor))
    small = write.branch(lambda: write("Identity", PICTURES))
    return write("If", write("Greater", factor, 1), then_branch=large, else_branch=small)


def _block_means(write: Writer, sides: str, factor: str) -> str:
    """`Image.reduce`, with its rounding: it adds half the count, and multiplies by the count's 24-bit reciprocal."""
    blocks = write("Div", write("Add", sides, write("Sub", factor, 1)), factor)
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

    def exact(value: object) -> str:
        return write("Cast", value, to=TensorProto.DOUBLE)

    counts = write("Mul", write("Unsqueeze", block_sides(0), [1]), block_sides(1))
    half, reciprocal = exact(write("Div", counts, 2)), write("Div", exact(write("Div", 2**24, counts)), exact(2**24))
    planes = exact(write("Transpose", sums, perm=[0, 3, 1, 2]))
    means = write("Cast", write("Mul", write("Add", planes, half), reciprocal), to=TensorProto.UINT8)
    return write("Transpose", means, perm=[0, 2, 3, 1])


def _prepare(write: Writer, preprocessing: Preprocessing) -> None:
    """`Preprocessing.region` and `resized`, in whole numbers as there."""
    size = np.array(preprocessing.size)
    outer = write.constant(preprocessing.outer_size)
    pictures = _reduced(write, 2 * max(preprocessing.size))
    sides = write("Shape", pictures, start=1, end=3)
    # Each side, were the other to fill the outer size at the picture's proportions.
    other_outer, other_side = (write("Gather", pair, [1, 0]) for pair in (outer, sides))
    filling = write("Div", write("Mul", other_outer, sides), other_side)
    if preprocessing.fit == "crop":
        outer = write("Max", outer, filling)
    if preprocessing.fill:
        resized, outer = _framed(write, pictures, sides, outer, preprocessing)
    elif preprocessing.fit == "pad":
        inner = write("Max", write("Min", outer, filling), 1)
        spare = write("Sub", outer, inner)
        before = write("Div", spare, 2)
        margins = write("Concat", [0], before, [0, 0], write("Sub", spare, before), [0], axis=0)
        resized = write("Pad", _resize(write, pictures, inner, preprocessing), margins, np.uint8(BACKGROUND[0]))
    else:
        resized = _resize(write, pictures, outer, preprocessing)
    half_spare = write("Mul", write("Cast", write("Sub", outer, size), to=TensorProto.FLOAT), 0.5)
    start = write("Cast", write("Round", half_spare), to=TensorProto.INT64)  # halves go to even, as in Python
    write("Slice", resized, start, write("Add", start, size), [1, 2], out=INPUT)


def _framed(write: Writer, pictures: str, sides: str, outer: str, preprocessing: Preprocessing) -> tuple[str, str]:
    """The pictures resized, and filled out to at least the input's size; and their sides then."""
    if preprocessing.fit == "pad":
        own, room = (write("Cast", pair, to=TensorProto.DOUBLE) for pair in (sides, outer))
        fitted = write("Round", write("Div", own, write("ReduceMax", write("Div", own, room))))
        outer = write("Max", write("Cast", fitted, to=TensorProto.INT64), 1)
    spare = write("Max", write("Sub", preprocessing.size, outer), 0)
    before = write("Div", spare, 2)
    margins = write("Concat", [0], before, [0, 0], write("Sub", spare, before), [0], axis=0)
    # Pad takes one value for all channels, so the colour is taken off first and added again.
    fill = np.array(preprocessing.fill, np.float32)
    levels = write("Cast", _resize(write, pictures, outer, preprocessing), to=TensorProto.FLOAT)
    filled = write("Add", write("Pad", write("Sub", levels, fill), margins), fill)
    return write("Cast", filled, to=TensorProto.UINT8), write("Add", outer, spare)


def _resize(write: Writer, pictures: str, sides: str, preprocessing: Preprocessing) -> str:
    shape = write("Concat", write("Shape", PICTURES, end=1), [3], sides, axis=0)
    mode = "cubic" if preprocessing.interpolation == "bicubic" else "linear"
    planes = write("Transpose", pictures, perm=[0, 3, 1, 2])
    # These settings are Pillow's filter.
    resized = write("Resize", planes, "", "", shape, mode=mode, antialias=1, cubic_coeff_a=-0.5, exclude_outside=1)
    return write("Transpose", resized, perm=[0, 2, 3, 1])


def _answer(write: Writer, classifier: Classifier) -> list[onnx.ValueInfoProto]:
    weight, bias = classifier.linear
    logits = write("Gemm", OUTPUT, write.constant(weight, WEIGHT), write.constant(bias, BIAS), transB=1)
    card = classifier.card
    answer = write("Identity", card.calibrated(write, logits), out=card.task.output)
    # The same rule on no picture at all gives each output's type and shape.
    examples: dict[str, np.ndarray] = {answer: np.zeros((0, len(bias)), np.float32)}
    if card.references is not None:
        distance = _distance(write, card.references, classifier.novelty_limit or 0)
        write("Identity", novelty(write, card.task, distance, logits, card.calibration.novelty_lead), out="novelty")
        examples["novelty"] = np.zeros(0, np.float32)
    elif card.task.normal:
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
    size, maps, start = classifier.card.preprocessing.size, [], 0
    direction = write("Gather", WEIGHT, write("ArgMax", classifier.task.output, axis=1, keepdims=0))
    direction = write("Sub", direction, classifier.task.neutral(classifier.linear[0]))
    for tap, (rows, columns, width) in zip(taps, shapes, strict=True):
        if (rows, columns) != (1, 1):
            share = write("Unsqueeze", write("Slice", direction, [start], [start + width], [1]), [1, 2])
            cells = write("ReduceSum", write("Mul", tap.name, share), [3], keepdims=0)
            wide = write("MatMul", cells, enlarging(columns, size[1]).T)
            maps.append(write("MatMul", enlarging(rows, size[0])[None], wide))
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
