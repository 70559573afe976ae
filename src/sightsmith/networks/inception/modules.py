"""The layers that Inception networks are made of."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import Head, Maps


class ConvUnit(nn.Module):
    """Convolution, BatchNorm (or a bias in its place), ReLU (or nothing)."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels, eps=1e-3) if conv.bias is None else nn.Identity()
        self.activation = nn.ReLU(inplace=True) if relu else nn.Identity()
        if conv.bias is not None:  # with no BatchNorm, only this keeps the signal's scale through the depth
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu" if relu else "linear")
            nn.init.zeros_(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class PooledUnit(ConvUnit):
    """With a 2×2 max-pool before the norm, which then has a quarter of the work."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__(conv, relu)
        self.pool = nn.MaxPool2d(2, ceil_mode=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.pool(self.conv(x))))


class Branches(nn.Module):
    """The same input through every branch, concatenated left to right."""

    def __init__(self, branches: Sequence[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [branch(x) for branch in self.branches]
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]


class AuxiliaryHead(Head):
    """Figure 8: a 5×5/3 average pool, a 1×1, a layer over the whole pooled grid, linear."""

    def __init__(self, tap: str, reduce: ConvUnit, hidden: ConvUnit, num_classes: int, dropout: float) -> None:
        super().__init__([tap], hidden.conv.out_channels, num_classes, dropout)
        self.reduce = reduce
        self.hidden = hidden

    def features(self, maps: Maps) -> Tensor:
        x = maps[self.taps[0]]
        side = self.hidden.conv.kernel_size[0]
        if min(x.shape[2:]) >= 3 * side + 2:
            x = F.avg_pool2d(x, 5, 3)
        else:  # smaller than the paper's grid: pooling would leave too little for the next kernel
            x = F.interpolate(x, (side, side), mode="bilinear")
        return self.hidden(self.reduce(x)).mean((2, 3))
