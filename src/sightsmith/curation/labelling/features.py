"""The features of the pictures under review, computed beside the page."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import Item
from sightsmith.curation.labelling.sheet import Stamp, stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import settle
from sightsmith.datasets.grouping.signatures import examined
from sightsmith.features.extractor import Extractor
from sightsmith.features.table import halved
from sightsmith.support.console import track, warn
from sightsmith.support.errors import SightsmithError, first_line
from sightsmith.support.parallel import batched


class Features:
    def __init__(self, book: LabelStore, items: Sequence[Item], extractor: Extractor, find_groups: bool = True) -> None:
        """They are computed in the order of the items."""
        self.book, self.extractor = book, extractor
        self.examples: dict[str, Example] = {}  # checked, by id; a picture is here once it has features
        self.units: dict[str, str] = {}  # by id, as they were when no picture was last waiting
        self._searches, self._settled = find_groups, 0
        self.unreadable: dict[str, str] = {}
        self.failure: str | None = None
        self.stopping = threading.Event()
        self.version = 0
        self._waiting, self._asked = deque(items), {item.id for item in items}
        self._refused: dict[str, Stamp | None] = {}  # the unreadable files, as they were then
        self._order = book.order
        self._width = 0
        self._rows: dict[str, np.ndarray] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def follow_book(self) -> None:
        """Ask for the pictures that are new, or whose files have changed. The caller holds the book's lock."""
        book = self.book
        again = book.replaced | {id for id, was in list(self._refused.items()) if stamp(book.items[id].path) != was}
        new = [id for id in book.order if id not in self._asked] if book.order is not self._order else []
        for id in again:
            self._refused.pop(id, None)
            self.unreadable.pop(id, None)
        self._waiting += [book.items[id] for id in dict.fromkeys([*new, *again]) if id in book.items]
        self._asked.update(new)
        self._order, book.replaced = book.order, set()

    def compute(self) -> None:
        """Those that are waiting."""
        self.extractor.expect(count := self.waiting)
        for chunk in batched(track(list(self._waiting)[:count], "Features", count), 64):
            try:
                self._compute(chunk)
            except SightsmithError:  # a file may have been moved since it was checked, which a second check finds
                self._compute(chunk)
            if self.stopping.is_set():
                return
            self.version += 1
            for _ in chunk:
                self._waiting.popleft()

    def compute_beside(self) -> None:
        """For a thread: labelling can go on without suggestions, so a failure is kept for the page to show."""
        try:
            while not self.stopping.is_set():
                if self._waiting:
                    self.compute()
                elif self._settled < self.version:
                    self._settle()
                else:
                    self.stopping.wait(0.1)
        except Exception as error:
            self.failure = first_line(error)
            warn(f"No more features can be computed: {self.failure}.")

    def _settle(self) -> None:
        self._settled, present = self.version, {id: e for id, e in self.examples.items() if self.book.has(id)}
        with suppress(SightsmithError):  # a file has been moved; it is computed again, and then this follows
            found = settle(list(present.values()), self.extractor.reader, self._searches, quiet=True)
            self.units = {id: example.group_id for id, example in zip(present, found.examples, strict=True)}

    def _compute(self, items: Sequence[Item]) -> None:
        readable, stamps = [], [stamp(item.path) for item in items]
        checked = examined([item.example for item in items], self.extractor.reader)
        for item, was, (example, error) in zip(items, stamps, checked, strict=True):
            if error:
                self.unreadable[item.id], self._refused[item.id] = str(error), was
            else:
                readable.append((item, example))
        self.book.learn(readable)
        for (example, row), (item, _) in zip(self.extractor.rows(e for _, e in readable), readable, strict=True):
            self._rows[item.id] = halved(row)
            self._width, self.examples[item.id] = len(row), example
            if self.stopping.is_set():
                return

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        if not ids:
            return np.zeros((0, self._width), np.float32)
        return torch.from_numpy(np.stack([self._rows[id] for id in ids])).float().numpy()
