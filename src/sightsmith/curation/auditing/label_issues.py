"""Finding the labels that are probably wrong, by cross-validation.

A linear head that was fitted on the other folds predicts each picture, and disputes its label if it predicts another.
Wrong labels mislead the heads too, so they are fitted a second time without the disputed ones. `NoiseModel` then turns
the out-of-fold logits into the probability that each label is wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.curation.auditing.noise_model import NoiseModel
from sightsmith.curation.auditing.videos import count_frames, item_of, median_frames
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import connected_components, pairs_with_equal_keys, pairs_within
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.splitting import divide_into_folds
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.support.console import track

_FOLDS = 10
_ROUNDS = 2
_MIN_LISTED_PROBABILITY = 0.1  # A disputed label is listed if it is at least this likely to be wrong.
# Each fold's head is trained on at most this many pictures, or on this many for each class if that is more.
_MAX_TRAINING_PICTURES = 5000
_TRAINING_PICTURES_PER_CLASS = 10
_MAX_NOISE_LOGITS = 2_000_000  # The noise model is fitted on at most this many logits: pictures times classes.
_CHUNK_PICTURES = 1024

# These apply where the labels are numbers.
_OUTLIER_RANGES = 3  # An outlier is farther from the median than this many times the 10th-to-90th percentile range.
_MAX_DEVIATIONS = 8  # A number that is more standard deviations than this from the mean trains no head.


@dataclass(frozen=True)
class LabelIssue:
    """A picture whose label may be wrong."""

    example: Example
    suggested_labels: list[str]
    error_probability: float

    def to_json(self) -> dict[str, Any]:
        """Return the issue as the audit's result lists it."""
        return {
            "path": str(self.example),
            "label": ";".join(self.example.answer),
            "suggested": ";".join(self.suggested_labels),
            "doubt": self.error_probability,
        }


@dataclass(frozen=True)
class LabelCheck:
    """The outcome of checking the labels of a data set."""

    issues: list[LabelIssue]  # the most probably wrong first
    expected_error_count: float  # among all the labels that were judged, listed or not


