"""`sightsmith export`: write the file only once it has been seen to give the model's answers."""

from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.decoding import MAX_PIXELS, Source, decode
from sightsmith.datasets.finding import Data, find_splits, open_data
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Example, MaxPixels, Reader
from sightsmith.datasets.sources.base import Pictures
from sightsmith.exporting import checking
from sightsmith.exporting.folder import MODEL, checked_folder, names_folder, write_folder
from sightsmith.model.options import LoadOptions, Refuse, Weights
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir, run_folder
from sightsmith.runs.loading import loaded
from sightsmith.support.console import command, printable, table, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import PathLike, make_folder, replacing
from sightsmith.support.options import ARGUMENT, Option, at_least, public
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import EXPORTED

INT8_DIFFERENCE = 0.04  # that INT8 may move the probabilities by, beside --max-loss
LEAST_SPREAD = 0.02  # of the probabilities, among pictures that tell the classes apart
CHECKED_PICTURES = 1000
CALIBRATION_PICTURES = 100


@public
def export(
    model: Annotated[Model | PathLike, Option("A run or a public model.", "RUN"), ARGUMENT],
    out: Annotated[
        PathLike, Option("The file to write; or a folder, for a card and an example too.", "FILE.onnx|DIR/")
    ],
    *,
    data: Annotated[Data | None, Option("Labelled pictures to check it on. Default: the run's own.", "DATA")] = None,
    int8: Annotated[bool, Option("Quantise the network, measuring its ranges on the data.")] = False,
    fixed_size: Annotated[
        bool, Option("Leave resizing out, so that any engine runs it. Its metadata says how.")
    ] = False,
    max_loss: Annotated[float, Option("The points of accuracy that INT8 may cost.", check=at_least(0))] = 1.0,
    overwrite: Annotated[bool, Option("Replace an earlier export.")] = False,
    refuse: Refuse = None,
    weights: Weights = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    reading: DataOptions,
) -> dict[str, Any]:
    """Write one ONNX file that gives predict's answers.

    The model may be a loaded classifier. It returns what was measured of the file.
    """
    from sightsmith.exporting.graph import described, whole_model
    from sightsmith.exporting.quantisation import quantised
    from sightsmith.model.torch_model import Classifier

    opened = None if data is None else open_data(data)
    folder = checked_folder(out, overwrite, opened, reading.pictures) if names_folder(out) else None
    out = output_file(folder / MODEL if folder else out, "--out", ".onnx", opened, reading.pictures, form=EXPORTED)
    decoding = DecodeOptions(max_pixels=max_pixels)
    require(overwrite or not out.exists(), f"{out} exists; give another --out, or add --overwrite.")
    require(opened or not int8, "--int8 measures its ranges and its accuracy on your pictures; give them with --data.")
    exactly = LoadOptions() if isinstance(model, Model) else LoadOptions(device="cpu", precision="fp32")
    classifier = loaded(model, replace(exactly, weights=weights))
    if not isinstance(classifier, Classifier):
        raise SightsmithError(f"Cannot export {model}; give one run.")
    classifier.follow_weights()
    if refuse is not None:
        classifier = copy(classifier)
        classifier.refuse(refuse)
    splits = opened and find_splits(opened, reading, classifier.labels)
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
        return np.asarray(decode(source, max_pixels, None, preprocessing.levels))

    trunks = [classifier.card.program(classifier.network, positions=True).cached_graph(simplified=True)]
    trunks += [] if pixels is None else [quantised(trunks[0], pixels)]
    graphs = [whole_model(classifier, trunk, fixed_size) for trunk in trunks]
    outputs = checking.bare(task := classifier.task, graphs, sources, feed)
    forms = [_measured(*pair, wanted, labelled, classifier) for pair in zip(graphs, outputs, strict=True)]
    _check(forms, task.as_shares(wanted), task.scored[0], max_loss)
    engines = checking.engines(task, graphs[-1], sources, feed, outputs[-1], int8)
    if int8 and classifier.review_limit is not None:
        warn("The error target was set before quantising; check it with `sightsmith evaluate` on the exported file.")
    if folder:
        write_folder(folder, graphs[-1], classifier, described(preprocessing, fixed_size), int8)
    else:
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


