"""Which files sightsmith made, judged by their content. Nothing else is ever replaced or removed.

A file that people may edit carries a digest of what was written: a page in its last line, and a table, which has no
room for one, in a receipt beside it. A run's tables of predictions are set against the run's own copies. The other
files are known by their form, as every release has written it.
"""

import csv
import hashlib
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from sightsmith.support.errors import require, some
from sightsmith.support.files import INCOMING, make_folder, replacing

Form = Callable[[Path], bool]
_SEAL = "<!-- sightsmith replaces this file only while it is unedited: {} -->\n"
_HEAD_BYTES = 2**22


def _keys(names: str) -> Form:
    """JSON with these keys; or a list, each row of which has them."""

    def fits(file: Path) -> bool:
        stored = json.loads(file.read_bytes())
        return all(set(names.split()) <= row.keys() for row in (stored if isinstance(stored, list) else [stored]))

    return fits


def _has(*patterns: bytes) -> Form:
    """A file with all these near its start, which is where a torch file has its keys. Nothing in it is run."""

    def fits(file: Path) -> bool:
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        return all(re.search(pattern, head) for pattern in patterns)

    return fits


def _arrays(names: str) -> Form:
    def fits(file: Path) -> bool:
        with zipfile.ZipFile(file) as archive:
            return {f"{name}.npy" for name in names.split()} <= set(archive.namelist())

    return fits


def _has_footer(file: Path) -> bool:
    return b"<footer>Made by sightsmith " in file.read_bytes()


def own_copy(archive: Path, name: str) -> bytes | None:
    """Return the table of this name that a run has kept in its archive of probabilities, if it has."""
    try:
        with zipfile.ZipFile(archive) as opened:
            return opened.read(name)
    except (OSError, KeyError, zipfile.BadZipFile):
        return None


def _is_unedited_table(file: Path) -> bool:
    """Tell whether a run's table of predictions holds nothing but what the run wrote. Sorting it adds nothing."""
    content = file.read_bytes()
    # While a run's files are being replaced, the archive that goes with the table may still be on its way.
    archives = file.with_name(PROBABILITIES_FILE), file.parent / INCOMING / PROBABILITIES_FILE
    copies = [own_copy(archive, file.name) for archive in archives]
    if content in copies:
        return True
    header, *rows = _rows(content) or [[]]
    if header != _PREDICTION_COLUMNS:
        return False
    if copies[0] is None:  # the run has kept no copy, so only a note in a cell of its own or in a number shows
        return all(len(row) == len(header) and all(map(_is_number, filter(None, row[3:5]))) for row in rows)
    return any(_are_same_rows(rows, _rows(copy)[1:]) for copy in copies if copy)


def _rows(content: bytes) -> list[list[str]]:
    return [row for row in csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")) if any(row)]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf)", cell, re.IGNORECASE))


def _are_same_rows(rows: list[list[str]], others: list[list[str]]) -> bool:
    """Compare two tables in any order of rows. A spreadsheet writes numbers with fewer digits."""

    def same_cell(cell: str, other: str) -> bool:
        if cell == other or not (_is_number(cell) and _is_number(other)):
            return cell == other
        return math.isclose(float(cell), float(other), rel_tol=1e-5, abs_tol=1e-9)

    def same_row(row: list[str], other: list[str]) -> bool:
        return len(row) == len(other) and all(map(same_cell, row, other))

    return len(rows) == len(others) and all(map(same_row, sorted(rows), sorted(others)))


