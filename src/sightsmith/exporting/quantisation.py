"""A trunk in INT8, with its ranges measured on the user's pictures."""

import logging
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch

from sightsmith.model.engines.runtimes import INPUT, import_onnxruntime

_BATCH = 4


class _Calibration:
    def __init__(self, pixels: np.ndarray) -> None:
        self._batches: Iterator[np.ndarray] = (pixels[i : i + _BATCH] for i in range(0, len(pixels), _BATCH))

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self._batches, None)
        return None if batch is None else {INPUT: batch}


def quantised(trunk: bytes, pixels: np.ndarray) -> bytes:
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    model = onnx.load_model_from_string(trunk)
    del model.graph.value_info[:]  # the quantiser infers its own, and refuses any that differ
    operators = {node.op_type for node in model.graph.node}
    # A plain ReLU network stays in integers throughout. In others, residual sums and attention lose too much.
    plain = not operators & {"Softmax", "Sigmoid", "Erf", "Tanh"}
    kinds = ["Conv", "MatMul"] + ["Relu", "MaxPool", "AveragePool", "Concat", "Add"] * plain
    # Without VNNI, x86 adds products in 16 bits, which full-range weights overflow.
    narrow = platform.machine().lower() in ("x86_64", "amd64") and not torch.cpu._is_vnni_supported()
    logging.disable(logging.WARNING)  # its advice is for those who call it
    try:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "trunk.onnx"
            if sum(node.op_type == "Conv" for node in model.graph.node) <= 1:
                # A transformer's few huge activations differ from picture to picture, so no fixed range suits them.
                quantize_dynamic(model, file, ["MatMul"], per_channel=True, reduce_range=narrow)
                return file.read_bytes()
            quantize_static(
                model,
                file,
                _Calibration(pixels),
                op_types_to_quantize=kinds,
                per_channel=True,
                reduce_range=narrow,
                activation_type=QuantType.QUInt8,
                extra_options={"MatMulConstBOnly": True, "CalibMovingAverage": True},
            )
            return file.read_bytes()
    finally:
        logging.disable(logging.NOTSET)
