"""CoAtNet (Dai, Liu, Le and Tan, arXiv:2106.04803): a stem, then stages of MBConv or Transformer blocks."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.attention import AttentionStyle, FeedForward, RelativeAttention
from sightsmith.networks.heads import HeadKind, finish_network
from sightsmith.networks.layers import (
    ChannelNorm,
    Shortcut,
    StochasticDepth,
    check_stages,
    drop_rates,
    grid_after_stride,
    make_pool,
)
from sightsmith.networks.mbconv import MBConv, MBConvStyle, Stem
from sightsmith.networks.network import Network, Spec, StagedTrunk, StateDict
from sightsmith.networks.weights.conversion import convert_coatnet
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size


class TransformerBlock(nn.Module):
    """x ← Proj(Pool(x)) + Attention(Pool(Norm(x))), the paper's equation 4; then x ← x + FFN(x)."""

    def __init__(
        self, widths: tuple[int, int], stride: int, grid: Size, style: AttentionStyle, drop_rate: float
    ) -> None:
        super().__init__()
        in_width, width = widths
        self.pool_before_norm = style.pool_before_norm
        self.shortcut = Shortcut(in_width, width, stride, style.pool, style.shortcut_bias)
        self.norm = ChannelNorm(in_width, style.eps)
        self.pool = make_pool(style.pool, stride)
        self.attention = RelativeAttention(in_width, width, grid, style)
        self.feed_forward = FeedForward(width, style)
        self.drop = StochasticDepth(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.pool(x)) if self.pool_before_norm else self.pool(self.norm(x))
        # Attention works on N×H×W×C. In channels-last memory these permutations copy nothing.
        x = self.shortcut(x).permute(0, 2, 3, 1)
        x = x + self.drop(self.attention(y.permute(0, 2, 3, 1)))
        x = x + self.drop(self.feed_forward(x))
        return x.permute(0, 3, 1, 2)


class _BlockPlan(NamedTuple):
    """One block of a stage, before it is built."""

    letter: str  # as in `CoAtNetSpec.layout`
    width: int


@dataclass(frozen=True, kw_only=True)
class CoAtNetSpec(Spec):
    """The description of a CoAtNet. The defaults are CoAtNet-0.

    The stem is stage S0, and `layout`, `depths`, `widths` and `strides` describe S1 onwards.
    """

    family: ClassVar[str] = "coatnet"
    stem: Literal["conv", "conv-activated", "patch"] = "conv"
    stem_widths: tuple[int, int] = (64, 64)
    stem_stride: Literal[1, 2] = 2
    patch: int = 16  # the stride of ViT-rel's stem
    layout: str = "CCTT"  # C is MBConv, T is Transformer
    depths: tuple[int, ...] = (2, 3, 5, 2)
    widths: tuple[int, ...] = (96, 192, 384, 768)
    strides: tuple[Literal[1, 2], ...] | None = None  # None halves the grid at every stage
    mixed_s3: tuple[int, int] | None = None  # the depth and width of MBConv blocks that open S3
    mbconv: MBConvStyle = MBConvStyle()
    attention: AttentionStyle = AttentionStyle()
    head: HeadKind = "hidden"
    stochastic_depth: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(set(self.layout) <= set("CT"), f"'layout' takes the letters C and T, not '{self.layout}'.")
        require(
            len(self.layout) == len(self.depths) == len(self.strides or self.depths),
            f"layout '{self.layout}' needs {len(self.layout)} entries in 'depths', 'widths' and 'strides'.",
        )
        check_stages(self.depths, self.widths, self.stochastic_depth)
        require(min(self.stem_widths) >= 1, "each of 'stem_widths' must be at least 1.")
        require(1 <= self.patch <= 64, "'patch' must be from 1 to 64.")
        if self.mixed_s3:
            require(len(self.layout) >= 3, "'mixed_s3' needs a layout of at least three stages.")
            require(min(self.mixed_s3) >= 1, "'mixed_s3' is a depth and a width, each at least 1.")

    @property
    def scratch_recipe(self) -> str:
        """The default recipe from scratch, which whitens the first layer unless that is a patch stem."""
        return "fast" if self.stem == "patch" else "fast-whitened"

    def build(self, num_classes: int) -> Network:
        """Return the network with random weights."""
        trunk = StagedTrunk()
        width = self.stem_widths[1]
        trunk.add_stage("s0", [self._make_stem()], width)
        grid = grid_after_stride(self.size, self.patch if self.stem == "patch" else self.stem_stride)

        stages = self._plan_stages()
        num_blocks = sum(len(stage) for stage in stages)
        rates = iter(drop_rates(self.stochastic_depth, num_blocks))
        for index, stage in enumerate(stages):
            stride: int = self.strides[index] if self.strides else 2
            grid = grid_after_stride(grid, stride)
            blocks: list[nn.Module] = []
            for letter, out_width in stage:
                blocks.append(self.block(letter, (width, out_width), stride, grid, next(rates)))
                width = out_width
                stride = 1  # Only a stage's first block shrinks the grid.
            trunk.add_stage(f"s{index + 1}", blocks, width)
        return finish_network(trunk, self.head, num_classes, self.attention.eps)

    def block(self, letter: str, widths: tuple[int, int], stride: int, grid: Size, drop_rate: float) -> nn.Module:
        """Return one block, for a letter of the layout. A subclass can put a block of its own here.

        `widths` are those of the block's input and output, and `grid` is the size of its output.
        """
        if letter == "C":
            return MBConv(*widths, stride, self.mbconv, drop_rate)
        return TransformerBlock(widths, stride, grid, self.attention, drop_rate)

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert the state dict of one of timm's CoAtNets."""
        return convert_coatnet(state, self.attention.head_size)

    def _make_stem(self) -> nn.Module:
        """Return the one block of stage S0."""
        if self.stem == "patch":
            return PatchStem(3, self.stem_widths[1], self.patch, self.patch)
        activated = self.stem == "conv-activated"
        return Stem(self.stem_widths, self.stem_stride, self.mbconv, bias=False, activated=activated)

    def _plan_stages(self) -> list[list[_BlockPlan]]:
        """Return the letter and width of every block, stage by stage from S1."""
        rows = zip(self.layout, self.widths, self.depths, strict=True)
        stages = [[_BlockPlan(letter, width)] * depth for letter, width, depth in rows]
        if self.mixed_s3:
            depth, width = self.mixed_s3
            stages[2] = [_BlockPlan("C", width)] * depth + stages[2]
        return stages


class PatchStem(nn.Conv2d):
    """ViT-rel's stem: one convolution over separate patches. It pads to whole patches, so that no edge is lost."""

    def forward(self, x: Tensor) -> Tensor:
        bottom = -x.shape[2] % self.stride[0]
        right = -x.shape[3] % self.stride[1]
        return super().forward(F.pad(x, (0, right, 0, bottom)))
