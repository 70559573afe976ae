"""The pretrained backbones that `--model auto` chooses among, and the limits that rule some of them out.

`benchmarks/backbones.py` measures the candidates.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sightsmith.support.formatting import duration_text
from sightsmith.support.quantities import Size

DINOV2 = "timm:vit_small_patch14_dinov2.lvd142m"
DINOV2_BASE = "timm:vit_base_patch14_dinov2.lvd142m"
MOBILENET = "timm:mobilenetv3_large_100.ra_in1k"
_COMMON_NAMES = {DINOV2: "DINOv2-S", DINOV2_BASE: "DINOv2-B", MOBILENET: "MobileNetV3-L"}

MIN_PRETRAINED_SIDE = 32  # Pictures smaller than this are learnt better from scratch.
_REFERENCE_RATE = 58e9  # the multiply-adds a second, in a matrix product, of the two cores that timed the candidates
_REFERENCE_INT8_SECONDS = 0.065  # their time for DINOv2-S at 224 px in INT8
_DEFAULT_CPU_SECONDS = 15 * 60  # Without --time, the feature pass is kept to about this on those two cores.
_TIME_MARGIN = 1.3  # A --time that we suggest is this multiple of the feature pass.


def common_name(text: str) -> str:
    """Return a text with the names that people use for the candidates, in place of timm's."""
    for timm_name, name in _COMMON_NAMES.items():
        text = text.replace(timm_name, name)
    return text


@dataclass(frozen=True)
class BackboneCandidate:
    """A pretrained network at one input size."""

    model: str
    side: int  # the height and width of its input
    seconds: float  # the time for one picture's features in fp32, on the two reference cores
    int8_cost: float | None = None  # its time in INT8, as a multiple of DINOv2-S's at 224 px; None if it has no INT8
    is_large: bool = False  # A large backbone is taken only if --time allows it, or on a CUDA GPU.

    def __str__(self) -> str:
        return f"{self.model} at {self.side} px"

    def at_size(self, size: Size) -> "BackboneCandidate":
        """Return the same network at another input size. Its times are scaled by the number of pixels."""
        factor = math.prod(size) / self.side**2
        int8_cost = factor * self.int8_cost if self.int8_cost else None
        return replace(self, side=max(size), seconds=factor * self.seconds, int8_cost=int8_cost)

    def seconds_at(self, rate: float, int8_seconds: float | None) -> float:
        """Estimate the time for one picture on a machine that does `rate` multiply-adds a second in floats.

        `int8_seconds` is that machine's time for DINOv2-S at 224 px in INT8, or None if the pass will be in floats.
        """
        if int8_seconds and self.int8_cost:
            return self.int8_cost * int8_seconds
        return self.seconds * _REFERENCE_RATE / rate


# The most accurate candidate comes first.
BACKBONE_CANDIDATES = (
    BackboneCandidate(DINOV2_BASE, 224, 0.400, int8_cost=3.2, is_large=True),
    BackboneCandidate(DINOV2, 224, 0.120, int8_cost=1.0),
    BackboneCandidate(DINOV2, 182, 0.080, int8_cost=0.61),
    BackboneCandidate(DINOV2, 140, 0.047, int8_cost=0.35),
    BackboneCandidate(DINOV2, 112, 0.030, int8_cost=0.23),
    BackboneCandidate(MOBILENET, 160, 0.007),
    BackboneCandidate(MOBILENET, 96, 0.003),
)

# A limit returns None if it allows a candidate. Otherwise it returns what the user is told about passing it over:
# the reason, or how to get that backbone all the same.
BackboneLimit = Callable[[BackboneCandidate], str | None]


def default_limit(pictures: int, device_type: str, int8: bool) -> BackboneLimit:
    """Return the limit for a run without `--time`. It times nothing, so a command always makes the same choice."""

    def reason_against(candidate: BackboneCandidate) -> str | None:
        seconds = pictures * candidate.seconds_at(_REFERENCE_RATE, _REFERENCE_INT8_SECONDS if int8 else None)
        suggested_minutes = math.ceil(_TIME_MARGIN * seconds / 60)
        if candidate.is_large and device_type != "cuda":
            return f"--time {suggested_minutes + 1}m allows it"
        if device_type == "cpu" and seconds > _DEFAULT_CPU_SECONDS:
            return f"it would take about {duration_text(seconds)} on two cores; --time {suggested_minutes}m allows it"
        return None

    return reason_against


def for_small_files(limit: BackboneLimit) -> BackboneLimit:
    """Return a stricter limit, which also rules out the large backbones in order to keep the model's file small."""

    def reason_against(candidate: BackboneCandidate) -> str | None:
        return "its file would be too large" if candidate.is_large else limit(candidate)

    return reason_against


def rule_out_large(candidate: BackboneCandidate) -> str | None:
    """Rule out the large backbones and no others. This limit depends neither on the pictures nor on the device."""
    return "--model names it" if candidate.is_large else None


def next_best_sentence(passed_over: Sequence[Mapping[str, str]]) -> str:
    """Return a sentence on the last backbone that `--model auto` did not take, with the reason why it did not."""
    next_best = passed_over[-1]
    return f"{common_name(next_best['model'])} is usually more accurate: {next_best['reason']}."
