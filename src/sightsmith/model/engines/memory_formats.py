"""Choosing a device's memory format, and working around PyTorch's faults with channels-last tensors.

These kernels give wrong gradients for such tensors, without any error:

- On CUDA, average pooling with padding, which Inception uses (pytorch/pytorch#188344).
- On MPS, BatchNorm and pooling (pytorch/pytorch#175189 and #175190).
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FAULTY_ON_MPS = ("batch_norm", "avg_pool2d", "adaptive_avg_pool2d", "max_pool2d")


def memory_format(device_type: str) -> torch.memory_format:
    """Return the memory format for networks on this type of device: channels-last, except on MPS."""
    return torch.contiguous_format if device_type == "mps" else torch.channels_last


def safe_memory_formats(device_type: str) -> AbstractContextManager[object]:
    """Return a context that keeps channels-last tensors from the faulty kernels.

    Use it around every forward pass whose gradients will be computed.
    """
    return _ContiguousInputs(device_type) if device_type in ("cuda", "mps") else nullcontext()


class _ContiguousInputs(TorchFunctionMode):
    """A mode that makes the input of each faulty kernel contiguous.

    It intercepts functions rather than modules, because a timm model may call a pooling function in its `forward`.
    """

    def __init__(self, device_type: str) -> None:
        super().__init__()
        self.device_type = device_type

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and self._is_faulty(function, args, kwargs):
            args = (args[0].contiguous(), *args[1:])
        return function(*args, **kwargs)

    def _is_faulty(self, function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        """Tell whether this call would run one of the faulty kernels."""
        name = getattr(function, "__name__", "")
        if self.device_type == "mps":
            return name in _FAULTY_ON_MPS
        if name != "avg_pool2d":
            return False
        # The signature is avg_pool2d(input, kernel_size, stride, padding, ...).
        padding = args[3] if len(args) > 3 else kwargs.get("padding", 0)
        return padding not in (0, (0, 0))
