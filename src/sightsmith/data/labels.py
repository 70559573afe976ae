"""From the names of labels to what a loss or a metric takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from sightsmith.data.reader import Example


class Labels:
    def __init__(self, classes: Sequence[str], multi_label: bool, aliases: Mapping[str, str] | None = None) -> None:
        self.classes, self.multi_label = list(classes), multi_label
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.numbers |= {alias: self.numbers[name] for alias, name in (aliases or {}).items()}

    def covers(self, example: Example) -> bool:
        return self.multi_label or example.label in self.numbers

    def encode(self, examples: Sequence[Example]) -> np.ndarray:
        """Class numbers; or for several labels, a row of zeros and ones for each example."""
        if not self.multi_label:
            return np.array([self.numbers[example.label] for example in examples], np.int64)
        rows = np.zeros((len(examples), len(self.classes)), np.float32)
        for row, example in zip(rows, examples, strict=True):
            row[[self.numbers[label] for label in example.all_labels if label in self.numbers]] = 1
        return rows
