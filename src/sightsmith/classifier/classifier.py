"""Predicting with one model or an ensemble."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sightsmith.classifier.hardware import pictures_per_pass, to_device
from sightsmith.classifier.storage import Card, holds_model, write_model
from sightsmith.data.crops import check_crops, views
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.parallel import batched, default_workers, ordered_map
from sightsmith.errors import UnreadablePicture, require, some
from sightsmith.files import PathLike, make_folder
from sightsmith.networks.network import Network

Row = np.ndarray | UnreadablePicture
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

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        values = {**vars(self), "top": [vars(guess) for guess in self.top]}
        return {key: value for key, value in values.items() if key != "error"}


class Predictor(ABC):
    classes: list[str]
    aliases: Mapping[str, str]  # other names that a data set may give the classes

    @abstractmethod
    def probabilities(self, sources: Sequence[Source], crops: int, max_pixels: int, workers: int) -> list[Row]:
        """A row over `classes` for each source, or why it cannot be read."""

    @abstractmethod
    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """A row of features for each picture: what the last linear layer sees."""

    def predict(
        self,
        sources: Sources,
        *,
        top: int = 5,
        crops: int = 1,
        max_pixels: int = MAX_PIXELS,
        workers: int | None = None,
    ) -> list[Prediction]:
        """A prediction for each path, PIL image or array, in order."""
        require(top >= 1, f"--top must be at least 1, not {top}.")
        check_crops(crops)
        workers = default_workers() if workers is None else workers
        return [
            self._prediction(source, row, top)
            for chunk in batched(_many(sources), 256)
            for source, row in zip(chunk, self.probabilities(chunk, crops, max_pixels, workers), strict=True)
        ]

    def _prediction(self, source: Source, row: Row, top: int) -> Prediction:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(row, UnreadablePicture):
            return Prediction(path, error=str(row))
        guesses = [Guess(self.classes[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:top]]
        return Prediction(path, guesses[0].label, guesses[0].probability, guesses)


class Classifier(Predictor):
    def __init__(
        self, card: Card, network: Network, device: torch.device, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.card = card
        self.classes = card.classes
        self.aliases = aliases or {}
        self.device = device
        self.network = to_device(network, device).eval()

    def probabilities(self, sources: Sequence[Source], crops: int, max_pixels: int, workers: int) -> list[Row]:
        return self._mean_over_views(lambda x: self.network(x).softmax(1), sources, crops, max_pixels, workers)

    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        listed = list(_many(sources))
        rows = self._mean_over_views(self.network.features, listed, 1, max_pixels, default_workers())
        for index, (source, row) in enumerate(zip(listed, rows, strict=True)):
            if isinstance(row, UnreadablePicture):
                name = source if isinstance(source, str | os.PathLike) else f"picture {index}"
                raise UnreadablePicture(f"Cannot read {name} ({row}); mend it, or leave it out.")
        return np.array(rows, np.float32).reshape(len(rows), self.network.head.linear.in_features)

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        require(not holds_model(folder), f"{folder} holds a model already; give another folder.")
        make_folder(folder)
        write_model(folder, self.card, self.network.state_dict())

    @torch.inference_mode()
    def _mean_over_views(
        self,
        run: Callable[[Tensor], Tensor],
        sources: Sequence[Source],
        crops: int,
        max_pixels: int,
        workers: int,
    ) -> list[Row]:
        """Views stream through in small batches, so 144 crops take no more memory than one."""
        preprocessing = self.card.preprocessing
        rows: dict[int, Any] = {}

        def read(source: Source) -> Image.Image | UnreadablePicture:
            try:
                return preprocessing.read(source, max_pixels)
            except UnreadablePicture as error:
                return error

        def all_views() -> Iterator[tuple[int, np.ndarray]]:
            # PIL images load lazily, from a file that several of them may share.
            alone = len(sources) == 1 or any(isinstance(source, Image.Image) for source in sources)
            for index, picture in enumerate(ordered_map(read, sources, 0 if alone else workers, 4)):
                if isinstance(picture, UnreadablePicture):
                    rows[index] = picture
                else:
                    yield from ((index, view) for view in views(picture, preprocessing, crops))

        for batch in batched(all_views(), pictures_per_pass(preprocessing.size, self.device)):
            indices, pixels = zip(*batch, strict=True)
            outputs = run(preprocessing.normalise(np.stack(pixels), self.device)).cpu().numpy()
            for index, output in zip(indices, outputs, strict=True):
                rows[index] = rows.get(index, 0) + output / crops
        return [rows[index] for index in range(len(sources))]


class Ensemble(Predictor):
    """The mean of several models' probabilities. Each reads the pictures at its own size."""

    def __init__(self, members: Sequence[Classifier]) -> None:
        self.members = members
        self.classes, self.aliases = members[0].classes, members[0].aliases
        self._columns = []
        for number, member in enumerate(members, 1):
            apart = sorted(set(member.classes) ^ set(self.classes))
            require(
                not apart,
                f"Models 1 and {number} do not share the classes {some(apart)}; "
                "an ensemble needs models trained on the same classes.",
            )
            column = {name: index for index, name in enumerate(member.classes)}
            self._columns.append([column[name] for name in self.classes])

    def probabilities(self, sources: Sequence[Source], crops: int, max_pixels: int, workers: int) -> list[Row]:
        answers = [member.probabilities(sources, crops, max_pixels, workers) for member in self.members]
        return [self._mean(rows) for rows in zip(*answers, strict=True)]

    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        listed = list(_many(sources))
        return np.hstack([member.embed(listed, max_pixels=max_pixels) for member in self.members])

    def _mean(self, rows: Sequence[Row]) -> Row:
        aligned = []
        for row, columns in zip(rows, self._columns, strict=True):
            if isinstance(row, UnreadablePicture):
                return row
            aligned.append(row[columns])
        return np.mean(aligned, axis=0)


def _many(sources: Any) -> Iterable[Source]:
    """One picture stands for a list of one; an array of four dimensions is a batch."""
    single = isinstance(sources, str | bytes | os.PathLike | Image.Image)
    return [sources] if single or (isinstance(sources, np.ndarray) and sources.ndim < 4) else sources
