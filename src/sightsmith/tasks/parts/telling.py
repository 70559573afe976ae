"""The part of a task that gives the words and figures that people are shown.

The terminal, the report, the model card, notebooks and the server's page all take them from here, so they agree.
`metrics` is always a score as it stands in JSON, and `prediction` a prediction as it stands in JSON.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.files import escape_formula
from sightsmith.support.formatting import probability_text
from sightsmith.tasks.figures import Figure
from sightsmith.tasks.line import Line, names_ordinary_pictures
from sightsmith.tasks.metrics.base import ConfidenceBins, Metrics
from sightsmith.tasks.parts.scoring import ClassClaim
from sightsmith.tasks.telling.served import LabelAnswer

_LEAST_SHOWN_PROBABILITY = 0.0005  # The table leaves out a class that it would show as 0.0%.


@dataclass(frozen=True, kw_only=True)
class Words:
    """The fixed phrases of a task. The defaults are for a task whose outputs are class probabilities."""

    answer_kind: str  # It completes "each picture gets ...".
    compared_name: str  # The name of `Scoring.compared`.
    main_metric_name: str  # The name of the first of `Scoring.summary_metrics`.
    main_metric_pattern: str = "{:.1%}"
    validation_pattern: str = "{:.1%}"  # For the selection metric, in a line of progress.
    rough_calibration: str = "probabilities are rough"  # What follows if few pictures have calibrated the model.

    # The report.
    mistakes_heading: str = "The most confident mistakes"
    mistakes_note: str = "A confident mistake is often a wrong label."
    heat_meaning: str = "evidence for the class in bold"  # It completes "where the model finds ...".
    defect_heat_meaning: str = "The heat is the evidence for the class in bold, however weak."
    # These stand over pictures that the final model has learnt since it answered them. The second may be empty.
    learnt_note: str = (
        "These answers and heat maps are from before the model was refitted, that is, trained on these pictures too. "
        "It has now learnt them, so predict may well give their labels."
    )
    learnt_defects_note: str = "The model has since learnt these pictures, so predict may now answer them better."
    audit_command: str = "sightsmith audit"  # It looks for wrong labels. It is empty if no command does.
    confidence_note: str = ""  # It says what the charts of confidence count as one answer, if not a picture.
    classes_note: str = ""  # It explains the extra columns.
    extra_class_columns: tuple[tuple[str, str], ...] = ()  # JSON keys and headers, beside recall, precision and F1.
    target_name: str = "error target"
    target_flag: str = "--max-error 5%"  # An example of that target. It is empty if the task takes none.
    target_need: str = ""  # It follows "... sets one", if that takes pictures which the run may lack.

    # The model card, and the script in an exported folder.
    scope: str = "its own classes"  # It completes "It knows only ...".
    printed_fields: tuple[str, ...] = ("label", "probability", "unknown", "needs_review", "reason")
    example_code: tuple[str, ...] = (
        'best = outputs["probabilities"].argmax()',
        'answer = {"label": classes[best], "probability": outputs["probabilities"][best].item()}',
    )

    # What each of the task's own outputs in an exported file means, in Markdown.
    output_meanings: tuple[tuple[str, str], ...] = (
        ("probabilities", "The probability of each class, in the order of `classes.txt`. The answer is the likeliest."),
    )

    # The server's page, and the one in an exported folder.
    heat_caption: str = "The heat lies on the evidence for “{label}”."  # `label` is the class that is explained.


class Caption(NamedTuple):
    """The text under a picture in the report, with a part in its middle that is set in bold."""

    start: str
    bold: str = ""
    end: str = ""


class ShownAnswer(NamedTuple):
    """The answer for a labelled picture that the report shows."""

    claim: ClassClaim
    true: Sequence[str]  # The picture's labels.
    predicted: str  # Its cell in the table of predictions.
    novelty: float | None
    novelty_limit: float | None


class RunVerdict(NamedTuple):
    """What a page says first about a model, from the score of its run that counts most."""

    pictures: str  # A phrase such as "83 test pictures".
    text: str  # The verdict in words. It is empty if the figures say it all.
    figures: list[Figure]
    caveats: list[str]
    score: Mapping[str, Any]


class Telling(ABC):
    """How the answers and scores of a task are put to people."""

    words: ClassVar[Words]
    answer_words: ClassVar[type[LabelAnswer]] = LabelAnswer  # It words one answer on a page.

    # The columns that `predict` prints after a picture's path, and how each is aligned.
    table_header: ClassVar[tuple[str, ...]] = ("label", "probability", "others")
    table_alignment: ClassVar[str] = "<><"
    # The columns that `explain` prints between a picture's path and the file of its heat map.
    explanation_header: ClassVar[tuple[str, ...]] = ("label", "probability")

    @property
    def answer_kind(self) -> str:
        """What each picture gets, such as "one label"."""
        return self.words.answer_kind

    def script_values(self, thresholds: Sequence[float], novelty_limit: float | None) -> dict[str, Any]:
        """Return what the script of `answer_words` must know of a model, apart from its classes."""
        return {}

    def count_classes(self, count: int) -> str:
        """Return a phrase such as "5 classes", or nothing if the user's labels are not the model's classes."""
        return f"{count:,} classes"

    @abstractmethod
    def figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return the figures of a score that are worth showing, with the main one first."""

    def leading_figures(self, metrics: Mapping[str, Any]) -> list[Figure]:
        """Return figures that go before the main one, because that would mislead by itself."""
        line = self.line(metrics)
        return line.figures if line else []

    def line(self, metrics: Mapping[str, Any]) -> Line | None:
        """Return what slips through and what is stopped, or None for a model that inspects for nothing."""
        if metrics.get("line"):
            return Line.from_json(metrics["line"])
        # Where every class has a target, none is known to be good. The one that is caught least then leads.
        targeted = [
            entry
            for entry in measured_entries(metrics)
            if entry["target"] and not names_ordinary_pictures(entry["class"])
        ]
        if not targeted:
            return None
        return Line.from_entry(min(targeted, key=lambda entry: entry["caught"]), metrics["per_class"])

    def verdict(self, metrics: Mapping[str, Any]) -> str:
        """Return the sentences that a score begins with, or nothing if its figures say it all."""
        line = self.line(metrics)
        return line.text if line else ""

    def run_verdict(self, run_metrics: Mapping[str, Any]) -> RunVerdict | None:
        """Return the verdict on a run from the content of its metrics.json, or None if it has no score."""
        held_out = {**run_metrics, **run_metrics.get("held_out", {})}
        # Pictures that were given to `calibrate` make the test score outdated.
        is_test = "test" in run_metrics and "data" not in held_out
        score = run_metrics["test"] if is_test else held_out
        if not score.get("count"):
            return None
        pictures = f"{score['count']:,} {'test' if is_test else 'held-out'} pictures"
        figures = self.leading_figures(score) + self.figures(score)
        return RunVerdict(pictures, self.verdict(score), figures, score.get("doubts", []), score)

    @abstractmethod
    def baseline(self, metrics: Mapping[str, Any]) -> Figure:
        """Return the main figure for a model that ignores the picture."""

    def may_be_guessing(self, metrics: Mapping[str, Any]) -> bool:
        """Tell whether a score could have shown that the model beats one that ignores the picture, and does not."""
        main = self.figures(metrics)[0]
        low = main.interval[0] if main.interval else main.value
        return low <= self.baseline(metrics).value

    def confusion_advice(self, worst: tuple[str, str, int] | None) -> list[str]:
        """Return advice on the commonest confusion: its true class, its predicted class and its number of pictures."""
        if worst is None:
            return []
        true, predicted, count = worst
        if count == 1:
            return []
        return [f"Look at the {count} pictures of “{true}” taken for “{predicted}”, and add examples of both."]

    def is_carried_by_large_classes(self, metrics: Mapping[str, Any]) -> bool:
        """Tell whether the main figure hides that small classes fare worse."""
        return False

    def interval_advice(self, metrics: Mapping[str, Any]) -> list[str]:
        """Return advice to score more pictures, if a figure of the line, or else the main one, has a wide interval."""
        line = self.line(metrics)
        figures = line.figures if line else self.figures(metrics)
        widths = {figure.heading: figure.interval[1] - figure.interval[0] for figure in figures if figure.interval}
        widest = max(widths, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= 0.1:
            return []
        return [f"Score more pictures: the figure for {widest} is known only to ±{50 * widths[widest]:.0f} points."]

    def score_axis(self, scores: Sequence[float]) -> Axis:
        """Return the axis for the validation scores of a run's epochs."""
        return Axis.percentages("score", scores)

    def loss_chart(self, epochs: Axis, validation: Points, training: Points, class_count: int) -> Chart:
        """Return the chart of the losses that a run has recorded, with both in one unit."""
        return loss_chart("loss", epochs, validation, training)

    def answer_charts(self, true: np.ndarray, predicted: np.ndarray) -> list[Chart]:
        """Return the report's charts of the answers themselves, from two columns of a table of predictions."""
        return []

    def confidence_charts(self, metrics: Metrics) -> list[Chart]:
        """Return the report's charts that show whether the model's confidence can be trusted."""
        bins = metrics.confidence_bins
        return [_reliability_chart(bins), _coverage_chart(bins)]

    def mistake_caption(self, answer: ShownAnswer, classes: Sequence[str]) -> Caption:
        """Return the report's caption for a wrong answer."""
        claim = answer.claim
        verb = "Missed" if claim.missed else "Said"
        labels = ", ".join(answer.true) or "as none"
        return Caption(
            f"{verb} ", classes[claim.class_number], f", {probability_text(claim.confidence)} sure; labelled {labels}"
        )

    def defect_caption(self, answer: ShownAnswer, defect: str) -> Caption:
        """Return the report's caption for a defect, whose heat map shows the evidence for that defect."""
        said = answer.predicted.replace(";", ", ") or "no label"
        return Caption("Labelled ", defect, f"; said {said}, {probability_text(answer.claim.confidence)} sure")

    def sureness_caption(self, answer: ShownAnswer) -> Caption:
        """Return the caption that says how clear an answer was, for a picture in the confusion matrix."""
        return Caption("", probability_text(answer.claim.confidence), " sure")

    def calibration_keys(self, task_name: str, novelty_limit: float | None) -> dict[str, Any]:
        """Return the task's own keys for the result of `calibrate`."""
        return {}

    def calibration_phrases(self, result: Mapping[str, Any]) -> list[str]:
        """Return the phrases in which `calibrate` prints its result."""
        calibration = f"the probabilities are calibrated (with a temperature of {result['temperature']:.2f})"
        return [calibration, *refusal_phrases(result, "unknown")]

    def calibration_sentences(self, temperature: float, thresholds: Sequence[float] | None) -> list[str]:
        """Return the model card's sentences on how the outputs are calibrated."""
        return [f"The probabilities are calibrated with a temperature of {temperature:.2f}."]

    def novelty_sentences(
        self, limit: float | None, refuse: float, caveat: str, outlier_count: int, escape: Callable[[str], str]
    ) -> list[str]:
        """Return the model card's sentences on the limit for novelty.

        `refuse` is the share of ordinary pictures beyond the limit, and `caveat` says why that may be only an
        estimate. `escape` makes a class's name safe for Markdown.
        """
        if not (limit and refuse):
            return ["No picture is called `unknown`."]
        rule = f"A picture is `unknown` if its novelty is above {limit:.3f}"
        if caveat:
            return [f"{rule}, which is an estimate. {caveat}"]
        return [f"{rule}, as {refuse:.1%} of ordinary pictures are."]

    def shown_limit(self, novelty_limit: float | None) -> float | None:
        """Return the limit against which an answer's novelty is shown, or None if it is shown as a probability."""
        return None

    def table_cells(self, prediction: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, ...]:
        """Return a prediction's cells under `table_header`."""
        label = self._label_text(prediction)
        if prediction["unknown"]:
            label += " (unknown)"
        elif prediction["needs_review"]:
            label += " (review)"
        likely_others = [guess for guess in prediction["top"][1:] if guess["probability"] >= _LEAST_SHOWN_PROBABILITY]
        others = ", ".join(f"{guess['label']} {guess['probability']:.1%}" for guess in likely_others)
        return label, f"{prediction['probability']:.1%}", others

    def _label_text(self, prediction: Mapping[str, Any]) -> str:
        return prediction["label"]

    def explanation_cells(self, explanation: Mapping[str, Any], novelty_limit: float | None) -> tuple[str, ...]:
        """Return the cells under `explanation_header`, from the fields of an `Explanation`."""
        return explanation["label"], f"{explanation['probability']:.1%}"

    def csv_columns(self, top: int) -> list[str]:
        """Return the header of the CSV file that `predict` prints, for the `top` likeliest classes."""
        columns = ["path", "label", "probability"]
        for rank in range(2, top + 1):
            columns += [f"label_{rank}", f"probability_{rank}"]
        return [*columns, "unknown", "novelty", "error", "needs_review"]

    def csv_cells(self, prediction: Mapping[str, Any]) -> dict[str, object]:
        """Return a prediction's cells in that file by column, apart from its path."""
        cells: dict[str, object] = {"needs_review": flag_cell(prediction["needs_review"])}
        for rank, guess in enumerate(prediction["top"], 1):
            suffix = f"_{rank}" if rank > 1 else ""
            cells[f"label{suffix}"] = text_cell(guess["label"])
            cells[f"probability{suffix}"] = f"{guess['probability']:.6f}"
        if prediction["novelty"] is not None:
            cells["unknown"] = flag_cell(prediction["unknown"])
            cells["novelty"] = f"{prediction['novelty']:.4f}"
        return cells


def measured_entries(metrics: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the entries of `catch` under a score's `review` that have pictures, and count the good parts too."""
    review = metrics.get("review") or {}
    return [entry for entry in review.get("catch", ()) if entry["count"] and "good" in entry]


def loss_chart(measure: str, epochs: Axis, validation: Points, training: Points) -> Chart:
    """Return the chart of two curves of a loss, which `measure` names with its unit."""
    losses = [loss for _, loss in (*validation, *training)]
    caption = (
        "The loss is how wrong the answers are, so lower is better. "
        "That of training can be the higher, since training is made harder on purpose."
    )
    curves = {"validation": validation, "training": training}
    return Chart("Loss", caption, epochs, Axis.covering(measure, losses), curves)


def refusal_phrases(result: Mapping[str, Any], word: str) -> list[str]:
    """Return a phrase for the share of ordinary pictures that are called `word`, if the held-out ones show it."""
    if not result["refuse_shown"]:
        return []
    return [f"{result['refuse']:.1%} of ordinary pictures are called {word}"]


def text_cell(text: str | None) -> str:
    """Return a user's text as a CSV cell that a spreadsheet will not run as a formula."""
    return escape_formula((text or "").replace("\r", "\\r"))


def flag_cell(flag: bool | None) -> str:
    """Return "true" or "false", or an empty cell for None."""
    return "" if flag is None else str(flag).lower()


def _reliability_chart(bins: ConfidenceBins) -> Chart:
    """Return the reliability diagram: accuracy against confidence."""
    points = bins.reliability()
    caption = (
        f"On the diagonal, 80% sure means right 80% of the time. The mean gap is {100 * bins.ece:.1f} points. "
        "Larger dots hold more answers."
    )
    return Chart(
        "Reliability",
        caption,
        Axis.percentages("confidence"),
        Axis.percentages("right"),
        {"answers": [(point.confidence, point.accuracy) for point in points]},
        diagonal=True,
        weights=[point.count_of_answers for point in points],
    )


def _coverage_chart(bins: ConfidenceBins) -> Chart:
    """Return the chart of accuracy against the share of the answers that are kept, the surest first."""
    points = bins.coverage()
    surest = bins.surest()
    caption = (
        f"Keeping only answers over {surest.confidence:.1%} sure keeps {surest.share:.0%}, and {surest.accuracy:.1%} "
        f"of those are right; of all answers, {points[-1].accuracy:.1%} are."
    )
    return Chart(
        "Accuracy against coverage",
        caption,
        Axis.percentages("answers kept, the surest first"),
        Axis.percentages("right", [1, *(point.accuracy for point in points)]),
        {"answers": [(point.share, point.accuracy) for point in points]},
    )
