"""What every model offers, and how one model answers whatever runs its network."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.datasets.labels import Labels
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.dataframes import as_frame, is_frame
from sightsmith.images.crops import check_crops, views
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.model.config import Calibration, ModelConfig
from sightsmith.model.decision import Decision, is_watched, marks
from sightsmith.model.engines.runtimes import Engine
from sightsmith.model.novelty import distances, novelty, products
from sightsmith.model.prediction import Answer, Guess, Outcome, Prediction, Predictions, Row
from sightsmith.support.console import warn
from sightsmith.support.errors import UnreadablePicture, require, some
from sightsmith.support.parallel import batched, ordered_map
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.task import Task

Sources = PictureSource | Iterable[PictureSource]


class Predictor(ABC):
    classes: list[str]
    task: Task
    aliases: Mapping[str, str]  # other names that a data set may give the classes
    thresholds: np.ndarray | None  # for each class; None where a picture has one label
    novelty_limit: float | None  # above which a picture is unknown
    max_error: float | None = None
    calibration: Calibration = Calibration()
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
    def answers(self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions) -> list[Outcome]:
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
        self.task.check_crops(crops)
        outcomes = self._outcomes(sources, crops, DecodeOptions(max_pixels=max_pixels, workers=workers))
        return Predictions(self._prediction(source, outcome, top) for source, outcome in outcomes)

    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """A row of features for each picture: what the last linear layer sees."""
        rows = []
        for index, (source, outcome) in enumerate(self._outcomes(sources, 1, DecodeOptions(max_pixels=max_pixels))):
            if isinstance(outcome, UnreadablePicture):
                name = source if isinstance(source, str | os.PathLike) else f"picture {index}"
                raise UnreadablePicture(f"Cannot read {name} ({outcome}); mend it, or leave it out.")
            rows.append(outcome.features)
        return np.stack(rows) if rows else self.embed(np.zeros((1, 1), np.uint8))[:0]

    def decide(self, operate: Operate, probabilities: Any, novelty: Any) -> Decision:
        """What it says of pictures with these numbers."""
        decided = self.task.decide(operate, probabilities, self.thresholds)
        found = marks(operate, decided.pop("confidence"), novelty, self.novelty_limit, self.review_limit)
        if self.calibration.watch:
            watched = is_watched(operate, probabilities, decided.get("present"), self.calibration.watch)
            found["needs_review"] = operate("Or", found["needs_review"], watched)
        return found | decided

    def _outcomes(self, sources: Any, crops: int, decoding: DecodeOptions) -> Iterable[tuple[PictureSource, Outcome]]:
        # One picture stands for a list of one; an array of four dimensions is a batch.
        sources = as_frame(sources).pictures() if is_frame(sources) else sources
        single = isinstance(sources, str | bytes | os.PathLike | Image.Image)
        sources = [sources] if single or getattr(sources, "ndim", 4) in (2, 3) else sources
        require(isinstance(sources, Iterable), f"Give a picture or a list of pictures, not a {type(sources).__name__}.")
        if hasattr(sources, "__len__"):
            self.expect(len(sources) * crops)
        for chunk in batched(sources, 256):
            yield from zip(chunk, self.answers(chunk, crops, decoding), strict=True)

    def _prediction(self, source: PictureSource, outcome: Outcome, top: int) -> Prediction:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(outcome, UnreadablePicture):
            return Prediction(path, error=str(outcome))
        row, novelty = outcome.probabilities, outcome.novelty
        decided = self.decide(in_numpy, row[None], None if novelty is None else np.array([novelty]))
        unknown, review = (bool(decided[key][0]) if key in decided else None for key in ("unknown", "needs_review"))
        said = self.task.described(row, decided, self.classes)
        said["top"] = [Guess(*pair) for pair in islice(said.get("top", ()), top)]
        prediction = Prediction(path, **said, unknown=unknown, novelty=novelty, needs_review=review)
        prediction.remember(self, source)
        return prediction


class Model(Predictor):
    """An engine that gives features, and a linear layer on them."""

    stored_metrics = b"{}"  # a run's metrics.json

    def __init__(self, config: ModelConfig, engine: Engine, batch_size: int, aliases: Mapping[str, str] | None) -> None:
        self.classes, self.task, self.aliases = config.classes, config.task, aliases or {}
        self.engine, self._batch_size = engine, batch_size
        self.adopt(config)

    def adopt(self, config: ModelConfig) -> None:
        """Take a card that differs in its calibration."""
        self.config, calibration = config, config.calibration
        self.calibration = calibration
        self.thresholds = config.task.thresholds(calibration.thresholds, len(config.classes))
        self.novelty_limit = None if config.references is None else calibration.novelty_limit
        self.review_limit, self.max_error = calibration.review_limit, calibration.max_error

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.config.name}, {some(self.classes)}>"

    def _repr_html_(self) -> str:
        from sightsmith.model.showing import model_html  # that module builds on this one

        return model_html(self, json.loads(self.stored_metrics))

    def refuse(self, share: float) -> None:
        """Call this share of ordinary pictures unknown."""
        own, measured = self.calibration, self.config.references is not None or self.task.normal
        require(measured, f"{self.config.name} has no reference features; drop --refuse.")
        require(own.score_limit is None, "--catch has set this model's limit, so --refuse cannot; leave it out.")
        if self.review_limit is not None and share < own.refuse:
            warn("The error target counts on more pictures being unknown; `sightsmith calibrate --refuse` sets both.")
        self.adopt(replace(self.config, calibration=replace(own, refuse=share)))
        if note := self.config.calibration.refusal_note:
            warn(note)

    @property
    @abstractmethod
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weight and bias."""

    @abstractmethod
    def positions(self, pixels: np.ndarray) -> list[np.ndarray]:
        """For one picture, each tap's H×W×C features. Empty where the model has no features by position."""

    @abstractmethod
    def size(self) -> dict[str, int | None]:
        """Its number of `parameters`, if that is known, and its `bytes`."""

    @abstractmethod
    def seconds(self) -> float:
        """The time for one picture in a batch: in eager PyTorch, or for an exported file in its engine."""

    def answers(self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions) -> list[Outcome]:
        """Views stream through in small batches, so 144 crops take no more memory than one."""
        unreadable: dict[int, UnreadablePicture] = {}
        sums: dict[int, list[np.ndarray]] = {}
        for batch in batched(self._views(sources, crops, decoding, unreadable), self._batch_size):
            indices, pixels = zip(*batch, strict=True)
            for index, *parts in zip(indices, *self._outputs(self.engine(np.stack(pixels))), strict=True):
                earlier = sums.get(index, [0] * len(parts))
                sums[index] = [total + part / crops for total, part in zip(earlier, parts, strict=True)]
        return [unreadable.get(index) or _answer(*sums[index]) for index in range(len(sources))]

    def answers_from(self, features: np.ndarray) -> list[Answer]:
        return [_answer(*parts) for parts in zip(*self._outputs(features), strict=True)]

    def logits(self, features: np.ndarray) -> np.ndarray:
        weight, bias = self.linear
        return products(features, weight) + bias

    def _outputs(self, features: np.ndarray) -> list[np.ndarray]:
        config, logits = self.config, self.logits(features)
        outputs = [config.calibrated(in_numpy, logits), features]
        if config.references is None:
            return outputs + [features[:, 0]] * bool(config.task.normal)
        distance = distances(features, config.references)
        return [*outputs, novelty(in_numpy, config.task, distance, logits, config.calibration.novelty_lead)]

    def _views(
        self,
        sources: Sequence[PictureSource],
        crops: int,
        decoding: DecodeOptions,
        unreadable: dict[int, UnreadablePicture],
    ) -> Iterator[tuple[int, np.ndarray]]:
        preprocessing = self.config.preprocessing

        def read(source: PictureSource) -> Iterable[np.ndarray] | UnreadablePicture:
            try:
                made = views(preprocessing.read(source, decoding.max_pixels), preprocessing, crops)
            except UnreadablePicture as error:
                return error
            return list(made) if crops <= 2 else made  # a few views are resized here, beside the network

        # PIL images load lazily, from a file that several of them may share.
        alone = len(sources) == 1 or any(isinstance(source, Image.Image) for source in sources)
        for index, made in enumerate(ordered_map(read, sources, 0 if alone else decoding.threads, 4)):
            if isinstance(made, UnreadablePicture):
                unreadable[index] = made
            else:
                yield from ((index, view) for view in made)


def _answer(chances: np.ndarray, features: np.ndarray, distance: np.ndarray | None = None) -> Answer:
    return Answer(chances, features, None if distance is None else float(distance))
