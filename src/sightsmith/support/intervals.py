"""95% intervals that count independent groups, not pictures."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

Z = 1.96


def effective_count(groups: Iterable[str]) -> float:
    """How many independent pictures these are worth, if those of a group may all be right or wrong together.

    This is Kish's effective sample size. For groups of one size, it is their number.
    """
    sizes = Counter(groups).values()
    return sum(sizes) ** 2 / max(1, sum(size**2 for size in sizes))


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Where the true share lies."""
    centre = share + Z**2 / (2 * count)
    reach = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    return max(0, (centre - reach) / (1 + Z**2 / count)), min(1, (centre + reach) / (1 + Z**2 / count))


def paired_interval(right: np.ndarray, other: np.ndarray, count: float) -> tuple[float, float]:
    """For the difference in accuracy on the same pictures, by Bonett and Price's adjusted Wald interval."""
    gained, lost = ((float(only.mean()) * count + 1) / (count + 2) for only in (right & ~other, other & ~right))
    reach = Z * ((gained + lost - (gained - lost) ** 2) / (count + 2)) ** 0.5
    return max(-1, gained - lost - reach), min(1, gained - lost + reach)
