"""The search for look-alikes among very many equal pictures."""

import numpy as np
import scipy.spatial

from sightsmith.datasets.grouping.components import connected_components
from sightsmith.datasets.grouping.look_alikes import find_look_alike_pairs
from sightsmith.datasets.grouping.signatures import THUMBNAIL_SIDE


def test_equal_pictures_are_all_joined_though_only_a_few_go_into_the_tree(monkeypatch):
    tree_sizes, make_tree = [], scipy.spatial.KDTree

    def counted(points, *args, **kwargs):
        tree_sizes.append(len(points))
        return make_tree(points, *args, **kwargs)

    monkeypatch.setattr(scipy.spatial, "KDTree", counted)
    originals = np.random.default_rng(0).integers(0, 256, (3, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
    kinds = np.array([0, 1] * 500 + [2])
    components = connected_components(len(kinds), find_look_alike_pairs(originals[kinds]))
    assert sorted(kinds[list(component)].tolist() for component in components) == [[0] * 500, [1] * 500, [2]]
    # With all of them in it, the time would grow with the square of their number. Rounding makes a few variants.
    assert max(tree_sizes) < 200
