"""Give a trunk's feature maps to a detector or a segmenter: the last map at each stride, with its channels.

Such a map is called a level. Levels are not stages, since Inception's stem spans three strides, and GoogLeNet has three
stages at one stride.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from sightsmith.networks.cost import MetaResultCache
from sightsmith.networks.network import StagedTrunk, Trunk
from sightsmith.support.errors import SightsmithError, first_line, require

Indices = Sequence[int] | int | None  # which levels: those listed, the last so many, or all

_PROBE_SIDE = 8192  # so large that rounding and unpadded borders do not change the ratio of two sides


class Level(NamedTuple):
    """One feature map that a trunk offers."""

    module: str  # the name, within the network, of the block that gives it
    channels: int
    reduction: int  # its stride, in pixels of the picture


def named_blocks(trunk: StagedTrunk) -> dict[str, nn.Module]:
    """Return a trunk's blocks in running order, by their names within the network."""
    stages: Any = trunk.stages
    return {f"trunk.stages.{name}.{index}": block for name in stages for index, block in enumerate(stages[name])}


def as_staged(trunk: Trunk) -> StagedTrunk:
    """Return the trunk, or refuse one whose blocks do not simply run one after another."""
    if not isinstance(trunk, StagedTrunk) or type(trunk).forward is not StagedTrunk.forward:
        raise SightsmithError("features_only needs a plain StagedTrunk; call network.trunk(pictures, stages) instead.")
    return trunk


@torch.no_grad()
def find_levels(trunk: StagedTrunk, in_chans: int) -> list[Level]:
    """Return the last map at each stride. A trunk with one stride, such as ViT-rel, offers each block after its stem.

    The blocks run on the meta device, which works out shapes and computes nothing.
    """
    levels = []
    reduction = 1
    x = torch.empty(2, in_chans, _PROBE_SIDE, _PROBE_SIDE, device="meta")
    for name, block in named_blocks(trunk).items():
        output = _run_on_meta(name, block, x)
        require(output.shape[2] > 1, f"{name} pools its map, so it has none to give; leave out features_only.")
        reduction *= round(x.shape[2] / output.shape[2])
        levels.append(Level(name, output.shape[1], reduction))
        x = output

    last_by_reduction = {level.reduction: level for level in levels}
    if len(last_by_reduction) == 1:
        return levels[1:] or levels
    return list(last_by_reduction.values())


def _run_on_meta(name: str, block: nn.Module, x: Tensor) -> Tensor:
    """Return a block's output for a meta tensor. The block's own tensors are not touched."""
    tensors = chain(block.named_parameters(), block.named_buffers())
    meta_tensors = {key: tensor.to("meta") for key, tensor in tensors}
    try:
        with MetaResultCache():
            return functional_call(block, meta_tensors, (x,))
    except (RuntimeError, AssertionError) as error:
        raise SightsmithError(
            f"The stride of {name} cannot be found ({first_line(error)}); features_only needs it to take any size."
        ) from error


def resolve_indices(indices: Indices, count: int) -> list[int]:
    """Return the positions, from 0, that `indices` picks among `count` levels."""
    if indices is None:
        return list(range(count))
    if not isinstance(indices, Iterable):
        require(indices in range(1, count + 1), f"There are {count} feature maps; ask for the last 1 to {count}.")
        return list(range(count - indices, count))

    listed = list(indices)
    if not listed or any(index not in range(-count, count) for index in listed):
        raise SightsmithError(f"There are {count} feature maps; give indices from 0 to {count - 1}, not {listed}.")
    return [int(index) % count for index in listed]


def run_blocks(
    trunk: StagedTrunk, x: Tensor, names: Sequence[str], stop_early: bool = False, recompute: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """Run a trunk, and return its last output and the outputs of the named blocks.

    `stop_early` ends at the last of those. `recompute` saves memory by running each block again in the backward pass.
    """
    outputs = {}
    for name, block in named_blocks(trunk).items():
        x = checkpoint(block, x, use_reentrant=False) if recompute else block(x)
        if name in names:
            outputs[name] = x
        if stop_early and len(outputs) == len(set(names)):
            break
    return x, [outputs[name] for name in names]


def cut_after(trunk: StagedTrunk, level: Level) -> None:
    """Remove the blocks after a level's. DistributedDataParallel refuses parameters that get no gradient."""
    last_stage, index = level.module.split(".")[-2:]
    names = list(trunk.stages)
    for name in names[names.index(last_stage) + 1 :]:
        del trunk.stages[name]
        del trunk.widths[name]
    stage: Any = trunk.stages[last_stage]
    trunk.stages[last_stage] = stage[: int(index) + 1]
    trunk.widths[last_stage] = level.channels


class FeatureInfo:
    """The description of the maps that a `FeatureNetwork` gives, in their order."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = tuple(levels)

    def channels(self) -> list[int]:
        """Return each map's number of channels."""
        return [level.channels for level in self._levels]

    def reduction(self) -> list[int]:
        """Return each map's stride."""
        return [level.reduction for level in self._levels]

    def module_name(self) -> list[str]:
        """Return the name of the module that gives each map, for hooks and FX."""
        return [level.module for level in self._levels]


class FeatureNetwork(nn.Module):
    """A trunk without a head, which gives a list of N×C×H×W maps. Its tensors keep the whole network's names."""

    def __init__(self, trunk: StagedTrunk, levels: Sequence[Level], out_indices: Indices) -> None:
        super().__init__()
        indices = resolve_indices(out_indices, len(levels))
        cut_after(trunk, levels[max(indices)])
        self.trunk = trunk
        self.feature_info: Any = FeatureInfo([levels[index] for index in indices])
        self.grad_checkpointing = False
        self._tapped_blocks = self.feature_info.module_name()

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Save memory in training, by running each block again in the backward pass."""
        self.grad_checkpointing = enable

    def forward(self, pictures: Tensor) -> list[Tensor]:
        _, maps = run_blocks(self.trunk, pictures, self._tapped_blocks, recompute=self.grad_checkpointing)
        return maps
