"""A frozen network's features for labelled pictures, computed once for each distinct picture."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith import cache
from sightsmith.classifier.card import Card
from sightsmith.console import say, track
from sightsmith.data.labels import Labels
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.reader import Example, Reader
from sightsmith.data.signatures import content_digest
from sightsmith.data.sources.base import Pictures
from sightsmith.engines.hardware import to_device
from sightsmith.engines.runner import Compute, Runner
from sightsmith.errors import require
from sightsmith.networks.network import Network

FEATURE_BYTES = 2 * 2**30  # for the training pictures' features; fitting needs about as much again
_REMEMBERED_BYTES = 256 * 2**20  # in memory, so that one run does not depend on the disk's cache
_CHUNK = 256


@dataclass(frozen=True)
class LabelledRows:
    rows: np.ndarray
    labels: np.ndarray

    def __add__(self, other: "LabelledRows") -> "LabelledRows":
        return LabelledRows(np.vstack([self.rows, other.rows]), np.concatenate([self.labels, other.labels]))

    def __getitem__(self, chosen: np.ndarray) -> "LabelledRows":
        return LabelledRows(self.rows[chosen], self.labels[chosen])


class Extractor:
    """Runs a network without its last layer. `on_disk` keeps the features in the cache, by each picture's content."""

    def __init__(
        self,
        card: Card,
        network: Network,
        compute: Compute,
        reader: Reader,
        on_disk: bool,
        batch_limit: int | None = None,
    ) -> None:
        self.runner = runner = Runner(card.program(to_device(network, compute.device).eval()), compute)
        self.reader, self.on_disk = reader, on_disk
        self.computed = 0
        self._batch_size = min(runner.batch_size, batch_limit or runner.batch_size)
        self._prefix = b"features" + runner.program.fingerprint + compute.precision.encode()
        self._remembered: dict[bytes, bytes] = {}
        self._ahead = 0

    def expect(self, pictures: int) -> None:
        self._ahead = pictures

    def try_on(self, pictures: Pictures, in_all: int) -> int:
        """Compute a few features, so that the runner is timed. Returns how many of `in_all` are probably new."""
        sample = next(batched(pictures.shuffled("pace"), _CHUNK))
        known = self._known(sample)
        missing = [example for example in sample if self._key(example) not in known]
        self.runner.expect(work := in_all * len(missing) // len(sample))
        self._compute(missing[: 4 * self._batch_size])
        return work

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        for chunk in batched(examples, _CHUNK):
            known = self._known(chunk)
            missing = [example for example in chunk if self._key(example) not in known]
            self.runner.expect(max(self._ahead, len(chunk)) * len(missing) // len(chunk))
            self._ahead -= len(chunk)
            known |= self._compute(missing)
            yield from ((example, np.frombuffer(known[self._key(example)], np.float32)) for example in chunk)

    def _key(self, example: Example) -> bytes:
        return self._prefix + content_digest(example)

    def _known(self, examples: Sequence[Example]) -> dict[bytes, bytes]:
        keys = set(map(self._key, examples))
        known = {key: self._remembered[key] for key in keys if key in self._remembered}
        return known | (cache.fetch(keys - known.keys()) if self.on_disk else {})

    def _compute(self, examples: Sequence[Example]) -> dict[bytes, bytes]:
        def prepare(example: Example) -> np.ndarray:
            return self.reader.preprocessing.pixels(self.reader.read(example))

        prepared = batched(ordered_map(prepare, examples, self.reader.workers, 4), self._batch_size)
        rows = [row for pixels in prepared for row in self.runner(np.stack(pixels))]
        require(np.isfinite(rows).all(), "These weights give NaN features; use others, or --precision fp32.")
        made = {self._key(example): row.tobytes() for example, row in zip(examples, rows, strict=True)}
        self.computed += len(made)
        if rows and len(self._remembered) * rows[0].nbytes < _REMEMBERED_BYTES:
            self._remembered |= made
        if self.on_disk:
            cache.keep(made)
        return made

    def table(self, pictures: Pictures, labels: Labels, width: int, seed: int) -> LabelledRows:
        """The features of all the pictures, or of a sample if all would exceed the memory bound."""
        total, sample = pictures.sample(FEATURE_BYTES // (4 * width), seed)
        if total < len(pictures):
            say(f"The head uses {total:,} of {len(pictures):,} pictures, to bound memory; --tune all uses them all.")
        rows, targets = np.empty((total, width), np.float32), []
        for index, (example, row) in enumerate(track(self.rows(sample), "Features", total)):
            rows[index] = row
            targets.append(labels.encode([example]))
        return LabelledRows(rows, np.concatenate(targets))
