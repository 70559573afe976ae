"""Reading and writing a run's two tables of predictions: the held-out one and the test one.

People sort the CSV files and type notes into them, so the run goes by its own copies. It keeps those in
probabilities.npz, beside the outputs that belong to their rows.
"""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.single_model import Model
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import require
from sightsmith.support.files import atomic_write, newest_version
from sightsmith.support.ownership import read_archived_table
from sightsmith.tasks.operators import in_numpy

_CONFIDENCE_TOLERANCE = 1e-5


def stored_csv(run: RunDir, file: Path) -> bytes:
    """Return one of the run's tables as the run wrote it, or as its file is now if the run has kept no copy."""
    copy = read_archived_table(newest_version(run.probabilities), file.name)
    return _file_content(file) if copy is None else copy


def read_held_out(run: RunDir, model: Model) -> PredictionTable:
    """Return the run's held-out predictions. A stopped run has no rows."""
    return _read(run, "held_out", run.held_out, model)


def read_test(run: RunDir, model: Model) -> PredictionTable:
    """Return the run's test predictions. A run without a test score has no rows, whatever file has their name."""
    if "test" not in run.read_metrics():
        return PredictionTable.empty(model.encoder)
    return _read(run, "test", run.test_table, model)


def write_tables(run: RunDir, staged: RunDir, held_out: PredictionTable, test: PredictionTable) -> None:
    """Write both tables among a run's staged files. A CSV file whose rows stay the same is left as it is."""
    outputs: dict[str, Any] = {}
    copies = {}
    for name, file, table in (("held_out", run.held_out, held_out), ("test", run.test_table, test)):
        outputs[name] = np.empty(0) if table.outputs is None else table.outputs
        if not table:
            continue
        copies[file.name] = table.to_csv()
        if not file.exists() or copies[file.name] != stored_csv(run, file):
            with atomic_write(staged.folder / file.name) as stream:
                stream.write(copies[file.name])

    content = io.BytesIO()
    np.savez(content, **outputs)
    with zipfile.ZipFile(content, "a") as archive:
        for name, copy in copies.items():
            archive.writestr(zipfile.ZipInfo(name), copy, zipfile.ZIP_DEFLATED)
    with atomic_write(staged.probabilities) as stream:
        stream.write(content.getvalue())


def _file_content(file: Path) -> bytes:
    return newest_version(file).read_bytes() if newest_version(file).is_file() else b""


def _read(run: RunDir, name: str, file: Path, model: Model) -> PredictionTable:
    """Return the table in a CSV file, with the outputs that are stored under `name` if they go with it."""
    copy = read_archived_table(newest_version(run.probabilities), file.name)
    table = PredictionTable.from_csv(model.encoder, _file_content(file) if copy is None else copy, file)
    try:
        with np.load(newest_version(run.probabilities)) as stored:
            outputs = stored[name]
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
        return table
    if outputs.shape != (len(table), len(model.classes)):
        return table
    if copy is None and table.confidences is not None:
        table = _in_order_of(outputs, table, model, file)
    return replace(table, outputs=outputs)


def _in_order_of(outputs: np.ndarray, table: PredictionTable, model: Model, file: Path) -> PredictionTable:
    """Put rows that a user may have sorted back beside their outputs, by the answers that those outputs give."""
    predicted = np.array(model.task.scoring.answer_cells(outputs, model.thresholds, model.classes), object)
    confidences = model.task.deciding.decide(in_numpy, outputs, model.thresholds)["confidence"]

    def matches(candidate: PredictionTable) -> bool:
        is_close = np.abs(candidate.confidences - confidences) < _CONFIDENCE_TOLERANCE
        return bool(((candidate.predicted == predicted) & is_close).all())

    if matches(table):
        return table

    # Sorting both by answer and confidence pairs each row with its outputs.
    assert table.confidences is not None
    order = np.empty(len(table), int)
    order[np.lexsort((confidences, predicted))] = np.lexsort((table.confidences, table.predicted))
    reordered = table[order]
    require(
        matches(reordered),
        f"The answers in {file} have been changed; restore it, or calibrate on new pictures with --data.",
    )
    return reordered
