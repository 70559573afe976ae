"""The exported graph: resizing and cropping, the trunk, then everything that makes an answer of its features."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

import sightsmith
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.exported import BIAS, CARD_KEY, REFERENCES, WEIGHT
from sightsmith.classifier.novelty import NEIGHBOUR
from sightsmith.classifier.storage import card_to_values
from sightsmith.data.decoding import BACKGROUND
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.engines.program import INPUT, OUTPUT

PICTURES = "pictures"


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

    def _name(self) -> str:
        self._count += 1
        return f"sightsmith_{self._count}"


def whole_model(classifier: Classifier, trunk: bytes) -> bytes:
    model = onnx.load_model_from_string(trunk)
    graph, card = model.graph, classifier.card
    write, middle = Writer(graph), list(graph.node)
    _prepare(write, card.preprocessing)
    write.nodes += middle
    outputs = _answer(write, classifier)

    width = classifier.linear[0].shape[1]
    features = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["N", width])
    outputs.insert(len(outputs) - (classifier.review_limit is not None), features)  # callers may go by position
    inputs = [helper.make_tensor_value_info(PICTURES, TensorProto.UINT8, ["N", "H", "W", 3])]
    whole = helper.make_graph(write.nodes, "classifier", inputs, outputs, graph.initializer, value_info=graph.input)
    model.graph.CopyFrom(whole)
    model.producer_name, model.producer_version = "sightsmith", sightsmith.__version__
    helper.set_model_props(model, {"labels": json.dumps(card.classes), CARD_KEY: json.dumps(card_to_values(card))})
    return model.SerializeToString()


def _prepare(write: Writer, preprocessing: Preprocessing) -> None:
    """`Preprocessing.region` and `resized`, in whole numbers as there."""
    size = np.array(preprocessing.size)
    outer = write.constant(preprocessing.outer_size)
    sides = write("Shape", PICTURES, start=1, end=3)
    # Each side, were the other to fill the outer size at the picture's proportions.
    other_outer, other_side = (write("Gather", pair, [1, 0]) for pair in (outer, sides))
    filling = write("Div", write("Mul", other_outer, sides), other_side)
    if preprocessing.fit == "crop":
        outer = write("Max", outer, filling)
    if preprocessing.fit == "pad":
        inner = write("Max", write("Min", outer, filling), 1)
        spare = write("Sub", outer, inner)
        before = write("Div", spare, 2)
        margins = write("Concat", [0], before, [0, 0], write("Sub", spare, before), [0], axis=0)
        resized = write("Pad", _resize(write, inner, preprocessing), margins, np.uint8(BACKGROUND[0]))
    else:
        resized = _resize(write, outer, preprocessing)
    half_spare = write("Mul", write("Cast", write("Sub", outer, size), to=TensorProto.FLOAT), 0.5)
    start = write("Cast", write("Round", half_spare), to=TensorProto.INT64)  # halves go to even, as in Python
    write("Slice", resized, start, write("Add", start, size), [1, 2], out=INPUT)


def _resize(write: Writer, sides: str, preprocessing: Preprocessing) -> str:
    shape = write("Concat", write("Shape", PICTURES, end=1), [3], sides, axis=0)
    mode = "cubic" if preprocessing.interpolation == "bicubic" else "linear"
    planes = write("Transpose", PICTURES, perm=[0, 3, 1, 2])
    # These settings are Pillow's filter.
    resized = write("Resize", planes, "", "", shape, mode=mode, antialias=1, cubic_coeff_a=-0.5, exclude_outside=1)
    return write("Transpose", resized, perm=[0, 2, 3, 1])


def _answer(write: Writer, classifier: Classifier) -> list[onnx.ValueInfoProto]:
    weight, bias = (tensor.cpu().numpy() for tensor in classifier.linear)
    logits = write("Gemm", OUTPUT, write.constant(weight, WEIGHT), write.constant(bias, BIAS), transB=1)
    card = classifier.card
    scaled = write("Div", logits, float(card.calibration.temperature))
    write(card.task.activation, scaled, out="probabilities")
    outputs = {"probabilities": (TensorProto.FLOAT, ["N", len(bias)])}
    if card.references is not None:
        _novelty(write, card.references)
        write("Greater", "novelty", classifier.novelty_limit, out="unknown")
        outputs |= {"novelty": (TensorProto.FLOAT, ["N"]), "unknown": (TensorProto.BOOL, ["N"])}
    if classifier.thresholds is not None:
        write("GreaterOrEqual", "probabilities", classifier.thresholds, out="present")
        outputs["present"] = TensorProto.BOOL, ["N", len(bias)]
    if classifier.review_limit is not None:
        _review(write, classifier, "unknown" in outputs)
        outputs["needs_review"] = TensorProto.BOOL, ["N"]
    return [helper.make_tensor_value_info(name, *kind) for name, kind in outputs.items()]  # type: ignore[arg-type]


def _review(write: Writer, classifier: Classifier, knows_unknown: bool) -> None:
    """`Predictor.needs_review`."""
    if classifier.thresholds is None:
        confidence = write("ReduceMax", "probabilities", [1], keepdims=0)
    else:
        each = write("Where", "present", "probabilities", write("Sub", 1.0, "probabilities"))
        confidence = write("ReduceMin", each, [1], keepdims=0)
    unsure = write("Not", write("GreaterOrEqual", confidence, classifier.review_limit))
    write("Or", unsure, "unknown" if knows_unknown else False, out="needs_review")


def _novelty(write: Writer, references: np.ndarray) -> None:
    last = write("Slice", OUTPUT, [-references.shape[1]], [2**31], [1])
    direction = write("Div", last, write("Max", write("ReduceL2", last, [1]), 1e-12))
    stored = write("Cast", write.constant(references.astype(np.float16), REFERENCES), to=TensorProto.FLOAT)
    nearest = write("TopK", write("Gemm", direction, stored, transB=1), [min(NEIGHBOUR, len(references))])
    write("Sub", 1.0, write("ReduceMin", nearest, [1], keepdims=0), out="novelty")
