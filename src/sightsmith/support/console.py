"""The terminal: progress and warnings on standard error, and tables on standard output."""

import json
import math
import os
import re
import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from statistics import median
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from sightsmith.support.notebook import is_notebook, notebook_bar

T = TypeVar("T")
_LOG_SECONDS = 30  # between progress lines where there is no terminal for a bar

_SAMPLE_SECONDS, _FEWEST_SAMPLES, _SAMPLES = 0.5, 3, 60  # of progress, for the estimate of the time left
_console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_main_process() -> bool:
    """Of the processes of a distributed run, only the first prints."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a file name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def command(*words: object) -> str:
    """Quoted for this system's shell."""
    parts = ["sightsmith", *map(str, words)]
    if sys.platform == "win32":
        return " ".join(part if re.fullmatch(r"[\w.:\\/=-]+", part) else f'"{part}"' for part in parts)
    return shlex.join(parts)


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


def chance(probability: float) -> str:
    """An estimate is never shown as certain."""
    return ">99%" if probability > 0.99 else f"{probability:.0%}"


def number_text(value: float, scale: float) -> str:
    """Write a number with four digits, or with as many more as show a tenth of `scale`, such as its error."""
    if not (value and math.isfinite(value)):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(value)))
    needed = magnitude - math.floor(math.log10(scale)) + 2 if scale > 0 else 15
    return f"{value:,.{min(15, max(4, magnitude + 1, needed))}g}"


def interval_texts(value: float, interval: Sequence[float]) -> tuple[str, str]:
    """Write a value and its interval, with enough digits to tell the three numbers apart."""
    low, high = interval
    scale = (high - low) / 2
    return number_text(value, scale), f"{number_text(low, scale)} to {number_text(high, scale)}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


def frame_name(video: object, seconds: float | None) -> str:
    """Without `seconds` it is a picture, and keeps its name."""
    return str(video) if seconds is None else f"{video} at {seconds:.10g} s"


def cost_text(seconds: float, size: int) -> str:
    return f"about {clock(seconds)}" + f" and {size / 1e9:.1f} GB of memory" * bool(size)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """A bar with the time left. Call the result with the share done."""
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    logged, recent, left = time.monotonic(), deque[tuple[float, float]](), ""
    notebook = is_notebook()
    live = _console.is_terminal and is_main_process() and not notebook
    with (
        Progress(*columns, console=_console, transient=True, disable=not live, redirect_stdout=False) as bar,
        notebook_bar(title) as draw,
    ):
        task = bar.add_task("", total=1.0)

        def update(share: float) -> None:
            nonlocal logged, left
            now = time.monotonic()
            if not recent or now - recent[-1][0] > _SAMPLE_SECONDS:
                recent.append((now, share))
                if len(recent) > _SAMPLES:
                    recent.popleft()
                left = time_left(recent)
            if live:
                bar.update(task, completed=share, description=left)
            if notebook:
                draw(share, left)
            elif not live and now - logged > _LOG_SECONDS:
                logged = now
                say(f"{title}: {share:.0%}, {left}".removesuffix(", "))

        yield update


def time_left(samples: Sequence[tuple[float, float]]) -> str:
    """From (time, share) samples. The median rate ignores warm-up and pauses, such as for compiling an engine."""
    rates = [(b - a) / (later - earlier) for (earlier, a), (later, b) in pairwise(samples)]
    rate = median(rates) if len(rates) >= _FEWEST_SAMPLES else 0
    return f"{clock(max(0, 1 - samples[-1][1]) / rate)} left" if rate > 0 else ""


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with progress(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / max(total, done))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """Aligned by `align`'s < and >. Never wrapped or cut, so that names can be copied."""
    lines = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (cell + gap if side == "<" else gap + cell for cell, gap, side in zip(line, gaps, align, strict=True))
        print("  ".join(cells).rstrip())


def size_text(size: int | list[int]) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def print_json(result: object) -> None:
    print(json.dumps(result))
