"""Predicting with one model."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sightsmith.classifier.card import Calibration, Card
from sightsmith.classifier.novelty import novelty
from sightsmith.classifier.prediction_table import HELD_OUT_FILE, Row, parse_rows
from sightsmith.classifier.predictor import Answer, Outcome, Predictor
from sightsmith.classifier.storage import HISTORY_FILE, holds_model, read_model, write_model
from sightsmith.console import warn
from sightsmith.data.crops import views
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.reader import DecodeOptions
from sightsmith.engines.hardware import to_device
from sightsmith.engines.runner import Compute, Runner
from sightsmith.engines.runtimes import Engine
from sightsmith.errors import UnreadablePicture, require
from sightsmith.files import PathLike, current, make_folder
from sightsmith.networks.network import Network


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
    def linear(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight and bias."""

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
        return F.linear(torch.from_numpy(features).to(weight.device), weight, bias).cpu().numpy()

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


class Classifier(Model):
    """A trained model, as `train` and `load` return it.

    Attributes:
        classes: The names of the classes, in the order of the network's outputs.
        network: The `nn.Module`. Changing its weights drops the calibration, which was fitted to them.
    """

    def __init__(
        self, card: Card, network: Network, compute: Compute, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.device = compute.device
        self.network = to_device(network, self.device).eval()
        self.runner = Runner(card.program(self.network), compute)
        self._versions, self._checksum = _versions(self.network), _checksum(self.network)
        self._history, self._held_out = b"[]", b""
        super().__init__(card, self.runner, self.runner.batch_size, aliases)

    @classmethod
    def read(cls, folder: Path, compute: Compute) -> "Classifier":
        classifier = cls(*read_model(folder), compute)
        classifier.folder = folder
        with suppress(OSError):  # the two model files may have been copied alone
            classifier._history = current(folder / HISTORY_FILE).read_bytes()
        with suppress(OSError):
            classifier._held_out = current(folder / HELD_OUT_FILE).read_bytes()
        return classifier

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each epoch of training. It is empty for a head on a frozen network."""
        return json.loads(self._history)

    @property
    def held_out(self) -> list[Row]:
        """The rows of held_out.csv: each picture's answer from a model that had seen neither it nor its group."""
        return parse_rows(self._held_out, HELD_OUT_FILE)

    @property
    def linear(self) -> tuple[Tensor, Tensor]:
        return self.network.head.linear.weight.detach(), self.network.head.linear.bias.detach()

    def expect(self, views: int) -> None:
        self.runner.expect(views)

    def answers(self, sources: Sequence[Source], crops: int, decoding: DecodeOptions) -> list[Outcome]:
        if _versions(self.network) != self._versions:  # far cheaper than the checksum
            self.follow_weights()
        return super().answers(sources, crops, decoding)

    def attention_maps(self, picture: Source, *, max_pixels: int = MAX_PIXELS) -> dict[str, np.ndarray]:
        """The attention weights of each block of a CoAtNet or a MaxViT for one picture, by the block's name.

        Each is heads×H×W×h×w. For the query at each position of the H×W grid, it holds weights that sum to 1
        over h×w keys: the whole grid in CoAtNet, and the query's own window or grid group in MaxViT.
        """
        preprocessing = self.card.preprocessing
        pixels = np.stack([preprocessing.pixels(preprocessing.read(picture, max_pixels))])
        maps = self.network.attention_maps(preprocessing.normalise(pixels, self.device))
        return {name: weights[0].cpu().numpy() for name, weights in maps.items()}

    def save(self, folder: PathLike) -> None:
        """Write model.json and model.safetensors into a folder that holds no model yet."""
        folder = Path(folder).expanduser()
        require(not holds_model(folder), f"{folder} holds a model already; give another folder.")
        self.follow_weights()
        make_folder(folder)
        write_model(folder, self.card, self.network.state_dict())

    def follow_weights(self) -> None:
        """If the network's weights have been changed, drop the calibration and any engine compiled from them."""
        self._versions, checksum = _versions(self.network), _checksum(self.network)
        if checksum == self._checksum:
            return
        self._checksum, self._held_out = checksum, b""
        self.engine = self.runner = Runner(self.card.program(self.network), self.runner.compute)
        if self.card.calibration != Calibration():
            warn(
                "The network's weights have changed, so its calibration and its test for unknown pictures are dropped."
            )
            self.adopt(replace(self.card, calibration=Calibration(), references=None))


def _versions(network: Network) -> list[tuple[int, int]]:
    """PyTorch counts the changes made in place to each tensor."""
    return [(id(weight), 0 if weight.is_inference() else weight._version) for weight in network.parameters()]


def _checksum(network: Network) -> int:
    checksum = 0
    for tensor in network.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
