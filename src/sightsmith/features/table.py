"""The features of labelled pictures, as one array."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder

FEATURE_BYTES = 2 * 2**30  # for one table; fitting a head needs about as much again
_CONTENT_BYTES = 256 * 2**20  # of pictures from a stream, kept so that a report can show them


def halved(rows: np.ndarray) -> np.ndarray:
    """In half precision, where a large feature would otherwise become infinite."""
    most = float(np.finfo(np.float16).max)
    return rows.clip(-most, most).astype(np.float16)


@dataclass(frozen=True)
class FeatureTable:
    rows: np.ndarray
    labels: np.ndarray  # encoded
    examples: np.ndarray  # of `Example` objects

    @classmethod
    def collect(
        cls, pairs: Iterable[tuple[Example, np.ndarray]], most: int, width: int, labels: LabelEncoder
    ) -> "FeatureTable":
        rows, examples, room = np.empty((most, width), np.float32), list[Example](), _CONTENT_BYTES
        for example, row in pairs:
            rows[len(examples)] = row
            if isinstance(example.source, bytes) and (room := room - len(example.source)) < 0:
                example = replace(example, source=b"")
            examples.append(example)
        return cls(rows[: len(examples)], labels.encode(examples), np.array(examples, object))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "FeatureTable") -> "FeatureTable":
        return FeatureTable(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, chosen: np.ndarray | slice) -> "FeatureTable":
        return FeatureTable(self.rows[chosen], self.labels[chosen], self.examples[chosen])
