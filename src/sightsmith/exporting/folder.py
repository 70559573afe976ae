"""`export --out FOLDER/`: the ONNX file, with what a colleague needs to use it from any language."""

import json
import os
import tempfile
from pathlib import Path

from sightsmith.evaluation.model_card import model_card
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import printable
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder, write_failure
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

MODEL, CLASSES, PREPROCESSING, CARD, EXAMPLE = FILES = (
    *("model.onnx", "classes.txt", "preprocessing.json", "README.md", "example.py"),
)


def names_folder(out: PathLike) -> bool:
    return os.fspath(out).endswith(("/", os.sep)) or not Path(out).suffix or Path(out).expanduser().is_dir()


def checked_folder(out: PathLike, overwrite: bool, *inputs: object) -> Path:
    folder = output_path(out, "--out", *inputs)
    require(not folder.is_file(), f"{folder} is a file; give --out a folder, or FILE.onnx.")
    require(not is_run(folder), f"{folder} holds a run, which has a model card of its own; give --out another folder.")
    taken = [folder / name for name in FILES if is_occupied(folder / name)]
    refuse_foreign_files(
        (f for f in taken if not is_ours(f, is_exported_model if f.name == MODEL else None)),
        "give --out another folder",
    )
    require(overwrite or not taken, f"{folder} holds an export; give another --out, or add --overwrite.")
    return folder


def write_folder(folder: Path, graph: bytes, model: Model, preprocessing: dict[str, object], int8: bool) -> None:
    """The files are written apart and then moved, so that those of two models never stand together."""
    run, config = model.folder and RunDir(model.folder), model.config
    texts = {
        CLASSES: "".join(f"{printable(name)}\n" for name in config.classes),
        PREPROCESSING: json.dumps(preprocessing, indent=1) + "\n",
        EXAMPLE: render("example.txt", config=config, view=preprocessing) + "\n",
    }
    stored = (run.read_plan(), run.read_metrics()) if run and model.held_out else ({}, {})
    make_folder(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
            Path(scratch, MODEL).write_bytes(graph)
            write_sealed(Path(scratch, CARD), model_card(config, *stored, exported="INT8" if int8 else "fp32"))
            for name, text in texts.items():
                write_with_receipt(Path(scratch, name), text.encode())
            with uninterrupted():
                for file in Path(scratch).iterdir():
                    file.replace(folder / file.name)
    except OSError as error:
        raise write_failure(folder, error) from error
