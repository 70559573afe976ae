"""Listing what `predict` is given: files, folders, tables, and pictures in memory. Nothing is decoded."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from sightsmith.datasets.finding import list_all_pictures
from sightsmith.datasets.options import DataOptions, capture_from_path
from sightsmith.datasets.sources.dataframes import as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.folders.tree import input_files
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.datasets.sources.memory import Dataset, each_input
from sightsmith.datasets.sources.python_values import is_missing
from sightsmith.datasets.sources.shards.reading import is_packed_file
from sightsmith.datasets.sources.tables.parsing import is_table
from sightsmith.datasets.sources.tables.picture_list import list_in_memory_table, list_table_file
from sightsmith.images.decoding import PictureSource
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.options import OfferOnly

Inputs = PictureSource | Iterable[PictureSource] | Dataset
# Those of the options for reading data that say where the pictures are, and which belong together.
InputOptions = Annotated[DataOptions, OfferOnly("group_from pictures path_column group_column")]


def read_inputs(inputs: Any, options: DataOptions = DataOptions()) -> Iterator[InputPicture]:
    """Yield each picture and video of the inputs, in order. An iterator is read no further than is needed."""
    index = inputs.index if hasattr(inputs, "iloc") else None
    if is_in_memory_table(inputs):
        for picture in list_in_memory_table(as_in_memory_table(inputs), options):
            yield replace(picture, index=index)
        return

    is_alone = isinstance(inputs, str | os.PathLike) or (isinstance(inputs, list) and len(inputs) == 1)
    has_table = False
    has_pictures = False
    position = -1
    for position, item in enumerate(each_input(inputs)):
        if isinstance(item, str | os.PathLike) and item != "":
            has_table |= is_table(Path(item)) or _is_packed(Path(item))
            pictures = _list_path(item, options) if is_alone else _list_path_or_error(item, options)
        elif isinstance(item, str) or (index is not None and not hasattr(item, "shape") and is_missing(item)):
            pictures = [InputPicture("", None, error="the path is empty")]
        else:
            pictures = [InputPicture(item, None)]
        has_pictures |= bool(pictures)
        for picture in pictures:
            yield replace(picture, index=index, position=position)

    require(has_pictures or position < 0, "There are no files to read; give pictures, or folders that hold some.")
    names_column = options.path_column or options.group_column not in (None, "none")
    require(
        has_table or not (names_column or options.pictures),
        "No input is a table, so --pictures and the flags for columns would do nothing; leave them out.",
    )


def _is_packed(path: Path) -> bool:
    """Tell whether a path is that of a Parquet file or a shard."""
    return is_packed_file(path.name) and path.is_file()


def _list_path_or_error(given: str | os.PathLike, options: DataOptions) -> list[InputPicture]:
    """Return the pictures that a path stands for. A stray file that is no table of pictures becomes one error."""
    try:
        return _list_path(given, options)
    except SightsmithError as error:
        if not is_table(Path(given)):
            raise
        return [InputPicture(given, os.fspath(given), error=str(error))]


def _list_path(given: str | os.PathLike, options: DataOptions) -> list[InputPicture]:
    """Return the pictures that a path stands for: those of a table or a folder, or the one file."""
    path = Path(given)
    if is_table(path):
        return list_table_file(path, options)
    if _is_packed(path):
        examples = list_all_pictures(path, options)
        return [InputPicture(example.source, str(example), example.group or example.subject) for example in examples]

    pictures = []
    for file in input_files(given):
        # As in training, --group-from reads a picture's path within the folder.
        name = path if file is given else Path(file).relative_to(path)
        group = capture_from_path(options.group_from, name.as_posix()) if options.group_from else ""
        pictures.append(InputPicture(file, os.fspath(file), group))
    return pictures
