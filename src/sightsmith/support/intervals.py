"""95% confidence intervals for scores, and a test of whether one model beats another.

The pictures of a group, such as the shots of one object, tend to be right or wrong together, so they are less evidence
than as many unrelated pictures. The `count` that each interval takes is therefore the one from `effective_count`. A
`share` is a proportion from 0 to 1, such as an accuracy.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

Z = 1.96  # the half-width of a 95% interval, in standard errors
_TAIL = 0.025  # the probability that lies beyond each end of a 95% interval
_CLEAR_GAIN_Z = 2.5  # stricter than `Z`, since the model under test may have been picked as the best of several


def effective_count(groups: Iterable[str], usual_size: float = 1.0) -> float:
    """Return how many independent pictures a sample is worth, given the group of each of its pictures.

    This is Kish's effective sample size, which for groups of one size is the number of groups. A sample may lack the
    large groups of the data that it stands for, so the result is also limited to the number of pictures divided by
    `usual_size`: the size of the group that a picture of that data is in, on average.
    """
    sizes = Counter(groups).values()
    if not sizes:
        return 0.0
    pictures = sum(sizes)
    kish_count = pictures**2 / sum(size**2 for size in sizes)
    return min(kish_count, max(1, pictures / usual_size))


def weighted_effective_count(group_numbers: np.ndarray, weights: np.ndarray) -> float:
    """Return Kish's effective sample size for pictures that have weights, given the number of each one's group."""
    if len(weights) == 0:
        return 0.0
    group_weights = np.bincount(group_numbers, weights)
    return float(group_weights.sum() ** 2 / np.square(group_weights).sum())


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's interval for a proportion. The continuity correction keeps it valid for a few groups too."""

    def bound(sign: int) -> float:
        corrected = share + sign / (2 * count)
        if not 0 < corrected < 1:
            return 1.0 if sign > 0 else 0.0
        centre = corrected + Z**2 / (2 * count)
        half_width = Z * (corrected * (1 - corrected) / count + Z**2 / (4 * count**2)) ** 0.5
        return (centre + sign * half_width) / (1 + Z**2 / count)

    return bound(-1), bound(+1)


def best_model_interval(share: float, count: float, rivals: Sequence[float]) -> tuple[float, float]:
    """Return the interval for a model that was picked for scoring above its `rivals` on these same pictures.

    It may really be no better than the rivals that scored within its interval. So the lower bound is computed from the
    mean of their scores and its own.
    """
    low, high = wilson_interval(share, count)
    close_rivals = [rival for rival in rivals if low <= rival < share]
    close_scores = [share, *close_rivals]
    cautious_low, _ = wilson_interval(sum(close_scores) / len(close_scores), count)
    return cautious_low, high


def out_of_fold_interval(share: float, count: float, classes: int) -> tuple[float, float]:
    """Return the interval for a head fitted on all the pictures, given the out-of-fold score of cross-validation.

    Both corrections below fade as the classes get more pictures. Their constants come from simulations, which the
    tests repeat.
    """
    per_class = count / classes

    # The folds' heads share most of their training pictures, so they err together, and their answers count for less.
    reduced_count = count * per_class / (per_class + 6)
    low, high = wilson_interval(share, reduced_count)

    # Each fold's head has learnt from only two thirds of the pictures, so the final head may be better.
    possible_gain = 0.25 * min(share, 1 - share) / (1 + (per_class / 25) ** 2)
    return low, min(1.0, high + possible_gain)


def paired_interval(right: np.ndarray, other: np.ndarray, count: float, pairs: int = 1) -> tuple[float, float]:
    """Return the interval for one model's accuracy minus another's, by Bonett and Price's adjusted Wald method.

    `right` and `other` say which of the same pictures each model got right. Where several `pairs` of models are
    compared, Bonferroni's correction widens the intervals so that they all hold together.
    """

    def adjusted_share(mask: np.ndarray) -> float:
        return (float(mask.mean()) * count + 1) / (count + 2)

    wins = adjusted_share(right & ~other)
    losses = adjusted_share(other & ~right)
    difference = wins - losses
    standard_error = ((wins + losses - difference**2) / (count + 2)) ** 0.5
    half_width = NormalDist().inv_cdf(1 - _TAIL / pairs) * standard_error
    return max(-1, difference - half_width), min(1, difference + half_width)


def is_clear_gain(gains: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether the pictures' mean gain is clearly above 0, by a standard error that is clustered by group."""
    if len(gains) == 0:
        return False
    _, group_numbers = np.unique(groups, return_inverse=True)
    group_residuals = np.bincount(group_numbers, weights=gains - gains.mean())
    if len(group_residuals) < 2:
        return False
    standard_error_of_sum = np.sqrt(np.square(group_residuals).sum())
    return bool(gains.sum() > _CLEAR_GAIN_Z * standard_error_of_sum)
