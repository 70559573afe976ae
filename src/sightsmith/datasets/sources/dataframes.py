"""Tables in memory: pandas and Polars DataFrames, and Hugging Face Datasets. None of those packages is imported."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import split_of
from sightsmith.datasets.sources.tables.headers import titled
from sightsmith.datasets.sources.tables.sheets import Row
from sightsmith.images.decoding import Deferred, PictureSource, kept
from sightsmith.support.errors import require, some


@dataclass(frozen=True, eq=False)
class Cell(Deferred):
    """A picture that a table holds itself."""

    rows: Any = field(repr=False)
    number: int
    column: str | None = None  # where `rows` gives whole rows

    def load(self) -> bytes | Image.Image:
        value = self.rows[self.number] if self.column is None else self.rows[self.number][self.column]
        if isinstance(value, dict):  # as Hugging Face stores a picture
            return value["bytes"] or Path(value["path"]).read_bytes()
        return value if isinstance(value, bytes) else kept(value)


@dataclass(frozen=True, eq=False)
class Frame:
    """Each column's cells as a file would have them. A column of pictures has made-up names, which `held` knows."""

    title: str
    columns: dict[str, list[str]] = field(repr=False)
    held: dict[str, Cell] = field(repr=False)

    def __str__(self) -> str:
        return self.title

    def rows(self) -> list[Row]:
        """The header is row 0."""
        return list(enumerate(map(list, [self.columns, *zip(*self.columns.values(), strict=True)])))

    def with_own_pictures(self, options: DataOptions) -> DataOptions:
        """A column that holds pictures goes before one that only names them."""
        own = [title for title, cells in self.columns.items() if any(cell in self.held for cell in cells)]
        return replace(options, path_column=own[0]) if len(own) == 1 and not options.path_column else options

    def pictures(self) -> list[PictureSource]:
        """In the order of the rows, for a command that needs no labels."""
        titles = list(self.columns)
        places = [0] if len(titles) == 1 else titled("path", titles, self.with_own_pictures(DataOptions()).path_column)
        require(len(places) == 1, f"It is unclear which column of {self} has the pictures; give that column alone.")
        cells = self.columns[titles[places[0]]]
        missing = [number for number, cell in enumerate(cells, 1) if not cell]
        require(not missing, f"{self} has no picture in the rows {some(missing)}; fill them in, or drop them.")
        return [self.held.get(cell, cell) for cell in cells]


def is_frame(data: object) -> bool:
    if isinstance(data, Mapping):  # a DatasetDict
        return bool(data) and all(map(is_frame, data.values()))
    traits = ("columns", "to_numpy"), ("columns", "collect"), ("column_names", "features")
    return isinstance(data, Frame) or any(all(hasattr(type(data), name) for name in names) for names in traits)


def as_frame(data: Any) -> Frame:
    if isinstance(data, Frame):
        return data
    require(
        hasattr(data, "__len__"), f"A {type(data).__name__} cannot be read row by row; collect it, or do not stream it."
    )
    parts = data if isinstance(data, Mapping) else {"": data}
    title = "the DataFrame" if hasattr(type(data), "to_numpy") else "the Dataset"
    frame = Frame(title, {}, {})
    for split, part in parts.items():
        require(not split or split_of(split), f"{title} has the split '{split}'; name them train, validation and test.")
        own = _dataset_columns(part) if hasattr(type(part), "features") else _frame_columns(part)
        own |= {"split": [split] * len(part)} if split else {}
        require(
            list(own) == list(frame.columns or own), f"The splits of {title} have different columns; make them agree."
        )
        for name, values in own.items():
            cells = frame.columns.setdefault(name, [])
            for value in values:
                if isinstance(value, Cell):
                    frame.held[key := f"{name} {len(cells) + 1}"] = value
                cells.append(key if isinstance(value, Cell) else _text(value))
    require(any(frame.columns.values()), f"{title} has no rows; give it one for each picture.")
    return frame


def _frame_columns(frame: Any) -> dict[str, Sequence[Any]]:
    if pandas := hasattr(frame, "iloc"):  # whose index may be the paths
        frame = frame.reset_index() if any(n and n not in frame.columns for n in frame.index.names) else frame
    titles = list(map(str, frame.columns))
    require(len(set(titles)) == len(titles), f"The DataFrame repeats a column among {some(titles, 12)}; rename one.")
    columns: dict[str, Sequence[Any]] = {}
    for title, name in zip(titles, frame.columns, strict=True):
        values, missing = frame[name].to_list(), (frame[name].isna() if pandas else frame[name].is_null()).to_list()
        columns[title] = [
            None if empty else Cell(values, number) if _is_picture(value) else value
            for number, (value, empty) in enumerate(zip(values, missing, strict=True))
        ]
    return columns


def _dataset_columns(dataset: Any) -> dict[str, Sequence[Any]]:
    """Pictures stay in the Dataset, as their files' bytes. Class numbers become their names."""
    dataset, columns = dataset.with_format(None), dict[str, Sequence[Any]]()
    for name, feature in dataset.features.items():
        alone = dataset.select_columns([name])
        if type(feature).__name__ == "Image":
            stored = alone.cast_column(name, type(feature)(decode=False))
            columns[name] = [Cell(stored, number, name) for number in range(len(dataset))]
        else:
            classes = getattr(getattr(feature, "feature", feature), "names", None)
            columns[name] = [_named(value, classes) if classes else value for value in alone[:][name]]
    return columns


def _named(value: Any, classes: list[str]) -> Any:
    """As a list, in which no name is taken for a mark or divided."""
    numbers = value if isinstance(value, list) else [value]
    return [classes[number] for number in numbers if number is not None and number >= 0]


def _is_picture(value: Any) -> bool:
    stored = isinstance(value, dict) and value.keys() == {"bytes", "path"}
    return stored or isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) in (2, 3)


def _text(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return json.dumps(sorted(value, key=str) if isinstance(value, set | frozenset) else value, default=str)
    if value is None or value != value:
        return ""
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value).strip()
