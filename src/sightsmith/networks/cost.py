"""Parameters, multiply-adds and shapes, counted from the real modules as they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sightsmith.networks.attention import RelativeAttention
from sightsmith.schema import Size


@dataclass(frozen=True)
class Call:
    """One module's run on one picture."""

    module: nn.Module
    shape_in: torch.Size
    shape_out: torch.Size

    @property
    def grid(self) -> Size:
        return self.shape_out[2], self.shape_out[3]

    @property
    def multiply_adds(self) -> int:
        """Of the module's own products. As in the papers, norms, pools and activations count nothing."""
        module = self.module
        if isinstance(module, nn.Conv2d | nn.Linear):
            return self.shape_out.numel() * module.weight.shape[1:].numel()
        if isinstance(module, RelativeAttention):  # queries by keys, then weights by values
            groups, height, width, _ = self.shape_in
            return 2 * groups * (height * width) ** 2 * module.project.in_features
        return 0


@contextmanager
def recording(root: nn.Module) -> Iterator[list[Call]]:
    """Collects the calls of every module under `root`, in the order that they finish."""
    calls: list[Call] = []

    def record(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            calls.append(Call(module, inputs[0].shape, output.shape))

    hooks = [module.register_forward_hook(record) for module in root.modules()]
    try:
        with torch.no_grad():
            yield calls
    finally:
        for hook in hooks:
            hook.remove()


def multiply_adds(calls: list[Call], within: nn.Module) -> int:
    members = set(within.modules())
    return sum(call.multiply_adds for call in calls if call.module in members)


def parameters(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
