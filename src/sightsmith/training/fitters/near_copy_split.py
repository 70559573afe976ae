"""Keeping near-copies, such as crops of one photo, on one side of a head's folds.

The split is made before there are any features, and some near-copies show only in those. A head can still keep them
apart: the training pictures that belong with a validation picture are held out together with it. Fine-tuning then
leaves those out, so that it is scored as fairly as the head.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.grouping.components import Pair, component_ids, find_clusters, pairs_with_equal_keys
from sightsmith.features.table import FeatureTable

_MAX_NEAR_COPIES = 30  # A longer chain is of pictures that merely look alike, and joining it would spoil the folds.


class HeadSplit(NamedTuple):
    """The pictures that a head is fitted and scored on."""

    train: FeatureTable
    beside_val: FeatureTable  # These training pictures belong with a validation picture, so they join its fold.
    val: FeatureTable

    @classmethod
    def unchanged(cls, train: FeatureTable, val: FeatureTable) -> "HeadSplit":
        return cls(train, train[:0], val)


def separate_near_copies(train: FeatureTable, val: FeatureTable, near_copies: list[Pair]) -> HeadSplit | None:
    """Return a split in which each pair of near-copies is in one group, and each group in one fold.

    The pairs are of indices into `train + val`. Return None if they form a long chain, or if a class would be left with
    nothing to train on.
    """
    if any(len(cluster) > _MAX_NEAR_COPIES for cluster in find_clusters(len(train) + len(val), near_copies)):
        return None
    if near_copies:  # Joining two tables, or picking rows, copies all the features, so each is done only if need be.
        both = _with_joined_groups(train + val, near_copies)
        train, val = both[: len(train)], both[len(train) :]

    val_groups = {example.group_id for example in val.examples if example.group_id}
    is_beside_val = np.array([example.group_id in val_groups for example in train.examples])
    if not is_beside_val.any():
        return HeadSplit.unchanged(train, val)
    remaining = train[~is_beside_val]
    if {example.label for example in remaining.examples} != {example.label for example in train.examples}:
        return None
    return HeadSplit(remaining, train[is_beside_val], val)


def _with_joined_groups(table: FeatureTable, near_copies: list[Pair]) -> FeatureTable:
    """Return a table in which the groups of each pair of pictures have become one."""
    examples = table.examples.copy()
    same_group = pairs_with_equal_keys(example.group_id for example in examples)
    first_members = component_ids(len(examples), [*same_group, *near_copies])
    joined = {first_members[index] for pair in near_copies for index in pair}
    for index, first in first_members.items():
        if first in joined:
            group_id = table.examples[first].group_id or f"near-copies of {first}"  # A stream's pictures have none.
            examples[index] = replace(examples[index], group_id=group_id)
    return replace(table, examples=examples)
