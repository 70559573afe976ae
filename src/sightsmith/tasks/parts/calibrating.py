"""The part of a task that calibration needs, and that says what `--catch` and `--expect` mean for it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from sightsmith.support.errors import SightsmithError, closest_match, require
from sightsmith.tasks.parts.deciding import Deciding
from sightsmith.tasks.parts.pools import Pool, read_pool_name


class Calibrating:
    """How a model of a task is calibrated on held-out predictions.

    The defaults treat each class as a yes-or-no question of its own. "Ordinary" pictures are those that novelty is
    measured against, and that set its limit.
    """

    # These targets all set the same limit, so a model can have only one of them.
    exclusive_targets: ClassVar[frozenset[str]] = frozenset()
    catch_sets_novelty_limit: ClassVar[bool] = False  # If it is False, `--catch` sends answers to review.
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

    def inherited_name(self, name: str, new_classes: Sequence[str]) -> str:
        """Return the name under which a target passes to a model with the new classes."""
        return name

    def catch_targets(self, shares: Iterable[tuple[str, float]], classes: Sequence[str]) -> dict[Pool, float]:
        """Return the shares of `--catch` by class or pool.

        A share without a name is for each class that has none of its own. Of two for one pool, the higher holds.
        """
        targets: dict[tuple[int, ...], tuple[Pool, float]] = {}
        share_of_each = None
        for name, share in sorted(shares, key=lambda entry: (entry[1], entry[0])):
            if name:
                pool = self._pool(name, classes, "--catch")
                targets[pool.numbers] = pool, share
            else:
                share_of_each = share
        if share_of_each:
            for number in self._catchable_classes(len(classes)):
                targets.setdefault((number,), (Pool(classes[number], (number,)), share_of_each))
        return dict(targets[numbers] for numbers in sorted(targets))

    def defects(self, targets: Collection[Pool], classes: Sequence[str]) -> Pool | None:
        """Return all the classes of `--catch` as one pool, or None if its targets single out no class."""
        if len(targets) < 2:
            return next(iter(targets), None)
        numbers = sorted({number for pool in targets for number in pool.numbers})
        if len(numbers) == len(classes):
            return None
        name = ",".join(classes[number] for number in numbers)
        return Pool(name, tuple(numbers), is_open=any(pool.is_open for pool in targets))

    def expected_by_class(
        self, shares: Iterable[tuple[str, float]], classes: Sequence[str], usual: np.ndarray
    ) -> dict[int, float]:
        """Return the shares of `--expect` by class number. A pool's classes divide its share in the usual mix."""
        by_class: dict[int, float] = {}
        for name, share in shares:
            require(name, f"--expect needs a class, as in --expect {classes[-1]}=1%.")
            pool = self._pool(name, classes, "--expect")
            proportions = usual[list(pool.numbers)].clip(1e-12)
            for number, proportion in zip(pool.numbers, proportions / proportions.sum(), strict=True):
                require(number not in by_class, f"--expect names '{classes[number]}' twice; give it one share.")
                by_class[number] = share * float(proportion)
        return by_class

    def _pool(self, name: str, classes: Sequence[str], flag: str) -> Pool:
        """Return the class or the pool that a flag names."""
        listed, is_negated = read_pool_name(name, classes)
        for member in listed:
            self._check_is_class(member, classes, flag)
        numbers = {classes.index(member) for member in listed}
        if is_negated:
            numbers = set(range(len(classes))) - numbers
        require(numbers, f"{flag} '{name}' leaves no class; name only the classes that are good.")

        if len(numbers) > 1:
            self._check_pool(name, len(numbers) == len(classes), flag)
        if len(numbers) == 1 or not is_negated:
            name = ",".join(classes[number] for number in sorted(numbers))
        return Pool(name, tuple(sorted(numbers)), is_open=is_negated)

    def _check_is_class(self, name: str, classes: Sequence[str], flag: str) -> None:
        """Refuse a name that is none of the classes."""
        if name in classes:
            return
        require("=" not in name, f"{flag} takes one share at a time; repeat the flag, as in {flag} '{name}' {flag} ...")
        raise SightsmithError(
            f"{flag} names '{name}', which is not a class of the model; did you mean '{closest_match(name, classes)}'?"
        )

    def _check_pool(self, name: str, has_every_class: bool, flag: str) -> None:
        """Refuse a pool of several classes that makes no sense for the flag."""
        require(
            flag != "--expect",
            f"--expect cannot pool '{name}' where a picture may have several labels; give each class its own share.",
        )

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
