"""The flags that say how DATA is read. Every command that takes data has them."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated

from sightsmith.datasets.sources.names import nfc
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.options import Option, Options, as_path
from sightsmith.tasks import task_for_options
from sightsmith.tasks.task import Task


def _pattern(pattern: str) -> str:
    try:
        captures = re.compile(pattern).groups
    except re.error as error:
        raise SightsmithError(f"'{pattern}' is no regular expression ({error}); correct it.") from None
    require(captures, f"'{pattern}' has no group; put the part that is the value in parentheses.")
    return pattern


def _globs(globs: str | Sequence[str]) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def _title(column: str | int) -> str:
    return str(column)


def _column(text: str) -> Option:
    return Option(f"In a table: {text}", "COLUMN", parse=_title)


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    title = "Reading the data"
    label_from: Annotated[
        str | None, Option("The label is this pattern's first group in a picture's path.", "REGEX", parse=_pattern)
    ] = None
    group_from: Annotated[
        str | None, Option("The same for its group, such as a patient, which no split parts.", "REGEX", parse=_pattern)
    ] = None
    ignore: Annotated[
        tuple[str, ...], Option("Leave out these files or folders. It can be repeated.", "GLOB", parse=_globs)
    ] = ()
    pictures: Annotated[str | None, Option("The folder that holds a table's pictures.", "DIR", parse=as_path)] = None
    path_column: Annotated[str | None, _column("the column of paths, by its header or its number from 1.")] = None
    label_column: Annotated[str | None, _column("that of the labels; or, with commas, one for each class.")] = None
    split_column: Annotated[str | None, _column("that of train, val and test; none ignores such a column.")] = None
    group_column: Annotated[str | None, _column("that of the groups.")] = None
    label_separator: Annotated[
        str | None, Option("In a table: what divides several labels; none makes each cell a class.")
    ] = None
    multi_label: Annotated[bool, Option("In a table: rows with one path give that picture several labels.")] = False

    videos: bool = True  # whether their frames are read
    by: str | None = field(default=None, compare=False)  # the column of `evaluate --by`

    @property
    def for_paths(self) -> "DataOptions":
        """Without the flags that only a table has use for."""
        return DataOptions(
            label_from=self.label_from, group_from=self.group_from, ignore=self.ignore, videos=self.videos
        )

    @property
    def literal(self) -> bool:
        """Whether each cell is the name of one class, whatever it looks like."""
        return (self.label_separator or "").lower() == "none"

    def column(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")

    def group_of(self, path: str, own: str) -> str:
        """A picture's group: from its path below DATA under --group-from, and otherwise its own."""
        return captured(self.group_from, path).casefold() if self.group_from else own

    def ignoring(self, path: str) -> str | None:
        """The glob that leaves out this path below DATA. It may match any run of whole folders and the name."""
        return next((glob for glob in self.ignore if _glob(glob).match(f"/{nfc(path)}/")), None)


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    title = "The kind of answer"
    normal: Annotated[
        str | None, Option("Learn from this class alone, and call what is unlike it anomalous.", "CLASS")
    ] = None
    numeric: Annotated[bool, Option("The labels are counts, grades or measurements.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.normal and self.numeric), "--normal and --numeric ask for different answers; give one.")
        task_for_options(self)  # The task refuses a value of its option that makes no sense.

    @property
    def task(self) -> Task:
        """As far as it is known before the data is read."""
        return task_for_options(self)


def captured(pattern: str, path: str) -> str:
    """The first group of `--label-from` or `--group-from`, or "" if the path does not match."""
    match = re.search(pattern, nfc(path))
    return (match[1] or "").strip() if match else ""


@cache
def _glob(glob: str) -> re.Pattern[str]:
    parts = nfc(glob).replace("\\", "/").removeprefix("./").removeprefix("**/").removeprefix("*/").strip("/")
    return re.compile(fnmatch.translate(f"*/{parts}/*"), re.IGNORECASE)
