"""A model's calibration: the temperature, thresholds and limits that held-out pictures have set.

`evaluation/calibration.py` fits these numbers, and `evaluation/targets.py` sets the limits for review.
"""

import math
from dataclasses import dataclass

import numpy as np

from sightsmith.model.options import REFUSE_CHECK, TARGET_CHECK, ClassShares
from sightsmith.support.errors import require

REFUSED_SHARE = 0.05  # The default of --refuse.
_UNREACHABLE = 3.0  # No novelty and no probability reaches this limit.


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The numbers that turn a network's logits and novelty into an answer. model.json stores them by these names."""

    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None  # The task's decision takes these, if it takes any.

    # The novelty of the ordinary held-out pictures, from which a limit can be set for any value of `refuse`.
    novelty_percentiles: tuple[float, ...] = ()  # The 101 percentiles from 0 to 100.
    novelty_tail: tuple[float, ...] = ()  # The greatest novelties, falling, for shares finer than a percentile.
    novelty_lead: tuple[float, float] = (0.0, 0.0)  # The logit margin's weight in the novelty, and the largest margin.
    pictures: int = 0  # The number of those held-out pictures.
    independent: float = 0.0  # The number of independent pictures that they are worth, or 0 if that is not known.

    # The user's targets, each followed by the limit that keeps it.
    refuse: float = REFUSED_SHARE  # The share of ordinary pictures to call unknown.
    max_error: float | None = None  # The greatest share of errors among the answers that need no review.
    review_threshold: float | None = None  # The least confidence of those answers, or None if none can be promised.
    catch: ClassShares = ()  # The share of a class or a pool that must get its label or go to a person.
    watch: tuple[float, ...] = ()  # For each class, the probability from which any other answer needs review.
    pool_limits: tuple[float, ...] = ()  # The same for each pool of several classes, on the sum of their probabilities.
    score_limit: float | None = None  # The limit for novelty, where `catch` has set it in place of `refuse`.
    expect: ClassShares = ()  # The classes' shares in use.
    offsets: tuple[float, ...] = ()  # These are added to the scaled logits, to adjust them to those shares.

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "'temperature' must be above 0.")
        require(REFUSE_CHECK.accepts(self.refuse), f"'refuse' {REFUSE_CHECK.requirement}.")
        require(
            self.max_error is None or TARGET_CHECK.accepts(self.max_error), f"'max_error' {TARGET_CHECK.requirement}."
        )

    @property
    def review_limit(self) -> float | None:
        """The confidence below which an answer needs review, or None if no answer is ever marked for review."""
        if self.max_error:
            return _UNREACHABLE if self.review_threshold is None else self.review_threshold
        if self.catch:
            return self.review_threshold or 0.0
        return None

    @property
    def novelty_limit(self) -> float | None:
        """The novelty above which a picture is unknown, or None if the model has not been calibrated."""
        if not self.novelty_percentiles:
            return None
        if self.score_limit is not None:
            return self.score_limit
        if not self.refuse:
            return _UNREACHABLE
        return self._novelty_quantile()

    def _novelty_quantile(self) -> float:
        """Return the novelty that the share `refuse` of new ordinary pictures will exceed."""
        # A new picture exceeds the greatest of n with a probability of 1/(n+1), the second with 2/(n+1), and so on.
        rank = self.refuse * (self.pictures + 1)
        tail = np.array(self.novelty_tail)
        if rank > len(tail) or len(tail) < 2:
            shares = np.linspace(0, 1, len(self.novelty_percentiles))
            return float(np.interp(1 - self.refuse, shares, self.novelty_percentiles))
        if rank >= 1:
            return float(np.interp(rank, np.arange(1, len(tail) + 1), tail))

        # The limit lies beyond every held-out picture, where the tail is taken to fall exponentially. Most tails fall
        # faster, and then fewer pictures are refused.
        total_excess = (tail[:-1] - tail[-1]).sum()
        factor = (len(tail) / rank) ** (1 / (len(tail) - 1)) - 1
        return float(max(tail[0], tail[-1] + total_excess * factor))

    @property
    def refusal_caveat(self) -> str:
        """A sentence that says that the held-out pictures are too few to show the share `refuse`, if they are."""
        refuse_sets_limit = self.refuse > 0 and self.score_limit is None
        too_few = self.independent > 0 and self.refuse * (self.independent + 1) < 1
        if not (refuse_sets_limit and too_few):
            return ""
        return (
            f"{self.independent:.0f} independent held-out pictures cannot show that {100 * self.refuse:g}% of ordinary "
            f"ones are called unknown, so the limit is cautious; {math.ceil(1 / self.refuse - 1):,} would show it."
        )
