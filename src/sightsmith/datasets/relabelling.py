"""Labels as the tasks take them that do not take them for classes: as numbers, or as normal and anomalous."""

import math
import re
from dataclasses import replace

from sightsmith.datasets.class_matching import is_normal
from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.label_values import is_mark
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.tasks.task import ANOMALOUS, Task

VALUE = "value"  # the one class of pictures that have numbers
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_LARGEST = 1e15


def as_numbers(layout: Layout, source: object) -> None:
    parts = {name: part.listed() for name, part in layout.splits.items()}
    texts = {label for part in parts.values() for label in part.class_counts()}
    # 1,5 has a decimal comma, and then so has 1,234; alone, that could be over a thousand.
    commas = any(re.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))", text) for text in texts)
    commas &= not any("." in text for text in texts)

    def value(example: Example, root: object) -> float | None:
        text = ";".join(example.all_labels)
        number = (text.replace(",", ".") if commas else text).replace("−", "-")
        if _NUMBER.fullmatch(number) and math.fabs(float(number)) < _LARGEST:
            return float(number)
        if not text or is_mark(text):
            return None
        where = f"{root}, row {example.row}," if example.row else str(example)
        raise SightsmithError(f"{where} has the label '{text}', which is no plain number; write it as 12 or 0.5.")

    for name, part in parts.items():
        valued = [replace(e, label=VALUE, labels=(), value=value(e, part.root)) for e in part.examples]
        layout.splits[name] = replace(part, examples=[e for e in valued if e.value is not None], several=False)
        if missed := [replace(example, label="") for example in valued if example.value is None]:
            layout.unlabelled += missed
            layout.warnings.append(f"{source} has no number for {some(missed, 3)}, so those are left out.")


def as_normal_or_not(layout: Layout, task: Task, source: object) -> Task:
    """Gives the task with the names of the other classes. Pictures without any label at all are the normal ones."""
    if not layout.splits and layout.unlabelled and not layout.tables:
        layout.splits["train"] = ListedPictures(source, [replace(e, label=task.normal) for e in layout.unlabelled])  # type: ignore[arg-type]
        layout.notes.append(f"Taking every picture in {source} as {task.normal}.")
        layout.unlabelled = []
    others = {label for label in layout.labels() if not is_normal(label, task.normal)}
    for name, part in layout.splits.items():
        require(not part.several, f"{part.root} has several labels to a picture, and --normal takes one.")
        examples = (listed := part.listed()).examples
        named = [replace(e, label=ANOMALOUS if e.label in others else task.normal, labels=()) for e in examples]
        layout.splits[name] = replace(listed, examples=named)
    return task.restored({"normal": task.normal, "others": sorted(others)})
