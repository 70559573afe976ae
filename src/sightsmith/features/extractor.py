"""Running a frozen network over pictures to get their features, once for each distinct picture.

Features are cached under a key that is made of the picture's content and of all else that decides them: the decoder,
the preprocessing, the network's weights and the precision. So a picture that is moved or copied is not run again.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.table import max_table_pictures
from sightsmith.images.tiles import Tiles
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.model.tiled import MAX_TILING_THREADS, Features, TileFeatures
from sightsmith.networks.network import Network
from sightsmith.support import cache
from sightsmith.support.errors import require
from sightsmith.support.parallel import batched, ordered_map

# About this much of the features is also cached in memory, so that one run does not depend on the cache on disk.
_MEMORY_CACHE_BYTES = 256 * 2**20
_CHUNK_PICTURES = 256  # This many pictures are looked up in the cache, and stored in it, at a time.
_CHUNK_TILED_PICTURES = 32  # The features of a picture's tiles are far larger, so fewer are held at a time.
_PICTURES_PER_THREAD = 4  # A decoding thread takes this many pictures at a time.


class Extractor:
    """Computes features with a network, which it runs without its last layer, and caches them.

    Features are always cached in memory. With `on_disk`, they are also read from and written to the cache on disk.
    """

    def __init__(
        self,
        config: ModelConfig,
        network: Network,
        compute: Compute,
        reader: Reader,
        on_disk: bool,
        batch_limit: int | None = None,
    ) -> None:
        self.config = config.matched_to(network)
        self.network = network
        self.reader = reader
        self.on_disk = on_disk
        self.computed_count = 0  # how many pictures have been run through the network, rather than found in a cache

        program = self.config.program(to_device(network, compute.device).eval())
        self.runner = Runner(program, compute)
        self.batch_size = self.runner.batch_size
        if batch_limit:
            self.batch_size = min(self.batch_size, batch_limit)

        description = f"features of {reader.cache_tag} in {self.runner.arithmetic}"
        self.key_prefix = description.encode() + self.runner.program.fingerprint
        self._memory_cache: dict[bytes, bytes] = {}
        self._memory_cache_bytes = 0
        self._pictures_to_come = 0
        self.tiles_per_picture = 1  # A caller that plans its time sets this to the usual number.

    @property
    def seconds_per_picture(self) -> float:
        """The seconds that one picture's forward passes take. They are measured on first use."""
        return self._seconds_per_view * self.tiles_per_picture

    @cached_property
    def _seconds_per_view(self) -> float:
        return self.runner.seconds_per_picture()

    @property
    def is_tiled(self) -> bool:
        return self.reader.preprocessing.tile is not None

    @property
    def max_table_pictures(self) -> int:
        """The number of pictures whose features a `FeatureTable` may hold."""
        return max_table_pictures(self.network.head.linear.in_features, self.tiles_per_picture)

    def expect(self, pictures: int) -> None:
        """Announce how many pictures will come, so that the runner can judge whether a faster engine would pay."""
        self._pictures_to_come = pictures

    def uncached_share(self, pictures: Pictures) -> float:
        """Estimate, from a random sample, the share of these pictures whose features are not cached."""
        sample = next(self._chunks(pictures.shuffled("cached")))
        keys = [self._cache_key(example) for example in sample]
        cached_features = self._fetch(keys)
        return sum(key not in cached_features for key in keys) / len(keys)

    def extract(self, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        """Yield each example with its row of features, in order, as soon as its batch is done.

        The features of a picture's tiles are pooled into that one row.
        """
        for example, features in self.extract_unpooled(examples):
            if isinstance(features, TileFeatures):
                yield example, features.pooled(self.config.feature_is_novelty)
            else:
                yield example, features

    def extract_unpooled(self, examples: Iterable[Example]) -> Iterator[tuple[Example, Features]]:
        """Yield each example with the features that a head takes: one row, or a row for each of its tiles."""
        for chunk in self._chunks(examples):
            keys = [self._cache_key(example) for example in chunk]
            features = self._fetch(keys)
            # Copies of a picture have the same key, so only one of them is run.
            uncached = {key: example for key, example in zip(keys, chunk, strict=True) if key not in features}

            # The pictures still to come are assumed to miss the cache as often as those of this chunk.
            remaining = max(self._pictures_to_come, len(chunk))
            pictures_to_run = remaining * len(uncached) // len(chunk)
            self._pictures_to_come -= len(chunk)

            run = self._run_on_tiles if self.is_tiled else self._run_on_pictures
            new_rows = run(uncached.values(), pictures_to_run)
            new_features = {}
            try:
                for key, example in zip(keys, chunk, strict=True):
                    if key not in features:
                        new_features[key] = next(new_rows).tobytes()
                        features[key] = new_features[key]
                    yield example, self._from_bytes(features[key])
            finally:  # What has been yielded is cached even if the caller stops early.
                self._store(new_features)

    def mean_pooled_columns(self, rows: np.ndarray) -> np.ndarray:
        """Return the columns of the features that are means over a feature map, which a crop or a turn changes least.

        Rows whose columns do not follow the head's taps, such as randomly projected ones, are returned whole.
        """
        head = self.network.head
        tap_widths = [self.network.trunk.widths[tap] for tap in head.taps]
        if sum(tap_widths) != rows.shape[1]:
            return rows
        is_mean_tap = [pooling == "" for pooling in head.poolings]  # The mean is the pooling that has no name.
        return rows[:, np.repeat(is_mean_tap, tap_widths)]

    def read_tiles(self, examples: Iterable[Example], pictures_to_come: int) -> Iterator[Tiles]:
        """Yield each example's tiles, which are cut on the reader's threads, and tell the runner how many to expect."""
        threads = min(self.reader.workers, MAX_TILING_THREADS)
        for number, tiles in enumerate(ordered_map(self.reader.read_tiles, examples, threads)):
            if number == 0:
                self.runner.expect(pictures_to_come * len(tiles.boxes))
            yield tiles

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Return the features of a batch of prepared pixels, without the cache."""
        rows = self.runner(pixels)
        require(np.isfinite(rows).all(), "These weights give NaN features; use others, or --precision fp32.")
        return rows

    def _chunks(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        return batched(examples, _CHUNK_TILED_PICTURES if self.is_tiled else _CHUNK_PICTURES)

    def _from_bytes(self, content: bytes) -> Features:
        if self.is_tiled:
            return TileFeatures.from_bytes(content, self.network.head.linear.in_features)
        return np.frombuffer(content, np.float32)

    def _run_on_tiles(self, examples: Iterable[Example], pictures_to_come: int) -> Iterator[Features]:
        """Yield the features of each example's tiles."""
        for tiles in self.read_tiles(examples, pictures_to_come):
            features = TileFeatures.compute(self.run, tiles, self.batch_size)
            self.computed_count += 1
            yield features

    def _run_on_pictures(self, examples: Iterable[Example], pictures_to_come: int) -> Iterator[Features]:
        """Yield each example's features. The pictures are decoded on the reader's threads, and run in batches."""
        self.runner.expect(pictures_to_come)

        def read_pixels(example: Example) -> np.ndarray:
            return self.reader.preprocessing.pixels(self.reader.read(example))

        pixels = ordered_map(read_pixels, examples, self.reader.workers, _PICTURES_PER_THREAD)
        for batch in batched(pixels, self.batch_size):
            rows = self.run(np.stack(batch))
            self.computed_count += len(rows)
            yield from rows

    def _cache_key(self, example: Example) -> bytes:
        return self.key_prefix + content_digest(example)

    def _fetch(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """Return the features that are cached under any of these keys, in memory or else on disk."""
        features = {key: self._memory_cache[key] for key in keys if key in self._memory_cache}
        if self.on_disk:
            features |= cache.fetch(set(keys) - features.keys())
        return features

    def _store(self, features: dict[bytes, bytes]) -> None:
        """Cache new features: in memory while there is room, and on disk if that cache is in use."""
        if not features:
            return
        if self._memory_cache_bytes < _MEMORY_CACHE_BYTES:
            self._memory_cache |= features
            self._memory_cache_bytes += sum(map(len, features.values()))
        if self.on_disk:
            cache.store(features)
