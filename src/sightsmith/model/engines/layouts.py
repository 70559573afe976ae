"""Guards against kernels that give wrong gradients, without an error, for channels-last tensors.

- CUDA: average pooling with padding, which Inception uses (pytorch/pytorch#188344).
- MPS: BatchNorm and pooling (pytorch/pytorch#175189 and #175190).
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FAULTY_ON_MPS = ("batch_norm", "avg_pool2d", "adaptive_avg_pool2d", "max_pool2d")


class _ContiguousInputs(TorchFunctionMode):
    """It acts on functions rather than modules, because a guest may pool in its own `forward`."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if self.device == "mps":
            faulty = name in _FAULTY_ON_MPS
        else:
            faulty = name == "avg_pool2d" and (args[3] if len(args) > 3 else kwargs.get("padding", 0)) not in (
                0,
                (0, 0),
            )
        return function(args[0].contiguous(), *args[1:], **kwargs) if faulty and args else function(*args, **kwargs)


def safe_layouts(device: str) -> AbstractContextManager[object]:
    """For a forward pass that will be differentiated."""
    return _ContiguousInputs(device) if device in ("cuda", "mps") else nullcontext()


def memory_format(device: str) -> torch.memory_format:
    return torch.contiguous_format if device == "mps" else torch.channels_last
