"""Pictures in memory: `(pictures, labels)`, or a map-style torch Dataset of `(picture, label)` pairs."""

import math
import os
import reprlib
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.datasets.sources.dataframes import as_frame, is_frame
from sightsmith.datasets.sources.folders.tree import input_files
from sightsmith.datasets.sources.listed import ListedPictures, with_rarest_label
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.tables.cells import positions_of_ones
from sightsmith.images.decoding import Deferred, PictureSource, kept
from sightsmith.support.console import track
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require

_FORMS = "give a path, a DataFrame, (pictures, labels), or a Dataset of (picture, label) pairs"
_fetching = threading.Lock()  # a Dataset need not be safe to use from several threads


@runtime_checkable
class Dataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


InMemory = tuple[Any, Any] | Dataset


@dataclass(frozen=True, eq=False)  # another list has other pictures at the same places
class Item(Deferred):
    index: int
    pairs: Any = field(repr=False)

    def load(self) -> bytes | Image.Image:
        with _fetching:
            return kept(self.pairs[self.index][0])


def from_memory(data: InMemory) -> ListedPictures:
    """Each picture is named by its position. A Dataset's `classes` name its label numbers."""
    pairs, sources, values = _pairs(data), list[Any](), []
    for index in track(range(len(pairs)), "Listing", len(pairs)):
        picture, label = _pair(pairs, index)
        if isinstance(picture, str | os.PathLike):
            sources.append(Example(os.fspath(picture), "", os.fspath(picture)))
        else:
            digest = content_digest(Example("", "", _decoded(picture, index)))  # type: ignore[arg-type]
            sources.append(Example(f"picture {index}", "", Item(index, pairs), digest=digest))
        values.append(label.tolist() if hasattr(label, "tolist") else label)
    require(sources, "There are no pictures in the data; give at least two of each class.")
    names = _class_names(data)
    labels = [{_name(v, names, index) for v in own} for index, own in enumerate(_label_lists(values))]
    examples = [replace(e, labels=tuple(sorted(own - {""}))) for e, own in zip(sources, labels, strict=True)]
    for index, value in enumerate(values):
        if isinstance(value, float) and value % 1 > 0:
            examples[index] = replace(examples[index], value=value)
    return ListedPictures("the data in memory", with_rarest_label(examples), {*map(len, labels)} != {1})


def input_pictures(inputs: Any) -> list[PictureSource]:
    """Pictures to predict or explain: files and folders, pictures in memory, or labelled data without its labels."""
    if is_frame(inputs):
        inputs = as_frame(inputs).pictures()
    elif isinstance(inputs, str | bytes | os.PathLike | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3):
        inputs = [inputs]
    elif _is_two_columns(inputs) and all(map(_is_list, inputs)) and getattr(inputs[1], "ndim", 1) == 1:
        inputs = inputs[0]
    elif hasattr(inputs, "iloc"):  # a pandas column is indexed by label, not by position
        inputs = list(inputs)
    pictures: list[PictureSource] = []
    for index, item in enumerate(map(inputs.__getitem__, range(len(inputs))) if _is_list(inputs) else inputs):
        if isinstance(item, str | os.PathLike):
            pictures += input_files(item)
        else:
            pictures.append(Item(index, inputs) if isinstance(item, tuple) else item)
    require(pictures, "There are no files to read; give pictures, or folders that hold some.")
    return pictures


def _is_list(value: Any) -> bool:
    return isinstance(value, Dataset) and not isinstance(value, str | bytes | dict)


def _is_two_columns(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2


def _pairs(data: Any) -> Any:
    if not _is_two_columns(data):
        require(_is_list(data), f"The data is a {type(data).__name__}; {_FORMS}.")
        return data
    require(
        all(isinstance(c, Iterable) and not isinstance(c, str) for c in data), f"That is no pair of lists; {_FORMS}."
    )
    pictures, labels = map(list, data)
    require(
        len(pictures) == len(labels), f"There are {len(pictures)} pictures and {len(labels)} labels; give one each."
    )
    return list(zip(pictures, labels, strict=True))


def _pair(pairs: Any, index: int) -> Sequence[Any]:
    pair = pairs[index]
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    require(is_pair, f"Item {index} of the data (of type {type(pair).__name__}) has no label with it; {_FORMS}.")
    return pair


def _decoded(picture: Any, index: int) -> bytes | Image.Image:
    try:
        return kept(picture)
    except UnreadablePicture as error:
        raise SightsmithError(
            f"Cannot read picture {index} ({error}); give pictures as they are, without normalising them."
        ) from None


def _class_names(data: Any) -> Sequence[str] | None:
    """Looks through torch's Subset and ConcatDataset."""
    if hasattr(data, "datasets"):
        first, *others = map(_class_names, data.datasets)
        require(
            all(names == first for names in others), "The joined Datasets differ in their classes; make them agree."
        )
        return first
    if hasattr(data, "classes"):  # a transform of the labels may have renumbered them
        return None if getattr(data, "target_transform", None) else list(map(str, data.classes))
    return _class_names(data.dataset) if hasattr(data, "dataset") else None


def _label_lists(values: list[Any]) -> list[list[Any]]:
    lists = [list(value) if isinstance(value, list | tuple | set | frozenset) else [value] for value in values]
    return lists if any(isinstance(value, set) for value in values) else positions_of_ones(lists)


def _name(value: Any, names: Sequence[str] | None, index: int) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return nfc(value.strip())
    if value is None or (isinstance(value, float) and math.isnan(value)) or (names and value == -1):
        return ""
    if isinstance(value, float) and value % 1 > 0:
        return repr(value)
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    require(whole, f"The label of picture {index} is {reprlib.repr(value)}; give a name or a number.")
    if names is None:
        return str(value if isinstance(value, bool) else int(value))
    require(0 <= value < len(names), f"Picture {index} has class {value}, but the Dataset names {len(names)}; mend it.")
    return nfc(names[int(value)])
