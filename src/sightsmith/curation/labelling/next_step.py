"""The `train` command that a review leads to."""

import re
from pathlib import Path

from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.datasets.class_list import ClassList
from sightsmith.support.files import atomic_write
from sightsmith.support.formatting import command_text

_MAX_INLINE_CHARACTERS = 200
_FILE_SEPARATOR = re.compile(r"[:,;]")  # In a file of classes, any of these ends the name.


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
    """Return `--classes` with the names, or with a hidden file beside the table if they are many or have descriptions.

    A name that the flag cannot hold is left out. `train` still finds it among the labels.
    """
    names = [name for name, _ in classes if "," not in name]
    if len(names) < 2:
        return []
    inline = ",".join(names)
    is_plain = len(inline) <= _MAX_INLINE_CHARACTERS and not any(description for _, description in classes)
    if is_plain or any(map(_FILE_SEPARATOR.search, names)):
        return ["--classes", inline]

    file = table.with_name(f".{table.name}.classes")
    lines = [f"{name}\t{' '.join(description.split())}\n" for name, description in classes if name in names]
    with atomic_write(file) as stream:
        stream.write("".join(lines).encode())
    return ["--classes", str(file)]
