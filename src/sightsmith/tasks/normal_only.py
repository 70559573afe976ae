"""A model of normal pictures alone. Its one feature is a picture's novelty, and a limit on that gives the label."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sightsmith.tasks.metrics import Figure, recall_figure
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.single_label import SingleLabel
from sightsmith.tasks.task import ANOMALOUS, Rows, Task

# On a log scale, an outlier's novelty lies so many deviations above the median, and is so many times the median.
# Either pair of bounds will do: the less it stands out by one measure, the more it must by the other.
_OUTLIER_BOUNDS = ((4.0, 2.0), (8.0, 1.3))
_MOST_OUTLIERS = 0.2  # a larger share of the pictures is taken for another kind of normal one
_FEWEST_TO_JUDGE_BY = 10
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class NormalOnly(SingleLabel):
    """Its logits are 0 for the normal class, and the novelty for `anomalous`."""

    name = "normal-only"
    scored = ("balanced_accuracy", "top1")
    gives = "a verdict of normal or anomalous"
    calibrated = False
    lacks = ("max_error", "balance", "teacher", "multi_label", "loss")
    most_crops = 1  # a part that is cropped or mirrored is unlike the good ones
    others: tuple[str, ...] = field(default=(), compare=False)  # the classes that stood for `anomalous` in training

    def suits(self, several: bool, options: Any) -> Task | None:
        return replace(self, normal=name) if (name := getattr(options, "normal", None)) else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"normal": self.normal, "others": list(self.others)}

    def restored(self, values: Mapping[str, Any]) -> Task:
        return replace(self, normal=str(values["normal"]), others=tuple(values["others"]))

    def ordinary(self, labels: np.ndarray) -> np.ndarray:
        return labels == 0

    def outliers(self, novelties: np.ndarray) -> np.ndarray:
        """Find the defects among pictures that are labelled normal, as those far stranger than all the rest.

        Each of the strangest is set against the pictures below it alone, so that several defects cannot hide one
        another. The bounds are so wide that clean data seldom loses a picture, and `refuse` keeps its rate there.
        """
        logs = np.log(np.maximum(novelties, 1e-6))
        ranked, count = np.sort(logs), len(logs)
        first = max(_FEWEST_TO_JUDGE_BY, math.ceil(2 * count / 3))
        for place in range(first, count):
            if (place - first) % (count // 100 + 1) == 0:  # both hardly move from one to the next
                usual = np.median(ranked[:place])
                deviation = _MAD_TO_DEVIATION * np.median(np.abs(ranked[:place] - usual))
            cautious = deviation * math.sqrt(1 + 8 / place)  # the deviation of few pictures is itself uncertain
            margin = min(max(deviations * cautious, math.log(ratio)) for deviations, ratio in _OUTLIER_BOUNDS)
            if ranked[place] > usual + margin:
                is_another_kind = count - place > _MOST_OUTLIERS * count
                return np.zeros(count, bool) if is_another_kind else logs >= ranked[place]
        return np.zeros(count, bool)

    def temperature(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """So that a picture one deviation over the limit gets 88%. That is a scale, and no calibration."""
        return max(float(logits[self.ordinary(labels), 1].std()) / 2, 1e-3)

    def lead(self, operate: Operate, logits: Any) -> Any:
        return None

    def neutral(self, weight: np.ndarray) -> np.ndarray:
        return -np.ones_like(weight[0])  # whatever the label, the heat is where the picture is strange

    def of_rows(self, rows: Rows) -> dict[str, Any]:
        scores, odd = np.array([row["novelty"] for row in rows]), np.array([row["label"] == ANOMALOUS for row in rows])
        usual = np.sort(scores[~odd])
        below = np.searchsorted(usual, scores[odd], "left") + np.searchsorted(usual, scores[odd], "right")
        return {"auroc": float(below.mean() / (2 * len(usual))) if 0 < odd.sum() < len(odd) else None}

    def caption(self, row: Mapping[str, Any]) -> str:
        return f"Called {row['predicted']}, with a novelty of {row['novelty']:.3f}; labelled {row['label']}"

    def leading(self, metrics: Mapping[str, Any]) -> list[Figure]:
        return []

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        (name, good), (_, odd) = metrics["per_class"].items()
        ranked = metrics.get("auroc") is not None
        figures = [Figure("AUROC", "AUROC", metrics["auroc"], "whatever the limit", pattern="{:.3f}")] if ranked else []
        figures += [recall_figure(f"{ANOMALOUS} caught", ANOMALOUS, metrics)] if odd["support"] else []
        return figures + ([recall_figure(f"{name} passed", name, metrics)] if good["support"] else [])

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        pattern = "{:.1%}" if metrics.get("auroc") is None else "{:.3f}"
        return Figure("baseline", "by guessing", 0.5, "without looking at the picture", pattern=pattern)
