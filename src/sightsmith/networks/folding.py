"""A copy of a network for inference at one size, with what is constant worked out beforehand."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from sightsmith.networks.attention import RelativeAttention
from sightsmith.networks.cost import recording
from sightsmith.networks.inception.modules import Branches, ConvUnit, PooledUnit
from sightsmith.networks.mbconv import MBConv, Stem
from sightsmith.support.schema import Size


class FixedBias(nn.Module):
    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.values = nn.Buffer(bias)

    def forward(self, height: int, width: int) -> Tensor:
        return self.values


@torch.no_grad()
def folded(module: nn.Module, size: Size) -> nn.Module:
    module = copy.deepcopy(module).cpu().eval().to(memory_format=torch.contiguous_format)
    _fix_size(module, size)
    for part in list(module.modules()):
        if type(part) is ConvUnit:  # a subclass may use its layers otherwise
            _fold_after(part, "conv", "norm")
        elif type(part) is Stem:
            _fold_after(part, "conv1", "norm1")
        elif type(part) is MBConv:
            _fold_mbconv(part)
    for part in list(module.modules()):
        for branch in part.branches if isinstance(part, Branches) else ():
            if isinstance(branch, nn.Sequential) and isinstance(branch[0], nn.AvgPool2d):
                _project_then_pool(branch)
    return module


def _fix_size(module: nn.Module, size: Size) -> None:
    if not any(isinstance(part, RelativeAttention | MBConv | PooledUnit) for part in module.modules()):
        return
    with recording(module) as calls:
        module(torch.zeros(1, 3, *size))
    for call in calls:
        if isinstance(call.module, RelativeAttention) and call.module.bias is not None:
            call.module.bias = FixedBias(call.module.bias(*call.shape_in[1:3]))  # type: ignore[assignment]
        elif isinstance(pool := call.module, nn.AvgPool2d | nn.MaxPool2d) and pool.kernel_size == pool.stride == 2:
            # ONNX Runtime's fast pools do not round up, which an even grid has no need of.
            pool.ceil_mode &= any(side % 2 for side in call.shape_in[2:])


def _fold_after(owner: nn.Module, conv: str, norm: str) -> None:
    if isinstance(getattr(owner, norm), nn.BatchNorm2d):
        setattr(owner, conv, fuse_conv_bn_eval(getattr(owner, conv), getattr(owner, norm)))
        setattr(owner, norm, nn.Identity())


def _fold_mbconv(block: MBConv) -> None:
    _fold_after(block, "expand", "expand_norm")
    _fold_after(block, "project", "final_norm")
    if not block.squeeze_early:
        _fold_after(block, "depthwise", "depthwise_norm")
    # The pre-norm moves into the 1×1 if all between them is linear.
    norm, linear = block.pre_norm, isinstance(block.pool, nn.Identity | nn.AvgPool2d)
    if isinstance(norm, nn.BatchNorm2d) and linear and isinstance(block.pre_activation, nn.Identity):
        assert norm.running_var is not None and norm.running_mean is not None and block.expand.bias is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        block.expand.bias += block.expand.weight.flatten(1) @ (norm.bias - scale * norm.running_mean)
        block.expand.weight *= scale[:, None, None]
        block.pre_norm = nn.Identity()


def _project_then_pool(branch: nn.Sequential) -> None:
    """Both are linear, so the pool can run on the 1×1's few channels: as a depthwise convolution, with the bias."""
    unit = branch[1]
    assert isinstance(unit, ConvUnit)
    project, width = unit.conv, unit.conv.out_channels
    unit.conv = nn.Conv2d(width, width, 3, padding=1, groups=width)
    unit.conv.weight.fill_(1 / 9)
    unit.conv.bias, project.bias = project.bias, None
    branch[0] = project
