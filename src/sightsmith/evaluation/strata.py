"""`evaluate --by`: the score for each camera, site or batch, and which differ from the rest by more than chance."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.model.prediction import Row
from sightsmith.support.errors import require
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.task import Task

MOST_STRATA = 100
_ROUNDS_EACH = 100  # of shuffling, so that the least chance is below the level for each


def check_strata(strata: set[str], column: str) -> None:
    require(any(strata), f"--by needs a table with values in the column '{column}'; give that as --data.")
    require(
        len(strata) <= MOST_STRATA,
        f"'{column}' has {len(strata):,} different values, and --by takes up to {MOST_STRATA}; name a coarser column.",
    )


def by_stratum(task: Task, rows: Sequence[Row], strata: Sequence[str]) -> list[dict[str, Any]]:
    """`differs` is by a permutation test over groups. With 95% confidence, none is marked by chance."""
    names, numbers = np.unique(strata, return_inverse=True)
    scores, key, found = task.row_scores(rows), task.compared.key, []
    groups = np.unique([row["group"] for row in rows], return_inverse=True)[1]
    chances = _chances(scores.astype(float), numbers, groups, len(names))
    for number, name in enumerate(names.tolist()):
        own, its_rows = numbers == number, [row for row, n in zip(rows, numbers, strict=True) if n == number]
        count = effective_count(row["group"] for row in its_rows)
        better = (scores[own].mean() > scores.mean()) == task.compared.higher_is_better
        recalls = defaultdict(list)
        for row in () if task.numbers else its_rows:
            recalls[row["label"]].append(row["label"] == row["predicted"])
        found.append(
            {
                "value": name,
                "count": len(its_rows),
                "groups": len(set(groups[own])),
                key: float(scores[own].mean()),
                f"{key}_interval": list(task.interval(scores[own], count)),
                "recall": {label: float(np.mean(hits)) for label, hits in sorted(recalls.items())},
                "differs": ("better" if better else "worse") if chances[number] <= 0.05 / len(names) else None,
            }
        )
    return found


def _chances(scores: np.ndarray, strata: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Two-sided, of each stratum's mean lying so far out if the groups were dealt among the strata at random."""
    units, members = np.unique(groups * count + strata, return_inverse=True)
    sums, sizes, homes = np.bincount(members, scores), np.bincount(members), units % count
    random, rounds = np.random.default_rng(0), max(1000, _ROUNDS_EACH * count)

    def means(dealt: np.ndarray) -> np.ndarray:
        return np.bincount(dealt, sums) / np.bincount(dealt, sizes)

    apart = np.stack([means(random.permutation(homes)) for _ in range(rounds)]) - means(homes)
    rounding = 1e-12 * scores.max()
    return 2 * (np.minimum((apart <= rounding).sum(0), (apart >= -rounding).sum(0)) + 1) / (rounds + 1)
