"""The part of a task that says what the labels in a data set mean.

It sees only text and numbers. `datasets/relabelling.py` applies what it says to the pictures.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.spelling import match_spellings
from sightsmith.tasks.numbers import NumberParser


class Reading(ABC):
    """How a task reads labels. By default a label is the name of a class.

    In these methods, `scoring` says that the pictures are to score or calibrate a model rather than to train one, and
    `source` names the data in an error message.
    """

    multi_label: ClassVar[bool] = False
    # If this is True, the data's labels are only sorted into the task's own classes, and are not kept.
    has_fixed_classes: ClassVar[bool] = False

    def option_changes(self, labels_in_paths: bool) -> dict[str, Any]:
        """Return the fields of `DataOptions` that the task sets itself."""
        return {}

    def known_labels(self, classes: Collection[str], scoring: bool) -> Collection[str]:
        """Return the labels to expect in the data, given the classes of the model or of the training pictures."""
        return classes

    def implied_label(self, folders: Sequence[str], scoring: bool, source: object) -> str | None:
        """Return the label for data in which no picture has one, or None. Every picture lies below the `folders`."""
        return None

    def classes_by_label(
        self, labels: Collection[str], known: Collection[str], scoring: bool, source: object
    ) -> dict[str, str]:
        """Return the class that each label stands for.

        A model's classes are recognised in any letter case and spacing. In training, a label is its own class.
        """
        return match_spellings(labels, known if scoring else ())

    def number_parser(self, labels: Collection[str], training_labels: Collection[str]) -> NumberParser | None:
        """Return what reads these labels as numbers, or None if they are names. They may be of several splits."""
        return None

    def check_value(self, value: float, picture: object) -> None:
        """Refuse a label that a Python program has given as a floating-point number."""
        raise SightsmithError(f"{picture} has the label {value}; give names, or pass numeric=True.")

    def check_multi_label_data(self, source: object) -> None:
        """Refuse data in which a picture has several labels, unless the task takes such data."""
        require(
            self.multi_label,
            f"{source} gives pictures several labels, and the model gives one; train on such a table first.",
        )

    def check_class_counts(self, counts: Mapping[str, int], source: object, skip_cause: str) -> None:
        """Refuse training data that has too few classes or pictures.

        `skip_cause` is a phrase that says why some files could not be read. It is empty if all could.
        """
        fix = "give data with two or more classes"
        if not skip_cause:
            fix += ", add --label-from if the classes are in the names"
            fix += f", or --normal {short_list(counts)} to learn from good ones alone"
        require(
            len(counts) >= 2, f"{source} has only one class with pictures ({short_list(counts)}){skip_cause}; {fix}."
        )

    def check_unlabelled_are_spare(self, counts: Mapping[str, int], unlabelled_count: int, source: object) -> None:
        """Refuse a table that lacks a class to train on, and whose pictures without a label may be that class."""
        require(
            len(counts) != 1,
            f"{source} has only one class ({short_list(counts)}), and {unlabelled_count:,} pictures without a label; "
            "label them, or if they are the other class, such as good parts, name it, as with --empty-label good.",
        )

    def no_training_pictures(self, source: object) -> str | None:
        """Return the task's own message for data without training pictures, if it has one."""
        return None

    def classes(self, labels: Collection[str]) -> list[str]:
        """Return the classes of a model that is trained on these labels, in the order of its outputs."""
        return sorted(map(str, labels))  # A class is plain text, even if its label was a `StoredNumber`.

    @property
    def look_alike_classes(self) -> tuple[str, ...]:
        """The classes whose pictures are meant to look alike, so that likeness does not make them one group."""
        return ()

    def answer_numbers(self, class_numbers: list[int], value: float | None) -> Sequence[float]:
        """Return the numbers that make up a picture's right answer, given its known classes and its value."""
        return class_numbers

    def can_score(self, answer_numbers: Sequence[float]) -> bool:
        """Tell whether a picture with this right answer can be scored. One of an unknown class cannot."""
        return bool(answer_numbers)

    @abstractmethod
    def encode(self, answer_numbers: Sequence[Sequence[Any]], class_count: int) -> np.ndarray:
        """Return the right answers of some pictures as one array, which is what the other parts take as labels."""
