"""A study's figures as text, written the same way in the terminal, in results.md and on the page.

The rows and claims are those of results.json, in which "reach" is the half-width of a 95% interval. With few seeds,
Student's t gives intervals that go far beyond what an accuracy can be. Those are cut off, and shown by their ends.
"""

import math
from typing import Any, NamedTuple

from sightsmith.studies.verdicts import smallest_resolvable_effect

SEEDS_ADVICE = (
    "Fix the number of seeds before you see the results, and keep whatever comes: adding seeds until a verdict "
    "appears voids the 95% interval."
)


class _Measure(NamedTuple):
    """How the difference between two rows in one measure is written."""

    unit: str
    factor: int = 100
    decimals: int = 1
    largest: float = 1.0  # No difference can be larger than this, in either direction.


_MEASURES = {
    "top1": _Measure("points"),
    "early_top1": _Measure("points early on"),
    "gap": _Measure("points of gap"),
    "train_loss": _Measure("in loss", factor=1, decimals=3, largest=math.inf),
}


def top1_text(row: dict[str, Any]) -> str:
    """Return a row's mean top-1 with its interval, such as "42.1% ± 2.9" or "97.0% (91.5 to 100.0)"."""
    mean = row["mean"]
    half_width = row["reach"]
    if half_width is None:
        return f"{mean:.1%}"
    low = mean - half_width
    high = mean + half_width
    if low >= 0 and high <= 1:
        return f"{mean:.1%} ± {100 * half_width:.1f}"
    return f"{mean:.1%} ({100 * max(low, 0):.1f} to {100 * min(high, 1):.1f})"


def difference_text(claim: dict[str, Any]) -> str:
    """Return a claim's difference and its interval, as "+3.4 ± 6.5 points" or "+50.0 points (-20.0 to +100.0)"."""
    measure = _MEASURES[claim["measure"]]
    difference = claim["difference"]
    half_width = claim["reach"]

    def signed(value: float) -> str:
        return f"{measure.factor * value:+z.{measure.decimals}f}"

    if half_width is None:
        return f"{signed(difference)} {measure.unit}"
    largest = max(measure.largest, abs(difference))  # Two gaps differ by more only if one of them is below zero.
    if abs(difference) + half_width <= largest:
        return f"{signed(difference)} ± {measure.factor * half_width:.{measure.decimals}f} {measure.unit}"
    low = max(difference - half_width, -largest)
    high = min(difference + half_width, largest)
    return f"{signed(difference)} {measure.unit} ({signed(low)} to {signed(high)})"


def describe_resolvable_effect(picture_count: int, seed_count: int) -> str:
    """Return sentences that say how small an effect the study can resolve, and what twice the seeds would do."""
    effect = smallest_resolvable_effect(picture_count, seed_count)
    effect_with_more_seeds = smallest_resolvable_effect(picture_count, 2 * seed_count)
    if effect is None or effect_with_more_seeds is None:
        return "One seed can resolve no effect, however large; give --seeds 3 or more for verdicts."

    size = f"about {100 * effect:.1f} points" if effect < 1 else "larger than any that is possible"
    return (
        f"The smallest effect that {seed_count} seeds and {picture_count:,} scored pictures can resolve is "
        f"{size}; {2 * seed_count} seeds would resolve {100 * effect_with_more_seeds:.1f} points. {SEEDS_ADVICE}"
    )


def describe_changed_seeds(first_count: int, seed_count: int) -> str:
    """Return a sentence that says what it costs to have changed the number of seeds after seeing verdicts."""
    return (
        f"This study gave verdicts with {first_count} seeds before it had {seed_count}. If those verdicts led to the "
        "change, its intervals miss more often than one time in twenty."
    )
