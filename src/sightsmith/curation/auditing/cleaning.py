"""`audit --write`: write the data as a table, without the pictures that are surely flawed.

A video has one row, as in any table that `train` reads.
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from sightsmith.curation.auditing.findings import AuditFindings
from sightsmith.curation.auditing.videos import count_frames, item_of
from sightsmith.curation.label_table import path_cell, write_table
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.copies import find_conflicts
from sightsmith.datasets.sources.tables.cells import format_label_cell
from sightsmith.datasets.sources.videos import VideoFrame
from sightsmith.support.console import warn
from sightsmith.support.errors import short_list
from sightsmith.support.files import escape_formula
from sightsmith.support.formatting import with_unit
from sightsmith.tasks.numbers import unambiguous_text

_SURELY_WRONG = 0.9  # A picture is left out if its label is at least this likely to be wrong.
_HELD_OUT_SPLITS = ("test", "val")

# Why each picture is left out, by its index among the audit's examples.
_RemovalReasons = dict[int, str]


def write_clean_table(file: Path, findings: AuditFindings, unit: str) -> dict[str, Any]:
    """Write the table. Return its file, its number of rows, and the files that were left out, with the reasons."""
    examples = findings.examples
    path_cells = [path_cell(item_of(example), file) for example in examples]
    unwritable = {index: "a name that no table can hold" for index, cell in enumerate(path_cells) if cell is None}
    reasons = _whole_items_only(examples, _choose_removals(findings, unwritable))
    for index in _pictures_that_classes_need(findings, reasons, unwritable):
        del reasons[index]
    reasons = _whole_items_only(examples, reasons)

    columns = {
        "path": [cell or "" for cell in path_cells],
        "label": [_label_text(example, unit) for example in examples],
    }
    if len(set(findings.split_names)) > 1:
        columns["split"] = findings.split_names
    if any(map(_group_text, examples)):
        columns["group"] = [_group_text(example) for example in examples]
    all_rows = zip(examples, zip(*columns.values(), strict=True), strict=True)
    row_by_item = {item_of(example): row for index, (example, row) in enumerate(all_rows) if index not in reasons}
    write_table(file, list(columns), row_by_item.values())

    reason_by_item = {path: "unreadable" for path in findings.result["unreadable"] if path not in row_by_item}
    for index, reason in reasons.items():
        reason_by_item.setdefault(item_of(examples[index]), reason)
    left_out = [{"path": path, "reason": reason} for path, reason in reason_by_item.items()]
    return {"file": str(file), "count": len(row_by_item), "left_out": left_out}


def _choose_removals(findings: AuditFindings, unwritable: _RemovalReasons) -> _RemovalReasons:
    """Return the `unwritable` pictures, damaged videos, surely wrong labels, and disagreeing and surplus copies."""
    examples = findings.examples
    item_by_path = {str(example): item_of(example) for example in examples}
    indices_by_item = defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_item[item_of(example)].append(index)

    reasons: _RemovalReasons = {}
    suspects = set[int]()
    for issue in findings.result["label_issues"]:
        indices = indices_by_item[item_by_path[issue["path"]]]
        suspects.update(indices)
        if issue["doubt"] >= _SURELY_WRONG:
            reasons |= dict.fromkeys(indices, "a label that is almost surely wrong")
    for path in findings.result["unreadable"]:  # A damaged video has readable frames too.
        reasons |= dict.fromkeys(indices_by_item[path], "unreadable")
    reasons |= unwritable

    for conflict in find_conflicts(examples, findings.true_copy_sets, findings.reader):
        remaining = [index for index in conflict if index not in reasons]
        reasons |= dict.fromkeys(_disagreeing_copies(examples, remaining, suspects), "copies whose labels disagree")

    # Near-copies may be different pictures, so they are left out only where they leak from one split into another.
    leaking_sets = [
        members for members in findings.all_copy_sets if len({findings.split_names[index] for index in members}) > 1
    ]
    frame_counts = count_frames(examples)
    for copy_set in findings.true_copy_sets + leaking_sets:
        remaining = [index for index in copy_set if index not in reasons]
        reasons |= dict.fromkeys(_surplus_copies(findings, remaining, suspects, frame_counts), "a copy")
    return reasons


def _whole_items_only(examples: list[Example], reasons: _RemovalReasons) -> _RemovalReasons:
    """Return the reasons without those for frames of a video that stays. It goes only if all of its frames would."""
    kept_items = {item_of(example) for index, example in enumerate(examples) if index not in reasons}
    return {index: reason for index, reason in reasons.items() if item_of(examples[index]) not in kept_items}


def _disagreeing_copies(examples: list[Example], copies: list[int], suspects: set[int]) -> list[int]:
    """Return the copies of one picture that must go because their labels disagree.

    If exactly one of the labels is free of suspicion, the copies with that label stay. Otherwise they all go.
    """
    if len({examples[index].answer for index in copies}) <= 1:
        return []
    trusted_labels = {examples[index].answer for index in copies if index not in suspects}
    if len(trusted_labels) != 1:
        return copies
    return [index for index in copies if examples[index].answer not in trusted_labels]


def _surplus_copies(
    findings: AuditFindings, copies: list[int], suspects: set[int], frame_counts: Counter[str]
) -> list[int]:
    """Return the copies in all files but one for each label. A mirrored or turned copy may rightly have another."""

    def item(index: int) -> str:
        return item_of(findings.examples[index])

    def rank(index: int) -> tuple[bool, int, bool]:
        # A trusted label is kept first, and then a video rather than a part of it. A held-out picture comes next, so
        # that scores stay on the same pictures.
        return index in suspects, -frame_counts.get(item(index), 1), findings.split_names[index] not in _HELD_OUT_SPLITS

    copies_by_label = defaultdict(list)
    for index in copies:
        copies_by_label[findings.examples[index].answer].append(index)

    surplus = []
    for members in copies_by_label.values():
        best = min(members, key=rank)
        surplus += [index for index in members if item(index) != item(best)]
    return surplus


def _pictures_that_classes_need(
    findings: AuditFindings, reasons: _RemovalReasons, unwritable: _RemovalReasons
) -> set[int]:
    """Return the pictures that must stay after all, or a class would have no training picture left, and warn of them.

    A class that never had a training picture must not lose all its others. Of identical files, only one stays.
    """
    members_by_class = defaultdict(list)
    for index, example in enumerate(findings.examples):
        if index not in unwritable:
            for label in example.all_labels:
                members_by_class[label].append(index)

    rescued_pictures = set[int]()
    rescued_classes = []
    for label, members in members_by_class.items():
        training_members = [index for index in members if findings.split_names[index] == "train"]
        essential_members = training_members or members
        if all(index in reasons for index in essential_members):
            index_by_digest = {findings.examples[index].digest: index for index in essential_members}
            rescued_pictures.update(index_by_digest.values())
            rescued_classes.append(label)

    if rescued_classes:
        names = short_list(rescued_classes)
        warn(f"Cleaning would leave no picture of {names} to train on, so those are kept; look at them.")
    return rescued_pictures


def _label_text(example: Example, unit: str) -> str:
    """Return the text of an example's label cell. A bare number cannot be a formula, so it needs no escaping."""
    if example.value is None:
        return format_label_cell(example.all_labels)
    number = unambiguous_text(example.value)
    return escape_formula(with_unit(number, unit)) if unit else number


def _group_text(example: Example) -> str:
    """Return the text of an example's group cell. A video needs none, since `train` keeps its frames together."""
    subject = example.source.video_subject if isinstance(example.source, VideoFrame) else example.subject
    return escape_formula(example.group or subject)
