"""The heads for tiled pictures, and the choice among them. `model/tiled.py` says how each one pools the tiles.

Pooling by the mean needs no head of its own, since the mean of a linear head's logits is that head on the mean of the
features. Pooling by the sum is the same head, fitted to each value divided by its picture's area.

Pooling by the strongest tile stacks the M detectors of `tile_detectors.py`:

    logit[k] = class_scales[k] · max over the tiles of (Σₘ detector_shares[m] · score[m, k]) + class_biases[k]

A class that no single tile shows, such as that of good parts, gets a scale of about 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import CrossValidation, FoldHead, cross_validate
from sightsmith.features.head import LinearHead, RidgeEnsemble
from sightsmith.features.stacking import ABSENT_CLASS_LOGIT, Stacking
from sightsmith.features.table import FeatureTable
from sightsmith.features.tile_detectors import SHRINKAGES, Bags, DetectorEnsemble

# The Dirichlet prior on the detectors' shares, which is even, counts as this many pictures.
_SHARE_PRIOR_PICTURES = 6.0
_CLASS_SCALE_PENALTY = 0.05  # These two are the factors of L2 penalties.
_CLASS_BIAS_PENALTY = 0.05
_LOG_SHARE_BOUNDS = (-6.0, 6.0)
_CLASS_SCALE_BOUNDS = (0.0, 30.0)
_CLASS_BIAS_BOUNDS = (-30.0, 30.0)
_CENTRING_PICTURES = 100  # An ensemble keeps its scores for about this many of its own pictures.
_TIED_LOSS_RATIO = 1.01  # A pooling that the task prefers is kept unless its loss is more than this times another's.


@dataclass(frozen=True, kw_only=True)
class SumBlend(Blend):
    """Ridge regressions of a number that grows with a picture's area, as a count does."""

    usual_area: float  # The regressions learn what each value would be in a picture of this many tiles.

    def targets(self, table: FeatureTable) -> np.ndarray:
        factors = self.usual_area / _areas(table)
        return super().targets(replace(table, labels=table.labels * factors[:, None]))

    def stack(self, ensemble: RidgeEnsemble, all_targets: np.ndarray) -> LinearHead:
        """Return the head that gives the value within one tile."""
        head = super().stack(ensemble, all_targets)
        zero = self.encoder.task.deciding.logit_of_zero
        return LinearHead(head.weight / self.usual_area, (head.bias - zero) / self.usual_area + zero, "sum")


class _FoldScores(NamedTuple):
    """The scores of one fold's tiles, by detectors that were fitted without that fold."""

    bags: Bags  # Its `tiles` are T×K×M.
    targets: np.ndarray


class _FittedDetectors(NamedTuple):
    """An ensemble, with its scores for a sample of the pictures that it was fitted on."""

    ensemble: DetectorEnsemble
    own_scores: Bags


class _Parameters(NamedTuple):
    """The parameters in the formula at the top of this file, with the biases counted from the class frequencies'."""

    detector_shares: Tensor  # M
    class_scales: Tensor  # K
    class_biases: Tensor  # K


