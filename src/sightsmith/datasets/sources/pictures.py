"""`Pictures`, the one interface to a set of labelled pictures, and `ListedPictures`, its usual implementation.

Folders, tables and pictures in memory all become a `ListedPictures`, which holds a list of examples. Shards may be too
large to list, so they implement the interface as a stream. The two classes here refer to each other, because any set of
pictures can be converted to a list.
"""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import ClassVar, NamedTuple, Self

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import check_examples
from sightsmith.datasets.reader import LEVELS_SAMPLE_SIZE, Reader, find_dataset_levels
from sightsmith.datasets.splitting import choose_validation_examples, collect_groups, divide_into_folds
from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import upright_size
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture, join_with_and

_TYPICAL_SIZE_SAMPLE = 101  # The typical size is the median of this many pictures.


class ProcessShare(NamedTuple):
    """The part of the pictures that one process reads, given by its rank and the number of processes."""

    rank: int = 0
    world_size: int = 1


SINGLE_PROCESS = ProcessShare()  # A single process reads all of the pictures.


class Pictures(ABC):
    """A set of labelled pictures. The methods that filter or divide it return new sets, and leave it as it is."""

    # The folder or file that the pictures came from, or a description of pictures that have neither.
    root: Path | str
    # Whether a picture can have any number of labels.
    multi_label: bool = False
    # Whether the pictures are a list already, so that converting them costs nothing. Others are read as a stream.
    random_access: ClassVar[bool]

    def __len__(self) -> int:
        return self.counts().total()

    @property
    def display_name(self) -> str:
        """A short name for the data, for messages and reports."""
        return self.root.name if isinstance(self.root, Path) else self.root

    @property
    def source_paths(self) -> list[Path]:
        """The folders and files that the pictures were listed from. Pictures in memory have none."""
        return [self.root] if isinstance(self.root, Path) else []

    @property
    def folder(self) -> Path | None:
        """The folder that the examples' names are relative to, or None if the pictures did not come from one."""
        if not isinstance(self.root, Path):
            return None
        folder = self.root.parent if self.root.is_file() else self.root
        return folder.resolve()

    @property
    def needs_grouping(self) -> bool:
        """Whether some pictures may belong together, and the set is small enough to be listed to find out."""
        return True

    @abstractmethod
    def counts(self) -> Counter[str]:
        """Count the pictures by `Example.label`, so that a picture with several labels counts once."""

    def class_counts(self) -> Counter[str]:
        """Count the pictures that have each label, so that a picture with several labels counts for each."""
        return self.counts()

    @abstractmethod
    def as_listed(self) -> "ListedPictures":
        """Return the same pictures as a list, which can be indexed, divided into folds and searched for copies."""

    @abstractmethod
    def in_order(self, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        """Iterate over one process's examples in a fixed order. Together, the processes get each exactly once."""

    @abstractmethod
    def shuffled(self, seed: str, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        """Iterate over one process's examples in random order.

        Each process gets at least an equal share, rounded down, and no example goes to two.
        """

    @abstractmethod
    def keep_readable(self, reader: Reader) -> Self:
        """Return the pictures that can be read, and report the others to `reader`."""

    @abstractmethod
    def split(self, seed: int) -> tuple[Self, Self]:
        """Return a training and a validation set, stratified by class."""

    @abstractmethod
    def select_classes(self, classes: Collection[str]) -> Self:
        """Return the pictures of these classes."""

    @abstractmethod
    def to_record(self) -> object:
        """Return what a run saves in split.json to say which pictures these were."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of the checked pictures and their labels. Moving the data does not change it."""

    def sample(self, max_count: int, seed: int) -> tuple[int, Iterator[Example]]:
        """Return the size of a stratified random sample, and an iterator over it.

        Every class is in the sample, even where that takes it beyond `max_count`.
        """
        counts = self.counts()
        fraction = min(1.0, max_count / counts.total())
        quotas = Counter({label: max(1, int(count * fraction)) for label, count in counts.items()})
        size = quotas.total()
        examples = _take_quotas(self.shuffled(f"{seed} features"), quotas)
        # Stopping at the known size spares reading the rest of a stream.
        return size, islice(examples, size)

    def sizes(self, max_count: int, max_pixels: int) -> list[tuple[int, int]]:
        """Return the heights and widths of a random sample, from their headers, sorted by the longer side.

        If no picture can be read, the one size is (1, 1).
        """
        sizes = []
        for example in self.shuffled("size"):
            with suppress(UnreadablePicture):  # Such files are reported when the pictures are checked.
                sizes.append(upright_size(example.source, max_pixels))
            if len(sizes) == max_count:
                break
        return sorted(sizes, key=max) or [(1, 1)]

    def typical_size(self, max_pixels: int) -> tuple[int, int]:
        """Return the height and width of the median picture of a sample."""
        sizes = self.sizes(_TYPICAL_SIZE_SAMPLE, max_pixels)
        return sizes[len(sizes) // 2]

    def levels(self, max_pixels: int) -> Levels | None:
        """Return the range of values that the pictures use if they have more than 8 bits, and otherwise None."""
        if self.random_access:
            return find_dataset_levels(self.as_listed().examples, max_pixels)
        sample = list(islice(self.shuffled("size"), LEVELS_SAMPLE_SIZE))
        return find_dataset_levels(sample, max_pixels)


@dataclass(frozen=True)
class ListedPictures(Pictures):
    """Pictures that are held as a list of examples: files in folders or tables, and pictures in memory."""

    root: Path | str
    examples: list[Example]
    multi_label: bool = False
    digest: str = ""  # The fingerprint, which is set when the pictures are checked.
    random_access = True

    def __len__(self) -> int:
        return len(self.examples)

    def counts(self) -> Counter[str]:
        return Counter(example.label for example in self.examples)

    def class_counts(self) -> Counter[str]:
        return Counter(label for example in self.examples for label in example.all_labels)

    def as_listed(self) -> Self:
        return self

    def in_order(self, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        return iter(self.examples[share.rank :: share.world_size])

    def shuffled(self, seed: str, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        """Iterate over one process's examples in random order.

        The processes take examples in turn, so a training step sees the same pictures however many processes share it.
        """
        examples = Random(seed).sample(self.examples, len(self.examples))
        return iter(examples[share.rank :: share.world_size])

    def keep_readable(self, reader: Reader) -> Self:
        """Return the pictures that can be read, with their digests and thumbnails. Report the others to `reader`."""
        readable_examples = []
        digest = hashlib.sha256()
        for example, error in track(check_examples(self.examples, reader), "Reading", len(self.examples)):
            if error:
                reader.skip(example, error)
            else:
                readable_examples.append(example)
                digest.update(_fingerprint_bytes(example))
        return replace(self, examples=readable_examples, digest=digest.hexdigest())

    def split(self, seed: int, earlier_sides: Mapping[Example, str] | None = None) -> tuple[Self, Self]:
        """Return a training and a validation set, stratified by class and made of whole groups.

        `earlier_sides` gives "train" or "val" for pictures that are to stay on the side that an earlier run gave them.
        """
        return self.partition(choose_validation_examples(collect_groups(self.examples), seed, earlier_sides))

    def fold(self, number: int, fold_count: int, seed: int) -> tuple[Self, Self]:
        """Return the training and the validation set for one fold of a cross-validation, counted from 0."""
        folds = divide_into_folds(collect_groups(self.examples), fold_count, seed)
        return self.partition(set(folds[number]))

    def subsample(self, fraction: float, seed: int) -> Self:
        """Return a random fraction of each class, and at least one picture. A smaller fraction lies within a larger."""
        quotas = Counter({label: max(1, round(fraction * count)) for label, count in self.counts().items()})
        selection = set(_take_quotas(self.shuffled(f"{seed} part"), quotas))
        _, subset = self.partition(selection)
        return subset

    def partition(self, selection: set[Example]) -> tuple[Self, Self]:
        """Return the pictures that are outside `selection` and those that are in it, both in their present order."""
        outside = [example for example in self.examples if example not in selection]
        inside = [example for example in self.examples if example in selection]
        return replace(self, examples=outside), replace(self, examples=inside)

    def select_classes(self, classes: Collection[str]) -> Self:
        """Return the pictures of these classes. Where pictures can have several labels, all of them stay."""
        examples = [example for example in self.examples if self.multi_label or example.label in classes]
        return replace(self, examples=examples)

    def to_record(self) -> object:
        return [example.name for example in self.examples]

    def fingerprint(self) -> str:
        return self.digest


@dataclass(frozen=True, kw_only=True)
class JoinedPictures(ListedPictures):
    """The pictures of one split that several sources have given. `root` names those sources, for messages."""

    roots: tuple[Path | str, ...]  # The root of each source's part.
    shared_folder: Path | None  # The nearest folder above all the sources, if there is one.

    @property
    def display_name(self) -> str:
        names = []
        for root in self.roots:
            if isinstance(root, Path):
                names.append(path_below(root.resolve(), self.shared_folder) or root.resolve().name)
            else:
                names.append(root)
        return join_with_and(names)

    @property
    def source_paths(self) -> list[Path]:
        return [root for root in self.roots if isinstance(root, Path)]

    @property
    def folder(self) -> Path | None:
        return self.shared_folder


def path_below(path: Path, folder: Path | None) -> str:
    """Return a path from a folder with forward slashes, which is "" for the folder itself, or else the whole path."""
    if folder is None or folder == folder.parent or not path.is_relative_to(folder):
        return path.as_posix()
    return "/".join(path.relative_to(folder).parts)


def with_rarest_label(examples: list[Example]) -> list[Example]:
    """Return the examples with each one's `label` set to the rarest of its `labels`, by which it is stratified."""
    counts = Counter(label for example in examples for label in example.labels)
    return [
        replace(example, label=min(example.labels, key=lambda label: counts[label], default="")) for example in examples
    ]


def _take_quotas(examples: Iterator[Example], quotas: Counter[str]) -> Iterator[Example]:
    """Yield the first examples of each class, up to that class's quota."""
    counts = Counter[str]()
    for example in examples:
        if counts[example.label] < quotas[example.label]:
            counts[example.label] += 1
            yield example


def _fingerprint_bytes(example: Example) -> bytes:
    """Return what a checked example adds to the fingerprint of its data set."""
    data = ascii(example.name_in_source or example.name).encode() + example.digest
    if example.labels:
        data += ascii((example.labels, example.group)).encode()
    if example.value is not None:
        data += ascii((example.value, example.group)).encode()
    return data
