"""The one interface to a set of labelled pictures."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import LEVEL_PICTURES, Reader, levels_among
from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import upright_size
from sightsmith.support.errors import UnreadablePicture

if TYPE_CHECKING:
    from sightsmith.datasets.sources.listed import ListedPictures


class Share(NamedTuple):
    """Which process of how many is reading."""

    rank: int = 0
    world: int = 1


EVERYTHING = Share()


class Pictures(ABC):
    root: Path | str  # the folder or file that they came from, or else words for them
    several: bool = False  # whether a picture can have any number of labels
    random_access: ClassVar[bool]  # whether `listed` costs nothing; other sources are read as a stream

    @property
    def may_repeat(self) -> bool:
        """Whether some of these pictures may belong together, and they are few enough to be listed to find out."""
        return True

    def __len__(self) -> int:
        return self.counts().total()

    @abstractmethod
    def counts(self) -> Counter[str]:
        """The number of pictures in each class; a picture with several labels counts once."""

    def class_counts(self) -> Counter[str]:
        """The number of pictures with each label."""
        return self.counts()

    @property
    def title(self) -> str:
        return self.root.name if isinstance(self.root, Path) else self.root

    @property
    def folder(self) -> Path | None:
        """The folder that the examples' names are relative to."""
        if not isinstance(self.root, Path):
            return None
        return (self.root.parent if self.root.is_file() else self.root).resolve()

    @abstractmethod
    def listed(self) -> "ListedPictures":
        """The same pictures as a list that can be read at random, divided into folds and searched for copies."""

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
        """A digest of the checked pictures and their labels. Moving the data does not change it."""

    def sample(self, most: int, seed: int) -> tuple[int, Iterator[Example]]:
        """A shuffled sample of about `most` pictures with every class in it, and its exact size."""
        counts = self.counts()
        share = min(1.0, most / counts.total())
        quota = Counter({label: max(1, int(count * share)) for label, count in counts.items()})

        def within_quota(example: Example) -> bool:
            quota[example.label] -= 1
            return quota[example.label] >= 0

        total = quota.total()
        return total, islice(filter(within_quota, self.shuffled(f"{seed} features")), total)

    def sizes(self, most: int, max_pixels: int) -> list[tuple[int, int]]:
        """The height and width of a sample, from the headers; the smallest first."""
        sizes = []
        for example in self.shuffled("size"):
            with suppress(UnreadablePicture):  # the check that follows names such files
                sizes.append(upright_size(example.source, max_pixels))
            if len(sizes) == most:
                break
        return sorted(sizes, key=max) or [(1, 1)]

    def levels(self, max_pixels: int) -> Levels | None:
        """The range that these use, if they have more than 8 bits."""
        sample = self.listed().examples if self.random_access else [*islice(self.shuffled("size"), LEVEL_PICTURES)]
        return levels_among(sample, max_pixels)

    def typical_size(self, max_pixels: int) -> tuple[int, int]:
        sizes = self.sizes(101, max_pixels)
        return sizes[len(sizes) // 2]
