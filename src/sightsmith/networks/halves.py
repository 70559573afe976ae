"""A network cut between two stages, so that the later ones can train on stored outputs of the earlier ones.

What passes between the halves is one row for each picture: the map at the cut, then the pooled taps before it.
"""

import math

import torch
from torch import Tensor, nn

from sightsmith.networks.network import Network
from sightsmith.schema import Size


class Front(nn.Module):
    """The stages before `cut`."""

    def __init__(self, network: Network, cut: str) -> None:
        super().__init__()
        stages = network.trunk.sequence()
        self.stages = nn.ModuleDict({name: stages[name] for name in list(stages)[: list(stages).index(cut)]})
        self.taps = [tap for tap in network.head.taps if tap in self.stages]

    def forward(self, pictures: Tensor) -> Tensor:
        x, pooled = pictures, []
        for name, stage in self.stages.items():
            x = stage(x)
            if name in self.taps:
                pooled.append(x.mean((2, 3)))
        return torch.cat([x.permute(0, 2, 3, 1).flatten(1), *pooled], dim=1)

    def extra_repr(self) -> str:
        return f"{list(self.stages)} with {self.taps}"


class Back(Network):
    """The stages from `cut` on. It shares all of the network's modules, so its state is the whole network's."""

    def __init__(self, network: Network, cut: str, size: Size) -> None:
        super().__init__(network.trunk, network.head)
        front = Front(network.eval(), cut)
        with torch.no_grad():
            probe = nn.Sequential(*front.stages.values())(network.head.linear.weight.new_zeros(1, 3, *size))
        self._shape = probe.shape[2], probe.shape[3], probe.shape[1]
        self._taps = front.taps
        self._lengths = [math.prod(self._shape), *(network.trunk.widths[tap] for tap in front.taps)]
        self._stages = {name: stage for name, stage in network.trunk.sequence().items() if name not in front.stages}

    @property
    def row_length(self) -> int:
        return sum(self._lengths)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Tensor:
        x, *pooled = pictures.split(self._lengths, dim=1)
        x = x.contiguous().unflatten(1, self._shape).permute(0, 3, 1, 2)
        maps = {tap: values[:, :, None, None] for tap, values in zip(self._taps, pooled, strict=True)}
        for name, stage in self._stages.items():
            x = maps[name] = stage(x)
        logits = self.head(maps)
        return logits[None] if with_auxiliary else logits
