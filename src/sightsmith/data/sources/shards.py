"""WebDataset tar shards, read as a stream: memory holds one shuffle buffer and a count of each shard."""

import hashlib
import json
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from random import Random
from typing import Self, cast

from sightsmith.console import track
from sightsmith.data.parallel import ordered_map
from sightsmith.data.reader import Example, Reader
from sightsmith.data.sources.base import EVERYTHING, Pictures, Share
from sightsmith.data.sources.folders import entries, nfc
from sightsmith.data.sources.listed import ListedPictures
from sightsmith.data.splitting import validation_counts
from sightsmith.errors import SightsmithError, UnreadablePicture, first_line, require
from sightsmith.files import read_json, read_text
from sightsmith.formats import Format

INDEX_FILE = "shards.json"
CLASSES_FILE = "classes.txt"
PICTURE_ENDINGS = ("jpg", "jpeg", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif")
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


SHARD = Format(Shard, "name size digest counts unreadable")
_SELECTION = Format(Selection, "held total offset inverted")


def shard_files(path: Path) -> list[Path]:
    files = entries(path) if path.is_dir() else [path]
    return [file for file in files if file.name.lower().endswith((".tar", ".tar.gz", ".tgz")) and file.is_file()]


@dataclass(frozen=True)
class ShardPictures(Pictures):
    root: Path
    shards: list[Shard]
    classes: list[str] | None  # the names of the numbers in .cls members
    selections: dict[str, Selection] | None = None  # None takes every picture
    random_access = False

    @classmethod
    def at(cls, path: Path) -> Self:
        """Shards that `pack` indexed are trusted; others are read through once, to count them."""
        root = path if path.is_dir() else path.parent
        index = read_json(root / INDEX_FILE) if (root / INDEX_FILE).is_file() else {"shards": [], "classes": None}
        indexed = {entry["name"]: SHARD.read(entry, root / INDEX_FILE) for entry in index["shards"]}
        classes = index["classes"]
        if classes is None and (root / CLASSES_FILE).is_file():
            classes = [nfc(line.strip()) for line in read_text(root / CLASSES_FILE).strip().splitlines()]
        files = shard_files(path)
        for name in indexed.keys() - {file.name for file in files} if path.is_dir() else ():
            raise SightsmithError(f"The shard {root / name} is missing; restore it, or pack the data again.")
        for file in files:
            require(
                file.name not in indexed or indexed[file.name].size == file.stat().st_size,
                f"{file} has changed since it was packed; restore it, or pack the data again.",
            )
        shards = [
            indexed.get(file.name)
            or Shard(file.name, file.stat().st_size, "", Counter(e.label for e in _samples(file, classes)))
            for file in track(files, "Counting", len(files))
        ]
        return cls(root, shards, classes)

    def listed(self) -> ListedPictures:
        raise SightsmithError(f"{self.root} holds shards, which are read as a stream; give a folder or a table.")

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
        selections = {label: _SELECTION.write(rule) for label, rule in (self.selections or {}).items()}
        return {"shards": [shard.name for shard in self.shards], "selections": selections}

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([SHARD.write(shard) for shard in self.shards]).encode()).hexdigest()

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

    def _selected(self, shard: Shard, seen: Counter[str]) -> Iterator[Example]:
        unreadable = set(shard.unreadable)
        for position, example in enumerate(_samples(self.root / shard.name, self.classes)):
            if position not in unreadable:
                label = example.label
                seen[label] += 1
                if self._taken(label, seen[label]) > self._taken(label, seen[label] - 1):
                    yield example
        # A reader stops at the last picture that was counted, so it gets here only if some are gone.
        raise SightsmithError(f"{self.root / shard.name} has changed since it was counted; restore it.")

    def _check(self, shard: Shard, reader: Reader) -> Shard:
        counts, unreadable, digest = Counter[str](), [], hashlib.sha256()
        samples = _samples(self.root / shard.name, self.classes)
        outcomes = ordered_map(lambda example: (example, reader.attempt(example)), samples, reader.workers, 8)
        for position, (example, outcome) in enumerate(outcomes):
            digest.update(ascii(example.label).encode())
            digest.update(example.source if isinstance(example.source, bytes) else b"")
            if isinstance(outcome, UnreadablePicture):
                reader.skip(example, outcome)
                unreadable.append(position)
            else:
                counts[example.label] += 1
        return replace(shard, digest=digest.hexdigest(), counts=counts, unreadable=unreadable)


def _samples(file: Path, classes: list[str] | None) -> Iterator[Example]:
    """WebDataset's rule: neighbouring members that agree up to the first dot of their name are one sample."""
    try:
        with tarfile.open(file, "r|*") as archive:
            for key, members in groupby(_members(archive), lambda member: member[0]):
                yield _example(f"{file.name}/{key}", {ending: data for _, ending, data in members}, classes)
    except (tarfile.TarError, OSError) as error:
        raise SightsmithError(f"Cannot read the shard {file} ({first_line(error)}); restore it.") from None


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, str, bytes]]:
    for member in archive:
        folder, slash, name = member.name.rpartition("/")
        stem, _, ending = name.partition(".")
        ending = ending.lower().rpartition(".")[2] if ending.lower() != "path.txt" else "path"
        wanted = stem and member.isfile() and ending in (*PICTURE_ENDINGS, "cls", "path")
        if wanted and (stream := archive.extractfile(member)):
            yield folder + slash + stem, ending, stream.read()


def _example(key: str, parts: dict[str, bytes], classes: list[str] | None) -> Example:
    pictures = [parts[ending] for ending in PICTURE_ENDINGS if ending in parts]
    require(
        len(pictures) == 1 and "cls" in parts,
        f"The sample {key} needs one picture and a .cls member beside it; "
        "if the archive holds class folders, unpack it and give the folder.",
    )
    label = nfc(parts["cls"].decode(errors="replace").strip())
    if classes is not None:
        require(
            label.isdecimal() and int(label) < len(classes),
            f"The sample {key} has class '{label}', but the class list has {len(classes)} names; complete it.",
        )
        label = classes[int(label)]
    return Example(parts.get("path", b"").decode(errors="surrogateescape") or key, label, pictures[0])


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
