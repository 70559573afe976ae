"""Batches for one process. What a step sees depends only on the seed and the step's number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.augmented_batches import ViewMaker, Views
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import Labels
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.base import Pictures, Share
from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import TINY_SIDE
from sightsmith.model.engines.hardware import pictures_per_pass
from sightsmith.support.parallel import batched, ordered_map, process_map
from sightsmith.training.loop.device_augmentation import finished
from sightsmith.training.plan import Batching

FEWEST_PROCESSES = 4  # with fewer workers, threads keep up
PROCESS_PICTURES = 5000
Batch = tuple[Tensor, Tensor]  # normalised pictures and their encoded labels


@dataclass(frozen=True)
class Loader:
    reader: Reader
    labels: Labels
    device: torch.device
    share: Share
    batch_limit: int | None = None  # for plain batches, where the user has set --batch-size
    view_reader: Reader | None = None  # for training views, where they have another size than the input

    def training(
        self,
        pictures: Pictures,
        augmentation: Augmentation,
        batching: Batching,
        seed: str,
        first_step: int,
        epoch: int = 0,
    ) -> Iterator[Batch]:
        """One epoch, from a step within it."""

        per_step, (rank, world) = batching.batch_size * batching.passes, self.share
        stream = enumerate(self.epoch(pictures, batching, seed))
        wanted = islice(stream, first_step * per_step, batching.steps_per_epoch * per_step)
        seeded = batched(((e, f"{seed} picture {place * world + rank}") for place, e in wanted), batching.batch_size)
        # RandAugment's operations are Pillow's, and the mirroring and the colours come before them.
        # On a CPU, only shifting and mirroring small pictures is faster by the batch.
        small = max(self.reader.preprocessing.size) <= TINY_SIDE and not augmentation.colour
        by_batch = (self.accelerated or small) and not augmentation.randaugment_layers
        make = ViewMaker(self.view_reader or self.reader, augmentation, by_batch, epoch)
        made = (process_map if self._needs_processes(pictures) else ordered_map)(make, seeded, self._workers)
        for pixels, targets, draws in ordered_map(self._staged, made, 2 * self.accelerated):
            pixels = pixels.to(self.device, non_blocking=self._pins)
            if draws is not None:
                pixels = finished(pixels, draws.to(self.device, non_blocking=self._pins), augmentation)
            yield (
                self.reader.preprocessing.normalise(pixels, self.device),
                targets.to(self.device, non_blocking=self._pins),
            )

    @property
    def accelerated(self) -> bool:
        return self.device.type != "cpu"

    @property
    def _pins(self) -> bool:
        return self.device.type == "cuda"

    def _needs_processes(self, pictures: Pictures) -> bool:
        """Only files and bytes can be handed to another process cheaply, and few pictures are served from the cache."""
        many = self.accelerated and self._workers >= FEWEST_PROCESSES and len(pictures) >= PROCESS_PICTURES
        return many and (not pictures.random_access or isinstance(next(pictures.in_order()).source, str | bytes))

    def _staged(self, views: Views) -> tuple[Tensor, Tensor, Tensor | None]:
        """In pinned memory, from which a copy to a GPU need not wait. This runs on a thread, ahead of the step."""

        def staged(array: np.ndarray) -> Tensor:
            if not self._pins:
                return torch.from_numpy(array)
            with torch.cuda.device(self.device):  # a new thread would otherwise take memory on the first GPU
                return torch.from_numpy(array).pin_memory()

        draws = None if views.draws is None else staged(views.draws)
        return staged(views.pixels), staged(self.training_targets(views.examples)), draws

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
        """With only a few cores, decoding threads would just compete with the network for them."""
        crowded = self.device.type == "cpu" and self.reader.decoding.workers is None and self.reader.workers <= 4
        return 0 if crowded else self.reader.workers

    def training_targets(self, examples: Sequence[Example]) -> np.ndarray:
        return self.labels.task.training_labels(self.labels.encode(examples))

    def _batches(self, prepared: Iterable[tuple[np.ndarray, Example]], size: int) -> Iterator[Batch]:
        for batch in batched(prepared, size):
            pixels, examples = zip(*batch, strict=True)
            yield (
                self.reader.preprocessing.normalise(np.stack(pixels), self.device),
                torch.from_numpy(self.labels.encode(examples)),
            )
