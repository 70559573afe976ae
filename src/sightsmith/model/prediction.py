"""A model's answer for one picture, as users get it."""

import os
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from sightsmith.datasets.thumbnails import to_data_url
from sightsmith.images.decoding import MAX_PIXELS, Deferred, preview_for_display
from sightsmith.model.notebook import PICTURE_SIDE, Panel, panels_html
from sightsmith.model.prediction_columns import RowDetails, to_dataframe
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.formatting import frame_name, interval_texts, score_against_limit

_MAX_SHOWN = 8  # A notebook shows no more predictions, since each heat map takes a pass of the network.


@dataclass(frozen=True)
class Guess:
    """One class with its probability."""

    label: str
    probability: float


class _Illustrated:
    """Lets a prediction find its picture and its model again, so that a notebook can show a heat map.

    The link is no field, so it is not compared, printed or pickled. It keeps neither of the two in memory.
    """

    __slots__ = ("_details", "_origin")

    def remember_details(self, details: RowDetails) -> None:
        """Keep what this prediction's row in a DataFrame needs. Unlike the link, that is pickled."""
        object.__setattr__(self, "_details", details)

    def _row_details(self) -> RowDetails:
        return getattr(self, "_details", RowDetails())

    def remember_origin(self, model: object, source: object) -> None:
        """Link this prediction to the model that made it, and to the picture that it is of."""
        picture: object
        if isinstance(source, str | os.PathLike | Deferred):
            picture = source
        elif isinstance(source, bytes):
            picture = None  # Bytes cannot be weakly referenced.
        else:
            picture = weakref.ref(source)
        object.__setattr__(self, "_origin", (weakref.ref(model), picture))

    def _pictures(self, label: str | None) -> dict[str, Markup]:
        """Return the picture and its heat map, or as much of that as is still at hand."""
        if not hasattr(self, "_origin"):
            return {}
        model_reference, source = self._origin
        if isinstance(source, weakref.ref):
            source = source()
        if source is None:
            return {}
        model = model_reference()
        with suppress(UnreadablePicture):  # The file may have gone since.
            if hasattr(model, "illustrate"):
                return model.illustrate(source, label)
            return {"The picture": to_data_url(preview_for_display(source, MAX_PIXELS, PICTURE_SIDE), PICTURE_SIDE)}
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_details": self._row_details()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.remember_details(vars(self).pop("_details", RowDetails()))


@dataclass(frozen=True)
class Prediction(_Illustrated):
    """A model's answer for one picture. If the picture cannot be read, `error` says why, and the rest is None."""

    path: str | None
    label: str | None = None
    probability: float | None = None
    top: list[Guess] = field(default_factory=list)
    unknown: bool | None = None  # This and the novelty are None for a model without reference features.
    novelty: float | None = None
    error: str | None = None
    labels: list[str] | None = None  # A multi-label model lists the classes over their thresholds, likeliest first.
    needs_review: bool | None = None  # It is None for a model without a target.
    value: float | None = None  # A numeric model gives this in place of a label.
    interval: list[float] | None = None  # Such intervals hold 90% of the true values.
    time: float | None = None  # For a frame of a video, this is its time in seconds.
    unit: str | None = None  # The value and its interval are in this, if the training labels had one.
    reason: str | None = None  # An answer that needs review says why.
    limit: float | None = None  # A good-only model gives its label by setting the novelty against this.
    # A tiled model gives the place of its strongest evidence: left, top, right and bottom, in the upright picture.
    box: list[int] | None = None
    # An answer for a whole group names it, and counts its frames. The path, time, novelty and box are of the best one.
    group: str | None = None
    count: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the prediction as `predict --format jsonl` prints it, without the fields that it has no use for."""
        if self.error is not None:
            group = {} if self.group is None else {"group": self.group}
            return {"path": self.path, "error": self.error, **group}
        values = {**vars(self), "top": [vars(guess) for guess in self.top]}
        unused = {"value", "interval"} if self.value is None else {"label", "probability", "top", "needs_review"}
        optional = ("error", "labels", "time", "unit", "reason", "box", "group", "count")
        unused |= {key for key in optional if values.get(key) is None}
        unused.add("limit")  # It is the model's, and only serves to show the answer.
        return {key: value for key, value in values.items() if key not in unused}

    def _repr_html_(self) -> str:
        return panels_html([self.panel()])

    def panel(self) -> Panel:
        """Return the panel in which a notebook shows this prediction."""
        name = frame_name(self.path or "", self.time)
        if self.error is not None:
            return Panel("Cannot be read", [self.error, name], {})
        if self.limit is not None and self.novelty is not None:
            return Panel(
                str(self.label), [score_against_limit(self.novelty, self.limit), name], self._pictures(self.label)
            )

        guesses = {guess.label: f"{guess.label} {guess.probability:.1%}" for guess in self.top}
        if self.value is not None and self.interval is not None:
            value, interval = interval_texts(self.value, self.interval, self.unit)
            heading = f"{value} ({interval})"
        else:
            labels = [str(self.label)] if self.labels is None else self.labels
            heading = ", ".join(guesses.pop(label, label) for label in labels) or "No label"
        runners_up = list(guesses.values())[:2]

        lines = []
        if self.unknown:
            lines.append("It is unlike the training pictures.")
        if self.needs_review:
            lines.append(f"It needs review: {self.reason}.")
        return Panel(heading, [*lines, ", ".join(runners_up), name], self._pictures(self.label))


class Predictions(list[Prediction]):
    """A list of predictions that shows its first few in a notebook."""

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each prediction, and a column with the probability of each class.

        If the pictures were given as a pandas object, it has their index. Columns that would be empty are left out.
        """
        return to_dataframe(list(map(vars, self)), [prediction._row_details() for prediction in self])

    def _repr_html_(self) -> str:
        panels = [prediction.panel() for prediction in self[:_MAX_SHOWN]]
        return panels_html(panels, omitted=len(self) - len(panels))
