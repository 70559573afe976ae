"""Small parts that CoAtNet and MaxViT share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import Head, Maps, Network, StagedTrunk
from sightsmith.support.errors import require
from sightsmith.support.schema import Size

Activation = Literal["gelu", "gelu-tanh", "silu", "relu"]
Pool = Literal["max", "average"]
HeadKind = Literal["hidden", "plain", "norm-first"]

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu-tanh": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
    "relu": nn.ReLU,
}


def shrunk(grid: Size, stride: int) -> Size:
    return -(-grid[0] // stride), -(-grid[1] // stride)


def pooling(kind: Pool, stride: int) -> nn.Module:
    """Rounds odd grids up, as the strided convolution beside it does."""
    if stride == 1:
        return nn.Identity()
    return (nn.MaxPool2d if kind == "max" else nn.AvgPool2d)(stride, ceil_mode=True)


class Shortcut(nn.Module):
    """Proj(Pool(x)), each part only where the grid or the width changes."""

    def __init__(self, in_width: int, width: int, stride: int, pool: Pool, bias: bool) -> None:
        super().__init__()
        self.pool = pooling(pool, stride)
        self.project = nn.Conv2d(in_width, width, 1, bias=bias) if in_width != width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.pool(x))


class SamePaddedConv(nn.Conv2d):
    """A stride-2 convolution padded as in TensorFlow: an even side gets one less before it."""

    def forward(self, x: Tensor) -> Tensor:
        half = self.kernel_size[0] // 2
        return super().forward(F.pad(x, (half - 1 + x.shape[3] % 2, half, half - 1 + x.shape[2] % 2, half)))


def padded_conv(
    widths: tuple[int, int], kernel: int, stride: int, same: bool, groups: int = 1, bias: bool = False
) -> nn.Conv2d:
    if same and stride == 2:
        return SamePaddedConv(*widths, kernel, stride, groups=groups, bias=bias)
    return nn.Conv2d(*widths, kernel, stride, padding=kernel // 2, groups=groups, bias=bias)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of an N×C×H×W map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class StochasticDepth(nn.Module):
    """Drops a residual branch for a random share of the pictures while training."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        return x * F.dropout(x.new_ones(x.shape[0], 1, 1, 1), self.rate)


def drop_rates(last: float, blocks: int) -> list[float]:
    """Stochastic depth grows linearly from nothing at the first block."""
    return [last * index / max(blocks - 1, 1) for index in range(blocks)]


class HiddenHead(Head):
    """Pool, LayerNorm, a tanh layer of the same width, linear."""

    def __init__(self, tap: str, width: int, num_classes: int, eps: float) -> None:
        super().__init__([tap], width, num_classes)
        self.norm = nn.LayerNorm(width, eps)
        self.hidden = nn.Linear(width, width)

    def features(self, maps: Maps) -> Tensor:
        return self.hidden(self.norm(super().features(maps))).tanh()


class NormFirstHead(Head):
    """LayerNorm at each position, pool, linear."""

    def __init__(self, tap: str, width: int, num_classes: int, eps: float) -> None:
        super().__init__([tap], width, num_classes)
        self.norm = ChannelNorm(width, eps)

    def features(self, maps: Maps) -> Tensor:
        return self.norm(maps[self.taps[0]]).mean((2, 3))


def with_head(trunk: StagedTrunk, kind: HeadKind, num_classes: int, eps: float) -> Network:
    """Put a head on the last stage, and give every layer its starting weights."""
    tap, width = list(trunk.widths.items())[-1]
    if kind == "plain":
        head = Head([tap], width, num_classes)
    else:
        head = (HiddenHead if kind == "hidden" else NormFirstHead)(tap, width, num_classes, eps)
    network = Network(trunk, head)
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return network


def check_stages(depths: Sequence[int], widths: Sequence[int], stochastic_depth: float) -> None:
    require(len(depths) == len(widths) > 0, "'depths' and 'widths' need one entry for each stage.")
    require(1 <= min(depths) <= max(depths) <= 200, "each of 'depths' must be from 1 to 200.")
    require(1 <= min(widths) <= max(widths) <= 16384, "each of 'widths' must be from 1 to 16384.")
    require(0 <= stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")
