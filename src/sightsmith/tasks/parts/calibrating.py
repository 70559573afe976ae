"""The part of a task that calibration needs, and that says what `--catch` and `--expect` mean for it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from sightsmith.support.errors import SightsmithError, closest_match, require
from sightsmith.tasks.parts.deciding import Deciding


class Calibrating:
    """How a model of a task is calibrated on held-out predictions.

    The defaults treat each class as a yes-or-no question of its own. "Ordinary" pictures are those that novelty is
    measured against, and that set its limit.
    """

    # These targets all set the same limit, so a model can have only one of them.
    exclusive_targets: ClassVar[frozenset[str]] = frozenset()
    is_required: ClassVar[bool] = False  # If it is True, a model cannot answer at all without held-out pictures.

    def __init__(self, deciding: Deciding) -> None:
        self.deciding = deciding

    def check_answers(self, answers: Collection[tuple[str, ...]], source: object) -> None:
        """Refuse pictures that cannot stand for those in use. `answers` are their distinct right answers."""
        require(
            len(answers) > 1,
            f"Every new picture in {source} has the label '{';'.join(min(answers))}', and limits set by those "
            "alone would not hold for others; give pictures in the mix that the model will meet.",
        )

    def is_ordinary(self, labels: np.ndarray) -> np.ndarray:
        """Tell for each picture whether it is ordinary."""
        return np.ones(len(labels), bool)

    def anomalous_rows(self, true: np.ndarray) -> np.ndarray:
        """Return the rows of a table of predictions whose pictures are not ordinary, from its column of labels."""
        return np.empty(0, int)

    def find_outliers(self, novelties: np.ndarray) -> np.ndarray:
        """Tell for each ordinary picture whether it is too unusual to be learnt from, or to set a limit."""
        return np.zeros(len(novelties), bool)

    def fixed_temperature(self, logits: np.ndarray, labels: np.ndarray) -> float | None:
        """Return the temperature if the task has a rule of its own for it, or None if the log loss is to choose it."""
        return None

    def fit_thresholds(self, outputs: np.ndarray, labels: np.ndarray, count: float) -> tuple[float, ...] | None:
        """Return the thresholds for `Deciding.decide`, if it takes any. `count` is of independent pictures."""
        return None

    def class_name(self, name: str) -> str:
        """Return the model's own name for a class that a target names."""
        return name

    def shares_by_class(
        self, shares: Iterable[tuple[str, float]], classes: Sequence[str], flag: str
    ) -> dict[int, float]:
        """Return the shares of `--catch` or `--expect` by class number.

        A share without a name is for every class. It comes first in `shares`, so that a class's own share replaces it.
        """
        by_class: dict[int, float] = {}
        for name, share in shares:
            if name:
                by_class[self._class_number(name, classes, flag)] = share
            else:
                require(flag == "--catch", f"{flag} needs a class, as in {flag} {classes[-1]}=1%.")
                by_class |= dict.fromkeys(self._catchable_classes(len(classes)), share)
        return by_class

    def _class_number(self, name: str, classes: Sequence[str], flag: str) -> int:
        """Return the number of the class that a flag names."""
        if name not in classes:
            meant = self.class_name(name) if self.class_name(name) in classes else closest_match(name, classes)
            raise SightsmithError(f"{flag} names '{name}', which is no class of the model; did you mean '{meant}'?")
        return classes.index(name)

    def _catchable_classes(self, class_count: int) -> Iterable[int]:
        """Return the numbers of the classes that `--catch` means when it names none."""
        return range(class_count)

    def training_shares(self, class_counts: np.ndarray, picture_count: int, balanced: bool) -> np.ndarray:
        """Return the class priors that a model has learnt. `balanced` says that training weighed the classes alike."""
        return (class_counts / max(picture_count, 1)).clip(max=0.999)

    def expected_shares(self, named: Mapping[int, float], usual: np.ndarray) -> np.ndarray:
        """Return the share of every class in use, given the shares that `--expect` names and the usual ones."""
        return np.array([named.get(number, share) for number, share in enumerate(usual.tolist())])

    def prior_offsets(self, expected: np.ndarray, learnt: np.ndarray) -> tuple[float, ...]:
        """Return what to add to the logits, so that the class priors change from the learnt to the expected ones."""
        offsets = self.deciding.logits_of(expected) - self.deciding.logits_of(learnt)
        return tuple(offsets.tolist())

    def importance_weights(self, labels: np.ndarray, expected: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Return how many times likelier each picture's labels are under the expected shares than under the usual."""
        likelihood_if_expected = 1 - np.abs(expected - labels)
        likelihood_if_usual = 1 - np.abs(usual - labels)
        return (likelihood_if_expected / likelihood_if_usual).prod(1)

    def recover_logits(
        self, outputs: np.ndarray, novelties: np.ndarray, temperature: float, offsets: np.ndarray
    ) -> np.ndarray:
        """Return the logits behind stored predictions, which were calibrated with this temperature and offsets."""
        return (self.deciding.logits_of(outputs) - offsets) * temperature
