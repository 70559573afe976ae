"""`evaluate --by`: the score for each camera, site or batch, and which differ from the rest by more than chance.

A stratum is the set of pictures that share a value in the column that `--by` names.
"""

from typing import Any

import numpy as np

from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.errors import require
from sightsmith.support.intervals import effective_count

MAX_STRATA = 100
_SIGNIFICANCE = 0.05  # This is for all the strata together, so each is tested at its share of it (Bonferroni).
_MIN_PERMUTATIONS = 1000
_PERMUTATIONS_PER_STRATUM = 100  # With this many, the least possible p-value is below each stratum's level.


def check_strata(strata: set[str], column: str) -> None:
    """Refuse a column that is empty, or that has too many different values."""
    require(any(strata), f"--by needs a table with values in the column '{column}'; give that as --data.")
    require(
        len(strata) <= MAX_STRATA,
        f"'{column}' has {len(strata):,} different values, and --by takes up to {MAX_STRATA}; name a coarser column.",
    )


def score_strata(table: PredictionTable) -> list[dict[str, Any]]:
    """Return each stratum's score, and whether it `differs` from the rest by a permutation test over the groups."""
    assert table.examples is not None
    scoring = table.encoder.task.scoring
    metric = scoring.compared
    names, strata = np.unique([example.stratum for example in table.examples], return_inverse=True)
    _, groups = np.unique(table.groups, return_inverse=True)
    all_scores = table.picture_scores
    p_values = _permutation_p_values(all_scores.astype(float), strata, groups, len(names))

    results = []
    for number, name in enumerate(names.tolist()):
        part = table[strata == number]
        scores = part.picture_scores
        differs = None
        if p_values[number] <= _SIGNIFICANCE / len(names):
            is_higher = scores.mean() > all_scores.mean()
            differs = "better" if is_higher == metric.higher_is_better else "worse"
        results.append(
            {
                "value": name,
                "count": len(part),
                "groups": len(set(part.groups)),
                metric.key: float(scores.mean()),
                f"{metric.key}_interval": list(scoring.interval(scores, effective_count(part.groups))),
                "recall": {
                    label: float(scores[rows].mean()) for label, rows in scoring.rows_by_class(part.true).items()
                },
                "differs": differs,
            }
        )
    return results


def _permutation_p_values(scores: np.ndarray, strata: np.ndarray, groups: np.ndarray, stratum_count: int) -> np.ndarray:
    """Return each stratum's two-sided p-value: how often a random deal of the groups gives it so extreme a mean.

    What is dealt is a block: the pictures of one group that lie in one stratum.
    """
    block_keys, blocks = np.unique(groups * stratum_count + strata, return_inverse=True)
    block_strata = block_keys % stratum_count
    block_sums = np.bincount(blocks, scores)
    block_sizes = np.bincount(blocks)

    def stratum_means(deal: np.ndarray) -> np.ndarray:
        return np.bincount(deal, block_sums) / np.bincount(deal, block_sizes)

    random = np.random.default_rng(0)
    permutations = max(_MIN_PERMUTATIONS, _PERMUTATIONS_PER_STRATUM * stratum_count)
    random_means = np.stack([stratum_means(random.permutation(block_strata)) for _ in range(permutations)])
    differences = random_means - stratum_means(block_strata)
    rounding = 1e-12 * scores.max()
    as_low = (differences <= rounding).sum(0)
    as_high = (differences >= -rounding).sum(0)
    return 2 * (np.minimum(as_low, as_high) + 1) / (permutations + 1)
