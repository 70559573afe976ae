"""One linear head from the ridge regressions of all views, by weights that their held-out outputs choose."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.head import STRENGTHS, LinearHead, Ridges, View
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import one_thread

_NEVER = -20.0  # the logit of a class that has no training picture
_PRIOR_PICTURES = 1.5  # what the views' prior weights count for
# Normal priors pull on the log of the logits' scale, on the three numbers of `_terms`, and on each class's bias.
_SCALE_PULL, _TERM_PULLS, _BIAS_PULL = 1.0, (8.0, 8.0, 0.5), 10.0


@dataclass(frozen=True)
class HeldOutputs:
    """What ridge regressions gave for pictures that they had not learnt."""

    outputs: np.ndarray  # members × pictures × classes
    own: np.ndarray  # `Ridges.own` of each fold: folds × members × classes
    folds: np.ndarray  # of each picture
    targets: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "HeldOutputs":
        return HeldOutputs(self.outputs[:, chosen], self.own, self.folds[chosen], self.targets[chosen])


@dataclass(frozen=True)
class Blend:
    """Without `choices` it is the prior, which is all that one picture to a class allows."""

    encoder: LabelEncoder
    views: tuple[View, ...]
    balanced: bool = False  # whether every class counts alike
    choices: np.ndarray | None = field(default=None, compare=False)  # each as its distance from the prior

    @property
    def shares(self) -> dict[str, float]:
        """Of each view."""
        weights = self._terms(self._chosen)[0].view(len(self.views), -1).sum(1)
        return {view.name: float(own / weights.sum()) for view, own in zip(self.views, weights, strict=True)}

    def targets(self, table: FeatureTable) -> np.ndarray:
        return self.encoder.task.training.targets(table.labels, len(self.encoder.classes))

    def fit(self, table: FeatureTable) -> LinearHead:
        targets = self.targets(table)
        return self.head(Ridges.fit(self.views, table.rows, targets), targets)

    def head(self, ridges: Ridges, targets: np.ndarray) -> LinearHead:
        """`targets` are those of all the pictures, for the classes' frequencies."""
        weights, shift, *_ = self._terms(self._chosen)
        scales, biases = (part.numpy() for part in self._by_class(self._chosen, targets))
        weight = np.zeros((targets.shape[1], max(view.columns.stop for view in self.views)), np.float32)
        for share, own, (columns, member) in zip(weights.tolist(), ridges.own, ridges.members, strict=True):
            weight[:, columns] += share * scales[:, None] * member.weight
            biases = biases + share * scales * (member.bias - float(shift) * own)
        return LinearHead(
            weight,
            np.where(self.encoder.task.training.class_frequencies(targets) > 0, biases, _NEVER).astype(np.float32),
        )

    def chosen_by(self, held: HeldOutputs, targets: np.ndarray) -> "Blend":
        """The likeliest choices, given the prior and those outputs."""
        from scipy.optimize import minimize

        task, count = self.encoder.task, len(held.targets)
        if not count:
            return replace(self, choices=None)
        # As in Platt's scaling, n pictures without a mistake show an error rate of 1/(n+2), not 0.
        wanted = held.targets + (targets.mean(0) - held.targets) / (count + 2)
        rarity = np.abs(held.targets) @ (1 / task.training.class_frequencies(targets).clip(1e-9))
        weighing = np.where(rarity > 0, rarity, 1) if self.balanced else np.ones(count)
        weighing = (weighing / weighing.mean()).astype(np.float32)
        outputs, own, folds = map(torch.from_numpy, (held.outputs, held.own, held.folds))

        @torch.enable_grad()
        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            choices = torch.tensor(values, dtype=torch.float32, requires_grad=True)
            (weights, shift, *_), (scales, biases) = self._terms(choices), self._by_class(choices, targets)
            logits = (torch.tensordot(weights, outputs, 1) - shift * (weights @ own)[folds]) * scales + biases
            losses, slopes = task.training.losses_and_gradients(logits.detach().numpy(), wanted)
            penalty = self._penalty(choices)
            ((logits * torch.from_numpy(slopes * weighing[:, None])).sum() + penalty).backward()
            assert choices.grad is not None
            return float((losses * weighing).sum(dtype=float)) + penalty.item(), choices.grad.double().numpy()

        start, settings = self._chosen.double().numpy(), {"maxiter": 60, "ftol": 1e-5}
        with one_thread():
            found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-12, 6)] * len(start), options=settings)
        return replace(self, choices=found.x.astype(np.float32))

    @property
    def _prior(self) -> Tensor:
        """Each member's share."""
        priors = torch.tensor([view.prior for view in self.views]).repeat_interleave(len(STRENGTHS))
        return priors / priors.sum()

    @property
    def _chosen(self) -> Tensor:
        count = len(self._prior) + len(_TERM_PULLS) + len(self.encoder.classes)
        return torch.zeros(count) if self.choices is None else torch.from_numpy(self.choices)

    def _terms(self, choices: Tensor) -> tuple[Tensor, ...]:
        """The members' weights; how much of `Ridges.own` is taken off; the power by which rare classes' outputs are
        enlarged; how far the classes' frequencies count; and each class's further bias."""
        members = len(prior := self._prior)
        shift, power, frequency = choices[members : members + len(_TERM_PULLS)]
        weights = self.encoder.task.training.logit_scale * prior * choices[:members].exp()
        return weights, shift, power, frequency + (not self.balanced), choices[members + len(_TERM_PULLS) :]

    def _by_class(self, choices: Tensor, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        """The scale and the bias of each class's logit."""
        task, (_, _, power, frequency, biases) = self.encoder.task, self._terms(choices)
        shares = torch.from_numpy(task.training.class_frequencies(targets).clip(0.5 / len(targets)))
        return (shares / shares.mean()) ** -power, frequency * torch.from_numpy(
            task.training.constant_logits(targets)
        ) + biases

    def _penalty(self, choices: Tensor) -> Tensor:
        members, weights = len(prior := self._prior), self._terms(choices)[0]
        pulls = torch.tensor([*_TERM_PULLS, *[_BIAS_PULL] * len(self.encoder.classes)])
        scale = _SCALE_PULL * (weights.sum() / self.encoder.task.training.logit_scale).log() ** 2
        return scale - _PRIOR_PICTURES * prior @ (weights / weights.sum()).log() + pulls @ choices[members:] ** 2
