"""Pictures in memory: `(pictures, labels)`, or a map-style torch Dataset of `(picture, label)` pairs."""

import os
import reprlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.datasets.sources.dataframes import as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.folders.tree import input_files
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures, with_rarest_label
from sightsmith.datasets.sources.python_values import has_fraction, is_missing, shorten_floats, to_python, value_text
from sightsmith.datasets.sources.tables.cells import decode_multi_hot
from sightsmith.images.decoding import Deferred, PictureSource, convert_in_memory_picture
from sightsmith.support.console import track, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require, short_list

_ADVICE = "give a path, a DataFrame, (pictures, labels), or a Dataset of (picture, label) pairs"
_dataset_lock = threading.Lock()  # A user's Dataset may not be safe to use from several threads.


@runtime_checkable
class Dataset(Protocol):
    """Anything that has a length and can be indexed, as a map-style torch Dataset or a list can."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


InMemoryData = tuple[Any, Any] | Dataset  # The tuple is (pictures, labels).


# These are compared by identity, because two datasets have different pictures at the same index.
@dataclass(frozen=True, eq=False)
class DatasetPicture(Deferred):
    """The picture of one `(picture, label)` pair, which is fetched from its dataset whenever it is needed."""

    index: int
    pairs: Any = field(repr=False)

    def load(self) -> bytes | Image.Image:
        with _dataset_lock:
            return convert_in_memory_picture(self.pairs[self.index][0])


def read_in_memory_data(data: InMemoryData) -> ListedPictures:
    """List the labelled pictures of data in memory.

    A picture is named by its path, or by its index if it has none. If a Dataset has a `classes` attribute, labels that
    are numbers are looked up in it.
    """
    pairs = _as_pairs(data)
    examples = []
    targets = []  # each picture's label or labels, as the user wrote them
    for index in track(range(len(pairs)), "Listing", len(pairs)):
        picture, target = _pair_at(pairs, index)
        examples.append(_unlabelled_example(picture, pairs, index))
        targets.append(None if is_missing(target) else to_python(target))
    require(examples, "There are no pictures in the data; give at least two of each class.")

    class_names = _class_names(data)
    is_multi_label = False
    for index, values in enumerate(_as_label_lists(targets)):
        labels = {_label_text(value, class_names, index) for value in values}
        is_multi_label |= len(labels) != 1
        number = targets[index] if has_fraction(targets[index]) else None
        examples[index] = replace(examples[index], labels=tuple(sorted(labels - {""})), value=number)
    if not is_multi_label:
        _warn_of_missing_labels(examples)
    return ListedPictures("the data in memory", with_rarest_label(examples), is_multi_label)


def _warn_of_missing_labels(examples: list[Example]) -> None:
    """Warn of the pictures that have no label, unless none has one."""
    indices = [index for index, example in enumerate(examples) if not example.labels]
    if 0 < len(indices) < len(examples):
        warn(f"The data in memory has no label for the pictures {short_list(indices)}, so they are left out.")


def list_input_pictures(inputs: Any) -> list[PictureSource]:
    """List the pictures to predict or explain.

    `inputs` may be files and folders, pictures in memory, or labelled data, whose labels are ignored.
    """
    pictures: list[PictureSource] = []
    for item in each_input(inputs):
        pictures += input_files(item) if isinstance(item, str | os.PathLike) else [item]
    require(pictures, "There are no files to read; give pictures, or folders that hold some.")
    return pictures


def each_input(inputs: Any) -> Iterator[Any]:
    """Yield each path or picture in any form of input, without its label."""
    collection = _as_collection(inputs)
    items = collection
    if _is_indexable(collection):
        # Plain iteration ends only at an IndexError, which a Dataset may never raise.
        items = (collection[index] for index in range(len(collection)))
    require(isinstance(items, Iterable), f"Give a picture or a list of pictures, not a {type(inputs).__name__}.")

    for index, item in enumerate(items):
        if not isinstance(item, tuple):
            yield item
        elif _is_indexable(collection):  # This is a (picture, label) pair, which is fetched again when it is needed.
            yield DatasetPicture(index, collection)
        else:
            yield item[0]


def _as_collection(inputs: Any) -> Any:
    """Return any form of input as a collection of paths, pictures or `(picture, label)` pairs."""
    if is_in_memory_table(inputs):
        return as_in_memory_table(inputs).pictures()
    is_one_array = getattr(inputs, "ndim", 0) in (2, 3)  # An array of four dimensions is a batch.
    if is_one_array or isinstance(inputs, str | bytes | os.PathLike | Image.Image):
        return [inputs]
    if _is_tuple_of_two(inputs) and all(map(_is_indexable, inputs)):
        pictures, labels = inputs
        if getattr(labels, "ndim", 1) == 1:  # Otherwise, the tuple is taken for two pictures.
            return pictures
    if hasattr(inputs, "iloc"):  # A pandas column is indexed by its row labels, and not by position.
        return list(inputs)
    return inputs


def _is_indexable(value: Any) -> bool:
    """Return whether a value is a collection whose items are fetched by their index."""
    return isinstance(value, Dataset) and not isinstance(value, str | bytes | dict)


def _is_tuple_of_two(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2


def _as_pairs(data: Any) -> Any:
    """Return data in memory as a collection of `(picture, label)` pairs. A Dataset is returned as it is."""
    if not _is_tuple_of_two(data):
        require(_is_indexable(data), f"The data is a {type(data).__name__}; {_ADVICE}.")
        return data

    are_lists = all(isinstance(part, Iterable) and not isinstance(part, str) for part in data)
    require(are_lists, f"That is not a pair of lists; {_ADVICE}.")
    pictures, labels = map(list, data)
    labels = shorten_floats(labels, getattr(data[1], "dtype", None))  # A column yields floats without their type.
    require(
        len(pictures) == len(labels), f"There are {len(pictures)} pictures and {len(labels)} labels; give one each."
    )
    return list(zip(pictures, labels, strict=True))


def _pair_at(pairs: Any, index: int) -> Sequence[Any]:
    """Return the `(picture, label)` pair at an index, and refuse an item of any other form."""
    pair = pairs[index]
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    require(is_pair, f"Item {index} of the data (of type {type(pair).__name__}) has no label with it; {_ADVICE}.")
    return pair


def _unlabelled_example(picture: Any, pairs: Any, index: int) -> Example:
    """Return the example for the picture of `pairs[index]`. It holds the picture's digest, but not its pixels."""
    if isinstance(picture, str | os.PathLike):
        path = os.fspath(picture)
        return Example(path, "", path)

    try:
        content = convert_in_memory_picture(picture)
    except UnreadablePicture as error:
        raise SightsmithError(
            f"Cannot read picture {index} ({error}); give pictures as they are, without normalising them."
        ) from None
    digest = content_digest(Example("", "", content))  # type: ignore[arg-type]
    return Example(f"picture {index}", "", DatasetPicture(index, pairs), digest=digest)


