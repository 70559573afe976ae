"""Repeated shots: the same object at another exposure, or shifted, turned or cropped.

Key points that are each other's nearest in the whole set propose pairs, and each pair is then aligned and compared.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from sightsmith.datasets.grouping.components import Pair, connected_sets
from sightsmith.datasets.grouping.sketches import Likeness, Sketch, correlation, directions, likeness
from sightsmith.support.parallel import ordered_map

# What a pair must show, in rising order. Where things are made alike, the first also joins different ones.
GRADES = (Likeness(8, 0.3, -1), Likeness(20, 0.6, -1), Likeness(20, 0.9, 0.8))
_LONGEST_CHAIN = 30  # pictures that the first grade may join
_NEIGHBOURS = 5  # of each key point
_CANDIDATES, _FEWEST_VOTES = 6, 4  # for each picture
_AXES = 32  # of the descriptors, for the search


def graded_pairs(sketches: Sequence[Sketch], workers: int, known: int | None = None) -> dict[Pair, int]:
    """Each pair that meets a grade, with how many. With `known`, only pairs of one of the first so many and a later."""
    candidates = _candidates(sketches, known)
    found = ordered_map(lambda pair: likeness(sketches[pair[0]], sketches[pair[1]]), candidates, workers, 64)
    grades = (sum(all(map(operator.ge, one, grade)) for grade in GRADES) for one in found)
    return {pair: grade for pair, grade in zip(candidates, grades, strict=True) if grade}


def believable(pairs: dict[Pair, int], labels: Sequence[str]) -> dict[Pair, int]:
    """One object has one label, so a grade whose pairs often differ in theirs is joining look-alikes."""
    chance = 1 - sum((count / len(labels)) ** 2 for count in Counter(labels).values())
    for grade in range(len(GRADES) - 1, 0, -1):
        differ = [labels[first] != labels[second] for (first, second), met in pairs.items() if met == grade]
        if len(differ) >= 20 and np.mean(differ) > chance / 4:
            return {pair: met for pair, met in pairs.items() if met > grade}
    return pairs


def without_chains(
    pairs: dict[Pair, int], count: int, swallows: Callable[[list[int]], object], grade: int = 1
) -> tuple[list[Pair], list[list[int]]]:
    """The pairs to join, and the families that swallow a class even at the highest grade.

    Where a family grows too large, only its pairs of the next grade count.
    """
    large = [
        family
        for family in connected_sets(count, pairs)
        if swallows(family) or (grade == 1 and len(family) > _LONGEST_CHAIN)
    ]
    doubted = {index for family in large for index in family}
    kept = [pair for pair in pairs if pair[0] not in doubted]
    if grade == len(GRADES) or not large:
        return kept, large
    stronger = {pair: met for pair, met in pairs.items() if pair[0] in doubted and met > grade}
    more, large = without_chains(stronger, count, swallows, grade + 1)
    return kept + more, large


def one_scene(first: Sketch, second: Sketch, seconds: float) -> bool:
    """For frames that are so far apart. Time alone makes no burst, but the less of it, the less else is needed."""
    found = likeness(first, second)
    usual = max(found.usual, correlation(first, second)[0])
    return usual >= 0.5 or (seconds <= 1 and (usual >= 0.2 or found.matches >= GRADES[0].matches))


def _candidates(sketches: Sequence[Sketch], known: int | None) -> list[Pair]:
    owners = np.repeat(np.arange(len(sketches)), [len(one.points) for one in sketches])
    edge = len(owners) if known is None else int(np.searchsorted(owners, known))
    asking = slice(0 if known is None else edge, None)
    if edge <= _AXES or not len(owners[asking]):
        return []
    sample = np.vstack([directions(one.descriptors) for one in sketches[: known : len(sketches) // 100 + 1]])
    axes = np.linalg.eigh(np.cov(sample.T) if len(sample) > 1 else np.eye(128))[1][:, -_AXES:].astype(np.float32)
    points = np.vstack([directions(one.descriptors) @ axes for one in sketches])
    cv2.setRNGSeed(0)  # the search's trees are random
    index = cv2.flann.Index(points[:edge], {"algorithm": 1, "trees": 2})
    nearest: Any = index.knnSearch(points[asking], _NEIGHBOURS, params={"checks": 20})[0]
    codes, votes = np.unique(owners[asking, None] * len(sketches) + owners[nearest], return_counts=True)
    ranked = codes[votes >= _FEWEST_VOTES][np.argsort(-votes[votes >= _FEWEST_VOTES], kind="stable")]
    pairs, taken = set(), Counter[int]()
    for first, second in (divmod(code, len(sketches)) for code in ranked.tolist()):
        if first != second and taken[first] < _CANDIDATES:
            taken[first] += 1
            pairs.add((min(first, second), max(first, second)))
    return sorted(pairs)
