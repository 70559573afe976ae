"""Exporting to a folder, which holds the ONNX file and what a colleague needs to use it from any language."""

import json
import os
import tempfile
from pathlib import Path

from sightsmith.evaluation.model_card import ExportedFile, model_card
from sightsmith.exporting.browser_page import LIBRARY, LIBRARY_FILES, render_page
from sightsmith.exporting.metadata import describe_preprocessing
from sightsmith.exporting.output_meanings import describe_outputs
from sightsmith.model.single_model import Model
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import printable
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder, write_failure
from sightsmith.support.held_files import replace_file, wait_until_free
from sightsmith.support.interrupts import uninterrupted
from sightsmith.support.outputs import output_path
from sightsmith.support.ownership import (
    is_exported_model,
    is_occupied,
    is_ours,
    is_run,
    refuse_foreign_files,
    write_sealed,
    write_with_receipt,
)
from sightsmith.support.pages import render

MODEL_FILE = "model.onnx"
CLASSES_FILE = "classes.txt"
PREPROCESSING_FILE = "preprocessing.json"
MODEL_CARD_FILE = "README.md"
EXAMPLE_FILE = "example.py"
PAGE_FILE = "index.html"
FILES = (MODEL_FILE, CLASSES_FILE, PREPROCESSING_FILE, MODEL_CARD_FILE, EXAMPLE_FILE, PAGE_FILE)


def is_folder_name(out: PathLike) -> bool:
    """Tell whether `--out` means a folder: it ends in a slash, has no extension, or is a folder already."""
    ends_in_slash = os.fspath(out).endswith(("/", os.sep))
    return ends_in_slash or not Path(out).suffix or Path(out).expanduser().is_dir()


def output_folder(out: PathLike, overwrite: bool, *inputs: object) -> Path:
    """Return the path of the folder to export to, after checking that nothing of the user's would be replaced.

    `inputs` are the command's data, which the folder must not lie in.
    """
    folder = output_path(out, "--out", *inputs)
    require(not folder.is_file(), f"{folder} is a file; give --out a folder, or FILE.onnx.")
    require(not is_run(folder), f"{folder} holds a run, which has a model card of its own; give --out another folder.")

    existing_files = [folder / name for name in FILES if is_occupied(folder / name)]
    foreign_files = (file for file in existing_files if not _is_from_an_export(file))
    refuse_foreign_files(foreign_files, "give --out another folder")
    require(overwrite or not existing_files, f"{folder} holds an export; give another --out, or add --overwrite.")
    return folder


def _is_from_an_export(file: Path) -> bool:
    """Tell whether sightsmith wrote a file. The ONNX file is known by its content, and the others by their digests."""
    recogniser = is_exported_model if file.name == MODEL_FILE else None
    return is_ours(file, recogniser)


def write_folder(folder: Path, graph: bytes, model: Model, fixed_size: bool, int8: bool) -> None:
    """Write an exported graph into a folder, with its classes, preprocessing, model card, example and web page.

    The files are written to a scratch folder and then moved, so that those of two models never stand together.
    """
    config = model.config
    preprocessing = describe_preprocessing(config.preprocessing, fixed_size)
    texts = {
        CLASSES_FILE: "".join(f"{printable(name)}\n" for name in config.classes),
        PREPROCESSING_FILE: json.dumps(preprocessing, indent=1) + "\n",
        EXAMPLE_FILE: render("example.txt", config=config, fixed_size=fixed_size) + "\n",
    }
    outputs = describe_outputs(graph, model, fixed_size)
    exported = ExportedFile(int8, fixed_size, outputs, model.reasons, LIBRARY, list(LIBRARY_FILES))
    sealed_texts = {
        MODEL_CARD_FILE: _model_card_text(model, exported),
        PAGE_FILE: render_page(model, graph, fixed_size),
    }

    make_folder(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder, ignore_cleanup_errors=True) as scratch:
            Path(scratch, MODEL_FILE).write_bytes(graph)
            for name, text in sealed_texts.items():
                write_sealed(Path(scratch, name), text)
            for name, text in texts.items():
                write_with_receipt(Path(scratch, name), text.encode())
            wait_until_free(folder / file.name for file in Path(scratch).iterdir())
            with uninterrupted():
                for file in Path(scratch).iterdir():
                    replace_file(file, folder / file.name)
    except OSError as error:
        raise write_failure(folder, error) from error


def _model_card_text(model: Model, exported: ExportedFile) -> str:
    """Return the model card. It tells of training and scores only if the model is still that of a finished run."""
    run_folder = model.folder
    if run_folder and (model.held_out or model.current_metrics().get("count") == 0):
        run = RunDir(run_folder)
        return model_card(model.config, run.read_plan(), run.read_metrics(), exported=exported)
    return model_card(model.config, plan={}, metrics={}, exported=exported)
