"""Work spread over threads.

Pillow releases the interpreter lock while it decodes and resizes, so threads do the job of worker processes
and need neither a `__main__` guard nor shared memory.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import loky

T = TypeVar("T")
R = TypeVar("R")


def default_workers() -> int:
    torch = sys.modules.get("torch")  # where it is loaded, its setting counts
    return min(16, torch.get_num_threads() if torch else loky.cpu_count())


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
    pending: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for chunk in chunks:
            pending.append(pool.submit(list, map(function, chunk)))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
