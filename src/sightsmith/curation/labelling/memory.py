"""The hidden file `.TABLE.csv.memory`, for what review knows that has no cell in the table.

It holds no decision that is in force, so losing it loses none. Each line is JSON of the form {kind: {key: value}}, and
a later line overrides an earlier one. Lines are only ever appended, so saving a decision costs the same however large
the file is. `train` reads the file too, through `datasets.random_draws`.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from sightsmith.curation.labelling.fingerprints import FileFingerprint
from sightsmith.datasets.class_list import ClassList
from sightsmith.datasets.random_draws import memory_file, read_memory_file
from sightsmith.datasets.sources.tables.source_column import OWN_COLUMNS
from sightsmith.support.files import make_folder, write_failure

# The kinds of fact, as the file names them.
_FINGERPRINTS = "contents"
_IMPORTED_LABELS = "taken"
_CLASS_FOLDERS = "folders"
_PAGE_SETTINGS = "page"
_RANDOM_DRAWS = "drawn"
_CHOSEN = "chosen"
_NEW_NAMES = "renamed"
_WITHDRAWN_DECISIONS = "withdrawn"


class ReviewMemory:
    """The facts in the memory file. Additions take effect at once, and reach the disk at `save`. It is thread-safe."""

    def __init__(self, table: Path, is_table_new: bool) -> None:
        """Read the facts about a table. If the table is new, those about an earlier table of its name are dropped."""
        self.file = memory_file(table)
        self._lock = threading.Lock()
        self._unsaved_lines: list[str] = []
        self._must_overwrite = is_table_new

        stored_facts = read_memory_file(table)
        self._facts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        if is_table_new:
            # The draws stay, because `--list` draws pictures before there is a table.
            self.add_random_draws(stored_facts[_RANDOM_DRAWS])
            self.add_chosen(stored_facts[_CHOSEN])
        else:
            self._facts.update(stored_facts)
            self._facts[_FINGERPRINTS] = {
                path: FileFingerprint(*fields) for path, fields in stored_facts[_FINGERPRINTS].items()
            }

    @property
    def fingerprints(self) -> Mapping[str, FileFingerprint]:
        """The latest fingerprint of each picture's file, by path."""
        return self._facts[_FINGERPRINTS]

    @property
    def imported_labels(self) -> Mapping[str, str]:
        """The labels of DATA that have already been offered to the table, by path. An empty one stands for none."""
        return self._facts[_IMPORTED_LABELS]

    @property
    def class_folders(self) -> Mapping[str, list[str]]:
        """The names of DATA's folders that count as classes, by `Listing.data_key`."""
        return self._facts[_CLASS_FOLDERS]

    @property
    def digit_classes(self) -> list[str]:
        """The class that each digit key gives, from key 1 on. It may be one that has no picture at present."""
        return list(self._facts[_PAGE_SETTINGS].get("digits", []))

    @property
    def listed_classes(self) -> ClassList:
        """The classes that `--classes` last gave, under the names that it gave them."""
        return tuple((name, description) for name, description in self._facts[_PAGE_SETTINGS].get("classes", []))

    @property
    def random_draws(self) -> Mapping[str, bool]:
        """Whether each picture that has been offered belongs to the random sample, by its `draw_key`."""
        return self._facts[_RANDOM_DRAWS]

    @property
    def chosen(self) -> Mapping[str, bool]:
        """Whether each picture that a review with words has offered was never offered as random, by `draw_key`."""
        return self._facts[_CHOSEN]

    @property
    def withdrawn_decisions(self) -> Mapping[str, Sequence[str]]:
        """The label and the source that each file had until another picture took its name, by path."""
        return self._facts[_WITHDRAWN_DECISIONS]

    def current_name(self, name: str, classes: Container[str]) -> str:
        """Return what a class is called now, through all its renamings. A name among `classes` stands for itself."""
        while name not in classes and self._facts[_NEW_NAMES].get(name):
            name = self._facts[_NEW_NAMES][name]
        return name

    def add_new_names(self, new_names: Mapping[str, str]) -> None:
        """Record the new name of each renamed class. An empty one says that the old name is in use again."""
        self._add(_NEW_NAMES, new_names)

    def add_withdrawn_decisions(self, decisions: Mapping[str, Sequence[str]]) -> None:
        self._add(_WITHDRAWN_DECISIONS, decisions)

    def add_own_column(self, header: str) -> None:
        """Record for `train`, and for the next review, that the column with this header is the user's own."""
        self._add(OWN_COLUMNS, {header: True})

    def add_fingerprints(self, fingerprints: Mapping[str, FileFingerprint]) -> None:
        self._add(_FINGERPRINTS, fingerprints)

    def add_imported_labels(self, labels: Mapping[str, str]) -> None:
        self._add(_IMPORTED_LABELS, labels)

    def add_class_folders(self, class_folders: Mapping[str, list[str]]) -> None:
        self._add(_CLASS_FOLDERS, class_folders)

    def set_digit_classes(self, classes: list[str]) -> None:
        self._add(_PAGE_SETTINGS, {"digits": classes})

    def set_listed_classes(self, classes: ClassList) -> None:
        self._add(_PAGE_SETTINGS, {"classes": [list(entry) for entry in classes]})

    def add_random_draws(self, is_random: Mapping[str, bool]) -> None:
        """Record for `train` whether each picture, by its `draw_key`, belongs to the random sample."""
        self._add(_RANDOM_DRAWS, is_random)

    def add_chosen(self, is_chosen: Mapping[str, bool]) -> None:
        self._add(_CHOSEN, is_chosen)

    def save(self) -> None:
        """Append the facts that have been added since the last save."""
        with self._lock:
            if not self._unsaved_lines and not self._must_overwrite:
                return
            make_folder(self.file.parent)
            try:
                with self.file.open("w" if self._must_overwrite else "a", encoding="ascii") as stream:
                    # The line break comes first, so a line that a killed process cut short does not spoil the next.
                    stream.writelines(f"\n{line}" for line in self._unsaved_lines)
            except OSError as error:
                raise write_failure(self.file, error) from error
            self._unsaved_lines = []
            self._must_overwrite = False

    def _add(self, kind: str, facts: Mapping[str, Any]) -> None:
        """Take in the facts that differ from what is known, and queue one line for them."""
        with self._lock:
            new_facts = {key: value for key, value in facts.items() if self._facts[kind].get(key) != value}
            if new_facts:
                self._facts[kind].update(new_facts)
                self._unsaved_lines.append(json.dumps({kind: new_facts}, separators=(",", ":")))
