"""The heads of CoAtNet and MaxViT, and the last step of building either network."""

from typing import Literal

from torch import Tensor, nn

from sightsmith.networks.layers import ChannelNorm
from sightsmith.networks.network import FeatureMaps, Head, Network, StagedTrunk

HeadKind = Literal["hidden", "plain", "norm-first"]


class HiddenHead(Head):
    """The head of Google's MaxViT code: average pool, LayerNorm, a tanh layer of the same width, linear."""

    def __init__(self, tap: str, width: int, num_classes: int, eps: float) -> None:
        super().__init__([tap], width, num_classes)
        self.norm = nn.LayerNorm(width, eps)
        self.hidden = nn.Linear(width, width)

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return the output of the hidden layer."""
        return self.hidden(self.norm(super().features(maps))).tanh()


class NormFirstHead(Head):
    """The head of timm's pretrained CoAtNets: LayerNorm at each position, average pool, linear."""

    def __init__(self, tap: str, width: int, num_classes: int, eps: float) -> None:
        super().__init__([tap], width, num_classes)
        self.norm = ChannelNorm(width, eps)

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return the mean of the normalised map."""
        return self.norm(maps[self.taps[0]]).mean((2, 3))


def finish_network(trunk: StagedTrunk, head_kind: HeadKind, num_classes: int, eps: float) -> Network:
    """Put a head on the trunk's last stage, and initialise the whole network's linear layers and biases."""
    last_stage, width = list(trunk.widths.items())[-1]
    if head_kind == "plain":
        head = Head([last_stage], width, num_classes)
    elif head_kind == "hidden":
        head = HiddenHead(last_stage, width, num_classes, eps)
    else:
        head = NormFirstHead(last_stage, width, num_classes, eps)

    network = Network(trunk, head)
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return network
