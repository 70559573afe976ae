"""Bringing what earlier releases stored to the present form. Nothing else knows that there were other forms.

Each function takes a file's plain values, of any release, and changes no file. What is damaged is passed on as it is,
for the file's reader to refuse.
"""

from typing import Any

import numpy as np

Values = dict[str, Any]
LEFT_BY_STOPPED_RUNS = ("held-out.safetensors",)  # 0.1 kept a head's predictions there


def model_config(values: Any) -> Any:
    """model.json, which recipe.json, lesson.pt and an exported file hold too."""
    if not isinstance(values, dict):
        return values
    several = values.get("multi_label", False)
    task = ("multi-label" if several else "single-label") if isinstance(several, bool) else None
    return {"taps": None, "patches": 0, "calibration": {}, "task": task} | values


def plan(values: Any) -> Any:
    """recipe.json."""
    if not isinstance(values, dict):
        return values
    values = {
        "base_weights": None,
        "from_run": False,
        "head_blend": None,
        "head_losses": [loss] if (loss := values.get("head_loss")) else None,  # the mean stands for every picture
        "near_copies": 0,
    } | values
    if isinstance(values.get("options"), dict):  # 0.1 and 0.2 skipped videos, and a run keeps its pictures
        values["options"] = {"videos": False} | values["options"]
    if "model" in values:
        values["model"] = model_config(values["model"])
    if values.get("recipe") and not values.get("finished") and (values.get("tune") == "staged" or values.get("refit")):
        # Under --time, 0.1 and 0.2 tuned the last stages first, and ended each phase after 30 epochs at most.
        values |= {"tune": "all", "recipe": values["recipe"] | {"epochs": values["recipe"]["epochs"] or 30}}
    return values


def position(values: Values) -> Values:
    """How far the run in checkpoint.pt has come."""
    values = dict(values)
    if values.pop("stage", "all") == "last":  # no loop can take up its optimiser, so its best model so far stands
        values["done"] = True
    best = values["best"] and {"merit": values["best"]["top1"]} | values["best"]
    return {key: value for key, value in values.items() if key not in ("stopped", "earlier_epochs")} | {
        "best": best,
        "history": history(values["history"]),
    }


def history(rows: list[Values]) -> list[Values]:
    """history.json."""
    return [{"val_score": row["val_top1"]} | row for row in rows]


def metrics(values: Values, tuned: bool) -> Values:
    """metrics.json, whose scores did not say what they were of. `tuned` says whether the run had epochs."""
    if "role" in values or not values:
        return values
    tuned = tuned and values.get("weights") != "head"
    leaks, own = values.get("leaks", {}), "chose" if tuned else "held out"
    task = {"task": "multi-label" if "map" in values else "single-label"}

    def marked(score: Values, role: str, split: str) -> Values:
        table = "held_out.csv" if split == "val" and "held_out" in values else None
        return {"groups": score["count"], "role": role, "table": table, "leaked": leaks.get(split, 0)} | task | score

    found = marked(values, own, "val")
    if whole := values.get("held_out"):
        crossed = "crossed" if whole["count"] > values["count"] and not tuned else own
        found["held_out"] = marked(whole, "calibrated" if "data" in whole else crossed, "val")
    return found | ({"test": marked(values["test"], "test", "test")} if "test" in values else {})


def seen(arrays: Values) -> Values:
    """seen.npz, in which 0.2 and 0.3 kept nothing to know other shots of the pictures by."""
    count = len(arrays["digests"])
    return {
        "crowded": np.zeros(count, bool),
        "least_grades": np.zeros(count, np.uint8),
        "detail_positions": np.empty(0, int),
        "detail_shapes": np.empty((0, 2), int),
        "details": np.empty(0, np.uint8),
    } | arrays


def study(values: Any) -> Any:
    """study.json. A study that 0.1 began goes on with the recipe that was the default then.

    One that 0.1 or 0.2 began goes on ignoring its recipes' `repeats`, as its finished runs did.
    """
    return {"default_recipe": "scratch", "own_repeats": False} | values if isinstance(values, dict) else values
