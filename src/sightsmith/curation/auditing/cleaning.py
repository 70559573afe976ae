"""`audit --write`: the data as a table, without what the audit is sure is wrong with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sightsmith.curation.label_table import path_cell, write_table
from sightsmith.datasets.reader import Example
from sightsmith.datasets.sources.cells import label_cell
from sightsmith.support.files import as_text

SURE_DOUBT = 0.9
_KEPT_FIRST = ("test", "val")  # so that the pictures to score on stay the same


def write_clean(
    file: Path, examples: Sequence[Example], homes: Sequence[str], audit: dict[str, Any], copies: list[list[str]]
) -> dict[str, Any]:
    """`homes` are the examples' splits. Returns what was written and what was left out."""
    places = {str(example): index for index, example in enumerate(examples)}
    cells = {path: path_cell(path, file) for path in places}
    left_out = dict.fromkeys(audit["unreadable"], "unreadable")
    left_out |= {path: "a name that no table can hold" for path, cell in cells.items() if cell is None}
    left_out |= {
        i["path"]: "a label that is almost surely wrong" for i in audit["label_issues"] if i["doubt"] >= SURE_DOUBT
    }
    doubts = {issue["path"]: issue["doubt"] for issue in audit["label_issues"]}
    for family in (
        copies + audit["across_splits"]
    ):  # near-copies may be different pictures, so they go only if they leak
        members = [path for path in family if path not in left_out]
        trusted = [path for path in members if path not in doubts] or members
        if len({examples[places[path]].all_labels for path in trusted}) > 1:
            left_out |= dict.fromkeys(members, "copies whose labels disagree")
        elif members:
            kept = min(trusted, key=lambda path: homes[places[path]] not in _KEPT_FIRST)
            left_out |= {path: "a copy" for path in members if path != kept}
    splits, groups = len(set(homes)) > 1, any(e.group or e.subject for e in examples)
    rows = [
        [cells[str(e)] or "", label_cell(e.all_labels), *[home] * splits, *[as_text(e.group or e.subject)] * groups]
        for e, home in zip(examples, homes, strict=True)
        if str(e) not in left_out
    ]
    write_table(file, ["path", "label", *["split"] * splits, *["group"] * groups], rows)
    return {"file": str(file), "count": len(rows), "left_out": [{"path": p, "reason": r} for p, r in left_out.items()]}
