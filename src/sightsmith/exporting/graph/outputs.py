"""The nodes after the trunk, which turn its features into the file's outputs: the answer and a heat map.

Calibration and the decision are not spelt out here. They are the model's own rules, called with the graph writer in
place of NumPy.
"""

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from sightsmith.exporting.graph.writer import GraphWriter
from sightsmith.model.engines.runtimes import OUTPUT
from sightsmith.model.heat import COLD_SHARE, PEAK_SHARE, heat_baselines, interpolation_matrix, upsampling_matrix
from sightsmith.model.novelty import NEIGHBOUR, novelty
from sightsmith.model.onnx_model import BIAS_TENSOR, REFERENCES_TENSOR, WEIGHT_TENSOR
from sightsmith.model.torch_model import Classifier
from sightsmith.support.quantities import Size
from sightsmith.tasks.operators import in_numpy

# Storing the references in half precision moves a distance by up to 0.0005. That is done only where the limit for
# novelty is above this, and so a hundred times as large.
_MIN_LIMIT_FOR_HALF_PRECISION = 0.05
_MIN_DIVISOR = 1e-12
_END_OF_AXIS = 2**31  # Slice clamps an end that is too large.


def write_answer(write: GraphWriter, classifier: Classifier) -> list[ValueInfoProto]:
    """Write the last linear layer, the calibration, the novelty and the decision. Return the outputs' declarations."""
    config = classifier.config
    weight, bias = classifier.linear
    logits = write("Gemm", OUTPUT, write.constant(weight, WEIGHT_TENSOR), write.constant(bias, BIAS_TENSOR), transB=1)

    # An Identity node gives a tensor the name that the file's users know it by.
    outputs = write("Identity", config.calibrated_outputs(write, logits), out=config.task.deciding.output_name)
    novelties = _write_novelty(write, classifier, logits)
    for name, tensor in classifier.decide(write, outputs, novelties).items():
        write("Identity", tensor, out=name)
    return _declare_answer(classifier)


def _write_novelty(write: GraphWriter, classifier: Classifier, logits: str) -> str | None:
    """Write the output "novelty" and return its name, or return None if the model measures no novelty."""
    config = classifier.config
    if config.references is not None:
        distances = _reference_distances(write, config.references, classifier.novelty_limit or 0)
        novelties = novelty(write, config.task, distances, logits, config.calibration.novelty_lead)
        return write("Identity", novelties, out="novelty")
    if config.feature_is_novelty:
        return write("Squeeze", OUTPUT, [1], out="novelty")
    return None


def _reference_distances(write: GraphWriter, references: np.ndarray, novelty_limit: float) -> str:
    """Return each picture's cosine distance to its fifth-nearest reference, as `model/novelty.py` computes it."""
    # The references hold only the last stage's features, which come last in each row.
    features = write("Slice", OUTPUT, [-references.shape[1]], [_END_OF_AXIS], [1])
    lengths = write("Max", write("ReduceL2", features, [1]), _MIN_DIVISOR)
    unit_features = write("Div", features, lengths)

    stored_type = np.float16 if novelty_limit > _MIN_LIMIT_FOR_HALF_PRECISION else np.float32
    stored_references = write.constant(references.astype(stored_type), REFERENCES_TENSOR)
    unit_references = write("Cast", stored_references, to=TensorProto.FLOAT)

    similarities = write("Gemm", unit_features, unit_references, transB=1)
    highest_similarities = write("TopK", similarities, [min(NEIGHBOUR, len(references))])
    return write("Sub", 1.0, write("ReduceMin", highest_similarities, [1], keepdims=0))


def _declare_answer(classifier: Classifier) -> list[ValueInfoProto]:
    """Return the name, type and shape of each output of the answer, and of the features.

    These are found by running the same rules in NumPy, on a batch of no pictures.
    """
    config = classifier.config
    class_count, feature_count = classifier.linear[0].shape
    outputs = config.calibrated_outputs(in_numpy, np.zeros((0, class_count), np.float32))

    arrays = {config.task.deciding.output_name: outputs}
    if config.measures_novelty:
        arrays["novelty"] = np.zeros(0, np.float32)
    arrays |= classifier.decide(in_numpy, outputs, arrays.get("novelty"))
    arrays.pop("reason", None)  # `declare_reason` declares it, since it comes after the heat map.
    arrays[OUTPUT] = np.zeros((0, feature_count), np.float32)
    # Programs may take the outputs by position, so the order must not change. `needs_review` follows the features.
    if "needs_review" in arrays:
        arrays["needs_review"] = arrays.pop("needs_review")

    declarations = []
    for name, array in arrays.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        declarations.append(helper.make_tensor_value_info(name, element_type, ["N", *array.shape[1:]]))
    return declarations


