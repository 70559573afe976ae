"""Learning which tiles show a class from labels for whole pictures, which is called multiple-instance learning.

A picture of a class has at least one tile that shows it, and any other picture has none. So each class gets a linear
detector of tiles, and a picture's score is that of its highest tile. The detector is a matched filter:

    w = Σ⁻¹ (mean of the tiles that show the class − mean of the other pictures' tiles)

where Σ is the covariance of all the tiles. The features are whitened first, after which Σ⁻¹ can be left out.

Which tiles show the class is not known, so it is estimated in rounds. At first, all the tiles of a picture count alike.
Each round weighs them by a softmax of their scores, which grows sharper from round to round. A picture's tiles are
scored by a filter that is made from the other groups of pictures alone, since a first guess would else confirm itself.

In shapes, N counts the pictures, T all their tiles, D the columns, K the classes and M the detectors of a class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sightsmith.features.head import FeatureSet, scales_of_columns
from sightsmith.features.table import FeatureTable, number_groups

# Each of these multiples of the mean variance is added to the covariance's diagonal, for a detector of its own.
SHRINKAGES = (1.0, 5.0)
_TEMPERATURES = (1.5, 1.0, 1.0, 1.0, 0.7, 0.7, 0.5, 0.5)  # one for each round, in standard deviations of the scores
# In the end, the other pictures' highest tiles make up this share of their mean, since those raise the false alarms.
_HARD_NEGATIVE_SHARE = 0.5
_EPSILON = 1e-12


@dataclass(frozen=True)
class Bags:
    """The tiles of some pictures in one array. In multiple-instance learning, a picture is called a bag."""

    tiles: Tensor  # a row for each tile
    owners: Tensor  # the number of each tile's picture
    count: int  # the number of pictures

    @classmethod
    def of(cls, table: FeatureTable, columns: slice = slice(None)) -> "Bags":
        """Return some columns of the tiles of a table's pictures."""
        assert table.tiles is not None
        tiles = np.concatenate([features.rows[:, columns] for features in table.tiles])
        sizes = torch.tensor([len(features.rows) for features in table.tiles])
        return cls(torch.from_numpy(tiles), torch.repeat_interleave(sizes), len(table))

    def select(self, is_chosen: Tensor) -> "Bags":
        """Return the tiles of the pictures that a mask marks."""
        is_chosen_tile = is_chosen[self.owners]
        new_numbers = is_chosen.cumsum(0) - 1
        return Bags(self.tiles[is_chosen_tile], new_numbers[self.owners[is_chosen_tile]], int(is_chosen.sum()))

    def sums(self, values: Tensor) -> Tensor:
        """Return for each picture the sum of its tiles' rows of `values`."""
        return values.new_zeros(self.count, values.shape[1]).index_add(0, self.owners, values)

    def maxima(self, values: Tensor) -> Tensor:
        """Return for each picture the greatest value in each column of its tiles' rows."""
        empty = values.new_zeros(self.count, values.shape[1])
        return empty.scatter_reduce(0, self.owners[:, None].expand_as(values), values, "amax", include_self=False)

    def softmax(self, scores: Tensor, temperature: float) -> Tensor:
        """Return weights that add up to 1 over each picture's tiles, for each column of the scores."""
        scaled = scores / (temperature * scores.std(0, correction=0) + _EPSILON)
        exponentials = (scaled - self.maxima(scaled)[self.owners]).exp()
        return exponentials / self.sums(exponentials)[self.owners]


class Detector(NamedTuple):
    """A linear score of tiles for each class. Over the training tiles, each has a mean of 0 and a deviation of 1."""

    columns: slice
    weight: Tensor  # K×D
    bias: Tensor  # K


