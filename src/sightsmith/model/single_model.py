"""How a single model answers, whatever runs its network."""

import json
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.thumbnails import to_data_url
from sightsmith.images.crops import views
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.images.tiles import Tiles
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.decision import list_watches, reason_texts
from sightsmith.model.engines.runtimes import Engine
from sightsmith.model.evidence import ExaminedPicture, examine
from sightsmith.model.inference import Inference, InferenceOrError
from sightsmith.model.locating import find_box, located_class
from sightsmith.model.notebook import PICTURE_SIDE, model_html
from sightsmith.model.novelty import dot_products, novelty, reference_distances
from sightsmith.model.predictor import Predictor
from sightsmith.model.tiled import MAX_TILING_THREADS, TileFeatures, pool_logits
from sightsmith.support.console import warn
from sightsmith.support.errors import UnreadablePicture, require, short_list
from sightsmith.support.parallel import batched, ordered_map
from sightsmith.tasks.operators import in_numpy


class Model(Predictor):
    """A single model: an engine that turns pictures into features, and a linear layer on those."""

    stored_metrics = b"{}"  # For a run, this is the content of its metrics.json.
    scored_calibration: Calibration | None = None  # Those metrics were measured under this.

    def __init__(self, config: ModelConfig, engine: Engine, batch_size: int, aliases: Mapping[str, str] | None) -> None:
        self.classes = config.classes
        self.task = config.task
        self.aliases = aliases or {}
        self.engine = engine
        self._batch_size = batch_size
        self.set_config(config)

    def set_config(self, config: ModelConfig) -> None:
        """Replace the config by one that differs only in its calibration and references."""
        calibration = config.calibration
        self.config = config
        self.calibration = calibration
        self.thresholds = config.task.deciding.thresholds(calibration.thresholds, len(config.classes))
        self.novelty_limit = None if config.references is None else calibration.novelty_limit
        self.review_limit = calibration.review_limit
        self.max_error = calibration.max_error
        self.catch_targets = config.task.calibrating.catch_targets(calibration.catch, config.classes)
        self.watches = list_watches(calibration, config.classes, list(self.catch_targets))
        self.reasons = reason_texts(calibration, config.classes, self.watches)

    def change_calibration(self, **changes: Any) -> None:
        """Give some fields of the calibration new values."""
        self.set_config(replace(self.config, calibration=replace(self.calibration, **changes)))

    def current_metrics(self) -> dict[str, Any]:
        """Return the stored scores, or none if the model's limits have been changed since they were measured."""
        return json.loads(self.stored_metrics) if self.calibration == self.scored_calibration else {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.config.name}, {short_list(self.classes)}>"

    def _repr_html_(self) -> str:
        return model_html(self.config, json.loads(self.stored_metrics))

    def illustrate(self, source: PictureSource, label: str | None) -> dict[str, Markup]:
        """Return a picture, its heat map for a label and any close-up, as a notebook shows them."""
        examined = examine(self, source, MAX_PIXELS)
        if self.is_tiled:  # The heat goes with the prediction's box.
            class_number = located_class(self, self.infer_from_examined(examined).outputs)
        else:
            class_number = self.classes.index(label) if label else 0
        evidence = examined.evidence(class_number)

        pictures = {"The picture": evidence.draw_picture(PICTURE_SIDE), "Heat map": evidence.draw_heat(PICTURE_SIDE)}
        if evidence.close_up:
            pictures["Close-up"] = evidence.close_up
        return {name: to_data_url(picture, PICTURE_SIDE) for name, picture in pictures.items()}

    def refuse(self, share: float) -> None:
        """Set the limit for novelty so that this share of ordinary pictures is called unknown."""
        require(self.config.measures_novelty, f"{self.config.name} has no test for unknown pictures; drop --refuse.")
        require(
            self.calibration.score_limit is None,
            "--catch has set this model's limit, so --refuse cannot; leave it out.",
        )
        if self.review_limit is not None and share < self.calibration.refuse:
            warn("With a lower --refuse, the error target may not hold; `sightsmith calibrate --refuse` keeps it.")
        self.change_calibration(refuse=share)
        if self.calibration.refusal_caveat:
            warn(self.calibration.refusal_caveat)

    @property
    @abstractmethod
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weight and bias."""

    @abstractmethod
    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return one picture's H×W×C features for each stage that the head reads, if the model can give them."""

    @abstractmethod
    def features_and_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the features of a batch, and from the same pass its N×H×W×C maps for each stage, if there are any."""

    @abstractmethod
    def size(self) -> dict[str, int | None]:
        """Return the model's number of `parameters`, if that is known, and its size in `bytes`."""

    @abstractmethod
    def seconds(self) -> float:
        """Measure the time for one picture in a batch: in eager PyTorch, or for an exported file in its engine."""

    def warming_up(self) -> AbstractContextManager[None]:
        """Return a context in which the model is given made-up pictures, and so judges no precision by them."""
        return nullcontext()

    @property
    def is_tiled(self) -> bool:
        return self.config.preprocessing.tile is not None

    @property
    def region(self) -> str | None:
        return self.config.preprocessing.region

    def class_sizes(self) -> dict[str, int]:
        metrics = json.loads(self.stored_metrics)
        per_class = (metrics | metrics.get("held_out", {})).get("per_class", {})
        return {name: per_class[name]["support"] for name in self.classes if name in per_class}

    @property
    def feature_count(self) -> int:
        weight, _ = self.linear
        return weight.shape[1]

    def infer(
        self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions, locate: bool = True
    ) -> list[InferenceOrError]:
        """Return each picture's numbers, pooled from its tiles or else as the mean over its views.

        The views stream through in small batches, so 144 crops take no more memory than one.
        """
        if self.is_tiled:
            return list(self._infer_in_tiles(sources, decoding, locate))

        errors: dict[int, UnreadablePicture] = {}
        means: dict[int, list[Any]] = defaultdict(lambda: [0, 0, 0])  # Each is of the outputs, features and novelty.
        for batch in batched(self._views(sources, crops, decoding, errors), self._batch_size):
            indices, pixels = zip(*batch, strict=True)
            features = self.engine(np.stack(pixels))
            outputs, novelties = self._outputs_and_novelties(features, self.logits(features))
            for view, index in enumerate(indices):
                mean = means[index]
                mean[0] += outputs[view] / crops
                mean[1] += features[view] / crops
                mean[2] += novelties[view] / crops
        return [errors.get(index) or self._inference(*means[index]) for index in range(len(sources))]

    def infer_from_features(self, features: np.ndarray) -> list[Inference]:
        """Return the numbers for pictures whose features are known already."""
        outputs, novelties = self._outputs_and_novelties(features, self.logits(features))
        return list(map(self._inference, outputs, features, novelties))

    def infer_from_tiles(self, features: TileFeatures) -> Inference:
        """Return the numbers for a picture whose tiles' features are known already, without its box."""
        config = self.config
        row = features.pooled(config.feature_is_novelty)
        logits = pool_logits(in_numpy, self.logits(features.rows)[None], features.area, config.pooling, config.task)
        [outputs], [novelty] = self._outputs_and_novelties(row[None], logits)
        return self._inference(outputs, row, novelty)

    def infer_from_examined(self, examined: ExaminedPicture) -> Inference:
        """Return the numbers for a picture that is about to be explained, without its box."""
        features = examined.features
        if isinstance(features, TileFeatures):
            return self.infer_from_tiles(features)
        [inference] = self.infer_from_features(features[None])
        return inference

    def tile_features(self, tiles: Tiles) -> TileFeatures:
        """Run a picture's tiles through the network."""
        return TileFeatures.compute(self.engine, tiles, self._batch_size)

    def _infer_in_tiles(
        self, sources: Sequence[PictureSource], decoding: DecodeOptions, locate: bool
    ) -> Iterator[InferenceOrError]:
        """Yield each picture's numbers. The next pictures are cut into tiles while the network runs."""

        def read(source: PictureSource) -> Tiles | UnreadablePicture:
            try:
                return self.config.preprocessing.read_tiles(source, decoding.max_pixels)
            except UnreadablePicture as error:
                return error

        threads = min(_reading_threads(sources, decoding), MAX_TILING_THREADS)
        for index, tiles in enumerate(ordered_map(read, sources, threads)):
            if isinstance(tiles, UnreadablePicture):
                yield tiles
                continue
            self.expect(len(tiles.boxes) * (len(sources) - index))
            features = self.tile_features(tiles)
            inference = self.infer_from_tiles(features)
            if locate:
                box = find_box(self, tiles, features, located_class(self, inference.outputs))
                inference = replace(inference, box=box)
            yield inference

    def logits(self, features: np.ndarray) -> np.ndarray:
        weight, bias = self.linear
        return dot_products(features, weight) + bias

    def _outputs_and_novelties(self, features: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the calibrated outputs for some features, and the novelties, which are 0 if the model has none."""
        config = self.config
        if config.references is not None:
            distances = reference_distances(features, config.references)
            novelties = novelty(in_numpy, config.task, distances, logits, config.calibration.novelty_lead)
        elif config.feature_is_novelty:
            novelties = features[:, 0]
        else:
            novelties = np.zeros(len(features))
        return config.calibrated_outputs(in_numpy, logits), novelties

    def _inference(self, outputs: np.ndarray, features: np.ndarray, novelty: float) -> Inference:
        return Inference(outputs, features, float(novelty) if self.config.measures_novelty else None)

    def _views(
        self,
        sources: Sequence[PictureSource],
        crops: int,
        decoding: DecodeOptions,
        errors: dict[int, UnreadablePicture],
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield every view with the index of its picture. A picture that cannot be read is entered in `errors`."""
        preprocessing = self.config.preprocessing

        def read(source: PictureSource) -> Iterable[np.ndarray] | UnreadablePicture:
            try:
                lazy_views = views(preprocessing.read(source, decoding.max_pixels), preprocessing, crops)
            except UnreadablePicture as error:
                return error
            # One or two views are resized on this thread, beside the network. More would take too much memory.
            return list(lazy_views) if crops <= 2 else lazy_views

        for index, result in enumerate(ordered_map(read, sources, _reading_threads(sources, decoding), 4)):
            if isinstance(result, UnreadablePicture):
                errors[index] = result
                continue
            for view in result:
                yield index, view


def _reading_threads(sources: Sequence[PictureSource], decoding: DecodeOptions) -> int:
    """Return the number of threads to decode these pictures on. With 0, the caller's thread decodes them."""
    # PIL images load lazily, from a file that several of them may share, so they are not read on threads.
    has_pil_images = any(isinstance(source, Image.Image) for source in sources)
    return 0 if len(sources) == 1 or has_pil_images else decoding.threads
