"""One answer in words, as the server's page shows it. A task's `Telling` names the class that words its answers.

The page in an exported folder has no Python, so each class names a `script` that gives the same words in JavaScript.
`prediction` is always a prediction as it stands in JSON.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sightsmith.support.formatting import score_against_limit, score_texts

_SHOWN_CLASSES = 5  # This many classes get a bar, and so does any further one that is among the answer's labels.
_PERCENT_DECIMALS = range(1, 7)


@dataclass(frozen=True)
class Bar:
    """A row of an answer's table, which is shaded as far as its `share`."""

    name: str
    text: str
    share: float
    limit: float | None = None  # A line is drawn at this share.
    limit_text: str = ""
    is_chosen: bool = False


@dataclass(frozen=True)
class LabelAnswer:
    """The words for an answer of one label. The answers of the other tasks change what does not suit them."""

    prediction: Mapping[str, Any]
    cells: Sequence[str]  # The task's `explanation_cells`, in which the terminal gives this answer.
    thresholds: Mapping[str, float]  # These are the model's, by class. Not every model has them.
    novelty_limit: float | None
    quantity: str  # The name of what a number measures, if the training labels had one.

    unknown_note: ClassVar[str] = (
        "The probabilities below say little."  # It follows the word that a picture is unknown.
    )
    bars_note: ClassVar[str] = ""
    script: ClassVar[str] = "answers/label.js"

    def heading(self) -> str:
        """Return the answer in as few words as possible."""
        return "None of these" if self.prediction["unknown"] else self._labels()

    def summary(self) -> str:
        """Return the answer with how sure it is, such as "daisy, 91.0%"."""
        return self.heading() if self.prediction["unknown"] else self._labels_with_probabilities()

    def bars(self) -> list[Bar]:
        """Return the figures behind the answer."""
        guesses = self.prediction["top"][:_SHOWN_CLASSES]
        return [Bar(guess["label"], f"{guess['probability']:.1%}", guess["probability"]) for guess in guesses]

    def _labels(self) -> str:
        return self.prediction["label"]

    def _labels_with_probabilities(self) -> str:
        return f"{self.prediction['label']}, {self.prediction['probability']:.1%}"


class SeveralLabelsAnswer(LabelAnswer):
    """The words for an answer of any number of labels."""

    bars_note = (
        "A tick marks each label that is given. Each label has a threshold of its own, the upright line, "
        "so one may be given where a likelier one is not."
    )
    script = "answers/several_labels.js"

    def bars(self) -> list[Bar]:
        """Return the likeliest classes and all that were given, each against its threshold."""
        bars = []
        for rank, guess in enumerate(self.prediction["top"]):
            label = guess["label"]
            is_chosen = label in self.prediction["labels"]
            if rank < _SHOWN_CLASSES or is_chosen:
                threshold = self.thresholds[label]
                probability_text, threshold_text = _percents_told_apart(guess["probability"], threshold)
                needs = f"needs {threshold_text}"
                bars.append(Bar(label, probability_text, guess["probability"], threshold, needs, is_chosen))
        return bars

    def _labels(self) -> str:
        return ", ".join(self.prediction["labels"]) or "No label"

    def _labels_with_probabilities(self) -> str:
        guesses = [guess for guess in self.prediction["top"] if guess["label"] in self.prediction["labels"]]
        return ", ".join(f"{guess['label']} {guess['probability']:.1%}" for guess in guesses) or "no label"


class ScoreAnswer(LabelAnswer):
    """The words for the answer of a good-only model. Its probabilities are not calibrated, so none is shown."""

    bars_note = (
        "The score says how unlike the good parts this one is. Over the limit, which is the upright line, "
        "it is anomalous."
    )
    script = "answers/score.js"

    def summary(self) -> str:
        """Return the label with the score, such as "good, score 0.212, within the limit of 0.305"."""
        label = self.prediction["label"]
        if self.novelty_limit is None:
            return label
        return f"{label}, {score_against_limit(self.prediction['novelty'], self.novelty_limit)}"

    def bars(self) -> list[Bar]:
        """Return one bar for the score, with the limit in its middle."""
        if not self.novelty_limit:
            return []
        score = self.prediction["novelty"]
        score_text, limit_text = score_texts(score, self.novelty_limit)
        share = min(1.0, score / (2 * self.novelty_limit))
        return [Bar("score", score_text, share, limit=0.5, limit_text=f"limit {limit_text}")]


class ValueAnswer(LabelAnswer):
    """The words for an answer that is a number. An unknown picture keeps its value, as it does in `predict`."""

    unknown_note = "The true value may well lie outside this interval."
    script = "answers/value.js"

    def heading(self) -> str:
        return self._named_value() + self._unknown_mark()

    def summary(self) -> str:
        """Return the value with its interval, such as "9.2 leaves, likely 7.5 to 10.9"."""
        _, interval = self.cells
        return f"{self._named_value()}, likely {interval}{self._unknown_mark()}"

    def bars(self) -> list[Bar]:
        return []

    def _named_value(self) -> str:
        """Return the value after its name, as in "pH 6.2", unless the name stands as its unit, as in "9.2 leaves"."""
        value, _ = self.cells
        if not self.quantity or value.endswith(f" {self.quantity.lower()}"):
            return value
        return f"{self.quantity} {value}"

    def _unknown_mark(self) -> str:
        return " (unknown)" if self.prediction["unknown"] else ""


def _percents_told_apart(probability: float, threshold: float) -> tuple[str, str]:
    """Write a probability and its threshold as percentages, with enough digits to tell them apart."""
    for decimals in _PERCENT_DECIMALS:
        texts = f"{probability:.{decimals}%}", f"{threshold:.{decimals}%}"
        if probability == threshold or texts[0] != texts[1]:
            break
    return texts
