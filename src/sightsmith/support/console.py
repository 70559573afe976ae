"""Printing to the terminal: messages and progress go to standard error, and results to standard output."""

import html
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from statistics import median
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from sightsmith.support.formatting import duration_text

T = TypeVar("T")
ShowProgress = Callable[[float, str], None]  # takes the share that is done, and the time left as text

_LOG_SECONDS = 30  # the time between lines of progress in a log
_REDRAW_SECONDS = 0.5  # the least time between redrawings of a notebook's bar

# The time left is estimated from recent samples of the progress.
_SAMPLE_SECONDS = 0.5  # the least time between samples
_MAX_SAMPLES = 60
_MIN_RATES = 3  # there is no estimate until the rate has been measured this many times

_console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True)


def is_main_process() -> bool:
    """Return whether this is the only process, or the first of a distributed run. The others print nothing."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """Return text with its control characters escaped, so that a file's name cannot send commands to the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def say(message: str) -> None:
    """Print one line to standard error."""
    if is_main_process():
        _console.print(printable(message))


def warn(message: str) -> None:
    """Print a warning to standard error."""
    if is_main_process():
        _console.print(printable(f"Warning: {message}"), style="yellow")


def print_json(result: object) -> None:
    """Print a result to standard output as one line of JSON."""
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """Print a table to standard output. `align` has a character for each column: < for left, or > for right.

    Cells are never wrapped or cut, so that names can be copied from them.
    """
    lines = [[printable(cell) for cell in row] for row in [header, *rows]]
    # `cell_len` is the width on the screen, where a Chinese or Japanese character takes two columns.
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for cell, width, side in zip(line, widths, align, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        print("  ".join(cells).rstrip())


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield the items while showing the progress through them. There may prove to be more than `total`."""
    with show_progress(title) as update:
        for count, item in enumerate(items, 1):
            yield item
            update(count / max(total, count))


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Show progress and the time left. Yield a function to call with the share that is done, from 0 to 1."""
    if _is_notebook():
        display = _notebook_bar(title)
    elif _console.is_terminal and is_main_process():
        display = _terminal_bar(title)
    else:
        display = _log_lines(title)

    samples: deque[tuple[float, float]] = deque(maxlen=_MAX_SAMPLES)
    estimate = ""
    with display as show:

        def update(share: float) -> None:
            nonlocal estimate
            now = time.monotonic()
            if not samples or now - samples[-1][0] > _SAMPLE_SECONDS:
                samples.append((now, share))
                estimate = time_left(samples)
            show(share, estimate)

        yield update


def time_left(samples: Sequence[tuple[float, float]]) -> str:
    """Return an estimate such as "01:37 left" from samples of (time, share done), or "" if there is none yet.

    It uses the median rate, which ignores warm-up and pauses, such as for compiling an engine.
    """
    rates = []
    for (start_time, start_share), (end_time, end_share) in pairwise(samples):
        rates.append((end_share - start_share) / (end_time - start_time))
    rate = median(rates) if len(rates) >= _MIN_RATES else 0
    if rate > 0:
        _, share_done = samples[-1]
        return f"{duration_text(max(0, 1 - share_done) / rate)} left"
    return ""


@contextmanager
def _terminal_bar(title: str) -> Iterator[ShowProgress]:
    """Show progress as a bar in the terminal, which disappears at the end."""
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)

        def show(share: float, estimate: str) -> None:
            bar.update(task, completed=share, description=estimate)

        yield show


@contextmanager
def _log_lines(title: str) -> Iterator[ShowProgress]:
    """Show progress as an occasional line of text, for when standard error is a file or a pipe."""
    last_line_time = time.monotonic()

    def show(share: float, estimate: str) -> None:
        nonlocal last_line_time
        now = time.monotonic()
        if now - last_line_time > _LOG_SECONDS:
            last_line_time = now
            line = f"{title}: {share:.0%}"
            say(f"{line}, {estimate}" if estimate else line)

    yield show


@contextmanager
def _notebook_bar(title: str) -> Iterator[ShowProgress]:
    """Show progress in Jupyter as one HTML output, which is redrawn, and emptied at the end. Quick work shows none.

    A terminal's bar would leave a line in the notebook for each time that it is drawn.
    """
    output = None
    last_draw_time = time.monotonic()

    def show(share: float, estimate: str) -> None:
        nonlocal output, last_draw_time
        now = time.monotonic()
        if now - last_draw_time < _REDRAW_SECONDS:
            return
        last_draw_time = now
        bar = f'<progress value="{share:.3f}"></progress>'
        content = {"text/html": f"{html.escape(title)} {bar} {share:.0%} {estimate}"}
        if output:
            output.update(content, raw=True)
        else:
            output = sys.modules["IPython.display"].display(content, raw=True, display_id=True)

    try:
        yield show
    finally:
        if output:
            output.update({"text/html": ""}, raw=True)


def _is_notebook() -> bool:
    """Return whether this process is a Jupyter kernel, without importing IPython."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
