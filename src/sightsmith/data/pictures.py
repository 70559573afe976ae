"""Sets of labelled pictures, and the kind that is a list of files."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

from PIL import Image

from sightsmith.console import track
from sightsmith.data.decoding import opened
from sightsmith.data.reader import Example, Reader
from sightsmith.data.signatures import examined
from sightsmith.data.splitting import dealt, held_out, units_of


class Share(NamedTuple):
    """Which process of how many is reading."""

    rank: int = 0
    world: int = 1


EVERYTHING = Share()


class Pictures(ABC):
    root: Path

    def __len__(self) -> int:
        return self.counts().total()

    @abstractmethod
    def counts(self) -> Counter[str]:
        """The number of pictures in each class; a picture with several labels counts once."""

    def class_counts(self) -> Counter[str]:
        """The number of pictures with each label."""
        return self.counts()

    @property
    def multi_label(self) -> bool:
        return False

    @abstractmethod
    def in_order(self, share: Share = EVERYTHING) -> Iterator[Example]:
        """The shares together give every picture exactly once."""

    @abstractmethod
    def shuffled(self, seed: str, share: Share = EVERYTHING) -> Iterator[Example]:
        """Each share gets at least `len // world` pictures, and no picture goes to two."""

    @abstractmethod
    def checked(self, reader: Reader) -> Self:
        """The pictures that can be read; the others are reported to `reader`."""

    @abstractmethod
    def split(self, seed: int) -> tuple[Self, Self]:
        """Training and validation parts, stratified by class."""

    @abstractmethod
    def only(self, classes: Collection[str]) -> Self: ...

    @abstractmethod
    def record(self) -> object:
        """What the run saves to say which pictures these were."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Of the checked content, wherever it is kept."""

    def typical_size(self, max_pixels: int) -> tuple[int, int] | None:
        """The median height and width, from the headers of a sample."""
        sizes = []
        for example in self.shuffled("size"):
            try:
                with opened(example.source, max_pixels) as picture:
                    sizes.append(_upright_size(picture))
            except Exception:  # the check that follows names such files
                continue
            if len(sizes) == 101:
                break
        return sorted(sizes, key=max)[len(sizes) // 2] if sizes else None


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    turned = picture.format == "JPEG" and picture.getexif().get(0x0112, 1) > 4
    return picture.size if turned else picture.size[::-1]


@dataclass(frozen=True)
class FilePictures(Pictures):
    root: Path  # a folder or a table
    examples: list[Example]
    digest: str = ""

    def counts(self) -> Counter[str]:
        return Counter(example.label for example in self.examples)

    def __len__(self) -> int:
        return len(self.examples)

    def class_counts(self) -> Counter[str]:
        return Counter(label for example in self.examples for label in example.all_labels)

    @property
    def multi_label(self) -> bool:
        return bool(self.examples) and self.examples[0].multi_label

    def in_order(self, share: Share = EVERYTHING) -> Iterator[Example]:
        return iter(self.examples[share.rank :: share.world])

    def shuffled(self, seed: str, share: Share = EVERYTHING) -> Iterator[Example]:
        # Dealt in turn, so a step sees the same pictures however many processes divide it.
        return iter(Random(seed).sample(self.examples, len(self.examples))[share.rank :: share.world])

    def checked(self, reader: Reader) -> Self:
        readable, digest = [], hashlib.sha256()
        for example, error in track(examined(self.examples, reader), "Reading", len(self.examples)):
            if error:
                reader.skip(example, error)
            else:
                readable.append(example)
                digest.update(ascii(example.name).encode() + example.digest)
                digest.update(ascii((example.labels, example.group)).encode() if example.labels else b"")
        return replace(self, examples=readable, digest=digest.hexdigest())

    def split(self, seed: int) -> tuple[Self, Self]:
        return self._parted(held_out(units_of(self.examples), seed))

    def fold(self, number: int, folds: int, seed: int) -> tuple[Self, Self]:
        return self._parted(set(dealt(units_of(self.examples), folds, seed)[number]))

    def part(self, share: float, seed: int) -> Self:
        """That share of each class, and at least one. A smaller share lies within a larger."""
        quota = Counter({label: max(1, round(share * count)) for label, count in self.counts().items()})
        chosen = set()
        for example in self.shuffled(f"{seed} part"):
            if quota[example.label]:
                quota[example.label] -= 1
                chosen.add(example)
        return self._parted(chosen)[1]

    def _parted(self, held: set[Example]) -> tuple[Self, Self]:
        return (
            replace(self, examples=[example for example in self.examples if example not in held]),
            replace(self, examples=[example for example in self.examples if example in held]),
        )

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, examples=[e for e in self.examples if e.multi_label or e.label in classes])

    def record(self) -> object:
        return [example.name for example in self.examples]

    def fingerprint(self) -> str:
        return self.digest
