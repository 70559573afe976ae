"""A network cut between two stages, so that the later ones can train on stored outputs of the earlier ones.

What passes between the halves is one row for each picture: the output at the cut, then the pooled taps before it.
"""

import torch
from torch import Tensor, nn

from sightsmith.networks.network import Maps, Network
from sightsmith.schema import Size


class Front(nn.Module):
    """The stages before `cut`."""

    def __init__(self, network: Network, cut: str) -> None:
        super().__init__()
        stages = network.trunk.sequence()
        self.stages = nn.ModuleDict({name: stages[name] for name in list(stages)[: list(stages).index(cut)]})
        self.taps, self.tapped = network.head.taps, network.trunk.tapped

    def parts(self, pictures: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The output at the cut, with its channels last, and the pooled taps."""
        x, pooled = pictures, dict[str, Tensor]()
        for name, stage in self.stages.items():
            x = stage(x)
            pooled |= {tap: values.mean((2, 3)) for tap, values in self.tapped(name, x, self.taps).items()}
        return x.permute(0, 2, 3, 1) if x.ndim == 4 else x, pooled

    def forward(self, pictures: Tensor) -> Tensor:
        x, pooled = self.parts(pictures)
        return torch.cat([x.flatten(1), *pooled.values()], dim=1)

    def extra_repr(self) -> str:
        return f"{list(self.stages)} with {self.taps}"


class Back(Network):
    """The stages from `cut` on. It shares all of the network's modules, so its state is the whole network's."""

    def __init__(self, network: Network, cut: str, size: Size) -> None:
        super().__init__(network.trunk, network.head)
        front = Front(network.eval(), cut)
        with torch.no_grad():
            probe, pooled = front.parts(network.head.linear.weight.new_zeros(1, 3, *size))
        self._shape, self._taps = probe.shape[1:], list(pooled)
        self._lengths = [probe.numel(), *(values.numel() for values in pooled.values())]
        self._stages = {name: stage for name, stage in network.trunk.sequence().items() if name not in front.stages}

    @property
    def row_length(self) -> int:
        return sum(self._lengths)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Tensor:
        logits = self.head(self._maps(pictures))
        return logits[None] if with_auxiliary else logits

    def features(self, pictures: Tensor) -> Tensor:
        return self.head.features(self._maps(pictures))

    def _maps(self, rows: Tensor) -> Maps:
        x, *pooled = rows.split(self._lengths, dim=1)
        x = x.contiguous().unflatten(1, self._shape)
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
        maps = {tap: values[:, :, None, None] for tap, values in zip(self._taps, pooled, strict=True)}
        for name, stage in self._stages.items():
            x = stage(x)
            maps |= self.trunk.tapped(name, x, self.head.taps)
        return maps
