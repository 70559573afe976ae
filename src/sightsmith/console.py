"""Progress and warnings, on standard error."""

import os
import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

T = TypeVar("T")
_LOG_SECONDS = 30  # between progress lines where there is no terminal for a bar

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_main_process() -> bool:
    """Of the processes of a distributed run, only the first prints."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a file name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def command(*words: object) -> str:
    return shlex.join(["sightsmith", *map(str, words)])


def say(message: str) -> None:
    if is_main_process():
        _console.print(printable(message))


def warn(message: str) -> None:
    if is_main_process():
        _console.print(printable(f"Warning: {message}"), style="yellow")


def amount(number: int | None) -> str:
    if number is None:
        return "-"
    scale, suffix = next(((s, x) for s, x in ((1e9, "G"), (1e6, "M")) if number >= s), (1e3, "K"))
    return f"{number / scale:.2f}{suffix}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


@contextmanager
def progress(title: str, start: float = 0.0) -> Iterator[Callable[[float], None]]:
    """A bar with the time left. Call the result with the share done, which begins at `start`."""
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    began = logged = time.monotonic()
    live = _console.is_terminal and is_main_process()
    with Progress(*columns, console=_console, transient=True, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)

        def update(share: float) -> None:
            nonlocal logged
            now = time.monotonic()
            left = f"{clock((now - began) * max(0, 1 - share) / max(share - start, 1e-6))} left"
            bar.update(task, completed=share, description=left)
            if not live and now - logged > _LOG_SECONDS:
                logged = now
                say(f"{title}: {share:.0%}, {left}")

        yield update


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with progress(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / max(total, done))
