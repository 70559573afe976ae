"""Muon (Jordan and others, 2024): momentum whose update is made orthogonal, so that every direction learns alike.

Each weight is taken as a matrix with a row for each output. Its update U·S·Vᵀ is replaced by nearly U·Vᵀ, which a few
Newton–Schulz iterations find with matrix products alone. Weights that this does not suit are left to AdamW.

torch's own Muon takes only 2-D weights, so no convolution, and always computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sightsmith.model.engines.hardware import DTYPES, choose_precision
from sightsmith.networks.network import Head

# An iteration takes each singular value s to a·s + b·s³ + c·s⁵. These a, b and c push it towards 1.
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_PICTURE_CHANNELS = 3


def hidden_weight_ids(network: nn.Module) -> set[int]:
    """Return the ids of the weights that Muon suits: those of the hidden linear layers and convolutions."""
    output_layers = {head.linear for head in network.modules() if isinstance(head, Head)}

    def is_hidden(layer: nn.Module) -> bool:
        if isinstance(layer, nn.Conv2d):
            # This leaves out the first convolution, and depthwise ones, whose filters each take one channel.
            return layer.weight.shape[1] > _PICTURE_CHANNELS
        return isinstance(layer, nn.Linear) and layer not in output_layers

    return {id(layer.weight) for layer in network.modules() if is_hidden(layer)}


def orthogonalise(matrices: Tensor, iterations: int = 5) -> Tensor:
    """Return nearly U·Vᵀ for each matrix U·S·Vᵀ of a stack, by Newton–Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices  # A wide X has the smaller X·Xᵀ.
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)  # Now no singular value is above 1.
    if x.is_cuda and choose_precision("auto", x.device) == "bf16":
        x = x.to(DTYPES["bf16"])

    if x.is_cpu and x.shape[2] >= 2 * x.shape[1]:
        x = _product_of_factors(x @ x.mT, iterations) @ x
    else:
        for _ in range(iterations):
            x = _iteration_factor(x @ x.mT) @ x
    return (x.mT if is_tall else x).to(matrices.dtype)


def _iteration_factor(gram: Tensor) -> Tensor:
    """Return what one iteration multiplies X by: aI + bG + cG², where G is the Gram matrix X·Xᵀ."""
    a, b, c = _COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def _product_of_factors(gram: Tensor, iterations: int) -> Tensor:
    """Return what all the iterations together multiply X by, computed from the Gram matrix alone.

    This halves the work for a wide X, but is unstable in less precision than fp32.
    """
    product = factor = _iteration_factor(gram)
    for _ in range(iterations - 1):
        gram = factor @ gram @ factor
        factor = _iteration_factor(gram)
        product = factor @ product
    return product


class Muon(torch.optim.AdamW):
    """An optimiser that applies Muon to the parameter groups marked `orthogonal`, and AdamW to the others."""

    iterations = 5  # the number of Newton–Schulz iterations
    rescale = False  # whether each step also brings a weight's filters to a mean square norm of 1
    found_inf: Tensor | None = None  # Set to 1, this skips the step, as in torch's fused optimisers.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        all_groups = self.param_groups
        for group in all_groups:
            if group["orthogonal"]:
                trained = [weight for weight in group["params"] if weight.grad is not None]
                for weights in _group_by_shape(trained):
                    self._update(weights, group)

        # AdamW steps whatever is in `param_groups`, so Muon's groups are hidden from it meanwhile.
        self.param_groups = [group for group in all_groups if not group["orthogonal"]]
        try:
            super().step()
        finally:
            self.param_groups = all_groups

    def _update(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Take a Muon step for weights of one shape. Working on them as one stack saves most of the calls."""
        momentum = group["betas"][0]
        velocities = [self._velocity(weight) for weight in weights]
        gradient = _stack_matrices(weight.grad for weight in weights)
        old_velocity = _stack_matrices(velocities)
        new_velocity = old_velocity.lerp(gradient, 1 - momentum)
        nesterov_update = gradient.lerp(new_velocity, momentum)

        update = orthogonalise(nesterov_update, self.iterations)
        _, rows, columns = update.shape
        update *= max(1, rows / columns) ** 0.5  # The rows of a tall matrix, too, then have a mean square norm of 1.

        matrices = _stack_matrices(weights)
        update.add_(matrices, alpha=group["weight_decay"])
        if self.rescale and group["lr"]:
            # Taking this share off a matrix leaves it with a norm of √rows. The learning rate must not apply to that.
            excess = 1 - rows**0.5 / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
            update.addcmul_(matrices, excess, value=1 / group["lr"])

        if self.found_inf is not None:  # A mask skips the step without waiting for the device, as an `if` would.
            skipped = self.found_inf > 0
            update = update.masked_fill(skipped, 0)
            new_velocity = old_velocity.where(skipped, new_velocity)

        torch._foreach_copy_(_local_parts(velocities), _unstack_matrices(new_velocity, weights))
        torch._foreach_add_(_local_parts(weights), _unstack_matrices(update, weights), alpha=-group["lr"])

    def _velocity(self, weight: Tensor) -> Tensor:
        """Return the weight's momentum buffer, which starts as zeros."""
        state = self.state[weight]
        if not state:
            # Muon does not count steps, but AdamW looks for `step` in every state that it loads.
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        return state["velocity"]


def _group_by_shape(weights: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    """Return lists of the weights that have the same shape."""
    weights_by_shape = defaultdict(list)
    for weight in weights:
        weights_by_shape[weight.shape].append(weight)
    return weights_by_shape.values()


def _stack_matrices(tensors: Iterable[Any]) -> Tensor:
    """Stack the tensors as matrices with a row for each output. Every process gathers the whole of a sharded one."""
    whole_tensors = (tensor.full_tensor() if _is_sharded(tensor) else tensor for tensor in tensors)
    return torch.stack([tensor.flatten(1) for tensor in whole_tensors])


def _unstack_matrices(matrices: Tensor, weights: list[Any]) -> list[Tensor]:
    """Return each matrix of a stack in the shape of the weights. If they are sharded, return this process's parts."""
    tensors = list(matrices.reshape(-1, *weights[0].shape))
    if not _is_sharded(weights[0]):
        return tensors

    from torch.distributed.tensor import distribute_tensor  # It is slow to import, and only sharded runs need it.

    mesh, placements = weights[0].device_mesh, weights[0].placements
    return _local_parts([distribute_tensor(tensor, mesh, placements, src_data_rank=None) for tensor in tensors])


def _local_parts(tensors: list[Any]) -> list[Tensor]:
    """Return this process's part of each tensor, which is all of one that is not sharded."""
    return [tensor.to_local() if _is_sharded(tensor) else tensor for tensor in tensors]


def _is_sharded(tensor: Tensor) -> bool:
    """Say whether this is a `DTensor`, without importing that class."""
    return hasattr(tensor, "full_tensor")
