"""A frozen network's features for labelled pictures, computed once for each distinct picture."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.networks.network import Network
from sightsmith.support import cache
from sightsmith.support.errors import require
from sightsmith.support.parallel import batched, ordered_map

_REMEMBERED_BYTES = 256 * 2**20  # in memory, so that one run does not depend on the disk's cache
_CHUNK = 256


class Extractor:
    """Runs a network without its last layer. `on_disk` keeps the features in the cache, by each picture's content."""

    def __init__(
        self,
        config: ModelConfig,
        network: Network,
        compute: Compute,
        reader: Reader,
        on_disk: bool,
        batch_limit: int | None = None,
    ) -> None:
        self.runner = runner = Runner(config.program(to_device(network, compute.device).eval()), compute)
        self.network, self.reader, self.on_disk = network, reader, on_disk
        self.computed = 0
        self._batch_size = min(runner.batch_size, batch_limit or runner.batch_size)
        self.prefix = (
            f"features of {reader.cache_tag}".encode() + runner.program.fingerprint + compute.precision.encode()
        )
        self._remembered: dict[bytes, bytes] = {}
        self._ahead = 0

    @cached_property
    def seconds(self) -> float:
        """Of an eager forward pass, for one picture."""
        return self.runner.program.seconds_per_picture(self.runner.compute.device)

    def expect(self, pictures: int) -> None:
        self._ahead = pictures

    def new_share(self, pictures: Pictures) -> float:
        """About what share of the pictures have no features in the cache."""
        sample = next(batched(pictures.shuffled("cached"), _CHUNK))
        known = self._known(sample)
        return sum(self._key(example) not in known for example in sample) / len(sample)

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        """Each example with its features, in order, as soon as its batch is done."""
        for chunk in batched(examples, _CHUNK):
            keys, known = list(map(self._key, chunk)), self._known(chunk)
            missing = {key: example for key, example in zip(keys, chunk, strict=True) if key not in known}
            self.runner.expect(max(self._ahead, len(chunk)) * len(missing) // len(chunk))
            self._ahead -= len(chunk)
            computed, made = self._compute(missing.values()), {}
            try:
                for key, example in zip(keys, chunk, strict=True):
                    if key not in known:
                        known[key] = made[key] = next(computed).tobytes()
                    yield example, np.frombuffer(known[key], np.float32)
            finally:  # also if the caller stops early
                self._keep(made)

    def means(self, rows: np.ndarray) -> np.ndarray:
        """The columns of the plain taps, which a crop or a turn changes least. Projected rows are left whole."""
        head = self.network.head
        plain = np.repeat([not how for how in head.poolings], [self.network.trunk.widths[tap] for tap in head.taps])
        return rows[:, plain] if len(plain) == rows.shape[1] else rows

    def _key(self, example: Example) -> bytes:
        return self.prefix + content_digest(example)

    def _known(self, examples: Sequence[Example]) -> dict[bytes, bytes]:
        keys = set(map(self._key, examples))
        known = {key: self._remembered[key] for key in keys if key in self._remembered}
        return known | (cache.fetch(keys - known.keys()) if self.on_disk else {})

    def _compute(self, examples: Iterable[Example]) -> Iterator[np.ndarray]:
        def prepare(example: Example) -> np.ndarray:
            return self.reader.preprocessing.pixels(self.reader.read(example))

        for pixels in batched(ordered_map(prepare, examples, self.reader.workers, 4), self._batch_size):
            rows = self.runner(np.stack(pixels))
            require(np.isfinite(rows).all(), "These weights give NaN features; use others, or --precision fp32.")
            self.computed += len(rows)
            yield from rows

    def _keep(self, made: dict[bytes, bytes]) -> None:
        if made and len(self._remembered) * max(map(len, made.values())) < _REMEMBERED_BYTES:
            self._remembered |= made
        if made and self.on_disk:
            cache.store(made)
