"""Restoring the decisions that a spreadsheet dropped, because it had opened the table before they were made."""

from collections.abc import Container, Mapping

from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.labelling.picture_rows import DecisionPair, LabelDecision, PictureRows


def write_back_decisions(
    editor: TableEditor,
    earlier_rows: PictureRows,
    moves: Mapping[str, str],
    known_ids: Container[str],
    decisions: Mapping[str, LabelDecision],
) -> dict[str, DecisionPair]:
    """Write the lost decisions into a new reading of the table, and return the changes by path.

    `earlier_rows`, `known_ids` and `decisions` are the label store's state before this reading, so they and the journal
    still know a moved picture by its old path.
    """
    rows = editor.rows
    lost_paths = editor.journal.find_lost_decisions(lambda path: rows.decision_cells(moves.get(path, path)))
    lost_paths = [path for path in lost_paths if id_of(path) in known_ids]

    # A single missing decision may as well have been deleted on purpose. That is taken to be so if the save changed
    # nothing else, since there was then no other reason to save.
    if len(lost_paths) == 1 and _other_rows(rows, lost_paths[0]) == _other_rows(earlier_rows, lost_paths[0]):
        return {}

    restorations = {}
    for old_path in lost_paths:
        path = moves.get(old_path, old_path)
        if path in rows.items:
            decision = decisions.get(id_of(old_path), LabelDecision())
            restorations[path] = rows.decision(path), decision
            editor.set_decision(path, decision)
    return restorations


def _other_rows(rows: PictureRows, excluded_path: str) -> list[dict[int, str]]:
    """Return the filled cells, by column, of the header and of each row that is not one picture's."""
    excluded_numbers = rows.row_numbers.get(excluded_path, ())
    body = [cells for number, cells in rows.table.rows.items() if number not in excluded_numbers]
    return [{index: text for index, text in enumerate(cells) if text} for cells in [rows.table.header, *body]]
