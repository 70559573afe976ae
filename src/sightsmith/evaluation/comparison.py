"""Several models' answers on the same pictures, set against each other."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from sightsmith.datasets.grouping.components import equal_pairs, families
from sightsmith.model.prediction import Row
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.task import Task


def compare_rows(names: Sequence[str], tables: Sequence[Sequence[Row]], task: Task) -> dict[str, Any]:
    """Each table has the same pictures in the same order. Every run is set against each one before it."""
    rights = [task.row_scores(table) for table in tables]
    pairs = [pair for table in tables for pair in equal_pairs(row["group"] for row in table)]
    groups = families(len(tables[0]), pairs)  # pictures go together if they do for any of the runs
    count = effective_count(str(family[0]) for family in groups for _ in family)
    by_class = defaultdict(list)
    for index, row in enumerate(() if task.numbers else tables[0]):
        by_class[row["label"]].append(index)
    differences = []
    for than, run in combinations(range(len(names)), 2):
        gain, (low, high) = (
            rights[run].astype(float) - rights[than],
            task.paired_interval(rights[run], rights[than], count, math.comb(len(names), 2)),
        )
        classes: list[dict[str, Any]] = [
            {"class": c, "change": int(gain[rows].sum()), "count": len(rows)} for c, rows in sorted(by_class.items())
        ]
        differences.append(
            {
                "run": names[run],
                "than": names[than],
                "difference": float(gain.mean()),
                "interval": [low, high],
                "resolved": low > 0 or high < 0,
                "gained": sorted((c for c in classes if c["change"] > 0), key=lambda c: -c["change"]),
                "lost": sorted((c for c in classes if c["change"] < 0), key=lambda c: c["change"]),
            }
        )
    key = task.compared.key
    runs = [
        {"run": name, key: float(right.mean()), f"{key}_interval": list(task.interval(right, count))}
        for name, right in zip(names, rights, strict=True)
    ]
    return {"count": len(tables[0]), "groups": len(groups), "runs": runs, "differences": differences}