def show(result: dict[str, Any]) -> None:
    rows = [
        (
            name,
            f"{form['agreement']:.1%}",
            "-" if form["top1"] is None else f"{form['top1']:.1%}",
            f"{form['bytes'] / 1e6:.1f} MB",
            f"{1000 * form['seconds']:.1f} ms",
        )
        for name in ("fp32", "int8")
        if (form := result.get(name))
    ]
    print(f"Checked in bare ONNX Runtime on {result['count']:,} {result['pictures']} pictures:\n")
    table(("form", "predict's label", "top-1", "size", "a picture"), rows, "<>>>>")
    print()
    for engine, found in result["engines"].items():
        verdict = (
            "agrees" if found["agrees"] else f"cannot run it ({found['error']})" if "error" in found else "differs"
        )
        hint = "" if found["agrees"] or result["fixed_size"] else "; --fixed-size leaves out the resize that it lacks"
        print(printable(f"{engine} {verdict}{hint}."))
    print(f"\nNext: {printable(command('predict', result['file'], 'PHOTO_OR_FOLDER'))}")


def _examples(splits: dict[str, Pictures], classifier: Model, int8: bool) -> tuple[list[Example], list[Example]]:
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


def _validation_files(model: Model | PathLike) -> list[Source]:
    folder = None if isinstance(model, Model) else run_folder(model)
    if not (folder and (split := RunDir(folder).read_split())):
        return []
    names = split["val"] if isinstance(split["val"], list) and split["folders"]["val"] else []
    return [Path(split["folders"]["val"]) / name for name in names[:: len(names) // CHECKED_PICTURES + 1]]


def _pixels(examples: list[Example], reader: Reader) -> np.ndarray:
    pictures = [picture for picture in map(reader.attempt, examples) if not isinstance(picture, UnreadablePicture)]
    require(pictures, "--int8 needs at least four readable pictures in --data; give more.")
    return np.stack([reader.preprocessing.pixels(picture) for picture in pictures])


def _measured(
    graph: bytes, outputs: checking.Outputs, expected: np.ndarray, examples: list[Example], classifier: Model
) -> dict[str, Any]:
    metrics, task = classifier.labels.metrics(), classifier.task
    if examples:
        metrics.add(outputs.probabilities, classifier.labels.encode(examples))
    return {
        **checking.compared(task, expected, outputs.probabilities),
        "top1": metrics.top1 if examples else None,
        **({task.scored[0]: metrics.score(task.scored[0] != "top1")} if examples else {}),
        "bytes": len(graph),
        "seconds": outputs.seconds,
    }


def _check_telling(probabilities: np.ndarray, examples: list[Example], classifier: Model) -> None:
    """On pictures that the model cannot sort, a ruined network would score as well as the whole one."""
    labels = classifier.labels
    (metrics := labels.metrics()).add(probabilities, labels.encode(examples))
    scores = metrics.to_json()
    shares = [row["support"] / scores["count"] for row in scores["per_class"].values() if row["support"]]
    chance = np.mean(
        shares or [0 if labels.task.numbers else 1]
    )  # of the balanced accuracy and of the mean average precision alike
    luck = 2 * np.sqrt(chance * (1 - chance) / scores["count"])  # two standard errors of guessing
    least = chance + max(0.2 * (1 - chance), luck)
    require(
        checking.spread(labels.task.as_shares(probabilities)) >= LEAST_SPREAD
        and chance < 1
        and metrics.score(True) >= least,
        "The model does not tell the classes apart on the pictures in --data, so they cannot show what INT8 costs; "
        "give more real pictures, of several of its classes.",
    )


def _check(forms: list[dict[str, Any]], expected: np.ndarray, score: str, max_loss: float) -> None:
    exact, delivered, count = forms[0], forms[-1], len(expected)
    require(
        checking.agrees(exact),
        f"The exported graph gives predict's label for {exact['agreement']:.1%} of {count} pictures, with "
        f"probabilities {exact['difference']:.3f} apart, so nothing was written; use the run folder itself.",
    )
    if delivered is not exact:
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
