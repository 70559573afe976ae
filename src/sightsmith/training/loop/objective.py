"""Targets and losses."""

from collections.abc import Callable, Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.support.errors import SightsmithError
from sightsmith.tasks.task import Task
from sightsmith.training.config import Loss
from sightsmith.training.loop.recipes import Recipe


class Objective:
    """The loss of a batch: the recipe's, or the user's own."""

    def __init__(
        self, recipe: Recipe, task: Task, class_counts: Sequence[int], device: torch.device, custom: Loss | None = None
    ) -> None:
        self.recipe, self.task, self.custom = recipe, task, custom
        counts = torch.tensor(class_counts, dtype=torch.float32, device=device)
        prior = counts if recipe.smoothing_prior == "frequency" else torch.ones_like(counts)
        self.prior = prior / prior.sum()
        self.class_weights = counts.mean() / counts.clamp(min=1)

    def __call__(self, forward: Callable[[Tensor], Tensor], pictures: Tensor, labels: Tensor, random: Random) -> Tensor:
        """`forward` gives every head's logits, heads×N×K, the main head's first."""
        if self.custom:
            targets = self.task.training.smoothed_targets(labels, self.prior, 0.0) if self.recipe.mixup else labels
            pictures, targets = self.mixed(pictures, targets, random)
            return self._over_heads(torch.stack([_scalar(self.custom(x, targets)) for x in forward(pictures).float()]))
        targets, weights = self.targets(labels), None
        if self.recipe.balance:  # as a last column, the weights are mixed as the targets are
            targets = torch.column_stack([targets, self.weights(labels)])
        pictures, targets = self.mixed(pictures, targets, random)
        if self.recipe.balance:
            targets, weights = targets[:, :-1], targets[:, -1]
        return self.loss(forward(pictures), targets, weights)

    def targets(self, labels: Tensor) -> Tensor:
        return self.task.training.smoothed_targets(labels, self.prior, self.recipe.label_smoothing)

    def weights(self, labels: Tensor) -> Tensor:
        """For `balance`: each picture's weight, by the rarity of its classes."""
        return self.task.training.picture_weights(labels, self.class_weights)

    def mixed(self, pictures: Tensor, targets: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """Mixup: each picture and its target, blended with its neighbour's in the shuffled batch."""
        if not self.recipe.mixup:
            return pictures, targets
        share = random.betavariate(self.recipe.mixup, self.recipe.mixup)
        return pictures.lerp(pictures.roll(1, 0), share), targets.lerp(targets.roll(1, 0), share)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        logits = logits.float()
        if self.recipe.loss == "sigmoid":
            terms = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        elif self.recipe.loss == "squared":
            terms = (logits - targets).square() / 2
        else:
            terms = -targets * logits.log_softmax(2)
        by_picture = terms.sum(2)
        if weights is not None:
            by_picture = by_picture * weights
        return self._over_heads(by_picture.mean(1))

    def _over_heads(self, by_head: Tensor) -> Tensor:
        return by_head[0] + self.recipe.auxiliary_weight * by_head[1:].sum()


def _scalar(loss: object) -> Tensor:
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise SightsmithError(
            "`loss` must return one number, as a tensor computed from the logits; end it with .mean()."
        )
    return loss.reshape(())
