"""Heads that start from the classes' names. Zero-shot classification gives a picture the class whose words are nearest.

`zero_shot` is always the K×E matrix that turns an embedding into those logits. The embedding is the first E columns of
a picture's features.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sightsmith.features.blend import Blend
from sightsmith.features.head import LinearHead, RidgeEnsemble, RidgeRegression
from sightsmith.features.stacking import ABSENT_CLASS_LOGIT
from sightsmith.features.table import FeatureTable

_ADAPTING_ROUNDS = 3
_MEANS_WEIGHT = 8.0  # how far the classes' mean pictures count beside the words
_MEAN_PRIOR_PICTURES = 3  # A class's mean is drawn towards that of all the pictures, which counts as this many.

_WORDS_PRIOR_WEIGHT = 6.0  # the words' weight in the blend's prior, where the regressions have about 12 together
_TRUST_PENALTY = 0.7  # These two are the factors of L2 penalties. So the words count only once labels bear them out.
_CENTRING_PENALTY = 1.0
_BOUNDS = [(0.0, 2.0), (0.0, 1.0)]  # of the trust and of the centring
_ALLOWANCE_SHARE = 0.3  # More than this finds few more pictures of an unlabelled class, and takes many from the others.
_HEAD_START = 3.0  # With names that are always right, the zero-shot logits at first count this much more.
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
    mean_logit: float  # of the zero-shot logits, over those pictures and all the classes
    head_start: float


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
        logits = torch.from_numpy(table.rows[:, :width]) @ torch.from_numpy(self.zero_shot).T
        targets = self.targets(table)
        accuracy = float(targets[np.arange(len(targets)), logits.argmax(1).numpy()].mean())

        head = self._trusted_head(logits, targets).scaled(1 / _WORDS_PRIOR_WEIGHT)
        words = RidgeRegression(slice(0, width), head, in_class_means=np.zeros(class_count, np.float32))
        head_start = _head_start(accuracy, len(table), class_count)
        return _EnsembleWithWords([*ensemble.regressions, words], accuracy, float(logits.mean()), head_start)

    def stack(self, ensemble: RidgeEnsemble, all_targets: np.ndarray) -> LinearHead:
        """Return the blended head, with the words' head start. That is not tuned, since it is for too few labels."""
        assert isinstance(ensemble, _EnsembleWithWords)
        head = self._stack_for_every_class(ensemble, all_targets)
        weight = head.weight.copy()
        weight[:, : self.zero_shot.shape[1]] += ensemble.head_start * self.zero_shot
        return LinearHead(weight, head.bias - ensemble.head_start * ensemble.mean_logit)

    def _stack_for_every_class(self, ensemble: _EnsembleWithWords, all_targets: np.ndarray) -> LinearHead:
        """Return the blended head. A class without labelled pictures gets the words' logit, and an allowance.

        The regressions raise some labelled class for any picture. The allowance makes up for that, by a share of what
        they give a class's own pictures. It is the smaller, the less the labelled pictures bear the words out.
        """
        head = super().stack(ensemble, all_targets)
        is_labelled = self._training.class_frequencies(all_targets) > 0
        if is_labelled.all():
            return head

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

    def _trusted_head(self, logits: Tensor, targets: np.ndarray) -> LinearHead:
        """Return the zero-shot head, scaled by how far the labels bear out its logits for their pictures.

        Some names attract every picture. So a fitted share of each class's mean logit is taken off, the `centring`.
        """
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

    def _map_estimate(
        self,
        logits_and_penalty: Callable[[Tensor], tuple[Tensor, Tensor]],
        start: np.ndarray,
        bounds: list[tuple[float, float]],
        targets: np.ndarray,
        all_targets: np.ndarray,
    ) -> np.ndarray:
        """Return the best parameters for telling apart the classes that are among `targets`.

        Any other class is never the right answer there, so the words would be blamed each time that they name it.
        """
        is_among_targets = targets.any(0)

        def without_other_classes(parameters: Tensor) -> tuple[Tensor, Tensor]:
            logits, penalty = logits_and_penalty(parameters)
            return logits.where(torch.from_numpy(is_among_targets), ABSENT_CLASS_LOGIT), penalty

        has_other_class = all_targets[:, ~is_among_targets].any(1)
        return super()._map_estimate(without_other_classes, start, bounds, targets, all_targets[~has_other_class])

    def _prior_weights(self) -> Tensor:
        return torch.cat([super()._prior_weights(), torch.tensor([_WORDS_PRIOR_WEIGHT])])


def _head_start(accuracy: float, picture_count: int, class_count: int) -> float:
    """Return a further factor for the zero-shot logits, which fades as the labels outnumber the classes.

    The first labels fall unevenly on the classes, and the regressions then favour those that have several. Without
    this, a dozen labels would do worse than none.
    """
    chance = 1 / class_count
    skill = max(0.0, accuracy - chance) / (1 - chance) * picture_count / (picture_count + 1)
    return _HEAD_START * skill**2 * class_count / (class_count + picture_count)
