"""`Layout`, the result of listing DATA: its pictures by split, how they were found, and what was set aside."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.support.console import say, warn
from sightsmith.tasks import DEFAULT_TASK
from sightsmith.tasks.task import Task


@dataclass
class Layout:
    """What was found in DATA. The readers in `sources` fill it in as they go.

    They collect notes and warnings here rather than print them, so that each command can choose which to show.
    """

    # The labelled pictures under "train", "val" and "test". Data without splits is all "train".
    splits: dict[str, Pictures] = field(default_factory=dict)
    # The training pictures of sources that have no splits, where another source gives validation pictures.
    undivided: set[Example] = field(default_factory=set)
    # The class that each flat folder among several sources is taken for, by the folder's resolved path.
    flat_folders: dict[str, str] = field(default_factory=dict)
    # The task that the options and the labels together call for.
    task: Task = DEFAULT_TASK
    # The error message for a command that needs training pictures, in case there are none.
    no_train_message: str = ""

    # Sentences that tell the user how the data was read.
    notes: list[str] = field(default_factory=list)
    # Warnings about the labels.
    warnings: list[str] = field(default_factory=list)
    # Warnings about the files, which matter even to a command that needs no labels.
    file_warnings: list[str] = field(default_factory=list)
    # Warnings and caveats that matter only if the validation pictures are drawn from these.
    split_warnings: list[str] = field(default_factory=list)
    split_caveats: list[str] = field(default_factory=list)
    # The error message for a table that could not be used, if its labels may be the true ones.
    unusable_table_message: str = ""

    # The reason why each file or folder was left out, by its path.
    left_out: dict[str, str] = field(default_factory=dict)
    # The globs of --ignore that have left something out.
    matched_globs: set[str] = field(default_factory=set)
    # The pictures that were set aside for having no label. Those in a stream of shards are only counted.
    unlabelled: list[Example] = field(default_factory=list)
    unlabelled_in_shards: int = 0

    # Whether any pictures were read from a table, be it a file, a DataFrame or Parquet.
    from_table: bool = False
    # The header of the column that gave the labels.
    label_header: str = ""
    # The table files that gave labels.
    tables: list[Path] = field(default_factory=list)
    # The format of the boxes in data that is laid out for detection, such as "YOLO".
    detection_format: str = ""

    @property
    def unlabelled_count(self) -> int:
        """The number of pictures that were set aside for having no label."""
        return len(self.unlabelled) + self.unlabelled_in_shards

    def labels(self) -> set[str]:
        """Return every label that a picture of any split has."""
        return {label for pictures in self.splits.values() for label in pictures.class_counts()}

    def leave_out(self, paths: Iterable[object], reason: str) -> None:
        """Record why some files, folders or examples are not used."""
        self.left_out |= dict.fromkeys(map(str, paths), reason)

    def record_ignored(self, path: object, glob: str) -> None:
        """Record that a glob of --ignore has left out a file, a folder or an example."""
        self.leave_out([path], f"--ignore {glob}")
        self.matched_globs.add(glob)

    def merge_without_splits(self, other: "Layout") -> None:
        """Add another layout's messages, its tables and what it set aside to this one. The splits stay as they are."""
        self.notes += other.notes
        self.warnings += other.warnings
        self.file_warnings += other.file_warnings
        self.left_out |= other.left_out
        self.matched_globs |= other.matched_globs
        self.unlabelled += other.unlabelled
        self.unlabelled_in_shards += other.unlabelled_in_shards
        self.tables += other.tables
        self.from_table |= other.from_table
        self.detection_format = self.detection_format or other.detection_format

    def announce(self, notes: bool = True) -> None:
        """Print the warnings, and before them the notes if those are wanted. A repeated message is printed once."""
        if notes:
            for note in dict.fromkeys(self.notes):
                say(note)
        for warning in dict.fromkeys(self.file_warnings + self.warnings):
            warn(warning)
