"""Predicting with one model, whatever runs its network. It needs no torch."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from sightsmith.classifier.card import Card
from sightsmith.classifier.novelty import novelty, products
from sightsmith.classifier.predictor import Answer, Outcome, Predictor
from sightsmith.console import warn
from sightsmith.data.crops import views
from sightsmith.data.decoding import Source
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.reader import DecodeOptions
from sightsmith.engines.runtimes import Engine
from sightsmith.errors import UnreadablePicture, require


class Model(Predictor):
    """An engine that gives features, and a linear layer on them."""

    def __init__(self, card: Card, engine: Engine, batch_size: int, aliases: Mapping[str, str] | None) -> None:
        self.classes, self.task, self.aliases = card.classes, card.task, aliases or {}
        self.engine, self._batch_size = engine, batch_size
        self.adopt(card)

    def adopt(self, card: Card) -> None:
        """Take a card that differs in its calibration."""
        self.card, calibration = card, card.calibration
        self.thresholds = card.task.thresholds(calibration.thresholds, len(card.classes))
        self.novelty_limit = None if card.references is None else calibration.novelty_limit
        self.review_limit, self.max_error = calibration.review_limit, calibration.max_error

    def refuse(self, share: float) -> None:
        """Call this share of ordinary pictures unknown."""
        require(self.card.references is not None, f"{self.card.name} has no reference features; drop --refuse.")
        if self.max_error and share < self.card.calibration.refuse:
            warn("The error target counts on more pictures being unknown; `sightsmith calibrate --refuse` sets both.")
        self.adopt(replace(self.card, calibration=replace(self.card.calibration, refuse=share)))

    @property
    @abstractmethod
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weight and bias."""

    @abstractmethod
    def positions(self, pixels: np.ndarray) -> list[np.ndarray]:
        """For one picture, each tap's H×W×C features. Empty where the model has no features by position."""

    def answers(self, sources: Sequence[Source], crops: int, decoding: DecodeOptions) -> list[Outcome]:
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
        card = self.card
        chances = card.task.probabilities(self.logits(features) / card.calibration.temperature)
        return [chances, features, *([] if card.references is None else [novelty(features, card.references)])]

    def _views(
        self, sources: Sequence[Source], crops: int, decoding: DecodeOptions, unreadable: dict[int, UnreadablePicture]
    ) -> Iterator[tuple[int, np.ndarray]]:
        preprocessing = self.card.preprocessing

        def read(source: Source) -> Iterable[np.ndarray] | UnreadablePicture:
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
