"""A head that compares each patch of a picture with the nearest normal patch, as PatchCore and AnomalyDINO do."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.cost import multiply_adds, recording
from sightsmith.networks.network import Head, Maps, Network
from sightsmith.support.schema import Size

MOST_PATCHES = 16_384  # in a bank
_BANK_NUMBERS = 2**23
_COST = 0.3  # of the comparison, as a share of the trunk's multiply-adds
_WORST = 0.01  # the share of a picture's patches that its score is the mean of


class Patches(Head):
    """Its features are all the patches of a stage, each of length 1."""

    def patches(self, maps: Maps) -> Tensor:
        """N×H×W×C."""
        return F.normalize(maps[self.taps[0]].permute(0, 2, 3, 1), dim=3)

    def features(self, maps: Maps) -> Tensor:
        return self.patches(maps).flatten(1)


class NearestPatches(Patches):
    """Its one feature is the mean cosine distance from the strangest patches to the bank."""

    def __init__(self, tap: str, width: int, count: int) -> None:
        super().__init__([tap], 1, 2)
        self.bank = nn.Buffer(torch.zeros(count, width))
        self.linear.load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.zeros(2)})

    def by_position(self, maps: Maps) -> list[Tensor]:
        return [1 - (self.patches(maps) @ self.bank.T).amax(3, keepdim=True)]

    def features(self, maps: Maps) -> Tensor:
        return strangeness(self.by_position(maps)[0].flatten(1))


def strangeness(distances: Tensor) -> Tensor:
    """From each patch's distance, N×P, to each picture's score, N×1."""
    return distances.topk(max(1, round(_WORST * distances.shape[1])), 1).values.mean(1, keepdim=True)


def patch_bank(network: Network, size: Size, pictures: int) -> tuple[str, int]:
    """The stage to compare at, and the size of the bank. A middle stage shows small parts better than the last."""
    trunk, tap = network.trunk.eval(), network.trunk.transfer_taps[-2:][0]
    with recording(trunk) as calls:
        patches = trunk(torch.zeros(1, 3, *size), [tap, trunk.transfer_taps[-1]])[tap]
    affordable = int(_COST * multiply_adds(calls, trunk) / patches.numel())
    return tap, min(
        MOST_PATCHES, _BANK_NUMBERS // patches.shape[1], max(256, affordable), pictures * patches[0, 0].numel()
    )
