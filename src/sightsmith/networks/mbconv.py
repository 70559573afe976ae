"""The convolutional layers of CoAtNet and MaxViT: the stem and the MBConv block."""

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
    make_padded_conv,
    make_pool,
)
from sightsmith.support.errors import require


@dataclass(frozen=True, kw_only=True)
class MBConvStyle:
    """The settings that a network's stem and MBConv blocks share.

    The defaults are the CoAtNet paper's, with its gaps filled as in the authors' MaxViT code.
    """

    norm: Literal["batch", "layer"] = "batch"
    stride_in: Literal["1x1", "depthwise", "pool"] = "1x1"  # the layer that halves the grid
    kernel_size: int = 3  # the side of the depthwise convolution
    expansion: int = 4
    expand_from: Literal["output", "input"] = "output"  # the width that `expansion` multiplies
    activation: Activation = "gelu"
    activate_pre_norm: bool = False  # whether an activation follows the block's first norm
    squeeze_excitation: bool = True
    squeeze_from: Literal["output", "expanded"] = "output"  # squeeze-excitation is a quarter of this width
    squeeze_activation: Activation = "silu"
    squeeze_early: bool = False  # whether squeeze-excitation comes before the depthwise convolution's norm
    final_norm: bool = False  # whether a norm follows the last 1×1
    bias: bool = True  # whether the shortcut and the last 1×1 have a bias
    pool: Pool = "max"
    same_padding: bool = False  # whether strided convolutions pad as TensorFlow does
    eps: float = 1e-5

    def __post_init__(self) -> None:
        require(1 <= self.expansion <= 16, "'mbconv.expansion' must be from 1 to 16.")
        require(self.kernel_size in range(3, 16, 2), "'mbconv.kernel_size' must be odd, from 3 to 15.")
        require(self.eps > 0, "'mbconv.eps' must be above 0.")

    def make_norm(self, width: int) -> nn.Module:
        """Return a norm of this style's kind, for N×C×H×W maps."""
        return nn.BatchNorm2d(width, self.eps) if self.norm == "batch" else ChannelNorm(width, self.eps)


class Stem(nn.Module):
    """The first stage, S0: two 3×3 convolutions, the first strided. With `activated`, the second is activated too."""

    def __init__(
        self, widths: tuple[int, int], stride: int, style: MBConvStyle, *, bias: bool, activated: bool = False
    ) -> None:
        super().__init__()
        self.conv1 = make_padded_conv((3, widths[0]), 3, stride, style.same_padding, bias=bias)
        self.norm1 = style.make_norm(widths[0])
        self.activation = ACTIVATIONS[style.activation]()
        self.conv2 = make_padded_conv(widths, 3, 1, style.same_padding, bias=bias)
        self.finish = nn.Sequential(style.make_norm(widths[1]), self.activation) if activated else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv2(self.activation(self.norm1(self.conv1(x)))))


class SqueezeExcitation(nn.Module):
    """A gate that scales each channel by a factor computed from the means of all the channels."""

    def __init__(self, width: int, squeezed_width: int, activation: Activation) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, squeezed_width)
        self.activation = ACTIVATIONS[activation]()
        self.excite = nn.Linear(squeezed_width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.excite(self.activation(self.squeeze(x.mean((2, 3))))).sigmoid()
        return x * gate[:, :, None, None]


class MBConv(nn.Module):
    """x ← Proj(Pool(x)) + Conv(DepthConv(Conv(Norm(x), stride))), the CoAtNet paper's equation 5."""

    def __init__(self, in_width: int, width: int, stride: int, style: MBConvStyle, drop_rate: float) -> None:
        super().__init__()
        expanded_width = style.expansion * (width if style.expand_from == "output" else in_width)
        squeezed_width = max(1, (width if style.squeeze_from == "output" else expanded_width) // 4)
        strides = {"pool": 1, "1x1": 1, "depthwise": 1}
        strides[style.stride_in] = stride
        self.squeeze_early = style.squeeze_early
        self.activation = ACTIVATIONS[style.activation]()

        self.shortcut = Shortcut(in_width, width, stride, style.pool, style.bias)
        self.pre_norm = style.make_norm(in_width)
        self.pre_activation = self.activation if style.activate_pre_norm else nn.Identity()
        self.pool = make_pool(style.pool, strides["pool"])
        self.expand = nn.Conv2d(in_width, expanded_width, 1, strides["1x1"], bias=False)
        self.expand_norm = style.make_norm(expanded_width)
        self.depthwise = make_padded_conv(
            (expanded_width, expanded_width),
            style.kernel_size,
            strides["depthwise"],
            style.same_padding,
            groups=expanded_width,
        )
        self.depthwise_norm = style.make_norm(expanded_width)
        self.gate = (
            SqueezeExcitation(expanded_width, squeezed_width, style.squeeze_activation)
            if style.squeeze_excitation
            else nn.Identity()
        )
        self.project = nn.Conv2d(expanded_width, width, 1, bias=style.bias and not style.final_norm)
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
