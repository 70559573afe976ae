"""Choosing the pictures that an export is checked on, and getting `predict`'s answers for them.

The pictures come from `--data` if it is given. Otherwise they are the run's validation pictures, and if none of those
can be read, they are made up. A tiled model is checked on fewer pictures, since each is the work of many.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import framing_of
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.exporting.comparison import NamedOutputs, as_named_outputs
from sightsmith.images.decoding import MAX_PIXELS, PictureSource, upright_size
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.region import WHOLE_PICTURE, Edge, region_edges
from sightsmith.model.predictor import Inference
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.quantities import Size

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_MAX_CHECKED_PICTURES = 1000
_MAX_CHECKED_TILES = 1000  # No picture is added once there are this many tiles.
_MIN_CHECKED_PICTURES = 2  # Engines are compared by how the features vary, which takes two pictures.
_MAX_CALIBRATION_PICTURES = 100
_MAX_MADE_UP_SPAN = 2048  # A made-up picture grows by at most this much for its region to have the size wanted.

PictureOrigin = Literal["given", "validation", "made-up"]


@dataclass(frozen=True)
class CheckSet:
    """The readable pictures that an export is checked on, with the answers that the file must give for them."""

    origin: PictureOrigin
    sources: list[PictureSource]
    expected: NamedOutputs
    boxes: np.ndarray | None = None  # N×4, if the model is tiled
    # These two are empty unless the pictures come from `--data`. The first has the same pictures with their labels,
    # and the second has other pictures, on which INT8 measures the ranges of the activations.
    examples: list[Example] = field(default_factory=list)
    calibration_examples: list[Example] = field(default_factory=list)


def check_set_from_data(
    classifier: "Classifier", splits: dict[str, Pictures], decoding: DecodeOptions, int8: bool
) -> CheckSet:
    """Return a check set of the user's labelled pictures, from the test split, or else validation, or else training.

    It has no pictures if none can be read.
    """
    checked_split = next(splits[name] for name in ("test", "val", "train") if name in splits)
    known_classes = {*classifier.classes, *classifier.aliases}
    unknown_classes(checked_split, known_classes, strict=False)  # This warns of the classes that are left out.
    candidates = checked_split.select_classes(known_classes)
    shuffled_candidates = candidates.shuffled("export")

    training_split = splits.get("train", checked_split)
    if not int8:
        calibration_examples = []
    elif training_split is checked_split:
        # Up to a quarter of the pictures are taken from the iterator, so that the check gets only the others.
        calibration_count = min(_MAX_CALIBRATION_PICTURES, len(candidates) // 4)
        calibration_examples = list(islice(shuffled_candidates, calibration_count))
    else:
        calibration_examples = list(islice(training_split.shuffled("export"), _MAX_CALIBRATION_PICTURES))

    examples = list(islice(shuffled_candidates, _MAX_CHECKED_PICTURES))
    if not int8:  # INT8 is judged by its score, which takes every picture.
        examples = examples[: _affordable_count(classifier, [example.source for example in examples], decoding)]
    check_set = _predict_check_set(classifier, "given", [example.source for example in examples], decoding, examples)
    return replace(check_set, calibration_examples=calibration_examples)


def default_check_set(classifier: "Classifier", run_folder: Path | None, decoding: DecodeOptions) -> CheckSet:
    """Return a check set of a run's validation pictures, or of made-up ones if there are none that can be read."""
    if run_folder:
        files = _validation_files(RunDir(run_folder))
        step = math.ceil(len(files) / max(1, _affordable_count(classifier, files, decoding)))
        check_set = _predict_check_set(classifier, "validation", files[:: max(1, step)], decoding)
        if check_set.sources:
            return check_set
    pictures = fitting_pictures(classifier.config.preprocessing)
    return _predict_check_set(classifier, "made-up", pictures, decoding)


def made_up_pictures(size: Size, count: int = 24) -> Iterator[PictureSource]:
    """Yield smooth random patterns of about that size and of many proportions. They are the same on every call."""
    random = np.random.default_rng(0)
    for _ in range(count):
        pattern = _random_pattern(random)
        height, width = _varied_size(size, random)
        yield pattern.resize((width, height), Image.Resampling.BICUBIC)


