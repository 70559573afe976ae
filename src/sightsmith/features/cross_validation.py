"""Choosing a head's blend by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.blend import Blend, HeldOutputs
from sightsmith.features.head import LinearHead, Ridges
from sightsmith.features.table import FeatureTable

FOLDS = 5
CROSS_VALIDATED = 5000  # independent pictures at most; of more, a single fold chooses
_LOGITS = 1_000_000  # that the blend is chosen on
_ALWAYS_TRAINED = -1  # in place of a fold's number


@dataclass(frozen=True)
class CrossValidation:
    blend: Blend
    folds: list[tuple[np.ndarray, LinearHead]]  # the rows of each, and a head that was chosen and fitted without them

    def fit(self, features: FeatureTable) -> LinearHead:
        return self.blend.fit(features)


def cross_validate(
    prior: Blend, features: FeatureTable, held: int = 0, hurry: Callable[[], bool] = bool
) -> CrossValidation:
    """The last `held` pictures make the first fold. No further fold is begun once `hurry()` is true."""
    (folds, whole), targets = _folds(prior.encoder, features, held), prior.targets(features)
    most, fitted, parts = _LOGITS // len(prior.encoder.classes) // (FOLDS if whole else 1), [], []
    for fold in np.unique(folds[folds >= 0]):
        rows, others = np.flatnonzero(folds == fold), folds != fold
        if others.any():
            fitted.append((rows, ridges := Ridges.fit(prior.views, features.rows[others], targets[others])))
            parts.append((sample := rows[:: len(rows) // most + 1], ridges.outputs(features.rows[sample])))
        if hurry():
            break
    if not fitted:
        return CrossValidation(prior, [])
    outputs = HeldOutputs(
        np.concatenate([own for _, own in parts], 1),
        np.stack([ridges.own for _, ridges in fitted]),
        np.concatenate([np.full(len(rows), number) for number, (rows, _) in enumerate(parts)]),
        targets[np.concatenate([rows for rows, _ in parts])],
    )
    blend = prior.chosen_by(outputs, targets)
    heads = [
        (rows, blend.chosen_by(outputs[outputs.folds != number], targets).head(ridges, targets))
        for number, (rows, ridges) in enumerate(fitted if whole and len(fitted) > 1 else ())
    ]
    return CrossValidation(blend, heads)


def _folds(labels: LabelEncoder, features: FeatureTable, held: int) -> tuple[np.ndarray, bool]:
    """The fold of each picture, and whether all have one.

    Groups and copies stay together, and each class is spread evenly over the folds.
    """
    numbers: dict[object, int] = {}
    own, every = features.examples[: len(features) - held], labels.task.training.strata(features.labels)
    units = np.array([numbers.setdefault(example.group_id or index, len(numbers)) for index, example in enumerate(own)])
    strata, first = every[np.unique(units, return_index=True)[1]], int(held > 0)
    sizes = np.bincount(strata, minlength=every.max() + 1)
    folds = np.empty(len(strata), int)
    folds[np.argsort(strata, kind="stable")] = first + np.arange(len(strata)) % min(FOLDS - first, max(1, sizes.max()))
    folds[(sizes + np.bincount(every[len(own) :], minlength=len(sizes)).clip(max=1))[strata] < 2] = _ALWAYS_TRAINED
    if len(strata) + held <= CROSS_VALIDATED:
        return np.append(folds[units], np.zeros(held, int)), True
    return np.append(np.where(folds == first, first, _ALWAYS_TRAINED)[units], np.full(held, _ALWAYS_TRAINED)), False
