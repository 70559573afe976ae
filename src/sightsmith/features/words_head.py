"""Heads that start from the classes' names. Zero-shot classification gives a picture the class whose words are nearest.

`zero_shot` is always the K×E matrix that turns an embedding into those logits. The embedding is the first E columns of
a picture's features.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sightsmith.features.blend import Blend
from sightsmith.features.head import LinearHead, RidgeEnsemble, RidgeRegression
from sightsmith.features.table import FeatureTable

_ADAPTING_ROUNDS = 3
_MEANS_WEIGHT = 8.0  # how far the classes' mean pictures count beside the words
_MEAN_PRIOR_PICTURES = 3  # A class's mean is drawn towards that of all the pictures, which counts as this many.

_WORDS_PRIOR_WEIGHT = 6.0  # the words' weight in the blend's prior, where the regressions have about 12 together
_TRUST_PENALTY = 0.7  # These two are the factors of L2 penalties. So the words count only once labels bear them out.
_CENTRING_PENALTY = 1.0
_BOUNDS = [(0.0, 2.0), (0.0, 1.0)]  # of the trust and of the centring
_ALLOWANCE_SHARE = 0.4  # More than this finds few more pictures of an unlabelled class, and takes many from the others.
_EPSILON = 1e-6


def adapted_head(zero_shot: np.ndarray, embeddings: np.ndarray) -> LinearHead:
    """Return the zero-shot head, with each class moved towards the mean of the unlabelled pictures that it is given.

    This is a few rounds of fitting a mixture of Gaussians, with the words' probabilities as each picture's prior. No
    class is taken to be as frequent as another, since a list of species has many that the camera never saw.
    """
    words = torch.from_numpy(zero_shot)
    x = torch.from_numpy(embeddings)
    centre = x.mean(0)
    centred = x - centre

    weight = words
    bias = torch.zeros(len(words))
    for _ in range(_ADAPTING_ROUNDS):
        shares = (x @ weight.T + bias).softmax(1)  # N×K
        means = shares.T @ centred / (shares.sum(0)[:, None] + _MEAN_PRIOR_PICTURES)
        variance = (centred - shares @ means).square().sum(1).mean() + _EPSILON
        weight = words + _MEANS_WEIGHT * means / variance
        bias = -_MEANS_WEIGHT * (means @ centre + means.square().sum(1) / 2) / variance
    return LinearHead(weight.numpy(), bias.numpy())


@dataclass(frozen=True)
class _EnsembleWithWords(RidgeEnsemble):
    """Ridge regressions, and in the last place the zero-shot head in the form of one."""

    words_accuracy: float  # the share of the labelled pictures whose nearest name is right


@dataclass(frozen=True, kw_only=True)
class WordsBlend(Blend):
    """A blend in which the zero-shot logits are one more member, after the ridge regressions.

    The labels decide twice how far they count. The words have learnt nothing from these pictures, so even one picture
    of each class shows how far they can be trusted, and names that mean nothing get a factor of about 0. With more
    pictures, cross-validation also tunes their weight against the regressions.
    """

    zero_shot: np.ndarray = field(compare=False)

    @property
    def shares(self) -> dict[str, float]:
        """Each feature set's share of the total weight, and that of the words."""
        weights = self._parameters(self._deviations_tensor()).ridge_weights
        words_share = float(weights[-1] / weights.sum())
        return {**super().shares, "words": words_share}

    def fit_ensemble(self, table: FeatureTable) -> RidgeEnsemble:
        ensemble = super().fit_ensemble(table)
        class_count, width = self.zero_shot.shape
        embeddings = table.rows[:, :width]
        targets = self.targets(table)
        head = self._trusted_head(embeddings, targets).scaled(1 / _WORDS_PRIOR_WEIGHT)
        words = RidgeRegression(slice(0, width), head, in_class_means=np.zeros(class_count, np.float32))

        likeliest = (torch.from_numpy(embeddings) @ torch.from_numpy(self.zero_shot).T).argmax(1).numpy()
        accuracy = float(targets[np.arange(len(targets)), likeliest].mean())
        return _EnsembleWithWords([*ensemble.regressions, words], accuracy)

    def stack(self, ensemble: RidgeEnsemble, all_targets: np.ndarray) -> LinearHead:
        """Return the blended head. A class without labelled pictures gets the words' logit, and an allowance.

        The regressions raise some labelled class for any picture. The allowance makes up for that, by a share of what
        they give a class's own pictures. It is the smaller, the less the labelled pictures bear the words out.
        """
        head = super().stack(ensemble, all_targets)
        is_labelled = self._training.class_frequencies(all_targets) > 0
        if is_labelled.all():
            return head

        assert isinstance(ensemble, _EnsembleWithWords)
        parameters = self._parameters(self._deviations_tensor())
        weights = parameters.ridge_weights.numpy()
        own_class_logit = (weights @ ensemble.in_class_means)[is_labelled].mean()
        intercept = self._class_intercepts(parameters, all_targets).numpy()[is_labelled].mean()
        allowance = intercept + _ALLOWANCE_SHARE * ensemble.words_accuracy * own_class_logit

        words = ensemble.regressions[-1]
        words_weight = np.zeros_like(head.weight)
        words_weight[:, words.columns] = weights[-1] * words.head.weight
        words_bias = weights[-1] * words.head.bias + allowance
        weight = np.where(is_labelled[:, None], head.weight, words_weight)
        return LinearHead(weight, np.where(is_labelled, head.bias, words_bias).astype(np.float32))

    def _trusted_head(self, embeddings: np.ndarray, targets: np.ndarray) -> LinearHead:
        """Return the zero-shot head, scaled by how far these labels bear it out.

        Some names attract every picture. So a fitted share of each class's mean logit is taken off, the `centring`.
        """
        logits = torch.from_numpy(embeddings) @ torch.from_numpy(self.zero_shot).T
        constant_logits = torch.from_numpy(self._training.constant_logits(targets))

        def offsets(centring: Tensor) -> Tensor:
            return logits.mean().lerp(logits.mean(0), centring)

        def logits_and_penalty(parameters: Tensor) -> tuple[Tensor, Tensor]:
            trust, centring = parameters
            penalty = _TRUST_PENALTY * trust**2 + _CENTRING_PENALTY * centring**2
            return trust * (logits - offsets(centring)) + constant_logits, penalty

        start = np.array([0.5, 0.0])
        trust, centring = self._map_estimate(logits_and_penalty, start, _BOUNDS, targets, targets)
        return LinearHead(self.zero_shot, -offsets(torch.tensor(centring)).numpy()).scaled(float(trust))

    def _prior_weights(self) -> Tensor:
        return torch.cat([super()._prior_weights(), torch.tensor([_WORDS_PRIOR_WEIGHT])])
