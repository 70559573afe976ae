"""Bringing what earlier releases stored to the present form. No other module knows that there were other forms.

Each function takes the plain values of a file, from any release, and returns them as this release would have stored
them. It changes no file. Damaged values are passed on as they are, for the file's reader to refuse.

Most migrations only add missing keys, as `defaults | values`, in which whatever was stored wins.
"""

from typing import Any

import numpy as np

_Values = dict[str, Any]

# Release 0.1 kept a head's predictions in this file while it trained. It is removed when such a run is finished.
OBSOLETE_FILES = ("held-out.safetensors",)
_OLD_EPOCHS_PER_PHASE = 30  # Under --time, releases 0.1 and 0.2 ended each phase after this many epochs at most.


def migrate_model_config(values: Any) -> Any:
    """Migrate a model's config, which is model.json. recipe.json, lesson.pt and an exported file each hold one too."""
    if not isinstance(values, dict):
        return values

    # Before a task had a name, this flag told the only two apart.
    multi_label = values.get("multi_label", False)
    task = None  # This stays if the flag is damaged.
    if isinstance(multi_label, bool):
        task = "multi-label" if multi_label else "single-label"
    return {"taps": None, "patches": 0, "calibration": {}, "task": task} | values


def migrate_plan(values: Any) -> Any:
    """Migrate a run's plan, which is recipe.json."""
    if not isinstance(values, dict):
        return values

    # Only the head's mean loss used to be stored. It is broadcast in place of the loss on each validation picture.
    mean_head_loss = values.get("head_loss")
    defaults: _Values = {
        "base_weights": None,
        "from_run": False,
        "head_blend": None,
        "head_losses": [mean_head_loss] if mean_head_loss else None,
        "near_copies": 0,
        "held_back": [],
    }
    plan = defaults | values

    if isinstance(plan.get("options"), dict):
        # Releases 0.1 and 0.2 skipped videos, and a resumed run must find the pictures that it began with.
        plan["options"] = {"videos": False} | plan["options"]
    if "model" in plan:
        plan["model"] = migrate_model_config(plan["model"])

    # Under --time, releases 0.1 and 0.2 trained in phases, and tuned the network's last stages first. A run that was
    # stopped during those goes on as one phase that tunes the whole network.
    has_phases = plan.get("tune") == "staged" or plan.get("refit")
    if has_phases and plan.get("recipe") and not plan.get("finished"):
        epochs = plan["recipe"]["epochs"] or _OLD_EPOCHS_PER_PHASE
        plan["tune"] = "all"
        plan["recipe"] = plan["recipe"] | {"epochs": epochs}
    return plan


def migrate_checkpoint_position(values: _Values) -> _Values:
    """Migrate the part of checkpoint.pt that says how far training has come."""
    migrated = {key: value for key, value in values.items() if key not in ("stage", "stopped", "earlier_epochs")}
    if values.get("stage") == "last":
        # The run was tuning only its last stages. Today's loop cannot take up that optimiser, so the run ends with its
        # best model so far.
        migrated["done"] = True
    if best := values["best"]:
        # "merit" is the key of the selection metric, which used always to be top-1 accuracy.
        migrated["best"] = {"merit": best["top1"]} | best
    migrated["history"] = migrate_history(values["history"])
    return migrated


def migrate_history(rows: list[_Values]) -> list[_Values]:
    """Migrate the rows of history.json, in which the validation score used always to be top-1 accuracy."""
    return [{"val_score": row["val_top1"]} | row for row in rows]


def migrate_metrics(metrics: _Values, has_epochs: bool) -> _Values:
    """Migrate metrics.json, whose scores used not to say which pictures they were of.

    Its top level is the validation score, and the held-out and test scores are nested in that. `has_epochs` says
    whether the run's history has any rows.
    """
    if "role" in metrics:
        return metrics
    is_fine_tuned = has_epochs and metrics.get("weights") != "head"
    validation_role = "chose" if is_fine_tuned else "held out"  # `evaluation/score.py` explains the roles.
    migrated = _migrate_score(metrics, validation_role, "val", metrics)

    if held_out := metrics.get("held_out"):
        if "data" in held_out:  # These are the pictures of `calibrate --data`.
            role = "calibrated"
        elif held_out["count"] > metrics["count"] and not is_fine_tuned:  # The rest are out-of-fold predictions.
            role = "crossed"
        else:
            role = validation_role
        migrated["held_out"] = _migrate_score(held_out, role, "val", metrics)
    if "test" in metrics:
        migrated["test"] = _migrate_score(metrics["test"], "test", "test", metrics)
    return migrated


def _migrate_score(score: _Values, role: str, split: str, metrics: _Values) -> _Values:
    """Return one of the scores in `metrics` with the keys that describe its pictures."""
    defaults = {
        "groups": score["count"],
        "role": role,
        "table": "held_out.csv" if split == "val" and "held_out" in metrics else None,
        "leaked": metrics.get("leaks", {}).get(split, 0),
        "task": "multi-label" if "map" in metrics else "single-label",
    }
    return defaults | score


def migrate_seen_pictures(arrays: _Values) -> _Values:
    """Migrate the arrays of seen.npz. Releases 0.2 and 0.3 stored nothing by which to recognise other shots.

    Until pictures had regions, every signature was of a whole one.
    """
    count = len(arrays["digests"])
    defaults = {
        "crowded": np.zeros(count, bool),
        "least_grades": np.zeros(count, np.uint8),
        "regions": np.full(count, ""),
        "detail_positions": np.empty(0, int),
        "detail_shapes": np.empty((0, 2), int),
        "details": np.empty(0, np.uint8),
    }
    return defaults | arrays


def migrate_study(values: Any) -> Any:
    """Migrate study.json, so that the rest of a study's runs are trained as its finished ones were.

    A study that release 0.1 began keeps the recipe that was the default then. One that 0.1 or 0.2 began goes on
    ignoring its recipes' `repeats`.
    """
    if not isinstance(values, dict):
        return values
    return {"default_recipe": "scratch", "own_repeats": False} | values
