"""Recognising crowds: clusters of look-alikes that are too large to be shots of one object.

A few pictures with matching thumbnails probably show one object. But where most pictures of a class match, they show
different objects that are made alike, such as bottles before a fixed camera. Joining those into a group would leave
nothing to hold out. The pictures of a crowd are called crowded, and their thumbnails count as no evidence.
"""

from collections import Counter
from collections.abc import Sequence

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.look_alikes import SMALL_CLUSTER

_FIXED_CAMERA_SHARE = 0.25  # If more than this share of the pictures is crowded, the camera is taken to be fixed.


def find_crowded(examples: Sequence[Example], look_alikes: Sequence[Sequence[int]]) -> set[int]:
    """Return the indices of the crowded examples, given the clusters of look-alikes.

    A cluster is a crowd if it has many different files, and holds most of the data set or most of a class.
    """
    class_sizes = Counter(example.label for example in examples)
    crowded: set[int] = set()
    for cluster in look_alikes:
        distinct_files = {examples[index].digest for index in cluster}
        if len(distinct_files) <= SMALL_CLUSTER:
            continue
        if len(cluster) > len(examples) / 2 or dominated_classes(cluster, examples, class_sizes):
            crowded.update(cluster)

    if len(crowded) > _FIXED_CAMERA_SHARE * len(examples):
        return set(range(len(examples)))  # Before a fixed camera, no match between thumbnails is evidence.
    return crowded


def dominated_classes(
    cluster: Sequence[int], examples: Sequence[Example], class_sizes: Counter[str], include_small: bool = False
) -> set[str]:
    """Return the classes of which a cluster holds most pictures, and more than a few.

    With `include_small`, a class of only a few pictures (two or more) counts too if the cluster holds all of them.
    """
    labels = set()
    for label, count in Counter(examples[index].label for index in cluster).items():
        holds_most = count > class_sizes[label] / 2 and count > SMALL_CLUSTER
        holds_all = count == class_sizes[label] and count > 1
        if holds_most or (include_small and holds_all):
            labels.add(label)
    return labels
