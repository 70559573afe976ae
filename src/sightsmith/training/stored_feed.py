"""Batches of the frozen stages' outputs, in place of pictures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from random import Random

import numpy as np
import torch
from torch import Tensor

from sightsmith.data.augmentation import Augmentation
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Example
from sightsmith.data.signatures import content_digest
from sightsmith.engines.runner import Runner
from sightsmith.training.feed import Batch, Feed
from sightsmith.training.recipe import Batching

_HALF_MAX = torch.finfo(torch.float16).max


@dataclass(frozen=True, kw_only=True)
class StoredFeed(Feed):
    front: Runner
    views: int
    seed: int
    _rows: dict[tuple[bytes, int | None], Tensor] = field(default_factory=dict)  # by content and view

    def store(self, train: Pictures, val: Pictures, augmentation: Augmentation) -> Iterator[None]:
        """Run the frozen stages on every view, yielding after each picture. Validation gets the plain one."""

        def prepare(wanted: tuple[Example, int | None]) -> tuple[tuple[bytes, int | None], np.ndarray]:
            example, view = wanted
            digest, picture, preprocessing = (
                content_digest(example),
                self.reader.read(example),
                self.reader.preprocessing,
            )
            if view is None:
                return (digest, view), preprocessing.pixels(picture)
            return (digest, view), augmentation.apply(picture, preprocessing, Random(f"{self.seed} {view} {digest!r}"))

        parts = (train, range(self.views)), (val, [None])
        wanted = ((example, view) for part, views in parts for example in part.in_order() for view in views)
        self.front.expect(self.views * len(train) + len(val))
        for batch in batched(ordered_map(prepare, wanted, self._workers, 4), self.plain_size):
            keys, pixels = zip(*batch, strict=True)
            rows = torch.from_numpy(self.front(np.stack(pixels))).clamp(-_HALF_MAX, _HALF_MAX).half()
            self._rows.update(zip(keys, rows, strict=True))
            yield from [None] * len(keys)

    def training(
        self, pictures: Pictures, augmentation: Augmentation, batching: Batching, seed: str, first_step: int
    ) -> Iterator[Batch]:
        random, per_step = Random(f"{seed} views"), batching.batch_size * batching.passes
        stream = ((example, random.randrange(self.views)) for example in self.epoch(pictures, batching, seed))
        wanted = islice(stream, first_step * per_step, batching.steps_per_epoch * per_step)
        return self._stored(wanted, batching.batch_size)

    def plain(self, examples: Iterable[Example]) -> Iterator[Batch]:
        return self._stored(((example, None) for example in examples), self.plain_size)

    def _stored(self, wanted: Iterable[tuple[Example, int | None]], size: int) -> Iterator[Batch]:
        for batch in batched(wanted, size):
            rows = torch.stack([self._rows[content_digest(example), view] for example, view in batch])
            yield rows.to(self.device).float(), self.targets([example for example, _ in batch])
