"""Finding the pairs of pictures that may show the same object, and grading the evidence for each pair.

Aligning every pair would take quadratic time, so candidates are retrieved by voting. The descriptors of all key points
are reduced by PCA and put into one approximate nearest-neighbour index. Each key point votes for the pictures in which
its nearest neighbours lie, and each picture is aligned only with the few that get most of its votes.

The score of the alignment then gives the pair a grade, from 1 (weak evidence) to 3 (strong). Callers choose which grade
to trust, because objects that are made alike reach the low grades too.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import cv2
import numpy as np

from sightsmith.datasets.grouping.alignment import AlignmentScore, score_alignment
from sightsmith.datasets.grouping.components import Pair
from sightsmith.datasets.grouping.local_features import DESCRIPTOR_LENGTH, LocalFeatures, root_sift
from sightsmith.support.parallel import ordered_map

# The lowest score that earns each grade. A correlation of -1 sets no limit.
GRADE_THRESHOLDS = {
    1: AlignmentScore(inliers=8, median_correlation=0.3, low_correlation=-1),
    2: AlignmentScore(inliers=20, median_correlation=0.6, low_correlation=-1),
    3: AlignmentScore(inliers=20, median_correlation=0.9, low_correlation=0.8),
}
TOP_GRADE = max(GRADE_THRESHOLDS)
# Pictures with a repeating pattern, such as trays of parts, agree on this many key points only if they show one object.
_MIN_PATTERN_INLIERS = 40

_PCA_DIMENSIONS = 32
_PCA_PICTURES = 100  # The principal axes are estimated from at most this many pictures.
_FLANN_KD_TREES = 1  # This is FLANN's number for an index of randomised k-d trees.
_VOTES_PER_KEY_POINT = 5
_QUERIES_PER_THREAD = 4096
_MIN_VOTES = 4
_CANDIDATES_PER_PICTURE = 6


def find_matches(
    features: Sequence[LocalFeatures], workers: int, known_count: int | None = None
) -> dict[Pair, AlignmentScore]:
    """Return the pairs of pictures that earn a grade, with their scores. The lower index of a pair comes first.

    With `known_count`, the first so many pictures are known ones and the rest are new. Only pairs of a known and a new
    picture are then looked for.
    """

    def score_pair(pair: Pair) -> AlignmentScore:
        first, second = pair
        return score_alignment(features[first], features[second])

    candidates = _find_candidates(features, known_count, workers)
    scores = ordered_map(score_pair, candidates, workers, 64)
    return {pair: score for pair, score in zip(candidates, scores, strict=True) if _grade(score)}


def pattern_pairs(matches: dict[Pair, AlignmentScore]) -> list[Pair]:
    """Return the pairs that correlate as two shots of one object do, and yet agree on few key points.

    That is the sign of a repeating pattern, such as trays of parts have: each key point has many equal partners.
    """
    least_correlation = GRADE_THRESHOLDS[TOP_GRADE].median_correlation
    return [
        pair for pair, score in matches.items() if _grade(score) == 1 and score.median_correlation >= least_correlation
    ]


def grade_matches(matches: dict[Pair, AlignmentScore], crowded: Collection[int] = ()) -> dict[Pair, int]:
    """Return each pair's grade. Among `crowded` pictures with a repeating pattern, it takes more to rise above 1."""
    patterned = {index for pair in pattern_pairs(matches) for index in pair}
    grades = {}
    for pair, score in matches.items():
        may_be_chance = any(index in crowded for index in pair) and any(index in patterned for index in pair)
        grades[pair] = 1 if may_be_chance and score.inliers < _MIN_PATTERN_INLIERS else _grade(score)
    return grades


def _grade(score: AlignmentScore) -> int:
    """Return the highest grade whose thresholds a score meets, or 0 if there is none."""
    for grade in range(TOP_GRADE, 0, -1):
        if all(value >= threshold for value, threshold in zip(score, GRADE_THRESHOLDS[grade], strict=True)):
            return grade
    return 0


def _find_candidates(features: Sequence[LocalFeatures], known_count: int | None, workers: int) -> list[Pair]:
    """Return the pairs of pictures that are worth aligning, because many of their key points resemble each other."""
    # The key points of all pictures are laid end to end.
    picture_of_point = np.repeat(np.arange(len(features)), [len(picture.key_points) for picture in features])
    if known_count is None:
        indexed_points = query_points = slice(None)
    else:
        first_new_point = int(np.searchsorted(picture_of_point, known_count))
        indexed_points = slice(first_new_point)
        query_points = slice(first_new_point, None)
    voters = picture_of_point[query_points]
    if len(picture_of_point[indexed_points]) <= _PCA_DIMENSIONS or not len(voters):
        return []

    step = len(features) // _PCA_PICTURES + 1
    axes = _principal_axes(features[:known_count:step])
    descriptors = np.vstack([root_sift(picture.descriptors) @ axes for picture in features])
    neighbours = _find_nearest_points(descriptors[indexed_points], descriptors[query_points], workers)
    return _most_voted_pairs(voters, picture_of_point[neighbours], len(features))


def _principal_axes(sample: Sequence[LocalFeatures]) -> np.ndarray:
    """Return, as columns, the directions in which the descriptors of these pictures vary most."""
    descriptors = np.vstack([root_sift(picture.descriptors) for picture in sample])
    covariance = np.cov(descriptors.T) if len(descriptors) > 1 else np.eye(DESCRIPTOR_LENGTH)
    _, eigenvectors = np.linalg.eigh(covariance)  # They come in rising order of their eigenvalues.
    return eigenvectors[:, -_PCA_DIMENSIONS:].astype(np.float32)


def _find_nearest_points(descriptors: np.ndarray, queries: np.ndarray, workers: int) -> np.ndarray:
    """Return the indices of each query's approximate nearest neighbours among the descriptors."""
    cv2.setRNGSeed(0)  # The trees are random, and the same pictures must always give the same groups.
    index = cv2.flann.Index(descriptors, {"algorithm": _FLANN_KD_TREES, "trees": 2})

    def search(start: int) -> Any:
        chunk = queries[start : start + _QUERIES_PER_THREAD]
        return index.knnSearch(chunk, _VOTES_PER_KEY_POINT, params={"checks": 20})[0]

    return np.vstack(list(ordered_map(search, range(0, len(queries), _QUERIES_PER_THREAD), workers)))


def _most_voted_pairs(voters: np.ndarray, votes: np.ndarray, picture_count: int) -> list[Pair]:
    """Pair each picture with the few others that get most of its votes.

    For each key point, `voters` has its own picture, and `votes` has a row of the pictures that it votes for.
    """
    # Each pair of pictures is coded as one number, so that NumPy can count the pairs.
    pair_codes, vote_counts = np.unique(voters[:, None] * picture_count + votes, return_counts=True)
    has_enough_votes = vote_counts >= _MIN_VOTES
    most_votes_first = np.argsort(-vote_counts[has_enough_votes], kind="stable")
    ranked_codes = pair_codes[has_enough_votes][most_votes_first]

    pairs = set()
    candidate_counts = Counter[int]()
    for code in ranked_codes.tolist():
        voter, candidate = divmod(code, picture_count)
        if voter != candidate and candidate_counts[voter] < _CANDIDATES_PER_PICTURE:
            candidate_counts[voter] += 1
            pairs.add((min(voter, candidate), max(voter, candidate)))
    return sorted(pairs)
