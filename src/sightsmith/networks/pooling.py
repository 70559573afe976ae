"""How a head sums up a map. A tap is a stage's name, then a colon and one of these unless it is the mean."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

_POSITIONS = (2, 3)


class Pooling(NamedTuple):
    pooled: Callable[[Tensor], Tensor]  # from N×C×H×W to N×C
    shares: Callable[[Tensor], Tensor]  # a map of what each position adds to that, for heat maps


def _deviations(values: Tensor) -> Tensor:
    return values - values.mean(_POSITIONS, keepdim=True)


def _spread(values: Tensor) -> Tensor:
    deviations = _deviations(values)
    return ((deviations * deviations).mean(_POSITIONS) + 1e-6).sqrt()


def _spread_shares(values: Tensor) -> Tensor:
    deviations = _deviations(values)
    return deviations * deviations / _spread(values)[:, :, None, None]


def _peak_shares(values: Tensor) -> Tensor:
    """The peak's height over the mean, dealt among the positions that lie above the mean."""
    above = _deviations(values).relu()
    return above * (above.amax(_POSITIONS, keepdim=True) / (above.mean(_POSITIONS, keepdim=True) + 1e-6))


POOLINGS = {
    "": Pooling(lambda values: values.mean(_POSITIONS), lambda values: values),
    "spread": Pooling(_spread, _spread_shares),
    "peak": Pooling(lambda values: values.amax(_POSITIONS), _peak_shares),
    "trough": Pooling(lambda values: values.amin(_POSITIONS), lambda values: -_peak_shares(-values)),
}
