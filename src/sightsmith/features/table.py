"""`FeatureTable`, which holds the features of labelled pictures in one array."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.model.tiled import Features, TileFeatures

# Callers keep one table's features within this. Fitting a head needs about as much again.
MAX_FEATURE_BYTES = 2 * 2**30
# An example from a stream holds its file's bytes. A table keeps this much of those, so that a report can show pictures.
_MAX_CONTENT_BYTES = 256 * 2**20


def max_table_pictures(feature_count: int, tiles_per_picture: int) -> int:
    """Return how many pictures' features a table has room for. It has a row for each of their tiles."""
    picture_bytes = np.float32().nbytes * feature_count * tiles_per_picture
    return max(1, MAX_FEATURE_BYTES // picture_bytes)


def to_half_precision(rows: np.ndarray) -> np.ndarray:
    """Return features as float16. They are clipped first, since a large one would otherwise become infinite."""
    largest = float(np.finfo(np.float16).max)
    return rows.clip(-largest, largest).astype(np.float16)


@dataclass(frozen=True)
class FeatureTable:
    """The features, labels and examples of N pictures. Indexing selects pictures, and `+` joins two tables."""

    rows: np.ndarray  # N×D features, as float32
    labels: np.ndarray  # as `LabelEncoder.encode` returns them
    examples: np.ndarray  # an array of `Example` objects, so that it can be indexed like the other two
    # If the pictures are seen in tiles, this is an array of their `TileFeatures`, and `rows` are the pooled ones.
    tiles: np.ndarray | None = None

    @classmethod
    def collect(
        cls,
        pairs: Iterable[tuple[Example, Features]],
        max_count: int,
        width: int,
        encoder: LabelEncoder,
        feature_is_novelty: bool = False,
    ) -> "FeatureTable":
        """Return a table of these examples and their features. There must be no more than `max_count` of them.

        The array is allocated once and then filled, so that the features are never in memory twice.
        """
        rows = np.empty((max_count, width), np.float32)
        examples: list[Example] = []
        tiles: list[TileFeatures] = []
        content_bytes = 0
        for index, (example, features) in enumerate(pairs):
            if isinstance(features, TileFeatures):
                tiles.append(features)
                rows[index] = features.pooled(feature_is_novelty)
            else:
                rows[index] = features
            if isinstance(example.source, bytes):
                content_bytes += len(example.source)
                if content_bytes > _MAX_CONTENT_BYTES:
                    example = replace(example, source=b"")
            examples.append(example)
        tile_column = np.array(tiles, object) if tiles else None
        return cls(rows[: len(examples)], encoder.encode(examples), np.array(examples, object), tile_column)

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "FeatureTable") -> "FeatureTable":
        tile_columns = [tiles for tiles in (self.tiles, other.tiles) if tiles is not None]
        return FeatureTable(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.examples, other.examples]),
            np.concatenate(tile_columns) if tile_columns else None,
        )

    def __getitem__(self, selection: np.ndarray | slice) -> "FeatureTable":
        tiles = None if self.tiles is None else self.tiles[selection]
        return FeatureTable(self.rows[selection], self.labels[selection], self.examples[selection], tiles)


def number_groups(examples: Iterable[Example]) -> np.ndarray:
    """Return the number of each picture's group, counting from 0. A picture with no `group_id` is a group by itself."""
    group_numbers: dict[str | int, int] = {}
    picture_groups = []
    for index, example in enumerate(examples):
        key = example.group_id or index
        picture_groups.append(group_numbers.setdefault(key, len(group_numbers)))
    return np.array(picture_groups)
