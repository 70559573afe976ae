"""Joining the preprocessing, the network's trunk and the outputs into one ONNX model."""

import onnx
from onnx import TensorProto, helper

from sightsmith.exporting.graph.canvas import place_region
from sightsmith.exporting.graph.heat import has_positions, write_heat_map
from sightsmith.exporting.graph.locating import write_box_and_heat
from sightsmith.exporting.graph.outputs import declare_outputs, write_answer, write_logits
from sightsmith.exporting.graph.preprocessing import write_resizing
from sightsmith.exporting.graph.tile_loop import write_pooling, write_tile_loop
from sightsmith.exporting.graph.tiling import cut_tile, write_tile_grid
from sightsmith.exporting.metadata import file_metadata
from sightsmith.model.engines.graph_writer import GraphWriter, rename_tensor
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
    preprocessing = classifier.config.preprocessing
    height, width = preprocessing.size if fixed_size else ("H", "W")
    pictures = helper.make_tensor_value_info(PICTURES_INPUT, TensorProto.UINT8, ["N", height, width, 3])
    graph = helper.make_graph([], "classifier", [pictures], [])

    write = GraphWriter(graph)
    if preprocessing.tile:
        _write_tiled_model(write, classifier, model.graph)
    else:
        _write_untiled_model(write, classifier, model.graph, fixed_size)
    graph.node.extend(write.nodes)

    has_heat = classifier.is_tiled or has_positions(list(model.graph.output[1:]))
    is_on_canvas = preprocessing.is_framed and not fixed_size
    heat_size = ("h", "w") if is_on_canvas else preprocessing.size
    graph.output.extend(declare_outputs(classifier, heat_size if has_heat else None))

    model.graph.CopyFrom(graph)
    model.producer_name = "sightsmith"
    model.producer_version = VERSION
    helper.set_model_props(model, file_metadata(classifier, fixed_size))
    return model.SerializeToString()


def _write_untiled_model(write: GraphWriter, classifier: Classifier, trunk: onnx.GraphProto, fixed_size: bool) -> None:
    """Write a model whose network sees each picture, or its region, all at once."""
    preprocessing = classifier.config.preprocessing
    feature_maps = list(trunk.output[1:])
    grid = None
    if fixed_size:
        rename_tensor(trunk, INPUT, PICTURES_INPUT)
    elif preprocessing.region:
        grid = write_tile_grid(write, preprocessing.region, tile=None)
        view = write_resizing(write, cut_tile(write, grid, 0), preprocessing)
    else:
        write_resizing(write, PICTURES_INPUT, preprocessing)

    write.nodes.extend(trunk.node)
    write.graph.initializer.extend(trunk.initializer)
    # When sightsmith loads the file, it cuts the trunk out again at these tensors; see `model/onnx_model.py`.
    write.graph.value_info.extend(feature_maps if fixed_size else [*trunk.input, *feature_maps])
    write_answer(write, classifier, write_logits(write, classifier))

    if has_positions(feature_maps):
        heat = write_heat_map(write, classifier, feature_maps)
        if grid:
            heat = place_region(write, heat, preprocessing.size, grid, view)
        write("Identity", heat, out="heat")


def _write_tiled_model(write: GraphWriter, classifier: Classifier, trunk: onnx.GraphProto) -> None:
    """Write a model that cuts each picture into tiles, pools what they give, and says where the evidence lies."""
    preprocessing = classifier.config.preprocessing
    grid = write_tile_grid(write, preprocessing.region, preprocessing.tile)
    tiles = write_tile_loop(write, classifier, trunk, grid)
    write_answer(write, classifier, write_pooling(write, classifier, tiles, grid))
    write_box_and_heat(write, classifier, tiles, grid)
