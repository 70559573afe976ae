"""Targets and losses."""

from collections.abc import Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.training.recipe import Recipe


class Objective:
    def __init__(self, recipe: Recipe, class_counts: Sequence[int], device: torch.device) -> None:
        self.recipe = recipe
        counts = torch.tensor(class_counts, dtype=torch.float32, device=device)
        prior = counts if recipe.smoothing_prior == "frequency" else torch.ones_like(counts)
        self.prior = prior / prior.sum()
        self.class_weights = counts.mean() / counts.clamp(min=1)

    def targets(self, labels: Tensor) -> Tensor:
        """q′(k) = (1−ε)·δ(k, y) + ε·u(k), from section 7 of the Inception paper."""
        if labels.ndim == 2:  # several labels: each is a yes or no of its own
            return labels.lerp(self.prior.new_tensor(0.5), self.recipe.label_smoothing)
        one_hot = F.one_hot(labels, len(self.prior)).float()
        return one_hot.lerp(self.prior, self.recipe.label_smoothing)

    def weights(self, labels: Tensor) -> Tensor:
        """For `balance`: each picture's, by the rarity of its classes; 1 for a picture of none."""
        if labels.ndim == 1:
            return self.class_weights[labels]
        return torch.where(labels.any(1), labels @ self.class_weights / labels.sum(1), 1)

    def mixed(self, pictures: Tensor, targets: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """Mixup: each picture and its target, blended with its neighbour's in the shuffled batch."""
        if not self.recipe.mixup:
            return pictures, targets
        share = random.betavariate(self.recipe.mixup, self.recipe.mixup)
        return pictures.lerp(pictures.roll(1, 0), share), targets.lerp(targets.roll(1, 0), share)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """`logits` is heads×N×K, the main head first."""
        logits = logits.float()
        if self.recipe.loss == "sigmoid":
            terms = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        else:
            terms = -targets * logits.log_softmax(2)
        by_picture = terms.sum(2)
        if weights is not None:
            by_picture = by_picture * weights
        by_head = by_picture.mean(1)
        return by_head[0] + self.recipe.auxiliary_weight * by_head[1:].sum()
