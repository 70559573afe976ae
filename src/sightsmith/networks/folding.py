"""Make a copy of a network that gives the same outputs faster, for inference at one input size.

What is constant at inference is worked out beforehand: BatchNorm is folded into the convolution beside it, and the
relative attention biases are looked up once. Only our own layers are changed.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from sightsmith.networks.attention import RelativeAttention
from sightsmith.networks.cost import record_calls
from sightsmith.networks.inception.modules import Branches, ConvUnit, PooledUnit
from sightsmith.networks.mbconv import MBConv, Stem
from sightsmith.support.quantities import Size


class FixedBias(nn.Module):
    """A replacement for `RelativeBias` that holds its output for one grid."""

    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.values = nn.Buffer(bias)

    def forward(self, height: int, width: int) -> Tensor:
        return self.values


@torch.no_grad()
def fold_for_inference(module: nn.Module, size: Size) -> nn.Module:
    """Return a copy of the module, on the CPU and in evaluation mode, that is valid only for pictures of this size."""
    module = copy.deepcopy(module).cpu().eval().to(memory_format=torch.contiguous_format)
    _specialise_for_size(module, size)

    # The types must match exactly, because a user's subclass may use its layers in another way.
    for part in list(module.modules()):
        if type(part) is ConvUnit:
            _fold_norm_into_conv(part, "conv", "norm")
        elif type(part) is Stem:
            _fold_norm_into_conv(part, "conv1", "norm1")
        elif type(part) is MBConv:
            _fold_mbconv(part)

    branches = [branch for part in module.modules() if isinstance(part, Branches) for branch in part.branches]
    for branch in branches:
        if isinstance(branch, nn.Sequential) and isinstance(branch[0], nn.AvgPool2d):
            _move_pool_after_projection(branch)
    return module


def _specialise_for_size(module: nn.Module, size: Size) -> None:
    """Compute the attention biases for this input size, and stop 2×2 pools from rounding up where they need not."""
    if not any(isinstance(part, RelativeAttention | MBConv | PooledUnit) for part in module.modules()):
        return
    with record_calls(module) as calls:
        module(torch.zeros(1, 3, *size))

    for call in calls:
        layer = call.module
        if isinstance(layer, RelativeAttention) and layer.bias is not None:
            _, height, width, _ = call.input_shape
            layer.bias = FixedBias(layer.bias(height, width))  # type: ignore[assignment]
        elif isinstance(layer, nn.AvgPool2d | nn.MaxPool2d) and layer.kernel_size == layer.stride == 2:
            # ONNX Runtime's fast pools cannot round up, and an even grid does not need it.
            has_odd_side = any(side % 2 for side in call.input_shape[2:])
            layer.ceil_mode = layer.ceil_mode and has_odd_side


def _fold_norm_into_conv(owner: nn.Module, conv_name: str, norm_name: str) -> None:
    """Merge a norm into the convolution before it, if it is a BatchNorm. Both are attributes of `owner`."""
    norm = getattr(owner, norm_name)
    if isinstance(norm, nn.BatchNorm2d):
        setattr(owner, conv_name, fuse_conv_bn_eval(getattr(owner, conv_name), norm))
        setattr(owner, norm_name, nn.Identity())


def _fold_mbconv(block: MBConv) -> None:
    """Fold each BatchNorm of an MBConv block that has only linear layers between it and a convolution."""
    _fold_norm_into_conv(block, "expand", "expand_norm")
    _fold_norm_into_conv(block, "project", "final_norm")
    if not block.squeeze_early:
        _fold_norm_into_conv(block, "depthwise", "depthwise_norm")

    # The pre-norm is folded forwards, into the 1×1 convolution that follows it.
    norm = block.pre_norm
    is_linear = isinstance(block.pool, nn.Identity | nn.AvgPool2d) and isinstance(block.pre_activation, nn.Identity)
    if isinstance(norm, nn.BatchNorm2d) and is_linear:
        assert norm.running_var is not None and norm.running_mean is not None and block.expand.bias is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        shift = norm.bias - scale * norm.running_mean
        block.expand.bias += block.expand.weight.flatten(1) @ shift
        block.expand.weight *= scale[:, None, None]
        block.pre_norm = nn.Identity()


def _move_pool_after_projection(branch: nn.Sequential) -> None:
    """Swap the 3×3 average pool and the 1×1 convolution of an Inception branch, so that fewer channels are pooled.

    Both are linear, so their order is free. The pool becomes a depthwise convolution, which takes over the bias.
    """
    unit = branch[1]
    assert isinstance(unit, ConvUnit)
    projection = unit.conv
    width = projection.out_channels

    pool = nn.Conv2d(width, width, 3, padding=1, groups=width)
    pool.weight.fill_(1 / 9)
    pool.bias = projection.bias
    projection.bias = None

    branch[0] = projection
    unit.conv = pool
