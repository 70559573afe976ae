"""From the names of labels to what a loss or a metric takes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sightsmith.console import warn
from sightsmith.data.reader import Example
from sightsmith.data.sources.base import Pictures
from sightsmith.data.tasks import SINGLE_LABEL, Task
from sightsmith.errors import require, some


class Labels:
    """A model's classes, with any other names for them, and its task."""

    def __init__(self, classes: Sequence[str], task: Task = SINGLE_LABEL, aliases: Mapping[str, str] | None = None):
        self.classes, self.task = list(classes), task
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.numbers |= {alias: self.numbers[name] for alias, name in (aliases or {}).items()}

    def can_score(self, example: Example) -> bool:
        return self.task.can_score(self._known(example))

    def encode(self, examples: Sequence[Example]) -> np.ndarray:
        return self.task.encode([self._known(example) for example in examples], len(self.classes))

    def _known(self, example: Example) -> list[int]:
        return [self.numbers[label] for label in example.all_labels if label in self.numbers]


def unknown_classes(pictures: Pictures, known: Collection[str], strict: bool) -> dict[str, int]:
    """Report the classes that a model cannot be scored on, and give their numbers of pictures."""
    counts = pictures.class_counts()
    unknown = {label: count for label, count in counts.items() if label not in known}
    require(
        len(unknown) < len(counts),
        f"None of the classes in {pictures.root} ({some(counts)}) is among the model's ({some(known)}); "
        "name them as the model's are named.",
    )
    if unknown:
        found = f"{pictures.root} has classes that the model is not trained on: {some(unknown, 10)}"
        require(not strict, f"{found}; rename or remove them, or drop --strict.")
        left_out = "Those labels" if pictures.task.can_score([]) else f"Their {sum(unknown.values())} pictures"
        warn(f"{found}. {left_out} are left out of the score.")
    return unknown
