"""MaxViT (Tu et al., arXiv:2204.01697): each block is MBConv, window attention, then grid attention."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.attention import AttentionStyle, FeedForward, RelativeAttention
from sightsmith.networks.heads import HeadKind, finish_network
from sightsmith.networks.layers import StochasticDepth, check_stages, drop_rates, grid_after_stride
from sightsmith.networks.mbconv import MBConv, MBConvStyle, Stem
from sightsmith.networks.network import Network, Spec, StagedTrunk, StateDict
from sightsmith.networks.weights.conversion import convert_maxvit
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size

_TOTAL_STRIDE = 32  # how much smaller than the picture the last stage's grid is, in the paper's networks


class PartitionedAttention(nn.Module):
    """Attention within groups of P×P positions, and then the FFN. Tensors are N×H×W×C.

    In window attention, a group's positions are adjacent. In grid attention, which `spread` chooses, they are spread
    evenly over the whole map.
    """

    def __init__(self, width: int, group_size: Size, spread: bool, style: AttentionStyle, drop_rate: float) -> None:
        super().__init__()
        self.group_size = group_size
        self.spread = spread
        self.norm = nn.LayerNorm(width, style.eps)
        self.attention = RelativeAttention(width, width, group_size, style)
        self.feed_forward = FeedForward(width, style)
        self.drop = StochasticDepth(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        y = self.norm(x)

        # The map is padded to whole groups, and a mask lets nothing attend to the padding.
        key_mask = None
        extra_rows, extra_columns = self._padding(height, width)
        if extra_rows or extra_columns:
            padding = (0, 0, 0, extra_columns, 0, extra_rows)
            y = F.pad(y, padding)
            mask = F.pad(torch.zeros_like(x[..., :1]), padding, value=-torch.inf)
            key_mask = self._partition(mask).flatten(1)[:, None, None]

        y = self._merge(self.attention(self._partition(y), key_mask), y.shape)
        x = x + self.drop(y[:, :height, :width])
        return x + self.drop(self.feed_forward(x))

    def merge_weights(self, weights: Tensor, input_shape: torch.Size) -> Tensor:
        """Put the groups' attention weights back onto the map: from (N·groups)×heads×P×P×P×P to N×heads×H×W×P×P."""
        count, height, width, _ = input_shape
        extra_rows, extra_columns = self._padding(height, width)

        # Each query's weights are laid out as channels, so that they merge as any map does.
        groups = weights.movedim(1, 3).flatten(3)
        padded_shape = torch.Size([count, height + extra_rows, width + extra_columns, groups.shape[3]])
        merged = self._merge(groups, padded_shape)[:, :height, :width]
        return merged.unflatten(3, (-1, *self.group_size)).movedim(3, 1)

    def _padding(self, height: int, width: int) -> Size:
        """Return the numbers of rows and columns that a map lacks to divide into whole groups."""
        return -height % self.group_size[0], -width % self.group_size[1]

    def _partition(self, x: Tensor) -> Tensor:
        """Split a map into its groups: from N×H×W×C to (N·groups)×P×P×C."""
        rows, columns = self.group_size
        if self.spread:
            x = x.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).permute(0, 2, 4, 1, 3, 5)
        else:
            x = x.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).permute(0, 1, 3, 2, 4, 5)
        return x.flatten(0, 2)

    def _merge(self, groups: Tensor, shape: torch.Size) -> Tensor:
        """Undo `_partition`, giving a map of this shape."""
        rows, columns = self.group_size
        x = groups.unflatten(0, (-1, shape[1] // rows, shape[2] // columns))
        x = x.permute(0, 3, 1, 4, 2, 5) if self.spread else x.permute(0, 1, 3, 2, 4, 5)
        return x.reshape(shape)


class MaxViTBlock(nn.Module):
    """MBConv, then window attention, then grid attention."""

    def __init__(self, in_width: int, width: int, stride: int, spec: "MaxViTSpec", drop_rate: float) -> None:
        super().__init__()
        group_size = grid_after_stride(spec.size, _TOTAL_STRIDE)  # P is 7 at 224, 12 at 384 and 16 at 512.
        self.mbconv = MBConv(in_width, width, stride, spec.mbconv, drop_rate)
        self.window = PartitionedAttention(width, group_size, spread=False, style=spec.attention, drop_rate=drop_rate)
        self.grid = PartitionedAttention(width, group_size, spread=True, style=spec.attention, drop_rate=drop_rate)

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
        trunk.add_stage("s0", [Stem((width, width), 2, self.mbconv, bias=True)], width)

        rates = iter(drop_rates(self.stochastic_depth, sum(self.depths)))
        for number, (depth, out_width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            blocks = [MaxViTBlock(width, out_width, 2, self, next(rates))]
            blocks += [MaxViTBlock(out_width, out_width, 1, self, next(rates)) for _ in range(depth - 1)]
            width = out_width
            trunk.add_stage(f"s{number}", blocks, width)
        return finish_network(trunk, self.head, num_classes, self.attention.eps)

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert the state dict of one of timm's ports of the TensorFlow release."""
        return convert_maxvit(state)
