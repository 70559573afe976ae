"""The layers that Inception networks are made of."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import FeatureMaps, Head


class ConvUnit(nn.Module):
    """A convolution, then BatchNorm unless the convolution has a bias, then an optional ReLU."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels, eps=1e-3) if conv.bias is None else nn.Identity()
        self.activation = nn.ReLU(inplace=True) if relu else nn.Identity()
        if conv.bias is not None:
            # Without BatchNorm, only He initialisation keeps the signal's scale through the depth.
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu" if relu else "linear")
            nn.init.zeros_(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class PooledUnit(ConvUnit):
    """A `ConvUnit` with a 2×2 max-pool before the norm, which then has a quarter of the work."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__(conv, relu)
        self.pool = nn.MaxPool2d(2, ceil_mode=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.pool(self.conv(x))))


class Branches(nn.Module):
    """Parallel branches that take the same input. Their outputs are concatenated along the channels."""

    def __init__(self, branches: Sequence[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [branch(x) for branch in self.branches]
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]


class AuxiliaryHead(Head):
    """The head of Figure 8: a 5×5 average pool of stride 3, a 1×1, a layer over the whole pooled grid, linear."""

    def __init__(self, tap: str, reduce: ConvUnit, hidden: ConvUnit, num_classes: int, dropout: float) -> None:
        super().__init__([tap], hidden.conv.out_channels, num_classes, dropout)
        self.reduce = reduce
        self.hidden = hidden

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return the output of the hidden layer."""
        x = maps[self.taps[0]]
        side = self.hidden.conv.kernel_size[0]
        if min(x.shape[2:]) >= 3 * side + 2:
            x = F.avg_pool2d(x, 5, 3)
        else:
            # The grid is smaller than the paper's, and pooling would leave too little for the hidden layer's kernel.
            x = F.interpolate(x, (side, side), mode="bilinear")
        return self.hidden(self.reduce(x)).mean((2, 3))
