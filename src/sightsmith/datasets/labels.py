"""Encoding the labels of pictures as the arrays that a loss or a metric takes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.support.console import warn
from sightsmith.support.errors import require, short_list
from sightsmith.tasks import DEFAULT_TASK
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.task import Task


class LabelEncoder:
    """A model's classes and its task, which together say how a picture's labels are encoded.

    `numbers` gives the position of each class among the model's outputs, under its name and under any alias.
    """

    def __init__(self, classes: Sequence[str], task: Task = DEFAULT_TASK, aliases: Mapping[str, str] | None = None):
        self.classes = list(classes)
        self.task = task
        self.class_numbers = {name: number for number, name in enumerate(classes)}
        for alias, name in (aliases or {}).items():
            self.class_numbers[alias] = self.class_numbers[name]

    def encode(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the examples' labels as one array, in the task's form."""
        return self.task.reading.encode(list(map(self._answer_numbers, examples)), len(self.classes))

    def can_score(self, example: Example) -> bool:
        """Tell whether the model can be scored on a picture. It cannot if the picture's one label is unknown to it."""
        return self.task.reading.can_score(self._answer_numbers(example))

    def metrics(self, logits: np.ndarray | None = None, labels: np.ndarray | None = None) -> Metrics:
        """Return the metrics of uncalibrated logits. Without arguments, they are empty and can be added to."""
        metrics = self.task.scoring.new_metrics(self.classes)
        if logits is not None and labels is not None:
            metrics.add(self.task.deciding.outputs(logits), labels)
        return metrics

    def _answer_numbers(self, example: Example) -> Sequence[float]:
        class_numbers = [self.class_numbers[label] for label in example.all_labels if label in self.class_numbers]
        return self.task.reading.answer_numbers(class_numbers, example.value)


def unknown_classes(pictures: Pictures, known: Collection[str], strict: bool) -> dict[str, int]:
    """Warn of the classes that a model cannot be scored on, and return their numbers of pictures.

    They are refused if no other class is left, or under `strict`.
    """
    counts = pictures.class_counts()
    unknown = {label: count for label, count in counts.items() if label not in known}
    require(
        len(unknown) < len(counts),
        f"None of the classes in {pictures.root} ({short_list(counts)}) is among the model's ({short_list(known)}); "
        "name them as the model's are named.",
    )
    if unknown:
        problem = f"{pictures.root} has classes that the model is not trained on: {short_list(unknown, 10)}"
        require(not strict, f"{problem}; rename or remove them, or drop --strict.")
        left_out = "Those labels" if pictures.multi_label else f"Their {sum(unknown.values())} pictures"
        warn(f"{problem}. {left_out} are left out of the score.")
    return unknown
