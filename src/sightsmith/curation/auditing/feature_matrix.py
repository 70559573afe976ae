"""The features of all the audited pictures as one array, kept within a bound on memory by random projection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import View, views_of
from sightsmith.support.console import track
from sightsmith.support.parallel import batched

_MAX_BYTES = 2**29  # Features that would take more than this are projected to fewer columns.
_MIN_VIEW_WIDTH = 128  # No view is projected to fewer columns than this, whatever the memory.
_FLOAT32_BYTES = 4
_CHUNK_PICTURES = 1024


class FeatureMatrix(NamedTuple):
    """A row of features for each picture, and the views: the ranges of columns that a head is fitted on separately."""

    rows: np.ndarray
    views: tuple[View, ...]


def compute_feature_matrix(examples: Sequence[Example], extractor: Extractor) -> FeatureMatrix:
    """Return the examples' features. If they would take too much memory, each view is projected at random."""
    views = views_of(extractor.network)
    full_width = extractor.network.head.linear.in_features
    view_width = max(_MIN_VIEW_WIDTH, _MAX_BYTES // (_FLOAT32_BYTES * len(examples) * len(views)))
    width = min(full_width, view_width * len(views))
    must_project = width < full_width

    rows = np.empty((len(examples), width), np.float32)
    projections: list[np.ndarray] = []
    filled = 0
    extractor.expect(len(examples))
    for chunk in batched(track(extractor.rows(examples), "Features", len(examples)), _CHUNK_PICTURES):
        block = np.stack([row for _, row in chunk])
        if must_project:
            if not projections:
                projections = [_random_projection(view, block, view_width) for view in views]
            pairs = zip(views, projections, strict=True)
            block = np.hstack([block[:, view.columns] @ projection for view, projection in pairs])
        rows[filled : filled + len(block)] = block
        filled += len(block)

    if must_project:
        views = tuple(
            View(view.name, slice(index * view_width, (index + 1) * view_width), view.prior)
            for index, view in enumerate(views)
        )
    return FeatureMatrix(rows, views)


def _random_projection(view: View, sample_rows: np.ndarray, width: int) -> np.ndarray:
    """Return a Gaussian matrix that projects a view's columns to `width` columns.

    Columns cannot be standardised once they are mixed, so for a standardised view the matrix also divides each by its
    standard deviation in the sample.
    """
    columns = sample_rows[:, view.columns]
    projection = np.random.default_rng(0).standard_normal((columns.shape[1], width), np.float32)
    if not view.standardised:
        return projection
    deviations = columns.std(0)
    # The floor keeps a column that is almost constant from being magnified.
    floor = deviations.mean() * 0.1 + 1e-12
    return projection / np.maximum(deviations, floor)[:, None]
