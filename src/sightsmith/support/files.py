"""Reading and writing files safely: atomic writes, locks, small text files, and CSV cells that are safe to open."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from sightsmith.support.errors import (
    SightsmithError,
    WriteFailure,
    first_line,
    is_path_too_long,
    require,
    system_reason,
)
from sightsmith.support.held_files import replace_file

PathLike = str | os.PathLike[str]

# The names of temporary files and folders. `runs/folder.py` uses them to change a run wholly or not at all.
REPLACEMENT_FOLDER = ".replacement"  # the folder within a run in which --overwrite trains the new run
INCOMING_FOLDER = ".incoming"  # holds finished files while they are moved over the old ones in the folder above
PARTIAL_SUFFIX = ".sightsmith-partial"  # ends the name of a file or folder that is still being written

_FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet runs a cell that begins with one of these


def newest_version(path: Path) -> Path:
    """Return the path of the newest version of a run's file.

    If an update of the run was interrupted half-way, that version is still waiting in the folder of incoming files.
    """
    incoming = path.parent / INCOMING_FOLDER / path.name
    return incoming if incoming.exists() else path


def write_failure(path: Path, error: BaseException) -> WriteFailure:
    """Return the error to raise when the system refuses a write. It names the file by its final path."""
    reason = system_reason(error) or first_line(error)
    final_path = Path(*(part for part in path.parts if part != PARTIAL_SUFFIX))
    if is_path_too_long(error):
        remedy = "choose a shorter path"
    elif isinstance(error, PermissionError):
        remedy = "close any program that has it open, or check the folder's permissions"
    else:
        remedy = "free some disk space or check the folder's permissions"
    return WriteFailure(
        f"Cannot write {final_path} ({reason}); what was saved before is whole, so {remedy}, then try again."
    )


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces the file when the block ends. After an error, the file is as it was."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        replace_file(partial, path)
    except OSError as error:
        raise write_failure(path, error) from error
    except RuntimeError as error:
        # torch.save reports a failed write as a RuntimeError, raised while it handles the OSError.
        if isinstance(error.__context__, OSError):
            raise write_failure(path, error.__context__) from error
        raise
    finally:
        with suppress(OSError):  # If it is held too, it stays until the next write takes its place.
            partial.unlink()


def write_json(path: Path, value: object) -> None:
    """Write a value as indented JSON, atomically."""
    with atomic_write(path) as stream:
        stream.write(json.dumps(value, indent=1).encode() + b"\n")


def numbered_paths(path: Path) -> Iterator[Path]:
    """Yield paths to try until one is free, without end: photo.png, photo-2.png, photo-3.png and so on."""
    yield path
    for number in count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def write_new_file(path: Path, content: bytes) -> Path:
    """Write a file without replacing any, and return its path.

    If other content has the name already, a number is added to it. If the same content has, nothing is written.
    """
    for candidate in numbered_paths(path):
        try:
            with candidate.open("xb") as stream:
                stream.write(content)
            return candidate
        except FileExistsError:
            if candidate.is_file() and candidate.stat().st_size == len(content) and candidate.read_bytes() == content:
                return candidate
        except OSError as error:
            with suppress(OSError):
                candidate.unlink()
            raise write_failure(candidate, error) from error
    raise AssertionError("the numbered paths never run out")


def make_folder(path: Path) -> None:
    """Make a folder and its parents, unless it exists."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SightsmithError(f"Cannot make the folder {path} ({system_reason(error)}); give another.") from None


@contextmanager
def hold_lock(lock_file: Path, guarded: Path, if_taken: str) -> Iterator[None]:
    """Hold the lock on the file or folder `guarded`, or raise the message `if_taken` if someone else holds it.

    The system releases the lock when its holder dies, so a killed process blocks nothing.
    """
    from filelock import FileLock, Timeout  # imported late, as it loads asyncio, which `--help` need not wait for

    has_content = lock_file.exists() and lock_file.stat().st_size > 0
    require(
        not lock_file.is_symlink() and not has_content,
        f"{lock_file} is not sightsmith's lock, which is an empty file; move it away, or give another --out.",
    )

    make_folder(lock_file.parent)
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise SightsmithError(if_taken) from None
    except OSError as error:
        raise write_failure(guarded, error) from error
    try:
        yield
    finally:
        lock.release()


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SightsmithError(f"Cannot read {path} ({system_reason(error)}); check the path.") from None
    except UnicodeDecodeError:
        raise SightsmithError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    """Read a JSON file, and report one that cannot be parsed as damaged."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise SightsmithError(f"{path} is damaged ({error}); restore it from a copy.") from None


def escape_formula(cell: str) -> str:
    """Put an apostrophe before a CSV cell that begins like a formula, so that a spreadsheet will not run it.

    A formula that follows apostrophes already gets one more, so that `unescape_formula` can restore every cell exactly.
    """
    looks_like_formula = cell.lstrip("'").lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if looks_like_formula else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added to a CSV cell, if it added one."""
    was_escaped = cell.startswith("'") and escape_formula(cell[1:]) == cell
    return cell[1:] if was_escaped else cell
