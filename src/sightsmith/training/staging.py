"""Transfer under a time budget: which stages train, on how many stored views, and for how long."""

import time
from dataclasses import dataclass

import torch

from sightsmith.networks.halves import Back
from sightsmith.networks.network import Network
from sightsmith.schema import Size

ACTIVATION_BYTES = 2 * 2**30
MOST_VIEWS = 4
LAST_EPOCHS = 6  # of the last stages, where everything is to follow
RATE_FACTOR = 3.0  # the last stages learn faster than the recipe lets the whole network
_FULL_EPOCHS = 3  # fewer are not worth starting
_STEP_COST = 3.3  # of training on a picture, in forward passes


@dataclass(frozen=True)
class Staging:
    cut: str  # the first stage that trains on stored activations
    views: int
    share: float  # of a forward pass that lies behind the cut
    everything: bool  # whether the whole network trains after that


@torch.inference_mode()
def stage_seconds(network: Network, size: Size, pictures: int) -> dict[str, float]:
    """Each stage's time for a picture; the better of two tries, as the first sets things up."""
    seconds: dict[str, float] = {}
    weight = network.eval().head.linear.weight
    for _ in range(2):
        x = weight.new_zeros(pictures, *size, 3).permute(0, 3, 1, 2)
        for name, stage in network.trunk.sequence().items():
            began = time.perf_counter()
            x = stage(x)
            x[0, 0, 0, 0].item()  # waits for a GPU
            seconds[name] = min(seconds.get(name, float("inf")), (time.perf_counter() - began) / pictures)
    return seconds


def divide(network: Network, size: Size, costs: dict[str, float], pictures: int, seconds: float) -> Staging | None:
    """The most that `seconds` afford. None where the activations do not fit in memory, or no epoch in the time."""
    names, whole = list(costs), sum(costs.values()) * pictures
    learning = [name for name, stage in network.trunk.sequence().items() if any(True for _ in stage.parameters())]
    # Two stages if they get several epochs, or else one if it gets any.
    cuts = learning[1:][-2:]
    for cut in cuts:
        back = sum(costs[name] for name in names[names.index(cut) :]) * pictures
        view, epoch = whole - back, _STEP_COST * back
        fitting = ACTIVATION_BYTES // (2 * Back(network, cut, size).row_length * pictures)
        views = min(MOST_VIEWS, fitting, max(1, int(0.3 * seconds / view)))
        left = seconds - views * view
        if views and left >= epoch * (1 if cut == cuts[-1] else 4):
            everything = left - LAST_EPOCHS * epoch >= _FULL_EPOCHS * _STEP_COST * whole
            return Staging(cut, views, back / whole, everything)
    return None


def affords_an_epoch(forward_seconds: float, pictures: int, seconds: float) -> bool:
    return _STEP_COST * forward_seconds * pictures <= seconds
