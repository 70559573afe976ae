"""Forms of `map` that spread work over threads or processes, keep the order, and read only a little ahead.

Pillow releases the interpreter lock while it decodes and resizes, so a few threads can do the job of worker processes.
But the Python between those calls limits threads to some thousands of pictures a second, and a GPU can take more.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import loky

from sightsmith.support.errors import SightsmithError
from sightsmith.support.interrupts import ignore_keyboard_signals
from sightsmith.support.machine import thread_count

T = TypeVar("T")
R = TypeVar("R")

_MAX_DEFAULT_WORKERS = 16
_IDLE_SECONDS = 120  # a worker process ends after this long without work


def default_workers() -> int:
    """Return how many workers decode pictures when the user gives no number."""
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 0))
    if local_processes:
        # torchrun gives each process one thread to compute on, which is too few to feed a GPU, so share the cores out.
        workers = max(1, loky.cpu_count() // local_processes)
    elif "torch" in sys.modules:
        workers = thread_count()
    else:
        workers = loky.cpu_count()
    return min(_MAX_DEFAULT_WORKERS, workers)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of this size. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int, chunk: int = 1) -> Iterator[R]:
    """Return the function's result for each item, in order, computed on `workers` threads or with 0 on the caller's.

    A thread takes `chunk` items at a time, and only one chunk for each thread is read ahead.
    """
    if workers == 0:
        return map(function, items)
    return chain.from_iterable(_map_chunks(function, batched(items, chunk), workers))


def process_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Yield the function's result for each item, in order, computed in `workers` processes.

    Two items for each process are read ahead. The processes are reused from one call to the next.
    """
    pool = loky.get_reusable_executor(
        workers, timeout=_IDLE_SECONDS, initializer=ignore_keyboard_signals, env={"OMP_NUM_THREADS": "1"}
    )
    futures = (pool.submit(function, item) for item in items)
    try:
        yield from _results_in_order(futures, ahead=2 * workers)
    except loky.BrokenProcessPool:
        raise SightsmithError(
            "A decoding process was killed, perhaps for memory; add --resume and fewer --workers."
        ) from None


def _map_chunks(function: Callable[[T], R], chunks: Iterable[list[T]], workers: int) -> Iterator[list[R]]:
    """Yield the list of results for each chunk, computed on a pool of threads."""

    def map_chunk(chunk: list[T]) -> list[R]:
        return list(map(function, chunk))

    with ThreadPoolExecutor(workers) as pool:
        futures = (pool.submit(map_chunk, chunk) for chunk in chunks)
        yield from _results_in_order(futures, ahead=workers)


def _results_in_order(futures: Iterable[Future[R]], ahead: int) -> Iterator[R]:
    """Yield the futures' results in order, with at most `ahead` later ones under way.

    `futures` must be a generator that submits each job only when its future is asked for.
    """
    pending: deque[Future[R]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
