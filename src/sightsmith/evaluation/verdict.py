"""The scores in plain words, and what to do about them."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.evaluation.score import Score
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import some

_FEW = 20  # pictures of a class, below which its score is mostly chance


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a report says beside the score."""

    name: str
    data: str
    history: list[dict[str, Any]] = field(default_factory=list)
    delivered: dict[str, Any] = field(default_factory=dict)  # the run's metrics.json
    answered_earlier: bool = False  # whether the model has learnt these pictures since it answered them
    folds: dict[str, Any] | None = None
    groups: list[list[Example]] = field(default_factory=list)  # that were found among the pictures
    outliers: list[Example] = field(default_factory=list)  # labelled normal, but taken for defects
    max_pixels: int = MAX_PIXELS  # under which its pictures were read


def delivered(subject: Subject) -> str:
    """Which of the epochs in the history is the model."""
    run = subject.delivered
    if run.get("weights") == "head":
        return "Fine-tuning did not beat the head on the frozen network, so that head is the model."
    further = ", after some more training on the validation pictures too" * bool(run.get("refitted"))
    return f"Epoch {run['epoch']} is the one delivered{further}." if "epoch" in run else ""


def weakest(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    flawed = [
        (name, row)
        for name, row in metrics["per_class"].items()
        if (row["support"] or row.get("claimed")) and row["f1"] < 1
    ]
    return sorted(flawed, key=lambda item: (item[1]["f1"], -item[1].get("claimed", 0)))[:3]


def advice(
    subject: Subject, score: Score, metrics: dict[str, Any], confusions: list[tuple[str, str, int]]
) -> list[str]:
    low, high = score.main.interval or [score.main.value] * 2
    chance, shares = score.task.baseline(metrics).value, score.task.calibrated
    scarce = [name for name, row in metrics["per_class"].items() if row["support"] < _FEW]
    scores = [row["val_score"] for row in subject.history]
    true, predicted, mixed = confusions[0] if confusions else ("", "", 0)
    uneven = shares and metrics.get("balanced_accuracy", 1) < metrics["top1"] - 0.05
    improving = len(scores) > 1 and scores[-1] > max(scores[:-1]) + 0.005 and subject.delivered.get("weights") != "head"
    steps = [
        (
            low <= chance if score.task.compared.higher_is_better else high >= chance,
            "It is not clearly better than guessing. Check the labels, and what it sees.",
        ),
        (score.doubts, "Score it on pictures that it has never met before you rely on it."),
        (
            shares and mixed > 1,
            f"Look at the {mixed} pictures of “{true}” taken for “{predicted}”, and add examples of both.",
        ),
        (uneven, "Large classes carry the score. Train with --balance, add pictures, or calibrate with --catch."),
        (improving, "It was still improving when it stopped. Train for longer."),
        (
            shares and high - low > 0.1,
            f"Score more pictures: the accuracy is known only to ±{50 * (high - low):.0f} points.",
        ),
        (scarce, f"Fewer than {_FEW} pictures were scored for {some(scarce, 3)}, so those figures are rough."),
        (
            weakest(metrics) or score.task.numbers,
            "Check the most confident mistakes for wrong labels; sightsmith audit looks in all data.",
        ),
    ]
    return [step for applies, step in steps if applies][:4] or ["Export it, and watch how often it says unknown."]
