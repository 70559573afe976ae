"""results.json, from the rows' measurements."""

from collections.abc import Sequence
from statistics import mean, median
from typing import Any

from sightsmith.networks.catalogue import spec_to_values
from sightsmith.studies.arms import Arm
from sightsmith.studies.definition import Study
from sightsmith.studies.verdicts import BY_HEART, judge, reach, still_falling
from sightsmith.support import schema

_BY_SEED = ("top1", "last_top1", "train_top1", "gap", "train_loss", "early_top1")


def row_result(arm: Arm, seeds: Sequence[dict[str, Any]], validated: int, classes: int) -> dict[str, Any]:
    setting, top1 = arm.setting, [seed["top1"] for seed in seeds]
    by_epoch = zip(*(seed["curve"] for seed in seeds), strict=True)
    curve = [[mean(column) for column in zip(*points, strict=True)] for points in by_epoch]
    return {
        "name": arm.row.name,
        "parameters": arm.cost["parameters"] * setting.ensemble,
        "multiply_adds": arm.cost["multiply_adds"] * setting.ensemble * setting.crops,
        **{key: [seed[key] for seed in seeds] for key in _BY_SEED},
        "mean": mean(top1),
        "reach": reach(top1, _grain(validated)),
        "paper_top1": arm.row.paper_top1,
        "latency": median(seed["latency"] for seed in seeds),
        "curve": curve,
        "still_falling": still_falling(curve, classes),
        "network": spec_to_values(arm.training.spec),
        "recipe": schema.plain(arm.training.recipe),
    }


def claim_results(study: Study, rows: Sequence[dict[str, Any]], validated: int) -> list[dict[str, Any]]:
    named, judged = {row["name"]: row for row in rows}, []
    for claim in study.claims:
        ours, theirs = named[claim.row], named[claim.than]
        known = claim.measure == "top1" and None not in (ours["paper_top1"], theirs["paper_top1"])
        papers = round(ours["paper_top1"] - theirs["paper_top1"], 2) if known else None
        falling = ours["still_falling"] or theirs["still_falling"]
        by_heart = min(mean(ours["train_top1"]), mean(theirs["train_top1"])) >= BY_HEART
        found = judge(claim, ours[claim.measure], theirs[claim.measure], _grain(validated), falling, by_heart)
        judged.append(found | {"paper_points": papers})
    return judged


def _grain(validated: int) -> float:
    """One picture, but no less than the tables show."""
    return max(1 / validated, 1e-3)
