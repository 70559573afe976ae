"""`sightsmith export`: write the file only once it has been seen to give the model's answers."""

from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.loading import load, run_folder
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.finding import find_splits
from sightsmith.data.labels import Labels
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Example, Reader, Reading
from sightsmith.data.tables import Columns
from sightsmith.deploy import checking
from sightsmith.deploy.graph import whole_model
from sightsmith.deploy.quantisation import quantised
from sightsmith.errors import SightsmithError, UnreadablePicture, require
from sightsmith.evaluation.multi_label import tally_for
from sightsmith.evaluation.scoring import unknown_classes
from sightsmith.files import PathLike, make_folder, read_json, replacing
from sightsmith.training.run import Run

LEAST_AGREEMENT = 0.99
LARGEST_DIFFERENCE = 0.02  # the mean, over pictures, of the largest change in a probability
CHECKED_PICTURES = 1000
CALIBRATION_PICTURES = 100


def export(
    model: Classifier | PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    int8: bool = False,
    max_loss: float = 1.0,
    overwrite: bool = False,
    refuse: float | None = None,
    max_pixels: int = MAX_PIXELS,
    **columns: Any,
) -> dict[str, Any]:
    """Write one ONNX file, and give what was measured of it. `max_loss` is in points of accuracy, for INT8."""
    out, reading = Path(out).expanduser(), Reading(max_pixels=max_pixels)
    require(out.suffix.lower() == ".onnx" and not out.is_dir(), f"--out takes a file that ends in .onnx, not {out}.")
    require(overwrite or not out.exists(), f"{out} exists; give another --out, or add --overwrite.")
    require(data or not int8, "--int8 measures its ranges and its accuracy on your pictures; give them with --data.")
    require(max_loss >= 0, "--max-loss must be at least 0.")
    classifier = model if isinstance(model, Classifier) else load(model, device="cpu", precision="fp32")
    if not isinstance(classifier, Classifier):
        raise SightsmithError(f"Cannot export {model}; give one run.")
    if refuse is not None:
        classifier = copy(classifier)
        classifier.refuse(refuse)
    layout = Columns.parse(columns | {"multi_label": classifier.card.multi_label})
    calibration, examples = (
        _examples(find_splits(Path(data).expanduser(), layout), classifier, int8) if data else ([], [])
    )
    sources: list[Source] = [example.source for example in examples] or _validation_files(model)
    expected = checking.original(classifier, sources, reading)
    require(expected or not data, f"No picture in {data} can be read; check them with `sightsmith evaluate`.")
    kind = "given" if data else "validation" if expected else "made-up"
    if not expected:
        sources = list(checking.made_up_pictures(classifier.card.preprocessing.size))
        expected = checking.original(classifier, sources, reading)

    trunks = [classifier.runner.program.graph()]
    if int8:
        trunks.append(quantised(trunks[0], _pixels(calibration, Reader(classifier.card.preprocessing, reading))))
    graphs = [whole_model(classifier, trunk) for trunk in trunks]
    outputs = checking.bare(graphs, [sources[index] for index in expected], max_pixels)
    labelled = [examples[index] for index in expected] if examples else []
    wanted = np.stack(list(expected.values()))
    forms = [_measured(*pair, wanted, labelled, classifier) for pair in zip(graphs, outputs, strict=True)]
    _check(forms, len(expected), max_loss)

    make_folder(out.parent)
    with replacing(out) as stream:
        stream.write(graphs[-1])
    named = dict(zip(("fp32", "int8"), forms, strict=False))
    return {"file": str(out), "count": len(expected), "pictures": kind, **named}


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
    if folder is None or not Run(folder).split.exists():
        return []
    split = read_json(Run(folder).split)
    names = split["val"] if isinstance(split["val"], list) else []
    return [Path(split["folders"]["val"]) / name for name in names[:: len(names) // CHECKED_PICTURES + 1]]


def _pixels(examples: list[Example], reader: Reader) -> np.ndarray:
    pictures = [picture for picture in map(reader.attempt, examples) if not isinstance(picture, UnreadablePicture)]
    require(pictures, "--int8 needs at least four readable pictures in --data; give more.")
    return np.stack([reader.preprocessing.pixels(picture) for picture in pictures])


def _measured(
    graph: bytes, outputs: checking.Outputs, expected: np.ndarray, examples: list[Example], classifier: Classifier
) -> dict[str, Any]:
    found = outputs.probabilities
    labels = Labels(classifier.classes, classifier.card.multi_label, classifier.aliases)
    tally = tally_for(labels.classes, labels.multi_label)
    if examples:
        tally.add(found, labels.encode(examples))
    return {
        "agreement": checking.agreement(expected, found),
        "difference": float(np.abs(found - expected).max(1).mean()),
        "top1": tally.top1 if examples else None,
        **({"map": tally.merit()} if examples and labels.multi_label else {}),
        "bytes": len(graph),
        "seconds": outputs.seconds,
    }


def _check(forms: list[dict[str, Any]], count: int, max_loss: float) -> None:
    exact, delivered = forms[0], forms[-1]
    require(
        exact["agreement"] >= LEAST_AGREEMENT and exact["difference"] <= LARGEST_DIFFERENCE,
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
