"""Joining the preprocessing, the network's trunk and the outputs into one ONNX model."""

import onnx
from onnx import TensorProto, helper

from sightsmith.exporting.graph.outputs import declare_reason, write_answer, write_heat_map
from sightsmith.exporting.graph.preprocessing import write_preprocessing
from sightsmith.exporting.graph.writer import GraphWriter
from sightsmith.exporting.metadata import file_metadata
from sightsmith.model.engines.runtimes import INPUT
from sightsmith.model.onnx_model import PICTURES_INPUT
from sightsmith.model.torch_model import Classifier
from sightsmith.support.version import VERSION


def assemble_graph(classifier: Classifier, trunk: bytes, fixed_size: bool = False) -> bytes:
    """Return the content of an exported file, built around the serialised ONNX model of the classifier's trunk.

    The trunk takes pixels at the network's input size. It gives the pooled features, and then the feature maps of the
    stages that the head reads. With `fixed_size`, the file leaves out the preprocessing and takes such pixels itself.
    """
    model = onnx.load_model_from_string(trunk)
    trunk_graph = model.graph
    feature_maps = list(trunk_graph.output[1:])
    preprocessing = classifier.config.preprocessing

    write = GraphWriter(trunk_graph)
    if fixed_size:
        _rename_input(trunk_graph, INPUT, PICTURES_INPUT)
    else:
        write_preprocessing(write, preprocessing)
    write.nodes.extend(trunk_graph.node)
    outputs = write_answer(write, classifier)
    outputs += write_heat_map(write, classifier, feature_maps)
    outputs += declare_reason(classifier)

    height, width = preprocessing.size if fixed_size else ("H", "W")
    pictures = helper.make_tensor_value_info(PICTURES_INPUT, TensorProto.UINT8, ["N", height, width, 3])
    # When sightsmith loads the file, it cuts the trunk out again at these tensors; see `model/onnx_model.py`.
    cut_points = feature_maps if fixed_size else [*trunk_graph.input, *feature_maps]
    whole_graph = helper.make_graph(
        write.nodes, "classifier", [pictures], outputs, trunk_graph.initializer, value_info=cut_points
    )

    model.graph.CopyFrom(whole_graph)
    model.producer_name = "sightsmith"
    model.producer_version = VERSION
    helper.set_model_props(model, file_metadata(classifier, fixed_size))
    return model.SerializeToString()


def _rename_input(graph: onnx.GraphProto, old_name: str, new_name: str) -> None:
    """Make every node that reads one tensor read another instead."""
    for node in graph.node:
        node.input[:] = [new_name if name == old_name else name for name in node.input]
