"""Anomaly detection: the task of a model that learns from normal pictures alone.

The network's one feature is a picture's novelty, which is its distance from a bank of normal patches. The model has
two classes, the normal one and `anomalous`, whose logits are 0 and the novelty. So a limit on the novelty gives the
label, and most of the single-label task applies unchanged.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.formatting import shell_word
from sightsmith.support.spelling import match_spellings, plain_spelling, split_words
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.parts.pools import Pool, all_but, read_pool_name
from sightsmith.tasks.single_label import (
    SingleLabelCalibrating,
    SingleLabelDeciding,
    SingleLabelReading,
    SingleLabelScoring,
    SingleLabelTraining,
)
from sightsmith.tasks.task import Task
from sightsmith.tasks.telling.normal_only import ANOMALOUS, NormalOnlyTelling

_NORMAL_NUMBER = 0
_ANOMALOUS_NUMBER = 1
_ANY_DEFECT = Pool(ANOMALOUS, (_ANOMALOUS_NUMBER,), is_open=True)
_NEGATIONS = {"no", "non", "not", "un"}

# An outlier's log novelty lies so many standard deviations above the median, and its novelty is so many times the
# median. Either pair of bounds will do: the less a picture stands out by one measure, the more it must by the other.
_OUTLIER_BOUNDS = ((4.0, 2.0), (8.0, 1.3))
_MAX_OUTLIER_SHARE = 0.2  # A larger share of the pictures is taken for another kind of normal picture.
_MIN_PICTURES_TO_JUDGE_BY = 10
_MAD_TO_DEVIATION = 1.4826  # For normal data, the standard deviation is this many median absolute deviations.


class NormalOnlyReading(SingleLabelReading):
    """Reads one label as the normal class, and every other label as `anomalous`."""

    has_fixed_classes = True

    def __init__(self, normal: str, defects: tuple[str, ...]) -> None:
        self.normal = normal
        self.defects = defects

    def known_labels(self, classes: Collection[str], scoring: bool) -> Collection[str]:
        return [self.normal, ANOMALOUS, *self.defects] if scoring else [self.normal]

    def implied_label(self, folders: Sequence[str], scoring: bool, source: object) -> str:
        """Take unlabelled training pictures as normal. Those to be scored need a folder that names their class."""
        if not scoring:
            return self.normal
        known = self.known_labels((), scoring)
        named = {name for name in match_spellings(folders, known).values() if name in known}
        require(len(named) == 1, self._no_labels(source))
        return named.pop()

    def _no_labels(self, source: object) -> str:
        """Return the message for pictures to be scored whose class is not given."""
        either = f"{self.normal} or {ANOMALOUS}"
        return (
            f"{source} has no class folders or labels, so it is unclear whether its pictures are {either}; "
            f"put them in a folder named {either}."
        )

    def classes_by_label(
        self, labels: Collection[str], known: Collection[str], scoring: bool, source: object
    ) -> dict[str, str]:
        """Return the normal class for the labels that name it in any letter case, and `anomalous` for the others."""
        if scoring:
            self._check_clear(labels, known, source)
        return {label: self.normal if _same_name(label, self.normal) else ANOMALOUS for label in labels}

    def _check_clear(self, labels: Collection[str], known: Collection[str], source: object) -> None:
        """Refuse labels that may mean either class. A new label beside the normal class is a new kind of defect."""
        known_spellings = set(map(plain_spelling, known))
        unclear = sorted(label for label in labels if plain_spelling(label) not in known_spellings)
        if any(_same_name(label, self.normal) for label in labels):
            unclear = [label for label in unclear if _may_mean(label, self.normal)]
        either = f"{self.normal} or {ANOMALOUS}"
        require(
            not unclear,
            f"It is unclear whether the pictures of {short_list(unclear)} in {source} are {either}; "
            f"name their class {either}.",
        )

    def check_multi_label_data(self, source: object) -> None:
        raise SightsmithError(f"{source} has several labels to a picture, and --normal takes one.")

    def check_class_counts(self, counts: Mapping[str, int], source: object, skip_cause: str) -> None:
        """Refuse data with fewer than two normal pictures."""
        problem = f"{source} needs two or more pictures of '{self.normal}'"
        if self.defects:
            problem += f"; its other classes are {short_list(self.defects)}"
        require(counts.get(self.normal, 0) > 1, f"{problem}.")

    def check_unlabelled_are_spare(self, counts: Mapping[str, int], unlabelled_count: int, source: object) -> None:
        """Refuse a table in which no training picture has the normal label."""
        require(
            self.normal in counts,
            f"{source} has no training pictures of '{self.normal}', and {unlabelled_count:,} without a label; "
            f"correct --normal, or if those are the normal ones, add --empty-label {shell_word(self.normal)}.",
        )

    def no_training_pictures(self, source: object) -> str:
        return f"{source} has no training pictures of '{self.normal}'; give --normal their folder's name."

    def classes(self, labels: Collection[str]) -> list[str]:
        return [self.normal, ANOMALOUS]

    @property
    def look_alike_classes(self) -> tuple[str, ...]:
        return (self.normal,)


def _same_name(label: str, name: str) -> bool:
    return plain_spelling(label) == plain_spelling(name)


def _may_mean(label: str, normal: str) -> bool:
    """Tell from its words whether a label may be the normal class, as `good_2024` may and `not_good` may not."""
    label_words = set(split_words(label))
    normal_words = set(split_words(normal))
    if not normal_words or not normal_words <= label_words:
        return False
    return _NEGATIONS.isdisjoint(label_words - normal_words)


class NormalOnlyTraining(SingleLabelTraining):
    """Fills a bank of patches on a frozen network, and trains nothing."""

    fitters = ("patch bank",)
    picture_fit = "squash"  # A defect may lie at the edge, which a crop would cut off.

    def check_fine_tuning_flags(self, flags: Sequence[str]) -> None:
        require(not flags, f"--normal compares patches on a frozen, pretrained network; leave out {short_list(flags)}.")


class NormalOnlyDeciding(SingleLabelDeciding):
    """Answers `anomalous` where the novelty is above its limit."""

    def logit_offsets(self, stored: Sequence[float], class_count: int, scaled_novelty_limit: float) -> np.ndarray:
        """Return offsets that make the two classes equally likely at the limit."""
        return np.array([0, -scaled_novelty_limit], np.float32)

    def pool_frames(
        self, outputs: np.ndarray, novelties: np.ndarray, background: Sequence[int]
    ) -> tuple[np.ndarray, int]:
        """Answer by the most unusual frame, since a defect may show from only one side."""
        best = int(novelties.argmax())
        return outputs[best], best

    def logit_margin(self, operate: Operate, logits: Any) -> Any:
        return None

    def heat_baseline(self, weight: np.ndarray) -> np.ndarray:
        """Return a baseline below both classes' rows, so that the heat shows what is unusual whatever the label."""
        return -np.ones_like(weight[0])


