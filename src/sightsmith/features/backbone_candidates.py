"""The pretrained networks that `--model auto` chooses among. `benchmarks/ladder.py` measures them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sightsmith.support.console import clock

DINOV2 = "timm:vit_small_patch14_dinov2.lvd142m"
DINOV2_BASE = "timm:vit_base_patch14_dinov2.lvd142m"
MOBILENET = "timm:mobilenetv3_large_100.ra_in1k"
CPU_SECONDS = 15 * 60  # without --time, the feature pass is kept to about this on two cores
LEAST_SIDE = 32  # pictures smaller than this are learnt better from scratch
_REFERENCE_RATE = 58e9  # multiply-adds a second in a matrix product, on the two cores that `seconds` is for


@dataclass(frozen=True)
class BackboneCandidate:
    model: str
    side: int
    seconds: float  # for a picture
    usual: bool = True  # whether it is taken without a budget or a GPU

    def __str__(self) -> str:
        return f"{self.model} at {self.side} px"

    def seconds_at(self, rate: float) -> float:
        """For a picture, on a machine whose matrix products run at this many multiply-adds a second."""
        return self.seconds * _REFERENCE_RATE / rate


# The most accurate first.
LADDER = (
    BackboneCandidate(DINOV2_BASE, 224, 0.400, usual=False),
    BackboneCandidate(DINOV2, 224, 0.120),
    BackboneCandidate(DINOV2, 168, 0.068),
    BackboneCandidate(DINOV2, 112, 0.030),
    BackboneCandidate(MOBILENET, 160, 0.007),
    BackboneCandidate(MOBILENET, 96, 0.003),
)


Limit = Callable[[BackboneCandidate], str | None]  # gives the reason if a rung takes too long


def usual_limit(pictures: int, device: str) -> Limit:
    """Without a budget nothing is timed, so that a command repeats."""

    def reason(rung: BackboneCandidate) -> str | None:
        needed = pictures * rung.seconds
        if not rung.usual and device != "cuda":
            return f"--time {math.ceil(1.3 * needed / 60) + 1}m allows it"
        if device != "cpu" or needed <= CPU_SECONDS:
            return None
        return f"it would take about {clock(needed)} on two cores; --time {math.ceil(1.3 * needed / 60)}m allows it"

    return reason


def for_small_files(limit: Limit) -> Limit:
    return lambda rung: limit(rung) if rung.usual else "its file would be too large"


def usual_rung(rung: BackboneCandidate) -> str | None:
    return None if rung.usual else "--model names it"
