"""A run's tables of predictions, each with every class's probability.

People sort the CSV files and type notes into them, so the run goes by its own copies, which it keeps in
probabilities.npz beside the probabilities that belong to their rows.
"""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sightsmith.model.prediction import Row, parse_rows, rows_as_csv
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import require
from sightsmith.support.files import current, replacing
from sightsmith.support.ownership import own_copy


class Table(NamedTuple):
    rows: Sequence[Row] = ()
    probabilities: np.ndarray | None = None  # None where they were too many to keep, or no longer hold


def stored_text(run: RunDir, file: Path) -> bytes:
    """Return one of the run's tables as the run wrote it, or as its file is now if the run has kept no copy."""
    copy = own_copy(current(run.chances), file.name)
    if copy is not None:
        return copy
    return current(file).read_bytes() if current(file).is_file() else b""


def read_held_out(run: RunDir, model: Model) -> Table:
    """Return the run's held-out predictions. A stopped run has no rows."""
    return _read(run, "held_out", run.held_out, model)


def read_test(run: RunDir, model: Model) -> Table:
    """Return the run's test predictions. A run without a test score has no rows, whatever file has their name."""
    return _read(run, "test", run.test_table, model) if "test" in run.read_metrics() else Table()


def write_tables(run: RunDir, staged: RunDir, held_out: Table, test: Table) -> None:
    """Write both tables among a run's staged files. A CSV file whose rows stay the same is left as it is."""
    arrays: dict[str, Any] = {}
    texts = {}
    for name, file, table in (("held_out", run.held_out, held_out), ("test", run.test_table, test)):
        arrays[name] = np.empty(0) if table.probabilities is None else table.probabilities
        if table.rows:
            texts[file.name] = rows_as_csv(table.rows)
            if not file.exists() or texts[file.name] != stored_text(run, file):
                with replacing(staged.folder / file.name) as stream:
                    stream.write(texts[file.name])
    content = io.BytesIO()
    np.savez(content, **arrays)
    with zipfile.ZipFile(content, "a") as archive:
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    with replacing(staged.chances) as stream:
        stream.write(content.getvalue())


def _read(run: RunDir, name: str, file: Path, model: Model) -> Table:
    rows = parse_rows(stored_text(run, file), file)
    try:
        with np.load(run.chances) as stored:
            probabilities = stored[name]
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
        return Table(rows)
    if probabilities.shape != (len(rows), len(model.classes)):
        return Table(rows)
    if own_copy(run.chances, file.name) is None and rows[0]["probability"] is not None:
        rows = _in_order_of(probabilities, rows, model, file)
    return Table(rows, probabilities)


def _in_order_of(probabilities: np.ndarray, rows: list[Row], model: Model, file: Path) -> list[Row]:
    """Put rows that may have been sorted back beside their probabilities, by the answers that those give."""
    expected = []
    for own in probabilities:
        numbers, confidence = model.task.answer(own, model.thresholds)
        expected.append((";".join(sorted(model.classes[number] for number in numbers)), confidence))

    def answer(row: Row) -> tuple[str, float]:
        return row["predicted"], row["probability"] or 0.0

    def fits(row: Row, wanted: tuple[str, float]) -> bool:
        return answer(row)[0] == wanted[0] and abs(answer(row)[1] - wanted[1]) < 1e-5

    if all(map(fits, rows, expected)):
        return rows
    places = sorted(range(len(expected)), key=expected.__getitem__)
    by_place = dict(zip(places, sorted(rows, key=answer), strict=True))
    ordered = [by_place[place] for place in range(len(rows))]
    require(
        all(map(fits, ordered, expected)),
        f"The answers in {file} have been changed; restore it, or calibrate on new pictures with --data.",
    )
    return ordered
