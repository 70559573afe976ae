"""The statistics of `compare`: paired differences between several models' answers on the same pictures."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from sightsmith.datasets.grouping.components import connected_components, pairs_with_equal_keys
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.intervals import effective_count


def compare_tables(names: Sequence[str], tables: Sequence[PredictionTable]) -> dict[str, Any]:
    """Return each run's score, and its difference from each run before it.

    Every table has the same pictures in the same order.
    """
    scoring = tables[0].encoder.task.scoring
    scores = [table.picture_scores for table in tables]

    # Two pictures belong together if they do for any of the runs.
    links = [pair for table in tables for pair in pairs_with_equal_keys(table.groups)]
    groups = connected_components(len(tables[0]), links)
    count = effective_count(str(number) for number, group in enumerate(groups) for _ in group)

    key = scoring.compared.key
    runs = [
        {"run": name, key: float(run_scores.mean()), f"{key}_interval": list(scoring.interval(run_scores, count))}
        for name, run_scores in zip(names, scores, strict=True)
    ]

    differences = []
    rows_by_class = scoring.rows_by_class(tables[0].true)
    for earlier, later in combinations(range(len(names)), 2):
        gains = scores[later].astype(float) - scores[earlier]
        low, high = scoring.paired_interval(scores[later], scores[earlier], count, math.comb(len(names), 2))
        differences.append(
            {
                "run": names[later],
                "than": names[earlier],
                "difference": float(gains.mean()),
                "interval": [low, high],
                "resolved": low > 0 or high < 0,
                **_changes_by_class(gains, rows_by_class),
            }
        )
    return {"count": len(tables[0]), "groups": len(groups), "runs": runs, "differences": differences}


def _changes_by_class(gains: np.ndarray, rows_by_class: dict[str, list[int]]) -> dict[str, list[dict[str, Any]]]:
    """Return the classes that have `gained` right answers and those that have `lost` some, the largest change first."""
    changes: list[dict[str, Any]] = [
        {"class": name, "change": int(gains[rows].sum()), "count": len(rows)} for name, rows in rows_by_class.items()
    ]
    changes.sort(key=lambda entry: -abs(entry["change"]))
    return {
        "gained": [entry for entry in changes if entry["change"] > 0],
        "lost": [entry for entry in changes if entry["change"] < 0],
    }
