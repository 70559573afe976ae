"""Noticing that a file has new content, and withdrawing the decision if it now holds another picture.

A picture that was only saved again, resized or turned looks as it did, and keeps its decision.
"""

import time
from collections.abc import Iterable, Mapping
from functools import cache, partial

from sightsmith.curation.labelling.data_labels import find_table_names
from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.file_stamps import FileStamp, read_stamp
from sightsmith.curation.labelling.fingerprints import look_alike, read_appearance, take_fingerprint
from sightsmith.curation.labelling.journal import CellsChange
from sightsmith.curation.labelling.listing import ReviewItem
from sightsmith.curation.labelling.memory import ReviewMemory
from sightsmith.curation.labelling.picture_rows import LabelDecision

_WATCH_SECONDS = 0.02  # Each request may spend this long on looking for changed files.


class FileWatch:
    """Looks for files that were overwritten, which changes nothing about their folders."""

    def __init__(self, memory: ReviewMemory) -> None:
        self._memory = memory
        self._waiting_items: list[ReviewItem] = []
        self._reported_stamps: dict[str, FileStamp] = {}  # by path, so that each change is reported once

    def has_changed(self, item: ReviewItem) -> bool:
        """Return whether a picture's file has been written to since its fingerprint was taken."""
        fingerprint = self._memory.fingerprints.get(item.path)
        if not fingerprint:
            return False
        stamp = read_stamp(item.file)
        if not stamp or stamp in (fingerprint.stamp, self._reported_stamps.get(item.path)):
            return False
        self._reported_stamps[item.path] = stamp
        return True

    def finds_a_change(self, items: Iterable[ReviewItem]) -> bool:
        """Look at as many of the files as a moment allows. The next call goes on with the others."""
        if not self._waiting_items:
            self._waiting_items = list(items)
        deadline = time.monotonic() + _WATCH_SECONDS
        while self._waiting_items and time.monotonic() < deadline:
            if self.has_changed(self._waiting_items.pop()):
                return True
        return False


def find_replaced_files(editor: TableEditor) -> set[str]:
    """Return the paths whose files now have other content, and renew the fingerprints that are out of date."""
    replaced_paths = set()
    for path, item in editor.rows.items.items():
        previous = editor.memory.fingerprints.get(path)
        if not previous:
            continue
        current = take_fingerprint(item.file, previous)
        if not current or current == previous:
            continue
        if current.digest == previous.digest:
            current = current._replace(appearance=previous.appearance)
        else:
            replaced_paths.add(path)
        editor.pending.fingerprints[path] = current
    return replaced_paths


def withdraw_decisions(
    editor: TableEditor, earlier_editor: TableEditor, replaced_paths: set[str], moves: Mapping[str, str]
) -> dict[str, CellsChange]:
    """Treat each file that now holds another picture as a new one, and return the changes by path.

    It gets DATA's label if DATA has one for it, and otherwise none.
    """
    table_names = cache(partial(find_table_names, editor, editor.memory.imported_labels))
    changes = {}
    for path in sorted(replaced_paths - moves.keys() - set(moves.values())):
        decision = editor.decision(path)
        # A decision that has changed along with the file is about the new picture.
        if not decision.source or decision != earlier_editor.decision(path):
            continue
        data_label = editor.memory.imported_labels.get(path)
        fresh_decision = LabelDecision(table_names()[data_label], "data") if data_label else LabelDecision()
        if decision != fresh_decision and _holds_another_picture(editor, path):
            editor.pending.withdrawn_decisions[path] = decision
            changes[path] = editor.set_decision(path, fresh_decision)
    return changes


def _holds_another_picture(editor: TableEditor, path: str) -> bool:
    """Return whether a file with new content looks unlike it did, and put its appearance in its new fingerprint."""
    earlier_appearance = editor.memory.fingerprints[path].appearance
    # A file that cannot be read may still be being written. It is compared once it has changed again.
    appearance = read_appearance(editor.rows.items[path].file) or earlier_appearance
    editor.pending.fingerprints[path] = editor.pending.fingerprints[path]._replace(appearance=appearance)
    return not look_alike(appearance, earlier_appearance)
