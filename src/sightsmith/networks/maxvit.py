"""MaxViT (Tu et al., arXiv:2204.01697): each block is MBConv, window attention, then grid attention."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.attention import AttentionStyle, FeedForward, RelativeAttention
from sightsmith.networks.layers import HeadKind, StochasticDepth, check_stages, drop_rates, shrunk, with_head
from sightsmith.networks.mbconv import MBConv, MBConvStyle, Stem
from sightsmith.networks.network import Network, Spec, StagedTrunk, State
from sightsmith.networks.weights.conversion import maxvit_state
from sightsmith.support.errors import require
from sightsmith.support.schema import Size


class PartitionedAttention(nn.Module):
    """Attention, then FFN, within groups of P×P positions: adjacent ones, or spread over the whole map."""

    def __init__(self, width: int, group: Size, spread: bool, style: AttentionStyle, drop_rate: float) -> None:
        super().__init__()
        self.group = group
        self.spread = spread
        self.norm = nn.LayerNorm(width, style.eps)
        self.attention = RelativeAttention(width, width, group, style)
        self.feed_forward = FeedForward(width, style)
        self.drop = StochasticDepth(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        y, key_mask = self.norm(x), None
        padding = (0, 0, 0, -width % self.group[1], 0, -height % self.group[0])
        if any(padding):  # fill the map out to whole groups, and let nothing attend to the filling
            y = F.pad(y, padding)
            filling = F.pad(torch.zeros_like(x[..., :1]), padding, value=-torch.inf)
            key_mask = self._partition(filling).flatten(1)[:, None, None]
        y = self._merge(self.attention(self._partition(y), key_mask), y.shape)
        x = x + self.drop(y[:, :height, :width])
        return x + self.drop(self.feed_forward(x))

    def by_position(self, weights: Tensor, shape: torch.Size) -> Tensor:
        """Attention weights from (N·groups)×heads×P×P×P×P to N×heads×H×W×P×P, for an input of that shape."""
        count, height, width, _ = shape
        rows = weights.movedim(1, 3).flatten(3)
        padded = torch.Size([count, height + -height % self.group[0], width + -width % self.group[1], rows.shape[3]])
        return self._merge(rows, padded)[:, :height, :width].unflatten(3, (-1, *self.group)).movedim(3, 1)

    def _partition(self, x: Tensor) -> Tensor:
        """N×H×W×C to (N·groups)×P×P×C."""
        rows, columns = self.group
        if self.spread:
            x = x.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).permute(0, 2, 4, 1, 3, 5)
        else:
            x = x.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).permute(0, 1, 3, 2, 4, 5)
        return x.flatten(0, 2)

    def _merge(self, groups: Tensor, shape: torch.Size) -> Tensor:
        x = groups.unflatten(0, (-1, shape[1] // self.group[0], shape[2] // self.group[1]))
        x = x.permute(0, 3, 1, 4, 2, 5) if self.spread else x.permute(0, 1, 3, 2, 4, 5)
        return x.reshape(shape)


class MaxViTBlock(nn.Module):
    def __init__(self, in_width: int, width: int, stride: int, spec: "MaxViTSpec", drop_rate: float) -> None:
        super().__init__()
        group = shrunk(spec.size, 32)  # P is 7 at 224, 12 at 384 and 16 at 512
        self.mbconv = MBConv(in_width, width, stride, spec.mbconv, drop_rate)
        self.window = PartitionedAttention(width, group, False, spec.attention, drop_rate)
        self.grid = PartitionedAttention(width, group, True, spec.attention, drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.grid(self.window(self.mbconv(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


@dataclass(frozen=True, kw_only=True)
class MaxViTSpec(Spec):
    """The defaults are MaxViT-T, with the padding, GELU and epsilons of the TensorFlow release."""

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
        trunk = StagedTrunk()
        width = self.stem_width
        trunk.add_stage("s0", [Stem((width, width), 2, self.mbconv, bias=True)], width)
        rates = iter(drop_rates(self.stochastic_depth, sum(self.depths)))
        for number, (depth, out_width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            blocks = [MaxViTBlock(width, out_width, 2, self, next(rates))]
            blocks += [MaxViTBlock(out_width, out_width, 1, self, next(rates)) for _ in range(depth - 1)]
            width = out_width
            trunk.add_stage(f"s{number}", blocks, width)
        return with_head(trunk, self.head, num_classes, self.attention.eps)

    def translate(self, state: State, path: Path) -> State:
        return maxvit_state(state)
