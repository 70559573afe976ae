"""The flags that say how DATA is read. Every command that takes data has them."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, TypedDict

from sightsmith import schema
from sightsmith.data.sources.names import nfc
from sightsmith.data.tasks import Task
from sightsmith.errors import SightsmithError, require
from sightsmith.files import PathLike


class DataKeywords(TypedDict, total=False):
    """Args for reading the data:
    label_from: A regular expression. Its first group, in a picture's path below the data, is the label.
    group_from: The same for the picture's group, such as a patient. No split divides a group.
    ignore: Globs of files and folders to leave out.
    pictures: The folder that a table's paths are relative to.
    path_column: The header, or the number from 1, of a table's column of paths.
    label_column: The same for the labels. Several, divided by commas, are a column for each class.
    split_column: The same for the column that says train, val or test; "none" ignores such a column.
    group_column: The same for the groups.
    label_separator: What divides several labels in a cell, or "none" to keep cells whole.
    multi_label: Whether several rows with one path give that picture several labels.
    """

    label_from: str | None
    group_from: str | None
    ignore: str | Sequence[str] | None
    pictures: PathLike | None
    path_column: str | int | None
    label_column: str | int | None
    split_column: str | int | None
    group_column: str | int | None
    label_separator: str | None
    multi_label: bool | None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The values of `DataKeywords`."""

    label_from: str | None = None
    group_from: str | None = None
    ignore: tuple[str, ...] = ()
    pictures: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    label_separator: str | None = None
    multi_label: bool = False

    @staticmethod
    def from_keywords(given: Mapping[str, Any]) -> "DataOptions":
        return schema.parse(DataOptions, plain_keywords(given), "the data's flags").data_options

    @property
    def data_options(self) -> "DataOptions":
        """These fields alone, of a class that adds others. Bad patterns are refused."""
        for flag, pattern in {"--label-from": self.label_from, "--group-from": self.group_from}.items():
            try:
                captures = pattern is None or re.compile(pattern).groups
            except re.error as error:
                raise SightsmithError(f"{flag} '{pattern}' is no regular expression ({error}); correct it.") from None
            require(captures, f"{flag} '{pattern}' has no group; put the part that is the value in parentheses.")
        return DataOptions(**{field.name: getattr(self, field.name) for field in fields(DataOptions)})

    @property
    def for_paths(self) -> "DataOptions":
        """Without the flags that only a table has use for."""
        return DataOptions(label_from=self.label_from, group_from=self.group_from, ignore=self.ignore)

    def for_task(self, task: Task) -> "DataOptions":
        """For reading pictures that a model of this task is to be scored on."""
        return replace(self, multi_label=self.multi_label or task.multi_label)

    def column(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")

    def group_of(self, path: str, own: str) -> str:
        """A picture's group: from its path below DATA under --group-from, and otherwise its own."""
        return captured(self.group_from, path).casefold() if self.group_from else own

    def ignoring(self, path: str) -> str | None:
        """The glob that leaves out this path below DATA. It may match any run of whole folders and the name."""
        return next((glob for glob in self.ignore if _glob(glob).match(f"/{nfc(path)}/")), None)


def plain_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords in the forms that are stored, without those that were left out."""
    values = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items() if v is not None}
    values |= {name: str(value) for name, value in values.items() if name.endswith("_column")}
    if globs := values.pop("ignore", None):
        values["ignore"] = [globs] if isinstance(globs, str) else list(globs)
    return values


def captured(pattern: str, path: str) -> str:
    """The first group of `--label-from` or `--group-from`, or "" if the path does not match."""
    match = re.search(pattern, nfc(path))
    return (match[1] or "").strip() if match else ""


@cache
def _glob(glob: str) -> re.Pattern[str]:
    parts = nfc(glob).replace("\\", "/").removeprefix("./").removeprefix("**/").removeprefix("*/").strip("/")
    return re.compile(fnmatch.translate(f"*/{parts}/*"), re.IGNORECASE)
