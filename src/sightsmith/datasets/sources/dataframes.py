"""Tables in memory: pandas and Polars DataFrames, and Hugging Face Datasets.

Each is converted to the cells of text that a CSV file would have, so that it is read by the same rules as a file.
None of those packages is imported: their objects are recognised by their attributes.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import split_of
from sightsmith.datasets.sources.python_values import is_missing, shorten_floats, to_python, value_text
from sightsmith.datasets.sources.tables.headers import MAX_COLUMNS_SHOWN, columns_for_role
from sightsmith.datasets.sources.tables.table import TableRow
from sightsmith.images.decoding import Deferred, PictureSource, convert_in_memory_picture
from sightsmith.support.errors import require, short_list

# The attributes by which each kind of table is recognised. The kinds that cannot be read are recognised too, so that
# the user is told what to do about them.
_TABLE_ATTRIBUTES = (
    ("columns", "to_numpy"),  # a pandas or Polars DataFrame
    ("columns", "collect"),  # a Polars LazyFrame
    ("column_names", "features"),  # a Hugging Face Dataset, which may be streamed
)


@dataclass(frozen=True, eq=False)
class EmbeddedPicture(Deferred):
    """A picture that is itself a value in a table. It is fetched only when it is needed."""

    container: Any = field(repr=False)  # a column's values, or a Dataset
    index: int
    column: str | None = None  # for a Dataset, whose items are whole rows

    def load(self) -> bytes | Image.Image:
        """Return the picture, as a file's bytes or decoded."""
        value = self.container[self.index]
        if self.column is not None:
            value = value[self.column]
        if isinstance(value, dict):  # Hugging Face stores either a file's bytes or its path.
            return value["bytes"] or Path(value["path"]).read_bytes()
        return value if isinstance(value, bytes) else convert_in_memory_picture(value)


class IndexedRow(int):
    """The number of a DataFrame's row. Messages show it by the row's index, since that is how the user finds it."""

    label: object

    def __str__(self) -> str:
        return f"at index {self.label!r}"


@dataclass(frozen=True, eq=False)
class InMemoryTable:
    """A table in memory, as cells of text. An embedded picture's cell has a made-up file name, such as "image 3"."""

    display_name: str  # what messages call it: "the DataFrame" or "the Dataset"
    columns: dict[str, list[str]] = field(repr=False)  # the cells, by their header
    embedded_pictures: dict[str, EmbeddedPicture] = field(repr=False)  # by their made-up names
    index: Sequence[object] = field(default=(), repr=False)  # each row's index, if the table is one DataFrame

    def __str__(self) -> str:
        return self.display_name

    def rows(self) -> list[TableRow]:
        """Return the header as row 0, and the other rows numbered from 1."""
        header = TableRow(0, list(self.columns))
        body = zip(*self.columns.values(), strict=True)
        return [
            header,
            *(TableRow(self._row_number(number), list(cells)) for number, cells in enumerate(body, start=1)),
        ]

    def _row_number(self, number: int) -> int:
        """Return the number of a row from 1, in the form that messages show best."""
        if not self.index:
            return number
        row = IndexedRow(number)
        row.label = self.index[number - 1]
        return row

    def prefer_embedded_pictures(self, options: DataOptions) -> DataOptions:
        """Return the options with the one column of embedded pictures as the path column, unless they name another."""
        headers = [header for header, cells in self.columns.items() if self.embedded_pictures.keys() & cells]
        if options.path_column or len(headers) != 1:
            return options
        return replace(options, path_column=headers[0])

    def pictures(self) -> list[PictureSource]:
        """Return each row's picture or path, in order, for a command that needs no labels."""
        cells = self.columns[self._picture_header()]
        empty_rows = [self._row_number(number) for number, cell in enumerate(cells, start=1) if not cell]
        require(
            not empty_rows, f"{self} has no picture in the rows {short_list(empty_rows)}; fill them in, or drop them."
        )
        return [self.embedded_pictures.get(cell, cell) for cell in cells]

    def _picture_header(self) -> str:
        """Return the header of the only column, of the embedded pictures, or of the paths."""
        headers = list(self.columns)
        if len(headers) == 1:
            return headers[0]
        indices = columns_for_role("path", headers, self.prefer_embedded_pictures(DataOptions()).path_column)
        require(len(indices) == 1, f"It is unclear which column of {self} has the pictures; give that column alone.")
        return headers[indices[0]]


def is_in_memory_table(data: object) -> bool:
    """Return whether the data is a table in memory, or a mapping of such tables by split, as a DatasetDict is."""
    if isinstance(data, InMemoryTable):
        return True
    if isinstance(data, Mapping):
        return bool(data) and all(map(is_in_memory_table, data.values()))
    return any(all(hasattr(type(data), name) for name in names) for names in _TABLE_ATTRIBUTES)


