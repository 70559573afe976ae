"""Making a recipe's optimiser, and its learning rate at each step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from sightsmith.training.loop.muon import Muon, hidden_weight_ids
from sightsmith.training.loop.recipes import Recipe


class TensorFlowRMSProp(torch.optim.Optimizer):
    """RMSProp as TensorFlow computes it, which the Inception paper used.

        v ← ρv + (1−ρ)g², from v = 1;    m ← μm + lr·g/√(v+ε);    w ← w − m

    Here v is the mean square of the gradient g, m is the velocity, ρ is `decay` and μ is `momentum`.
    torch's RMSprop starts v at 0, adds ε outside the root and applies the rate after the momentum.
    With the paper's ε of 1.0, that is another optimiser.
    """

    found_inf: torch.Tensor | None = None  # Set to 1, this skips the step, as in torch's fused optimisers.

    def __init__(self, params: Iterable[Any], lr: float, decay: float, momentum: float, eps: float) -> None:
        super().__init__(params, {"lr": lr, "decay": decay, "momentum": momentum, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        # A step is skipped by masks that leave v, m and w as they are, since an `if` would wait for the device.
        skipped = None if self.found_inf is None else self.found_inf > 0
        for group in self.param_groups:
            square_share = 1 - group["decay"]
            momentum = group["momentum"]
            if skipped is not None:
                square_share = torch.where(skipped, 0, square_share)
                momentum = torch.where(skipped, 1, momentum)

            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean_square=torch.ones_like(weight), velocity=torch.zeros_like(weight))

                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                if skipped is not None:
                    gradient.masked_fill_(skipped, 0)
                mean_square = state["mean_square"].lerp_(gradient.square(), square_share)
                velocity = state["velocity"].mul_(momentum)
                velocity.addcdiv_(gradient, (mean_square + group["eps"]).sqrt_(), value=group["lr"])
                weight.sub_(velocity if skipped is None else velocity.masked_fill(skipped, 0))


def make_optimizer(
    network: nn.Module, recipe: Recipe, fused: bool = False, depths: Mapping[int, int] | None = None
) -> torch.optim.Optimizer:
    """Return the recipe's optimiser for the network.

    `depths` gives, by a parameter's id, how many stages come after its own. The recipe's `layer_decay` uses that.
    A parameter group may have an `lr_scale`, by which the caller must multiply its learning rate.
    """
    groups = _parameter_groups(network, recipe, depths or {})
    if recipe.optimizer == "rmsprop":
        return TensorFlowRMSProp(groups, recipe.lr, recipe.square_decay, recipe.momentum, recipe.epsilon)
    if recipe.optimizer == "momentum":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum)

    betas = recipe.momentum, recipe.square_decay
    # With fused=None torch picks the implementation itself; False would force its slowest.
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, recipe.lr, betas, recipe.epsilon, fused=fused or None)
    muon = Muon(groups, recipe.lr, betas, recipe.epsilon, fused=fused or None)
    muon.iterations = recipe.muon_iterations
    muon.rescale = recipe.rescale
    return muon


class _GroupKey(NamedTuple):
    """What the parameters of one group have in common."""

    layer_scale: float  # the factor on the learning rate that `layer_decay` gives their stage
    has_weight_decay: bool
    uses_muon: bool


def _parameter_groups(network: nn.Module, recipe: Recipe, depths: Mapping[int, int]) -> list[dict[str, Any]]:
    """Divide the parameters into the optimiser's groups. Checkpoints rely on their order, empty groups included."""
    # Weight decay spares biases, norms, bias tables and position embeddings.
    decayed_ids = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    muon_ids = hidden_weight_ids(network) if recipe.optimizer == "muon" else set()

    parameters = defaultdict(list)
    for weight in network.parameters():
        layer_scale = recipe.layer_decay ** depths.get(id(weight), 0)
        parameters[_GroupKey(layer_scale, id(weight) in decayed_ids, id(weight) in muon_ids)].append(weight)

    keys = []
    for layer_scale in sorted({key.layer_scale for key in parameters}, reverse=True):
        keys.append(_GroupKey(layer_scale, has_weight_decay=True, uses_muon=False))
        keys.append(_GroupKey(layer_scale, has_weight_decay=False, uses_muon=False))
        if muon_ids:
            keys.append(_GroupKey(layer_scale, has_weight_decay=True, uses_muon=True))
    return [{"params": parameters[key], **_group_settings(key, recipe)} for key in keys]


def _group_settings(key: _GroupKey, recipe: Recipe) -> dict[str, Any]:
    """Return the settings that a parameter group has beside the optimiser's defaults."""
    settings: dict[str, Any] = {"weight_decay": recipe.weight_decay if key.has_weight_decay else 0.0}
    if recipe.optimizer == "muon":
        settings["orthogonal"] = key.uses_muon
        settings["lr_scale"] = key.layer_scale * (recipe.muon_lr_scale if key.uses_muon else 1)
    elif key.layer_scale != 1:
        # A scale of 1 is left out: a sharded checkpoint must have every key of a group, and older ones lack this one.
        settings["lr_scale"] = key.layer_scale
    return settings


def learning_rate(recipe: Recipe, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """Return the learning rate for the next step, when `step` steps are done."""
    full_warmup_steps = max(recipe.warmup_steps, recipe.warmup_epochs * steps_per_epoch)
    warmup_steps = int(min(full_warmup_steps, recipe.max_warmup_share * total_steps))
    if step < warmup_steps:
        return recipe.lr * (step + 1) / warmup_steps

    if recipe.schedule == "exponential":
        decays = step // (steps_per_epoch * recipe.decay_epochs)
        return max(recipe.min_lr, recipe.lr * recipe.decay_rate**decays)

    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    if recipe.schedule == "linear":
        factor = 1 - progress
    elif recipe.schedule == "cosine":
        factor = (1 + math.cos(math.pi * progress)) / 2
    else:
        factor = 1.0
    lowest_lr = min(recipe.min_lr, recipe.lr)
    return lowest_lr + (recipe.lr - lowest_lr) * factor
