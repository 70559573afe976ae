"""Reading an ONNX file and cutting a part out of it, with only the format's protobuf classes."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.support.errors import SightsmithError
from sightsmith.support.libraries import package_folder


@cache
def _messages() -> Any:
    """Importing the whole onnx package can take two seconds, longer than all the rest of a first answer."""
    spec = spec_from_file_location("onnx.onnx_ml_pb2", package_folder("onnx") / "onnx_ml_pb2.py")
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def read(file: Path) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _messages().ModelProto.FromString(file.read_bytes())
    except OSError as error:
        raise SightsmithError(f"Cannot read {file} ({error.strerror}); check the path.") from None
    except DecodeError:
        raise SightsmithError(f"{file} is damaged, or is not ONNX; export it again.") from None


def floats(tensor: Any) -> np.ndarray:
    """A stored tensor of single or half precision."""
    kind = {tensor.FLOAT: "<f4", tensor.FLOAT16: "<f2"}[tensor.data_type]
    return np.frombuffer(tensor.raw_data, kind).reshape(tensor.dims).astype(np.float32)


def part(model: Any, source: str, outputs: Sequence[str]) -> bytes:
    """A model of the nodes that lead from one value to some others."""
    graph, needed, nodes = model.graph, set(outputs), []
    for node in reversed(graph.node):
        if source not in node.output and needed.intersection(node.output):
            nodes.append(node)
            needed.update(_inputs(node))
    values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    cut = type(model)(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    cut.graph.name = graph.name
    cut.graph.node.extend(reversed(nodes))
    cut.graph.input.append(values[source])
    cut.graph.output.extend(values[name] for name in outputs)
    cut.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in needed)
    return cut.SerializeToString()


def _inputs(node: Any) -> Iterator[str]:
    """The body of an If or a Loop also reads values from around it."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)
