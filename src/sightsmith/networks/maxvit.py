"""MaxViT (Tu et al., arXiv:2204.01697): each block is MBConv, window attention, then grid attention."""

import operator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from sightsmith.networks.attention import AttentionStyle, FeedForward, RelativeAttention
from sightsmith.networks.heads import HeadKind, finish_network
from sightsmith.networks.layers import StochasticDepth, check_stages, drop_rates, grid_after_stride
from sightsmith.networks.mbconv import MBConv, MBConvStyle, Stem
from sightsmith.networks.network import Network, Spec, StagedTrunk, StateDict
from sightsmith.networks.weights.conversion import convert_maxvit
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size

_TOTAL_STRIDE = 32  # how much smaller than the picture the last stage's grid is, in the paper's networks


def _partition(x: Tensor, group_size: Size, spread: bool) -> Tensor:
    """Split a map into its groups: from N×H×W×C to (N·groups)×P×P×C."""
    rows, columns = group_size
    if spread:
        x = x.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).permute(0, 2, 4, 1, 3, 5)
    else:
        x = x.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).permute(0, 1, 3, 2, 4, 5)
    return x.flatten(0, 2)


def _padding(height: int, width: int, group_size: Size) -> Size:
    """Return the numbers of rows and columns that a map lacks to divide into whole groups."""
    return -height % group_size[0], -width % group_size[1]


@fx.wrap  # FX cannot trace a choice that depends on the input's size.
def split_into_groups(x: Tensor, group_size: Size, spread: bool) -> tuple[Tensor, Tensor | None]:
    """Pad a map to whole groups, and split it. Return the groups, and a mask that lets nothing attend to padding."""
    extra_rows, extra_columns = _padding(x.shape[1], x.shape[2], group_size)
    if not (extra_rows or extra_columns):
        return _partition(x, group_size, spread), None

    padding = (0, 0, 0, extra_columns, 0, extra_rows)
    mask = F.pad(torch.zeros_like(x[..., :1]), padding, value=-torch.inf)
    key_mask = _partition(mask, group_size, spread).flatten(1)[:, None, None]
    return _partition(F.pad(x, padding), group_size, spread), key_mask


def merge_groups(groups: Tensor, height: int, width: int, spread: bool) -> Tensor:
    """Undo `split_into_groups`, giving a map of this height and width."""
    _, rows, columns, channels = groups.shape
    extra_rows, extra_columns = _padding(height, width, (rows, columns))
    padded_height, padded_width = height + extra_rows, width + extra_columns

    x = groups.unflatten(0, (-1, padded_height // rows, padded_width // columns))
    x = x.permute(0, 3, 1, 4, 2, 5) if spread else x.permute(0, 1, 3, 2, 4, 5)
    return x.reshape(-1, padded_height, padded_width, channels)[:, :height, :width]


class PartitionedAttention(nn.Module):
    """Attention within groups of P×P positions, and then the FFN. Tensors are N×H×W×C.

    In window attention, a group's positions are adjacent. In grid attention, which `spread` chooses, they are spread
    evenly over the whole map. The bias table is made for `group_size`. With `groups_per_side`, P follows the size of
    the map, and the table is resized to it.
    """

    def __init__(
        self,
        width: int,
        group_size: Size,
        spread: bool,
        style: AttentionStyle,
        drop_rate: float,
        groups_per_side: int = 0,
    ) -> None:
        super().__init__()
        self.group_size = group_size
        self.groups_per_side = groups_per_side
        self.spread = spread
        self.norm = nn.LayerNorm(width, style.eps)
        self.attention = RelativeAttention(width, width, group_size, style)
        self.feed_forward = FeedForward(width, style)
        self.drop = StochasticDepth(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        group_size = self.group_size
        if self.groups_per_side:
            group_size = grid_after_stride((height, width), self.groups_per_side)

        groups, key_mask = split_into_groups(self.norm(x), group_size, self.spread)
        x = x + self.drop(merge_groups(self.attention(groups, key_mask), height, width, self.spread))
        return x + self.drop(self.feed_forward(x))

    def merge_weights(self, weights: Tensor, input_shape: torch.Size) -> Tensor:
        """Put the groups' attention weights back onto the map: from (N·groups)×heads×P×P×P×P to N×heads×H×W×P×P."""
        _, height, width, _ = input_shape
        # Each query's weights are laid out as channels, so that they merge as any map does.
        merged = merge_groups(weights.movedim(1, 3).flatten(3), height, width, self.spread)
        return merged.unflatten(3, (-1, *weights.shape[4:])).movedim(3, 1)


class MaxViTBlock(nn.Module):
    """MBConv, then window attention, then grid attention. Its map is `reduction` times smaller than the picture."""

    def __init__(
        self, in_width: int, width: int, stride: int, reduction: int, spec: "MaxViTSpec", drop_rate: float
    ) -> None:
        super().__init__()
        # P is 7 at 224, 12 at 384 and 16 at 512, so a stage has the same number of groups at every size.
        group_size = grid_after_stride(spec.size, _TOTAL_STRIDE)
        groups_per_side = _TOTAL_STRIDE // reduction
        self.mbconv = MBConv(in_width, width, stride, spec.mbconv, drop_rate)
        self.window, self.grid = (
            PartitionedAttention(width, group_size, spread, spec.attention, drop_rate, groups_per_side)
            for spread in (False, True)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.mbconv(x).permute(0, 2, 3, 1)
        return self.grid(self.window(x)).permute(0, 3, 1, 2)


@dataclass(frozen=True, kw_only=True)
class MaxViTSpec(Spec):
    """The description of a MaxViT.

    The defaults are MaxViT-T, with the padding, GELU and epsilons of the TensorFlow release.
    """

    family: ClassVar[str] = "maxvit"
    stem_width: int = 64
    depths: tuple[int, ...] = (2, 2, 5, 2)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    mbconv: MBConvStyle = MBConvStyle(
        stride_in="depthwise", activation="gelu-tanh", pool="average", same_padding=True, eps=1e-3
    )
    attention: AttentionStyle = AttentionStyle(activation="gelu-tanh")
    head: HeadKind = "hidden"
    stochastic_depth: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stages(self.depths, self.widths, self.stochastic_depth)
        require(self.stem_width >= 1, "'stem_width' must be at least 1.")

    def build(self, num_classes: int) -> Network:
        """Return the network with random weights."""
        trunk = StagedTrunk()
        width = self.stem_width
        stem = Stem((width, width), 2, self.mbconv, bias=True)
        stem.register_forward_pre_hook(_compile_for_each_size)
        trunk.add_stage("s0", [stem], width)

        rates = iter(drop_rates(self.stochastic_depth, sum(self.depths)))
        for number, (depth, out_width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            reduction = 2 ** (number + 1)
            blocks = [MaxViTBlock(width, out_width, 2, reduction, self, next(rates))]
            blocks += [MaxViTBlock(out_width, out_width, 1, reduction, self, next(rates)) for _ in range(depth - 1)]
            width = out_width
            trunk.add_stage(f"s{number}", blocks, width)
        return finish_network(trunk, self.head, num_classes, self.attention.eps)

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert the state dict of one of timm's ports of the TensorFlow release."""
        return convert_maxvit(state)


def _compile_for_each_size(_: nn.Module, inputs: tuple[Tensor]) -> None:
    """Make torch.compile take a picture's sides as plain numbers. With symbols, the groups' shapes take it minutes."""
    if torch.compiler.is_dynamo_compiling():
        for side in inputs[0].shape[2:]:
            operator.index(side)
