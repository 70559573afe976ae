"""What people are told of a model that gives each picture one label."""

from collections.abc import Mapping
from typing import Any

from sightsmith.tasks.figures import Figure, recall_figure
from sightsmith.tasks.parts.telling import Telling, Words

_UNEVEN_RATIO = 1.2  # Balanced accuracy is shown once the largest class has this many times the smallest's pictures.
_LONG_TAIL_CLASSES = 20  # With more classes than this, the rarest is only one of a long tail.


class SingleLabelTelling(Telling):
    """Tells a score as accuracy, with the figures that accuracy would hide."""

    words = Words(answer_kind="one label", compared_name="top-1", main_metric_name="top-1")

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the accuracy; top-5 too among more than five classes, and balanced accuracy among uneven ones."""
        figures = [Figure("top-1", "accuracy", metrics["top1"], interval=metrics["top1_interval"])]
        if len(metrics["per_class"]) > 5:
            figures.append(Figure("top-5", "top-5", metrics["top5"], "among the five likeliest"))
        supports = _supports(metrics).values()
        if max(supports) > _UNEVEN_RATIO * min(supports):
            name = "balanced accuracy"
            figures.append(Figure(name, name, metrics["balanced_accuracy"], "each class counts alike"))
        return figures

    def leading_figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the recall of the rarest class, if a model that never finds that class would still look good."""
        if len(metrics["per_class"]) > _LONG_TAIL_CLASSES:
            return []
        supports = _supports(metrics)
        rarest = min(supports, key=supports.__getitem__)
        largest = max(supports.values())
        ratio = largest / supports[rarest]
        one_class_dominates = largest >= 0.6 * metrics["count"]
        if ratio > 4 or (ratio > 2 and one_class_dominates):
            return [recall_figure(f"recall of {rarest}", rarest, metrics)]
        return []

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        largest = max(_supports(metrics).values())
        return Figure("baseline", "baseline", largest / metrics["count"], "always the commonest class")


def _supports(metrics: Mapping[str, Any]) -> dict[str, int]:
    """Return the number of scored pictures in each class that has any."""
    return {name: rates["support"] for name, rates in metrics["per_class"].items() if rates["support"]}
