"""The axes and coordinates of a line or scatter chart. The `chart` macro in templates/parts.html draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sightsmith.support.formatting import PlainPattern

Points = Sequence[tuple[float, float]]  # the (x, y) pairs of one series

# The edges of the plotting area, in SVG coordinates, in which y grows downwards.
LEFT = 52
RIGHT = 404
TOP = 12
BOTTOM = 226

_STEPS_PER_AXIS = 5  # about how many gaps there are between the ticks
_CHARACTER_WIDTH = 9  # of a digit in the larger type that phones get
_NUMBERS = PlainPattern("{:,.15g}")
_MIN_RADIUS = 2  # of a marker with no weight
_MAX_RADIUS = 9  # of the marker with the most weight


@dataclass(frozen=True)
class Axis:
    """One axis of a chart. It runs from its first tick to its last."""

    title: str
    ticks: list[float]
    pattern: str  # the format string for the ticks' labels, such as "{:.0%}"

    @classmethod
    def covering(cls, title: str, values: Sequence[float], pattern: str = _NUMBERS, least_step: float = 0.0) -> "Axis":
        """Return an axis that covers the values, with ticks at round numbers at least `least_step` apart."""
        low = min(values)
        high = max(values)
        rough_step = max((high - low) / _STEPS_PER_AXIS, least_step)
        if rough_step == 0:  # the values are all equal
            rough_step = abs(high) / _STEPS_PER_AXIS or 1
        step = _round_step(rough_step)

        # The small margins stop a rounding error from adding a tick at either end.
        first = math.floor(low / step + 1e-9)
        last = math.ceil(high / step - 1e-9)
        if first == last == 0:
            last += 1
        elif first == last:
            first -= 1

        # Keeping 15 digits turns 0.30000000000000004 into 0.3.
        ticks = [float(f"{index * step:.15g}") for index in range(first, last + 1)]
        return cls(title, ticks, pattern)

    @classmethod
    def percentages(cls, title: str, values: Sequence[float] = (0, 1)) -> "Axis":
        """Return an axis for values from 0 to 1, labelled in whole percentages."""
        return cls.covering(title, values, "{:.0%}", least_step=0.01)

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    """A chart of one or more series of points."""

    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Mapping[str, Points]  # the series, by their names in the legend
    diagonal: bool = False  # whether to draw a reference line from the bottom left corner to the top right
    dots: bool = False  # whether to draw the points alone, with no line between them
    weights: Sequence[float] = ()  # a weight for each point of the first series, which its marker's size shows
    marks: Points = ()  # a point to draw a ring at for each series, such as the one that has been chosen

    @property
    def x_labels(self) -> list[tuple[float, str]]:
        """The ticks of the x axis that get a label, with their labels. Some go without, if they would run together."""
        labels = [(tick, self.x.pattern.format(tick)) for tick in self.x.ticks]
        needed = _CHARACTER_WIDTH * (max(len(label) for _, label in labels) + 2)
        between_ticks = (RIGHT - LEFT) / (len(labels) - 1)
        return labels[:: math.ceil(needed / between_ticks)]

    @property
    def margins(self) -> tuple[int, int]:
        """The room that long labels need beyond the usual, on the left and on the right."""
        longest = max(len(self.y.pattern.format(tick)) for tick in self.y.ticks)
        last = len(self.x.pattern.format(self.x.ticks[-1]))
        return _CHARACTER_WIDTH * max(0, longest - 2), _CHARACTER_WIDTH * max(0, last - 4) // 2

    def to_svg(self, x: float, y: float) -> tuple[float, float]:
        """Return the SVG coordinates of a point."""
        svg_x = LEFT + self.x.share(x) * (RIGHT - LEFT)
        svg_y = BOTTOM - self.y.share(y) * (BOTTOM - TOP)
        return round(svg_x, 1), round(svg_y, 1)

    @cached_property
    def radii(self) -> list[float]:
        """The radius of each weighted point's marker. It grows with the square root, so that area shows weight."""
        scales = [(weight / max(self.weights)) ** 0.5 for weight in self.weights]
        return [round(_MIN_RADIUS + (_MAX_RADIUS - _MIN_RADIUS) * scale, 1) for scale in scales]


def _round_step(rough_step: float) -> float:
    """Round a distance between ticks up to 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(rough_step))
    for factor in (1, 2, 5):
        if power * factor >= rough_step * 0.999:  # a step that is round but for a rounding error stays as it is
            return power * factor
    return power * 10
