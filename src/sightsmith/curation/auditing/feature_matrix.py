"""The features of all the audited pictures as one array, kept within a bound on memory by random projection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import FeatureSet, feature_sets_of
from sightsmith.support.console import track
from sightsmith.support.parallel import batched

_MAX_BYTES = 2**29  # Features that would take more than this are projected to fewer columns.
_MIN_SET_WIDTH = 128  # No feature set is projected to fewer columns than this, whatever the memory.
_FLOAT32_BYTES = 4
_CHUNK_PICTURES = 1024


class FeatureMatrix(NamedTuple):
    """A row of features for each picture, and the feature sets that its columns fall into."""

    rows: np.ndarray
    feature_sets: tuple[FeatureSet, ...]


def compute_feature_matrix(examples: Sequence[Example], extractor: Extractor) -> FeatureMatrix:
    """Return the examples' features. If they would take too much memory, each set is projected at random."""
    feature_sets = feature_sets_of(extractor.network)
    full_width = extractor.network.head.linear.in_features
    set_width = max(_MIN_SET_WIDTH, _MAX_BYTES // (_FLOAT32_BYTES * len(examples) * len(feature_sets)))
    width = min(full_width, set_width * len(feature_sets))
    must_project = width < full_width

    rows = np.empty((len(examples), width), np.float32)
    projections: list[np.ndarray] = []
    filled = 0
    extractor.expect(len(examples))
    for chunk in batched(track(extractor.extract(examples), "Computing features", len(examples)), _CHUNK_PICTURES):
        block = np.stack([row for _, row in chunk])
        if must_project:
            if not projections:
                projections = [_random_projection(feature_set, block, set_width) for feature_set in feature_sets]
            pairs = zip(feature_sets, projections, strict=True)
            block = np.hstack([block[:, feature_set.columns] @ projection for feature_set, projection in pairs])
        rows[filled : filled + len(block)] = block
        filled += len(block)

    if must_project:
        feature_sets = tuple(
            FeatureSet(feature_set.name, slice(index * set_width, (index + 1) * set_width), feature_set.prior_weight)
            for index, feature_set in enumerate(feature_sets)
        )
    return FeatureMatrix(rows, feature_sets)


def _random_projection(feature_set: FeatureSet, sample_rows: np.ndarray, width: int) -> np.ndarray:
    """Return a Gaussian matrix that projects a feature set's columns to `width` columns.

    Columns cannot be standardised once they are mixed, so for a standardised set the matrix also divides each by its
    standard deviation in the sample.
    """
    columns = sample_rows[:, feature_set.columns]
    projection = np.random.default_rng(0).standard_normal((columns.shape[1], width), np.float32)
    if not feature_set.standardised:
        return projection
    deviations = columns.std(0)
    # The floor keeps a column that is almost constant from being magnified.
    floor = deviations.mean() * 0.1 + 1e-12
    return projection / np.maximum(deviations, floor)[:, None]
