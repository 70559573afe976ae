"""Going on in smaller batches when a device runs out of memory, and saying what to do when that cannot help."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError

Batch = TypeVar("Batch", np.ndarray, torch.Tensor)
T = TypeVar("T")

# Only CUDA's caching allocator raises a class of its own. The others raise a `RuntimeError` without fields, so the
# text is all that tells a lack of memory from any other failure.
_LACK_OF_MEMORY_TEXTS = (
    "MPS backend out of memory",
    "Invalid buffer size",  # MPS, for one tensor that is larger than Metal allows
    "CUDA error: out of memory",  # the driver, as when another program has filled the GPU
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "DEVICE_ALLOCATION_FAILED",  # the same from cuDNN 9 on
    "DefaultCPUAllocator",
)


class OutOfMemory(SightsmithError):
    """A device has too little memory for some work, which cannot be divided further."""


def is_out_of_memory(error: RuntimeError) -> bool:
    """Tell whether PyTorch raised this error because a device had too little memory."""
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _LACK_OF_MEMORY_TEXTS)


@contextmanager
def explaining_out_of_memory(device: torch.device, work: str, remedy: str = "") -> Iterator[None]:
    """Raise `OutOfMemory` if the device has too little memory for the `work`, with the caller's remedy or the usual."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if device.type == "cpu":
            raise OutOfMemory(f"There is too little memory for {work}; {remedy or 'close other programs'}.") from None
        remedy = remedy or "close other programs that use it, or use --device cpu"
        raise OutOfMemory(f"The GPU has too little memory for {work}; {remedy}.") from None


class BatchLimit:
    """The number of pictures that a network can take at once. There is no limit until memory runs out."""

    def __init__(self) -> None:
        self.pictures: int | None = None

    def run(self, forward: Callable[[Batch], T], batch: Batch, device: torch.device) -> list[T]:
        """Call `forward` on the batch, in as many parts as memory demands, and return the result of each part."""
        size = min(len(batch), self.pictures or len(batch))
        is_halved = False
        with explaining_out_of_memory(device, "one picture in this network"):
            while True:
                try:
                    results = [forward(batch[start : start + size]) for start in range(0, len(batch), size)]
                    break
                except RuntimeError as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
                # The next try comes after the handler, because until then the traceback holds the failed tensors.
                size = (size + 1) // 2
                is_halved = True

        if is_halved:  # The limit is kept only once it has worked, so that a server outlives a moment without memory.
            self.pictures = size
            say(f"Memory ran out, so the network goes on in batches of {size}.")
        return results
