"""The processes of one run. A single process is a group of one, so the trainer has only one form."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from sightsmith.datasets.sources.base import Share
from sightsmith.support.errors import PeerLost, SightsmithError, require
from sightsmith.training.distributed.launcher import STORE_VARIABLE

T = TypeVar("T")
_TIMEOUT = timedelta(days=1)  # the others wait while the main process reads the data; a death is noticed at once


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    share: Share
    control: Any = None  # a gloo group for small messages, so that they never wait for a GPU

    @property
    def is_main(self) -> bool:
        return self.share.rank == 0

    @property
    def size(self) -> int:
        return self.share.world

    def on_main(self, work: Callable[[], T]) -> T | None:
        """Only the main process does the work and gets its result."""
        with self.together() as is_main:
            return work() if is_main else None

    @contextmanager
    def together(self) -> Iterator[bool]:
        """For a block that only the main process has work in, which this says. If that fails, all stop."""
        failure = None
        try:
            yield self.is_main
        except SightsmithError as error:
            failure = error
        if shared := self.broadcast(failure):
            raise failure or shared

    def broadcast(self, value: Any) -> Any:
        """The main process's value."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, 0, self.control)
        return box[0]

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def sum(self, *numbers: float) -> list[float]:
        sums = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(sums, group=self.control)
        return sums.tolist()

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            whole = tensor.contiguous()
            dist.broadcast(whole, 0)
            tensor.copy_(whole)


def launched() -> bool:
    """Whether torchrun or --devices started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def join_group(device: torch.device) -> Iterator[ProcessGroup]:
    if not launched():
        yield ProcessGroup(device, Share())
        return
    share = Share(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    require(device.type != "mps", "MPS runs one process only; drop --devices and torchrun, or use --device cpu.")
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        require(device.index < torch.cuda.device_count(), "There are more processes than GPUs here; start fewer.")
        torch.cuda.set_device(device)
    ours = not dist.is_initialized()
    if ours:
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL
        # A store rather than a file:// address, which would misread some characters of the folder's name.
        store = dist.FileStore(file, share.world) if (file := os.environ.get(STORE_VARIABLE)) else None
        dist.init_process_group(backend, store=store, world_size=share.world, rank=share.rank)
    try:
        yield ProcessGroup(device, share, dist.new_group(backend="gloo", timeout=_TIMEOUT))
    except RuntimeError as error:
        # gloo reports a closed connection as a plain RuntimeError.
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise PeerLost("Another process of this run has ended; continue the run with --resume.") from error
        raise
    finally:
        if ours:
            dist.destroy_process_group()
