"""Choosing the pictures that an export is checked on, and getting `predict`'s answers for them.

The pictures come from `--data` if it is given. Otherwise they are the run's validation pictures, and if none of those
can be read, they are made up.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.exporting.comparison import NamedOutputs, as_named_outputs
from sightsmith.images.decoding import PictureSource
from sightsmith.model.predictor import Inference
from sightsmith.runs.folder import RunDir
from sightsmith.support.quantities import Size

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_MAX_CHECKED_PICTURES = 1000
_MAX_CALIBRATION_PICTURES = 100

PictureOrigin = Literal["given", "validation", "made-up"]


@dataclass(frozen=True)
class CheckSet:
    """The readable pictures that an export is checked on, with the answers that the file must give for them."""

    origin: PictureOrigin
    sources: list[PictureSource]
    expected: NamedOutputs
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
    check_set = _predict_check_set(classifier, "given", [example.source for example in examples], decoding, examples)
    return replace(check_set, calibration_examples=calibration_examples)


def default_check_set(classifier: "Classifier", run_folder: Path | None, decoding: DecodeOptions) -> CheckSet:
    """Return a check set of a run's validation pictures, or of made-up ones if there are none that can be read."""
    if run_folder:
        check_set = _predict_check_set(classifier, "validation", _validation_files(RunDir(run_folder)), decoding)
        if check_set.sources:
            return check_set
    pictures = list(made_up_pictures(classifier.config.preprocessing.size))
    return _predict_check_set(classifier, "made-up", pictures, decoding)


def made_up_pictures(size: Size, count: int = 24) -> Iterator[PictureSource]:
    """Yield smooth random patterns of about that size and of many proportions. They are the same on every call."""
    random = np.random.default_rng(0)
    for _ in range(count):
        rows, columns = random.integers(2, 12, 2)
        pattern = random.integers(0, 256, (rows, columns, 3), np.uint8)
        height, width = (max(1, round(side * random.uniform(0.7, 1.9))) for side in size)
        yield Image.fromarray(pattern).resize((width, height), Image.Resampling.BICUBIC)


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
    results = _in_fp32_on_cpu(classifier).infer(sources, 1, decoding)
    inferences = {index: result for index, result in enumerate(results) if isinstance(result, Inference)}
    if not inferences:
        return CheckSet(origin, sources=[], expected={})
    return CheckSet(
        origin,
        sources=[sources[index] for index in inferences],
        expected=as_named_outputs(classifier, list(inferences.values())),
        examples=[example for index, example in enumerate(examples) if index in inferences],
    )


def _in_fp32_on_cpu(classifier: "Classifier") -> "Classifier":
    """Return the same model in single precision on the CPU.

    A loaded model may run on a GPU or in half precision, and that rounding is no fault of an exported file.
    """
    # `--help` and the light runtime's server import this module without torch.
    import torch

    from sightsmith.model.engines.runner import Compute
    from sightsmith.model.torch_model import Classifier

    network = classifier.network
    if classifier.device.type != "cpu":
        network = deepcopy(network)  # The new classifier moves its network, and the user's must stay where it is.
    return Classifier(classifier.config, network, Compute(torch.device("cpu"), precision="fp32"))