def declare_reason(classifier: Classifier) -> list[ValueInfoProto]:
    """Return a list of the declaration of the output "reason", which is empty if no answer ever needs review."""
    if classifier.review_limit is None:
        return []
    return [helper.make_tensor_value_info("reason", TensorProto.INT64, ["N"])]


def write_heat_map(
    write: GraphWriter, classifier: Classifier, feature_maps: list[ValueInfoProto]
) -> list[ValueInfoProto]:
    """Write each picture's heat map, and return a list of its one declaration.

    It follows `model.heat.heat_map`, but keeps the heat above the mean rather than above the median. If no feature map
    has more than one position, nothing is written and the list is empty.
    """
    if all(_map_shape(feature_map)[:2] == (1, 1) for feature_map in feature_maps):
        return []

    config = classifier.config
    size = config.preprocessing.size
    limit = config.calibration.novelty_limit
    if config.feature_is_novelty and limit:
        heat = _heat_by_limit(write, feature_maps[0], limit, size)
    else:
        heat = _heat_by_peak(write, classifier, feature_maps)
    write("Identity", heat, out="heat")
    return [helper.make_tensor_value_info("heat", TensorProto.FLOAT, ["N", *size])]


def _heat_by_limit(write: GraphWriter, feature_map: ValueInfoProto, limit: float, size: Size) -> str:
    """Return the heat for the patches' distances from the bank, which is scaled by the limit for novelty."""
    distances = write("Gather", feature_map.name, 0, axis=3)
    floors = write("Max", write("Mul", write("ReduceMax", distances, [1, 2]), PEAK_SHARE), COLD_SHARE * limit)
    ratios = write("Max", write("Div", distances, floors), 1.0)
    cells = write("Sub", 1.0, write("Div", 1.0, write("Mul", ratios, ratios)))
    rows, columns, _ = _map_shape(feature_map)
    height, width = size
    wide_map = write("MatMul", cells, interpolation_matrix(columns, width).T)
    return write("MatMul", interpolation_matrix(rows, height)[None], wide_map)


def _heat_by_peak(write: GraphWriter, classifier: Classifier, feature_maps: list[ValueInfoProto]) -> str:
    """Return the class activation map for each picture's likeliest class, scaled by its hottest spot."""
    deciding = classifier.task.deciding
    weight, _ = classifier.linear
    likeliest_classes = write("ArgMax", deciding.output_name, axis=1, keepdims=0)
    baselines = heat_baselines(classifier, weight)
    baseline_rows = write("Gather", baselines.rows, write("Gather", baselines.row_by_class, likeliest_classes))
    directions = write("Sub", write("Gather", WEIGHT_TENSOR, likeliest_classes), baseline_rows)

    size = classifier.config.preprocessing.size
    heat = write("Sum", *_class_activation_maps(write, feature_maps, directions, size))
    above_mean = write("Relu", write("Sub", heat, write("ReduceMean", heat, [1, 2])))
    peaks = write("Max", write("ReduceMax", above_mean, [1, 2]), _MIN_DIVISOR)
    return write("Div", above_mean, peaks)


def _class_activation_maps(
    write: GraphWriter, feature_maps: list[ValueInfoProto], directions: str, size: Size
) -> list[str]:
    """Return a map at the input size for each stage that the head reads, except those of only one position.

    `directions` has a row of weights for each picture, in which the stages' channels follow one another.
    """
    height, width = size
    maps = []
    start = 0
    for feature_map in feature_maps:
        rows, columns, channels = _map_shape(feature_map)
        if (rows, columns) != (1, 1):
            weights = write("Slice", directions, [start], [start + channels], [1])
            weights = write("Unsqueeze", weights, [1, 2])  # N × 1 × 1 × channels
            small_map = write("ReduceSum", write("Mul", feature_map.name, weights), [3], keepdims=0)
            # One matrix enlarges the map's width, and another its height.
            wide_map = write("MatMul", small_map, upsampling_matrix(columns, width).T)
            maps.append(write("MatMul", upsampling_matrix(rows, height)[None], wide_map))
        start += channels
    return maps


def _map_shape(feature_map: ValueInfoProto) -> tuple[int, ...]:
    """Return the rows, columns and channels of a feature map."""
    return tuple(axis.dim_value for axis in feature_map.type.tensor_type.shape.dim[1:])
