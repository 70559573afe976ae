"""ONNX Runtime and OpenVINO behind one call: N×H×W×3 bytes in, a row for each picture out."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from sightsmith.errors import require, require_extra

Engine = Callable[[np.ndarray], np.ndarray]
ENGINES = ("auto", "eager", "onnxruntime", "openvino")
OPENVINO_BF16 = "openvino-bf16"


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


def check_engine(name: str, device: torch.device) -> None:
    require(name in ENGINES, f"--engine takes auto, eager, onnxruntime or openvino, not '{name}'.")
    if name not in ("auto", "eager"):
        require(device.type == "cpu", f"--engine {name} runs on the CPU; add --device cpu.")
        require_extra(name, f"--engine {name}", name)


def session(graph: bytes) -> Any:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its failures arrive as exceptions
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, the cores decode
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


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
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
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
