"""The features of the pictures under review, computed beside the page."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from sightsmith.console import track, warn
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Example
from sightsmith.data.signatures import examined
from sightsmith.errors import first_line
from sightsmith.features.extractor import Extractor
from sightsmith.labelling.book import Item

_HALF_MAX = float(np.finfo(np.float16).max)


class Features:
    def __init__(self, items: Sequence[Item], extractor: Extractor) -> None:
        self.items, self.extractor = items, extractor
        self.examples: dict[str, Example] = {}  # checked, by id; a picture is here once it has features
        self.unreadable: dict[str, str] = {}
        self.failure: str | None = None
        self.stopping, self.finished = threading.Event(), threading.Event()
        self._width = 0
        self._rows: dict[str, np.ndarray] = {}

    def compute(self) -> None:
        """In the order of the items."""
        self.extractor.expect(len(self.items))
        for chunk in batched(track(self.items, "Features", len(self.items)), 64):
            checked = zip(chunk, examined([item.example for item in chunk], self.extractor.reader), strict=True)
            readable = []
            for item, (example, error) in checked:
                if error:
                    self.unreadable[item.id] = str(error)
                else:
                    readable.append((item.id, example))
            for (example, row), (id, _) in zip(self.extractor.rows(e for _, e in readable), readable, strict=True):
                self._rows[id] = row.clip(-_HALF_MAX, _HALF_MAX).astype(np.float16)
                self._width, self.examples[id] = len(row), example
                if self.stopping.is_set():
                    return
        self.finished.set()

    def compute_beside(self) -> None:
        """For a thread: labelling can go on without suggestions, so a failure is kept for the page to show."""
        try:
            self.compute()
        except Exception as error:
            self.failure = first_line(error)
            warn(f"No more features can be computed: {self.failure}.")

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        if not ids:
            return np.zeros((0, self._width), np.float32)
        return torch.from_numpy(np.stack([self._rows[id] for id in ids])).float().numpy()
