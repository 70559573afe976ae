"""A score with the pictures that it is of. The terminal, the report, the card and the JSON all show this one object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sightsmith.evaluation.promises import outcome
from sightsmith.support.console import table
from sightsmith.tasks import task_named
from sightsmith.tasks.metrics import Figure
from sightsmith.tasks.task import Task

_MAX_CLASS_ROWS = 50
_ROLES = {
    "test": "These test pictures did not train or choose the model, so the score is independent.",
    "new": "None of these files trained or chose the model, so the score is independent.",
    "held out": "These validation pictures were held out, and did not choose the model. "
    "They did help to calibrate it, so the calibration looks a little better here than it will elsewhere.",
    "crossed": "Each picture was held out from the head that answered it, with its group, its copies and any other "
    "shots of it that were found. The same answers chose the head's blend and calibrated it, so the "
    "calibration looks a little better here.",
    "calibrated": "These pictures did not train the model. They calibrated it, so the calibration looks a little "
    "better here than it will elsewhere.",
    "chose": "These validation pictures also chose the model among its epochs and calibrated it, "
    "so the score is a little optimistic.",
    "unknown": "There is no record of which pictures made this model. If these did, the score is optimistic.",
}


@dataclass(frozen=True)
class Score:
    values: dict[str, Any]  # as they stand in JSON

    @classmethod
    def of(
        cls,
        metrics: dict[str, Any],
        task: Task,
        role: str,
        table: str | None = None,
        leaked: int = 0,
        doubts: Sequence[str] = (),
    ) -> "Score":
        """`role` says what the pictures were to the model, `table` names the file of their predictions, and `leaked`
        counts those that belong with one that made the model. `doubts` are those about the data."""
        values = metrics | {"task": task.name, "role": role, "table": table, "leaked": leaked, "doubts": list(doubts)}
        return cls(values | {"doubts": cls(values).doubts})

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @property
    def task(self) -> Task:
        return task_named(self["task"])

    @property
    def figures(self) -> list[Figure]:
        return self.task.leading(self.values) + self.task.figures(self.values)

    @property
    def main(self) -> Figure:
        """The one that the task's baseline is for."""
        return self.task.figures(self.values)[0]

    @property
    def strata(self) -> list[tuple[object, ...]]:
        """The cells of a table for `--by`."""
        key, pattern = self.task.compared[:2]
        return [
            (
                own["value"] or "(empty)",
                f"{own['count']:,}",
                pattern.format(own[key]),
                " to ".join(map(pattern.format, own[f"{key}_interval"])),
                own["differs"] or "within chance",
            )
            for own in self.values.get("by", ())
        ]

    @property
    def pictures(self) -> str:
        return f"{self['count']:,} pictures" + f" in {self['groups']:,} groups" * (self["groups"] < self["count"])

    @property
    def doubts(self) -> list[str]:
        """Why the figures may mislead."""
        return list(dict.fromkeys([*self._doubts_of_independence(), *self.values.get("doubts", ())]))

    def _doubts_of_independence(self) -> list[str]:
        if leaked := self["leaked"]:
            return [
                f"{leaked:,} of these pictures have copies or other shots among those that made the model or its "
                f"starting weights, so the score is optimistic, by up to {100 * leaked / self['count']:.1f} points."
            ]
        if self["role"] != "met":
            return [_ROLES[self["role"]]] * (self["role"] in ("chose", "unknown"))
        met, sentences = self["met"], []
        if met["train"] or met["val"]:
            counts = f"{met['train']:,} in training, {met['val']:,} in validation"
            if met["val"]:
                counts += (
                    ", which it went on to learn"
                    if met["val_learnt"]
                    else ", where they chose and calibrated the model"
                )
            if met["copies"]:
                counts += f"; {met['copies']:,} of them as copies, as other shots or by their group"
            sentences.append(f"The run has met some of these pictures ({counts}), so the score is optimistic.")
        if "calibration" in met:
            sentences.append(
                f"{met['calibration']:,} of these pictures set the model's limits and calibrated it, so whatever "
                "depends on those looks better here than it will elsewhere."
            )
        return [" ".join(sentences)]

    @property
    def standing(self) -> str:
        """The doubts, or else why there are none."""
        return " ".join(self.doubts) or _ROLES[self["role"]]

    def show(self, title: str, classes: bool = True) -> None:
        """On standard output."""
        print(f"{title}: {', '.join(map(str, self.figures))} on {self.pictures}")
        for doubt in self.doubts[self["role"] == "met" :]:  # `evaluate` has warned of that
            print(f"  {doubt}")
        if classes:
            self._show_classes()
        if self.strata:
            print()
            table(
                (self["by_column"], "pictures", self.task.right, "95% interval", "against the rest"),
                self.strata,
                "<>>><",
            )

    def _show_classes(self) -> None:
        left_out = {
            "unreadable": len(self["skipped"]),
            "excluded": self.values.get("excluded", 0),
            "of unknown classes": sum(self["unknown_classes"].values()),
        }
        if any(left_out.values()):
            print("Left out: " + ", ".join(f"{count:,} {kind}" for kind, count in left_out.items() if count))
        if (review := self.values.get("review")) and "more_pictures" not in review:
            print(outcome(review))
        if not (classes := list(self["per_class"].items())):
            return
        if len(classes) > _MAX_CLASS_ROWS:
            print(f"The weakest of {len(classes):,} classes; the JSON has them all.")
            classes = sorted(classes, key=lambda item: (not item[1]["support"], item[1]["f1"]))[:_MAX_CLASS_ROWS]

        def cell(row: dict[str, Any], key: str) -> str:
            return f"{row[key]:.1%}" if row["support"] or (row.get("claimed") and key != "recall") else "-"

        rows = [(name, *(cell(row, k) for k in ("precision", "recall", "f1")), row["support"]) for name, row in classes]
        print()
        table(("class", "precision", "recall", "F1", "pictures"), rows, "<>>>>")


def scores_of(metrics: dict[str, Any]) -> dict[str, Score]:
    """Those in a run's metrics.json, by title. The one that counts most is the last."""
    source = "the head on frozen features" if metrics["weights"] == "head" else f"epoch {metrics['epoch']}"
    scores = {f"Validation ({source}{', averaged' * (metrics['weights'] == 'averaged')})": Score(metrics)}
    scores = scores if metrics["count"] else {}
    whole = Score(metrics | metrics.get("held_out", {}))
    if "data" in whole.values:
        scores["Held out (the pictures given to calibrate)"] = whole
    elif whole["count"] > metrics["count"]:
        scores["Held out (validation and cross-validation)"] = whole
    return scores | ({"Test": Score(metrics["test"])} if "test" in metrics else {})