@dataclass(frozen=True)
class DetectorEnsemble:
    """The M detectors that were fitted on the same pictures."""

    detectors: list[Detector]  # by feature set, and within a set by shrinkage

    @classmethod
    def fit(cls, feature_sets: Sequence[FeatureSet], table: FeatureTable, targets: np.ndarray) -> "DetectorEnsemble":
        """Fit a detector for each feature set and shrinkage, on a table of tiled pictures and their N×K targets."""
        groups = torch.from_numpy(number_groups(table.examples))
        detectors: list[Detector] = []
        for feature_set in feature_sets:
            bags = Bags.of(table, feature_set.columns)
            detectors += _fit_detectors(feature_set, bags, torch.from_numpy(targets), groups)
        return cls(detectors)

    def scores(self, table: FeatureTable) -> Bags:
        """Return the scores of a table's tiles, as bags whose `tiles` are T×K×M."""
        bags = Bags.of(table)
        scores = [bags.tiles[:, columns] @ weight.T + bias for columns, weight, bias in self.detectors]
        return replace(bags, tiles=torch.stack(scores, 2))


def _fit_detectors(feature_set: FeatureSet, bags: Bags, targets: Tensor, groups: Tensor) -> Iterator[Detector]:
    """Yield a detector on one feature set for each shrinkage. The bags' tiles are standardised in place."""
    x = bags.tiles
    column_means = x.mean(0)
    x -= column_means
    column_scales = scales_of_columns(x, feature_set.standardised)
    x /= column_scales

    tile_count, width = x.shape
    covariance = x.T @ x / tile_count  # Its trace is about 1.
    for shrinkage in SHRINKAGES:
        factor = torch.linalg.cholesky(covariance + shrinkage / width * torch.eye(width))
        whitened = torch.linalg.solve_triangular(factor.T, x, upper=True, left=False)
        filters = _matched_filters(replace(bags, tiles=whitened), targets, groups)  # K×D
        weight = torch.linalg.solve_triangular(factor, filters, upper=False, left=False) / column_scales
        yield Detector(feature_set.columns, weight, -(weight @ column_means))


def _matched_filters(bags: Bags, targets: Tensor, groups: Tensor) -> Tensor:
    """Return the K×D filters for whitened tiles.

    A picture counts for a class as far as its target lies above the mean, and against it as far as that lies below.
    So numbers are learnt in the same way as classes.
    """
    deviations = targets - targets.mean(0)
    positive_weights = _adding_up_to_one(deviations.relu())  # N×K
    negative_weights = _adding_up_to_one((-deviations).relu())

    tile_counts = bags.sums(torch.ones(len(bags.tiles), 1))
    negatives = negative_weights.T @ (bags.sums(bags.tiles) / tile_counts)  # K×D
    positives = negatives.clone()  # A class without pictures keeps this, and its filter is set to 0 below.
    for number, weights in enumerate(positive_weights.T):
        is_positive = weights > 0
        if is_positive.any():
            own_bags = bags.select(is_positive)
            positives[number] = _positive_mean(own_bags, weights[is_positive], groups[is_positive], negatives[number])

    hardness = bags.softmax(bags.tiles @ (positives - negatives).T, temperature=1.0)  # T×K
    hard_negatives = (hardness * negative_weights[bags.owners]).T @ bags.tiles
    filters = positives - negatives.lerp(hard_negatives, _HARD_NEGATIVE_SHARE)
    filters[positive_weights.sum(0) == 0] = 0
    return filters / ((bags.tiles @ filters.T).std(0, correction=0)[:, None] + _EPSILON)


def _positive_mean(bags: Bags, weights: Tensor, groups: Tensor, negative: Tensor) -> Tensor:
    """Return the mean of the tiles that show a class, estimated in rounds from the pictures that have the class."""
    _, groups = groups.unique(return_inverse=True)
    group_count = int(groups.max()) + 1
    tile_weights = bags.softmax(torch.zeros(len(bags.tiles), 1), temperature=1.0)  # At first they are all alike.
    for temperature in _TEMPERATURES if group_count > 1 else ():
        contributions = weights[:, None] * (bags.sums(tile_weights * bags.tiles) - negative)
        by_group = contributions.new_zeros(group_count, len(negative)).index_add(0, groups, contributions)
        filters_of_others = by_group.sum(0) - by_group[groups]  # a row for each picture
        scores = (bags.tiles * filters_of_others[bags.owners]).sum(1, keepdim=True)
        tile_weights = bags.softmax(scores, temperature)
    return weights @ bags.sums(tile_weights * bags.tiles)


def _adding_up_to_one(weights: Tensor) -> Tensor:
    return weights / (weights.sum(0) + _EPSILON)