@dataclass(frozen=True)
class StrongestTileBlend(Stacking):
    """The settings by which detectors of tiles are stacked into a head that takes each class's strongest tile."""

    # The tuned `_Parameters` as one vector, with the shares as logits, or None for the prior.
    vector: np.ndarray | None = field(default=None, compare=False)
    # Each class's mean score of a picture's strongest tile, which the biases are counted from. It is taken from
    # held-out pictures where there are any, since the pictures that a detector has learnt score higher.
    centres: Tensor | None = field(default=None, compare=False)

    @property
    def shares(self) -> dict[str, float]:
        detector_shares = self._parameters(self._vector()).detector_shares
        set_shares = detector_shares.reshape(len(self.feature_sets), len(SHRINKAGES)).sum(1).tolist()
        return {feature_set.name: share for feature_set, share in zip(self.feature_sets, set_shares, strict=True)}

    def predictions_per_picture(self, table: FeatureTable) -> int:
        assert table.tiles is not None
        return len(self.encoder.classes) * sum(len(tiles.rows) for tiles in table.tiles) // len(table)

    def fit_ensemble(self, table: FeatureTable) -> _FittedDetectors:
        ensemble = DetectorEnsemble.fit(self.feature_sets, table, self.targets(table))
        return _FittedDetectors(ensemble, ensemble.scores(table[:: 1 + len(table) // _CENTRING_PICTURES]))

    def predict_fold(self, ensemble: _FittedDetectors, table: FeatureTable) -> _FoldScores:
        return _FoldScores(ensemble.ensemble.scores(table), self.targets(table))

    def tuned_on(self, folds: Sequence[_FoldScores], all_targets: np.ndarray) -> Self:
        """Return the blend with the MAP estimate of the parameters."""
        constant_logits = self._constant_logits(all_targets)

        def strongest_scores(parameters: _Parameters) -> Tensor:
            return torch.cat([_strongest(fold.bags, parameters.detector_shares) for fold in folds])

        def logits_and_penalty(vector: Tensor) -> tuple[Tensor, Tensor]:
            parameters = self._parameters(vector)
            scores = strongest_scores(parameters)
            logits = parameters.class_scales * (scores - scores.mean(0)) + constant_logits + parameters.class_biases
            return logits, _negative_log_prior(parameters)

        class_count = len(self.encoder.classes)
        bounds = [_LOG_SHARE_BOUNDS] * self._detector_count
        bounds += [_CLASS_SCALE_BOUNDS] * class_count + [_CLASS_BIAS_BOUNDS] * class_count
        targets = np.concatenate([fold.targets for fold in folds])
        vector = self._map_estimate(logits_and_penalty, self._vector().numpy(), bounds, targets, all_targets)
        centres = strongest_scores(self._parameters(torch.from_numpy(vector))).mean(0)
        return replace(self, vector=vector, centres=centres)

    def stack(self, ensemble: _FittedDetectors, all_targets: np.ndarray) -> LinearHead:
        shares, class_scales, class_biases = self._parameters(self._vector())
        centres = _strongest(ensemble.own_scores, shares).mean(0) if self.centres is None else self.centres

        width = max(feature_set.columns.stop for feature_set in self.feature_sets)
        weight = torch.zeros(len(class_scales), width)
        bias = self._constant_logits(all_targets) + class_biases - class_scales * centres
        for share, detector in zip(shares, ensemble.ensemble.detectors, strict=True):
            weight[:, detector.columns] += share * class_scales[:, None] * detector.weight
            bias += share * class_scales * detector.bias

        is_present = self._training.class_frequencies(all_targets) > 0
        present_bias = np.where(is_present, bias.numpy(), ABSENT_CLASS_LOGIT)
        return LinearHead(weight.numpy(), present_bias.astype(np.float32), "strongest")

    @property
    def _detector_count(self) -> int:
        return len(self.feature_sets) * len(SHRINKAGES)

    def _vector(self) -> Tensor:
        """Return the parameters as one vector. The prior has even shares, scales of 1 and biases of 0."""
        if self.vector is not None:
            return torch.from_numpy(self.vector)
        class_count = len(self.encoder.classes)
        return torch.cat([torch.zeros(self._detector_count), torch.ones(class_count), torch.zeros(class_count)])

    def _parameters(self, vector: Tensor) -> _Parameters:
        class_count = len(self.encoder.classes)
        share_logits, class_scales, class_biases = vector.split([self._detector_count, class_count, class_count])
        return _Parameters(share_logits.softmax(0), class_scales, class_biases)

    def _constant_logits(self, all_targets: np.ndarray) -> Tensor:
        """Return the K logits that know only the classes' frequencies, or zeros if every class is to count alike."""
        logits = torch.from_numpy(self._training.constant_logits(all_targets))
        return torch.zeros_like(logits) if self.balanced else logits


def _strongest(scores: Bags, detector_shares: Tensor) -> Tensor:
    """Return the N×K scores of the pictures' strongest tiles."""
    return scores.maxima(scores.tiles @ detector_shares)


def _negative_log_prior(parameters: _Parameters) -> Tensor:
    share_penalty = -_SHARE_PRIOR_PICTURES * parameters.detector_shares.log().mean()
    scale_penalty = _CLASS_SCALE_PENALTY * parameters.class_scales.square().sum()
    return share_penalty + scale_penalty + _CLASS_BIAS_PENALTY * parameters.class_biases.square().sum()


def _areas(table: FeatureTable) -> np.ndarray:
    assert table.tiles is not None
    return np.array([tiles.area for tiles in table.tiles])


def priors_for(blend: Blend, table: FeatureTable) -> list[Stacking]:
    """Return a prior for each way in which the table's tiles may be pooled, the task's favourite first.

    Pictures without tiles have only the blend itself.
    """
    if table.tiles is None:
        return [blend]
    settings = blend.encoder, blend.feature_sets, blend.balanced
    priors = {
        "strongest": StrongestTileBlend(*settings),
        "mean": blend,
        "sum": SumBlend(*settings, usual_area=float(_areas(table).mean())),
    }
    return [priors[pooling] for pooling in blend.encoder.task.training.tile_poolings(table.labels)]


def cross_validate_poolings(
    blend: Blend, table: FeatureTable, val_count: int, is_out_of_time: Callable[[], bool]
) -> CrossValidation:
    """Cross-validate each pooling of the tiles, and return the result of the one with the least held-out loss."""
    results = [cross_validate(prior, table, val_count, is_out_of_time) for prior in priors_for(blend, table)]
    fold_heads = [[result.only_fold] if result.only_fold else result.folds for result in results]
    common_count = min(map(len, fold_heads))  # A later one may have had time for fewer folds.
    if len(results) == 1 or common_count == 0:
        return results[0]

    losses = [_held_out_loss(blend, table, heads[:common_count]) for heads in fold_heads]
    is_good_enough = np.array(losses) <= _TIED_LOSS_RATIO * min(losses)
    return results[is_good_enough.argmax()]


def _held_out_loss(blend: Blend, table: FeatureTable, fold_heads: Sequence[FoldHead]) -> float:
    """Return the log loss of the folds' heads, summed over the pictures that each has not learnt."""
    task = blend.encoder.task
    all_targets = blend.targets(table)
    logits = np.vstack([head.picture_logits(table[indices], task) for indices, head in fold_heads])
    targets = all_targets[np.concatenate([indices for indices, _ in fold_heads])]
    losses, _ = task.training.losses_and_gradients(logits, targets)
    return float(losses @ blend.picture_weights(targets, all_targets))
