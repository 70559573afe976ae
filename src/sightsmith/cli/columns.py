"""Plain tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from sightsmith.console import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """Aligned by `align`'s < and >. Never wrapped or cut, so that names can be copied."""
    lines = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (cell + gap if side == "<" else gap + cell for cell, gap, side in zip(line, gaps, align, strict=True))
        print("  ".join(cells).rstrip())
