"""Restoring the decisions that a spreadsheet dropped, because it had opened the table before they were made."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.labelling.picture_rows import LabelDecision, PictureRows


class RestoredDecision(NamedTuple):
    """What the other program's save said about a picture, and the decision that review wrote back over that."""

    overwritten: LabelDecision
    restored: LabelDecision


def write_back_decisions(
    editor: TableEditor,
    earlier_rows: PictureRows,
    moves: Mapping[str, str],
    known_ids: Container[str],
    decisions: Mapping[str, LabelDecision],
) -> dict[str, RestoredDecision]:
    """Write the lost decisions into a new reading of the table, and return them by path.

    `earlier_rows`, `known_ids` and `decisions` are the label store's state before this reading, so they and the journal
    still know a moved picture by its old path.
    """
    rows = editor.rows
    lost_paths = editor.journal.find_lost_decisions(lambda path: rows.decision_cells(moves.get(path, path)))
    lost_paths = [path for path in lost_paths if id_of(path) in known_ids]

    # A single missing decision may as well have been deleted on purpose. That is taken to be so if the save added
    # nothing, since there was then no other reason to save.
    if len(lost_paths) == 1:
        added_texts = _cell_texts(rows, lost_paths[0]) - _cell_texts(earlier_rows, lost_paths[0])
        if not added_texts:
            return {}

    restorations = {}
    for old_path in lost_paths:
        path = moves.get(old_path, old_path)
        if path in rows.items:
            decision = decisions.get(id_of(old_path), LabelDecision())
            restorations[path] = RestoredDecision(overwritten=rows.decision(path), restored=decision)
            editor.set_decision(path, decision)
    return restorations


def _cell_texts(rows: PictureRows, excluded_path: str) -> set[tuple[str, str]]:
    """Return each filled cell as its picture's path and its text, except one picture's. A header has an empty path."""
    texts = {("", header) for header in rows.table.header if header}
    for path, row_numbers in rows.row_numbers.items():
        if path != excluded_path:
            for number in row_numbers:
                texts.update((path, text) for text in rows.table.rows[number] if text)
    return texts
