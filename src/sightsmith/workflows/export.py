"""`sightsmith export`: write the file only once it has been seen to give the model's answers."""

from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sightsmith.arguments import public
from sightsmith.classifier.card_format import run_folder
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.loading import load
from sightsmith.console import warn
from sightsmith.data.decoding import MAX_PIXELS, Source, decode
from sightsmith.data.finding import Data, find_splits, open_data
from sightsmith.data.labels import unknown_classes
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions, Example, Reader
from sightsmith.data.sources.base import Pictures
from sightsmith.deploy import checking
from sightsmith.deploy.graph import whole_model
from sightsmith.deploy.quantisation import quantised
from sightsmith.errors import SightsmithError, UnreadablePicture, require
from sightsmith.evaluation.metrics import new_metrics
from sightsmith.files import PathLike, make_folder, read_json, replacing
from sightsmith.outputs import output_file
from sightsmith.ownership import EXPORTED
from sightsmith.training.run_dir import RunDir

INT8_DIFFERENCE = 0.04  # that INT8 may move the probabilities by, beside --max-loss
LEAST_SPREAD = 0.02  # of the probabilities, among pictures that tell the classes apart
CHECKED_PICTURES = 1000
CALIBRATION_PICTURES = 100


@public
def export(
    model: Classifier | PathLike,
    out: PathLike,
    *,
    data: Data | None = None,
    int8: bool = False,
    fixed_size: bool = False,
    max_loss: float = 1.0,
    overwrite: bool = False,
    refuse: float | None = None,
    max_pixels: int = MAX_PIXELS,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Write one ONNX file that gives the model's answers, and return what was measured of it.

    Args:
        model: A loaded classifier or a run.
        out: The file to write, ending in .onnx.
        data: Labelled pictures to check the file on. Default: the run's validation pictures.
        int8: Quantise the network, measuring its ranges on `data`.
        fixed_size: Leave resizing out of the file, so that any engine can run it. Its metadata says how to resize.
        max_loss: The points of accuracy that INT8 may cost.
        overwrite: Replace the file if it is an earlier export.
        refuse: The share of ordinary pictures to call unknown, in place of the model's own.
        max_pixels: Refuse pictures with more pixels than this.
    """
    opened = None if data is None else open_data(data)
    out = output_file(out, "--out", ".onnx", opened, reading.get("pictures"), form=EXPORTED)
    decoding = DecodeOptions(max_pixels=max_pixels)
    require(overwrite or not out.exists(), f"{out} exists; give another --out, or add --overwrite.")
    require(opened or not int8, "--int8 measures its ranges and its accuracy on your pictures; give them with --data.")
    require(max_loss >= 0, "--max-loss must be at least 0.")
    classifier = model if isinstance(model, Classifier) else load(model, device="cpu", precision="fp32")
    if not isinstance(classifier, Classifier):
        raise SightsmithError(f"Cannot export {model}; give one run.")
    classifier.follow_weights()
    if refuse is not None:
        classifier = copy(classifier)
        classifier.refuse(refuse)
    splits = opened and find_splits(opened, DataOptions.from_keywords(reading), classifier.labels)
    calibration, examples = _examples(splits, classifier, int8) if splits else ([], [])
    sources: list[Source] = [example.source for example in examples] or _validation_files(model)
    expected = checking.original(classifier, sources, decoding)
    require(expected or not opened, f"No picture in {data} can be read; check them with `sightsmith evaluate`.")
    kind = "given" if opened else "validation" if expected else "made-up"
    if not expected:
        sources = list(checking.made_up_pictures(classifier.card.preprocessing.size))
        expected = checking.original(classifier, sources, decoding)

    sources, preprocessing = [sources[index] for index in expected], classifier.card.preprocessing
    labelled, wanted = [examples[index] for index in expected] if examples else [], np.stack(list(expected.values()))
    pixels = _pixels(calibration, Reader(preprocessing, decoding)) if int8 else None
    if int8:
        _check_telling(wanted, labelled, classifier)

    def feed(source: Source) -> np.ndarray:
        if fixed_size:
            return preprocessing.pixels(preprocessing.read(source, max_pixels))
        return np.asarray(decode(source, max_pixels))

    trunks = [classifier.card.program(classifier.network, positions=True).cached_graph(simplified=True)]
    trunks += [] if pixels is None else [quantised(trunks[0], pixels)]
    graphs = [whole_model(classifier, trunk, fixed_size) for trunk in trunks]
    outputs = checking.bare(graphs, sources, feed)
    forms = [_measured(*pair, wanted, labelled, classifier) for pair in zip(graphs, outputs, strict=True)]
    _check(forms, wanted, max_loss)
    engines = checking.engines(graphs[-1], sources, feed, outputs[-1], int8)
    if int8 and classifier.max_error:
        warn("The error target was set before quantising; check it with `sightsmith evaluate` on the exported file.")
    make_folder(out.parent)
    with replacing(out) as stream:
        stream.write(graphs[-1])
    named = dict(zip(("fp32", "int8"), forms, strict=False))
    return {
        "file": str(out),
        "count": len(expected),
        "pictures": kind,
        "fixed_size": fixed_size,
        "engines": engines,
        **named,
    }


def _examples(splits: dict[str, Pictures], classifier: Classifier, int8: bool) -> tuple[list[Example], list[Example]]:
    """Pictures to calibrate on, and others to measure on."""
    held_out = next(splits[name] for name in ("test", "val", "train") if name in splits)
    known = {*classifier.classes, *classifier.aliases}
    unknown_classes(held_out, known, strict=False)
    stream = held_out.only(known).shuffled("export")
    if not int8:
        calibration = []
    elif splits.get("train", held_out) is held_out:
        calibration = list(islice(stream, min(CALIBRATION_PICTURES, len(held_out.only(known)) // 4)))
    else:
        calibration = list(islice(splits["train"].shuffled("export"), CALIBRATION_PICTURES))
    return calibration, list(islice(stream, CHECKED_PICTURES))


def _validation_files(model: Classifier | PathLike) -> list[Source]:
    folder = None if isinstance(model, Classifier) else run_folder(model)
    if folder is None or not RunDir(folder).split.exists():
        return []
    split = read_json(RunDir(folder).split)
    names = split["val"] if isinstance(split["val"], list) and split["folders"]["val"] else []
    return [Path(split["folders"]["val"]) / name for name in names[:: len(names) // CHECKED_PICTURES + 1]]


def _pixels(examples: list[Example], reader: Reader) -> np.ndarray:
    pictures = [picture for picture in map(reader.attempt, examples) if not isinstance(picture, UnreadablePicture)]
    require(pictures, "--int8 needs at least four readable pictures in --data; give more.")
    return np.stack([reader.preprocessing.pixels(picture) for picture in pictures])


def _measured(
    graph: bytes, outputs: checking.Outputs, expected: np.ndarray, examples: list[Example], classifier: Classifier
) -> dict[str, Any]:
    found = outputs.probabilities
    labels = classifier.labels
    metrics = new_metrics(labels)
    if examples:
        metrics.add(found, labels.encode(examples))
    return {
        **checking.compared(expected, found),
        "top1": metrics.top1 if examples else None,
        **{key: value for key, value in (metrics.to_json() if examples else {}).items() if key == "map"},
        "bytes": len(graph),
        "seconds": outputs.seconds,
    }


def _check_telling(probabilities: np.ndarray, examples: list[Example], classifier: Classifier) -> None:
    """On pictures that the model cannot sort, a ruined network would score as well as the whole one."""
    labels = classifier.labels
    (metrics := new_metrics(labels)).add(probabilities, labels.encode(examples))
    scores = metrics.to_json()
    shares = [row["support"] / scores["count"] for row in scores["per_class"].values() if row["support"]]
    chance = np.mean(shares or [1])  # of the balanced accuracy and of the mean average precision alike
    luck = 2 * np.sqrt(chance * (1 - chance) / scores["count"])  # two standard errors of guessing
    least = chance + max(0.2 * (1 - chance), luck)
    require(
        checking.spread(probabilities) >= LEAST_SPREAD and chance < 1 and metrics.score(True) >= least,
        "The model does not tell the classes apart on the pictures in --data, so they cannot show what INT8 costs; "
        "give more real pictures, of several of its classes.",
    )


def _check(forms: list[dict[str, Any]], expected: np.ndarray, max_loss: float) -> None:
    exact, delivered, count = forms[0], forms[-1], len(expected)
    require(
        checking.agrees(exact),
        f"The exported graph gives predict's label for {exact['agreement']:.1%} of {count} pictures, with "
        f"probabilities {exact['difference']:.3f} apart, so nothing was written; use the run folder itself.",
    )
    if delivered is not exact:
        score = "map" if "map" in exact else "top1"
        loss = round(100 * (exact[score] - delivered[score]), 6)
        require(
            loss <= max_loss,
            f"INT8 scores {delivered[score]:.1%} against {exact[score]:.1%} on {count} pictures, a loss of "
            f"{loss:.1f} points, so nothing was written; drop --int8, or allow it with --max-loss {np.ceil(loss):g}.",
        )
        excess = delivered["difference"] - min(INT8_DIFFERENCE, checking.spread(expected) / 4)
        require(
            100 * excess <= max_loss,
            f"INT8 moves the probabilities by {delivered['difference']:.3f} on average, so nothing was written; "
            f"drop --int8, or allow it with --max-loss {np.ceil(100 * excess):g}.",
        )
