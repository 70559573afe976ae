"""What review knows that has no cell in the table. It holds no decision, and losing it loses none."""

import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sightsmith.datasets.random_draws import memory_file, remembered
from sightsmith.support.files import make_folder, write_failure


class Memory:
    """A hidden file beside the table, which is only added to, so that a key costs the same at any size."""

    def __init__(self, table: Path, afresh: bool) -> None:
        self.file, self._afresh, self._lock = memory_file(table), afresh, threading.Lock()
        self._facts = remembered(table)
        if afresh:  # `--list` draws pictures before there is a table
            self._facts = defaultdict(dict, drawn=self._facts["drawn"])
        self.contents = self._facts["contents"]  # by path: the digest, and the stamp at which it held
        self.taken = self._facts["taken"]  # by path: DATA's label, which goes into the table only once
        self.folders = self._facts["folders"]  # by DATA: those of its folders that are classes
        self.page = self._facts["page"]
        self._unsaved = ["\n" + json.dumps({"drawn": self._facts["drawn"]})] * (afresh and bool(self._facts["drawn"]))

    def add(self, **kinds: Mapping[str, Any]) -> None:
        with self._lock:
            for kind, facts in kinds.items():
                if new := {key: value for key, value in facts.items() if self._facts[kind].get(key) != value}:
                    self._facts[kind].update(new)
                    self._unsaved.append("\n" + json.dumps({kind: new}, separators=(",", ":")))

    def save(self) -> None:
        with self._lock:
            if self._unsaved or self._afresh:
                make_folder(self.file.parent)
                try:
                    with self.file.open("w" if self._afresh else "a", encoding="ascii") as stream:
                        stream.writelines(self._unsaved)
                except OSError as error:
                    raise write_failure(self.file, error) from error
                self._unsaved, self._afresh = [], False
