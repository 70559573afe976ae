"""`audit --write`: write the data as a table, without the pictures that are surely flawed."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from sightsmith.curation.auditing.findings import AuditFindings
from sightsmith.curation.label_table import path_cell, write_table
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.copies import find_conflicts
from sightsmith.datasets.sources.tables.cells import format_label_cell
from sightsmith.support.console import warn
from sightsmith.support.errors import short_list
from sightsmith.support.files import escape_formula

_SURELY_WRONG = 0.9  # A picture is left out if its label is at least this likely to be wrong.
_HELD_OUT_SPLITS = ("test", "val")

# Why each picture is left out, by its index among the audit's examples.
_RemovalReasons = dict[int, str]


def write_clean_table(file: Path, findings: AuditFindings) -> dict[str, Any]:
    """Write the table. Return its file, its number of rows, and the pictures that were left out, with the reasons."""
    examples = findings.examples
    path_cells = [path_cell(str(example), file) for example in examples]
    unwritable = {index: "a name that no table can hold" for index, cell in enumerate(path_cells) if cell is None}
    reasons = _choose_removals(findings, unwritable)
    for index in _pictures_that_classes_need(findings, reasons, unwritable):
        del reasons[index]

    columns = {
        "path": [cell or "" for cell in path_cells],
        "label": [_label_text(example) for example in examples],
    }
    if len(set(findings.split_names)) > 1:
        columns["split"] = findings.split_names
    if any(example.group or example.subject for example in examples):
        columns["group"] = [escape_formula(example.group or example.subject) for example in examples]
    all_rows = zip(*columns.values(), strict=True)
    rows = [row for index, row in enumerate(all_rows) if index not in reasons]
    write_table(file, list(columns), rows)

    left_out = [{"path": path, "reason": "unreadable"} for path in findings.result["unreadable"]]
    left_out += [{"path": str(examples[index]), "reason": reason} for index, reason in reasons.items()]
    return {"file": str(file), "count": len(rows), "left_out": left_out}


def _choose_removals(findings: AuditFindings, unwritable: _RemovalReasons) -> _RemovalReasons:
    """Return the `unwritable` pictures, the surely wrong labels, the copies that disagree, and the surplus copies."""
    examples = findings.examples
    index_of = {str(example): index for index, example in enumerate(examples)}

    reasons: _RemovalReasons = {}
    suspects = set[int]()
    for issue in findings.result["label_issues"]:
        index = index_of[issue["path"]]
        suspects.add(index)
        if issue["doubt"] >= _SURELY_WRONG:
            reasons[index] = "a label that is almost surely wrong"
    reasons |= unwritable

    for conflict in find_conflicts(examples, findings.true_copy_sets, findings.reader):
        remaining = [index for index in conflict if index not in reasons]
        reasons |= dict.fromkeys(_disagreeing_copies(examples, remaining, suspects), "copies whose labels disagree")

    # Near-copies may be different pictures, so they are left out only where they leak from one split into another.
    leaking_sets = [[index_of[path] for path in paths] for paths in findings.result["across_splits"]]
    for copy_set in findings.true_copy_sets + leaking_sets:
        remaining = [index for index in copy_set if index not in reasons]
        reasons |= dict.fromkeys(_surplus_copies(findings, remaining, suspects), "a copy")
    return reasons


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


def _surplus_copies(findings: AuditFindings, copies: list[int], suspects: set[int]) -> list[int]:
    """Return all the copies but one for each label. A mirrored or turned copy may rightly have another label."""

    def rank(index: int) -> tuple[bool, bool]:
        # A trusted label is kept first. A held-out picture comes next, so that scores stay on the same pictures.
        return index in suspects, findings.split_names[index] not in _HELD_OUT_SPLITS

    copies_by_label = defaultdict(list)
    for index in copies:
        copies_by_label[findings.examples[index].answer].append(index)

    surplus = []
    for members in copies_by_label.values():
        best = min(members, key=rank)
        surplus += [index for index in members if index != best]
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


def _label_text(example: Example) -> str:
    """Return the text of an example's label cell. A number cannot be a formula, so it needs no escaping."""
    if example.value is None:
        return format_label_cell(example.all_labels)
    return example.answer[0]
