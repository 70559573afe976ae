"""`sightsmith export`: write the file only once it has been seen to give the model's answers."""

from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import Data, find_splits, open_data
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, MaxPixels, Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.exporting import checking
from sightsmith.exporting.comparison import Comparison, Outputs, compare, marks_in, outputs_of
from sightsmith.exporting.folder import MODEL, checked_folder, names_folder, write_folder
from sightsmith.images.decoding import MAX_PIXELS, PictureSource, decode
from sightsmith.model.options import LoadOptions, Refuse, Weights
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir, run_folder
from sightsmith.runs.loading import loaded
from sightsmith.support.console import print_table, printable, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import PathLike, atomic_write, make_folder
from sightsmith.support.formatting import command_text
from sightsmith.support.options import POSITIONAL, Option, at_least, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import is_exported_model

INT8_DIFFERENCE = 0.04  # that INT8 may move the probabilities by, beside --max-loss
LEAST_SPREAD = 0.02  # of the probabilities, among pictures that tell the classes apart
CHECKED_PICTURES = 1000
CALIBRATION_PICTURES = 100


@public_function
def export(
    model: Annotated[Model | PathLike, Option("A run or a public model.", "RUN"), POSITIONAL],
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
    out = output_file(
        folder / MODEL if folder else out, "--out", ".onnx", opened, reading.pictures, recogniser=is_exported_model
    )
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
    splits = opened and find_splits(opened, reading, classifier.encoder)
    calibration, examples = _examples(splits, classifier, int8) if splits else ([], [])
    sources: list[PictureSource] = [example.source for example in examples] or _validation_files(model)
    answers = checking.original(classifier, sources, decoding)
    require(answers or not opened, f"No picture in {data} can be read; check them with `sightsmith evaluate`.")
    kind = "given" if opened else "validation" if answers else "made-up"
    if not answers:
        sources = list(checking.made_up_pictures(classifier.config.preprocessing.size))
        answers = checking.original(classifier, sources, decoding)

    task, preprocessing = classifier.task, classifier.config.preprocessing
    sources = [sources[index] for index in answers]
    labelled = [examples[index] for index in answers] if examples else []
    expected = outputs_of(classifier, list(answers.values()))
    pixels = _pixels(calibration, Reader(preprocessing, decoding)) if int8 else None
    if int8:
        _check_telling(expected[task.deciding.output_name], labelled, classifier)

    def feed(source: PictureSource) -> np.ndarray:
        """Decode the whole picture, as the file's users will, with none of the short cuts that `predict` may take."""
        whole = decode(source, max_pixels, None, preprocessing.levels)
        return preprocessing.pixels(preprocessing.read(whole)) if fixed_size else np.asarray(whole)

    trunks = [classifier.config.program(classifier.network, positions=True).cached_graph(simplified=True)]
    trunks += [] if pixels is None else [quantised(trunks[0], pixels)]
    graphs = [whole_model(classifier, trunk, fixed_size) for trunk in trunks]
    trials = checking.bare(graphs, sources, feed)
    _check_exact(compare(classifier, expected, trials[0].outputs))
    forms = [_measured(*pair, expected, labelled, classifier) for pair in zip(graphs, trials, strict=True)]
    if int8:
        _check_int8(
            forms[0],
            forms[1],
            task.deciding.as_shares(expected[task.deciding.output_name]),
            task.scoring.summary_metrics[0],
            max_loss,
        )
        _check_int8_marks(expected, trials[1].outputs, max_loss)
    engines = checking.engines(classifier, graphs[-1], sources, feed, trials[-1].outputs, int8)
    if int8 and classifier.review_limit is not None:
        warn("The error target was set before quantising; check it with `sightsmith evaluate` on the exported file.")
    if folder:
        write_folder(folder, graphs[-1], classifier, described(preprocessing, fixed_size), int8)
    else:
        make_folder(out.parent)
        with atomic_write(out) as stream:
            stream.write(graphs[-1])
    named = dict(zip(("fp32", "int8"), forms, strict=False))
    return {
        "file": str(out),
        "count": len(answers),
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
            f"{form['largest_difference']:.3f}",
            "-" if form["top1"] is None else f"{form['top1']:.1%}",
            f"{form['bytes'] / 1e6:.1f} MB",
            f"{1000 * form['seconds']:.1f} ms",
        )
        for name in ("fp32", "int8")
        if (form := result.get(name))
    ]
    print(f"Checked in bare ONNX Runtime on {result['count']:,} {result['pictures']} pictures:\n")
    print_table(("form", "predict's answer", "largest difference", "top-1", "size", "a picture"), rows, "<>>>>>")
    print()
    for engine, found in result["engines"].items():
        verdict = (
            "agrees" if found["agrees"] else f"cannot run it ({found['error']})" if "error" in found else "differs"
        )
        if found["agrees"]:
            hint = ""
        elif "int8" in result and "error" not in found:
            hint = "; engines round INT8 differently, so run this file in ONNX Runtime"
        else:
            hint = "" if result["fixed_size"] else "; --fixed-size leaves out the resize, a likely cause"
        print(printable(f"{engine} {verdict}{hint}."))
    print(f"\nNext: {printable(command_text('predict', result['file'], 'PHOTO_OR_FOLDER'))}")


