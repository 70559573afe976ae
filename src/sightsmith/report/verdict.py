"""The scores in plain words, and what to do about them."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.errors import some

_FEW = 20  # pictures of a class, below which its score is mostly chance


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str
    data: str
    role: str  # what the scored pictures were to the model: a key of _ROLES
    history: list[dict[str, Any]] = field(default_factory=list)
    delivered: dict[str, Any] = field(default_factory=dict)  # the run's metrics.json
    answered_earlier: bool = False  # whether the model has learnt these pictures since it answered them
    table: str | None = None  # the file that lists every answer
    folds: dict[str, Any] | None = None
    met: dict[str, int] = field(default_factory=dict)  # how many of them the run trained and validated on
    leaks: dict[str, int] = field(default_factory=dict)  # how many of each split are copies of training pictures
    max_pixels: int = MAX_PIXELS  # under which its pictures were read


_ROLES = {
    "test": "These test pictures did not train or choose the model, so the score is independent.",
    "new": "None of these files trained or chose the model, so the score is independent.",
    "held out": "These validation pictures were held out, and did not choose the model. "
    "They did help to calibrate it, so the calibration looks a little better here than it will elsewhere.",
    "crossed": "Each picture was held out from the head that answered it, with its group and its copies. "
    "The same answers chose the head's penalty and calibrated it, so the calibration looks a little better here.",
    "calibrated": "These pictures did not train the model. They calibrated it, so the calibration looks a little "
    "better here than it will elsewhere.",
    "chose": "These validation pictures also chose the model among its epochs and calibrated it, "
    "so the score is a little optimistic.",
    "unknown": "There is no record of which pictures made this model. If these did, the score is optimistic.",
}


def independence(subject: Subject) -> tuple[str, bool]:
    """The sentence, and whether it is good news."""
    if leaked := subject.leaks.get("test" if subject.role == "test" else "val"):
        return (
            f"{leaked:,} of these pictures have copies among those that made the model or its starting weights, "
            "so the score is optimistic.",
            False,
        )
    if subject.role != "met":
        return _ROLES[subject.role], subject.role not in ("chose", "unknown")
    met = subject.met
    use = "which it went on to learn" if met["val_learnt"] else "where they chose and calibrated the model"
    copies = f"; {met['copies']:,} of them as copies or by their group" * bool(met["copies"])
    counts = f"{met['train']:,} in training, {met['val']:,} in validation" + f", {use}" * bool(met["val"]) + copies
    return f"The run has met some of these pictures ({counts}), so the score is optimistic.", False


def delivered(subject: Subject) -> str:
    """Which of the epochs in the history is the model."""
    run = subject.delivered
    if run.get("weights") == "head":
        return "Fine-tuning did not beat the head on the frozen network, so that head is the model."
    further = ", after some more training on the validation pictures too" * bool(run.get("refitted"))
    return f"Epoch {run['epoch']} is the one delivered{further}." if "epoch" in run else ""


def baseline(metrics: dict[str, Any]) -> float:
    """What ignoring the picture scores: always the commonest class, or for mAP each class's frequency."""
    supports = [row["support"] for row in metrics["per_class"].values() if row["support"]] or [0]
    return (sum(supports) / len(supports) if "map" in metrics else max(supports)) / metrics["count"]


def weakest(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    flawed = [
        (name, row)
        for name, row in metrics["per_class"].items()
        if (row["support"] or row.get("claimed")) and row["f1"] < 1
    ]
    return sorted(flawed, key=lambda item: (item[1]["f1"], -item[1].get("claimed", 0)))[:3]


def advice(subject: Subject, metrics: dict[str, Any], confusions: list[tuple[str, str, int]]) -> list[str]:
    low, high = (metrics["map"],) * 2 if "map" in metrics else metrics["top1_interval"]
    scarce = [name for name, row in metrics["per_class"].items() if row["support"] < _FEW]
    scores = [row.get("val_score", row["val_top1"]) for row in subject.history]
    true, predicted, mixed = confusions[0] if confusions else ("", "", 0)
    uneven = metrics.get("balanced_accuracy", 1) < metrics["top1"] - 0.05
    improving = len(scores) > 1 and scores[-1] > max(scores[:-1]) + 0.005 and subject.delivered.get("weights") != "head"
    steps = [
        (low <= baseline(metrics), "It is not clearly better than guessing. Check the labels, and what it sees."),
        (not independence(subject)[1], "Score it on pictures that it has never met before you rely on it."),
        (mixed > 1, f"Look at the {mixed} pictures of “{true}” taken for “{predicted}”, and add examples of both."),
        (uneven, "Large classes carry the score. Train with --balance, or add pictures to the small ones."),
        (improving, "It was still improving when it stopped. Train for longer."),
        (high - low > 0.1, f"Score more pictures: the accuracy is known only to ±{50 * (high - low):.0f} points."),
        (scarce, f"Fewer than {_FEW} pictures were scored for {some(scarce, 3)}, so those figures are rough."),
        (weakest(metrics), "Check the most confident mistakes for wrong labels; sightsmith audit looks in all data."),
    ]
    return [step for applies, step in steps if applies][:4] or ["Export it, and watch how often it says unknown."]
