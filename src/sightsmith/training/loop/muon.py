"""Muon (Jordan and others, 2024): momentum whose update is made orthogonal, so that every direction learns alike.

torch's own Muon takes only 2-D weights, so no convolution, and always computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sightsmith.model.engines.hardware import DTYPES, choose_precision
from sightsmith.networks.network import Head

_COEFFICIENTS = 3.4445, -4.7750, 2.0315  # of the quintic that pushes every singular value towards 1


def hidden_matrices(network: nn.Module) -> set[int]:
    """The ids of the weights that Muon suits: not those of the first layer, a head's last, or a depthwise one."""
    last = {head.linear for head in network.modules() if isinstance(head, Head)}
    return {
        id(layer.weight)
        for layer in network.modules()
        if (isinstance(layer, nn.Linear) and layer not in last)
        or (isinstance(layer, nn.Conv2d) and layer.weight.shape[1] > 3)
    }


def orthogonalised(matrices: Tensor, iterations: int = 5) -> Tensor:
    """Nearly U·Vᵀ for each U·S·Vᵀ of a stack, by Newton–Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if x.is_cuda and choose_precision("auto", x.device) == "bf16":
        x = x.to(DTYPES["bf16"])
    if x.is_cpu and x.shape[2] >= 2 * x.shape[1]:
        x = _product_of_factors(x @ x.mT, iterations) @ x
    else:
        for _ in range(iterations):
            x = _factor(x @ x.mT) @ x
    return (x.mT if tall else x).to(matrices.dtype)


def _factor(gram: Tensor) -> Tensor:
    """What one iteration multiplies X by: aI + bG + cG², where G is X·Xᵀ."""
    a, b, c = _COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def _product_of_factors(gram: Tensor, iterations: int) -> Tensor:
    """All iterations on G alone, which halves the work for a wide X. It is unstable with less than fp32's digits."""
    product = factor = _factor(gram)
    for _ in range(iterations - 1):
        gram = factor @ gram @ factor
        factor = _factor(gram)
        product = factor @ product
    return product


class Muon(torch.optim.AdamW):
    """Muon for the groups that are marked `orthogonal`, and AdamW for the others."""

    iterations, rescale = 5, False  # as in `Recipe`
    found_inf: Tensor | None = None  # 1 leaves the step out, as in torch's fused optimisers

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            if group["orthogonal"]:
                for weights in _by_shape(weight for weight in group["params"] if weight.grad is not None):
                    self._update(weights, group)
        self.param_groups = [group for group in groups if not group["orthogonal"]]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Weights of one shape are taken together, which saves most of the calls."""
        for weight in weights:
            if not self.state[weight]:  # AdamW looks for `step` in every state that it loads
                self.state[weight].update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        velocities, momentum = [self.state[weight]["velocity"] for weight in weights], group["betas"][0]
        gradient, before = _stacked(weight.grad for weight in weights), _stacked(velocities)
        velocity = before.lerp(gradient, 1 - momentum)
        update = orthogonalised(gradient.lerp(velocity, momentum), self.iterations)  # Nesterov's look ahead
        update *= max(1, update.shape[1] / update.shape[2]) ** 0.5
        update.add_(now := _stacked(weights), alpha=group["weight_decay"])
        if self.rescale and group["lr"]:
            excess = 1 - now.shape[1] ** 0.5 / now.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
            update.addcmul_(now, excess, value=1 / group["lr"])
        if self.found_inf is not None:
            update, velocity = update.masked_fill(self.found_inf > 0, 0), before.where(self.found_inf > 0, velocity)
        torch._foreach_copy_(_local(velocities), _unstacked(velocity, weights))
        torch._foreach_add_(_local(weights), _unstacked(update, weights), alpha=-group["lr"])


def _by_shape(weights: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    found = defaultdict(list)
    for weight in weights:
        found[weight.shape].append(weight)
    return found.values()


def _stacked(tensors: Iterable[Any]) -> Tensor:
    """As whole matrices, with a row for each output. Every process gathers a sharded weight."""
    return torch.stack([(t.full_tensor() if hasattr(t, "full_tensor") else t).flatten(1) for t in tensors])


def _unstacked(matrices: Tensor, weights: list[Any]) -> list[Tensor]:
    whole = list(matrices.reshape(-1, *weights[0].shape))
    if not hasattr(weights[0], "full_tensor"):
        return whole
    from torch.distributed.tensor import distribute_tensor

    mesh, placements = weights[0].device_mesh, weights[0].placements
    return _local([distribute_tensor(tensor, mesh, placements, src_data_rank=None) for tensor in whole])


def _local(tensors: list[Any]) -> list[Tensor]:
    """This process's part of each."""
    return [tensor.to_local() if hasattr(tensor, "to_local") else tensor for tensor in tensors]
