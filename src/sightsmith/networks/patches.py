"""A head that compares each patch of a picture with the nearest normal patch, as PatchCore and AnomalyDINO do.

A patch is one position of a stage's feature map. The head holds a bank of patches from normal pictures, and a picture's
anomaly score is the distance from its most unusual patches to their nearest neighbours in the bank.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.cost import count_multiply_adds, record_calls
from sightsmith.networks.network import FeatureMaps, Head, Network
from sightsmith.support.quantities import Size

_MAX_BANK_PATCHES = 16_384
_MAX_BANK_VALUES = 2**23  # patches times channels
_MAX_COST_SHARE = 0.3  # the cost of searching the bank, as a share of the trunk's multiply-adds
_ALWAYS_AFFORDABLE_PATCHES = 256  # The limit on cost never makes a bank smaller than this.
_SCORED_SHARE = 0.01  # the share of a picture's patches, the most distant ones, that its score is the mean of


class Patches(Head):
    """A head whose features are all the patches of one stage, each scaled to length 1."""

    def patches(self, maps: FeatureMaps) -> Tensor:
        """Return the patches, N×H×W×C."""
        return F.normalize(maps[self.taps[0]].permute(0, 2, 3, 1), dim=3)

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return each picture's patches as one row."""
        return self.patches(maps).flatten(1)


class NearestPatches(Patches):
    """A head whose one feature is the anomaly score. Its two logits are 0 and that score."""

    def __init__(self, tap: str, width: int, count: int) -> None:
        super().__init__([tap], width=1, num_classes=2)
        self.bank = nn.Buffer(torch.zeros(count, width))
        self.linear.load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.zeros(2)})

    def by_position(self, maps: FeatureMaps) -> list[Tensor]:
        """Return each patch's cosine distance to the nearest patch in the bank, as one N×H×W×1 map."""
        similarities = self.patches(maps) @ self.bank.T
        return [1 - similarities.amax(3, keepdim=True)]

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return each picture's anomaly score, N×1."""
        [distances] = self.by_position(maps)
        return anomaly_score(distances.flatten(1))


def anomaly_score(distances: Tensor) -> Tensor:
    """Return each picture's anomaly score, N×1: the mean of the largest of its patches' distances, N×P."""
    count = max(1, round(_SCORED_SHARE * distances.shape[1]))
    return distances.topk(count, 1).values.mean(1, keepdim=True)


class BankLayout(NamedTuple):
    """The stage that a bank's patches come from, and how many it holds."""

    tap: str
    num_patches: int


def choose_bank_layout(network: Network, size: Size, pictures: int) -> BankLayout:
    """Choose the stage and the size of the bank, for this input size and number of normal pictures."""
    trunk = network.trunk.eval()
    # The last stage but one, if there is one, shows small parts better than the last.
    last_tap = trunk.transfer_taps[-1]
    tap = trunk.transfer_taps[-2] if len(trunk.transfer_taps) > 1 else last_tap

    with record_calls(trunk) as calls:
        maps = trunk(torch.zeros(1, 3, *size), [tap, last_tap])
    _, channels, height, width = maps[tap].shape

    # Each patch in the bank costs one dot product with every patch of the picture.
    affordable = int(_MAX_COST_SHARE * count_multiply_adds(calls, trunk) / (channels * height * width))
    num_patches = min(
        _MAX_BANK_PATCHES,
        _MAX_BANK_VALUES // channels,
        max(_ALWAYS_AFFORDABLE_PATCHES, affordable),
        pictures * height * width,
    )
    return BankLayout(tap, num_patches)
