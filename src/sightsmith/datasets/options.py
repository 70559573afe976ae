"""The options that say how DATA is read, what kind of answer its labels are, and how it is split."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated

from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.sources.names import nfc
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.options import PYTHON_ONLY, Option, Options, above, as_path, between
from sightsmith.support.quantities import parse_share
from sightsmith.tasks import task_for_options
from sightsmith.tasks.task import Task


def _parse_pattern(pattern: str) -> str:
    """Return a pattern unchanged if it is a regular expression with a capturing group, and otherwise refuse it."""
    try:
        capture_count = re.compile(pattern).groups
    except re.error as error:
        raise SightsmithError(f"'{pattern}' is not a regular expression ({error}); correct it.") from None
    require(capture_count, f"'{pattern}' has no group; put the part that is the value in parentheses.")
    return pattern


def _parse_globs(globs: str | Sequence[str]) -> list[str]:
    """Return one glob or several as a list."""
    return [globs] if isinstance(globs, str) else list(globs)


def _parse_column(column: str | int) -> str:
    """Return a column's header or number as text, which is how the command line gives both."""
    return str(column)


def _pattern_option(help_text: str) -> Option:
    """Return the declaration of an option whose value is a regular expression."""
    return Option(help_text, "REGEX", parse=_parse_pattern)


def _column_option(help_text: str) -> Option:
    """Return the declaration of an option that names a column of a table."""
    return Option(f"In a table: {help_text}", "COLUMN", parse=_parse_column)


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """The options that say how DATA is read. Every command that takes data has them."""

    title = "Reading the data"

    label_from: Annotated[
        str | None, _pattern_option("The label is what this pattern's first parentheses match in a picture's path.")
    ] = None
    group_from: Annotated[
        str | None,
        _pattern_option("A picture's group, such as a patient, is what this pattern's first parentheses match."),
    ] = None
    ignore: Annotated[
        tuple[str, ...], Option("Leave out these files or folders. It can be repeated.", "GLOB", parse=_parse_globs)
    ] = ()

    pictures: Annotated[str | None, Option("The folder that holds a table's pictures.", "DIR", parse=as_path)] = None
    path_column: Annotated[str | None, _column_option("the column of paths, by its header or its number from 1.")] = (
        None
    )
    label_column: Annotated[
        str | None, _column_option("the column of labels; or, with commas, one for each class.")
    ] = None
    split_column: Annotated[
        str | None, _column_option("the column of train, val and test; none ignores such a column.")
    ] = None
    group_column: Annotated[str | None, _column_option("the column of groups.")] = None
    label_separator: Annotated[
        str | None, Option("In a table: what divides several labels; none makes each cell a class.")
    ] = None
    empty_label: Annotated[
        str | None, Option("In a table: the label of pictures that have none, such as good parts in COCO.", "LABEL")
    ] = None
    multi_label: Annotated[bool, Option("In a table: rows with one path give that picture several labels.")] = False

    # These fields declare no option. The commands that need them set them.
    videos: bool = True  # Whether a video is replaced by its frames.
    max_pixels: int = MAX_PIXELS  # The limit for those frames, which are decoded as the data is listed.
    by: str | None = field(default=None, compare=False)  # The column that `evaluate --by` names.
    labels_are_measurements: bool = field(default=False, compare=False)  # The task sets this.

    @property
    def without_table_flags(self) -> "DataOptions":
        """These options, with those that apply only to a table set back to their defaults."""
        return DataOptions(
            label_from=self.label_from,
            group_from=self.group_from,
            ignore=self.ignore,
            videos=self.videos,
            max_pixels=self.max_pixels,
        )

    @property
    def has_literal_labels(self) -> bool:
        """Whether each cell is the name of one class, even if it looks like a list or like a missing value."""
        return (self.label_separator or "").lower() == "none"

    def column(self, role: str) -> str | None:
        """Return the column that the user named for a role, which is "path", "label", "split" or "group"."""
        return getattr(self, f"{role}_column")

    def group_of(self, path: str, default: str) -> str:
        """Return the group that --group-from finds in a picture's path within DATA, or `default` without that flag."""
        if not self.group_from:
            return default
        return capture_from_path(self.group_from, path).casefold()

    def matching_ignore_glob(self, path: str) -> str | None:
        """Return the first glob of --ignore that matches a path within DATA, or None."""
        for glob in self.ignore:
            if _compile_glob(glob).match(f"/{nfc(path)}/"):
                return glob
        return None


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """The options that choose the task."""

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
        """The task that these options ask for. The data may yet change it, by having several labels to a picture."""
        return task_for_options(self)


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    """The options that say how a run's pictures are divided for training, validation and testing."""

    title = "Splitting"

    seed: Annotated[int, Option("For the split, the starting weights and the order.", check=between(0, 2**63 - 1))] = 0
    split_seed: Annotated[int | None, Option("Another seed for the split alone.")] = None
    share: Annotated[float, Option("Keep this share of the training pictures.", "SHARE", above(0, 1), parse_share)] = 1
    test: Annotated[bool, Option("Whether test/ is scored, as it is by default.")] = True
    find_groups: FindGroups = True
    folds: Annotated[int | None, Option("Also cross-validate over this many folds.", check=between(2, 100))] = None
    fold: Annotated[int | None, Option("Train only this one of `folds`, counted from 0."), PYTHON_ONLY] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.fold is None or 0 <= self.fold < (self.folds or 0), "'fold' counts from 0 within `folds`.")


def capture_from_path(pattern: str, path: str) -> str:
    """Return what the first parentheses of a pattern match in a path, or "" if the pattern does not match."""
    match = re.search(pattern, nfc(path))
    if not match:
        return ""
    return (match[1] or "").strip()


@cache
def _compile_glob(glob: str) -> re.Pattern[str]:
    """Return a glob as a regular expression for a path that has a slash at each end.

    It matches any run of whole names in the path, in any letter case. So "masks" matches a folder of that name at any
    depth and everything in it, and a leading "**/" adds nothing.
    """
    names = nfc(glob).replace("\\", "/")
    names = names.removeprefix("./").removeprefix("**/").removeprefix("*/").strip("/")
    return re.compile(fnmatch.translate(f"*/{names}/*"), re.IGNORECASE)
