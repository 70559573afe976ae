"""Sets of copies and near-copies."""

from collections.abc import Sequence

import numpy as np

from sightsmith.data.copies import copy_pairs, families
from sightsmith.data.reader import Example
from sightsmith.features.near_copies import near_copies


def copy_sets(examples: Sequence[Example], rows: np.ndarray | None) -> tuple[list[list[int]], list[list[int]]]:
    """All the sets, as positions; and those of true copies alone, which need no features."""
    if not examples:
        return [], []
    pairs = copy_pairs(examples)
    joined = pairs + ([] if rows is None else near_copies(rows))
    sets, alike = ([family for family in families(len(examples), own) if len(family) > 1] for own in (joined, pairs))
    return sets, alike
