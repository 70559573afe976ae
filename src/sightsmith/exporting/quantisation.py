"""Quantising a network's trunk to INT8, with ONNX Runtime's quantiser.

A convolutional network is quantised statically: the range of each activation is measured once, on some of the user's
pictures. A transformer has a few huge activations that differ from picture to picture, so no fixed range suits it. It
is quantised dynamically, which measures the ranges as it runs, for each picture alone.
"""

import logging
import platform
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch

from sightsmith.model.engines.per_picture import one_picture_at_a_time
from sightsmith.model.engines.runtimes import INPUT, import_onnxruntime

_CALIBRATION_BATCH_SIZE = 4
_SMOOTH_ACTIVATIONS = {"Softmax", "Sigmoid", "Erf", "Tanh"}  # A plain ReLU network has none of these operators.


def quantise_trunk(trunk: bytes, calibration_pixels: np.ndarray) -> bytes:
    """Return a trunk's serialised ONNX model in INT8. The pixels are N×H×W×3 bytes at the network's input size."""
    model = onnx.load_model_from_string(trunk)
    del model.graph.value_info[:]  # The quantiser infers the shapes again, and refuses any that differ from these.

    logging.disable(logging.WARNING)  # The quantiser's advice is meant for developers, not for our users.
    try:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "trunk.onnx"
            _write_quantised(model, file, calibration_pixels)
            return file.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _write_quantised(model: onnx.ModelProto, file: Path, calibration_pixels: np.ndarray) -> None:
    """Quantise a model in the way that suits its operators, and write the result to a file."""
    import_onnxruntime()  # This turns its telemetry off, so it has to come before the import below.
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    operators = [node.op_type for node in model.graph.node]
    is_transformer = operators.count("Conv") <= 1  # A transformer's only convolution embeds its patches.
    if is_transformer:
        quantize_dynamic(model, file, ["MatMul"], per_channel=True, reduce_range=_needs_reduced_range())
        onnx.save_model(one_picture_at_a_time(onnx.load_model(file)), file)
        return

    # A plain ReLU network can stay in integers throughout. In others, residual sums and attention would lose too much.
    operators_to_quantise = ["Conv", "MatMul"]
    if _SMOOTH_ACTIVATIONS.isdisjoint(operators):
        operators_to_quantise += ["Relu", "MaxPool", "AveragePool", "Concat", "Add"]
    quantize_static(
        model,
        file,
        _CalibrationBatches(calibration_pixels),
        op_types_to_quantize=operators_to_quantise,
        per_channel=True,
        reduce_range=_needs_reduced_range(),
        activation_type=QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True, "CalibMovingAverage": True},
    )


def _needs_reduced_range() -> bool:
    """Tell whether this CPU needs 7-bit weights. Without VNNI, x86 adds products in 16 bits, which 8 bits overflow."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and not torch.cpu._is_vnni_supported()


class _CalibrationBatches:
    """The calibration pictures, behind the interface of ONNX Runtime's `CalibrationDataReader`."""

    def __init__(self, pixels: np.ndarray) -> None:
        starts = range(0, len(pixels), _CALIBRATION_BATCH_SIZE)
        self._batches = (pixels[start : start + _CALIBRATION_BATCH_SIZE] for start in starts)

    def get_next(self) -> dict[str, np.ndarray] | None:
        """Return the trunk's input for the next batch, or None after the last."""
        batch = next(self._batches, None)
        return None if batch is None else {INPUT: batch}
