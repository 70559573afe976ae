"""The scores that an exported file carries, so that a server can say how good its model is. They name no picture."""

from collections.abc import Mapping
from typing import Any

from sightsmith.model.zero_shot import ZERO_SHOT_KEY, public_record

_NESTED_SCORES = ("held_out", "test")
# Beside its numbers, a score keeps only these keys, since any other may hold a path.
_PATHLESS_KEYS = ("task", "role", "weights", "unit", "quantity", "doubts", "per_class", "independent", "review", "line")


def shareable_scores(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores in a run's metrics.json, in the same form but without anything that names a file."""
    kept = {key: value for key, value in metrics.items() if key in _PATHLESS_KEYS or _is_numeric(value)}
    if "data" in metrics:  # This key tells the score of `calibrate --data` from the run's own.
        kept["data"] = "other pictures"
    if ZERO_SHOT_KEY in metrics:
        kept[ZERO_SHOT_KEY] = public_record(metrics)
    return kept | {name: shareable_scores(metrics[name]) for name in _NESTED_SCORES if name in metrics}


def _is_numeric(value: object) -> bool:
    """Tell whether a value is a number, an interval or null."""
    if isinstance(value, list):
        return all(isinstance(entry, int | float) for entry in value)
    return value is None or isinstance(value, int | float)
