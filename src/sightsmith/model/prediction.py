"""A model's answer for a picture: as numbers, as a prediction, and as a row of a table."""

import csv
import io
import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, UnreadablePicture
from sightsmith.support.files import as_text, from_text

HELD_OUT_FILE = "held_out.csv"


class Row(TypedDict):
    path: str
    label: str  # several are sorted, and joined by semicolons
    predicted: str
    probability: float | None  # of the answer; of several labels, that of the least sure yes or no
    novelty: float | None
    group: str  # shared by pictures that are not independent


def rows_as_csv(rows: Iterable[Row]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), list(Row.__annotations__))
    writer.writeheader()
    writer.writerows({key: as_text(v) if isinstance(v, str) else v for key, v in row.items()} for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def parse_rows(content: bytes, source: object) -> list[Row]:
    try:
        return [
            Row(
                path=from_text(row["path"]),
                label=from_text(row["label"]),
                predicted=from_text(row["predicted"]),
                probability=float(row["probability"]) if row["probability"] else None,
                novelty=float(row["novelty"]) if row["novelty"] else None,
                group=from_text(row["group"]),
            )
            for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        ]
    except (KeyError, TypeError, ValueError, AttributeError, csv.Error):
        raise SightsmithError(
            f"{source} has been changed or damaged; restore it, or make it anew with `sightsmith calibrate --data`."
        ) from None


@dataclass(frozen=True)
class Guess:
    label: str
    probability: float


class _Remembering:
    """Knows what it was made by and of, outside its fields and without keeping either in memory."""

    __slots__ = ("_origin",)

    def remember(self, model: object, source: object) -> None:
        held = None if isinstance(source, str | bytes | os.PathLike | Deferred) else weakref.ref(source)
        object.__setattr__(
            self,
            "_origin",
            (weakref.ref(model), held, source if isinstance(source, str | os.PathLike | Deferred) else None),
        )

    def origin(self) -> tuple[Any, Any]:
        """The model and the picture, or None for what has gone."""
        model, held, named = getattr(self, "_origin", (None, None, None))
        return model and model(), held() if held else named

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class Prediction(_Remembering):
    """For a picture that cannot be read, `error` says why, and all else is None."""

    path: str | None
    label: str | None = None
    probability: float | None = None
    top: list[Guess] = field(default_factory=list)
    unknown: bool | None = None  # these two are None for a model without reference features
    novelty: float | None = None
    error: str | None = None
    labels: list[str] | None = None  # of a multi-label model: those over their thresholds, likeliest first
    needs_review: bool | None = None  # None for a model without an error target
    value: float | None = None  # of a numeric model, which has no label
    interval: list[float] | None = None  # that holds 90% of true values
    time: float | None = None  # of a frame of a video, in seconds

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        values = {**vars(self), "top": [vars(guess) for guess in self.top]}
        unused = ("value", "interval") if self.value is None else ("label", "probability", "top", "needs_review")
        return {
            k: v
            for k, v in values.items()
            if k not in unused and (k not in ("error", "labels", "time") or v is not None)
        }

    def _repr_html_(self) -> str:
        return Predictions([self])._repr_html_()


class Predictions(list[Prediction]):
    def _repr_html_(self) -> str:
        from sightsmith.model.showing import predictions_html  # that module builds on this one

        return predictions_html(self)


@dataclass(frozen=True)
class Answer:
    """A model's numbers for one picture."""

    probabilities: np.ndarray  # over its classes
    features: np.ndarray
    novelty: float | None = None


Outcome = Answer | UnreadablePicture
