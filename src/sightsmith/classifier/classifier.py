"""Predicting with one model."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sightsmith.classifier.calibration import novelty, probabilities
from sightsmith.classifier.predictor import Answer, Outcome, Predictor
from sightsmith.classifier.storage import Card, holds_model, read_model, write_model
from sightsmith.data.crops import views
from sightsmith.data.decoding import Source
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.reader import Reading
from sightsmith.engines.hardware import to_device
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Compute, Runner
from sightsmith.engines.runtimes import Engine
from sightsmith.errors import UnreadablePicture, require
from sightsmith.files import PathLike, make_folder
from sightsmith.networks.network import Network


class Model(Predictor):
    """An engine that gives features, and a linear layer on them."""

    def __init__(self, card: Card, engine: Engine, batch_size: int, aliases: Mapping[str, str] | None) -> None:
        self.classes, self.aliases = card.classes, aliases or {}
        self.engine, self._batch_size = engine, batch_size
        self.adopt(card)

    def adopt(self, card: Card) -> None:
        """Take a card that differs in its calibration."""
        self.card, calibration = card, card.calibration
        self.thresholds = np.array(calibration.thresholds or [0.5] * len(card.classes)) if card.multi_label else None
        self.novelty_limit = None if card.references is None else calibration.novelty_limit

    def refuse(self, share: float) -> None:
        """Call this share of ordinary pictures unknown."""
        require(self.card.references is not None, f"{self.card.name} has no reference features; drop --refuse.")
        self.adopt(replace(self.card, calibration=replace(self.card.calibration, refuse=share)))

    @property
    @abstractmethod
    def linear(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight and bias."""

    def answers(self, sources: Sequence[Source], crops: int, reading: Reading) -> list[Outcome]:
        """Views stream through in small batches, so 144 crops take no more memory than one."""
        unreadable: dict[int, UnreadablePicture] = {}
        sums: dict[int, list[np.ndarray]] = {}
        for batch in batched(self._views(sources, crops, reading, unreadable), self._batch_size):
            indices, pixels = zip(*batch, strict=True)
            for index, *parts in zip(indices, *self._read_off(self.engine(np.stack(pixels))), strict=True):
                earlier = sums.get(index, [0] * len(parts))
                sums[index] = [total + part / crops for total, part in zip(earlier, parts, strict=True)]
        return [unreadable.get(index) or _answer(*sums[index]) for index in range(len(sources))]

    def answers_from(self, features: np.ndarray) -> list[Answer]:
        return [_answer(*parts) for parts in zip(*self._read_off(features), strict=True)]

    def logits(self, features: np.ndarray) -> Tensor:
        weight, bias = self.linear
        return F.linear(torch.from_numpy(features).to(weight.device), weight, bias)

    def _read_off(self, features: np.ndarray) -> list[np.ndarray]:
        card = self.card
        chances = probabilities(self.logits(features), card.multi_label, card.calibration.temperature)
        return [chances, features, *([] if card.references is None else [novelty(features, card.references)])]

    def _views(
        self, sources: Sequence[Source], crops: int, reading: Reading, unreadable: dict[int, UnreadablePicture]
    ) -> Iterator[tuple[int, np.ndarray]]:
        preprocessing = self.card.preprocessing

        def read(source: Source) -> Iterable[np.ndarray] | UnreadablePicture:
            try:
                made = views(preprocessing.read(source, reading.max_pixels), preprocessing, crops)
            except UnreadablePicture as error:
                return error
            return list(made) if crops <= 2 else made  # a few views are resized here, beside the network

        # PIL images load lazily, from a file that several of them may share.
        alone = len(sources) == 1 or any(isinstance(source, Image.Image) for source in sources)
        for index, made in enumerate(ordered_map(read, sources, 0 if alone else reading.threads, 4)):
            if isinstance(made, UnreadablePicture):
                unreadable[index] = made
            else:
                yield from ((index, view) for view in made)


def _answer(chances: np.ndarray, features: np.ndarray, strangeness: np.ndarray | None = None) -> Answer:
    return Answer(chances, features, None if strangeness is None else float(strangeness))


class Classifier(Model):
    def __init__(
        self, card: Card, network: Network, compute: Compute, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.device = compute.device
        self.network = to_device(network, self.device).eval()
        self.runner = Runner(Program(Features(self.network), card.spec, card.preprocessing), compute)
        super().__init__(card, self.runner, self.runner.batch_size, aliases)

    @property
    def linear(self) -> tuple[Tensor, Tensor]:
        return self.network.head.linear.weight.detach(), self.network.head.linear.bias.detach()

    def expect(self, views: int) -> None:
        self.runner.expect(views)

    @classmethod
    def read(cls, folder: Path, compute: Compute) -> "Classifier":
        classifier = cls(*read_model(folder), compute)
        classifier.folder = folder
        return classifier

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        require(not holds_model(folder), f"{folder} holds a model already; give another folder.")
        make_folder(folder)
        write_model(folder, self.card, self.network.state_dict())
