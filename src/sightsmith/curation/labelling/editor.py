"""Applying the decisions of the review page to the user's CSV table of labels, and saving it with its side files.

The table has a row for each picture, with its path, its label and its source, which says who gave the label. Two files
lie beside it. The notes, `TABLE.review.json`, say by path which pictures were left out or checked where no cell can say
so: the picture may have no row, or a source cell that the user typed. The hidden memory file holds what only `review`
needs, such as the fingerprints by which renamed files are found again.

Each change also goes into the journal, so that it can be written back if a spreadsheet saves an older table over it.
"""

import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sightsmith.curation.labelling.fingerprints import FileFingerprint, take_fingerprint
from sightsmith.curation.labelling.journal import CellsChange, DecisionCells, Journal
from sightsmith.curation.labelling.memory import ReviewMemory
from sightsmith.curation.labelling.picture_rows import SOURCES_WITHOUT_LABEL, LabelDecision, PictureRows
from sightsmith.datasets.sources.tables.table import LEFT_OUT
from sightsmith.support.errors import require
from sightsmith.support.files import read_json, write_json

_FINGERPRINT_SECONDS = 0.5


@dataclass
class PendingRecords:
    """What the journal and the memory file are to record, but only once the table has been saved."""

    changes: dict[str, CellsChange] = field(default_factory=dict)
    fingerprints: dict[str, FileFingerprint] = field(default_factory=dict)
    imported_labels: dict[str, str] = field(default_factory=dict)
    class_folders: dict[str, list[str]] = field(default_factory=dict)
    withdrawn_decisions: dict[str, LabelDecision] = field(default_factory=dict)


class TableEditor:
    """One reading of the table and its notes, with the changes that have not been saved yet.

    The label store makes a new editor each time it reads the table, which discards whatever the last one had not saved.
    """

    def __init__(
        self,
        rows: PictureRows,
        notes_file: Path,
        memory: ReviewMemory,
        journal: Journal,
        added_rows: dict[str, list[str]],
    ) -> None:
        self.rows = rows
        self.memory = memory
        self.journal = journal
        self.pending = PendingRecords()
        # The rows that review has added since the command began. By path, it holds their cells other than the path,
        # the label and the source, as review wrote them. It is handed on from one editor to the next.
        self.added_rows = added_rows

        stored_notes = read_json(notes_file) if notes_file.exists() else {}
        require(isinstance(stored_notes, dict), f"{notes_file} is damaged; restore it, or delete it.")
        self.notes: dict[str, str] = dict(stored_notes)
        self._saved_notes = stored_notes
        self._notes_file = notes_file

    def recorded_paths(self) -> list[str]:
        """Return the paths that have a note or a row, whether or not their files are there."""
        return list(dict.fromkeys([*self.notes, *self.rows.row_numbers]))

    def is_recorded(self, path: str) -> bool:
        return path in self.rows.row_numbers or path in self.notes

    def decision(self, path: str) -> LabelDecision:
        """Return what a picture's rows and its note say."""
        note = self.notes.get(path, "")
        return self.rows.decision(path, note if note in SOURCES_WITHOUT_LABEL else "")

    def drop_overruled_notes(self) -> None:
        """Delete the notes that the table contradicts, as when the user has typed a label for a left-out picture."""
        for path, note in list(self.notes.items()):
            if note in SOURCES_WITHOUT_LABEL and self.decision(path).source != note:
                del self.notes[path]

    def set_decision(self, path: str, decision: LabelDecision, spelling: DecisionCells = ()) -> CellsChange:
        """Write a decision into a picture's rows and its note, and return the change of its cells.

        `spelling` is the exact text for the cells, where an earlier decision is being restored.
        """
        rows = self.rows
        before = rows.decision_cells(path)
        # A row that review added goes when its decision is taken back, unless the user has written in it.
        if not decision.source and len(before) == 1 and self.added_rows.get(path) == rows.other_cells(path):
            rows.remove(path)
        else:
            rows.write_decision(path, decision, spelling)
        if decision.label and not before:
            self.added_rows[path] = rows.other_cells(path)

        needs_note = decision.source == LEFT_OUT or (
            decision.source in SOURCES_WITHOUT_LABEL and rows.decision(path) != decision
        )
        if needs_note:
            self.notes[path] = decision.source
        else:
            self.notes.pop(path, None)
        return CellsChange(before, rows.decision_cells(path))

    def update_added_rows(
        self, earlier_rows: PictureRows, moves: Mapping[str, str], imported_paths: Container[str]
    ) -> None:
        """Carry `added_rows` over from the earlier reading to this one, under the pictures' new paths.

        A row still counts as review's only if it is in both readings, or has just been imported.
        """
        added_rows = {}
        for old_path, cells in self.added_rows.items():
            path = moves.get(old_path, old_path)
            if path in self.rows.row_numbers and (old_path in earlier_rows.row_numbers or old_path in imported_paths):
                added_rows[path] = cells
        self.added_rows = added_rows

    def fingerprint_files(self, paths: Iterable[str]) -> None:
        """Take the missing fingerprints of these pictures, for as long as a key press may be kept waiting.

        The feature worker supplies the rest later, as it reads every file anyway.
        """
        deadline = time.monotonic() + _FINGERPRINT_SECONDS
        for path in paths:
            if path in self.memory.fingerprints:
                continue
            if time.monotonic() > deadline:
                break
            if fingerprint := take_fingerprint(self.rows.items[path].file):
                self.pending.fingerprints[path] = fingerprint

    def save(self) -> None:
        """Write whatever has changed. The table goes first, since the other records describe what it already holds."""
        self.rows.table.save()
        if self.pending.changes:
            self.journal.record(self.pending.changes)
        if self.notes != self._saved_notes:
            write_json(self._notes_file, self.notes)
            self._saved_notes = dict(self.notes)

        self.memory.add_fingerprints(self.pending.fingerprints)
        self.memory.add_imported_labels(self.pending.imported_labels)
        self.memory.add_class_folders(self.pending.class_folders)
        self.memory.add_withdrawn_decisions(self.pending.withdrawn_decisions)
        self.pending = PendingRecords()
        self.memory.save()
