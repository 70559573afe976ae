"""The interface of the heads that are stacked from several linear models, and the tuning that they share.

Such a head is made in two steps. An ensemble of simple models is fitted, and a few parameters then mix those into one
linear layer. `cross_validation.py` tunes the parameters on predictions for pictures that the ensemble has not learnt.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.head import FeatureSet, LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import one_thread
from sightsmith.tasks.parts.training import Training

ABSENT_CLASS_LOGIT = -20.0  # the logit of a class that has no training picture
_OPTIMISER_OPTIONS = {"maxiter": 60, "ftol": 1e-5}


@dataclass(frozen=True)
class Stacking(ABC):
    """The settings by which an ensemble is stacked into a head. It holds no ensemble itself.

    A new one is "the prior": each parameter is at the centre of its prior. That is also what is used where no picture
    can be held out, as with one picture of each class.
    """

    encoder: LabelEncoder
    feature_sets: tuple[FeatureSet, ...]
    balanced: bool = False  # whether every class counts alike, however many pictures it has

    @property
    @abstractmethod
    def shares(self) -> dict[str, float]:
        """Each feature set's share of the ensemble's total weight, by its name."""

    @abstractmethod
    def fit_ensemble(self, table: FeatureTable) -> Any:
        """Fit the simple models on a table's pictures."""

    @abstractmethod
    def predict_fold(self, ensemble: Any, table: FeatureTable) -> Any:
        """Return what `tuned_on` needs of an ensemble's predictions for pictures that it has not learnt."""

    @abstractmethod
    def tuned_on(self, folds: Sequence[Any], all_targets: np.ndarray) -> Self:
        """Return the settings that suit these folds' predictions best. The search starts from the present ones.

        `all_targets` are those of all the pictures, also those with no prediction. They give the classes' frequencies.
        """

    @abstractmethod
    def stack(self, ensemble: Any, all_targets: np.ndarray) -> LinearHead:
        """Return the one linear head that gives the mixed logits. `all_targets` give the classes' frequencies."""

    def predictions_per_picture(self, table: FeatureTable) -> int:
        """Return how many numbers one model of the ensemble predicts for a picture of this table."""
        return len(self.encoder.classes)

    def targets(self, table: FeatureTable) -> np.ndarray:
        """Return the N×K targets for a table's labels."""
        return self._training.targets(table.labels, len(self.encoder.classes))

    def fit(self, table: FeatureTable) -> LinearHead:
        """Fit the ensemble on all of a table's pictures, and stack it with these settings."""
        return self.stack(self.fit_ensemble(table), self.targets(table))

    def picture_weights(self, targets: np.ndarray, all_targets: np.ndarray) -> np.ndarray:
        """Return the weight in the loss of each picture of `targets`. Their mean is 1.

        If `balanced`, a picture weighs the sum of its classes' inverse frequencies, or 1 if it has no class.
        """
        if not self.balanced:
            return np.ones(len(targets), np.float32)
        inverse_frequencies = 1 / self._training.class_frequencies(all_targets).clip(1e-9)
        weights = np.abs(targets) @ inverse_frequencies
        weights = np.where(weights > 0, weights, 1)
        return (weights / weights.mean()).astype(np.float32)

    @property
    def _training(self) -> Training:
        """The part of the task that gives the targets and the loss."""
        return self.encoder.task.training

    def _map_estimate(
        self,
        logits_and_penalty: Callable[[Tensor], tuple[Tensor, Tensor]],
        start: np.ndarray,
        bounds: list[tuple[float, float]],
        targets: np.ndarray,
        all_targets: np.ndarray,
    ) -> np.ndarray:
        """Return the parameters that minimise the task's log loss, summed over the pictures, plus a penalty.

        The function is given a vector of parameters. It returns the logits for `targets`, and the negative log prior.
        """
        from scipy.optimize import minimize  # It loads slowly.

        # As in Platt scaling, n pictures without a mistake are taken to show an error rate of 1/(n+2), not 0.
        smoothed_targets = targets + (all_targets.mean(0) - targets) / (len(targets) + 2)
        picture_weights = self.picture_weights(targets, all_targets)

        @torch.enable_grad()
        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(values, dtype=torch.float32, requires_grad=True)
            logits, penalty = logits_and_penalty(parameters)
            losses, logit_gradients = self._training.losses_and_gradients(logits.detach().numpy(), smoothed_targets)
            loss = float((losses * picture_weights).sum(dtype=float)) + penalty.item()

            # The task's loss is computed in NumPy, out of autograd's sight. By the chain rule, the logits times their
            # gradients have the same gradient by the parameters as that loss has.
            surrogate_loss = (logits * torch.from_numpy(logit_gradients * picture_weights[:, None])).sum()
            (surrogate_loss + penalty).backward()
            assert parameters.grad is not None
            return loss, parameters.grad.double().numpy()

        with one_thread():
            optimum = minimize(
                loss_and_gradient,
                start.astype(float),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options=_OPTIMISER_OPTIONS,
            )
        return optimum.x.astype(np.float32)