def _examples(splits: dict[str, Pictures], classifier: Model, int8: bool) -> tuple[list[Example], list[Example]]:
    """Pictures to calibrate on, and others to measure on."""
    held_out = next(splits[name] for name in ("test", "val", "train") if name in splits)
    known = {*classifier.classes, *classifier.aliases}
    unknown_classes(held_out, known, strict=False)
    stream = held_out.select_classes(known).shuffled("export")
    if not int8:
        calibration = []
    elif splits.get("train", held_out) is held_out:
        calibration = list(islice(stream, min(CALIBRATION_PICTURES, len(held_out.select_classes(known)) // 4)))
    else:
        calibration = list(islice(splits["train"].shuffled("export"), CALIBRATION_PICTURES))
    return calibration, list(islice(stream, CHECKED_PICTURES))


def _validation_files(model: Model | PathLike) -> list[PictureSource]:
    folder = None if isinstance(model, Model) else run_folder(model)
    if not (folder and (split := RunDir(folder).read_split())):
        return []
    names = split["val"] if isinstance(split["val"], list) and split["folders"]["val"] else []
    return [Path(split["folders"]["val"]) / name for name in names[:: len(names) // CHECKED_PICTURES + 1]]


def _pixels(examples: list[Example], reader: Reader) -> np.ndarray:
    pictures = [picture for picture in map(reader.try_read, examples) if not isinstance(picture, UnreadablePicture)]
    require(pictures, "--int8 needs at least four readable pictures in --data; give more.")
    return np.stack([reader.preprocessing.pixels(picture) for picture in pictures])


def _measured(
    graph: bytes, trial: checking.Trial, expected: Outputs, examples: list[Example], classifier: Model
) -> dict[str, Any]:
    metrics, task = classifier.encoder.metrics(), classifier.task
    if examples:
        metrics.add(trial.outputs[task.deciding.output_name], classifier.encoder.encode(examples))
    return {
        **compare(classifier, expected, trial.outputs).figures(),
        "top1": metrics.top1 if examples else None,
        **({task.scoring.summary_metrics[0]: task.scoring.main_score(metrics)} if examples else {}),
        "bytes": len(graph),
        "seconds": trial.seconds,
    }


def _check_telling(probabilities: np.ndarray, examples: list[Example], classifier: Model) -> None:
    """On pictures that the model cannot sort, a ruined network would score as well as the whole one."""
    labels = classifier.encoder
    (metrics := labels.metrics()).add(probabilities, labels.encode(examples))
    scores = metrics.to_json()
    chance = labels.task.scoring.chance_score(scores)
    luck = 2 * np.sqrt(chance * (1 - chance) / scores["count"])  # two standard errors of guessing
    least = chance + max(0.2 * (1 - chance), luck)
    require(
        checking.spread(labels.task.deciding.as_shares(probabilities)) >= LEAST_SPREAD
        and chance < 1
        and metrics.score(True) >= least,
        "The model does not tell the classes apart on the pictures in --data, so they cannot show what INT8 costs; "
        "give more real pictures, of several of its classes.",
    )


def _check_exact(comparison: Comparison) -> None:
    """Refuse a graph in single precision that gives any picture a wrong answer."""
    wrong = comparison.wrong
    names = ", ".join(name for name, faults in comparison.faults.items() if faults.any())
    require(
        not wrong.any(),
        f"The exported graph differs from predict on {wrong.sum():,} of {len(wrong):,} pictures (in {names}), "
        "so nothing was written; use the run folder itself.",
    )


def _check_int8(exact: dict[str, Any], int8: dict[str, Any], shares: np.ndarray, score: str, max_loss: float) -> None:
    """Refuse INT8 if it loses too much of the score, or moves the probabilities too far."""
    loss = round(100 * (exact[score] - int8[score]), 6)
    require(
        loss <= max_loss,
        f"INT8 scores {int8[score]:.1%} against {exact[score]:.1%} on {len(shares)} pictures, a loss of "
        f"{loss:.1f} points, so nothing was written; drop --int8, or allow it with --max-loss {np.ceil(loss):g}.",
    )
    excess = int8["difference"] - min(INT8_DIFFERENCE, checking.spread(shares) / 4)
    require(
        100 * excess <= max_loss,
        f"INT8 moves the probabilities by {int8['difference']:.3f} on average, so nothing was written; "
        f"drop --int8, or allow it with --max-loss {np.ceil(100 * excess):g}.",
    )


def _check_int8_marks(expected: Outputs, found: Outputs, max_loss: float) -> None:
    """Refuse INT8 if it changes the share of pictures that get a mark, which no score shows."""
    for name in marks_in(expected):
        before, after = expected[name], found[name]
        # Rounding sends pictures near a limit either way, so two standard errors of that are allowed.
        luck = 2 * np.sqrt((before != after).sum()) / len(before)
        excess = abs(after.mean() - before.mean()) - luck
        require(
            100 * excess <= max_loss,
            f"INT8 marks {after.mean():.1%} of {len(after)} pictures as {name} against {before.mean():.1%}, "
            f"so nothing was written; drop --int8, or allow it with --max-loss {np.ceil(100 * excess):g}.",
        )