class NormalOnlyCalibrating(SingleLabelCalibrating):
    """Sets the limit for novelty by the normal pictures, or under `--catch` by the anomalous ones."""

    exclusive_targets = frozenset({"catch", "refuse"})
    catch_sets_novelty_limit = True
    is_required = True

    def __init__(self, normal: str, defects: tuple[str, ...]) -> None:
        super().__init__(NormalOnlyDeciding())
        self.normal = normal
        self.defect_labels = defects

    def check_answers(self, answers: Collection[tuple[str, ...]], source: object) -> None:
        """Refuse pictures among which none is normal."""
        require(
            (self.normal,) in answers,
            f"No new picture in {source} is of the class '{self.normal}', and the limit is set by pictures of "
            f"'{self.normal}'; give some.",
        )

    def is_ordinary(self, labels: np.ndarray) -> np.ndarray:
        return labels == _NORMAL_NUMBER

    def find_outliers(self, novelties: np.ndarray) -> np.ndarray:
        """Find the defects among pictures that are labelled normal, as those far more unusual than all the rest.

        Each of the most unusual third is set against the pictures below it alone, so that several defects cannot hide
        one another. The bounds are so wide that clean data seldom loses a picture, and `--refuse` keeps its rate there.
        """
        logs = np.log(np.maximum(novelties, 1e-6))
        ranked = np.sort(logs)
        count = len(ranked)
        first_suspect = max(_MIN_PICTURES_TO_JUDGE_BY, math.ceil(2 * count / 3))
        for rank in range(first_suspect, count):
            # The median and the deviation hardly move from one rank to the next, so they are updated only now and then.
            if (rank - first_suspect) % (count // 100 + 1) == 0:
                median = np.median(ranked[:rank])
                deviation = _MAD_TO_DEVIATION * np.median(np.abs(ranked[:rank] - median))
            # A deviation that is measured on few pictures is itself uncertain, so it is enlarged.
            cautious = deviation * math.sqrt(1 + 8 / rank)
            margin = min(max(deviations * cautious, math.log(ratio)) for deviations, ratio in _OUTLIER_BOUNDS)
            if ranked[rank] > median + margin:
                is_another_kind = count - rank > _MAX_OUTLIER_SHARE * count
                return np.zeros(count, bool) if is_another_kind else logs >= ranked[rank]
        return np.zeros(count, bool)

    def fixed_temperature(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """Return the temperature at which a picture one standard deviation over the limit gets 88%.

        That is only a scale. Without defects to learn from, the outputs cannot be true probabilities.
        """
        normal_novelties = logits[self.is_ordinary(labels), _ANOMALOUS_NUMBER]
        return max(float(normal_novelties.std()) / 2, 1e-3)

    def anomalous_rows(self, true: np.ndarray) -> np.ndarray:
        return np.flatnonzero(true == ANOMALOUS)

    def inherited_name(self, name: str, new_classes: Sequence[str]) -> str:
        """Return a name for any defect, whichever kinds the new model has."""
        if name == self.normal:
            return name
        if ANOMALOUS not in new_classes:
            return all_but(self.normal)
        return ANOMALOUS if name else ""

    def defects(self, targets: Collection[Pool], classes: Sequence[str]) -> Pool:
        """Return the class `anomalous`, with or without a target."""
        return _ANY_DEFECT

    def _pool(self, name: str, classes: Sequence[str], flag: str) -> Pool:
        """Return the class that a flag names. "not good" stands for `anomalous`, and so do all the defects together."""
        listed, is_negated = read_pool_name(name, [*classes, *self.defect_labels])
        is_normal = all(_same_name(member, self.normal) for member in listed)
        if is_normal and not is_negated:
            require(flag != "--catch", f"--catch is for defects; give --refuse for false alarms on '{self.normal}'.")
            return Pool(self.normal, (_NORMAL_NUMBER,))

        is_any_defect = is_normal if is_negated else set(listed) in ({ANOMALOUS}, set(self.defect_labels))
        require(
            is_any_defect,
            f"{flag} names '{name}', but this model only tells '{self.normal}' from '{ANOMALOUS}'; "
            f"name '{all_but(self.normal)}' for every kind of defect.",
        )
        return _ANY_DEFECT

    def _catchable_classes(self, class_count: int) -> Iterable[int]:
        return [_ANOMALOUS_NUMBER]

    def prior_offsets(self, expected: np.ndarray, learnt: np.ndarray) -> tuple[float, ...]:
        """Return no offsets, since the limit alone decides the label."""
        return ()

    def recover_logits(
        self, outputs: np.ndarray, novelties: np.ndarray, temperature: float, offsets: np.ndarray
    ) -> np.ndarray:
        """Return the logits from the novelties, since outputs far from the limit have been rounded to 0 or 1."""
        return np.stack([np.zeros_like(novelties), novelties], 1).astype(np.float32)


class NormalOnlyScoring(SingleLabelScoring):
    """Scores the two classes alike, and the novelty by its AUROC."""

    summary_metrics = ("balanced_accuracy", "top1")

    def main_score(self, metrics: Metrics) -> float:
        return metrics.score(balanced=True)

    def calibration_error(self, metrics: Mapping[str, Any]) -> None:
        return None

    def novelty_metrics(self, true: np.ndarray, novelties: np.ndarray | None) -> dict[str, Any]:
        """Return the AUROC: the probability that a defect is more novel than a normal picture. Ties count half."""
        is_anomalous = true == ANOMALOUS
        if novelties is None or is_anomalous.all() or not is_anomalous.any():
            return {"auroc": None}
        normal = np.sort(novelties[~is_anomalous])
        below = np.searchsorted(normal, novelties[is_anomalous], "left")
        below_or_tied = np.searchsorted(normal, novelties[is_anomalous], "right")
        return {"auroc": float((below + below_or_tied).mean() / (2 * len(normal)))}


@dataclass(frozen=True)
class NormalOnly(Task):
    """Anomaly detection, which `--normal CLASS` asks for."""

    name = "normal-only"
    unsupported_options = ("max_error", "classes", "words", "balance", "teacher", "multi_label", "loss", "background")
    max_crops = 1  # A part that is cropped or mirrored is unlike the normal ones.

    normal: str = field(default="", compare=False)
    defects: tuple[str, ...] = field(default=(), compare=False)  # These labels stood for `anomalous` in training.

    training = NormalOnlyTraining()
    deciding = NormalOnlyDeciding()
    scoring = NormalOnlyScoring()

    @property
    def reading(self) -> NormalOnlyReading:
        return NormalOnlyReading(self.normal, self.defects)

    @property
    def calibrating(self) -> NormalOnlyCalibrating:
        return NormalOnlyCalibrating(self.normal, self.defects)

    @property
    def telling(self) -> NormalOnlyTelling:
        return NormalOnlyTelling(self.normal)

    def from_options(self, options: Any) -> Task | None:
        """Return the task for the class that `--normal` names, if it is given."""
        if options.normal is None:
            return None
        require(options.normal not in ("", ANOMALOUS), "--normal takes the name of the class of good pictures.")
        return replace(self, normal=options.normal)

    def with_labels(self, labels: Collection[str]) -> Task:
        defects = sorted(label for label in labels if not _same_name(label, self.normal))
        return replace(self, defects=tuple(defects))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"normal": self.normal, "others": list(self.defects)}

    def from_json(self, values: Mapping[str, Any]) -> Task:
        return replace(self, normal=str(values["normal"]), defects=tuple(values["others"]))

    def check_comparable(self, other: Task) -> None:
        """Also refuse a run that takes another class for normal."""
        super().check_comparable(other)
        assert isinstance(other, NormalOnly)
        names = sorted({self.normal, other.normal})
        require(
            len(names) == 1,
            f"These runs take different classes for normal ({short_list(names)}); give runs that agree.",
        )
