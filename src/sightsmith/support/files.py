"""Atomic writes, and reading small text files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from sightsmith.support.errors import SightsmithError, WriteFailure, first_line, require

PathLike = str | os.PathLike[str]

REPLACEMENT = ".replacement"  # the folder within a run in which --overwrite trains the new one
INCOMING = ".incoming"  # a folder of finished files, while they are moved over those of the folder above it
PARTIAL = ".sightsmith-partial"  # ends the name of what is still being written


def current(path: Path) -> Path:
    """The newest version of a run's file, also if the run's replacement was interrupted half-way."""
    incoming = path.parent / INCOMING / path.name
    return incoming if incoming.exists() else path


def write_failure(path: Path, error: BaseException) -> WriteFailure:
    """The error to raise when the system refuses a write."""
    reason = getattr(error, "strerror", None) or first_line(error)
    named = Path(*(part for part in path.parts if part != PARTIAL))
    return WriteFailure(
        f"Cannot write {named} ({reason}); what was saved before is whole, so free some disk space "
        "or check the folder's permissions, then try again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` whole, or not at all."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    except RuntimeError as error:
        # torch.save reports a failed write as a RuntimeError, raised while it handles the OSError.
        if isinstance(error.__context__, OSError):
            raise write_failure(path, error.__context__) from error
        raise
    finally:
        if partial.is_file():
            partial.unlink()


def numbered(path: Path) -> Iterator[Path]:
    """The names to try in turn: its own, and then with -2, -3 and so on."""
    return (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))


def write_new(path: Path, content: bytes) -> Path:
    """Write without replacing a file: a name that is taken by other content gets a number."""
    for free in numbered(path):
        try:
            with free.open("xb") as stream:
                stream.write(content)
            return free
        except FileExistsError:
            if free.is_file() and free.stat().st_size == len(content) and free.read_bytes() == content:
                return free
        except OSError as error:
            with suppress(OSError):
                free.unlink()
            raise write_failure(free, error) from error
    raise AssertionError("the names have no end")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SightsmithError(f"Cannot make the folder {path} ({error.strerror}); give another.") from None


@contextmanager
def locked(lock_file: Path, guarded: Path, if_taken: str) -> Iterator[None]:
    """The sole right to write `guarded`. The system drops it when its holder dies, so a kill blocks nothing."""
    from filelock import FileLock, Timeout  # loads asyncio, which `--help` need not wait for

    require(
        not lock_file.is_symlink() and not (lock_file.exists() and lock_file.stat().st_size),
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


def write_json(path: Path, value: object) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(value, indent=1).encode() + b"\n")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SightsmithError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    except UnicodeDecodeError:
        raise SightsmithError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise SightsmithError(f"{path} is damaged ({error}); restore it from a copy.") from None


def as_text(cell: str) -> str:
    """For a CSV file: a spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    return f"'{cell}" if cell.lstrip("'").lstrip().startswith(("=", "+", "-", "@")) else cell


def from_text(cell: str) -> str:
    """The reverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell
