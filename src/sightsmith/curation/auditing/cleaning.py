"""`audit --write`: the data as a table, without what the audit is sure is wrong with it."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from sightsmith.curation.auditing.findings import Audit
from sightsmith.curation.label_table import path_cell, write_table
from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.tables.cells import label_cell
from sightsmith.support.console import warn
from sightsmith.support.errors import some
from sightsmith.support.files import as_text

SURE_DOUBT = 0.9
_KEPT_FIRST = ("test", "val")  # so that the pictures to score on stay the same
_WRONG, _DISAGREEING, _COPY = "a label that is almost surely wrong", "copies whose labels disagree", "a copy"
Reasons = dict[int, str]  # for leaving pictures out, by their positions


def write_clean(file: Path, audit: Audit) -> dict[str, Any]:
    """Write the table, and return what was written and what was left out."""
    examples, homes = audit.examples, audit.homes
    cells = [path_cell(str(example), file) for example in examples]
    unnamable = {index: "a name that no table can hold" for index, cell in enumerate(cells) if cell is None}
    reasons = _sparing_classes(audit, _flaws(audit, unnamable), unnamable)

    has_splits, has_groups = len(set(homes)) > 1, any(example.group or example.subject for example in examples)
    columns = {"path": [cell or "" for cell in cells], "label": list(map(_label_cell, examples))}
    if has_splits:
        columns["split"] = homes
    if has_groups:
        columns["group"] = [as_text(example.group or example.subject) for example in examples]
    rows = [row for index, row in enumerate(zip(*columns.values(), strict=True)) if index not in reasons]
    write_table(file, list(columns), rows)

    left_out = [{"path": path, "reason": "unreadable"} for path in audit.result["unreadable"]]
    left_out += [{"path": str(examples[index]), "reason": reason} for index, reason in reasons.items()]
    return {"file": str(file), "count": len(rows), "left_out": left_out}


def _flaws(audit: Audit, unnamable: Reasons) -> Reasons:
    """Add the surely wrong labels, the copies whose labels disagree, and all but one of each other set of copies."""
    examples = audit.examples
    positions = {str(example): index for index, example in enumerate(examples)}
    doubts = {positions[issue["path"]]: issue["doubt"] for issue in audit.result["label_issues"]}
    reasons = {index: _WRONG for index, doubt in doubts.items() if doubt >= SURE_DOUBT} | unnamable

    for conflict in audit.conflicts:
        members = [index for index in conflict if index not in reasons]
        trusted = {examples[index].answer for index in members if index not in doubts}
        if len({examples[index].answer for index in members}) > 1:
            losers = members if len(trusted) != 1 else [i for i in members if examples[i].answer not in trusted]
            reasons |= dict.fromkeys(losers, _DISAGREEING)

    # Near-copies may be different pictures, so they go only if they leak. Another label makes another picture.
    leaks = [[positions[path] for path in family] for family in audit.result["across_splits"]]
    for family in audit.copies + leaks:
        by_answer = defaultdict(list)
        for index in family:
            if index not in reasons:
                by_answer[examples[index].answer].append(index)
        for members in by_answer.values():
            kept = min(members, key=lambda index: (index in doubts, audit.homes[index] not in _KEPT_FIRST))
            reasons |= {index: _COPY for index in members if index != kept}
    return reasons


def _sparing_classes(audit: Audit, reasons: Reasons, unnamable: Reasons) -> Reasons:
    """Take back the reasons that would leave a class without training pictures, or without any."""
    by_class = defaultdict(list)
    for index, example in enumerate(audit.examples):
        for label in example.all_labels if index not in unnamable else ():
            by_class[label].append(index)
    spared, classes = set[int](), []
    for label, members in by_class.items():
        needed = [index for index in members if audit.homes[index] == "train"] or members
        if all(index in reasons for index in needed):
            spared.update({audit.examples[index].digest: index for index in needed}.values())
            classes.append(label)
    if classes:
        warn(f"Cleaning would leave no picture of {some(classes)} to train on, so those are kept; look at them.")
    return {index: reason for index, reason in reasons.items() if index not in spared}


def _label_cell(example: Example) -> str:
    """A number is written plainly, as it cannot be a formula."""
    return label_cell(example.all_labels) if example.value is None else example.answer[0]
