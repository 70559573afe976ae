"""Choosing the device, the precision and the batch size for this machine, and using them with PyTorch."""

from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from sightsmith.model.engines.memory_formats import memory_format
from sightsmith.model.engines.out_of_memory import explaining_out_of_memory
from sightsmith.model.engines.runtimes import cpu_batch_size
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.machine import processor_description

ModuleT = TypeVar("ModuleT", bound=torch.nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The major compute capabilities of NVIDIA's GPUs: Volta and Turing are fast in fp16, and from Ampere on also in bf16.
_VOLTA = 7
_AMPERE = 8
_GPU_BATCH_PIXELS = 64 * 224 * 224
_MAX_GPU_BATCH_SIZE = 512


def choose_device(name: str | torch.device | None, engine: str = "auto") -> torch.device:
    """Return the named device after checking that it exists. For "auto" or None, return the best one there is."""
    is_automatic = name in (None, "auto")
    if is_automatic and engine not in ("auto", "eager"):  # The other engines run only on the CPU.
        return torch.device("cpu")
    available_types = _available_device_types()
    if is_automatic:
        return torch.device(available_types[0])

    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise SightsmithError(f"--device takes cpu, cuda, cuda:N or mps, not '{name}'.") from None
    exists = device.type in available_types
    if exists and device.type == "cuda":
        exists = (device.index or 0) < torch.cuda.device_count()
    require(exists, f"PyTorch finds no device '{name}' on this machine; use --device cpu.")
    return device


def _available_device_types() -> list[str]:
    """Return the types of device that this machine has, with the best first."""
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [device_type for device_type in is_available if is_available[device_type]]


def choose_precision(name: str, device: torch.device) -> str:
    """Return the named precision. For "auto", return half precision only where the hardware is faster with it.

    This is read from the hardware rather than timed, so that a command always makes the same choice.
    """
    if name != "auto":
        return name
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        if generation >= _AMPERE:
            return "bf16"
        if generation == _VOLTA:
            return "fp16"
    if device.type == "cpu" and _cpu_is_faster_in_bf16():
        return "bf16"
    return "fp32"


def _cpu_is_faster_in_bf16() -> bool:
    """Tell whether this processor gains from bf16."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()):
        return False
    # AMD's AVX-512 BF16 is fast. Intel's is slower than its fp32, and only its AMX units gain.
    return torch.cpu._is_amx_tile_supported() or "AuthenticAMD" in processor_description()


def inference_batch_size(size: tuple[int, int], device: torch.device) -> int:
    """Return the batch size for inference on pictures of this height and width."""
    if device.type == "cpu":
        return cpu_batch_size(size)
    height, width = size
    return max(1, min(_MAX_GPU_BATCH_SIZE, _GPU_BATCH_PIXELS // (height * width)))


def to_device(network: ModuleT, device: torch.device) -> ModuleT:
    """Move a network to a device, in the memory format that suits the device."""
    with explaining_out_of_memory(device, "the network's weights"):
        return network.to(device, memory_format=memory_format(device.type))  # type: ignore[call-overload]


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which PyTorch computes in this precision. For fp32, autocasting is turned off."""
    is_half = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if is_half else None, enabled=is_half)


def resize_batch(pictures: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """Resize an N×C×H×W batch on its device, with antialiasing as Pillow does it."""
    if pictures.shape[2:] == size:
        return pictures
    return torch.nn.functional.interpolate(pictures, size, mode="bicubic", antialias=True)
