"""Where a command may write: on this machine, apart from its inputs, and over nothing of the user's."""

import os
import re
from pathlib import Path

from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.ownership import RUN_FORMS, STUDY_FORMS, Form, check_none, is_ours, is_run, is_study, is_taken


def output_path(given: PathLike, flag: str, *inputs: object) -> Path:
    """The path that `flag` gives, unless it is an address, or lies in or on one of the `inputs` that are paths."""
    path = Path(given).expanduser()
    require(
        not re.match(r"hf:|[a-z][a-z\d+.-]+:(/|$)", path.as_posix(), re.IGNORECASE),
        f"{flag} takes a path on this machine, and {given} is an address; write it here, then upload it.",
    )
    for source in (Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike)):
        where = f"is inside the data folder {source}" if source.is_dir() else "is an input"
        require(not lies_in(path, source), f"{path} {where}, which is never written to; put {flag} outside it.")
    return path


def output_file(given: PathLike, flag: str, endings: str, *inputs: object, form: Form | None = None) -> Path:
    """The same for one file, whose name must end in one of the `endings`. It may replace an unedited one of ours."""
    file = output_path(given, flag, *inputs)
    check_file(file, flag, endings)
    check_none([file] * (is_taken(file) and not is_ours(file, form)), f"give {flag} another file")
    return file


def check_file(file: Path, flag: str, endings: str) -> None:
    """Refuse another ending, and the place of a run's or a study's own file."""
    require(
        file.suffix.lower() in endings.split() and not file.is_dir(),
        f"{flag} takes FILE{endings.split()[0]}, not {file}.",
    )
    real = file.resolve()
    for kind, names, holds in (("run", RUN_FORMS, is_run), ("study", STUDY_FORMS, is_study)):
        require(
            real.name.casefold() not in map(str.casefold, names) or not holds(real.parent),
            f"{file} is the {kind}'s own file; give {flag} another.",
        )


def lies_in(path: Path, other: Path) -> bool:
    """Whether the path is the other or below it, however either is spelled or linked."""
    real = path.resolve()
    return other.exists() and any(one.exists() and one.samefile(other) for one in (real, *real.parents))
