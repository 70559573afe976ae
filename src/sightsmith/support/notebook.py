"""Progress in Jupyter, where a terminal's bar would leave a line for each time that it is drawn."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REDRAW_SECONDS = 0.5


def is_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def notebook_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """One output that is redrawn, and emptied at the end. Quick work shows none."""
    handle, drawn = None, time.monotonic()

    def draw(share: float, left: str) -> None:
        nonlocal handle, drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            drawn, bar = time.monotonic(), f'<progress value="{share:.3f}"></progress>'
            content = {"text/html": f"{html.escape(title)} {bar} {share:.0%} {left}"}
            if handle:
                handle.update(content, raw=True)
            else:
                handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)

    try:
        yield draw
    finally:
        if handle:
            handle.update({"text/html": ""}, raw=True)
