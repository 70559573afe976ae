"""A score, together with what its pictures were to the model and the caveats that follow from that.

The terminal, the report, the model card and the JSON all show this one object.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sightsmith.evaluation.promises import has_set_limits, outcome_text
from sightsmith.support.console import print_table, printable
from sightsmith.tasks import task_of_result
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.line import Line
from sightsmith.tasks.task import Task

_MAX_CLASS_ROWS = 50

# A score's `role` says what its pictures were to the model. The role "crossed" is for out-of-fold predictions. One
# more, "met", is for pictures that overlap with the model's own, and its sentences are made from their counts.
_ROLE_NOTES = {
    "test": "These test pictures did not train or choose the model, so the score is independent.",
    "new": "None of these files trained or chose the model, so the score is independent.",
    "held out": "These validation pictures were held out, and did not choose the model. "
    "They did help to calibrate it, so the calibration looks a little better here than it will elsewhere.",
    "crossed": "Each picture was scored by a version of the model that had not learnt it, nor any copy or other shot "
    "of it that was found. The same answers set the final model's confidence and limits, so those look a little "
    "better here than they will elsewhere.",
    "calibrated": "These pictures did not train the model. They calibrated it, so the calibration looks a little "
    "better here than it will elsewhere.",
    "chose": "These validation pictures also chose the model among its epochs and calibrated it, "
    "so the score is a little optimistic.",
    "unknown": "There is no record of which pictures made this model. If these did, the score is optimistic.",
}
_OPTIMISTIC_ROLES = ("chose", "unknown")


@dataclass(frozen=True)
class Score:
    """A view of a score's JSON, in which the caveats stand under the key "doubts"."""

    values: dict[str, Any]

    @classmethod
    def of(
        cls,
        metrics: dict[str, Any],
        task: Task,
        role: str,
        table: str | None = None,
        leaked: int = 0,
        caveats: Sequence[str] = (),
    ) -> "Score":
        """Return the score with these metrics.

        `table` names the file of its predictions. `leaked` counts the pictures that belong with one that made the
        model. `caveats` are those about the data, and those about independence are added here.
        """
        values = metrics | {"task": task.name, "role": role, "table": table, "leaked": leaked, "doubts": list(caveats)}
        values |= task.unit_keys()
        values["doubts"] = cls(values).caveats
        return cls(values)

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @property
    def task(self) -> Task:
        return task_of_result(self.values)

    @property
    def figures(self) -> list[Figure]:
        """All the figures that are shown, in order."""
        telling = self.task.telling
        return telling.leading_figures(self.values) + telling.figures(self.values)

    @property
    def main(self) -> Figure | None:
        """The main figure, which the baseline is set against. It is None if these pictures cannot give it."""
        return next(iter(self.task.telling.figures(self.values)), None)

    @property
    def verdict(self) -> str:
        """The sentences that go before the figures, if there are any."""
        return self.task.telling.verdict(self.values)

    @property
    def line(self) -> Line | None:
        """What slips through and what is stopped, or None for a model that inspects for nothing."""
        return self.task.telling.line(self.values)

    @property
    def baseline(self) -> Figure:
        """The main figure of a model that ignores the picture."""
        return self.task.telling.baseline(self.values)

    @property
    def calibration_error(self) -> float | None:
        return self.task.scoring.calibration_error(self.values)

    @property
    def pictures(self) -> str:
        """A phrase such as "120 pictures in 40 groups"."""
        if self.values.get("per_group"):
            return f"{self['count']:,} groups of {self['frames']:,} pictures and frames"
        if self["groups"] < self["count"]:
            return f"{self['count']:,} pictures in {self['groups']:,} groups"
        return f"{self['count']:,} pictures"

    @property
    def counted(self) -> str:
        """What the score's counts are of."""
        return "groups" if self.values.get("per_group") else "pictures"

    @property
    def strata_header(self) -> tuple[str, ...]:
        """The header of the table for `--by`."""
        return (
            self["by_column"],
            self.counted,
            self.task.telling.words.compared_name,
            "95% interval",
            "against the rest",
        )

    @property
    def strata_rows(self) -> list[tuple[str, ...]]:
        """The rows of the table for `--by`. There are none without that flag."""
        metric = self.task.scoring.compared
        return [
            (
                stratum["value"] or "(empty)",
                f"{stratum['count']:,}",
                metric.pattern.format(stratum[metric.key]),
                " to ".join(map(metric.pattern.format, stratum[f"{metric.key}_interval"])),
                stratum["differs"] or "within chance",
            )
            for stratum in self.values.get("by", ())
        ]

    @property
    def caveats(self) -> list[str]:
        """The reasons why the figures may mislead. Any caveat about independence comes first."""
        caveats = [self.independence_caveat, *self.values.get("doubts", ())]
        return list(dict.fromkeys(filter(None, caveats)))

    @property
    def trust_note(self) -> str:
        """The caveats as one text, or else the reason why there are none."""
        return " ".join(self.caveats) or _ROLE_NOTES[self["role"]]

    @property
    def independence_caveat(self) -> str:
        """Why these pictures are not independent of the model, or nothing if they are."""
        if leaked := self["leaked"]:
            return (
                f"{leaked:,} of these pictures have copies or other shots among those that made the model or its "
                f"starting weights, so the score is optimistic, by up to {100 * leaked / self['count']:.1f} points."
            )
        if self["role"] == "met":
            return _overlap_caveat(self["met"])
        return _ROLE_NOTES[self["role"]] if self["role"] in _OPTIMISTIC_ROLES else ""

    def show(self, heading: str, classes: bool = True) -> None:
        """Print the score with its caveats, what was left out and what needs review, and perhaps each class's row."""
        figures = f"{', '.join(map(str, self.figures))} on {self.pictures}"
        if self.verdict:
            print(printable(f"{heading}: {self.verdict}"))
            print(printable(f"  {figures}"))
            if self.values.get("per_group"):
                print("  Each group counts as one picture or part.")
        else:
            print(printable(f"{heading}: {figures}"))
        # `evaluate` has already given the caveat about overlap as a warning.
        unsaid = self.caveats[1:] if self["role"] == "met" else self.caveats
        for caveat in unsaid:
            print(f"  {caveat}")
        self._show_left_out()
        review = self.values.get("review")
        if review and not has_set_limits(review):
            print(outcome_text(review))
        if self.line and self.line.is_of_parts:
            print("`sightsmith explain` shows where in a picture the defect is.")
        if classes:
            self._show_classes()
        if self.strata_rows:
            print()
            print_table(self.strata_header, self.strata_rows, "<>>><")

    def _show_left_out(self) -> None:
        """Print the numbers of pictures that were not scored, if there are any."""
        counts = {
            "unreadable": len(self["skipped"]),
            "excluded": self.values.get("excluded", 0),
            "of unknown classes": sum(self["unknown_classes"].values()),
        }
        if any(counts.values()):
            print("Left out: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count))

    def _show_classes(self) -> None:
        """Print a row for each class, or for the weakest if there are many."""
        classes = list(self["per_class"].items())
        if not classes:
            return
        if len(classes) > _MAX_CLASS_ROWS:
            print(f"The weakest of {len(classes):,} classes; the JSON has them all.")
            classes.sort(key=lambda item: (not item[1]["support"], item[1]["f1"]))
        rows = [(name, *_rate_cells(rates), rates["support"]) for name, rates in classes[:_MAX_CLASS_ROWS]]
        print()
        if self.values.get("review"):
            print("By their labels alone, before any go to a person:")
        print_table(("class", "precision", "recall", "F1", self.counted), rows, "<>>>>")


def _rate_cells(rates: dict[str, Any]) -> tuple[str, str, str]:
    """Return a class's precision, recall and F1 as text, with a dash for each that is undefined."""
    if not (rates["support"] or rates.get("claimed")):
        return "-", "-", "-"
    recall = f"{rates['recall']:.1%}" if rates["support"] else "-"
    return f"{rates['precision']:.1%}", recall, f"{rates['f1']:.1%}"


def _overlap_caveat(counts: dict[str, int]) -> str:
    """Return the caveat for pictures that the model has seen, from the counts of `Exposure.counts`."""
    sentences = []
    if counts["train"] or counts["val"]:
        details = f"{counts['train']:,} in training, {counts['val']:,} in validation"
        if counts["val_learnt"]:
            details += ", which it went on to learn"
        elif counts["val"]:
            details += ", where they chose and calibrated the model"
        if counts["copies"]:
            details += f"; {counts['copies']:,} of them as copies, as other shots or by their group"
        sentences.append(f"The run has already seen some of these pictures ({details}), so the score is optimistic.")
    if "calibration" in counts:
        sentences.append(
            f"{counts['calibration']:,} of these pictures set the model's limits and calibrated it, so whatever "
            "depends on those looks better here than it will elsewhere."
        )
    return " ".join(sentences)


class RunScore(NamedTuple):
    """One of the scores in a run's metrics.json."""

    heading: str
    score: Score
    key: str | None  # It is None for the score at the file's top level.


def scores_of(metrics: dict[str, Any]) -> list[RunScore]:
    """Return the scores in a run's metrics.json. The one that counts most is the last."""
    scores = []
    if metrics["count"]:
        weights = "pretrained network, new last layer" if metrics["weights"] == "head" else f"epoch {metrics['epoch']}"
        if metrics["weights"] == "averaged":
            weights += ", averaged"
        scores.append(RunScore(f"Validation ({weights})", Score(metrics), None))

    held_out = Score(metrics | metrics.get("held_out", {}))
    if "data" in held_out.values:
        scores.append(RunScore("Held out (the pictures given to calibrate)", held_out, "held_out"))
    elif held_out["count"] > metrics["count"]:
        scores.append(RunScore("Held out (by cross-validation)", held_out, "held_out"))

    if "test" in metrics:
        scores.append(RunScore("Test", Score(metrics["test"]), "test"))
    return scores