def fitting_pictures(preprocessing: Preprocessing, count: int = 24) -> list[PictureSource]:
    """Return made-up pictures that hold a model's region, or a few of its tiles. If they are huge, there are fewer."""
    left, top, right, bottom = region_edges(preprocessing.region or WHOLE_PICTURE)
    size = (2 * preprocessing.tile, 2 * preprocessing.tile) if preprocessing.tile else preprocessing.size
    random = np.random.default_rng(0)
    pictures: list[PictureSource] = []
    pixel_count = 0
    for _ in range(count):
        pattern = _random_pattern(random)
        region_height, region_width = _varied_size(size, random)
        width = _fitting_side(left, right, region_width)
        height = _fitting_side(top, bottom, region_height)
        pictures.append(pattern.resize((width, height), Image.Resampling.BICUBIC))
        pixel_count += width * height
        if pixel_count > MAX_PIXELS and len(pictures) >= _MIN_CHECKED_PICTURES:
            break
    return pictures


def _random_pattern(random: np.random.Generator) -> Image.Image:
    """Return a picture of a few pixels a side, each of any colour."""
    rows, columns = random.integers(2, 12, 2)
    return Image.fromarray(random.integers(0, 256, (rows, columns, 3), np.uint8))


def _varied_size(size: Size, random: np.random.Generator) -> Size:
    height, width = (max(1, round(side * random.uniform(0.7, 1.9))) for side in size)
    return height, width


def _fitting_side(start: Edge, end: Edge, length: int) -> int:
    """Return a picture's side that holds two edges of a region, which lie about `length` apart if that can be."""
    if not end.is_percent:
        return int(end.number)
    start_pixels, start_percent = (0, start.number) if start.is_percent else (start.number, 0)
    growth = (end.number - start_percent) / 100  # The region grows by this much for each pixel of the side.
    least_side = (start_pixels + 1) / growth
    return math.ceil(least_side + min((length - 1) / growth, _MAX_MADE_UP_SPAN))


def _affordable_count(classifier: "Classifier", sources: Sequence[PictureSource], decoding: DecodeOptions) -> int:
    """Return how many of the first pictures to check on. It is all of them, unless they make too many tiles."""
    if not classifier.is_tiled:
        return len(sources)
    framing = framing_of(classifier.config.preprocessing)
    tile_counts = []
    for number, source in enumerate(sources, 1):
        with suppress(UnreadablePicture):
            tile_counts.append(framing.view_count(upright_size(source, decoding.max_pixels)))
        if sum(tile_counts) >= _MAX_CHECKED_TILES and len(tile_counts) >= _MIN_CHECKED_PICTURES:
            return number
    return len(sources)


def _validation_files(run: RunDir) -> list[Path]:
    """Return an evenly spaced selection of a run's validation pictures, if its record lists them as files."""
    split = run.read_split()
    if not split or not isinstance(split["val"], list) or not split["folders"]["val"]:
        return []
    folder = Path(split["folders"]["val"])
    step = len(split["val"]) // _MAX_CHECKED_PICTURES + 1
    return [folder / name for name in split["val"][::step]]


def _predict_check_set(
    classifier: "Classifier",
    origin: PictureOrigin,
    sources: Sequence[PictureSource],
    decoding: DecodeOptions,
    examples: Sequence[Example] = (),
) -> CheckSet:
    """Return a check set of those pictures that can be read. Any `examples` are the same pictures, with labels."""
    results = _as_exported(classifier).infer(sources, 1, decoding)
    inferences = {index: result for index, result in enumerate(results) if isinstance(result, Inference)}
    if not inferences:
        return CheckSet(origin, sources=[], expected={})
    return CheckSet(
        origin,
        sources=[sources[index] for index in inferences],
        expected=as_named_outputs(classifier, list(inferences.values())),
        boxes=np.array([inference.box for inference in inferences.values()]) if classifier.is_tiled else None,
        examples=[example for index, example in enumerate(examples) if index in inferences],
    )


def _as_exported(classifier: "Classifier") -> "Classifier":
    """Return the same model on the CPU, in fp32 or, if it is an INT8 model, in INT8.

    A loaded model may run on a GPU or in half precision, and that rounding is no fault of an exported file.
    """
    # `--help` and the light runtime's server import this module without torch.
    import torch

    from sightsmith.model.engines.runner import Compute
    from sightsmith.model.torch_model import Classifier

    network = classifier.network
    if classifier.device.type != "cpu":
        network = deepcopy(network)  # The new classifier moves its network, and the user's must stay where it is.
    precision = "auto" if classifier.config.int8 else "fp32"
    return Classifier(classifier.config, network, Compute(torch.device("cpu"), precision=precision))
