"""What every model offers, alone or in an ensemble, from a run or an exported file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.classifier.prediction_table import Row
from sightsmith.data.crops import check_crops
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.labels import Labels
from sightsmith.data.parallel import batched
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.tasks import Task
from sightsmith.errors import UnreadablePicture, require

Sources = Source | Iterable[Source]


@dataclass(frozen=True)
class Guess:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """For a picture that cannot be read, `error` says why and `label` is None."""

    path: str | None
    label: str | None = None
    probability: float | None = None
    top: list[Guess] = field(default_factory=list)
    unknown: bool | None = None  # these two are None for a model without reference features
    novelty: float | None = None
    error: str | None = None
    labels: list[str] | None = None  # of a multi-label model: those over their thresholds, likeliest first
    needs_review: bool | None = None  # None for a model without an error target

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        values = {**vars(self), "top": [vars(guess) for guess in self.top]}
        return {key: value for key, value in values.items() if key not in ("error", "labels") or value is not None}


@dataclass(frozen=True)
class Answer:
    """A model's numbers for one picture."""

    probabilities: np.ndarray  # over its classes
    features: np.ndarray
    novelty: float | None = None


Outcome = Answer | UnreadablePicture


class Predictor(ABC):
    classes: list[str]
    task: Task
    aliases: Mapping[str, str]  # other names that a data set may give the classes
    thresholds: np.ndarray | None  # for each class; None where a picture has one label
    novelty_limit: float | None  # above which a picture is unknown
    max_error: float | None = None
    review_limit: float | None = None  # the confidence below which an answer needs review
    folder: Path | None = None  # the run that it was loaded from

    @property
    def labels(self) -> Labels:
        return Labels(self.classes, self.task, self.aliases)

    @property
    def held_out(self) -> list[Row]:
        """The held-out predictions, which only a run has."""
        return []

    @abstractmethod
    def answers(self, sources: Sequence[Source], crops: int, decoding: DecodeOptions) -> list[Outcome]:
        """An answer for each source, or why it cannot be read."""

    @abstractmethod
    def expect(self, views: int) -> None:
        """Say how much work is coming, so that a compiled engine is used if it repays its cost."""

    def predict(
        self,
        sources: Sources,
        *,
        top: int = 5,
        crops: int = 1,
        max_pixels: int = MAX_PIXELS,
        workers: int | None = None,
    ) -> list[Prediction]:
        """A prediction for each picture, in order.

        Args:
            sources: A path, encoded bytes, a PIL image, an array or a tensor, or a list of them.
            top: The number of classes to list for each picture.
            crops: The number of views to average: 1, 2, 12 or 144.
            max_pixels: Refuse pictures with more pixels than this.
            workers: The number of threads that decode pictures.
        """
        require(top >= 1, f"--top must be at least 1, not {top}.")
        check_crops(crops)
        outcomes = self._outcomes(sources, crops, DecodeOptions(max_pixels=max_pixels, workers=workers))
        return [self._prediction(source, outcome, top) for source, outcome in outcomes]

    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """A row of features for each picture: what the last linear layer sees."""
        rows = []
        for index, (source, outcome) in enumerate(self._outcomes(sources, 1, DecodeOptions(max_pixels=max_pixels))):
            if isinstance(outcome, UnreadablePicture):
                name = source if isinstance(source, str | os.PathLike) else f"picture {index}"
                raise UnreadablePicture(f"Cannot read {name} ({outcome}); mend it, or leave it out.")
            rows.append(outcome.features)
        return np.stack(rows) if rows else self.embed(np.zeros((1, 1), np.uint8))[:0]

    def is_unknown(self, answer: Answer) -> bool | None:
        return None if answer.novelty is None or self.novelty_limit is None else answer.novelty > self.novelty_limit

    def needs_review(self, answer: Answer) -> bool | None:
        if self.review_limit is None:
            return None
        return (
            bool(self.is_unknown(answer))
            or not self.task.confidence(answer.probabilities, self.thresholds) >= self.review_limit
        )

    def _outcomes(self, sources: Any, crops: int, decoding: DecodeOptions) -> Iterable[tuple[Source, Outcome]]:
        # One picture stands for a list of one; an array of four dimensions is a batch.
        single = isinstance(sources, str | bytes | os.PathLike | Image.Image)
        sources = [sources] if single or getattr(sources, "ndim", 4) in (2, 3) else sources
        require(isinstance(sources, Iterable), f"Give a picture or a list of pictures, not a {type(sources).__name__}.")
        if hasattr(sources, "__len__"):
            self.expect(len(sources) * crops)
        for chunk in batched(sources, 256):
            yield from zip(chunk, self.answers(chunk, crops, decoding), strict=True)

    def _prediction(self, source: Source, outcome: Outcome, top: int) -> Prediction:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(outcome, UnreadablePicture):
            return Prediction(path, error=str(outcome))
        row, novelty = outcome.probabilities, outcome.novelty
        order = np.argsort(-row, kind="stable")
        guesses = [Guess(self.classes[i], float(row[i])) for i in order[:top]]
        labels = (
            None if self.thresholds is None else [self.classes[i] for i in self.task.predicted(row, self.thresholds)]
        )
        unknown, review = self.is_unknown(outcome), self.needs_review(outcome)
        return Prediction(
            path, guesses[0].label, guesses[0].probability, guesses, unknown, novelty, None, labels, review
        )
