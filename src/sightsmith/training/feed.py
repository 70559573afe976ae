"""Batches for one process. What a step sees depends only on the seed and the step's number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np
import torch
from torch import Tensor

from sightsmith.data.augmentation import Augmentation
from sightsmith.data.labels import Labels
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.pictures import Pictures, Share
from sightsmith.data.reader import Example, Reader
from sightsmith.engines.hardware import pictures_per_pass
from sightsmith.training.recipe import Batching

Batch = tuple[Tensor, Tensor]  # normalised pictures and their encoded labels


@dataclass(frozen=True)
class Feed:
    reader: Reader
    labels: Labels
    device: torch.device
    share: Share
    batch_limit: int | None = None  # for plain batches, where the user has set --batch-size

    def training(
        self, pictures: Pictures, augmentation: Augmentation, batching: Batching, seed: str, first_step: int
    ) -> Iterator[Batch]:
        """One epoch, from a step within it."""

        def prepare(numbered: tuple[int, Example]) -> tuple[np.ndarray, Example]:
            position, example = numbered
            random = Random(f"{seed} picture {position * self.share.world + self.share.rank}")
            return augmentation.apply(self.reader.read(example), self.reader.preprocessing, random), example

        per_step = batching.batch_size * batching.passes
        stream = enumerate(self.epoch(pictures, batching, seed))
        wanted = islice(stream, first_step * per_step, batching.steps_per_epoch * per_step)
        prepared = ordered_map(prepare, wanted, self._workers, chunk=batching.batch_size)
        return self._batches(prepared, batching.batch_size)

    def epoch(self, pictures: Pictures, batching: Batching, seed: str) -> Iterator[Example]:
        for repeat in range(batching.repeats):
            yield from pictures.shuffled(f"{seed} repeat {repeat}" if repeat else seed, self.share)

    def plain(self, examples: Iterable[Example]) -> Iterator[Batch]:
        """As prediction sees them."""

        def prepare(example: Example) -> tuple[np.ndarray, Example]:
            return self.reader.preprocessing.pixels(self.reader.read(example)), example

        return self._batches(ordered_map(prepare, examples, self._workers, self.plain_size), self.plain_size)

    @property
    def plain_size(self) -> int:
        usual = pictures_per_pass(self.reader.preprocessing.size, self.device)
        return min(usual, self.batch_limit or usual)

    @property
    def _workers(self) -> int:
        """On a few cores that also run the network, threads would only take turns with it."""
        crowded = self.device.type == "cpu" and self.reader.reading.workers is None and self.reader.workers <= 4
        return 0 if crowded else self.reader.workers

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.from_numpy(self.labels.encode(examples)).to(self.device)

    def _batches(self, prepared: Iterable[tuple[np.ndarray, Example]], size: int) -> Iterator[Batch]:
        for batch in batched(prepared, size):
            pixels, examples = zip(*batch, strict=True)
            yield self.reader.preprocessing.normalise(np.stack(pixels), self.device), self.targets(examples)
