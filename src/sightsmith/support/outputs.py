"""Checks on the paths that a command is asked to write to.

An output must be on this machine, lie outside the command's inputs, and replace no file of the user's. Each function
takes the `flag` that gave the path, such as "--out", to name it in its messages.
"""

import os
import re
from pathlib import Path

from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.ownership import (
    RUN_FILES,
    STUDY_FILES,
    is_occupied,
    is_ours,
    is_run,
    is_study,
    refuse_foreign_files,
)
from sightsmith.support.recognisers import Recogniser

# The start of hf:OWNER/NAME or of a URL. A scheme has two letters or more, so a Windows drive such as C: is not one.
_REMOTE_ADDRESS = re.compile(r"hf:|[a-z][a-z\d+.-]+:(/|$)", re.IGNORECASE)


def output_path(output: PathLike, flag: str, *inputs: object) -> Path:
    """Return the path of an output, after checking that it is local, and is neither an input nor inside one.

    Inputs that are not paths, such as pictures in memory, are ignored.
    """
    path = Path(output).expanduser()
    require(
        not _REMOTE_ADDRESS.match(path.as_posix()),
        f"{flag} takes a path on this machine, and {output} is an address; write it here, then upload it.",
    )
    for source in inputs:
        if not isinstance(source, str | os.PathLike):
            continue
        input_path = Path(source).expanduser()
        problem = f"is inside the data folder {input_path}" if input_path.is_dir() else "is an input"
        require(not is_within(path, input_path), f"{path} {problem}, which is never written to; put {flag} outside it.")
    return path


def output_file(
    output: PathLike, flag: str, extensions: str, *inputs: object, recogniser: Recogniser | None = None
) -> Path:
    """Return the path of an output file, after the checks of `output_path` and `check_output_name`.

    A file that is there already must be one that sightsmith wrote and nobody has edited. For a kind of file that
    carries no digest, `recogniser` is how that is judged.
    """
    file = output_path(output, flag, *inputs)
    check_output_name(file, flag, extensions)
    if is_occupied(file) and not is_ours(file, recogniser):
        refuse_foreign_files([file], f"give {flag} another file")
    return file


def check_output_name(file: Path, flag: str, extensions: str) -> None:
    """Refuse an output file with the wrong extension, or in the place of one of a run's or a study's own files.

    `extensions` lists those that are allowed, with spaces between them, as in ".html .htm".
    """
    allowed_extensions = extensions.split()
    require(
        file.suffix.lower() in allowed_extensions and not file.is_dir(),
        f"{flag} takes FILE{allowed_extensions[0]}, not {file}.",
    )

    real_path = file.resolve()
    for owner, file_names, is_owner in (("run", RUN_FILES, is_run), ("study", STUDY_FILES, is_study)):
        # Case is ignored, as it is by the usual file systems of Windows and macOS.
        if real_path.name.casefold() in map(str.casefold, file_names):
            require(not is_owner(real_path.parent), f"{file} is the {owner}'s own file; give {flag} another.")


def is_within(path: Path, other: Path) -> bool:
    """Return whether `path` is `other` or lies below it, however either is spelt or linked."""
    real_path = path.resolve()
    if not other.exists():
        return False
    return any(ancestor.exists() and ancestor.samefile(other) for ancestor in (real_path, *real_path.parents))