def as_in_memory_table(data: Any) -> InMemoryTable:
    """Convert a DataFrame or a Dataset. A mapping of them by split becomes one table, with a column "split"."""
    if isinstance(data, InMemoryTable):
        return data
    require(
        hasattr(data, "__len__"), f"A {type(data).__name__} cannot be read row by row; collect it, or do not stream it."
    )
    table = InMemoryTable("the DataFrame" if hasattr(type(data), "to_numpy") else "the Dataset", {}, {})

    parts = data if isinstance(data, Mapping) else {"": data}
    for split, part in parts.items():
        require(not split or split_of(split), f"{table} has the split '{split}'; name them train, validation and test.")
        columns = _dataset_columns(part) if hasattr(type(part), "features") else _dataframe_columns(part)
        if split:
            columns["split"] = [split] * len(part)
        require(
            not table.columns or list(columns) == list(table.columns),
            f"The splits of {table} have different columns; make them agree.",
        )
        for header, values in columns.items():
            _extend_column(table, header, values)

    require(any(table.columns.values()), f"{table} has no rows; give it one for each picture.")
    if hasattr(data, "iloc"):
        return replace(table, index=data.index.tolist())
    return table


def _extend_column(table: InMemoryTable, header: str, values: Sequence[Any]) -> None:
    """Append values to a column as text, making up a name for each embedded picture."""
    cells = table.columns.setdefault(header, [])
    for value in values:
        if isinstance(value, EmbeddedPicture):
            name = f"{header} {len(cells) + 1}"
            table.embedded_pictures[name] = value
            cells.append(name)
        else:
            cells.append(_cell_text(value))


def _dataframe_columns(dataframe: Any) -> dict[str, Sequence[Any]]:
    """Return the values of a pandas or Polars DataFrame by column, with None for those that are missing."""
    is_pandas = hasattr(dataframe, "iloc")
    # A named index may hold the paths, so it becomes a column.
    if is_pandas and any(name and name not in dataframe.columns for name in dataframe.index.names):
        dataframe = dataframe.reset_index()

    headers = [str(name) for name in dataframe.columns]
    require(
        len(set(headers)) == len(headers),
        f"The DataFrame repeats a column among {short_list(headers, MAX_COLUMNS_SHOWN)}; rename one.",
    )
    return {str(name): _series_values(dataframe[name], is_pandas) for name in dataframe.columns}


def _series_values(series: Any, is_pandas: bool) -> list[Any]:
    """Return one column's values, with None for a missing one and an `EmbeddedPicture` for a picture."""
    raw_values = shorten_floats(series.to_list(), series.dtype)
    missing_mask = series.isna() if is_pandas else series.is_null()
    values: list[Any] = []
    for index, (value, is_null) in enumerate(zip(raw_values, missing_mask.to_list(), strict=True)):
        if is_null:
            values.append(None)
        elif _is_picture(value):
            values.append(EmbeddedPicture(raw_values, index))
        else:
            values.append(value)
    return values


def _dataset_columns(dataset: Any) -> dict[str, Sequence[Any]]:
    """Return a Dataset's values by column. Pictures stay in it undecoded, and class numbers become names."""
    dataset = dataset.with_format(None)
    columns: dict[str, Sequence[Any]] = {}
    for name, feature in dataset.features.items():
        one_column = dataset.select_columns([name])
        if type(feature).__name__ == "Image":
            undecoded = one_column.cast_column(name, type(feature)(decode=False))
            columns[name] = [EmbeddedPicture(undecoded, index, name) for index in range(len(dataset))]
            continue

        # A ClassLabel has the names itself, and a list of them has that ClassLabel as its `feature`.
        element_feature = getattr(feature, "feature", feature)
        classes = getattr(element_feature, "names", None)
        values = shorten_floats(one_column[:][name], getattr(element_feature, "dtype", None))
        columns[name] = [_class_names(value, classes) for value in values] if classes else values
    return columns


def _class_names(value: Any, classes: list[str]) -> list[str]:
    """Return the names of a class number, or of a list of them. None and negative numbers mean no label.

    Even one name comes as a list, because a name in a list is never split at a separator, or read as missing.
    """
    numbers = value if isinstance(value, list) else [value]
    return [classes[number] for number in numbers if number is not None and number >= 0]


def _is_picture(value: Any) -> bool:
    """Return whether a value is a picture: in Hugging Face's stored form, as bytes, as a PIL image, or as an array."""
    if isinstance(value, dict):
        return value.keys() == {"bytes", "path"}
    return isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) in (2, 3)


def _cell_text(value: Any) -> str:
    """Return a value as a file's cell would have it. A collection becomes a JSON list."""
    value = to_python(value)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list):
        return json.dumps(value, default=str)
    if is_missing(value):
        return ""
    return os.fspath(value) if isinstance(value, os.PathLike) else value_text(value)
