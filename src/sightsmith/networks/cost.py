"""Parameters, multiply-adds and shapes, counted from the real modules as they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from sightsmith.networks.attention import RelativeAttention
from sightsmith.support.schema import Size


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


class RememberedShapes(TorchDispatchMode):
    """For meta tensors, whose shapes PyTorch works out slowly, in Python. Networks repeat a few calls often."""

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[str, Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.startswith(("normal_.", "uniform_.", "relu_.")):  # there are no values to change
            return args[0]
        if func.is_view or func._schema.is_mutable or not (args and isinstance(args[0], Tensor)):
            return func(*args, **(kwargs or {}))
        call = repr((func, kwargs, tree_map_only(Tensor, lambda x: (x.shape, x.stride(), x.dtype), args)))
        if call not in self._results:
            self._results[call] = func(*args, **(kwargs or {}))
        return self._results[call]


def multiply_adds(calls: list[Call], within: nn.Module) -> int:
    members = set(within.modules())
    return sum(call.multiply_adds for call in calls if call.module in members)


def parameters(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
