"""Stacking the ridge regressions of `head.py` into one linear head.

There are M regressions and K classes. Each regression m gives a picture a prediction for each class k, and the blend
turns those into logits:

    blended[k] = Σₘ ridge_weights[m] · (prediction[m, k] − lda_weight · in_class_means[m, k])
    logit[k]   = class_scales[k] · blended[k] + frequency_weight · constant_logits[k] + class_biases[k]

    class_scales[k] = (frequency of class k / mean frequency) ^ −rarity_power

`in_class_means` are each regression's mean prediction for a class, over that class's training pictures.
`constant_logits` are those of a model that knows only how frequent each class is. The logits are linear in the
features, so the whole blend can be written as a single linear layer.

The other five names are the blend's parameters. They are tuned on out-of-fold predictions, as a MAP estimate: L-BFGS-B
minimises the task's log loss, summed over the pictures, plus the negative log of these priors:

    parameter          what it does                                         prior
    ridge_weights      their shares mix the regressions                     Dirichlet, at the sets' prior weights
                       their sum is an inverse temperature                  log-normal, at the task's `logit_scale`
    lda_weight         ½ gives the biases of linear discriminant analysis   normal, at 0
    rarity_power       enlarges the predictions for rare classes            normal, at 0
    frequency_weight   says how far the classes' frequencies count          normal, at 1, or at 0 if `balanced`
    class_biases       shift each class's logit                             normal, at 0

So with few labels the blend stays near its priors, and with many the data decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sightsmith.features.head import RIDGE_ALPHAS, LinearHead, RidgeEnsemble
from sightsmith.features.stacking import ABSENT_CLASS_LOGIT, Stacking
from sightsmith.features.table import FeatureTable

_SHARE_PRIOR_PICTURES = 1.5  # The Dirichlet prior on the regressions' shares counts as this many pictures.

# A normal prior is an L2 penalty: one of these factors times the squared distance from the prior's centre.
_LOG_SCALE_PENALTY = 1.0
_LDA_WEIGHT_PENALTY = 8.0
_RARITY_POWER_PENALTY = 8.0
_FREQUENCY_WEIGHT_PENALTY = 0.5
_CLASS_BIAS_PENALTY = 10.0
_SCALAR_PENALTIES = (_LDA_WEIGHT_PENALTY, _RARITY_POWER_PENALTY, _FREQUENCY_WEIGHT_PENALTY)

_DEVIATION_BOUNDS = (-12.0, 6.0)  # The optimiser keeps every entry of `Blend.deviations` within these.


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The predictions for N pictures, each by the regressions that were fitted without that picture's fold."""

    predictions: np.ndarray  # M×N×K
    in_class_means: np.ndarray  # folds×M×K, since each fold has regressions of its own
    folds: np.ndarray  # N, the fold of each picture
    targets: np.ndarray  # N×K

    @classmethod
    def join(cls, parts: Sequence["OutOfFoldPredictions"]) -> "OutOfFoldPredictions":
        """Return the predictions of single folds together. The folds are numbered by their places in the list."""
        return cls(
            predictions=np.concatenate([part.predictions for part in parts], axis=1),
            in_class_means=np.concatenate([part.in_class_means for part in parts]),
            folds=np.repeat(np.arange(len(parts)), [len(part.targets) for part in parts]),
            targets=np.concatenate([part.targets for part in parts]),
        )


class _BlendParameters(NamedTuple):
    """The parameters in the formula at the top of this file."""

    ridge_weights: Tensor  # M
    lda_weight: Tensor  # a scalar, as are the next two
    rarity_power: Tensor
    frequency_weight: Tensor
    class_biases: Tensor  # K


