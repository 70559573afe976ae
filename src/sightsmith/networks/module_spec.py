"""`ModuleSpec`, which makes a network of any `nn.Module` that gives features."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from sightsmith.networks.network import Head, HeatMapInputs, Network, Spec, StagedTrunk, StateDict
from sightsmith.support.errors import SightsmithError, first_line, require
from sightsmith.support.formatting import size_text

_STAGE = "features"


class _ModuleBlock(nn.Module):
    """A user's module as the one block of a trunk. It gives N×C features as a map of one position."""

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features

    def forward(self, pictures: Tensor) -> Tensor:
        x = self.features(pictures.contiguous())
        return x[:, :, None, None] if x.ndim == 2 else x

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert the weights, but never to channels-last memory, in which the common `x.view(len(x), -1)` fails."""
        return super()._apply(lambda tensor: fn(tensor).to(memory_format=torch.contiguous_format), recurse)


class _PooledTrunk(StagedTrunk):
    """A trunk whose one stage has no positions, and so no peaks and no map to draw evidence from."""

    @property
    def peak_taps(self) -> tuple[str, ...]:
        return ()

    def heat_map_inputs(self, pictures: Tensor, taps: Collection[str]) -> HeatMapInputs:
        return HeatMapInputs(self(pictures, taps), None)


@dataclass(frozen=True, kw_only=True)
class ModuleSpec(Spec):
    """The description of a network that is a plain `nn.Module` under a linear head. A subclass defines `module`.

    The module gets N×3×H×W pictures, scaled from 0 to 1 and then normalised by `mean` and `std`. It gives N×C features,
    or an N×C×H×W map.
    """

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @abstractmethod
    def module(self) -> nn.Module:
        """Return a new module at each call."""

    def build(self, num_classes: int) -> Network:
        """Return the module, with the weights that it came with, under a new head."""
        module = self.module()
        require(isinstance(module, nn.Module), f"{self.family}.module must return an nn.Module.")
        _, width, *grid = self._output_shape(module.cpu())

        trunk = _PooledTrunk() if grid in ([], [1, 1]) else StagedTrunk()
        trunk.add_stage(_STAGE, [_ModuleBlock(module)], width)
        return Network(trunk, Head([_STAGE], width, num_classes)).train()

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert the module's own state dict. That has no head, so it gets one of no classes, which is not loaded."""
        trunk = {f"trunk.stages.{_STAGE}.0.features.{key}": value for key, value in state.items()}
        return trunk | {"head.linear.weight": torch.empty(0, 0), "head.linear.bias": torch.empty(0)}

    @torch.no_grad()
    def _output_shape(self, module: nn.Module) -> torch.Size:
        """Return the shape of the module's output for blank pictures, or refuse an output that is not features."""
        try:
            output = module.eval()(torch.zeros(2, 3, *self.size))
        except (RuntimeError, AssertionError) as error:
            raise SightsmithError(
                f"{self.family} fails on RGB pictures of {size_text(list(self.size))} ({first_line(error)}); "
                "set the `size` that its module takes."
            ) from error

        is_tensor = isinstance(output, Tensor)
        given = f"the shape {list(output.shape)}" if is_tensor else f"a {type(output).__name__}"
        require(
            is_tensor and output.ndim in (2, 4) and len(output) == 2,
            f"The module of {self.family} gives {given} for 2 pictures; make it give N×C features or an N×C×H×W map.",
        )
        return output.shape