PROBABILITIES_FILE = "probabilities.npz"
_PREDICTION_COLUMNS = ["path", "label", "predicted", "probability", "novelty", "group"]
_SHARDS = f"checkpoint-shards/{'[0-9a-f]' * 32}"
# In the order in which a run's files take their places: what describes a model follows the model.
RUN_FORMS: dict[str, Form] = {
    f"{_SHARDS}/__*.distcp": _has(),
    f"{_SHARDS}/.metadata*": _has(),
    "checkpoint.pt": _has(b"format_version", b"position", b"skipped_steps", b"scaler"),
    "model.safetensors": _has(rb'"head\.linear\.weight"', rb'"trunk\.'),
    "model.json": _keys("format_version network classes preprocessing"),
    "held-out.safetensors": _has(b'"rows"', b'"labels"', b'"weight"'),
    "held_out.csv": _is_unedited_table,
    "test_predictions.csv": _is_unedited_table,
    PROBABILITIES_FILE: _arrays("held_out test"),
    "metrics.json": _keys("split epoch weights per_class"),
    "history.json": _keys("epoch step skipped_steps val_top1"),
    "tensorboard/events.out.tfevents.*": _has(b"skipped_steps", b"val_top1"),
    "report.html": _has_footer,
    "README.md": _has(b"<!-- sightsmith rewrites this model card when the model changes"),
    "lesson.pt": _has(b"answers", b"summary", b"model_labelled"),
    "seen_in_calibration.npz": _arrays("digests roles thumbnails"),
    "seen.npz": _arrays("digests roles thumbnails"),
    "split.json": _keys("folders train val"),
    "recipe.json": _keys("format_version model options finished"),
}
STUDY_FORMS: dict[str, Form] = {
    "study.json": _keys("format_version steps pictures rows"),
    "results.json": _keys("question rows claims"),
    "report.html": _has_footer,
    "results.md": _has(rb"!\[Top-1 by row\]\(top1\.svg\)\s*\Z"),
    "top1.svg": _has(b"<svg", b"top-1"),
}
EXPORTED = _has(rb"(?s)\A\x08.\x12\x0asightsmith")  # ONNX's second field is the producer's name
_LOG_LINE = _has(rb'\A{"time": .*"sha256": "\w{64}"}')


def is_log(file: Path) -> bool:
    """Lines are only added to a log, so one of plain text may be shared with other programs."""
    return file.suffix.lower() == ".log" or _LOG_LINE(file)


def is_ours(file: Path, form: Form | None = None) -> bool:
    """Whether sightsmith wrote the file as it now is. One without a digest must have the `form`."""
    try:
        if not file.is_file():
            return False
        if _receipt(file).is_file():
            return _digest(file.read_bytes()).encode() in _receipt(file).read_bytes().split()
        if file.suffix.lower() in (".html", ".htm", ".md", ".svg"):
            content = file.read_bytes().replace(b"\r\n", b"\n")  # as git may have changed them
            if seal := re.search(_SEAL.format(r"(\w+)").encode(), content):
                return _digest(content.replace(seal[0], b"")).encode() == seal[1]
        return bool(form and form(file))
    except (OSError, ValueError, AttributeError, RecursionError, csv.Error, zipfile.BadZipFile):
        return False


def is_run(folder: Path) -> bool:
    return any(is_ours(folder / name, RUN_FORMS[name]) for name in ("recipe.json", "model.json"))


def is_study(folder: Path) -> bool:
    return is_ours(folder / "study.json", STUDY_FORMS["study.json"])


def is_taken(path: Path) -> bool:
    """Whether there is anything at the path to lose."""
    return path.is_symlink() or (path.exists() and not (path.is_file() and path.stat().st_size == 0))


def check_none(foreign: Iterable[Path], otherwise: str) -> None:
    """Refuse to go on where these files, which are the user's, are in the way."""
    listed = list(foreign)
    require(
        not listed,
        f"sightsmith replaces only what it wrote itself, and {some(listed, 3)} is something else or has been edited; "
        f"move it away, or {otherwise}.",
    )


def write_sealed(file: Path, text: str) -> None:
    """Write HTML, Markdown or SVG that can later be known as unedited."""
    content = re.sub(_SEAL.format(r"\w+"), "", text).replace("\r\n", "\n").rstrip("\n").encode() + b"\n"
    make_folder(file.parent)
    with replacing(file) as stream:
        stream.write(content + _SEAL.format(_digest(content)).encode())


def write_with_receipt(file: Path, content: bytes) -> None:
    """The same for a table. Until the new one is in place, the receipt vouches for the old one too."""
    make_folder(file.parent)
    with replacing(_receipt(file)) as stream:
        stream.write("\n".join(map(_digest, [content, *([file.read_bytes()] if file.is_file() else [])])).encode())
    with replacing(file) as stream:
        stream.write(content)


def _receipt(file: Path) -> Path:
    return file.with_name(f".{file.name}.sightsmith")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
