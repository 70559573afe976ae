"""The convolutional half of CoAtNet and MaxViT: the stem and the MBConv block."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from sightsmith.networks.layers import (
    ACTIVATIONS,
    Activation,
    ChannelNorm,
    Pool,
    Shortcut,
    StochasticDepth,
    padded_conv,
    pooling,
)
from sightsmith.support.errors import require


@dataclass(frozen=True, kw_only=True)
class MBConvStyle:
    """The defaults are the paper's, with its gaps filled as in the authors' MaxViT code."""

    norm: Literal["batch", "layer"] = "batch"
    stride_in: Literal["1x1", "depthwise", "pool"] = "1x1"
    kernel_size: int = 3  # of the depthwise convolution
    expansion: int = 4
    expand_from: Literal["output", "input"] = "output"
    activation: Activation = "gelu"
    activate_pre_norm: bool = False
    squeeze_excitation: bool = True
    squeeze_from: Literal["output", "expanded"] = "output"  # squeeze-excitation is a quarter of this width
    squeeze_activation: Activation = "silu"
    squeeze_early: bool = False  # before the depthwise convolution's norm
    final_norm: bool = False
    bias: bool = True  # on the shortcut and the last 1×1
    pool: Pool = "max"
    same_padding: bool = False
    eps: float = 1e-5

    def __post_init__(self) -> None:
        require(1 <= self.expansion <= 16, "'mbconv.expansion' must be from 1 to 16.")
        require(self.kernel_size in range(3, 16, 2), "'mbconv.kernel_size' must be odd, from 3 to 15.")
        require(self.eps > 0, "'mbconv.eps' must be above 0.")

    def make_norm(self, width: int) -> nn.Module:
        return nn.BatchNorm2d(width, self.eps) if self.norm == "batch" else ChannelNorm(width, self.eps)


class Stem(nn.Module):
    """S0: two 3×3 convolutions, the first strided."""

    def __init__(
        self, widths: tuple[int, int], stride: int, style: MBConvStyle, *, bias: bool, activated: bool = False
    ) -> None:
        super().__init__()
        self.conv1 = padded_conv((3, widths[0]), 3, stride, style.same_padding, bias=bias)
        self.norm1 = style.make_norm(widths[0])
        self.activation = ACTIVATIONS[style.activation]()
        self.conv2 = padded_conv(widths, 3, 1, style.same_padding, bias=bias)
        self.finish = nn.Sequential(style.make_norm(widths[1]), self.activation) if activated else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv2(self.activation(self.norm1(self.conv1(x)))))


class SqueezeExcitation(nn.Module):
    def __init__(self, width: int, squeezed: int, activation: Activation) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, squeezed)
        self.activation = ACTIVATIONS[activation]()
        self.excite = nn.Linear(squeezed, width)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.excite(self.activation(self.squeeze(x.mean((2, 3))))).sigmoid()
        return x * gate[:, :, None, None]


class MBConv(nn.Module):
    """x ← Proj(Pool(x)) + Conv(DepthConv(Conv(Norm(x), stride))), the paper's equation 5."""

    def __init__(self, in_width: int, width: int, stride: int, style: MBConvStyle, drop_rate: float) -> None:
        super().__init__()
        expanded = style.expansion * (width if style.expand_from == "output" else in_width)
        squeezed = max(1, (width if style.squeeze_from == "output" else expanded) // 4)
        strides = {"pool": 1, "1x1": 1, "depthwise": 1, style.stride_in: stride}
        self.squeeze_early = style.squeeze_early
        self.activation = ACTIVATIONS[style.activation]()

        self.shortcut = Shortcut(in_width, width, stride, style.pool, style.bias)
        self.pre_norm = style.make_norm(in_width)
        self.pre_activation = self.activation if style.activate_pre_norm else nn.Identity()
        self.pool = pooling(style.pool, strides["pool"])
        self.expand = nn.Conv2d(in_width, expanded, 1, strides["1x1"], bias=False)
        self.expand_norm = style.make_norm(expanded)
        self.depthwise = padded_conv(
            (expanded, expanded), style.kernel_size, strides["depthwise"], style.same_padding, expanded
        )
        self.depthwise_norm = style.make_norm(expanded)
        self.gate = (
            SqueezeExcitation(expanded, squeezed, style.squeeze_activation)
            if style.squeeze_excitation
            else nn.Identity()
        )
        self.project = nn.Conv2d(expanded, width, 1, bias=style.bias and not style.final_norm)
        self.final_norm = style.make_norm(width) if style.final_norm else nn.Identity()
        self.drop = StochasticDepth(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        y = self.pool(self.pre_activation(self.pre_norm(x)))
        y = self.depthwise(self.activation(self.expand_norm(self.expand(y))))
        if self.squeeze_early:
            y = self.activation(self.depthwise_norm(self.gate(y)))
        else:
            y = self.gate(self.activation(self.depthwise_norm(y)))
        return self.shortcut(x) + self.drop(self.final_norm(self.project(y)))