@dataclass(frozen=True)
class _FoldHeads:
    """A head for each fold, fitted on the other folds."""

    rows: np.ndarray  # the features of every picture
    folds: np.ndarray  # the fold of every picture
    heads: list[LinearHead]
    trained_classes: list[np.ndarray]  # for each head, a mask of the classes that it has had pictures of

    def out_of_fold_logits(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield chunks of these indices with their logits, so that memory does not grow with pictures times classes."""
        for fold, head in enumerate(self.heads):
            for chunk in _chunks(indices[self.folds[indices] == fold]):
                yield chunk, head.logits(self.rows[chunk])


def check_labels(
    examples: Sequence[Example], prior: Blend, copy_sets: Sequence[Sequence[int]], rows: np.ndarray
) -> LabelCheck | None:
    """Find the labels that are probably wrong. Return None if no label can be judged.

    `rows` are the examples' features, and `prior` is the head's settings before cross-validation has tuned them.
    """
    folds = _assign_folds(examples, copy_sets)
    if folds.max() < 1:
        return None
    labels = prior.encoder
    table = FeatureTable(rows, labels.encode(examples), np.array(examples, object))
    shuffled_indices = np.random.default_rng(0).permutation(len(examples))

    is_plausible = _are_plausible(labels, table.labels)
    is_trainable = is_plausible
    for _ in range(_ROUNDS):
        heads = _fit_fold_heads(prior, table, folds, shuffled_indices[is_trainable[shuffled_indices]])
        agrees = np.ones(len(examples), bool)
        for chunk, logits in heads.out_of_fold_logits(shuffled_indices):
            agrees[chunk] = labels.task.scoring.agrees(labels.task.deciding.outputs(logits), table.labels[chunk])
        # A class that is mostly disputed is hard rather than mislabelled, so all its pictures stay.
        is_in_hard_class = _are_in_mostly_disputed_class(labels.task.training.strata(table.labels), agrees)
        is_trainable = is_plausible & (agrees | is_in_hard_class)

    can_be_judged = _have_trained_classes(labels, table.labels, heads)
    judged_indices = shuffled_indices[can_be_judged[shuffled_indices]]
    if not len(judged_indices):
        return None
    return _rank_issues(labels, table, heads, judged_indices, agrees)


def values_without_outliers(examples: Sequence[Example]) -> list[float]:
    """Return the labels that are numbers, without outliers such as typing errors, which would swamp their scale."""
    values = np.array([example.value for example in examples if example.value is not None])
    if not len(values):
        return []
    low, high = np.quantile(values, [0.1, 0.9])
    inliers = values[np.abs(values - np.median(values)) <= _OUTLIER_RANGES * (high - low)]
    return inliers.tolist() if len(set(inliers)) > 1 else values.tolist()


def _assign_folds(examples: Sequence[Example], copy_sets: Sequence[Sequence[int]]) -> np.ndarray:
    """Return each example's fold. Copies and groups share one, or a picture would confirm another's wrong label."""
    pairs = pairs_within(copy_sets) + pairs_with_equal_keys(example.group_id or example.group for example in examples)
    groups = [[examples[index] for index in members] for members in connected_components(len(examples), pairs)]
    fold_of: dict[Example, int] = {}
    for fold, fold_examples in enumerate(divide_into_folds(groups, min(_FOLDS, len(groups)), 0)):
        fold_of |= dict.fromkeys(fold_examples, fold)
    return np.array([fold_of[example] for example in examples])


def _fit_fold_heads(prior: Blend, table: FeatureTable, folds: np.ndarray, trainable_indices: np.ndarray) -> _FoldHeads:
    """Fit each fold's head on the first of `trainable_indices` that are in other folds."""
    max_pictures = max(_MAX_TRAINING_PICTURES, _TRAINING_PICTURES_PER_CLASS * len(prior.encoder.classes))
    # The head's settings are tuned once, for all the folds.
    tuning = cross_validate(prior, table[trainable_indices[: max_pictures // 2]])

    heads, trained_classes = [], []
    fold_count = folds.max() + 1
    for fold in track(range(fold_count), "Cross-validation", fold_count):
        indices = trainable_indices[folds[trainable_indices] != fold][:max_pictures]
        training_table = table[indices] if len(indices) else table[folds != fold]
        heads.append(tuning.fit(training_table))
        trained_classes.append(prior.encoder.task.training.class_frequencies(prior.targets(training_table)) > 0)
    return _FoldHeads(table.rows, folds, heads, trained_classes)


def _are_plausible(labels: LabelEncoder, encoded_labels: np.ndarray) -> np.ndarray:
    """Return a mask of the labels that may train a head. One wild number would spoil every prediction.

    The target of a number is its z-score. That of a class is 0 or 1, so a class is always plausible.
    """
    masks = []
    for chunk in _chunks(encoded_labels):
        targets = labels.task.training.targets(chunk, len(labels.classes))
        masks.append(np.abs(targets).max(1) <= _MAX_DEVIATIONS)
    return np.concatenate(masks)


def _are_in_mostly_disputed_class(class_indices: np.ndarray, agrees: np.ndarray) -> np.ndarray:
    """Return a mask of the pictures in whose class the heads agree with fewer than half of the labels."""
    agreement_counts = np.bincount(class_indices, weights=agrees)
    is_mostly_disputed = 2 * agreement_counts < np.bincount(class_indices)
    return is_mostly_disputed[class_indices]


def _have_trained_classes(labels: LabelEncoder, encoded_labels: np.ndarray, heads: _FoldHeads) -> np.ndarray:
    """Return a mask of the pictures whose head has had pictures of their classes. It cannot judge the others."""
    mask = np.ones(len(encoded_labels), bool)
    for fold, is_trained in enumerate(heads.trained_classes):
        for chunk in _chunks(np.flatnonzero(heads.folds == fold)):
            targets = labels.task.training.targets(encoded_labels[chunk], len(is_trained))
            mask[chunk] = ~targets[:, ~is_trained].any(1)
    return mask


def _rank_issues(
    labels: LabelEncoder, table: FeatureTable, heads: _FoldHeads, judged_indices: np.ndarray, agrees: np.ndarray
) -> LabelCheck:
    """Fit the noise model on a sample of the judged pictures, and list the disputed labels that it finds suspect."""
    sample = judged_indices[: _MAX_NOISE_LOGITS // len(labels.classes)]
    index_chunks, logit_chunks = zip(*heads.out_of_fold_logits(sample), strict=True)
    noise = NoiseModel.fit(labels.task, np.vstack(logit_chunks), table.labels[np.concatenate(index_chunks)])

    # The frames of a video share one label.
    frame_counts = count_frames(table.examples)
    label_shares = np.array([1 / frame_counts.get(item_of(example), 1) for example in table.examples])

    issues: dict[int, LabelIssue] = {}
    expected_error_count = 0.0
    for chunk, logits in heads.out_of_fold_logits(judged_indices):
        error_probabilities = noise.error_probabilities(logits, table.labels[chunk])
        expected_error_count += float(error_probabilities @ label_shares[chunk])
        pictures = zip(chunk.tolist(), labels.task.deciding.outputs(logits), error_probabilities.tolist(), strict=True)
        for index, probabilities, error_probability in pictures:
            if error_probability >= _MIN_LISTED_PROBABILITY and not agrees[index]:
                suggested_labels = labels.task.scoring.suggested_labels(probabilities, labels.classes)
                issues[index] = LabelIssue(table.examples[index], suggested_labels, error_probability)

    ranking = sorted(issues, key=lambda index: (-issues[index].error_probability, index))
    listed = median_frames(table.examples, table.examples[ranking])
    return LabelCheck([issues[index] for index in ranking if issues[index].example in listed], expected_error_count)


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // _CHUNK_PICTURES + 1)
