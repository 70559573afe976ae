"""Predicting with one model."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sightsmith.classifier.predictor import Answer, Outcome, Predictor
from sightsmith.classifier.storage import Card, holds_model, write_model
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
        self.card, self.classes, self.aliases = card, card.classes, aliases or {}
        self._engine, self._batch_size = engine, batch_size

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
            features = self._engine(np.stack(pixels))
            for index, *parts in zip(indices, self._probabilities(features), features, strict=True):
                earlier = sums.get(index, [0] * len(parts))
                sums[index] = [total + part / crops for total, part in zip(earlier, parts, strict=True)]
        return [unreadable.get(index) or Answer(*sums[index]) for index in range(len(sources))]

    def _probabilities(self, features: np.ndarray) -> np.ndarray:
        weight, bias = self.linear
        return F.linear(torch.from_numpy(features).to(weight.device), weight, bias).softmax(1).cpu().numpy()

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

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        require(not holds_model(folder), f"{folder} holds a model already; give another folder.")
        make_folder(folder)
        write_model(folder, self.card, self.network.state_dict())
