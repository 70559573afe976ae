"""What is said of a zero-shot model, which was made from its classes' names, until labels have measured it.

Its run's metrics.json has the key "zero_shot", with the `review` command that gets those labels. An exported file has
only the form of that command which holds no path.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sightsmith.support.formatting import command_text

ZERO_SHOT_KEY = "zero_shot"
LABELS_FILE = "labels.csv"


class Unmeasured(NamedTuple):
    """The verdict on a model that no label has measured, and the two commands that will."""

    text: str
    review_command: str
    calibrate_command: str

    @property
    def lines(self) -> list[str]:
        """The whole verdict as plain text."""
        return [
            self.text,
            f"To measure it, label some pictures: {self.review_command}",
            f"Then score and calibrate it on those: {self.calibrate_command}",
        ]


def unmeasured_verdict(metrics: Mapping[str, Any], run: object = "RUN", public: bool = False) -> Unmeasured | None:
    """Return the verdict on a zero-shot run that has no score yet, and else None. A `public` one has no path."""
    if ZERO_SHOT_KEY not in metrics or "held_out" in metrics:
        return None
    record = metrics[ZERO_SHOT_KEY]
    if public:
        record = record["public"]
    text = (
        "This model was made from its classes' names, with no labels, so its accuracy is unknown and its probabilities "
        "are uncalibrated. It gives every picture one of those classes, and takes no target."
    )
    return Unmeasured(text, record["review"], command_text("calibrate", run, "--data", record["labels"]))


def public_record(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return a zero-shot run's record without any path, in the form that `unmeasured_verdict` reads."""
    public = metrics[ZERO_SHOT_KEY]["public"]
    return public | {"public": public}
