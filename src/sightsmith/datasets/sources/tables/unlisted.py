"""Giving the label of --empty-label to the pictures that a table omits, as a list of defects omits good parts."""

from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures


def label_unlisted_pictures(layout: Layout, options: DataOptions) -> None:
    """Label the pictures that have no row, but share a folder with some that have.

    If any row has that label, the table does list such pictures, so nothing is known of those that it omits.
    """
    label = nfc(options.empty_label or "")
    if not label or not layout.tables or label in layout.labels():
        return

    unlabelled_count = len(layout.unlabelled)
    # A folder that several splits share gives its pictures to the training set.
    for split in sorted(layout.splits, key=lambda split: split != "train"):
        pictures = layout.splits[split]
        if not isinstance(pictures, ListedPictures):
            continue
        folders = {Path(str(example)).parent for example in pictures.examples}
        added, remaining = [], []
        for example in layout.unlabelled:
            if example.row or Path(str(example)).parent not in folders:
                remaining.append(example)
            else:
                added.append(replace(example, label=label, labels=(label,), group=options.group_of(example.name, "")))
        layout.splits[split] = replace(pictures, examples=[*pictures.examples, *added])
        layout.unlabelled = remaining

    table = layout.tables[0]
    if count := unlabelled_count - len(layout.unlabelled):
        layout.warnings.append(f"Taking the pictures that have no row in {table} ({count:,}) as {label}.")
    else:
        layout.warnings.append(
            f"--empty-label labels no picture, since {table} has no empty label; for pictures that it does not list, "
            "give the folder that holds both it and them, or add rows for them."
        )
