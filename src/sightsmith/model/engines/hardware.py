"""Choosing the device, the precision and the batch size for this machine, and using them with PyTorch."""

from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import torch

from sightsmith.model.engines import cuda_builds
from sightsmith.model.engines.memory_formats import memory_format
from sightsmith.model.engines.out_of_memory import explaining_out_of_memory
from sightsmith.model.engines.runtimes import cpu_batch_size
from sightsmith.support.console import warn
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
    """Return the named device after checking that it can be used. For "auto" or None, return the best that can."""
    if name in (None, "auto"):
        return _best_device() if engine in ("auto", "eager") else torch.device("cpu")  # The others need the CPU.

    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise SightsmithError(f"--device takes cpu, cuda, cuda:N or mps, not '{name}'.") from None
    if device.type == "cuda":
        return _checked_gpu(device)
    exists = device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available())
    require(exists, f"PyTorch finds no device '{name}' on this machine; use --device cpu.")
    return device


def device_or_best(name: str | torch.device | None, engine: str = "auto") -> torch.device:
    """Return the device that a pickle names, or with a warning the best one if this machine cannot use that."""
    try:
        return choose_device(name, engine)
    except SightsmithError:
        device = choose_device(None, engine)
        warn(f"This model was pickled on {name}, which cannot be used here, so it runs on {device}.")
        return device


def _best_device() -> torch.device:
    """Return the first GPU that PyTorch can drive, or else the CPU."""
    if torch.cuda.is_available():
        if cuda_builds.usable_gpus():
            return _checked_gpu(torch.device("cuda"))
        _warn_once(f"Running on the CPU, since {cuda_builds.describe_mismatch(0)}.")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _checked_gpu(device: torch.device) -> torch.device:
    """Return a CUDA device that PyTorch can drive, or refuse it. Without an index, it stands for the first such."""
    require(
        torch.cuda.is_available() or torch.backends.cuda.is_built(),
        f"PyTorch finds no device '{device}', since this build has no CUDA; use --device cpu, or install one that has "
        f"with `{cuda_builds.INSTALL_USUAL_BUILD}`.",
    )
    index = device.index or 0
    exists = torch.cuda.is_available() and index < torch.cuda.device_count()
    require(exists, f"PyTorch finds no device '{device}' on this machine; use --device cpu.")
    usable = cuda_builds.usable_gpus()
    if index in usable:
        return device
    if device.index is None and usable:
        return torch.device("cuda", usable[0])
    raise SightsmithError(f"{cuda_builds.describe_mismatch(index)}, or use --device cpu.")


@cache
def _warn_once(message: str) -> None:
    """Print a warning, unless it has been printed. One command chooses its device several times."""
    warn(message)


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
