"""Two timm models side by side as one trunk, for a head that uses both a network's features and words.

The first model is tapped as it would be alone. The second is an image-text model, and gives only its embedding.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from sightsmith.networks.network import FeatureMaps, Head, Network, Spec, Trunk
from sightsmith.networks.timm_models.heads import POOLED
from sightsmith.networks.timm_models.spec import TimmSpec

EMBEDDING = "embedding"  # the name of the stage that the second model gives, as a 1×1 map


@dataclass(frozen=True, kw_only=True)
class PairSpec(Spec):
    """The description of two models that see the same pixels. The input is normalised for the first."""

    family: ClassVar[str] = "pair"
    first: TimmSpec
    second: TimmSpec
    # The second model's input is the first's, times the scale and plus the shift of each channel.
    scale: tuple[float, float, float]
    shift: tuple[float, float, float]

    @property
    def finetuning_recipe(self) -> str:
        return self.first.finetuning_recipe

    def build(self, num_classes: int) -> Network:
        """Return the network with random weights."""
        first, second = (replace(spec, size=self.size).build(1).trunk for spec in (self.first, self.second))
        trunk = PairTrunk(first, second, self)
        return Network(trunk, Head([POOLED], trunk.widths[POOLED], num_classes))


class PairTrunk(Trunk):
    """A trunk with the stages of its first model, and the second model's embedding."""

    def __init__(self, first: Trunk, second: Trunk, spec: PairSpec) -> None:
        super().__init__()
        self.first = first
        self.second = second
        self.scale = nn.Buffer(torch.tensor(spec.scale).view(3, 1, 1), persistent=False)
        self.shift = nn.Buffer(torch.tensor(spec.shift).view(3, 1, 1), persistent=False)
        self.widths = {EMBEDDING: second.widths[POOLED], **first.widths}
        self.transfer_taps = first.transfer_taps

    @property
    def head_taps(self) -> tuple[str, ...]:
        """The embedding and then the first model's taps, so that novelty is still measured on its last stage."""
        return f"{EMBEDDING}:unit", *self.first.head_taps

    def forward(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        self.check_taps(taps)
        maps = dict(self.first(pictures, [tap for tap in taps if tap != EMBEDDING]))
        if EMBEDDING in taps:
            maps[EMBEDDING] = self.second(pictures * self.scale + self.shift, [POOLED])[POOLED]
        return maps

    def blocks(self) -> list[nn.Module]:
        """Return the blocks of both models."""
        return [*self.first.blocks(), *self.second.blocks()]
