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

    def targets(self, labels: Tensor) -> Tensor:
        """q′(k) = (1−ε)·δ(k, y) + ε·u(k), from section 7 of the Inception paper."""
        one_hot = F.one_hot(labels, len(self.prior)).float()
        return one_hot.lerp(self.prior, self.recipe.label_smoothing)

    def mixed(self, pictures: Tensor, targets: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """Mixup: each picture and its target, blended with its neighbour's in the shuffled batch."""
        if not self.recipe.mixup:
            return pictures, targets
        share = random.betavariate(self.recipe.mixup, self.recipe.mixup)
        return pictures.lerp(pictures.roll(1, 0), share), targets.lerp(targets.roll(1, 0), share)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`logits` is heads×N×K, the main head first."""
        logits = logits.float()
        if self.recipe.loss == "sigmoid":
            terms = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        else:
            terms = -targets * logits.log_softmax(2)
        by_head = terms.sum(2).mean(1)
        return by_head[0] + self.recipe.auxiliary_weight * by_head[1:].sum()
