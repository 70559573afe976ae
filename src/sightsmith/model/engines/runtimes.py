"""ONNX Runtime and OpenVINO behind one interface, `Engine`, with their telemetry turned off.

The light runtime package uses this module, so it must not import torch. A `graph` is a serialised ONNX model.
"""

import math
import os
import sys
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from sightsmith.support.errors import require, require_extra
from sightsmith.support.machine import thread_count
from sightsmith.support.parallel import ordered_map

Engine = Callable[[np.ndarray], np.ndarray]  # It takes N×H×W×3 bytes, and gives a row of features for each picture.
OPENVINO_BF16 = "openvino-bf16"  # the name of the engine that is OpenVINO in half precision

OPSET = 18  # the first version of ONNX's operators whose Resize antialiases as Pillow does

# The names of the input and the outputs in the graph of a trunk.
INPUT = "pixels"
OUTPUT = "features"
POSITIONS = "positions"  # For heat maps, positions_0, positions_1 and so on hold each tapped stage's unpooled features.

_CPU_BATCH_PIXELS = 8 * 224 * 224
_MAX_CPU_BATCH_SIZE = 128
_OPENVINO_REQUEST_PIXELS = 224 * 224
_MAX_OPENVINO_REQUEST_SIZE = 16
_LOG_ONLY_FATAL_ERRORS = 4  # a severity level of ONNX Runtime


def installed_runtimes() -> list[str]:
    """Return the names of the runtimes that are installed. ONNX Runtime always is, and OpenVINO is an extra."""
    names = ["onnxruntime"]
    if find_spec("openvino"):
        names.append("openvino")
    return names


def check_engine(name: str, device_type: str) -> None:
    """Raise if the user has named a runtime that is not installed, or that cannot run on this type of device."""
    if name not in ("auto", "eager"):
        require(device_type == "cpu", f"--engine {name} runs on the CPU; add --device cpu.")
        require_extra(name, f"--engine {name}", name)


def cpu_batch_size(size: tuple[int, int]) -> int:
    """Return the batch size for inference on the CPU. It is small, so that the activations stay in the CPU's cache.

    It is rounded up so that each core gets equally many pictures. Huge pictures go one at a time.
    """
    height, width = size
    batch_size = min(_MAX_CPU_BATCH_SIZE, _CPU_BATCH_PIXELS // (height * width))
    if batch_size == 0:
        return 1
    return _round_up(batch_size, thread_count())


def open_engine(name: str, graph: bytes) -> Engine:
    """Compile a graph for the named runtime, and return a function that gives its first output."""
    if name != "onnxruntime":
        return OpenVinoEngine(graph, "bf16" if name == OPENVINO_BF16 else "f32")
    inference_session = open_session(graph)
    [graph_input] = inference_session.get_inputs()
    return lambda pixels: inference_session.run(None, {graph_input.name: pixels})[0]


def open_with_all_outputs(name: str, graph: bytes) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Compile any graph of one input, and return a function that gives all its outputs by name.

    The graph is run plainly, as a user's own program would run it.
    """
    if name == "openvino":
        core = _openvino_core()
        compiled_model = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

        def run_on_openvino(pixels: np.ndarray) -> dict[str, np.ndarray]:
            outputs = {}
            for port, value in compiled_model(pixels).items():
                for output_name in port.names:  # One output can have several names.
                    outputs[output_name] = value
            return outputs

        return run_on_openvino

    inference_session = open_session(graph)
    input_name = inference_session.get_inputs()[0].name
    output_names = [output.name for output in inference_session.get_outputs()]

    def run_on_onnxruntime(pixels: np.ndarray) -> dict[str, np.ndarray]:
        values = inference_session.run(None, {input_name: pixels})
        return dict(zip(output_names, values, strict=True))

    return run_on_onnxruntime


def open_session(graph: bytes, threads: int | None = None) -> Any:
    """Return an ONNX Runtime session that runs a graph on the CPU, by default on all the threads that we may use."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or thread_count()
    options.log_severity_level = _LOG_ONLY_FATAL_ERRORS  # Other failures arrive as exceptions anyway.
    # Its threads must not spin between runs, because the cores are then needed to decode pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class PerPictureEngine:
    """An engine that gives ONNX Runtime one picture at a time. It suits an INT8 transformer, which takes no batches.

    Each core takes its own picture through the whole network, so that no core waits for another. Only if there are too
    few pictures for that do the cores share each one. The results are the same either way.
    """

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        self._threads = thread_count()
        self._session_on_one_thread = open_session(graph, threads=1)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.all_outputs(pixels)[0]

    def all_outputs(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return each of the graph's outputs, with a row for each picture."""
        shares_cores = 2 * len(pixels) <= self._threads
        session = self._session_on_all_threads if shares_cores else self._session_on_one_thread
        [graph_input] = session.get_inputs()

        def run(picture: np.ndarray) -> list[np.ndarray]:
            return session.run(None, {graph_input.name: np.stack([picture])})

        results = ordered_map(run, pixels, 0 if shares_cores else self._threads)
        return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]

    @cached_property
    def _session_on_all_threads(self) -> Any:
        return open_session(self._graph, self._threads)


class OpenVinoEngine:
    """An engine that splits a batch into small requests, which OpenVINO runs side by side.

    Each core takes its own few pictures through the whole network, so that no core waits for another.
    """

    def __init__(self, graph: bytes, precision: str) -> None:
        runtime = import_openvino()
        core = _openvino_core()
        model = core.read_model(graph)
        input_shape = model.input().partial_shape  # N×H×W×3, where N is not fixed
        height = input_shape[1].get_length()
        width = input_shape[2].get_length()
        self.request_size = max(1, min(_MAX_OPENVINO_REQUEST_SIZE, _OPENVINO_REQUEST_PIXELS // (height * width)))
        model.reshape([self.request_size, height, width, 3])

        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_NUM_THREADS": thread_count(),
        }
        self.queue = runtime.AsyncInferQueue(core.compile_model(model, "CPU", settings))
        self.queue.set_callback(_store_output)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # The model's batch size is fixed, so the last request is filled up with repeated pictures.
        padded_count = _round_up(len(pixels), self.request_size)
        padded_pixels = np.resize(pixels, (padded_count, *pixels.shape[1:]))
        requests = np.split(padded_pixels, padded_count // self.request_size)

        # Requests may finish in any order, so each has its own list to receive its output.
        outputs: list[list[np.ndarray]] = [[] for _ in requests]
        for request_pixels, output in zip(requests, outputs, strict=True):
            self.queue.start_async(request_pixels, output)
        self.queue.wait_all()
        return np.vstack([features for [features] in outputs])[: len(pixels)]


def _store_output(request: Any, output: list[np.ndarray]) -> None:
    """Append a finished request's features to a list. They are copied, since the next request reuses the buffer."""
    output.append(request.get_output_tensor().data.copy())


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry turned off, and return the module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reads this as it loads.
    import onnxruntime as runtime

    runtime.disable_telemetry_events()
    return runtime


def import_openvino() -> Any:
    """Import OpenVINO with its telemetry turned off, and return the module."""
    # Its converter reports each import, unless it finds no telemetry package. A None in `sys.modules` hides that.
    telemetry_module = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules["openvino_telemetry"]
        if telemetry_module:
            sys.modules["openvino_telemetry"] = telemetry_module
    return openvino


@cache
def _openvino_core() -> Any:
    """Return the process's only OpenVINO core.

    Each core sets a signal stack. If two were closed out of order, Ctrl-C would crash on a stack that has been freed.
    """
    return import_openvino().Core()


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
