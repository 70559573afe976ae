"""The statistics of `compare`: paired differences between several models' answers on the same pictures."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sightsmith.datasets.grouping.components import component_ids, pairs_with_equal_keys
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.intervals import effective_count, paired_interval, wilson_interval


class Rate(NamedTuple):
    """The share of some of the pictures with which something goes wrong, such as the defects that slip through."""

    is_counted: np.ndarray  # Whether each picture is one of those that it is a share of.
    faults: list[np.ndarray]  # For each run, whether it goes wrong with each picture.


def compare_tables(
    names: Sequence[str], tables: Sequence[PredictionTable], rates: Mapping[str, Rate] | None = None
) -> dict[str, Any]:
    """Return each run's score and rates, and their differences from those of each run before it.

    Every table has the same pictures in the same order. The intervals of all the differences hold together.
    """
    rates = rates or {}
    scoring = tables[0].encoder.task.scoring
    scores = [table.picture_scores for table in tables]
    groups = _joint_groups(tables)
    count = effective_count(groups)

    key = scoring.compared.key
    runs = []
    for number, name in enumerate(names):
        interval = list(scoring.interval(scores[number], count))
        run_rates = {rate_key: _rate_of_run(rate, number, groups) for rate_key, rate in rates.items()}
        runs.append({"run": name, key: float(scores[number].mean()), f"{key}_interval": interval, "rates": run_rates})

    differences = []
    test_count = math.comb(len(names), 2) * (1 + sum(bool(rate.is_counted.any()) for rate in rates.values()))
    rows_by_class = scoring.rows_by_class(tables[0].true)
    for earlier, later in combinations(range(len(names)), 2):
        gains = scores[later].astype(float) - scores[earlier]
        differences.append(
            {
                "run": names[later],
                "than": names[earlier],
                **_difference(gains, scoring.paired_interval(scores[later], scores[earlier], count, test_count)),
                **_changes_by_class(gains, rows_by_class),
                "rates": {
                    rate_key: _rate_difference(rate, earlier, later, groups, test_count)
                    for rate_key, rate in rates.items()
                },
            }
        )
    return {"count": len(tables[0]), "groups": len(set(groups)), "runs": runs, "differences": differences}


def _joint_groups(tables: Sequence[PredictionTable]) -> np.ndarray:
    """Return each picture's group. Two pictures belong together if they do for any of the runs."""
    links = [pair for table in tables for pair in pairs_with_equal_keys(table.groups)]
    ids = component_ids(len(tables[0]), links)
    return np.array([ids[row] for row in range(len(tables[0]))])


def _rate_of_run(rate: Rate, number: int, groups: np.ndarray) -> dict[str, Any] | None:
    """Return one run's counts and share for a rate, or None if no picture counts for it."""
    faults = rate.faults[number][rate.is_counted]
    if len(faults) == 0:
        return None
    share = float(faults.mean())
    interval = wilson_interval(share, effective_count(groups[rate.is_counted]))
    return {"count": int(faults.sum()), "of": len(faults), "share": share, "interval": list(interval)}


def _rate_difference(
    rate: Rate, earlier: int, later: int, groups: np.ndarray, test_count: int
) -> dict[str, Any] | None:
    """Return the later run's rate less the earlier one's, or None if no picture counts for it."""
    if not rate.is_counted.any():
        return None
    later_faults = rate.faults[later][rate.is_counted]
    earlier_faults = rate.faults[earlier][rate.is_counted]
    interval = paired_interval(later_faults, earlier_faults, effective_count(groups[rate.is_counted]), test_count)
    return _difference(later_faults.astype(float) - earlier_faults, interval)


def _difference(changes: np.ndarray, interval: tuple[float, float]) -> dict[str, Any]:
    """Return the keys that describe the mean of the pictures' changes."""
    low, high = interval
    return {"difference": float(changes.mean()), "interval": [low, high], "resolved": low > 0 or high < 0}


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
