"""Loading one process's batches for training and for validation.

A training batch goes through three stages, which overlap. Workers decode and crop its pictures. Threads turn the
result into tensors. Then the batch is copied to the device, where any augmentation that is left is done.

Each picture's augmentation is seeded by its position in the epoch. So what a step sees depends only on the seed and
the step's number, and a run can resume in the middle of an epoch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.augmented_batches import AugmentedBatch, BatchAugmenter
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures, ProcessShare
from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import TINY_SIDE
from sightsmith.model.engines.hardware import inference_batch_size
from sightsmith.support.parallel import batched, ordered_map, process_map
from sightsmith.training.loop.device_augmentation import augment_batch
from sightsmith.training.plan import Batching

FEWEST_PROCESSES = 4  # With fewer decoding workers than this, threads are as fast as processes.
PROCESS_PICTURES = 5000  # Fewer pictures than this are served from the reader's cache, and need no processes.
_FEW_CORES = 4  # On this many cores or fewer, decoding threads would only compete with the network.
_STAGING_THREADS = 2  # These make tensors ahead of an accelerator's steps.

Batch = tuple[Tensor, Tensor]  # normalised pictures and their encoded labels


class _StagedBatch(NamedTuple):
    """A training batch on the CPU, ready to be copied to the device."""

    pixels: Tensor
    targets: Tensor
    draws: Tensor | None  # the random draws for the augmentation that is left to the device, if any is


@dataclass(frozen=True)
class Loader:
    """Makes batches from this process's share of the pictures."""

    reader: Reader
    encoder: LabelEncoder
    device: torch.device
    share: ProcessShare
    batch_limit: int | None = None  # the user's --batch-size, which also caps the validation batches
    view_reader: Reader | None = None  # reads the training pictures, if they need another size than the network's

    def training_batches(
        self,
        pictures: Pictures,
        augmentation: Augmentation,
        batching: Batching,
        seed: str,
        first_step: int,
        epoch: int = 0,
    ) -> Iterator[Batch]:
        """Yield the augmented batches of one epoch, from its step `first_step` on. There is a batch for each pass."""
        seeded_batches = batched(self._seeded_examples(pictures, batching, seed, first_step), batching.batch_size)

        crop_only = self._augments_on_device(augmentation)
        make_views = BatchAugmenter(self.view_reader or self.reader, augmentation, crop_only, epoch)
        parallel_map = process_map if self._needs_processes(pictures) else ordered_map
        views = parallel_map(make_views, seeded_batches, self._workers)

        staging_threads = _STAGING_THREADS if self.accelerated else 0
        for batch in ordered_map(self._stage, views, staging_threads):
            pixels = self._to_device(batch.pixels)
            if batch.draws is not None:
                pixels = augment_batch(pixels, self._to_device(batch.draws), augmentation)
            yield self.reader.preprocessing.normalise(pixels, self.device), self._to_device(batch.targets)

    def training_targets(self, examples: Sequence[Example]) -> np.ndarray:
        """Return what the objective gets beside these pictures: their encoded labels."""
        return self.encoder.task.training.device_labels(self.encoder.encode(examples))

    def evaluation_batches(self, examples: Iterable[Example]) -> Iterator[Batch]:
        """Yield batches without augmentation, as prediction sees them. The labels stay on the CPU."""
        preprocessing = self.reader.preprocessing

        def decode(example: Example) -> tuple[np.ndarray, Example]:
            return preprocessing.pixels(self.reader.read(example)), example

        decoded = ordered_map(decode, examples, self._workers, self.evaluation_batch_size)
        for batch in batched(decoded, self.evaluation_batch_size):
            pixels, batch_examples = zip(*batch, strict=True)
            pictures = preprocessing.normalise(np.stack(pixels), self.device)
            yield pictures, torch.from_numpy(self.encoder.encode(batch_examples))

    @property
    def evaluation_batch_size(self) -> int:
        """The number of pictures in a batch without augmentation."""
        default = inference_batch_size(self.reader.preprocessing.size, self.device)
        return min(default, self.batch_limit or default)

    @property
    def accelerated(self) -> bool:
        """Whether the device is a GPU of any kind."""
        return self.device.type != "cpu"

    @property
    def _pins_memory(self) -> bool:
        return self.device.type == "cuda"

    @property
    def _workers(self) -> int:
        """The number of decoding workers. With none, the caller's thread decodes."""
        chosen_by_user = self.reader.decoding.workers is not None
        if self.device.type == "cpu" and not chosen_by_user and self.reader.workers <= _FEW_CORES:
            return 0
        return self.reader.workers

    def _seeded_examples(
        self, pictures: Pictures, batching: Batching, seed: str, first_step: int
    ) -> Iterator[tuple[Example, str]]:
        """Yield this process's examples of the epoch from `first_step` on, each with its augmentation's seed."""
        per_step = batching.batch_size * batching.passes
        examples = enumerate(self._shuffled_epoch(pictures, batching, seed))
        for index, example in islice(examples, first_step * per_step, batching.steps_per_epoch * per_step):
            index_over_all_processes = index * self.share.world_size + self.share.rank
            yield example, f"{seed} picture {index_over_all_processes}"

    def _shuffled_epoch(self, pictures: Pictures, batching: Batching, seed: str) -> Iterator[Example]:
        """Yield this process's share of an epoch, shuffled anew for each repeat of the pictures."""
        for repeat in range(batching.repeats):
            yield from pictures.shuffled(f"{seed} repeat {repeat}" if repeat else seed, self.share)

    def _augments_on_device(self, augmentation: Augmentation) -> bool:
        """Say whether the workers should only crop, and leave the other changes to be made on the whole batch."""
        # RandAugment's operations are Pillow's, and the mirroring and the colour changes must come before them.
        if augmentation.randaugment_layers:
            return False
        if self.accelerated:
            return True
        # On a CPU, a batch at a time is faster only for shifting and mirroring tiny pictures.
        return max(self.reader.preprocessing.size) <= TINY_SIDE and not augmentation.colour

    def _needs_processes(self, pictures: Pictures) -> bool:
        """Say whether the decoding workers should be processes rather than threads."""
        if not self.accelerated or self._workers < FEWEST_PROCESSES or len(pictures) < PROCESS_PICTURES:
            return False
        # Only paths and bytes can be sent to another process cheaply. A stream's pictures come as bytes.
        return not pictures.random_access or isinstance(next(pictures.in_order()).source, str | bytes)

    def _stage(self, views: AugmentedBatch) -> _StagedBatch:
        """Turn the workers' arrays into tensors. For an accelerator this runs on a thread, ahead of the step."""
        pixels = self._to_tensor(views.pixels)
        targets = self._to_tensor(self.training_targets(views.examples))
        draws = None if views.draws is None else self._to_tensor(views.draws)
        return _StagedBatch(pixels, targets, draws)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor. For CUDA it is in pinned memory, so that the copy to the GPU need not wait."""
        tensor = torch.from_numpy(array)
        if not self._pins_memory:
            return tensor
        with torch.cuda.device(self.device):  # A new thread would otherwise take memory on the first GPU.
            return tensor.pin_memory()

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self._pins_memory)
