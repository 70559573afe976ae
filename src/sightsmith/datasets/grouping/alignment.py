"""Geometric verification: measuring the evidence that two pictures show the very same object.

Key points whose descriptors are each other's nearest neighbours are matched. RANSAC then fits a similarity transform
(shift, rotation and scale) to the matches. The first picture's detail map is warped onto the second's, both are cut
into square cells, and the normalised cross-correlation of each pair of cells is computed. Two shots of one object
correlate in nearly every cell. Two objects of one make, or two objects before one backdrop, correlate only in some.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from sightsmith.datasets.grouping.local_features import LocalFeatures, root_sift

_MIN_DESCRIPTOR_SIMILARITY = 0.8  # The descriptors of a match have a cosine similarity above this.
_MAX_ROTATION_DIFFERENCE = 20  # Two matches agree on the rotation if they differ by fewer degrees than this.
_MAX_REPROJECTION_ERROR = 2.0  # An inlier lands within this many pixels of its partner, on the detail map.
_MIN_INLIERS = 6
_MIN_FOREGROUND_INLIERS = 8

_CELL_SIDE = 16
_NOISE_DEVIATION = 12.0  # A cell whose standard deviation is at most this holds little but noise.
_MIN_TEXTURED_CELLS = 3
_MIN_OVERLAP = 0.25  # The first picture must cover this share of the second's cells.


class AlignmentScore(NamedTuple):
    """How well two pictures agree once they are aligned. All is 0 if they cannot be aligned."""

    inliers: int = 0  # The number of matched key points that agree on the transform.
    median_correlation: float = 0.0
    low_correlation: float = 0.0  # The correlation in nearly the worst cell.


class CellCorrelation(NamedTuple):
    """The correlation of two detail maps in the median cell, and in nearly the worst (a sixteenth are worse)."""

    median: float
    low: float


class _SimilarityTransform(NamedTuple):
    """A shift, rotation and scale as a 2×3 matrix, and the number of matches that agree on it."""

    matrix: np.ndarray
    inliers: int


def score_alignment(first: LocalFeatures, second: LocalFeatures) -> AlignmentScore:
    """Align two pictures by their key points, and return how well they then agree."""
    if min(len(first.key_points), len(second.key_points)) < _MIN_INLIERS:
        return AlignmentScore()
    sources, targets = _match_key_points(first, second)
    transform = _fit_transform(sources, targets)
    if transform is None:
        return AlignmentScore()

    median, low = correlate_cells(first, second, transform.matrix)
    # The transform may be that of a backdrop. If the object before it matches too, but has moved, that explains the
    # cells that correlate badly.
    if low < median and _outliers_agree(sources, targets, transform.matrix):
        low = median
    return AlignmentScore(transform.inliers, median, low)


def correlate_cells(first: LocalFeatures, second: LocalFeatures, matrix: np.ndarray | None = None) -> CellCorrelation:
    """Correlate two detail maps cell by cell, after warping the first by a 2×3 `matrix` if there is one.

    The result is 0 if the maps overlap too little, or have too little texture.
    """
    if matrix is None:
        matrix = np.eye(2, 3)
    height, width = second.detail_map.shape
    # What the first picture does not cover is filled with NaN, which marks the cells outside the overlap.
    warped = cv2.warpAffine(first.detail_map.astype(np.float32), matrix, (width, height), borderValue=math.nan)
    first_cells = _centred_cells(warped)
    second_cells = _centred_cells(second.detail_map.astype(np.float32))
    first_deviations = np.sqrt(np.square(first_cells).mean((1, 2)))
    second_deviations = np.sqrt(np.square(second_cells).mean((1, 2)))

    in_overlap = np.isfinite(first_deviations)
    is_textured = in_overlap & (np.maximum(first_deviations, second_deviations) > _NOISE_DEVIATION)
    if is_textured.sum() < _MIN_TEXTURED_CELLS or in_overlap.mean() < _MIN_OVERLAP:
        return CellCorrelation(0.0, 0.0)

    covariances = (first_cells * second_cells)[is_textured].mean((1, 2))
    scales = (first_deviations * second_deviations)[is_textured] + 1  # The 1 avoids dividing by 0 where one is flat.
    correlations = np.sort(covariances / scales)
    count = len(correlations)
    return CellCorrelation(median=float(correlations[count // 2]), low=float(correlations[count // 16]))


def _match_key_points(first: LocalFeatures, second: LocalFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Return the key points of each picture whose descriptors are mutual nearest neighbours, row for row."""
    similarities = root_sift(first.descriptors) @ root_sift(second.descriptors).T
    nearest_in_second = similarities.argmax(1)
    nearest_in_first = similarities.argmax(0)
    is_mutual = nearest_in_first[nearest_in_second] == np.arange(len(nearest_in_second))
    is_match = is_mutual & (similarities.max(1) > _MIN_DESCRIPTOR_SIMILARITY)
    return first.key_points[is_match], second.key_points[nearest_in_second[is_match]]


def _fit_transform(sources: np.ndarray, targets: np.ndarray) -> _SimilarityTransform | None:
    """Fit the transform that takes most of these key points to their partners, or return None if too few agree."""
    if len(sources) < _MIN_INLIERS:
        return None

    # The angles of its two key points give each match a rotation. Only matches near the commonest one go to RANSAC.
    rotations = np.radians(sources[:, 2] - targets[:, 2])
    agreement = np.cos(rotations[:, None] - rotations) > math.cos(math.radians(_MAX_ROTATION_DIFFERENCE))
    is_consistent = agreement[agreement.sum(1).argmax()]
    if is_consistent.sum() < _MIN_INLIERS:
        return None

    matrix, is_inlier = cv2.estimateAffinePartial2D(
        np.ascontiguousarray(sources[is_consistent, :2]),
        np.ascontiguousarray(targets[is_consistent, :2]),
        ransacReprojThreshold=_MAX_REPROJECTION_ERROR,
        maxIters=100,
    )
    if matrix is None or is_inlier.sum() < _MIN_INLIERS:
        return None
    return _SimilarityTransform(matrix, int(is_inlier.sum()))


def _outliers_agree(sources: np.ndarray, targets: np.ndarray, matrix: np.ndarray) -> bool:
    """Return whether many of the matches that `matrix` does not explain agree on a second transform."""
    projected = sources[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    is_outlier = np.linalg.norm(projected - targets[:, :2], axis=1) > _MAX_REPROJECTION_ERROR
    transform = _fit_transform(sources[is_outlier], targets[is_outlier])
    return transform is not None and transform.inliers >= _MIN_FOREGROUND_INLIERS


def _centred_cells(detail_map: np.ndarray) -> np.ndarray:
    """Cut a detail map into square cells, and subtract the mean of every column and row within each cell.

    That removes horizontal and vertical lines, which all objects of one make may share.
    """
    rows, spare_height = divmod(detail_map.shape[0], _CELL_SIDE)
    columns, spare_width = divmod(detail_map.shape[1], _CELL_SIDE)
    top = spare_height // 2
    left = spare_width // 2
    cropped = detail_map[top : top + rows * _CELL_SIDE, left : left + columns * _CELL_SIDE]

    cells = cropped.reshape(rows, _CELL_SIDE, columns, _CELL_SIDE).swapaxes(1, 2).reshape(-1, _CELL_SIDE, _CELL_SIDE)
    cells = cells - cells.mean(1, keepdims=True)
    return cells - cells.mean(2, keepdims=True)
