"""Tuning a blend by cross-validation.

1. The pictures are divided into folds, much as by scikit-learn's `StratifiedGroupKFold`: a group of dependent pictures
   stays in one fold, and each class's groups are spread evenly over the folds.
2. For each fold, the ensemble, such as `head.py`'s ridge regressions, is fitted on the rest, and predicts the fold.
3. The blend, which is a `Stacking` such as that of `blend.py`, is tuned on those out-of-fold predictions.
4. That blend has seen every fold's labels, so it would flatter a score on them. Each fold therefore gets a head of its
   own: the regressions of step 2, stacked by a blend that is tuned again on the other folds' predictions alone.
   That tuning starts from the blend of step 3.

A large data set needs less: only one fold is held out in step 2, and step 4 is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.head import LinearHead
from sightsmith.features.stacking import Stacking
from sightsmith.features.table import FeatureTable, number_groups

FOLDS = 5
MAX_CROSS_VALIDATED = 5000  # With more independent pictures than this, only one fold is held out.
_MAX_TUNING_LOGITS = 1_000_000  # The blend is tuned on at most this many logits (pictures times classes).
_NEVER_HELD_OUT = -1  # This stands in place of a fold's number, for a picture that every fit learns from.


class FoldHead(NamedTuple):
    """A fold's pictures, and a head that was fitted and tuned without them."""

    indices: np.ndarray  # the pictures' rows in the table
    head: LinearHead


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`."""

    blend: Stacking  # the tuned blend, or the prior if no picture could be held out
    folds: list[FoldHead]  # It is empty if fewer than two folds were held out.
    # If one fold was held out, this is its head. The blend was tuned on that fold, so it serves only to compare blends.
    only_fold: FoldHead | None = None

    def fit(self, features: FeatureTable) -> LinearHead:
        """Fit a head on all of these pictures, with the tuned blend."""
        return self.blend.fit(features)


class _FoldAssignment(NamedTuple):
    """The division of a table's pictures into folds."""

    folds: np.ndarray  # the fold of each picture, or `_NEVER_HELD_OUT`
    is_large: bool  # whether the pictures are so many that only one fold is held out


class _FittedFold(NamedTuple):
    """A fold, the ensemble that was fitted without it, and its predictions for it."""

    indices: np.ndarray  # the fold's rows in the table
    ensemble: Any
    predictions: Any  # They are of all those rows, unless that would be too many.


def cross_validate(
    prior: Stacking, features: FeatureTable, val_count: int = 0, is_out_of_time: Callable[[], bool] = lambda: False
) -> CrossValidation:
    """Return the tuned blend, and a head for each fold that gives its held-out predictions.

    The table's last `val_count` pictures are a validation split, and make up the first fold. (In a large data set they
    are only learnt from.) No further fold is begun once `is_out_of_time()` is true.
    """
    folds, is_large = _assign_folds(prior.encoder, features, val_count)
    targets = prior.targets(features)
    fold_count = 1 if is_large else FOLDS
    max_sample_size = max(1, _MAX_TUNING_LOGITS // prior.predictions_per_picture(features) // fold_count)

    fitted_folds = []
    for fold in np.unique(folds[folds != _NEVER_HELD_OUT]):
        is_training = folds != fold
        if is_training.any():
            ensemble = prior.fit_ensemble(features[is_training])
            indices = np.flatnonzero(folds == fold)
            stride = len(indices) // max_sample_size + 1
            predictions = prior.predict_fold(ensemble, features[indices[::stride]])
            fitted_folds.append(_FittedFold(indices, ensemble, predictions))
        if is_out_of_time():
            break
    if not fitted_folds:
        return CrossValidation(prior, [])

    out_of_fold = [fitted_fold.predictions for fitted_fold in fitted_folds]
    blend = prior.tuned_on(out_of_fold, targets)
    if len(fitted_folds) == 1:  # There is no other fold to tune this fold's blend on.
        [only_fold] = fitted_folds
        return CrossValidation(blend, [], FoldHead(only_fold.indices, blend.stack(only_fold.ensemble, targets)))

    fold_heads: list[FoldHead] = []
    for number, fitted_fold in enumerate(fitted_folds):
        fold_blend = blend.tuned_on(out_of_fold[:number] + out_of_fold[number + 1 :], targets)
        fold_heads.append(FoldHead(fitted_fold.indices, fold_blend.stack(fitted_fold.ensemble, targets)))
    return CrossValidation(blend, fold_heads)


def _assign_folds(encoder: LabelEncoder, features: FeatureTable, val_count: int) -> _FoldAssignment:
    """Divide the pictures into folds. A stratum is the class by which the task has them stratified."""
    train_count = len(features) - val_count
    picture_strata = encoder.task.training.strata(features.labels)
    picture_groups = number_groups(features.examples[:train_count])

    # A group takes the stratum of its first picture.
    _, first_pictures = np.unique(picture_groups, return_index=True)
    group_strata = picture_strata[first_pictures]
    group_count = len(group_strata)
    stratum_sizes = np.bincount(group_strata, minlength=picture_strata.max() + 1)  # in groups

    # The groups are sorted by stratum, and dealt to the folds in turn. Fold 0 is left for any validation pictures.
    first_fold = 1 if val_count else 0
    fold_count = min(FOLDS - first_fold, max(1, stratum_sizes.max()))
    group_folds = np.empty(group_count, int)
    group_folds[np.argsort(group_strata, kind="stable")] = first_fold + np.arange(group_count) % fold_count

    # To hold out a stratum's only group would leave nothing to learn it from. Validation pictures count as one more.
    is_in_validation = np.bincount(picture_strata[train_count:], minlength=len(stratum_sizes)) > 0
    has_second_group = stratum_sizes + is_in_validation >= 2
    group_folds[~has_second_group[group_strata]] = _NEVER_HELD_OUT

    is_large = group_count + val_count > MAX_CROSS_VALIDATED
    val_folds = np.zeros(val_count, int)
    if is_large:
        group_folds[group_folds != first_fold] = _NEVER_HELD_OUT
        val_folds[:] = _NEVER_HELD_OUT
    return _FoldAssignment(np.append(group_folds[picture_groups], val_folds), is_large)
