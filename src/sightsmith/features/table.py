"""`FeatureTable`, which holds the features of labelled pictures in one array."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder

# Callers keep one table's features within this. Fitting a head needs about as much again.
MAX_FEATURE_BYTES = 2 * 2**30
# An example from a stream holds its file's bytes. A table keeps this much of those, so that a report can show pictures.
_MAX_CONTENT_BYTES = 256 * 2**20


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

    @classmethod
    def collect(
        cls, pairs: Iterable[tuple[Example, np.ndarray]], max_count: int, width: int, encoder: LabelEncoder
    ) -> "FeatureTable":
        """Return a table of these examples and their features. There must be no more than `max_count` of them.

        The array is allocated once and then filled, so that the features are never in memory twice.
        """
        rows = np.empty((max_count, width), np.float32)
        examples: list[Example] = []
        content_bytes = 0
        for index, (example, row) in enumerate(pairs):
            rows[index] = row
            if isinstance(example.source, bytes):
                content_bytes += len(example.source)
                if content_bytes > _MAX_CONTENT_BYTES:
                    example = replace(example, source=b"")
            examples.append(example)
        return cls(rows[: len(examples)], encoder.encode(examples), np.array(examples, object))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "FeatureTable") -> "FeatureTable":
        return FeatureTable(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.examples, other.examples]),
        )

    def __getitem__(self, selection: np.ndarray | slice) -> "FeatureTable":
        return FeatureTable(self.rows[selection], self.labels[selection], self.examples[selection])
