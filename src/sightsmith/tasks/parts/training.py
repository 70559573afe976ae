"""The part of a task that fitting needs: its fitters, its targets and its loss.

The methods on NumPy arrays serve the heads on frozen features. Those on tensors serve the training loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

if TYPE_CHECKING:  # The light runtime has no torch.
    from torch import Tensor

_LOG_SCALE_BOUNDS = (-8.0, 3.0)


class Training(ABC):
    """How a model of a task is fitted. N is the number of pictures, and K the number of outputs."""

    # These names are looked up in `training/fitters`, and the fitters run in this order.
    fitters: ClassVar[tuple[str, ...]] = ("linear head", "fine-tuning")
    recipe_changes: ClassVar[Mapping[str, Any]] = {}
    picture_fit: ClassVar[Literal["squash"] | None] = None  # The default of --fit, if the task has its own.
    logit_scale: ClassVar[float] = 12.0  # A ridge regression's outputs are usually multiplied by this to give logits.

    def check_fine_tuning_flags(self, flags: Sequence[str]) -> None:
        """Refuse flags that ask for the network to be trained, if the task keeps it frozen."""
        return

    def targets(self, labels: np.ndarray, class_count: int) -> np.ndarray:
        """Return the N×K targets for these labels."""
        return labels

    def tile_poolings(self, labels: np.ndarray) -> tuple[str, ...]:
        """Return the ways in which a picture's tiles may be pooled. The first is taken unless another does better."""
        return "strongest", "mean"

    def class_frequencies(self, targets: np.ndarray) -> np.ndarray:
        """Return the share of the pictures that have each class."""
        return targets.mean(0)

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Return one class number for each picture, by which folds are stratified."""

    @abstractmethod
    def constant_logits(self, targets: np.ndarray) -> np.ndarray:
        """Return the K logits of a model that knows these targets and ignores the picture."""

    @abstractmethod
    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each picture's log loss, and the N×K gradients of those losses by the logits."""

    @abstractmethod
    def log_loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        """Return the mean log loss, with this much label smoothing."""

    def fit_logit_scale(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        log_bounds: tuple[float, float] = _LOG_SCALE_BOUNDS,
        penalty: float = 0.0,
    ) -> float:
        """Return the factor for the logits that gives the least log loss. `penalty` draws it towards 1.

        As in Platt scaling, n pictures without a mistake are taken to show an error rate of 1/(n+2), not 0.
        """
        from scipy.optimize import minimize_scalar  # It loads slowly.

        smoothing = 1 / (labels.size + 2)

        def loss(log_scale: float) -> float:
            scaled = logits * np.float32(np.exp(log_scale))
            return self.log_loss(scaled, labels, smoothing) + penalty * log_scale**2

        optimum = minimize_scalar(loss, bounds=log_bounds, method="bounded", options={"xatol": 1e-3})
        return float(np.exp(optimum.x))

    def calibrated_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each picture's log loss at the best temperature. It is far less noisy than being right or wrong."""
        scaled = logits * self.fit_logit_scale(logits, labels)
        losses, _ = self.losses_and_gradients(scaled, self.targets(labels, logits.shape[1]))
        return losses

    def device_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the labels in the form that goes to the device, which is what the methods below take."""
        return labels

    @abstractmethod
    def smoothed_targets(self, labels: "Tensor", prior: "Tensor", smoothing: float) -> "Tensor":
        """Return the N×K targets with label smoothing. `prior` is the distribution that they are smoothed towards."""

    @abstractmethod
    def soft_targets(self, logits: "Tensor") -> "Tensor":
        """Return the targets that a student takes from its teacher's logits."""

    @abstractmethod
    def picture_weights(self, labels: "Tensor", class_weights: "Tensor") -> "Tensor":
        """Return each picture's weight in the loss, given a weight for each class."""
