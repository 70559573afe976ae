"""WebDataset tar shards, read as a stream: memory holds one shuffle buffer and a count of each shard."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import Self, cast

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.base import EVERYTHING, Pictures, Share
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.shards.tars import samples
from sightsmith.datasets.splitting import validation_counts
from sightsmith.support import schema
from sightsmith.support.console import track
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import read_json, read_text
from sightsmith.support.parallel import ordered_map

INDEX_FILE = "shards.json"
CLASSES_FILE = "classes.txt"
MOST_LISTED = 200_000  # pictures of shards from elsewhere, to look for copies
SHUFFLE_PICTURES, SHUFFLE_BYTES = 10_000, 256 * 2**20


@dataclass(frozen=True)
class Shard:
    name: str
    size: int
    digest: str
    counts: dict[str, int]
    unreadable: list[int] = field(default_factory=list)  # positions in the shard


@dataclass(frozen=True)
class Selection:
    """`held` of a class's `total` pictures, evenly spaced through the stream from a seeded offset."""

    held: int
    total: int
    offset: int
    inverted: bool = False

    def among_first(self, count: int) -> int:
        held = (count * self.held + self.offset) // self.total
        return count - held if self.inverted else held


@dataclass(frozen=True)
class ShardPictures(Pictures):
    root: Path
    shards: list[Shard]
    classes: list[str] | None  # the names of the numbers in .cls members
    selections: dict[str, Selection] | None = None  # None takes every picture
    options: DataOptions = DataOptions()
    groups: int | None = None  # of several pictures, as `pack` found them; None if it has not looked
    random_access = False

    @property
    def may_repeat(self) -> bool:
        return len(self) <= MOST_LISTED if self.groups is None else self.groups > 0

    @classmethod
    def at(cls, files: list[Path], data: Path, options: DataOptions, layout: Layout) -> Self:
        """Shards that `pack` indexed are trusted; others are read through once, to count them."""
        root = Path(os.path.commonpath([file.parent for file in files]))
        index = read_json(root / INDEX_FILE) if (root / INDEX_FILE).is_file() else {"shards": []}
        indexed = {entry["name"]: schema.parse(Shard, entry, root / INDEX_FILE) for entry in index["shards"]}
        for name in indexed:
            require(
                (root / name).exists(),
                f"The shard {root / name} is missing; restore it, or pack the data again.",
            )
        classes, shards = cls.class_names(root, data), []
        for file in track(files, "Counting", len(files)):
            name, size = file.relative_to(root).as_posix(), file.stat().st_size
            shard = indexed.get(name)
            require(
                not shard or shard.size == size,
                f"{file} has changed since it was packed; restore it, or pack the data again.",
            )
            if not shard or options.ignore:
                counts = Counter(example.label for example in samples(file, classes, options))
                layout.unlabelled_in_shards += counts.pop("", 0)
                shard = Shard(name, size, "", counts)
            shards.append(shard)
        return cls(root, shards, classes, None, options, index.get("groups") if len(indexed) == len(files) else None)

    @staticmethod
    def class_names(*folders: Path) -> list[str] | None:
        for folder in folders:
            if (folder / INDEX_FILE).is_file() and (classes := read_json(folder / INDEX_FILE)["classes"]):
                return classes
            if (folder / CLASSES_FILE).is_file():
                return [nfc(line.strip()) for line in read_text(folder / CLASSES_FILE).strip().splitlines()]
        return None

    def listed(self) -> ListedPictures:
        parts = (
            islice(self._selected(s, Counter(before), deferred=True), given) for s, before, given in self._layout()
        )
        return ListedPictures(self.root, list(chain.from_iterable(parts)))

    def counts(self) -> Counter[str]:
        totals = sum((Counter(shard.counts) for shard in self.shards), Counter[str]())
        return +Counter({label: self._taken(label, count) for label, count in totals.items()})

    def in_order(self, share: Share = EVERYTHING) -> Iterator[Example]:
        return self._stretch(self._layout(), share)

    def shuffled(self, seed: str, share: Share = EVERYTHING) -> Iterator[Example]:
        layout = self._layout()
        Random(seed).shuffle(layout)
        return _buffered_shuffle(self._stretch(layout, share), Random(f"{seed} {share.rank}"))

    def checked(self, reader: Reader) -> Self:
        shards = track(self.shards, "Reading", len(self.shards))
        return replace(self, shards=[shard if shard.digest else self._check(shard, reader) for shard in shards])

    def split(self, seed: int) -> tuple[Self, Self]:
        counts = self.counts()
        held = {
            label: Selection(number, counts[label], Random(f"{seed} {label!a}").randrange(counts[label]))
            for label, number in validation_counts(counts).items()
        }
        rest = {label: replace(selection, inverted=True) for label, selection in held.items()}
        return replace(self, selections=rest), replace(self, selections=held)

    def only(self, classes: Collection[str]) -> Self:
        everything = {label: Selection(1, 1, 0) for label in self.counts()}
        return replace(self, selections={k: v for k, v in (self.selections or everything).items() if k in classes})

    def record(self) -> object:
        selections = {label: schema.plain(rule) for label, rule in (self.selections or {}).items()}
        return {"shards": [shard.name for shard in self.shards], "selections": selections}

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([schema.plain(shard) for shard in self.shards]).encode()).hexdigest()

    def _taken(self, label: str, first: int) -> int:
        """How many of a class's first pictures belong to this set."""
        if self.selections is None:
            return first
        return self.selections[label].among_first(first) if label in self.selections else 0

    def _layout(self) -> list[tuple[Shard, dict[str, int], int]]:
        """Each shard, how many of each of its classes precede it, and how many pictures it gives."""
        layout, seen = [], Counter[str]()
        for shard in self.shards:
            before = {label: seen[label] for label in shard.counts}
            seen.update(shard.counts)
            given = sum(self._taken(label, seen[label]) - self._taken(label, n) for label, n in before.items())
            layout.append((shard, before, given))
        return layout

    def _stretch(self, layout: list[tuple[Shard, dict[str, int], int]], share: Share) -> Iterator[Example]:
        """One process's part of the shards laid end to end, so that it opens only the shards it needs."""
        total = sum(given for *_, given in layout)
        start, stop = (total * rank // share.world for rank in (share.rank, share.rank + 1))
        for shard, before, given in layout:
            if max(start, 0) < min(stop, given):
                yield from islice(self._selected(shard, Counter(before)), max(start, 0), min(stop, given))
            start, stop = start - given, stop - given

    def _selected(self, shard: Shard, seen: Counter[str], deferred: bool = False) -> Iterator[Example]:
        unreadable = set(shard.unreadable)
        for position, example in enumerate(self._labelled(shard, deferred)):
            if position not in unreadable:
                label = example.label
                seen[label] += 1
                if self._taken(label, seen[label]) > self._taken(label, seen[label] - 1):
                    yield example
        # A reader stops at the last picture that was counted, so it gets here only if some are gone.
        raise SightsmithError(f"{self.root / shard.name} has changed since it was counted; restore it.")

    def _labelled(self, shard: Shard, deferred: bool = False) -> Iterator[Example]:
        return (e for e in samples(self.root / shard.name, self.classes, self.options, deferred) if e.label)

    def _check(self, shard: Shard, reader: Reader) -> Shard:
        counts, unreadable, digest = Counter[str](), [], hashlib.sha256()
        examples = self._labelled(shard)
        outcomes = ordered_map(lambda example: (example, reader.attempt(example)), examples, reader.workers, 8)
        for position, (example, outcome) in enumerate(outcomes):
            digest.update(ascii(example.label).encode())
            digest.update(example.source if isinstance(example.source, bytes) else b"")
            if isinstance(outcome, UnreadablePicture):
                reader.skip(example, outcome)
                unreadable.append(position)
            else:
                counts[example.label] += 1
        return replace(shard, digest=digest.hexdigest(), counts=counts, unreadable=unreadable)


def _buffered_shuffle(examples: Iterable[Example], random: Random) -> Iterator[Example]:
    buffer: list[Example] = []
    held = 0
    for example in examples:
        buffer.append(example)
        held += len(cast(bytes, example.source))
        while len(buffer) > SHUFFLE_PICTURES or held > SHUFFLE_BYTES:
            index = random.randrange(len(buffer))
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            held -= len(cast(bytes, buffer[-1].source))
            yield buffer.pop()
    random.shuffle(buffer)
    yield from buffer
