"""What review knows that has no cell in the table. It holds no decision, and losing it loses none."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sightsmith.support.files import write_failure

Facts = dict[str, dict[str, Any]]


class Memory:
    """A hidden file beside the table, which is only added to, so that a key costs the same at any size."""

    def __init__(self, table: Path, afresh: bool) -> None:
        self.file, self._afresh, self._lock = table.with_name(f".{table.name}.memory"), afresh, threading.Lock()
        self._facts: Facts = {"contents": {}, "taken": {}, "folders": {}, "page": {}}
        self.contents = self._facts["contents"]  # by path: the digest, and the stamp at which it held
        self.taken = self._facts["taken"]  # by path: DATA's label, which goes into the table only once
        self.folders = self._facts["folders"]  # by DATA: those of its folders that are classes
        self.page = self._facts["page"]
        self._unsaved: list[str] = []
        for line in self.file.read_bytes().splitlines() if self.file.is_file() and not afresh else ():
            with suppress(ValueError, KeyError, AttributeError, TypeError):  # a line that a kill cut short
                for kind, facts in json.loads(line).items():
                    self._facts[kind].update(facts)

    def add(self, **kinds: Mapping[str, Any]) -> None:
        with self._lock:
            for kind, facts in kinds.items():
                if new := {key: value for key, value in facts.items() if self._facts[kind].get(key) != value}:
                    self._facts[kind].update(new)
                    self._unsaved.append("\n" + json.dumps({kind: new}, separators=(",", ":")))

    def save(self) -> None:
        with self._lock:
            if self._unsaved or self._afresh:
                try:
                    with self.file.open("w" if self._afresh else "a", encoding="ascii") as stream:
                        stream.writelines(self._unsaved)
                except OSError as error:
                    raise write_failure(self.file, error) from error
                self._unsaved, self._afresh = [], False
