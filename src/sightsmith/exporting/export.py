"""`sightsmith export`, which writes an ONNX file only once it has been seen to give the model's answers."""

import math
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, MaxPixels
from sightsmith.exporting.check_set import check_set_from_data, default_check_set
from sightsmith.exporting.folder import MODEL_FILE, is_folder_name, output_folder, write_folder
from sightsmith.exporting.graph_checks import GraphChecker
from sightsmith.exporting.int8_checks import check_classes_are_told_apart, check_int8
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.model.options import LoadOptions, Refuse, Weights
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.runs.folder import find_run_folder
from sightsmith.runs.loading import ensure_loaded
from sightsmith.support.console import print_table, printable, say
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import PathLike, atomic_write, make_folder
from sightsmith.support.formatting import command_text
from sightsmith.support.options import POSITIONAL, Option, at_least, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import is_exported_model

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_CALIBRATION_TILES = 400  # INT8 measures a tiled model's ranges on about this many tiles, equally many of each picture.


@public_function
def export(
    model: Annotated[Model | PathLike, Option("A run or a public model.", "RUN"), POSITIONAL],
    out: Annotated[PathLike, Option("The file to write; or a folder, with examples and a web page.", "FILE.onnx|DIR/")],
    *,
    data: Annotated[Data | None, Option("Labelled pictures to check it on. Default: the run's own.", "DATA")] = None,
    int8: Annotated[bool, Option("Quantise a float model, measuring its ranges on the data.")] = False,
    precision: Annotated[
        Literal["auto", "fp32"], Option("fp32 writes an INT8 model in floats, as a GPU's engine needs it.")
    ] = "auto",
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
    opened_data = None if data is None else open_data(data)
    destination = _choose_destination(out, overwrite, opened_data, reading.pictures)
    require(not int8 or precision == "auto", "--int8 and --precision fp32 contradict each other; give one.")
    classifier = _load_classifier(model, weights, refuse, precision)
    quantises = int8 and not classifier.config.int8
    require(
        opened_data or not quantises,
        "--int8 measures its ranges and its accuracy on your pictures; give them with --data.",
    )
    require(
        not (fixed_size and classifier.is_tiled),
        "This model's file cuts each picture into tiles, so it cannot take a fixed size; leave out --fixed-size.",
    )

    decoding = DecodeOptions(max_pixels=max_pixels)
    if opened_data:
        splits = find_splits(opened_data, replace(reading, max_pixels=max_pixels), classifier.encoder)
        check_set = check_set_from_data(classifier, splits, decoding, quantises)
        require(check_set.sources, f"No picture in {data} can be read; check them with `sightsmith evaluate`.")
    else:
        run = None if isinstance(model, Model) else find_run_folder(model)
        check_set = default_check_set(classifier, run, decoding)

    calibration_pixels = None
    if quantises:
        calibration_pixels = _read_calibration_pixels(classifier, check_set.calibration_examples, decoding)
        check_classes_are_told_apart(classifier, check_set)
    graphs = _build_graphs(classifier, fixed_size, calibration_pixels)

    checker = GraphChecker(classifier, check_set, fixed_size, max_pixels)
    written = "int8" if "int8" in graphs else "fp32"
    measurements = _check_graphs(checker, graphs, written, max_loss)

    _write_export(destination, graphs[written], classifier, fixed_size, int8=written == "int8")
    if verdict := unmeasured_verdict(classifier.current_metrics()):
        say(f"{verdict.text} The file says so too.")
    return {
        "file": str(destination.file),
        "count": len(check_set.sources),
        "pictures": check_set.origin,
        "fixed_size": fixed_size,
        "tiled": classifier.is_tiled,
        "precision": written,
        **measurements,
    }


class _ExportDestination(NamedTuple):
    """Where an export is written."""

    file: Path  # This is the ONNX file.
    folder: Path | None  # If `--out` names a folder, it holds that file and those that go with it.


def _choose_destination(out: PathLike, overwrite: bool, *inputs: object) -> _ExportDestination:
    """Return what `--out` names, after checking that it may be written. It must not lie in any of the `inputs`."""
    folder = None
    if is_folder_name(out):
        folder = output_folder(out, overwrite, *inputs)
        out = folder / MODEL_FILE
    file = output_file(out, "--out", ".onnx", *inputs, recogniser=is_exported_model)
    require(overwrite or not file.exists(), f"{file} exists; give another --out, or add --overwrite.")
    return _ExportDestination(file, folder)


def _load_classifier(model: Model | PathLike, weights: Weights, refuse: Refuse, precision: str) -> "Classifier":
    """Return the classifier to export. A model that is not loaded yet is loaded on the CPU."""
    from sightsmith.model.torch_model import Classifier  # `--help` must not import torch.

    device = None if isinstance(model, Model) else "cpu"
    classifier = ensure_loaded(model, LoadOptions(weights=weights, device=device))
    if not isinstance(classifier, Classifier):
        raise SightsmithError(f"Cannot export {model}; give one run.")

    classifier.sync_with_weights()  # The caller may have changed the weights, which drops the calibration.
    becomes_float = classifier.config.int8 and precision == "fp32"
    if becomes_float or refuse is not None:
        classifier = copy(classifier)  # The caller's own model keeps its precision and its limit for novelty.
    if becomes_float:
        classifier.set_config(replace(classifier.config, int8=False))
    if refuse is not None:
        classifier.refuse(refuse)
    return classifier


def _read_calibration_pixels(model: Model, examples: list[Example], decoding: DecodeOptions) -> np.ndarray:
    """Return the network's input for each example that can be read, or for some of its tiles, as N×H×W×3 bytes."""
    preprocessing = model.config.preprocessing
    random = np.random.default_rng(0)
    views: list[np.ndarray] = []
    for example in examples:
        with suppress(UnreadablePicture):
            if model.is_tiled:
                tiles = preprocessing.read_tiles(example.source, decoding.max_pixels).pixels
                chosen = random.permutation(len(tiles))[: math.ceil(_CALIBRATION_TILES / len(examples))]
                views.extend(tiles[chosen])
            else:
                views.append(preprocessing.pixels(preprocessing.read(example.source, decoding.max_pixels)))
    # As little as a quarter of the data is used for calibration, so it takes four pictures to get one.
    require(views, "--int8 needs at least four readable pictures in --data; give more.")
    return np.stack(views)


def _build_graphs(
    classifier: "Classifier", fixed_size: bool, calibration_pixels: np.ndarray | None
) -> dict[str, bytes]:
    """Return the content of an exported file by its precision.

    That is the model's own precision, and for a float model also "int8" if there are calibration pixels.
    """
    # `--help` must not import torch or onnx.
    from sightsmith.exporting.graph.assembly import assemble_graph
    from sightsmith.exporting.quantisation import quantise_trunk

    program = classifier.config.program(classifier.network, positions=True)
    trunks = {"int8" if program.int8 else "fp32": program.cached_graph(simplified=True)}
    if calibration_pixels is not None:
        trunks["int8"] = quantise_trunk(trunks["fp32"], calibration_pixels)
    return {precision: assemble_graph(classifier, trunk, fixed_size) for precision, trunk in trunks.items()}


def _check_graphs(checker: GraphChecker, graphs: dict[str, bytes], written: str, max_loss: float) -> dict[str, Any]:
    """Refuse the export if a graph fails its checks. Return the engines' verdicts, and the figures by precision."""
    results = checker.run(graphs)
    model_precision = "int8" if checker.model.config.int8 else "fp32"
    checker.check_answers(results[model_precision])
    figures = {precision: checker.measure(result) for precision, result in results.items()}

    if written != model_precision:
        check_int8(checker.model, checker.check_set.expected, results["int8"].outputs, figures, max_loss)
    verdicts = checker.compare_engines(results[written], int8=written == "int8")
    return {"engines": verdicts, **figures}


def _write_export(destination: _ExportDestination, graph: bytes, model: Model, fixed_size: bool, int8: bool) -> None:
    """Write the ONNX file, alone or in a folder with the files that go with it."""
    if destination.folder:
        write_folder(destination.folder, graph, model, fixed_size, int8)
        return
    make_folder(destination.file.parent)
    with atomic_write(destination.file) as stream:
        stream.write(graph)


def show(result: dict[str, Any]) -> None:
    """Print what `export` returned: a table with a row for each precision, and each engine's verdict."""
    print(printable(f"Wrote {result['file']}."))
    print(f"In ONNX Runtime, against predict, on {result['count']:,} {result['pictures']} pictures:\n")
    header = ("precision", "same answer", "largest difference", "accuracy", "size", "time a picture")
    rows = [_table_row(precision, result[precision]) for precision in ("fp32", "int8") if precision in result]
    print_table(header, rows, "<>>>>>")

    print()
    if result["tiled"]:
        written = result[result["precision"]]
        print(f"The file's box is on the same place as predict's in {written['box_agreement']:.1%} of the pictures.")
    can_fix_size = not result["fixed_size"] and not result["tiled"]
    for engine, verdict in result["engines"].items():
        text = _verdict_text(verdict, int8="int8" in result, can_fix_size=can_fix_size)
        print(printable(f"{engine} {text}."))
    print(f"\nNext: {printable(command_text('predict', result['file'], 'PHOTO_OR_FOLDER'))}")


def _table_row(precision: str, figures: dict[str, Any]) -> tuple[str, ...]:
    """Return the cells that show the figures of one precision."""
    return (
        precision,
        f"{figures['agreement']:.1%}",
        f"{figures['largest_difference']:.3f}",
        "-" if figures["top1"] is None else f"{figures['top1']:.1%}",
        f"{figures['bytes'] / 1e6:.1f} MB",
        f"{1000 * figures['seconds']:.1f} ms",
    )


def _verdict_text(verdict: dict[str, Any], int8: bool, can_fix_size: bool) -> str:
    """Return the words that follow an engine's name: whether it agrees, and if it does not, what may help."""
    if verdict["agrees"]:
        return "gives the same answers"
    resize_hint = "; --fixed-size leaves out the resize, a likely cause" if can_fix_size else ""
    if "error" in verdict:
        return f"cannot run it ({verdict['error']}){resize_hint}"
    if int8:
        return (
            "differs; engines round INT8 differently, so run this file in ONNX Runtime, "
            "or export with --precision fp32 and without --int8"
        )
    return f"differs{resize_hint}"
