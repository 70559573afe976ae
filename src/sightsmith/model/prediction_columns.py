"""Predictions as a pandas DataFrame."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from sightsmith.support.errors import require

BOX_COLUMNS = ("box_left", "box_top", "box_right", "box_bottom")
# The columns of the classes stand between these two lists.
_FIRST_COLUMNS = ("group", "count", "path", "time", "label", "probability", "labels", "value", "low", "high", "unit")
_LAST_COLUMNS = ("unknown", "novelty", "needs_review", "reason", *BOX_COLUMNS, "error")
# With these types, the gap that an error leaves does not change the column's other values.
_NULLABLE_TYPES = {"unknown": "boolean", "needs_review": "boolean", **dict.fromkeys(("count", *BOX_COLUMNS), "Int64")}


class RowDetails(NamedTuple):
    """What a prediction's row needs beside the prediction's own fields."""

    classes: Sequence[str] = ()
    probabilities: np.ndarray | None = None  # One for each class, however few `top` lists.
    index: Any = None  # The index of the pandas object that was given, and the picture's position in it.
    position: int = 0


def to_dataframe(predictions: Sequence[Mapping[str, Any]], details: Sequence[RowDetails]) -> Any:
    """Return a DataFrame with a row for each prediction, which is given as its fields. No column is empty."""
    require(find_spec("pandas"), "to_pandas needs pandas; install it with: pip install pandas")
    import pandas as pd  # type: ignore[import-untyped]

    rows = list(map(_cells, predictions, details))
    class_columns = dict.fromkeys(_class_column(name) for row in details for name in row.classes)
    frame = pd.DataFrame(rows, columns=[*_FIRST_COLUMNS, *class_columns, *_LAST_COLUMNS])
    frame = frame.dropna(axis="columns", how="all")
    frame = frame.astype({name: dtype for name, dtype in _NULLABLE_TYPES.items() if name in frame.columns})

    index = details[0].index if details else None
    if index is not None and all(row.index is index for row in details):
        frame.index = index.take([row.position for row in details])
    return frame


def _cells(fields: Mapping[str, Any], details: RowDetails) -> dict[str, Any]:
    cells = dict(fields)
    cells |= zip(("low", "high"), fields["interval"] or (), strict=False)
    cells |= zip(BOX_COLUMNS, fields["box"] or (), strict=False)
    if details.probabilities is not None:
        cells |= zip(map(_class_column, details.classes), details.probabilities.tolist(), strict=True)
    return cells


def _class_column(name: str) -> str:
    """Return a class's name, with a prefix if another column may have that name, as with a class "unknown"."""
    return f"probability_{name}" if name in _FIRST_COLUMNS or name in _LAST_COLUMNS else name
