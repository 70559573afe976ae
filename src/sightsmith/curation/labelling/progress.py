"""How far the labelling has come: the accuracy of a head, and whether more labels would still change it."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.curation.labelling.session import ReviewSession, is_decided, limit_training_labels
from sightsmith.support.intervals import effective_count, wilson_interval

MIN_SCORED_PICTURES = 10
MAX_SCORED_PICTURES = 1000
_MAX_SKIPPED_DRAWS = 2  # The user may pass over this many random pictures before the sample is no longer fair.
_MIN_LABELS_FOR_CHANGE = 20
_MAX_COMPARED_PICTURES = 1000
_HELPFUL_CHANGE = 0.02  # More labels are said to help while the latest changed at least this share of the predictions.


def measure_progress(session: ReviewSession) -> dict[str, Any]:
    """Return the held-out `accuracy` and the `change` that the latest labels made. Each is None if labels are few."""
    decisions = session.refresh()
    labels = session.usable_labels(decisions)
    if len(set(labels.values())) < 2:
        return {"accuracy": None, "change": None}
    classes = session.head_fitter.classes_for(labels.values())
    return {
        "accuracy": _held_out_accuracy(session, labels, classes, fair_sample(session, decisions)),
        "change": _change_by_latest_labels(session, labels, classes),
    }


def fair_sample(session: ReviewSession, decisions: Mapping[str, LabelDecision]) -> list[str]:
    """Return the ids of the pictures that were not chosen for being hard.

    Those are the start of the store's random order, as far as it has been decided, and the pictures that DATA labels.
    """
    sample = []
    undecided_count = 0
    for id in session.store.order:
        if not is_decided(decisions.get(id)) and id not in session.features.unreadable:
            undecided_count += 1
        elif undecided_count <= _MAX_SKIPPED_DRAWS or session.store.items[id].example.label:
            sample.append(id)
    return sample


def _held_out_accuracy(
    session: ReviewSession, labels: dict[str, str], classes: list[str], fair_ids: list[str]
) -> dict[str, Any] | None:
    """Hold out up to a quarter of the labels, all from the fair sample, and score a head fitted on the other groups."""
    max_scored = min(MAX_SCORED_PICTURES, len(labels) // 4)
    scored_ids = [id for id in fair_ids if id in labels][:max_scored]
    scored_groups = [session.group_id(id) for id in scored_ids]
    held_out_groups = set(scored_groups)
    training_labels = {id: label for id, label in labels.items() if session.group_id(id) not in held_out_groups}
    if len(scored_ids) < MIN_SCORED_PICTURES or not training_labels:
        return None

    predictions = _fit_and_predict(session, training_labels, classes, scored_ids)
    true_labels = np.array([labels[id] for id in scored_ids], object)
    top1 = float(np.mean(predictions == true_labels))
    return {"top1": top1, "interval": wilson_interval(top1, effective_count(scored_groups)), "count": len(scored_ids)}


def _change_by_latest_labels(
    session: ReviewSession, labels: dict[str, str], classes: list[str]
) -> dict[str, Any] | None:
    """Measure what share of the predictions for unlabelled pictures the latest quarter of the labels changed."""
    unlabelled_ids = (id for id in session.store.order if id in session.features.examples and id not in labels)
    compared_ids = list(islice(unlabelled_ids, _MAX_COMPARED_PICTURES))
    if not compared_ids or len(labels) < _MIN_LABELS_FOR_CHANGE:
        return None

    earlier_labels = dict(islice(labels.items(), 3 * len(labels) // 4))
    earlier_predictions = _fit_and_predict(session, earlier_labels, classes, compared_ids)
    predictions = _fit_and_predict(session, labels, classes, compared_ids)
    share = float(np.mean(earlier_predictions != predictions))
    return {"share": share, "labels": len(labels) - len(earlier_labels), "helps": share >= _HELPFUL_CHANGE}


def _fit_and_predict(session: ReviewSession, labels: dict[str, str], classes: list[str], ids: list[str]) -> np.ndarray:
    """Fit a head on the labels, and return the name of the class that it predicts for each of the ids."""
    labels = limit_training_labels(labels)
    group_ids = [session.group_id(id) for id in labels]
    head = session.head_fitter.fit(session.features.rows(list(labels)), list(labels.values()), group_ids, classes)
    class_indices = head.logits(session.features.rows(ids)).argmax(1)
    return np.array(classes, object)[class_indices]
