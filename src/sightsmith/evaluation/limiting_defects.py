"""The defects that set a good-only model's limit under `--catch`.

The held-out defects are used if they are enough. But such a model often has defects only among its test pictures, and
those are then "borrowed": they set the limit, and so no longer test it.
"""

import math
from collections.abc import Sequence
from typing import Any

from sightsmith.evaluation.error_target import RISK
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.intervals import effective_count

_LEAST_USEFUL_PERCENT = 50  # A lower target than this is not worth suggesting.


def defects_in(table: PredictionTable) -> PredictionTable:
    """Return the rows of a table that may set the limit for novelty. Only anomaly detection has any."""
    return table[table.encoder.task.calibrating.anomalous_rows(table.true)]


def joined(held_out: PredictionTable, borrowed: PredictionTable) -> PredictionTable:
    """Return the held-out defects and the borrowed ones as one table."""
    return PredictionTable.concatenate([held_out, borrowed]) if borrowed else held_out


def limiting_share(config: ModelConfig, targets: Calibration) -> float | None:
    """Return the share of the defects that must lie above the limit for novelty, or None if no target asks for one."""
    calibrating = config.task.calibrating
    if not (targets.catch and calibrating.catch_sets_novelty_limit):
        return None
    [share] = calibrating.catch_targets(targets.catch, config.classes).values()
    return share


def are_too_few(config: ModelConfig, targets: Calibration, groups: Sequence[str]) -> bool:
    """Tell whether defects in these groups are too few to set the limit that the targets ask for, if they ask."""
    share = limiting_share(config, targets)
    return share is not None and share ** effective_count(groups) > RISK


def shortage_text(config: ModelConfig, targets: Calibration, groups: Sequence[str]) -> str:
    """Return a sentence, without its end, that says that defects in these groups are too few, and what would do."""
    share = limiting_share(config, targets)
    assert share is not None
    needed = math.ceil(math.log(RISK) / math.log(share))
    problem = f"It takes {needed:,} independent defects to show that {100 * share:g}% are caught"
    fix = "give `calibrate --data` that many beside some good pictures"
    if not groups:
        return f"{problem}, and there are none; {fix}"

    independent = effective_count(groups)
    problem += f", and there are only {len(groups):,}"
    if independent < len(groups):
        problem += f", which count as {math.floor(independent):,} since some are copies or shots of one part"
    shown_percent = math.floor(100 * RISK ** (1 / independent))
    if shown_percent >= _LEAST_USEFUL_PERCENT:
        fix = f"ask for --catch {shown_percent}%, or {fix}"
    return f"{problem}; {fix}"


def borrowing_caveat(count: int) -> str:
    """Return the caveat for a test score of which that many defects have set the limit."""
    return (
        f"The {count:,} defects among the test pictures have set the limit, so they no longer test it; "
        "score new defects to measure the catch."
    )


def mark_borrowed(test_score: dict[str, Any], count: int) -> None:
    """Record in a test score how many of its defects set the limit now. With none, any earlier record is removed."""
    if earlier_count := test_score.pop("set_limit", 0):
        test_score["doubts"] = [doubt for doubt in test_score["doubts"] if doubt != borrowing_caveat(earlier_count)]
    if count:
        test_score["set_limit"] = count
        test_score["doubts"] = [*test_score.get("doubts", ()), borrowing_caveat(count)]
