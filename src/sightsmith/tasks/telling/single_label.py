"""What people are told of a model that gives each picture one label."""

import math
from collections.abc import Mapping
from typing import Any

from sightsmith.tasks.figures import Figure, recall_figure
from sightsmith.tasks.line import Line, line_by_labels, names_good_parts, names_ordinary_pictures
from sightsmith.tasks.parts.telling import Telling, Words, measured_entries

_UNEVEN_RATIO = 1.2  # Balanced accuracy is shown once the largest class has this many times the smallest's pictures.
_LONG_TAIL_CLASSES = 20  # With more classes than this, the rarest is only one of a long tail.
_DOMINANT_SHARE = 0.6
_CLEAR_GAP = 0.05


class SingleLabelTelling(Telling):
    """Tells a score as accuracy, with the figures that accuracy would hide."""

    words = Words(answer_kind="one label", compared_name="accuracy", main_metric_name="accuracy")

    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the accuracy; top-5 too among more than five classes, and balanced accuracy among uneven ones."""
        figures = [Figure("accuracy", "accuracy", metrics["top1"], interval=metrics.get("top1_interval"))]
        if len(metrics["per_class"]) > 5:
            figures.append(Figure("top-5", "top-5", metrics["top5"], "among the five likeliest"))
        supports = _supports(metrics).values()
        if max(supports) > _UNEVEN_RATIO * min(supports):
            name = "balanced accuracy"
            figures.append(Figure(name, name, metrics["balanced_accuracy"], "each class counts alike"))
        return figures

    def leading_figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the figures of the line, and the recall of a rare class if those do not give it already."""
        figures = super().leading_figures(metrics)
        rare = _rare_class(metrics)
        if rare is None:
            return figures
        line = self.line(metrics)
        if line and (rare,) in (tuple(line.defect_classes), tuple(line.good_classes)):
            return figures
        return [*figures, recall_figure(f"recall of {rare}", rare, metrics)]

    def line(self, metrics: Mapping[str, Any]) -> Line | None:
        """Return the line that the targets define, or else the one that the classes' names or sizes suggest."""
        if line := super().line(metrics):
            return line
        defects = _likely_defects(metrics)
        if not defects:
            return None
        for entry in measured_entries(metrics):
            if entry["classes"] == defects:
                return Line.from_entry(entry, metrics["per_class"])
        return line_by_labels(metrics, defects)

    def may_be_guessing(self, metrics: Mapping[str, Any]) -> bool:
        """Judge by the classes' mean recall too, since among uneven classes a useful model can lose on accuracy.

        Any guess has a mean recall of one in as many as there are classes. One class alone can show nothing.
        """
        recalls = [recall_figure(name, name, metrics) for name in _supports(metrics)]
        if len(recalls) == 1:
            return False
        margins = [recall.value - recall.interval[0] for recall in recalls if recall.interval]
        least_total = sum(recall.value for recall in recalls) - math.hypot(*margins)
        return least_total <= 1 and super().may_be_guessing(metrics)

    def is_carried_by_large_classes(self, metrics: Mapping[str, Any]) -> bool:
        return metrics["balanced_accuracy"] < metrics["top1"] - _CLEAR_GAP

    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        largest = max(_supports(metrics).values())
        return Figure("baseline", "baseline", largest / metrics["count"], "always the commonest class")


def _rare_class(metrics: Mapping[str, Any]) -> str | None:
    """Return the rarest class, if a model that never finds it would still look good."""
    if len(metrics["per_class"]) > _LONG_TAIL_CLASSES:
        return None
    supports = _supports(metrics)
    rarest = min(supports, key=supports.__getitem__)
    ratio = max(supports.values()) / supports[rarest]
    return rarest if ratio > 4 or (ratio > 2 and _dominant_class(metrics)) else None


def _dominant_class(metrics: Mapping[str, Any]) -> str | None:
    """Return the class that has well over half of the pictures, if there is one."""
    supports = _supports(metrics)
    commonest = max(supports, key=supports.__getitem__)
    return commonest if supports[commonest] >= _DOMINANT_SHARE * metrics["count"] else None


def _likely_defects(metrics: Mapping[str, Any]) -> list[str]:
    """Return the classes that must not be missed, as far as names and sizes show it where no target does.

    They are all but the good class, which is known by its name, or among uneven classes by its size. Without such a
    class, a rare one stands against the rest.
    """
    classes = list(metrics["per_class"])
    rare = _rare_class(metrics)
    is_good = names_ordinary_pictures if rare else names_good_parts
    named = list(filter(is_good, classes))
    if len(named) == 1:
        return [name for name in classes if name not in named]
    if rare is None:
        return []
    if dominant := _dominant_class(metrics):
        return [name for name in classes if name != dominant]
    return [rare]


def _supports(metrics: Mapping[str, Any]) -> dict[str, int]:
    """Return the number of scored pictures in each class that has any."""
    return {name: rates["support"] for name, rates in metrics["per_class"].items() if rates["support"]}
