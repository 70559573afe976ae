"""Choosing the device and the precision."""

from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from sightsmith.model.engines.layouts import memory_format
from sightsmith.model.engines.runtimes import cpu_batch_size
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.machine import processor

Module = TypeVar("Module", bound=torch.nn.Module)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None, engine: str = "auto") -> torch.device:
    if name in (None, "auto") and engine not in ("auto", "eager"):
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, there in present.items() if there))
    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise SightsmithError(f"--device takes cpu, cuda, cuda:N or mps, not '{name}'.") from None
    there = present.get(device.type) and (device.type != "cuda" or (device.index or 0) < torch.cuda.device_count())
    require(there, f"PyTorch finds no device '{name}' on this machine; use --device cpu.")
    return device


def choose_precision(name: str, device: torch.device) -> str:
    """Half precision only where the hardware is faster with it.

    This is read from the hardware rather than timed, so that a command always makes the same choice.
    """
    if name != "auto":
        return name
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    if device.type != "cpu" or not (torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()):
        return "fp32"
    # Intel's AVX-512 BF16 is slower than its fp32; only its AMX units gain.
    return "bf16" if torch.cpu._is_amx_tile_supported() or "AuthenticAMD" in processor() else "fp32"


def to_device(network: Module, device: torch.device) -> Module:
    return network.to(device, memory_format=memory_format(device.type))  # type: ignore[call-overload]


def resized(pictures: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """A batch at another size, smoothed as Pillow does it."""
    if pictures.shape[2:] == size:
        return pictures
    return torch.nn.functional.interpolate(pictures, size, mode="bicubic", antialias=True)


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    half = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if half else None, enabled=half)


def pictures_per_pass(size: tuple[int, int], device: torch.device) -> int:
    """For inference."""
    if device.type != "cpu":
        return max(1, min(512, 64 * 224 * 224 // (size[0] * size[1])))
    return cpu_batch_size(size)