@dataclass(frozen=True)
class Blend(Stacking):
    """The settings by which ridge regressions are stacked into a head. A picture's tiles are pooled by their mean."""

    # The tuned parameters, as the one vector that the optimiser sees, or None for the prior. Each entry is a deviation
    # from a prior's centre. They are in the order of `_BlendParameters`, and the first M are on a log scale.
    deviations: np.ndarray | None = field(default=None, compare=False)

    @property
    def shares(self) -> dict[str, float]:
        """Each feature set's share of the regressions' total weight, by its name."""
        ridge_weights = self._parameters(self._deviations_tensor()).ridge_weights
        set_count = len(self.feature_sets)
        set_weights = ridge_weights[: set_count * len(RIDGE_ALPHAS)].reshape(set_count, -1).sum(1)
        shares = (set_weights / ridge_weights.sum()).tolist()
        return {feature_set.name: share for feature_set, share in zip(self.feature_sets, shares, strict=True)}

    def fit_ensemble(self, table: FeatureTable) -> RidgeEnsemble:
        return RidgeEnsemble.fit(self.feature_sets, table.rows, self.targets(table))

    def predict_fold(self, ensemble: RidgeEnsemble, table: FeatureTable) -> OutOfFoldPredictions:
        folds = np.zeros(len(table), int)
        predictions = ensemble.predict(table.rows)
        return OutOfFoldPredictions(predictions, ensemble.in_class_means[None], folds, self.targets(table))

    def stack(self, ensemble: RidgeEnsemble, all_targets: np.ndarray) -> LinearHead:
        """Return the one linear head that gives the blended logits. `all_targets` give the classes' frequencies."""
        parameters = self._parameters(self._deviations_tensor())
        class_scales = self._class_scales(parameters, all_targets).numpy()
        lda_weight = float(parameters.lda_weight)

        width = max(feature_set.columns.stop for feature_set in self.feature_sets)
        weight = np.zeros((all_targets.shape[1], width), np.float32)
        bias = self._class_intercepts(parameters, all_targets).numpy()
        for ridge_weight, regression in zip(parameters.ridge_weights.tolist(), ensemble.regressions, strict=True):
            factors = ridge_weight * class_scales  # K
            weight[:, regression.columns] += factors[:, None] * regression.head.weight
            bias = bias + factors * (regression.head.bias - lda_weight * regression.in_class_means)

        is_present = self._training.class_frequencies(all_targets) > 0
        return LinearHead(weight, np.where(is_present, bias, ABSENT_CLASS_LOGIT).astype(np.float32))

    def tuned_on(self, folds: Sequence[OutOfFoldPredictions], all_targets: np.ndarray) -> Self:
        """Return the blend with the MAP estimate of the parameters."""
        out_of_fold = OutOfFoldPredictions.join(folds)

        def logits_and_penalty(deviations: Tensor) -> tuple[Tensor, Tensor]:
            logits = self._logits(self._parameters(deviations), out_of_fold, all_targets)
            return logits, self._negative_log_prior(deviations)

        start = self._deviations_tensor().numpy()
        bounds = [_DEVIATION_BOUNDS] * len(start)
        deviations = self._map_estimate(logits_and_penalty, start, bounds, out_of_fold.targets, all_targets)
        return replace(self, deviations=deviations)

    def _prior_weights(self) -> Tensor:
        """Return the M regressions' weights under the prior. A feature set's alphas divide its weight evenly."""
        set_weights = torch.tensor([feature_set.prior_weight for feature_set in self.feature_sets])
        ridge_weights = set_weights.repeat_interleave(len(RIDGE_ALPHAS))
        return self._training.logit_scale * ridge_weights / ridge_weights.sum()

    def _deviations_tensor(self) -> Tensor:
        """Return this blend's deviations, which are all zero for the prior."""
        if self.deviations is not None:
            return torch.from_numpy(self.deviations)
        ridge_count = len(self._prior_weights())
        return torch.zeros(ridge_count + len(_SCALAR_PENALTIES) + len(self.encoder.classes))

    def _parameters(self, deviations: Tensor) -> _BlendParameters:
        """Return the parameters that a vector of deviations stands for."""
        prior_weights = self._prior_weights()
        sizes = [len(prior_weights), len(_SCALAR_PENALTIES), len(self.encoder.classes)]
        log_weight_deviations, scalars, class_biases = deviations.split(sizes)
        lda_weight, rarity_power, frequency_deviation = scalars
        return _BlendParameters(
            ridge_weights=prior_weights * log_weight_deviations.exp(),
            lda_weight=lda_weight,
            rarity_power=rarity_power,
            frequency_weight=frequency_deviation + (0 if self.balanced else 1),
            class_biases=class_biases,
        )

    def _logits(
        self, parameters: _BlendParameters, out_of_fold: OutOfFoldPredictions, all_targets: np.ndarray
    ) -> Tensor:
        """Return the N×K logits for out-of-fold predictions, by the formula at the top of this file."""
        ridge_weights = parameters.ridge_weights
        predictions = torch.tensordot(ridge_weights, torch.from_numpy(out_of_fold.predictions), 1)  # N×K
        in_class_means = ridge_weights @ torch.from_numpy(out_of_fold.in_class_means)  # folds×K
        blended = predictions - parameters.lda_weight * in_class_means[torch.from_numpy(out_of_fold.folds)]
        return blended * self._class_scales(parameters, all_targets) + self._class_intercepts(parameters, all_targets)

    def _class_scales(self, parameters: _BlendParameters, all_targets: np.ndarray) -> Tensor:
        """Return the K factors of the blended predictions. A class without pictures counts as half a picture."""
        half_a_picture = 0.5 / len(all_targets)
        frequencies = torch.from_numpy(self._training.class_frequencies(all_targets).clip(half_a_picture))
        return (frequencies / frequencies.mean()) ** -parameters.rarity_power

    def _class_intercepts(self, parameters: _BlendParameters, all_targets: np.ndarray) -> Tensor:
        """Return the K terms of the logits that do not come from the regressions."""
        constant_logits = torch.from_numpy(self._training.constant_logits(all_targets))
        return parameters.frequency_weight * constant_logits + parameters.class_biases

    def _negative_log_prior(self, deviations: Tensor) -> Tensor:
        """Return the penalty that all the priors put on a vector of deviations, up to a constant."""
        ridge_weights = self._parameters(deviations).ridge_weights
        prior_weights = self._prior_weights()
        log_scale = (ridge_weights.sum() / prior_weights.sum()).log()
        scale_penalty = _LOG_SCALE_PENALTY * log_scale**2

        log_shares = (ridge_weights / ridge_weights.sum()).log()
        pseudo_counts = _SHARE_PRIOR_PICTURES * prior_weights / prior_weights.sum()
        share_penalty = -(pseudo_counts @ log_shares)

        # All the deviations after those of the regressions have normal priors.
        bias_penalties = [_CLASS_BIAS_PENALTY] * len(self.encoder.classes)
        factors = torch.tensor([*_SCALAR_PENALTIES, *bias_penalties])
        normal_penalty = factors @ deviations[len(ridge_weights) :] ** 2
        return scale_penalty + share_penalty + normal_penalty
