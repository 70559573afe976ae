"""Telling the files that sightsmith wrote from the user's own, which it never replaces or removes.

A file's name proves nothing, since anyone may have a metrics.json or add notes to a report. So `is_ours` goes by the
content, and a file that has been edited becomes the user's:

    write_sealed(report, "<h1>Scores</h1>")
    is_ours(report)  # True, so the next command may replace it
    report.write_text(report.read_text() + "My notes")
    is_ours(report)  # False, so the next command refuses to

There are four kinds of evidence:

- A seal. HTML, Markdown and SVG end in a comment that holds a digest of the rest.
- A receipt. A table has no room for a comment, so its digest is in a hidden file beside it.
- A copy. A run keeps copies of its tables of predictions in probabilities.npz, and the tables are compared with those.
- A recogniser. Any other file is known by the keys or bytes that every release of sightsmith has written in it.
"""

import csv
import hashlib
import io
import math
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from sightsmith.support.errors import FileInUse, require, short_list
from sightsmith.support.files import INCOMING_FOLDER, atomic_write, make_folder
from sightsmith.support.held_files import wait_until_readable
from sightsmith.support.recognisers import Recogniser, file_with_patterns, json_with_keys, npz_with_arrays

PROBABILITIES_FILE = "probabilities.npz"

_SEAL = "<!-- sightsmith replaces this file only while it is unedited: {digest} -->\n"
_SEAL_PATTERN = _SEAL.format(digest=r"(\w+)")
_SEALED_EXTENSIONS = (".html", ".htm", ".md", ".svg")

