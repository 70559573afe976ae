"""Count a network's parameters and multiply-adds.

There is no formula for each architecture. The network runs once with a hook on every module, and the multiply-adds
follow from the shapes that the hooks record.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from sightsmith.networks.attention import RelativeAttention
from sightsmith.support.quantities import Size


@dataclass(frozen=True)
class ModuleCall:
    """One forward call of one module, on one picture."""

    module: nn.Module
    input_shape: torch.Size
    output_shape: torch.Size

    @property
    def grid(self) -> Size:
        """The height and width of the output, if that is an N×C×H×W map."""
        return self.output_shape[2], self.output_shape[3]

    @property
    def multiply_adds(self) -> int:
        """The cost of the module without its children. As in the papers, norms, pools and activations cost nothing."""
        module = self.module
        if isinstance(module, nn.Conv2d | nn.Linear):
            inputs_per_output = module.weight.shape[1:].numel()
            return self.output_shape.numel() * inputs_per_output
        if isinstance(module, RelativeAttention):
            # There are two products of the same cost: queries by keys, and then weights by values.
            groups, height, width, _ = self.input_shape
            return 2 * groups * (height * width) ** 2 * module.project.in_features
        return 0


@contextmanager
def record_calls(root: nn.Module) -> Iterator[list[ModuleCall]]:
    """Yield a list that receives the calls of every module under `root`, as they finish. Gradients are off."""
    calls: list[ModuleCall] = []

    def record(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            calls.append(ModuleCall(module, inputs[0].shape, output.shape))

    hooks = [module.register_forward_hook(record) for module in root.modules()]
    try:
        with torch.no_grad():
            yield calls
    finally:
        for hook in hooks:
            hook.remove()


def count_multiply_adds(calls: list[ModuleCall], within: nn.Module) -> int:
    """Return the multiply-adds of the calls of `within` and of the modules under it."""
    members = set(within.modules())
    return sum(call.multiply_adds for call in calls if call.module in members)


def count_parameters(*modules: nn.Module) -> int:
    """Return the number of values in these modules' parameters."""
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


class MetaResultCache(TorchDispatchMode):
    """A context that speeds up networks on the meta device, by caching each operator's result by its input shapes.

    PyTorch works out the shapes of meta tensors slowly, in Python, and networks repeat a few calls often.
    """

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[str, Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # These change only values, and a meta tensor has none.
        if func.__name__.startswith(("normal_.", "uniform_.", "relu_.")):
            return args[0]

        takes_tensor = bool(args) and isinstance(args[0], Tensor)
        if func.is_view or func._schema.is_mutable or not takes_tensor:
            return func(*args, **kwargs)

        layouts = tree_map_only(Tensor, lambda x: (x.shape, x.stride(), x.dtype), args)
        key = repr((func, kwargs, layouts))
        if key not in self._results:
            self._results[key] = func(*args, **kwargs)
        return self._results[key]
