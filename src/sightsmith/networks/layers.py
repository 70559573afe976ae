"""Small layers and helpers that CoAtNet and MaxViT share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.support.errors import require
from sightsmith.support.quantities import Size

Activation = Literal["gelu", "gelu-tanh", "silu", "relu"]
Pool = Literal["max", "average"]

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu-tanh": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
    "relu": nn.ReLU,
}


def grid_after_stride(grid: Size, stride: int) -> Size:
    """Return the height and width of a grid after a layer with this stride, rounded up."""
    height, width = grid
    return (height + stride - 1) // stride, (width + stride - 1) // stride


def make_pool(kind: Pool, stride: int) -> nn.Module:
    """Return a pooling layer with this stride. It rounds odd grids up, as the strided convolution beside it does."""
    if stride == 1:
        return nn.Identity()
    pool_class = nn.MaxPool2d if kind == "max" else nn.AvgPool2d
    return pool_class(stride, ceil_mode=True)


class Shortcut(nn.Module):
    """A block's residual path, Proj(Pool(x)). It pools only if the grid changes, and projects if the width does."""

    def __init__(self, in_width: int, width: int, stride: int, pool: Pool, bias: bool) -> None:
        super().__init__()
        self.pool = make_pool(pool, stride)
        self.project = nn.Conv2d(in_width, width, 1, bias=bias) if in_width != width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.pool(x))


class SamePaddedConv(nn.Conv2d):
    """A stride-2 convolution padded as in TensorFlow: an even side gets one pixel less before it than after."""

    def forward(self, x: Tensor) -> Tensor:
        half = self.kernel_size[0] // 2
        top = half - 1 + x.shape[2] % 2
        left = half - 1 + x.shape[3] % 2
        return super().forward(F.pad(x, (left, half, top, half)))


def make_padded_conv(
    widths: tuple[int, int], kernel: int, stride: int, same_padding: bool, groups: int = 1, bias: bool = False
) -> nn.Conv2d:
    """Return a convolution from one width to the other, padded evenly or, with `same_padding`, as in TensorFlow."""
    if same_padding and stride == 2:
        return SamePaddedConv(*widths, kernel, stride, groups=groups, bias=bias)
    return nn.Conv2d(*widths, kernel, stride, padding=kernel // 2, groups=groups, bias=bias)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of an N×C×H×W map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class StochasticDepth(nn.Module):
    """A layer that drops a residual branch for a random share of the pictures while training."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        return x * F.dropout(x.new_ones(x.shape[0], 1, 1, 1), self.rate)


def drop_rates(last_rate: float, num_blocks: int) -> list[float]:
    """Return each block's stochastic depth, which grows linearly from 0 at the first block."""
    return [last_rate * index / max(num_blocks - 1, 1) for index in range(num_blocks)]


def check_stages(depths: Sequence[int], widths: Sequence[int], stochastic_depth: float) -> None:
    """Refuse values of these fields of a CoAtNet or a MaxViT that are out of range."""
    require(len(depths) == len(widths) > 0, "'depths' and 'widths' need one entry for each stage.")
    require(1 <= min(depths) <= max(depths) <= 200, "each of 'depths' must be from 1 to 200.")
    require(1 <= min(widths) <= max(widths) <= 16384, "each of 'widths' must be from 1 to 16384.")
    require(0 <= stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")
