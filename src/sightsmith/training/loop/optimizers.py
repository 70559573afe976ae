"""Optimisers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from sightsmith.training.loop.muon import Muon, hidden_matrices
from sightsmith.training.loop.recipes import Recipe


class TensorFlowRMSProp(torch.optim.Optimizer):
    """v ← ρv + (1−ρ)g², from v = 1;  m ← μm + lr·g/√(v+ε);  w ← w − m.

    torch's RMSprop starts v at 0, adds ε outside the root and applies the rate after the momentum.
    With the paper's ε of 1.0, that is another optimiser.
    """

    found_inf: torch.Tensor | None = None  # 1 leaves the step out, as in torch's fused optimisers

    def __init__(self, params: Iterable[Any], lr: float, decay: float, momentum: float, eps: float) -> None:
        super().__init__(params, {"lr": lr, "decay": decay, "momentum": momentum, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        skipped = None if self.found_inf is None else self.found_inf > 0
        for group in self.param_groups:
            share, kept = 1 - group["decay"], group["momentum"]
            if skipped is not None:
                share, kept = torch.where(skipped, 0, share), torch.where(skipped, 1, kept)
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean_square=torch.ones_like(weight), velocity=torch.zeros_like(weight))
                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                if skipped is not None:
                    gradient.masked_fill_(skipped, 0)
                mean_square = state["mean_square"].lerp_(gradient.square(), share)
                velocity = state["velocity"].mul_(kept)
                velocity.addcdiv_(gradient, (mean_square + group["eps"]).sqrt_(), value=group["lr"])
                weight.sub_(velocity if skipped is None else velocity.masked_fill(skipped, 0))


def make_optimizer(
    network: nn.Module, recipe: Recipe, fused: bool = False, depths: Mapping[int, int] | None = None
) -> torch.optim.Optimizer:
    """Weight decay spares biases, norms, bias tables and position embeddings.

    `depths` is from `Trunk.depths`. A group's `lr_scale` is its share of the learning rate.
    """
    decayed = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    orthogonal = hidden_matrices(network) if recipe.optimizer == "muon" else set()
    members = defaultdict(list)
    for weight in network.parameters():
        scale = recipe.layer_decay ** (depths or {}).get(id(weight), 0)
        members[scale, id(weight) in decayed, id(weight) in orthogonal].append(weight)
    kinds = [(True, False), (False, False)] + [(True, True)] * bool(orthogonal)
    groups: list[dict[str, Any]] = []
    for scale in sorted({scale for scale, _, _ in members}, reverse=True):
        for decays, by_muon in kinds:
            group = {"params": members[scale, decays, by_muon], "weight_decay": recipe.weight_decay * decays}
            if recipe.optimizer == "muon":
                group |= {"orthogonal": by_muon, "lr_scale": scale * (recipe.muon_lr_scale if by_muon else 1)}
            elif scale != 1:  # a sharded checkpoint must have every key of a group, and older ones lack this
                group["lr_scale"] = scale
            groups.append(group)
    if recipe.optimizer == "rmsprop":
        return TensorFlowRMSProp(groups, recipe.lr, recipe.square_decay, recipe.momentum, recipe.epsilon)
    if recipe.optimizer == "momentum":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum)
    betas = recipe.momentum, recipe.square_decay
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, recipe.lr, betas, recipe.epsilon, fused=fused or None)
    muon = Muon(groups, recipe.lr, betas, recipe.epsilon, fused=fused or None)
    muon.iterations, muon.rescale = recipe.muon_iterations, recipe.rescale
    return muon


def learning_rate(recipe: Recipe, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """For the step that follows `step` finished ones."""
    wanted = max(recipe.warmup_steps, recipe.warmup_epochs * steps_per_epoch)
    warmup = int(min(wanted, recipe.max_warmup_share * total_steps))
    if step < warmup:
        return recipe.lr * (step + 1) / warmup
    if recipe.schedule == "exponential":
        return max(recipe.min_lr, recipe.lr * recipe.decay_rate ** (step // (steps_per_epoch * recipe.decay_epochs)))
    done = (step - warmup) / (total_steps - warmup)
    left = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[recipe.schedule]
    floor = min(recipe.min_lr, recipe.lr)
    return floor + (recipe.lr - floor) * left
