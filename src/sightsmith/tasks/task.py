"""The base class of the tasks.

A task is made of six parts, one for each kind of code that uses it:

    reading      turns the labels in a data set into classes or numbers
    training     gives the targets and the loss, and names the fitters
    calibrating  sets the temperature, thresholds and limits from held-out predictions
    deciding     turns logits into an answer, in NumPy and in an exported file alike
    scoring      computes the metrics
    telling      gives the words and figures that the terminal and the pages show

Two words have one meaning throughout the parts. "Labels" in an array are encoded, as `Reading.encode` returns them.
"Outputs" are what a model gives after its activation: a probability for each class, or one value in regression.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sightsmith.support.errors import require
from sightsmith.tasks.numbers import same_unit
from sightsmith.tasks.parts.calibrating import Calibrating
from sightsmith.tasks.parts.deciding import Deciding
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.parts.scoring import Scoring
from sightsmith.tasks.parts.telling import Telling
from sightsmith.tasks.parts.training import Training


@dataclass(frozen=True)
class Task(ABC):
    """A kind of answer. Two tasks are equal if they are of the same class, whatever their settings."""

    name: ClassVar[str]  # Stored files name the task by this.
    unsupported_options: ClassVar[tuple[str, ...]] = ()
    max_crops: ClassVar[int] = 144  # An answer can be the mean of at most this many views of a picture.

    @property
    @abstractmethod
    def reading(self) -> Reading: ...

    @property
    @abstractmethod
    def training(self) -> Training: ...

    @property
    @abstractmethod
    def calibrating(self) -> Calibrating: ...

    @property
    @abstractmethod
    def deciding(self) -> Deciding: ...

    @property
    @abstractmethod
    def scoring(self) -> Scoring: ...

    @property
    @abstractmethod
    def telling(self) -> Telling: ...

    @property
    def unit(self) -> str:
        """The unit of the answers, such as "g", or "" if they have none."""
        return ""

    def with_unit(self, unit: str) -> "Task":
        """Return this task with a unit for its answers, if they can have one."""
        return self

    def with_quantity(self, name: str) -> "Task":
        """Return this task with the name of what its answers measure, such as a column's header, if they measure."""
        return self

    def unit_keys(self) -> dict[str, str]:
        """Return the key that gives the unit in a model's or a score's JSON, if there is a unit."""
        return {"unit": self.unit} if self.unit else {}

    def from_options(self, options: Any) -> "Task | None":
        """Return this task if a command's options ask for it, and otherwise None."""
        return None

    def with_labels(self, labels: Collection[str]) -> "Task":
        """Return this task with any settings that it takes from the labels as the data spells them."""
        return self

    def with_values(self, values: Sequence[float]) -> "Task":
        """Return this task with any settings that it takes from the numeric labels of the training pictures."""
        return self

    def to_json(self) -> dict[str, Any]:
        """Return the task's name and settings, as model.json stores them."""
        return {"task": self.name, "multi_label": self.reading.multi_label, **self.unit_keys()}

    def from_json(self, values: Mapping[str, Any]) -> "Task":
        """Return this task with the settings that `to_json` stored."""
        return self

    def supports(self, option: str) -> bool:
        """Tell whether an option, such as "max_error", makes sense for this task."""
        return option not in self.unsupported_options

    def check_options(self, options: Iterable[str]) -> None:
        """Refuse any of the named options that makes no sense for this task."""
        answer_kind = self.telling.answer_kind
        for option in options:
            flag = "--" + option.replace("_", "-")
            require(
                self.supports(option), f"{flag} makes no sense where each picture gets {answer_kind}; leave it out."
            )

    def check_crops(self, crops: int) -> None:
        """Refuse more views of a picture than an answer can be the mean of."""
        require(
            crops <= self.max_crops,
            f"--crops {crops} makes no sense where each picture gets {self.telling.answer_kind}, which is of the whole "
            "picture as it was taken; leave it out.",
        )

    def check_comparable(self, other: "Task") -> None:
        """Refuse to compare a run of this task with a run whose answers mean something else."""
        kinds = " or ".join(sorted({self.telling.answer_kind, other.telling.answer_kind}))
        require(self == other, f"These runs give {kinds}; give runs of one kind.")
        self.check_same_unit(other)

    def check_can_judge(self, other: "Task", other_classes: Sequence[str]) -> None:
        """Refuse a run whose answers cannot be sorted into this task's fixed classes, such as good and not good.

        They can be if the run is of this task too, or if each answer is one of the data's own labels.
        """
        reading = other.reading
        has_labels = bool(reading.known_labels(other_classes, scoring=True))
        gives_one_label = has_labels and not reading.multi_label and not reading.has_fixed_classes
        if not gives_one_label:
            self.check_comparable(other)

    def check_same_unit(self, other: "Task") -> None:
        """Refuse another model's answers if both have units, and those differ."""
        require(
            not (self.unit and other.unit) or same_unit(self.unit, other.unit),
            f"These models answer in {self.unit} and in {other.unit}; give models of one unit.",
        )
