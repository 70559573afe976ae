"""Choosing a linear head's penalty by cross-validation."""

import numpy as np

from sightsmith.console import track
from sightsmith.features.extractor import LabelledRows
from sightsmith.features.head import HeadFitter

STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # L2 penalties, strongest first
FOLDS = 5
SEARCH_PICTURES = 4000  # or five to a class if that is more: the strength is chosen on these
_KEPT_LOGITS = 2_000_000  # of cross-validation, for calibrating
_ALWAYS_TRAINED, _UNUSED = -1, -2  # in place of a fold's number


def choose_strength(fitter: HeadFitter, features: LabelledRows) -> tuple[float, LabelledRows]:
    """The penalty with the least cross-validated log loss, and its held-out logits."""
    classes = len(fitter.labels.classes)
    folds = _folds(fitter.labels.task.strata(features.labels), classes)
    used = np.unique(folds[folds >= 0])
    keep = (folds >= 0).sum() * classes <= _KEPT_LOGITS
    nothing = LabelledRows(np.empty((0, classes), np.float32), features.labels[:0])
    losses, crossed = np.zeros(len(STRENGTHS)), [nothing] * len(STRENGTHS)
    for fold in track(used, "Cross-validation", len(used)):
        held = features[folds == fold]
        for index, head in enumerate(fitter.heads(features[(folds != fold) & (folds != _UNUSED)], STRENGTHS)):
            losses[index] += head.metrics(held, fitter.labels).loss * len(held.rows)
            crossed[index] += LabelledRows(head.logits(held.rows), held.labels) if keep else nothing
    best = int(losses.argmin()) if len(used) else len(STRENGTHS) // 2
    return STRENGTHS[best], crossed[best]


def _folds(strata: np.ndarray, classes: int) -> np.ndarray:
    """The fold of each picture, with each class spread evenly over the folds."""
    share = max(SEARCH_PICTURES, FOLDS * classes) / len(strata)
    folds, dealt = np.full(len(strata), _UNUSED), 0
    for label, count in enumerate(np.bincount(strata)):
        members = np.flatnonzero(strata == label)[: max(2, int(share * count))]
        folds[members] = (dealt + np.arange(len(members))) % FOLDS if count > 1 else _ALWAYS_TRAINED
        dealt += len(members)
    return folds