_PREDICTION_COLUMNS = ["path", "label", "predicted", "probability", "novelty", "group"]
_NUMBER_COLUMNS = slice(3, 5)  # probability and novelty
_NUMBER = re.compile(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


def is_ours(file: Path, recogniser: Recogniser | None = None) -> bool:
    """Return whether sightsmith wrote the file just as it now is.

    A receipt or a seal decides, if the file has one. Otherwise `recogniser` does, and without that the answer is no.
    """
    try:
        if not file.is_file():
            return False
        wait_until_readable(file)
        receipt = _receipt_path(file)
        if receipt.is_file():
            return _digest(file.read_bytes()).encode() in receipt.read_bytes().split()
        if file.suffix.lower() in _SEALED_EXTENSIONS:
            content = file.read_bytes().replace(b"\r\n", b"\n")  # git may have changed the line endings
            if seal := re.search(_SEAL_PATTERN.encode(), content):
                content_without_seal = content.replace(seal[0], b"")
                return _digest(content_without_seal).encode() == seal[1]
        return recogniser is not None and recogniser(file)
    except FileInUse:
        raise
    except (OSError, ValueError, AttributeError, RecursionError, csv.Error, zipfile.BadZipFile):
        return False  # it cannot be read as the kind of file that sightsmith would have written


def is_run(folder: Path) -> bool:
    """Return whether the folder holds a run, finished or not."""
    return any(is_ours(folder / name, RUN_FILES[name]) for name in ("recipe.json", "model.json"))


def is_study(folder: Path) -> bool:
    """Return whether the folder holds a study."""
    return is_ours(folder / "study.json", STUDY_FILES["study.json"])


def is_occupied(path: Path) -> bool:
    """Return whether there is anything to lose at the path: a link, a folder, or a file that is not empty."""
    if path.is_symlink():
        return True
    if path.is_file():
        return path.stat().st_size > 0
    return path.exists()


def refuse_foreign_files(foreign_files: Iterable[Path], otherwise: str) -> None:
    """Raise an error if any of the user's files are in the way. It says to move them, or to do as `otherwise` says."""
    files = list(foreign_files)
    names = short_list(files, limit=3)
    require(
        not files,
        f"sightsmith replaces only what it wrote itself, and {names} is something else or has been edited; "
        f"move it away, or {otherwise}.",
    )


# Seals and receipts


def write_sealed(file: Path, text: str) -> None:
    """Write HTML, Markdown or SVG with a seal in its last line, in place of any seal that the text had."""
    text = re.sub(_SEAL_PATTERN, "", text)
    content = text.replace("\r\n", "\n").rstrip("\n").encode() + b"\n"
    seal = _SEAL.format(digest=_digest(content))
    make_folder(file.parent)
    with atomic_write(file) as stream:
        stream.write(content + seal.encode())


def write_with_receipt(file: Path, content: bytes) -> None:
    """Write a file that cannot hold a seal, such as a table, with a receipt beside it."""
    make_folder(file.parent)
    # The receipt lists the old content too, so that the file is still ours if the process dies between the two writes.
    digests = [_digest(content)]
    if file.is_file():
        digests.append(_digest(file.read_bytes()))
    with atomic_write(_receipt_path(file)) as stream:
        stream.write("\n".join(digests).encode())
    with atomic_write(file) as stream:
        stream.write(content)


def _receipt_path(file: Path) -> Path:
    return file.with_name(f".{file.name}.sightsmith")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


# A run's tables of predictions


def read_archived_table(archive: Path, name: str) -> bytes | None:
    """Return the copy of a table that a run keeps in its probabilities.npz, or None if there is no copy."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            return zip_file.read(name)
    except (OSError, KeyError, zipfile.BadZipFile):
        return None


def _is_unedited_table(file: Path) -> bool:
    """Return whether a run's table of predictions holds only what the run wrote. Sorting it is not an edit."""
    content = file.read_bytes()
    copy = read_archived_table(file.with_name(PROBABILITIES_FILE), file.name)
    # While a run's files are being replaced, the archive that goes with this table may not have been moved yet.
    incoming_copy = read_archived_table(file.parent / INCOMING_FOLDER / PROBABILITIES_FILE, file.name)
    if content in (copy, incoming_copy):
        return True

    rows = _parse_csv(content)
    if not rows or rows[0] != _PREDICTION_COLUMNS:
        return False
    if copy is None:
        # With nothing to compare against, an edit shows only as an extra cell, or as text in place of a number.
        return all(map(_is_well_formed_row, rows[1:]))
    copies = [_parse_csv(text) for text in (copy, incoming_copy) if text]
    return any(_are_same_rows(rows[1:], copy_rows[1:]) for copy_rows in copies)


def _parse_csv(content: bytes) -> list[list[str]]:
    """Return the rows of a CSV file, without the blank ones."""
    text = io.StringIO(content.decode("utf-8-sig"), newline="")
    return [row for row in csv.reader(text) if any(row)]


def _is_well_formed_row(row: list[str]) -> bool:
    """Return whether a row of predictions has a cell for each column, and a number or nothing where numbers belong."""
    if len(row) != len(_PREDICTION_COLUMNS):
        return False
    return all(_NUMBER.fullmatch(cell) for cell in row[_NUMBER_COLUMNS] if cell)


def _are_same_rows(rows: list[list[str]], other_rows: list[list[str]]) -> bool:
    """Return whether two tables have the same rows, in any order."""
    if len(rows) != len(other_rows):
        return False
    for row, other_row in zip(sorted(rows), sorted(other_rows), strict=True):
        if len(row) != len(other_row) or not all(map(_are_same_cells, row, other_row)):
            return False
    return True


def _are_same_cells(cell: str, other_cell: str) -> bool:
    """Return whether two cells are equal. Numbers need only be close, as a spreadsheet saves them with fewer digits."""
    if cell == other_cell:
        return True
    if _NUMBER.fullmatch(cell) and _NUMBER.fullmatch(other_cell):
        return math.isclose(float(cell), float(other_cell), rel_tol=1e-5, abs_tol=1e-9)
    return False


# The files that sightsmith writes, and how each is recognised


def _has_our_footer(file: Path) -> bool:
    """Return whether a page has sightsmith's footer. This is asked only of a page with no seal."""
    return b"<footer>Made by sightsmith " in file.read_bytes()


# A sharded checkpoint's folder is named by 32 hexadecimal digits. That is evidence enough, whatever its files hold.
_SHARD_FOLDER = "checkpoint-shards/" + "[0-9a-f]" * 32
_any_content = file_with_patterns()

# The files of a run, by glob pattern. New versions are moved into place in this order, so that what describes a model
# follows the model.
RUN_FILES: dict[str, Recogniser] = {
    f"{_SHARD_FOLDER}/__*.distcp": _any_content,
    f"{_SHARD_FOLDER}/.metadata*": _any_content,
    "checkpoint.pt": file_with_patterns(b"format_version", b"position", b"skipped_steps", b"scaler"),
    "model.safetensors": file_with_patterns(rb'"head\.linear\.weight"', rb'"trunk\.'),
    "model.json": json_with_keys("format_version", "network", "classes", "preprocessing"),
    "held-out.safetensors": file_with_patterns(b'"rows"', b'"labels"', b'"weight"'),
    "held_out.csv": _is_unedited_table,
    "test_predictions.csv": _is_unedited_table,
    PROBABILITIES_FILE: npz_with_arrays("held_out", "test"),
    "metrics.json": json_with_keys("split", "epoch", "weights", "per_class"),
    "history.json": json_with_keys("epoch", "step", "skipped_steps", "val_top1"),
    "tensorboard/events.out.tfevents.*": file_with_patterns(b"skipped_steps", b"val_top1"),
    "report.html": _has_our_footer,
    "README.md": file_with_patterns(b"<!-- sightsmith rewrites this model card when the model changes"),
    "lesson.pt": file_with_patterns(b"answers", b"summary", b"model_labelled"),  # the distillation targets
    "seen_in_calibration.npz": npz_with_arrays("digests", "roles", "thumbnails"),
    "seen.npz": npz_with_arrays("digests", "roles", "thumbnails"),
    "split.json": json_with_keys("folders", "train", "val"),
    "recipe.json": json_with_keys("format_version", "model", "options", "finished"),
}

STUDY_FILES: dict[str, Recogniser] = {
    "study.json": json_with_keys("format_version", "steps", "pictures", "rows"),
    "results.json": json_with_keys("question", "rows", "claims"),
    "report.html": _has_our_footer,
    "results.md": file_with_patterns(rb"!\[Top-1 by row\]\(top1\.svg\)\s*\Z"),
    "top1.svg": file_with_patterns(b"<svg", b"top-1"),
}

# An ONNX file is a protobuf message, whose first two fields are the format's version and the producer's name.
is_exported_model = file_with_patterns(rb"(?s)\A\x08.\x12\x0asightsmith")

_starts_with_our_log_line = file_with_patterns(rb'\A{"time": .*"sha256": "\w{64}"}')


def is_log(file: Path) -> bool:
    """Return whether the server may add its log lines to this file.

    Adding lines destroys nothing, so any .log file will do, even one that other programs write to. A file of JSON
    lines must begin with a line of the server's own.
    """
    return file.suffix.lower() == ".log" or _starts_with_our_log_line(file)
