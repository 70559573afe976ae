"""Sets of labelled pictures, and the kind that is a folder of files."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

from PIL import Image

from sightsmith.console import track
from sightsmith.data.decoding import opened
from sightsmith.data.reader import Example, Reader
from sightsmith.data.signatures import examined

VALIDATION_SHARE = 0.2
VALIDATION_LIMIT = 2500  # pictures, or ten to a class if that is more: enough for about ±1.5 points


class Share(NamedTuple):
    """Which process of how many is reading."""

    rank: int = 0
    world: int = 1


EVERYTHING = Share()


def validation_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """How many of each class to hold out: at least one, unless that would leave none to train on."""
    limit = max(VALIDATION_LIMIT, 10 * len(counts))
    share = min(VALIDATION_SHARE, limit / sum(counts.values()))
    return {label: min(count - 1, max(1, round(share * count))) for label, count in counts.items()}


class Pictures(ABC):
    root: Path

    def __len__(self) -> int:
        return self.counts().total()

    @abstractmethod
    def counts(self) -> Counter[str]:
        """The number of pictures in each class."""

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
    root: Path
    examples: list[Example]
    digest: str = ""

    def counts(self) -> Counter[str]:
        return Counter(example.label for example in self.examples)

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
        return replace(self, examples=readable, digest=digest.hexdigest())

    def split(self, seed: int) -> tuple[Self, Self]:
        by_class = defaultdict(list)
        for example in self.examples:
            by_class[example.label].append(example)
        held = {
            example
            for label, count in validation_counts(self.counts()).items()
            for example in Random(f"{seed} {label!a}").sample(by_class[label], count)
        }
        return (
            replace(self, examples=[example for example in self.examples if example not in held]),
            replace(self, examples=[example for example in self.examples if example in held]),
        )

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, examples=[example for example in self.examples if example.label in classes])

    def record(self) -> object:
        return [example.name for example in self.examples]

    def fingerprint(self) -> str:
        return self.digest
