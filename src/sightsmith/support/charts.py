"""Points and ticks for the templates' one kind of chart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

LEFT, RIGHT, TOP, BOTTOM = 52, 404, 12, 226
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    pattern: str

    @classmethod
    def over(cls, title: str, values: Sequence[float], pattern: str = "{:g}", least_step: float = 0.0) -> "Axis":
        """Round ticks that span the values."""
        low, high = min(values), max(values)
        rough = max((high - low) / 5, least_step) or abs(high) / 5 or 1
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        first -= first == last
        return cls(title, [float(f"{index * step:.15g}") for index in range(first, last + 1)], pattern)

    @classmethod
    def shares(cls, title: str, values: Sequence[float] = (0, 1)) -> "Axis":
        return cls.over(title, values, "{:.0%}", 0.01)

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Mapping[str, Points]
    diagonal: bool = False
    dots: bool = False  # without the lines between them
    weights: Sequence[float] = ()  # of the first line's points, shown by their size

    def place(self, x: float, y: float) -> tuple[float, float]:
        return round(LEFT + self.x.share(x) * (RIGHT - LEFT), 1), round(BOTTOM - self.y.share(y) * (BOTTOM - TOP), 1)

    @cached_property
    def radii(self) -> list[float]:
        return [round(2 + 7 * (weight / max(self.weights)) ** 0.5, 1) for weight in self.weights]
