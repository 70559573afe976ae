"""The result of reading DATA: its pictures by split, how they were found, and what was set aside."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sightsmith.datasets.examples import Example
from sightsmith.support.console import say, warn
from sightsmith.tasks import DEFAULT_TASK
from sightsmith.tasks.task import Task

if TYPE_CHECKING:
    from sightsmith.datasets.sources.pictures import Pictures


@dataclass
class Layout:
    splits: dict[str, "Pictures"] = field(default_factory=dict)  # data without splits is all "train"
    notes: list[str] = field(default_factory=list)  # how it was read
    warnings: list[str] = field(default_factory=list)  # about the labels
    file_warnings: list[str] = field(default_factory=list)  # about the files, so they hold without labels too
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by path
    unlabelled: list[Example] = field(default_factory=list)
    unlabelled_in_shards: int = 0  # these are only counted
    from_table: bool = False
    label_title: str = ""  # of the column that gave them
    tables: list[Path] = field(default_factory=list)  # that gave labels
    task: Task = DEFAULT_TASK  # of the training pictures
    why_no_train: str = ""  # the message for a command that needs training pictures

    @property
    def unlabelled_count(self) -> int:
        return len(self.unlabelled) + self.unlabelled_in_shards

    def labels(self) -> set[str]:
        """Return every label that a picture of any split has."""
        return {label for part in self.splits.values() for label in part.class_counts()}

    def leave_out(self, paths: Iterable[object], reason: str) -> None:
        self.left_out |= dict.fromkeys(map(str, paths), reason)

    def add_findings(self, other: "Layout") -> None:
        """Take everything from `other` but its pictures."""
        self.notes += other.notes
        self.warnings += other.warnings
        self.file_warnings += other.file_warnings
        self.left_out |= other.left_out
        self.unlabelled += other.unlabelled
        self.unlabelled_in_shards += other.unlabelled_in_shards
        self.tables += other.tables
        self.from_table |= other.from_table

    def announce(self, notes: bool = True) -> None:
        for note in dict.fromkeys(self.notes if notes else ()):
            say(note)
        for warning in dict.fromkeys(self.file_warnings + self.warnings):
            warn(warning)
