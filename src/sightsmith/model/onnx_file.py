"""Reading an ONNX file and cutting a subgraph out of it, with only the format's protobuf classes.

Importing the whole onnx package can take two seconds, which is longer than all the rest of a first prediction.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.support.errors import SightsmithError
from sightsmith.support.libraries import package_folder


def read_model(file: Path) -> Any:
    """Read an ONNX file as a `ModelProto`."""
    from google.protobuf.message import DecodeError  # Only a model that is an ONNX file needs protobuf.

    try:
        return _protobuf_classes().ModelProto.FromString(file.read_bytes())
    except OSError as error:
        raise SightsmithError(f"Cannot read {file} ({error.strerror}); check the path.") from None
    except DecodeError:
        raise SightsmithError(f"{file} is damaged, or is not ONNX; export it again.") from None


def tensor_values(tensor: Any) -> np.ndarray:
    """Return the values of a `TensorProto` of single or half precision, as a float32 array."""
    dtypes = {tensor.FLOAT: "<f4", tensor.FLOAT16: "<f2"}
    values = np.frombuffer(tensor.raw_data, dtypes[tensor.data_type])
    return values.reshape(tensor.dims).astype(np.float32)


def loop_body(graph: Any) -> Any:
    """Return the body of a graph's only Loop."""
    [loop] = (node for node in graph.node if node.op_type == "Loop")
    [body] = loop.attribute
    return body.g


def extract_subgraph(model: Any, graph: Any, input_name: str, output_names: Sequence[str]) -> bytes:
    """Return a serialised model with only the nodes that compute the named outputs from the named input.

    `graph` is the model's own, or the body of a Loop in it. The input and the outputs may be intermediate values of it.
    """
    nodes, needed_names = nodes_needed_for(graph.node, output_names, input_name)
    value_infos = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    result = type(model)(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    result.graph.name = graph.name
    result.graph.node.extend(nodes)
    result.graph.input.append(value_infos[input_name])
    result.graph.output.extend(value_infos[name] for name in output_names)
    result.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in needed_names)
    return result.SerializeToString()


def nodes_needed_for(
    nodes: Sequence[Any], output_names: Sequence[str], input_name: str | None = None
) -> tuple[list[Any], set[str]]:
    """Return the nodes that these outputs depend on, back to any named input, and the names of the values they use."""
    # ONNX lists its nodes in topological order, so one pass from the end finds them all.
    needed_names = set(output_names)
    needed_nodes = []
    for node in reversed(nodes):
        if input_name not in node.output and needed_names.intersection(node.output):
            needed_nodes.append(node)
            needed_names.update(_input_names(node))
    return needed_nodes[::-1], needed_names


def _input_names(node: Any) -> Iterator[str]:
    """Yield the names of the values that a node reads, including those read in the body of an If or a Loop."""
    for name in node.input:
        if name:  # An optional input that is left out has an empty name.
            yield name
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            yield from _input_names(inner_node)


@cache
def _protobuf_classes() -> Any:
    """Load the one module of onnx that defines its protobuf classes, without importing the package."""
    spec = spec_from_file_location("onnx.onnx_ml_pb2", package_folder("onnx") / "onnx_ml_pb2.py")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
