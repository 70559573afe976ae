"""From the names of labels to what a loss or a metric takes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.base import Pictures
from sightsmith.support.console import warn
from sightsmith.support.errors import require, some
from sightsmith.tasks import task_for
from sightsmith.tasks.metrics import Metrics
from sightsmith.tasks.task import Task

_USUAL = task_for(several=False)


class Labels:
    """A model's classes, with any other names for them, and its task."""

    def __init__(self, classes: Sequence[str], task: Task = _USUAL, aliases: Mapping[str, str] | None = None):
        self.classes, self.task = list(classes), task
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.numbers |= {alias: self.numbers[name] for alias, name in (aliases or {}).items()}

    def can_score(self, example: Example) -> bool:
        """Where a picture has one label, it must be a known one."""
        return self.task.several or bool(self._known(example))

    def metrics(self, logits: np.ndarray | None = None, labels: np.ndarray | None = None) -> Metrics:
        """Of these answers, or else empty."""
        metrics = self.task.metrics(self.classes)
        if logits is not None and labels is not None:
            metrics.add(self.task.probabilities(logits), labels)
        return metrics

    def encode(self, examples: Sequence[Example]) -> np.ndarray:
        return self.task.encode([self._known(example) for example in examples], len(self.classes))

    def _known(self, example: Example) -> list[float]:
        if self.task.numbers:
            return [example.value] if example.value is not None else []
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
        left_out = "Those labels" if pictures.several else f"Their {sum(unknown.values())} pictures"
        warn(f"{found}. {left_out} are left out of the score.")
    return unknown
