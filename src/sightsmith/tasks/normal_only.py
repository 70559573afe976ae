"""A model of normal pictures alone. Its one feature is a picture's novelty, and a limit on that gives the label."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sightsmith.tasks.metrics import Figure, recall_figure
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.single_label import SingleLabel
from sightsmith.tasks.task import ANOMALOUS, Rows, Task


@dataclass(frozen=True)
class NormalOnly(SingleLabel):
    """Its logits are 0 for the normal class, and the novelty for `anomalous`."""

    name = "normal-only"
    scored = ("balanced_accuracy", "top1")
    gives = "a verdict of normal or anomalous"
    calibrated = False
    lacks = ("max_error", "balance", "teacher", "multi_label", "loss")
    others: tuple[str, ...] = field(default=(), compare=False)  # the classes that stood for `anomalous` in training

    def suits(self, several: bool, options: Any) -> Task | None:
        return replace(self, normal=name) if (name := getattr(options, "normal", None)) else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"normal": self.normal, "others": list(self.others)}

    def restored(self, values: Mapping[str, Any]) -> Task:
        return replace(self, normal=str(values["normal"]), others=tuple(values["others"]))

    def ordinary(self, labels: np.ndarray) -> np.ndarray:
        return labels == 0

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
