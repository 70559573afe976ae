"""A set of pictures in WebDataset shards, which is read as a stream.

Memory holds only a shuffle buffer, and the number of pictures of each class in each shard. There is no list of the
pictures, so a subset such as the validation split is a rule: for each class, a `Selection` says which of its pictures
are in the subset, by their order in the stream. The counts then tell how many pictures each shard gives, without
opening it.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple, Self, cast

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import SINGLE_PROCESS, ListedPictures, Pictures, ProcessShare
from sightsmith.datasets.sources.shards.tars import read_shard_samples
from sightsmith.datasets.splitting import validation_counts
from sightsmith.support import schema
from sightsmith.support.console import track
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import read_json, read_text
from sightsmith.support.parallel import ordered_map

INDEX_FILE = "shards.json"  # `pack` writes the classes and each shard's counts here.
CLASSES_FILE = "classes.txt"  # Shards from other tools may name their classes here, one on each line.
MAX_LISTED_PICTURES = 200_000  # Shards from other tools are searched for copies if they hold no more than this.
SHUFFLE_BUFFER_PICTURES = 10_000
SHUFFLE_BUFFER_BYTES = 256 * 2**20
_CHECK_CHUNK = 8  # the number of pictures that a worker checks at a time


@dataclass(frozen=True)
class Shard:
    """What is known of one shard without opening it. The index file stores one of these for each."""

    name: str  # its path from the folder of the shards
    size: int  # in bytes
    digest: str  # a hash of its content; "" until its pictures have been checked
    counts: dict[str, int]  # the number of pictures in each class
    unreadable: list[int] = field(default_factory=list)  # the positions of bad pictures among its labelled samples


@dataclass(frozen=True)
class Selection:
    """A rule that selects `held` of the `total` pictures of one class, evenly spaced through the stream."""

    held: int
    total: int
    offset: int  # a number below `total` that shifts which pictures are selected
    inverted: bool = False  # whether to select all the other pictures instead

    def count_among_first(self, count: int) -> int:
        """Return how many of the class's first `count` pictures are selected."""
        held_count = (count * self.held + self.offset) // self.total
        return count - held_count if self.inverted else held_count


_SELECT_ALL = Selection(held=1, total=1, offset=0)


class _ShardInStream(NamedTuple):
    """A shard, with what is needed to read its selected pictures without reading the shards before it."""

    shard: Shard
    earlier_counts: dict[str, int]  # for each of its classes, the number of pictures in the shards before it
    selected_count: int