def _class_names(data: Any) -> Sequence[str] | None:
    """Return the names of a Dataset's class numbers, or None. torch's Subset and ConcatDataset are looked into."""
    if hasattr(data, "datasets"):
        first, *others = map(_class_names, data.datasets)
        require(
            all(names == first for names in others), "The joined Datasets differ in their classes; make them agree."
        )
        return first
    if hasattr(data, "classes"):
        if getattr(data, "target_transform", None):  # The transform may have renumbered the classes.
            return None
        return list(map(str, data.classes))
    if hasattr(data, "dataset"):
        return _class_names(data.dataset)
    return None


def _as_label_lists(targets: list[Any]) -> list[list[Any]]:
    """Return a list of labels for each picture. One-hot and multi-hot vectors become lists of class numbers."""
    lists = [list(target) if isinstance(target, list | set | frozenset) else [target] for target in targets]
    if any(isinstance(target, set) for target in targets):  # A set has no order, so {0, 1} cannot be a vector.
        return lists
    given = {index: labels for index, labels in enumerate(lists) if not any(map(is_missing, labels))}
    decoded = dict(zip(given, decode_multi_hot(list(given.values())), strict=True))
    return [decoded.get(index, labels) for index, labels in enumerate(lists)]


def _label_text(value: Any, class_names: Sequence[str] | None, index: int) -> str:
    """Return one label of the picture at `index` as text, or "" if the value stands for no label."""
    value = to_python(value)
    if is_missing(value) or (class_names and value == -1):
        return ""
    if isinstance(value, str) or has_fraction(value):
        return nfc(value_text(value))

    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    require(is_whole, f"The label of picture {index} is {reprlib.repr(value)}; give a name or a number.")
    if class_names is None:
        return str(value if isinstance(value, bool) else int(value))
    require(
        0 <= value < len(class_names),
        f"Picture {index} has class {value}, but the Dataset names {len(class_names)}; mend it.",
    )
    return nfc(class_names[int(value)])
