"""The processes of one run, and the messages between them.

A single process is a group of one, so the same training code serves any number of processes.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.model.engines.hardware import choose_device
from sightsmith.support.errors import PeerLost, SightsmithError, require
from sightsmith.training.distributed.launcher import STORE_VARIABLE

T = TypeVar("T")

# The other processes wait for as long as the main one reads the data. A process that dies is still noticed at once.
_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class ProcessGroup:
    """One process's handle on its group. Every process must call the same methods, in the same order."""

    device: torch.device
    share: ProcessShare  # this process's rank, and the number of processes
    control: Any = None  # a gloo group for small messages, so that they never wait for a GPU

    @property
    def is_main(self) -> bool:
        return self.share.rank == 0

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.share.world_size

    def on_main(self, work: Callable[[], T]) -> T | None:
        """Call `work` in the main process and return its result there. The others wait, and get None."""
        with self.together() as is_main:
            return work() if is_main else None

    @contextmanager
    def together(self) -> Iterator[bool]:
        """Enclose a block in which only the main process has work, and yield whether this is that process.

        The others wait at the end of the block. If the main process raises a `SightsmithError`, so do they all.
        """
        local_error = None
        try:
            yield self.is_main
        except SightsmithError as error:
            local_error = error
        if main_error := self.broadcast(local_error):
            raise local_error or main_error  # The original has the traceback, which the broadcast copy has lost.

    def broadcast(self, value: Any) -> Any:
        """Return the main process's value in every process."""
        if self.size == 1:
            return value
        values = [value]
        dist.broadcast_object_list(values, src=0, group=self.control)
        return values[0]

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control)
        return values

    def sum(self, *numbers: float) -> list[float]:
        """Return the sum of each number over the processes."""
        sums = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(sums, group=self.control)
        return sums.tolist()

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite these tensors, which are on the device, with the main process's values."""
        if self.size == 1:
            return
        for tensor in tensors:
            contiguous = tensor.contiguous()
            dist.broadcast(contiguous, src=0)
            tensor.copy_(contiguous)


def was_launched() -> bool:
    """Say whether torchrun or `--devices` started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def join_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the processes that were launched with this one, or else make a group of one.

    If another process ends while the block runs, this raises `PeerLost`.
    """
    if not was_launched():
        yield ProcessGroup(device, ProcessShare())
        return

    share = ProcessShare(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    device = _select_device(device)
    initialised_by_user = dist.is_initialized()
    if not initialised_by_user:
        _initialise_distributed(device, share)
    try:
        yield ProcessGroup(device, share, dist.new_group(backend="gloo", timeout=_TIMEOUT))
    except RuntimeError as error:
        if _is_lost_connection(error):
            raise PeerLost("Another process of this run has ended; continue the run with --resume.") from error
        raise
    finally:
        if not initialised_by_user:
            dist.destroy_process_group()


def _select_device(device: torch.device) -> torch.device:
    """Return this process's device. On CUDA that is the GPU of its local rank, which is made the current one."""
    require(device.type != "mps", "MPS runs one process only; drop --devices and torchrun, or use --device cpu.")
    if device.type != "cuda":
        return device
    gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    require(gpu.index < torch.cuda.device_count(), "There are more processes than GPUs here; start fewer.")
    torch.cuda.set_device(choose_device(gpu))
    return gpu


def _initialise_distributed(device: torch.device, share: ProcessShare) -> None:
    """Start torch's default process group, which carries the weights and the gradients."""
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL.
    store = None  # Under torchrun, torch finds the other processes from the environment.
    if store_file := os.environ.get(STORE_VARIABLE):
        # A file:// address would do the same, but would misread some characters in the folder's name.
        store = dist.FileStore(store_file, share.world_size)
    dist.init_process_group(backend, store=store, world_size=share.world_size, rank=share.rank)


def _is_lost_connection(error: RuntimeError) -> bool:
    """Say whether the error comes from losing the connection to another process.

    This has to read the message, because gloo raises a plain RuntimeError with nothing else to tell it by. Where the
    error is raised does not tell either: torch communicates inside the forward and backward passes and the optimiser,
    where a fault in the network or the loss raises the same type. Should the text change, the run still stops, but
    with torch's error in place of our message.
    """
    return isinstance(error, dist.DistError) or "gloo/transport" in str(error)
