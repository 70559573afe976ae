"""Choosing how a linear head is fitted, by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sightsmith.datasets.labels import Labels
from sightsmith.features.head import Discriminant, HeadFitter, LinearHead, Logistic
from sightsmith.features.table import FeatureTable
from sightsmith.support.console import track

FOLDS = 5
CROSS_VALIDATED = 4000  # training pictures at most; of more, the strength is chosen on a sample of this size
LOGISTIC_WORK = 1.5e9  # pictures × features × classes, beyond which logistic regression takes minutes
_LOGISTIC_CLASSES = 200  # the same, for its many fits on the sample
_ALWAYS_TRAINED, _UNUSED = -1, -2  # in place of a fold's number


@dataclass(frozen=True)
class CrossValidation:
    fitter: HeadFitter
    strength: float
    folds: list[tuple[np.ndarray, LinearHead]]  # the rows of each fold, and the head that was fitted without them

    def fit(self, features: FeatureTable) -> LinearHead:
        return self.fitter.head(features, self.strength)


def usual_fitter(labels: Labels, features: FeatureTable, balanced: bool = False) -> HeadFitter:
    """By the size of the problem alone, so that a command repeats."""
    classes = len(labels.classes)
    small = features.rows.size * classes <= LOGISTIC_WORK and classes <= _LOGISTIC_CLASSES
    return (Logistic if small else Discriminant)(labels, balanced)


def cross_validate(fitter: HeadFitter, features: FeatureTable, hurry: Callable[[], bool] = bool) -> CrossValidation:
    """Find the strength with the least held-out log loss. No further fold is begun once `hurry()` is true."""
    task, folds = fitter.labels.task, _folds(fitter.labels, features)
    numbers, sampled = np.unique(folds[folds >= 0]), (folds == _UNUSED).any()
    closed_form = isinstance(fitter, Discriminant)
    fitted: list[tuple[np.ndarray, list[LinearHead]]] = []
    for fold in track(numbers[:1] if sampled and closed_form else numbers, "Cross-validation", len(numbers)):
        # Many classes leave a sample with too few pictures of each, and a closed form can afford them all.
        training = (folds != fold) & (closed_form | (folds != _UNUSED))
        fitted.append((np.flatnonzero(folds == fold), list(fitter.heads(features[training], fitter.strengths))))
        if hurry():
            break
    if not fitted:
        return CrossValidation(fitter, fitter.strengths[len(fitter.strengths) // 2], [])

    labels, results = features.labels[np.concatenate([rows for rows, _ in fitted])], []
    for index in range(len(fitter.strengths)):
        logits = np.concatenate([heads[index].logits(features.rows[rows]) for rows, heads in fitted])
        scale = task.best_scale(logits, labels) if closed_form else 1.0  # its logits are far too sure
        results.append((task.log_loss(scale * logits.astype(float), labels), index, scale))
    _, best, scale = min(results)
    fitter, strength = replace(fitter, scale=scale), fitter.strengths[best]
    heads = [] if sampled else [(rows, heads[best].scaled(scale)) for rows, heads in fitted]
    return CrossValidation(fitter, strength, heads)


def _folds(labels: Labels, features: FeatureTable) -> np.ndarray:
    """The fold of each picture. Groups and copies stay together, and each class is spread evenly over the folds."""
    numbers: dict[object, int] = {}
    units = np.array([numbers.setdefault(e.unit or index, len(numbers)) for index, e in enumerate(features.examples)])
    strata = labels.task.strata(features.labels)[np.unique(units, return_index=True)[1]]
    share = max(CROSS_VALIDATED, FOLDS * len(labels.classes)) / len(units)
    folds, dealt = np.full(len(strata), _UNUSED), 0
    for label, count in enumerate(np.bincount(strata)):
        members = np.flatnonzero(strata == label)[: max(2, int(share * count))]
        folds[members] = (dealt + np.arange(len(members))) % FOLDS if count > 1 else _ALWAYS_TRAINED
        dealt += len(members)
    return folds[units]
