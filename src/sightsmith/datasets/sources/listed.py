"""Pictures that can be read at random: files in folders or tables, and pictures in memory."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Self

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import examined
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.base import EVERYTHING, Pictures, Share
from sightsmith.datasets.splitting import dealt, held_out, units_of
from sightsmith.support.console import track


@dataclass(frozen=True)
class ListedPictures(Pictures):
    root: Path | str
    examples: list[Example]
    several: bool = False
    digest: str = ""
    random_access = True

    def counts(self) -> Counter[str]:
        return Counter(example.label for example in self.examples)

    def __len__(self) -> int:
        return len(self.examples)

    def class_counts(self) -> Counter[str]:
        return Counter(label for example in self.examples for label in example.all_labels)

    def listed(self) -> Self:
        return self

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
                digest.update(b"" if example.value is None else ascii((example.value, example.group)).encode())
        return replace(self, examples=readable, digest=digest.hexdigest())

    def split(self, seed: int, sides: Mapping[Example, str] | None = None) -> tuple[Self, Self]:
        return self.parted(held_out(units_of(self.examples), seed, sides))

    def fold(self, number: int, folds: int, seed: int) -> tuple[Self, Self]:
        """The pictures outside that fold, and those in it."""
        return self.parted(set(dealt(units_of(self.examples), folds, seed)[number]))

    def part(self, share: float, seed: int) -> Self:
        """That share of each class, and at least one. A smaller share lies within a larger."""
        quota = Counter({label: max(1, round(share * count)) for label, count in self.counts().items()})
        chosen = set()
        for example in self.shuffled(f"{seed} part"):
            if quota[example.label]:
                quota[example.label] -= 1
                chosen.add(example)
        return self.parted(chosen)[1]

    def parted(self, held: set[Example]) -> tuple[Self, Self]:
        return (
            replace(self, examples=[example for example in self.examples if example not in held]),
            replace(self, examples=[example for example in self.examples if example in held]),
        )

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, examples=[e for e in self.examples if e.label in classes or self.several])

    def record(self) -> object:
        return [example.name for example in self.examples]

    def fingerprint(self) -> str:
        return self.digest


def with_rarest_label(examples: list[Example]) -> list[Example]:
    """Set each example's `label` to the rarest of its `labels`."""
    counts = Counter(label for example in examples for label in example.labels)
    return [replace(e, label=min(e.labels, key=counts.__getitem__, default="")) for e in examples]
