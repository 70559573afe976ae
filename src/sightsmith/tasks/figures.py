"""The numbers of a score, in the form in which people are shown them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sightsmith.support.intervals import wilson_interval


@dataclass(frozen=True)
class Figure:
    """One number of a score, with its name and its 95% interval or a few words on its meaning."""

    name: str  # A line in the terminal calls it this.
    heading: str  # A page calls it this.
    value: float
    meaning: str = ""
    interval: Sequence[float] | None = None
    pattern: str = "{:.1%}"

    @property
    def text(self) -> str:
        """The formatted value, such as "97.2%"."""
        return self.pattern.format(self.value)

    @property
    def note(self) -> str:
        """The words that stand under the value on a page: its interval if it has one, and otherwise its meaning."""
        if not self.interval:
            return self.meaning
        low, high = map(self.pattern.format, self.interval)
        return f"95% interval {low} to {high}"

    @property
    def text_with_interval(self) -> str:
        """The formatted value, followed by its interval if it has one."""
        return f"{self.text} ({self.note})" if self.interval else self.text

    def __str__(self) -> str:
        return f"{self.name} {self.text_with_interval}"


def recall_figure(name: str, class_name: str, metrics: Mapping[str, Any]) -> Figure:
    """Return a figure called `name` for the recall of one class. Its interval counts independent pictures."""
    class_metrics = metrics["per_class"][class_name]
    count = metrics.get("independent", {}).get(class_name, class_metrics["support"])
    recall = class_metrics["recall"]
    return Figure(name, name, recall, interval=wilson_interval(recall, count))
