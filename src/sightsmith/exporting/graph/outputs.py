"""The nodes after the trunk, which turn its features into the answer, and the declarations of the file's outputs.

Calibration and the decision are not spelt out here. They are the model's own rules, called with the graph writer in
place of NumPy.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from sightsmith.model.engines.graph_writer import MIN_DIVISOR, GraphWriter
from sightsmith.model.engines.runtimes import OUTPUT
from sightsmith.model.novelty import NEIGHBOUR, novelty
from sightsmith.model.onnx_model import BIAS_TENSOR, REFERENCES_TENSOR, WEIGHT_TENSOR
from sightsmith.model.torch_model import Classifier
from sightsmith.tasks.operators import in_numpy

# Storing the references in half precision moves a distance by up to 0.0005. That is done only where the limit for
# novelty is above this, and so a hundred times as large.
_MIN_LIMIT_FOR_HALF_PRECISION = 0.05
_END_OF_AXIS = 2**31  # Slice clamps an end that is too large.


def write_logits(write: GraphWriter, classifier: Classifier) -> str:
    """Write the last linear layer on the trunk's features."""
    weight, bias = classifier.linear
    return write("Gemm", OUTPUT, write.constant(weight, WEIGHT_TENSOR), write.constant(bias, BIAS_TENSOR), transB=1)


def write_answer(write: GraphWriter, classifier: Classifier, logits: str) -> None:
    """Write the calibration, the novelty and the decision."""
    config = classifier.config
    # An Identity node gives a tensor the name that the file's users know it by.
    outputs = write("Identity", config.calibrated_outputs(write, logits), out=config.task.deciding.output_name)
    novelties = _write_novelty(write, classifier, logits)
    for name, tensor in classifier.decide(write, outputs, novelties).items():
        write("Identity", tensor, out=name)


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
    lengths = write("Max", write("ReduceL2", features, [1]), MIN_DIVISOR)
    unit_features = write("Div", features, lengths)

    stored_type = np.float16 if novelty_limit > _MIN_LIMIT_FOR_HALF_PRECISION else np.float32
    stored_references = write.constant(references.astype(stored_type), REFERENCES_TENSOR)
    unit_references = write("Cast", stored_references, to=TensorProto.FLOAT)

    similarities = write("Gemm", unit_features, unit_references, transB=1)
    highest_similarities = write("TopK", similarities, [min(NEIGHBOUR, len(references))])
    return write("Sub", 1.0, write("ReduceMin", highest_similarities, [1], keepdims=0))


def declare_outputs(classifier: Classifier, heat_size: Sequence[int | str] | None) -> list[ValueInfoProto]:
    """Return the name, type and shape of each of the file's outputs. Without a `heat_size`, it has no heat map.

    Programs may take the outputs by position, so their order must not change, and a new one goes last.
    """
    declarations = _declare_answer(classifier)
    if heat_size:
        declarations.append(helper.make_tensor_value_info("heat", TensorProto.FLOAT, ["N", *heat_size]))
    if classifier.review_limit is not None:
        declarations.append(helper.make_tensor_value_info("reason", TensorProto.INT64, ["N"]))
    if classifier.is_tiled:
        declarations.append(helper.make_tensor_value_info("box", TensorProto.INT64, ["N", 4]))
    return declarations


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
    arrays.pop("reason", None)  # It comes after the heat map.
    arrays[OUTPUT] = np.zeros((0, feature_count), np.float32)
    if "needs_review" in arrays:  # It follows the features.
        arrays["needs_review"] = arrays.pop("needs_review")

    declarations = []
    for name, array in arrays.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        declarations.append(helper.make_tensor_value_info(name, element_type, ["N", *array.shape[1:]]))
    return declarations
