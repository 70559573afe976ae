"""Work spread over threads, or over processes.

Pillow releases the interpreter lock while it decodes and resizes, so a few threads do the job of worker processes.
The Python between those calls limits them to some thousands of pictures a second, which is less than a GPU can take.
"""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import loky

from sightsmith.support.errors import SightsmithError
from sightsmith.support.machine import threads

T = TypeVar("T")
R = TypeVar("R")


def default_workers() -> int:
    """torchrun gives each process one thread to compute on, which is too few to feed a GPU."""
    if processes := int(os.environ.get("LOCAL_WORLD_SIZE", 0)):
        return max(1, min(16, loky.cpu_count() // processes))
    return min(16, threads() if "torch" in sys.modules else loky.cpu_count())


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int, chunk: int = 1) -> Iterator[R]:
    """Like `map`, reading only a chunk for each worker ahead. With no workers, on the caller's thread."""
    if workers == 0:
        return map(function, items)
    return chain.from_iterable(_chunks(function, batched(items, chunk), workers))


def _chunks(function: Callable[[T], R], chunks: Iterable[list[T]], workers: int) -> Iterator[list[R]]:
    with ThreadPoolExecutor(workers) as pool:
        yield from _in_order((pool.submit(list, map(function, chunk)) for chunk in chunks), workers)


def _in_order(submitted: Iterable[Future[R]], ahead: int) -> Iterator[R]:
    """The results, with no more than `ahead` others under way."""
    pending: deque[Future[R]] = deque()
    for future in submitted:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def process_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Like `map`, in processes that are kept from call to call, with two items ahead for each."""
    pool = loky.get_reusable_executor(workers, timeout=120, initializer=_leave_signals, env={"OMP_NUM_THREADS": "1"})
    try:
        yield from _in_order((pool.submit(function, item) for item in items), 2 * workers)
    except loky.BrokenProcessPool:
        raise SightsmithError(
            "A decoding process was killed, perhaps for memory; add --resume and fewer --workers."
        ) from None


def _leave_signals() -> None:
    """Ctrl-C reaches every process of the terminal, and training still needs these until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
