"""95% intervals that count independent groups, not pictures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

Z = 1.96


def effective_count(groups: Iterable[str], usual_size: float = 1.0) -> float:
    """How many independent pictures these are worth, if those of a group may all be right or wrong together.

    This is Kish's effective sample size. For groups of one size, it is their number. `usual_size` is that of a
    picture's group in the data that these stand for, in case they lack its large groups.
    """
    sizes = Counter(groups).values()
    return min(
        sum(sizes) ** 2 / max(1, sum(size**2 for size in sizes)), max(1, sum(sizes) / usual_size) if sizes else 0
    )


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Where the true share lies. The continuity correction keeps its promise for a few groups too."""

    def end(side: int) -> float:
        moved = share + side / (2 * count)
        if not 0 < moved < 1:
            return float(side > 0)
        reach = Z * (moved * (1 - moved) / count + Z**2 / (4 * count**2)) ** 0.5
        return (moved + Z**2 / (2 * count) + side * reach) / (1 + Z**2 / count)

    return end(-1), end(1)


def chosen_interval(share: float, count: float, rivals: Sequence[float]) -> tuple[float, float]:
    """For the best of several models on the same pictures. It may be no better than those that came close."""
    low, high = wilson_interval(share, count)
    close = [share, *(rival for rival in rivals if low <= rival < share)]
    return wilson_interval(sum(close) / len(close), count)[0], high


def crossed_interval(share: float, count: float, classes: int) -> tuple[float, float]:
    """For the head on all pictures, from the heads of the folds.

    Those share most of their pictures, so they err together, and each has learnt from only two thirds of them. Both
    matter the less, the more pictures a class has. The constants are from simulations; the tests repeat them.
    """
    each = count / classes
    low, high = wilson_interval(share, count * each / (each + 6))
    return low, min(1.0, high + 0.25 * min(share, 1 - share) / (1 + (each / 25) ** 2))


def paired_interval(right: np.ndarray, other: np.ndarray, count: float, pairs: int = 1) -> tuple[float, float]:
    """For the difference in accuracy on the same pictures, by Bonett and Price's adjusted Wald interval.

    The intervals of that many `pairs` hold together, by Bonferroni's rule.
    """
    gained, lost = ((float(only.mean()) * count + 1) / (count + 2) for only in (right & ~other, other & ~right))
    reach = NormalDist().inv_cdf(1 - 0.025 / pairs) * ((gained + lost - (gained - lost) ** 2) / (count + 2)) ** 0.5
    return max(-1, gained - lost - reach), min(1, gained - lost + reach)


def is_clear_gain(gains: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the mean is above 0 by 2.5 standard errors, which leaves room for its being the best of several."""
    if not len(gains):
        return False
    spread = np.bincount(np.unique(groups, return_inverse=True)[1], gains - gains.mean())
    return bool(len(spread) > 1 and gains.sum() > 2.5 * np.sqrt(np.square(spread).sum()))
