"""Finding the pictures that are most like a given one, by their features."""

from collections.abc import Callable, Sequence

import numpy as np

from sightsmith.features.head import FeatureSet
from sightsmith.model.novelty import unit_rows

_MEAN_SAMPLE = 2000  # The mean of the features is taken over at most this many pictures.
_MEAN_SHRINKAGE = 20  # The mean of this many pictures is halved, and that of many more is left nearly whole.
_CHUNK_ROWS = 4096  # This many pictures' features are in memory at a time.


def find_most_similar(
    query: np.ndarray, rows_at: Callable[[slice], np.ndarray], count: int, feature_sets: Sequence[FeatureSet], top: int
) -> list[tuple[int, float]]:
    """Return the index and the similarity of the `top` pictures whose features are most like `query`, the best first.

    `rows_at` returns the features of a slice of the `count` pictures. Similarity runs from -1 to 1. It is the cosine
    between the features once their mean is taken off, averaged over the `feature_sets`.
    """
    if not count:
        return []
    # The standardised feature set is that of the network's earlier stages, which match mostly colour and grain.
    column_ranges = [feature_set.columns for feature_set in feature_sets if not feature_set.standardised]
    mean = _shrunken_mean(rows_at, count)
    centred_query = query - mean

    chunks = []
    for start in range(0, count, _CHUNK_ROWS):
        rows = rows_at(slice(start, start + _CHUNK_ROWS)) - mean
        cosines = [_cosines(rows[:, columns], centred_query[columns]) for columns in column_ranges]
        chunks.append(np.mean(cosines, 0))
    similarities = np.concatenate(chunks).clip(-1, 1)

    best_first = np.argsort(-similarities, kind="stable")
    return [(int(index), float(similarities[index])) for index in best_first[:top]]


def _shrunken_mean(rows_at: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    """Estimate what the features of all pictures share.

    The mean of a few pictures is shrunk towards zero, because much of it is particular to each of them.
    """
    sample = rows_at(slice(0, count, count // _MEAN_SAMPLE + 1))
    return sample.mean(0, np.float32) * (count / (count + _MEAN_SHRINKAGE))


def _cosines(rows: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the cosine between each row and the query."""
    return unit_rows(rows) @ unit_rows(query[None])[0]
