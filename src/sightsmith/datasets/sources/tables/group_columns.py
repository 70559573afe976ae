"""Finding the column that implies a table's groups, and pointing out others that could.

A column such as patient_id is taken unasked, since a score that is inflated by known patients helps nobody. A column
such as `location` is only pointed out, since a model may well be meant for the very places that it was trained on.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.tables.headers import (
    annotator_column,
    columns_agree,
    groups_from_subjects,
    is_box_header,
    is_site_header,
    subject_columns,
)
from sightsmith.datasets.sources.tables.table import LabelTable
from sightsmith.support.formatting import shell_word

_MIN_GROUPS = 10  # Without a telling header, a column needs this many values to be pointed out.


@dataclass
class ImpliedGroups:
    """The groups that a table implies. All fields are empty if the user has given groups, or has turned them off."""

    header: str = ""
    subjects: dict[int, str] = field(default_factory=dict)  # by the row's number
    caveats: list[str] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)


def find_implied_groups(table: LabelTable, options: DataOptions) -> ImpliedGroups:
    """Return the subjects of the widest column that names some, and what the user should know of the other columns."""
    implied = ImpliedGroups()
    if options.group_column or options.group_from or "group" in table.columns:
        return implied

    label_index = table.columns.get("label")
    for index in subject_columns(table.header):
        subjects = groups_from_subjects(table.header[index], table.column_cells(index))
        # A column that was only guessed to be the labels still counts, since class folders may yet give those.
        if not subjects or (index == label_index and not table.label_column_is_guessed):
            continue
        if index != label_index and not options.labels_are_measurements and _fills_each_class(table, subjects):
            implied.caveats.append(one_subject_caveat(table.header[index]))
            continue
        implied.header = table.header[index]
        implied.subjects = dict(zip(table.rows, subjects, strict=True))
        break

    implied.suggestions = _suggest_columns(table, has_subjects=bool(implied.header))
    return implied


def one_subject_caveat(header: str) -> str:
    """Return the caveat for a column of subjects that cannot be the groups, as it would leave nothing to hold out."""
    return (
        f"Each class has a single '{header}', so none can be held out, and the score is optimistic for new ones; "
        "add more, or give --val."
    )


def _fills_each_class(table: LabelTable, subjects: list[str]) -> bool:
    """Return whether all the rows of each class have one subject."""
    if "label" not in table.columns:
        return False
    labels = table.column_cells(table.columns["label"])
    return len(set(zip(subjects, labels, strict=True))) == len(set(labels))


def _suggest_columns(table: LabelTable, has_subjects: bool) -> list[str]:
    """Return a sentence for the first unused column that the user may want as the groups, if there is one."""
    if not table.header:
        return []
    picture_count = len(set(table.column_cells(table.columns["path"])))
    other_purposes = {*subject_columns(table.header), annotator_column(table.header)}
    for index, values in table.unused_columns().items():
        header = table.header[index]
        value_count = len(values - {""})
        if index in other_purposes or is_box_header(header) or not 1 < value_count <= picture_count / 2:
            continue
        could_be_subjects = not has_subjects and value_count >= _MIN_GROUPS and _divides_classes(table, index)
        if is_site_header(header) or could_be_subjects:
            return [
                f"The column '{header}' of {table.file} has {value_count:,} values, which the split mixes, so the "
                f"score holds only for those; to score on new ones, add --group-column {shell_word(header)}."
            ]
    return []


def _divides_classes(table: LabelTable, index: int) -> bool:
    """Return whether each value of a column lies within one class, and is more than another name for that class."""
    if "label" not in table.columns:
        return False
    cells = table.column_cells(index)
    labels = table.column_cells(table.columns["label"])
    labels_by_cell = defaultdict(set)
    for cell, label in zip(cells, labels, strict=True):
        if cell and label:
            labels_by_cell[cell].add(label)
    return all(len(its_labels) == 1 for its_labels in labels_by_cell.values()) and not columns_agree([cells, labels])
