"""The ways in which a head pools a feature map into one number for each channel.

A tap names a stage and a pooling, as in "s3:peak". A stage's name alone stands for its mean.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

_POSITIONS = (2, 3)  # the height and width dimensions of an N×C×H×W map
EPSILON = 1e-6


class Tap(NamedTuple):
    """The two parts of a tap's name."""

    stage: str
    pooling: str  # a key of POOLINGS


def parse_tap(tap: str) -> Tap:
    """Split "STAGE" or "STAGE:POOLING" into its parts."""
    stage, _, pooling = tap.partition(":")
    return Tap(stage, pooling)


class Pooling(NamedTuple):
    """One way to pool a map, and to tell how much each position adds to the result, which heat maps show."""

    pool: Callable[[Tensor], Tensor]  # from N×C×H×W to N×C
    contributions: Callable[[Tensor], Tensor]  # from N×C×H×W to N×C×H×W


def _deviations(values: Tensor) -> Tensor:
    """Return each position's difference from the mean of its channel."""
    return values - values.mean(_POSITIONS, keepdim=True)


def _spread(values: Tensor) -> Tensor:
    """Return each channel's standard deviation over the positions."""
    deviations = _deviations(values)
    variance = (deviations * deviations).mean(_POSITIONS)
    return (variance + EPSILON).sqrt()


def _spread_contributions(values: Tensor) -> Tensor:
    """Return a map whose mean is the standard deviation, divided among the positions by their squared deviations."""
    deviations = _deviations(values)
    return deviations * deviations / _spread(values)[:, :, None, None]


def _peak_contributions(values: Tensor) -> Tensor:
    """Return a map whose mean is the peak's height above the mean, divided among the positions above the mean."""
    excess = _deviations(values).relu()
    peak_height = excess.amax(_POSITIONS, keepdim=True)
    mean_excess = excess.mean(_POSITIONS, keepdim=True)
    return excess * (peak_height / (mean_excess + EPSILON))


def _unit_contributions(values: Tensor) -> Tensor:
    """Return a map whose mean has length 1, as an embedding must have before it is compared with words."""
    length = values.mean(_POSITIONS, keepdim=True).square().sum(1, keepdim=True).sqrt()
    return values / (length + EPSILON)


POOLINGS = {
    "": Pooling(lambda values: values.mean(_POSITIONS), lambda values: values),
    "spread": Pooling(_spread, _spread_contributions),
    "unit": Pooling(lambda values: _unit_contributions(values).mean(_POSITIONS), _unit_contributions),
    "peak": Pooling(lambda values: values.amax(_POSITIONS), _peak_contributions),
    "trough": Pooling(lambda values: values.amin(_POSITIONS), lambda values: -_peak_contributions(-values)),
}
