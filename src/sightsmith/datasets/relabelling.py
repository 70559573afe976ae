"""Giving the labels that were found in the data the meaning that they have for a task.

The task's `Reading` says what each label means, and the functions here apply that to a layout's pictures.
"""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.label_values import is_missing_marker
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.support.errors import SightsmithError, short_list
from sightsmith.tasks.numbers import NumberParser, UnclearNumber
from sightsmith.tasks.parts.reading import Reading

VALUE = "value"  # Pictures whose labels are numbers all have this one class.


def apply_implied_label(layout: Layout, reading: Reading, scoring: bool, source: Path | str) -> None:
    """Label data in which no picture has a label, if the task takes such data to be all of one class."""
    if layout.splits or not layout.unlabelled or (layout.tables and not scoring):
        return
    # An empty cell in a table is no label, whatever the table's folder is called.
    folders = _shared_folders(layout.unlabelled, source) if isinstance(source, Path) and not layout.tables else []
    label = reading.implied_label(folders, scoring, source)
    if label is None:
        return
    layout.splits["train"] = ListedPictures(source, [replace(example, label=label) for example in layout.unlabelled])
    layout.unlabelled = []
    if not scoring:
        layout.notes.append(f"Taking every picture in {source} as {label}.")


def _shared_folders(examples: list[Example], root: Path) -> list[str]:
    """Return the names of the folders that hold all the pictures, from the data's own folder downwards."""
    below_root = posixpath.commonpath([posixpath.dirname(example.name) for example in examples])
    return [nfc(root.resolve().name), *below_root.split("/")]


def rename_classes(layout: Layout, reading: Reading, known: Collection[str], scoring: bool, source: object) -> None:
    """Replace each label by the class that it stands for. A stream stays a stream unless it has to be changed."""
    classes = reading.classes_by_label(layout.labels(), known, scoring, source)
    for split, pictures in layout.splits.items():
        is_unchanged = all(classes[label] == label for label in pictures.class_counts())
        if is_unchanged and not reading.has_fixed_classes:
            continue
        listed = pictures.as_listed()
        examples = []
        for example in listed.examples:
            labels = () if reading.has_fixed_classes else tuple(classes[label] for label in example.labels)
            examples.append(replace(example, label=classes.get(example.label, ""), labels=labels))
        layout.splits[split] = replace(listed, examples=examples)


def respell_labels(layout: Layout, spellings: Mapping[str, str]) -> None:
    """Replace each label by its spelling in `spellings`."""
    for split, pictures in layout.splits.items():
        listed = pictures.as_listed()
        examples = []
        for example in listed.examples:
            labels = tuple(sorted(spellings[label] for label in example.labels))
            examples.append(replace(example, label=spellings.get(example.label, ""), labels=labels))
        layout.splits[split] = replace(listed, examples=examples)


def parse_values(layout: Layout, reading: Reading, source: object) -> None:
    """Give each picture the number in its label, if the task's labels are numbers. Those without one are set aside."""
    training_labels = layout.splits["train"].class_counts() if "train" in layout.splits else ()
    parser = reading.number_parser(layout.labels(), training_labels)
    if parser is None:
        return
    if parser.unit:
        layout.notes.append(f"Reading the labels as numbers in {parser.unit}.")
    for split, pictures in layout.splits.items():
        listed = pictures.as_listed()
        with_value = []
        without_value = []
        for example in listed.examples:
            value = _median_value(example, parser, listed.root)
            if value is None:
                without_value.append(replace(example, label="", labels=(), value=None))
            else:
                with_value.append(replace(example, label=VALUE, labels=(), votes=(), value=value))

        layout.splits[split] = replace(listed, examples=with_value, multi_label=False)
        if without_value:
            layout.unlabelled += without_value
            layout.warnings.append(f"{source} has no number for {short_list(without_value, 3)}, so those are left out.")


def _median_value(example: Example, parser: NumberParser, root: object) -> float | None:
    """Return a picture's number, which is the median if several annotators gave one, or None if it has none."""
    labels = example.all_labels
    label = labels[0] if len(labels) == 1 else ";".join(labels)  # Joining would make plain text of a `StoredNumber`.
    parsed = [_parse_label(text, example, parser, root) for text in example.votes or [label]]
    values = [value for value in parsed if value is not None]
    return median(values) if values else None


def _parse_label(text: str, example: Example, parser: NumberParser, root: object) -> float | None:
    """Return the number in a label, or None if it is empty or a placeholder such as "n/a". Refuse other text."""
    try:
        return parser.parse(text)
    except UnclearNumber as error:
        if not text or is_missing_marker(text):
            return None
        where = f"{root}, row {example.row}," if example.row else str(example)
        raise SightsmithError(f"{where} has the label '{text}', {error}") from None
