"""The statistics that give a study's claim its verdict.

Two rows are compared seed by seed, since one seed gives both the same pictures in the same order. The mean of those
differences has a 95% interval, by Student's t. A claim agrees if the whole interval lies in the range that it predicts,
and disagrees if none of it does. Otherwise it is not resolved.
"""

import math
from collections.abc import Sequence
from statistics import mean, variance
from typing import Any

import numpy as np

from sightsmith.studies.definition import MAX_SEEDS, Claim

AGREES = "agrees"
DISAGREES = "disagrees"
UNRESOLVED = "not resolved at this scale"
UNDER_TRAINED = "under-trained"

LATE_FALL_SHARE = 0.1  # The loss is still falling fast if more than this share of its fall is in the run's last third.
MEMORISED_ACCURACY = 0.995  # From this training accuracy on, a network has more capacity than its pictures need.
_USUAL_DISAGREEMENT = 0.2  # the usual share of pictures that only one of two small networks gets right


def interval_half_width(values: Sequence[float], min_deviation: float = 0.0) -> float | None:
    """Return half the width of the 95% interval of the values' mean, or None for a single value.

    The standard deviation is taken to be at least `min_deviation`, since seeds that happen to tie are not certain.
    """
    if len(values) < 2:
        return None
    assumed_variance = max(variance(values), min_deviation**2)
    return _t_quantile(len(values) - 1) * math.sqrt(assumed_variance / len(values))


def smallest_resolvable_effect(picture_count: int, seed_count: int) -> float | None:
    """Estimate the smallest difference in accuracy that a study can resolve, before anything is measured.

    Return None for a single seed, which resolves nothing.
    """
    if seed_count < 2:
        return None
    # Each picture on which two networks disagree moves their difference in accuracy up or down by chance.
    variance_of_difference = _USUAL_DISAGREEMENT / picture_count
    return min(1.0, _t_quantile(seed_count - 1) * math.sqrt(variance_of_difference / seed_count))


def is_loss_still_falling(curve: Sequence[Sequence[float]], class_count: int) -> bool:
    """Return whether the training loss is still falling fast at the end of a run.

    `curve` has the point [step, top-1, training loss] for each epoch. Fewer than three cannot show that it has settled.
    """
    if len(curve) < 3:
        return True
    steps, _, losses = np.array(curve, float).T
    # Training starts at the loss of a guess, log(classes), or higher where auxiliary heads add their losses to it.
    initial_loss = max(math.log(class_count), losses[0])
    whole_fall = initial_loss - losses[-1]
    late_fall = np.interp(steps[-1] * 2 / 3, steps, losses) - losses[-1]
    return bool(late_fall > LATE_FALL_SHARE * whole_fall)


def judge_claim(
    claim: Claim,
    row_values: Sequence[float],
    baseline_values: Sequence[float],
    min_deviation: float,
    still_falling: bool = False,
    memorised: bool = False,
) -> dict[str, Any]:
    """Return the claim's fields with its verdict, as results.json holds them. "reach" is the interval's half-width.

    The values are those of the claim's measure under each seed. `still_falling` says that either row's loss is still
    falling fast, and `memorised` that both rows have learnt their training pictures by heart.
    """
    differences = [value - baseline for value, baseline in zip(row_values, baseline_values, strict=False)]
    difference = mean(differences)
    half_width = interval_half_width(differences, min_deviation)

    needs_pictures = False
    seeds_needed = None
    if still_falling and claim.measure in ("train_loss", "gap"):
        verdict = UNDER_TRAINED
    elif memorised and claim.measure == "train_loss":
        # Both networks fit their pictures, so the loss that remains says nothing about their capacity.
        verdict = UNRESOLVED
        needs_pictures = True
    elif half_width is None:
        verdict = UNRESOLVED
    else:
        verdict = _verdict(claim, difference, half_width)
        if verdict == UNRESOLVED:
            seeds_needed = _seeds_needed(claim, difference, half_width, len(differences))

    return vars(claim) | {
        "difference": difference,
        "reach": half_width,
        "verdict": verdict,
        "seeds_needed": seeds_needed,
        "needs_pictures": needs_pictures,
    }


def _verdict(claim: Claim, difference: float, half_width: float) -> str:
    """Return the verdict on a claim whose rows differ by `difference` ± `half_width`."""
    claimed_ranges = {
        "above": (0, math.inf),
        "below": (-math.inf, 0),
        "level": (-claim.margin, claim.margin),
        "not-below": (-claim.margin, math.inf),
    }
    claimed_low, claimed_high = claimed_ranges[claim.relation]
    low = difference - half_width
    high = difference + half_width

    if claimed_low < low and high < claimed_high:
        return AGREES
    if high < claimed_low or claimed_high < low:
        return DISAGREES
    return UNRESOLVED


def _seeds_needed(claim: Claim, difference: float, half_width: float, seed_count: int) -> int | None:
    """Return how many seeds a new study needs to resolve a claim, if the difference and its spread stay as they are.

    Return None if even `MAX_SEEDS` would not.
    """
    deviation = half_width * math.sqrt(seed_count) / _t_quantile(seed_count - 1)
    for count in range(seed_count + 1, MAX_SEEDS + 1):
        narrower_half_width = _t_quantile(count - 1) * deviation / count**0.5
        if _verdict(claim, difference, narrower_half_width) != UNRESOLVED:
            return count
    return None


def _t_quantile(degrees_of_freedom: int) -> float:
    """Return the number of standard errors in half of a 95% interval, by Student's t."""
    from scipy.stats import t  # This is slow to import.

    return float(t.ppf(0.975, degrees_of_freedom))
