"""The `train` command that a review leads to."""

from pathlib import Path

from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.datasets.class_list import ClassList, classes_argument
from sightsmith.support.files import write_json
from sightsmith.support.formatting import command_text

_MAX_INLINE_CHARACTERS = 200


def train_command(store: LabelStore, pictures: Path | None, region: str | None) -> str:
    """Return the command that trains on the labels and the names, or on the names alone while labels are too few.

    `pictures` is where the unlabelled pictures are, if they are on disk.
    """
    flags = _classes_flag(store.listed_classes(), store.file)
    has_enough_labels = len(store.classes()) > 1
    source = [store.file, "--words"] if has_enough_labels or not (pictures and flags) else [pictures]
    if region:
        flags += ["--region", region]
    return command_text("train", *source, *flags, "--out", "RUN")


def _classes_flag(classes: ClassList, table: Path) -> list[str]:
    """Return `--classes` with the classes, or with a hidden file beside the table if they would make it long."""
    if len(classes) < 2:  # The others have been merged into one.
        return []
    argument = classes_argument(classes)
    if len(argument) <= _MAX_INLINE_CHARACTERS:
        return ["--classes", argument]
    file = table.with_name(f".{table.name}.classes.json")
    write_json(file, dict(classes))
    return ["--classes", str(file)]
