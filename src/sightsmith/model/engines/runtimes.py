"""ONNX Runtime and OpenVINO behind one call: N×H×W×3 bytes in, a row for each picture out."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from sightsmith.support.errors import require, require_extra
from sightsmith.support.machine import threads

Engine = Callable[[np.ndarray], np.ndarray]
OPENVINO_BF16 = "openvino-bf16"
INPUT, OUTPUT = "pixels", "features"  # of a trunk's graph
POSITIONS = "positions"  # each tap's features, position by position: positions_0, positions_1 and so on


def cpu_batch_size(size: tuple[int, int]) -> int:
    """Small batches keep the activations in cache. Each core gets as many pictures, unless they are huge."""
    fitting = min(128, 8 * 224 * 224 // (size[0] * size[1]))
    return fitting + -fitting % threads() if fitting else 1


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def openvino() -> Any:
    # Its converter reports each import, unless it finds no telemetry package.
    hidden = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules["openvino_telemetry"]
        if hidden:
            sys.modules["openvino_telemetry"] = hidden
    return openvino


@cache
def _openvino_core() -> Any:
    """Only one: each sets a signal stack, and if two close out of order, Ctrl-C crashes on a freed one."""
    return openvino().Core()


def installed() -> list[str]:
    return ["onnxruntime", *(["openvino"] if find_spec("openvino") else [])]


def check_engine(name: str, device: str) -> None:
    if name not in ("auto", "eager"):
        require(device == "cpu", f"--engine {name} runs on the CPU; add --device cpu.")
        require_extra(name, f"--engine {name}", name)


def session(graph: bytes) -> Any:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads()
    options.log_severity_level = 4  # its failures arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, the cores decode
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def all_outputs(name: str, graph: bytes) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Run any graph of one input as a program of the user's would, and give its outputs by name."""
    if name == "openvino":
        core = _openvino_core()
        compiled = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda pixels: {key: value for port, value in compiled(pixels).items() for key in port.names}
    opened = session(graph)
    source, names = opened.get_inputs()[0].name, [output.name for output in opened.get_outputs()]
    return lambda pixels: dict(zip(names, opened.run(None, {source: pixels}), strict=True))


def open_engine(name: str, graph: bytes) -> Engine:
    if name != "onnxruntime":
        return OpenVino(graph, "bf16" if name == OPENVINO_BF16 else "f32")
    opened = session(graph)
    [source] = opened.get_inputs()
    return lambda pixels: opened.run(None, {source.name: pixels})[0]


class OpenVino:
    """Each core takes its own few pictures through the whole network, so none waits for another."""

    def __init__(self, graph: bytes, precision: str) -> None:
        runtime, core = openvino(), _openvino_core()
        model = core.read_model(graph)
        height, width, _ = (side.get_length() for side in list(model.input().partial_shape)[1:])
        self.group = max(1, min(16, 224 * 224 // (height * width)))
        model.reshape([self.group, height, width, 3])
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_NUM_THREADS": threads(),
        }
        self.queue = runtime.AsyncInferQueue(core.compile_model(model, "CPU", settings))
        self.queue.set_callback(_collect)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        filled = np.resize(pixels, (len(pixels) + -len(pixels) % self.group, *pixels.shape[1:]))
        groups = np.split(filled, len(filled) // self.group)
        results: list[list[np.ndarray]] = [[] for _ in groups]
        for group, result in zip(groups, results, strict=True):
            self.queue.start_async(group, result)
        self.queue.wait_all()
        return np.vstack([rows for [rows] in results])[: len(pixels)]


def _collect(request: Any, result: list[np.ndarray]) -> None:
    result.append(request.get_output_tensor().data.copy())
