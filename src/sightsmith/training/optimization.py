"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from sightsmith.training.recipes import Recipe


class TensorFlowRMSProp(torch.optim.Optimizer):
    """v ← ρv + (1−ρ)g², from v = 1;  m ← μm + lr·g/√(v+ε);  w ← w − m.

    torch's RMSprop starts v at 0, adds ε outside the root and applies the rate after the momentum.
    With the paper's ε of 1.0, that is another optimiser.
    """

    def __init__(self, params: Iterable[Any], lr: float, decay: float, momentum: float, eps: float) -> None:
        super().__init__(params, {"lr": lr, "decay": decay, "momentum": momentum, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean_square=torch.ones_like(weight), velocity=torch.zeros_like(weight))
                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                mean_square = state["mean_square"].lerp_(gradient.square(), 1 - group["decay"])
                velocity = state["velocity"].mul_(group["momentum"])
                weight.sub_(velocity.addcdiv_(gradient, (mean_square + group["eps"]).sqrt_(), value=group["lr"]))


def make_optimizer(
    network: nn.Module, recipe: Recipe, fused: bool = False, depths: Mapping[int, int] | None = None
) -> torch.optim.Optimizer:
    """Weight decay spares biases, norms, bias tables and position embeddings.

    `depths` is from `Trunk.depths`. A group's `lr_scale` is its share of the learning rate.
    """
    decayed = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    scales = {id(p): recipe.layer_decay ** (depths or {}).get(id(p), 0) for p in network.parameters()}
    groups = [
        {
            "params": [p for p in network.parameters() if scales[id(p)] == scale and (id(p) in decayed) == decays],
            "weight_decay": recipe.weight_decay * decays,
            **({"lr_scale": scale} if scale != 1 else {}),  # a sharded checkpoint must have every key of a group
        }
        for scale in sorted(set(scales.values()), reverse=True)
        for decays in (True, False)
    ]
    if recipe.optimizer == "rmsprop":
        return TensorFlowRMSProp(groups, recipe.lr, recipe.square_decay, recipe.momentum, recipe.epsilon)
    if recipe.optimizer == "momentum":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum)
    betas = recipe.momentum, recipe.square_decay
    return torch.optim.AdamW(groups, recipe.lr, betas, recipe.epsilon, fused=fused or None)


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