@dataclass(frozen=True)
class ShardPictures(Pictures):
    """The labelled pictures in some shards, or a subset of them. `Pictures` describes the public methods."""

    root: Path
    shards: list[Shard]
    classes: list[str] | None  # the names of the class numbers in the .cls members, if they are known
    selections: dict[str, Selection] | None = None  # by class; None selects every picture
    options: DataOptions = DataOptions()
    group_count: int | None = None  # how many groups of several pictures `pack` found; None if that is unknown
    random_access = False

    @property
    def needs_grouping(self) -> bool:
        """Whether to look for groups: if `pack` found some, or if it never looked and the pictures can be listed."""
        if self.group_count is None:
            return len(self) <= MAX_LISTED_PICTURES
        return self.group_count > 0

    @classmethod
    def from_files(cls, files: list[Path], data_folder: Path, options: DataOptions, layout: Layout) -> Self:
        """Return the pictures in these shards.

        The counts in the index that `pack` wrote are trusted. Other shards are read through once, to count them.
        """
        root = Path(os.path.commonpath([file.parent for file in files]))
        indexed_shards, group_count = _read_index(root)
        if len(indexed_shards) != len(files):  # The index describes another set of shards, so its count is wrong.
            group_count = None
        classes = cls.read_class_names(root, data_folder)

        shards = []
        for file in track(files, "Counting", len(files)):
            name = file.relative_to(root).as_posix()
            size = file.stat().st_size
            shard = indexed_shards.get(name)
            require(
                shard is None or shard.size == size,
                f"{file} has changed since it was packed; restore it, or pack the data again.",
            )
            if shard is None or options.ignore:  # The index also counts the samples that --ignore leaves out.
                ignored = Layout()  # Only the globs are kept from it, since the samples may be too many to list.
                samples = read_shard_samples(file, classes, options, layout=ignored)
                counts = Counter(example.label for example in samples)
                layout.matched_globs |= ignored.matched_globs
                layout.unlabelled_in_shards += counts.pop("", 0)
                shard = Shard(name, size, "", counts)
            shards.append(shard)
        return cls(root, shards, classes, options=options, group_count=group_count)

    @staticmethod
    def read_class_names(*folders: Path) -> list[str] | None:
        """Return the class names from the first of these folders that has an index or a list of classes, or None."""
        for folder in folders:
            if (folder / INDEX_FILE).is_file():
                classes = read_json(folder / INDEX_FILE)["classes"]
                if classes:
                    return classes
            if (folder / CLASSES_FILE).is_file():
                lines = read_text(folder / CLASSES_FILE).strip().splitlines()
                return [nfc(line.strip()) for line in lines]
        return None

    def as_listed(self) -> ListedPictures:
        """Read through the shards, and return a list of examples that load their pictures when needed."""
        examples: list[Example] = []
        for entry in self._stream():
            examples += islice(self._read_selected(entry, deferred=True), entry.selected_count)
        return ListedPictures(self.root, examples)

    def counts(self) -> Counter[str]:
        """Return the number of selected pictures in each class that has any."""
        totals = sum((Counter(shard.counts) for shard in self.shards), Counter[str]())
        selected = {label: self._count_selected(label, total) for label, total in totals.items()}
        return Counter({label: count for label, count in selected.items() if count > 0})

    def in_order(self, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        return self._read_share(self._stream(), share)

    def shuffled(self, seed: str, share: ProcessShare = SINGLE_PROCESS) -> Iterator[Example]:
        """Shuffle the order of the shards, alike in all processes, and then this process's pictures in a buffer."""
        stream = self._stream()
        Random(seed).shuffle(stream)
        return _buffered_shuffle(self._read_share(stream, share), Random(f"{seed} {share.rank}"))

    def keep_readable(self, reader: Reader) -> Self:
        """Return the readable pictures. Only shards that have no digest yet are read, since `pack` checked the rest."""
        shards = track(self.shards, "Reading", len(self.shards))
        return replace(self, shards=[shard if shard.digest else self._check_shard(shard, reader) for shard in shards])

    def split(self, seed: int) -> tuple[Self, Self]:
        """Return the training and the validation pictures. The seed gives each class's `Selection` its offset."""
        counts = self.counts()
        validation = {}
        for label, held_count in validation_counts(counts).items():
            offset = Random(f"{seed} {label!a}").randrange(counts[label])
            validation[label] = Selection(held_count, counts[label], offset)
        training = {label: replace(selection, inverted=True) for label, selection in validation.items()}
        return replace(self, selections=training), replace(self, selections=validation)

    def select_classes(self, classes: Collection[str]) -> Self:
        """Return the pictures of these classes."""
        selections = self.selections or dict.fromkeys(self.counts(), _SELECT_ALL)
        return replace(self, selections={label: rule for label, rule in selections.items() if label in classes})

    def to_record(self) -> object:
        """Return the shards' names and the selections, which a run stores in place of a list of its pictures."""
        selections = {label: schema.to_plain_values(rule) for label, rule in (self.selections or {}).items()}
        return {"shards": [shard.name for shard in self.shards], "selections": selections}

    def fingerprint(self) -> str:
        description = json.dumps([schema.to_plain_values(shard) for shard in self.shards])
        return hashlib.sha256(description.encode()).hexdigest()

    def _count_selected(self, label: str, count: int) -> int:
        """Return how many of the first `count` pictures of a class are selected."""
        if self.selections is None:
            return count
        if label not in self.selections:
            return 0
        return self.selections[label].count_among_first(count)

    def _stream(self) -> list[_ShardInStream]:
        """Return the shards in their stored order, each with the counts that come before it. No shard is opened."""
        stream = []
        running_counts = Counter[str]()
        for shard in self.shards:
            earlier_counts = {label: running_counts[label] for label in shard.counts}
            running_counts.update(shard.counts)
            selected_before = sum(self._count_selected(label, earlier_counts[label]) for label in shard.counts)
            selected_after = sum(self._count_selected(label, running_counts[label]) for label in shard.counts)
            stream.append(_ShardInStream(shard, earlier_counts, selected_after - selected_before))
        return stream

    def _read_share(self, stream: list[_ShardInStream], share: ProcessShare) -> Iterator[Example]:
        """Yield one process's pictures. They are a contiguous range of the stream, so that it opens few shards."""
        total = sum(entry.selected_count for entry in stream)
        share_start = total * share.rank // share.world_size
        share_stop = total * (share.rank + 1) // share.world_size

        shard_start = 0
        for entry in stream:
            start = max(share_start - shard_start, 0)
            stop = min(share_stop - shard_start, entry.selected_count)
            if start < stop:
                yield from islice(self._read_selected(entry), start, stop)
            shard_start += entry.selected_count

    def _read_selected(self, entry: _ShardInStream, deferred: bool = False) -> Iterator[Example]:
        """Yield the selected pictures of one shard.

        The caller must stop after `selected_count` pictures. Reaching the shard's end then means that some are gone.
        """
        unreadable = set(entry.shard.unreadable)
        running_counts = Counter(entry.earlier_counts)
        for position, example in enumerate(self._read_labelled(entry.shard, deferred)):
            if position in unreadable:
                continue
            running_counts[example.label] += 1
            count = running_counts[example.label]
            # A picture is selected if it raises the number of its class's pictures that are selected so far.
            if self._count_selected(example.label, count) > self._count_selected(example.label, count - 1):
                yield example
        raise SightsmithError(f"{self.root / entry.shard.name} has changed since it was counted; restore it.")

    def _read_labelled(self, shard: Shard, deferred: bool = False) -> Iterator[Example]:
        """Yield every sample of a shard that has a label, whether it is selected or not."""
        for example in read_shard_samples(self.root / shard.name, self.classes, self.options, deferred):
            if example.label:
                yield example

    def _check_shard(self, shard: Shard, reader: Reader) -> Shard:
        """Decode every picture of a shard. Return the shard with its digest, and with only readable ones counted."""
        counts = Counter[str]()
        unreadable = []
        digest = hashlib.sha256()
        outcomes = ordered_map(
            lambda example: (example, reader.try_read(example)),
            self._read_labelled(shard),
            reader.workers,
            _CHECK_CHUNK,
        )
        for position, (example, outcome) in enumerate(outcomes):
            digest.update(ascii(example.label).encode())
            digest.update(_content(example))
            if isinstance(outcome, UnreadablePicture):
                reader.skip(example, outcome)
                unreadable.append(position)
            else:
                counts[example.label] += 1
        return replace(shard, digest=digest.hexdigest(), counts=counts, unreadable=unreadable)


def _read_index(folder: Path) -> tuple[dict[str, Shard], int | None]:
    """Return the shards in a folder's index by name, and its number of groups. A missing shard is an error."""
    file = folder / INDEX_FILE
    if not file.is_file():
        return {}, None
    index = read_json(file)
    shards = {entry["name"]: schema.parse(Shard, entry, file) for entry in index["shards"]}
    for name in shards:
        require((folder / name).exists(), f"The shard {folder / name} is missing; restore it, or pack the data again.")
    return shards, index.get("groups")


def _buffered_shuffle(examples: Iterable[Example], random: Random) -> Iterator[Example]:
    """Shuffle a stream roughly: fill a buffer, and yield a random example from it whenever it is too full."""
    buffer: list[Example] = []
    buffer_bytes = 0
    for example in examples:
        buffer.append(example)
        buffer_bytes += len(_content(example))
        while len(buffer) > SHUFFLE_BUFFER_PICTURES or buffer_bytes > SHUFFLE_BUFFER_BYTES:
            index = random.randrange(len(buffer))
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            drawn_example = buffer.pop()
            buffer_bytes -= len(_content(drawn_example))
            yield drawn_example
    random.shuffle(buffer)
    yield from buffer


def _content(example: Example) -> bytes:
    """Return the picture's bytes, which an example holds when it is streamed from a shard."""
    return cast(bytes, example.source)
