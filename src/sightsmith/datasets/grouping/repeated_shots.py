"""Deciding which pictures are bursts, or repeated shots: one object at another exposure, or shifted, turned or cropped.

`shot_matching` grades pairs of pictures from 1 (weak evidence) to 3 (strong). Different objects of one make can earn a
grade too, so two checks decide which pairs to join:

1. One object has one label. If the pairs of a low grade often differ in their labels, that grade is dropped.
2. False pairs chain many objects into one cluster. A cluster that grows too large keeps only its pairs of the next
   grade up. If even the top grade joins most of a class, those pictures stay apart and the score gets a caveat.

Bursts need less evidence, since the camera's clock has already proposed their pairs.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.alignment import correlate_cells, score_alignment
from sightsmith.datasets.grouping.bursts import find_successive_frames
from sightsmith.datasets.grouping.components import Pair, component_ids, find_clusters, pairs_within
from sightsmith.datasets.grouping.crowds import dominated_classes, find_crowded
from sightsmith.datasets.grouping.local_features import LocalFeatures, compute_detail_maps, compute_local_features
from sightsmith.datasets.grouping.look_alikes import SMALL_CLUSTER
from sightsmith.datasets.grouping.shot_matching import (
    GRADE_THRESHOLDS,
    TOP_GRADE,
    find_matches,
    grade_matches,
    pattern_pairs,
)
from sightsmith.datasets.reader import Reader
from sightsmith.support.errors import short_list

_MAX_WEAK_CLUSTER = 30  # Pairs of grade 1 may join at most this many pictures.
_MIN_PAIRS_TO_JUDGE = 20  # A grade with fewer pairs is not judged by their labels.
_MAX_MISMATCH_RATIO = 0.25  # The labels of a grade's pairs may differ this share as often as those of random pairs.
_MIN_GRADE_FOR_OVERLAP = 2  # Grade 1 is too weak to say that a model has already seen a new picture's object.

# Successive frames show one scene if their median correlation reaches the first limit. For frames that are at most
# `_RAPID_GAP_SECONDS` apart, the second limit is enough.
_SCENE_CORRELATION = 0.5
_RAPID_SCENE_CORRELATION = 0.2
_RAPID_GAP_SECONDS = 1


@dataclass(frozen=True)
class ShotSearchResult:
    """What the search for bursts and repeated shots has found among some examples."""

    burst_pairs: list[Pair]
    repeated_shot_pairs: list[Pair]
    crowded: set[int]  # See `crowds`.
    least_grades: list[int]  # The `least_grade` for each example.
    caveats: list[str]


class PrunedPairs(NamedTuple):
    """The pairs to join, and the clusters that are left unjoined because they dominate a class at every grade."""

    pairs: list[Pair]
    oversized_clusters: list[list[int]]


def find_shots(examples: Sequence[Example], reader: Reader, look_alikes: list[list[int]]) -> ShotSearchResult:
    """Search checked examples for bursts and repeated shots. `look_alikes` are the clusters of matching thumbnails."""
    features = compute_local_features(compute_detail_maps(examples, reader), reader.workers)
    burst_pairs = [
        (first, second)
        for (first, second), seconds in find_successive_frames(examples, reader.decoding.max_pixels).items()
        if show_same_scene(features[first], features[second], seconds)
    ]

    labels = [example.label for example in examples]
    class_sizes = Counter(labels)

    def classes_dominated_by(cluster: list[int]) -> set[str]:
        return dominated_classes(cluster, examples, class_sizes, include_small=True)

    matches = find_matches(features, reader.workers)
    # Trays that lie a little differently break up into many clusters of look-alikes, and their pattern rejoins those.
    alike_pairs = pairs_within(look_alikes) + pattern_pairs(matches)
    crowded = find_crowded(examples, find_clusters(len(examples), alike_pairs))

    all_grades = grade_matches(matches, crowded)
    reliable_grades = drop_unreliable_grades(all_grades, labels)
    pruned = prune_oversized_clusters(reliable_grades, len(examples), classes_dominated_by)

    caveats = []
    dominated = {label for cluster in pruned.oversized_clusters for label in classes_dominated_by(cluster)}
    if dominated:
        caveats.append(
            f"Most pictures of {short_list(sorted(dominated))} look like shots of one thing, "
            "which cannot be held out from itself. If they are, the score is optimistic; add other objects, "
            "or give groups."
        )

    least_grades = _least_grades(len(examples), all_grades, reliable_grades, pruned)
    return ShotSearchResult(burst_pairs, pruned.pairs, crowded, least_grades, caveats)


def drop_unreliable_grades(grades: dict[Pair, int], labels: Sequence[str]) -> dict[Pair, int]:
    """Return the graded pairs without any grade whose pairs often differ in their labels, nor the grades below it.

    One object has one label, so such a grade is joining different objects that look alike. The top grade always stays.
    """
    random_mismatch_rate = 1 - sum((count / len(labels)) ** 2 for count in Counter(labels).values())
    for tested_grade in range(TOP_GRADE - 1, 0, -1):
        pairs = [pair for pair, grade in grades.items() if grade == tested_grade]
        if len(pairs) < _MIN_PAIRS_TO_JUDGE:
            continue
        mismatch_rate = np.mean([labels[first] != labels[second] for first, second in pairs])
        if mismatch_rate > _MAX_MISMATCH_RATIO * random_mismatch_rate:
            return {pair: grade for pair, grade in grades.items() if grade > tested_grade}
    return grades


def prune_oversized_clusters(
    grades: dict[Pair, int], count: int, classes_dominated_by: Callable[[list[int]], set[str]]
) -> PrunedPairs:
    """Choose which graded pairs among `count` pictures to join, so that no cluster grows too large.

    A cluster is too large if it dominates a class, or if it has many pictures while pairs of grade 1 still count. Such
    a cluster loses the pairs of its lowest grade, and the clusters that remain of it are judged again.
    """
    accepted_pairs: list[Pair] = []
    oversized: list[list[int]] = []
    for lowest_grade in range(1, TOP_GRADE + 1):
        oversized = []
        for cluster in find_clusters(count, grades):
            is_weak_chain = lowest_grade == 1 and len(cluster) > _MAX_WEAK_CLUSTER
            if is_weak_chain or classes_dominated_by(cluster):
                oversized.append(cluster)

        undecided = {index for cluster in oversized for index in cluster}
        accepted_pairs += [pair for pair in grades if pair[0] not in undecided]
        if not oversized:
            break
        grades = {pair: grade for pair, grade in grades.items() if pair[0] in undecided and grade > lowest_grade}
    return PrunedPairs(accepted_pairs, oversized)


def _least_grades(
    count: int, all_grades: dict[Pair, int], reliable_grades: dict[Pair, int], pruned: PrunedPairs
) -> list[int]:
    """Return, for each picture, the lowest grade at which a new picture will count as another shot of its object.

    That is above every grade that proved unreliable, and above any that the picture earned with a different object.
    """
    unreliable_grades = {grade for pair, grade in all_grades.items() if pair not in reliable_grades}
    baseline = max(_MIN_GRADE_FOR_OVERLAP, max(unreliable_grades, default=0) + 1)
    least_grades = [baseline] * count

    # A few shots that were left unjoined only because they are the whole of a small class still show one object.
    max_size = min(SMALL_CLUSTER, count / 4)
    small_classes = [cluster for cluster in pruned.oversized_clusters if len(cluster) <= max_size]
    object_ids = component_ids(count, pruned.pairs + pairs_within(small_classes))

    for (first, second), grade in reliable_grades.items():
        if object_ids[first] != object_ids[second]:
            least_grades[first] = max(least_grades[first], grade + 1)
            least_grades[second] = max(least_grades[second], grade + 1)
    return least_grades


def show_same_scene(first: LocalFeatures, second: LocalFeatures, seconds_apart: float) -> bool:
    """Return whether two successive frames show one scene. The closer they are in time, the less evidence is needed."""
    score = score_alignment(first, second)
    unaligned = correlate_cells(first, second)  # Frames from a camera that stands still need no alignment.
    correlation = max(score.median_correlation, unaligned.median)
    if correlation >= _SCENE_CORRELATION:
        return True
    if seconds_apart > _RAPID_GAP_SECONDS:
        return False
    return correlation >= _RAPID_SCENE_CORRELATION or score.inliers >= GRADE_THRESHOLDS[1].inliers
