"""Active learning: choosing which pictures are worth labelling next.

A batch has three parts. Random pictures give a fair score, which pictures chosen for being hard cannot. Varied pictures
cover the regions of the feature space that have no label yet, and so bring up new classes. The rest are those that the
head is least sure of, by the margin between its two best logits. Until there are enough labels to trust a head, varied
pictures take that last part too.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.datasets.class_list import ClassList
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import FeatureSet, LinearHead
from sightsmith.features.stacking import Stacking
from sightsmith.features.table import FeatureTable
from sightsmith.features.text import zero_shot_weight
from sightsmith.features.words_head import WordsBlend

BATCH_SIZE = 24
RANDOM_SHARE = 1 / 6  # of a batch
_MEASURING_SHARE = 1 / 2  # With words, this share of the first two batches is random, so that they are soon measured.
_MEASURING_PICTURES = 2 * BATCH_SIZE
_VARIETY_SHARE = 1 / 6  # of a batch, once the head is trusted
_SUGGESTED_CLASSES = 3
_TOPK_FROM_CLASSES = 8  # With fewer classes than this, the logits are simply sorted.

# The head is trusted once there are this many labels, both in all and on average for each class.
_MIN_LABELS = 20
_MIN_LABELS_PER_CLASS = 2

# These bound the time that choosing a batch takes.
MAX_TRAINING_LABELS = 2000  # labelled pictures that the head is fitted on
MAX_CANDIDATES = 4000  # unlabelled pictures that a batch is chosen from
_MAX_VARIETY_CANDIDATES = 1500  # candidates that are all compared with each other
_MAX_TUNING_PICTURES = 600  # labelled pictures that the head's settings are cross-validated on
_RETUNING_GROWTH = 1.5  # The settings are tuned again once the number of labels has grown by this factor.
_SAMPLE_PICTURES = 500  # pictures from which a mean, a deviation or a usual distance is estimated
_EMBEDDING_WIDTH = 384  # columns that the features are projected to before pictures are compared

_USUAL_DISTANCE_QUANTILE = 0.75
_MAX_COSINE_DISTANCE = 2.0
_REDUNDANT_SIMILARITY = 0.8  # An uncertain picture is passed over if its cosine with a chosen one is above this.
_REDUNDANCY_SEARCH_FACTOR = 10  # At most this many uncertain pictures are looked at for each one that is wanted.

# Why a picture was chosen, as the page is told. An "unlike" picture is a varied one that is unusually far from every
# labelled picture, and "doubt" says that the head is unsure of it.
ChoiceReason = Literal["random", "variety", "unlike", "doubt"]


@dataclass(frozen=True)
class ChosenPicture:
    """One picture of a batch."""

    position: int  # its row among the candidates
    reason: ChoiceReason
    suggested_classes: list[str]  # the likeliest first; without words, empty until two classes have labels


class ReviewHeads:
    """Fits the same linear head as `train`, again and again as labels come in.

    Tuning the head's settings by cross-validation is the slow part, so it is repeated only when the classes have
    changed or the labels have grown by half.

    With `listed_classes`, which returns the present classes of `--classes`, the names count as in `train --words`.
    """

    def __init__(
        self, feature_sets: tuple[FeatureSet, ...], listed_classes: Callable[[], ClassList] | None = None
    ) -> None:
        self.feature_sets = feature_sets
        self.listed_classes = listed_classes
        self._words_lock = threading.Lock()  # Requests that come together load the text network once.
        self._zero_shot: tuple[ClassList, np.ndarray] = (), np.empty(0)  # the latest classes, and their matrix
        # The tuned settings, and the number of labels when they were tuned. Threads share them, so they are one value.
        self._tuning: tuple[Stacking, int] = Blend(LabelEncoder([]), feature_sets), 0

    def classes_for(self, labels: Iterable[str]) -> list[str]:
        """Return the classes that a head chooses among: those of these labels, and any that are listed."""
        listed = self.listed_classes() if self.listed_classes else ()
        return sorted({*labels, *dict(listed)})

    def zero_shot_logits(self, rows: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Return the logits that the classes' names alone give these features."""
        weight = self.zero_shot_weight(classes)
        return rows[:, : weight.shape[1]] @ weight.T

    def zero_shot_weight(self, classes: Sequence[str]) -> np.ndarray:
        """Return the zero-shot matrix for these classes. One that is not listed has only its name."""
        assert self.listed_classes
        descriptions = dict(self.listed_classes())
        described = tuple((name, descriptions.get(name, "")) for name in classes)
        with self._words_lock:
            if self._zero_shot[0] != described:
                self._zero_shot = described, zero_shot_weight(described)
            return self._zero_shot[1]

    def suggest(
        self, labelled_rows: np.ndarray, labels: Sequence[str], group_ids: Sequence[str], rows: np.ndarray
    ) -> tuple[list[str], np.ndarray]:
        """Return the classes, and the logits for `rows`. Those have no columns unless there are two classes."""
        classes = self.classes_for(labels)
        if len(classes) < 2:
            return classes, np.zeros((len(rows), 0))
        if not labels:
            return classes, self.zero_shot_logits(rows, classes)
        return classes, self.fit(labelled_rows, labels, group_ids, classes).logits(rows)

    def fit(
        self, rows: np.ndarray, row_labels: Sequence[str], group_ids: Sequence[str], classes: Sequence[str]
    ) -> LinearHead:
        """Return a head for these classes, given the features, the label and the group of each labelled picture."""
        examples = [
            Example(name=str(index), label=label, source="", group_id=group_id)
            for index, (label, group_id) in enumerate(zip(row_labels, group_ids, strict=True))
        ]
        labels = LabelEncoder(classes)
        table = FeatureTable(rows, labels.encode(examples), np.array(examples, object))

        blend, tuned_label_count = self._tuning
        if blend.encoder.classes != labels.classes or len(table) > _RETUNING_GROWTH * tuned_label_count:
            stride = len(table) // _MAX_TUNING_PICTURES + 1
            blend = cross_validate(self._prior(labels), table[::stride]).blend
            self._tuning = blend, len(table)
        return blend.fit(table)

    def _prior(self, labels: LabelEncoder) -> Blend:
        if self.listed_classes is None:
            return Blend(labels, self.feature_sets)
        return WordsBlend(labels, self.feature_sets, zero_shot=self.zero_shot_weight(labels.classes))


def random_draw_count(offered_count: int, uses_words: bool) -> int:
    """Return how many of a review's first `offered_count` pictures are to be random."""
    measuring_count = min(offered_count, _MEASURING_PICTURES) if uses_words else 0
    return round(_MEASURING_SHARE * measuring_count + RANDOM_SHARE * (offered_count - measuring_count))


def choose_batch(
    head_fitter: ReviewHeads,
    labelled_rows: np.ndarray,
    labels: Sequence[str],
    group_ids: Sequence[str],
    candidate_rows: np.ndarray,
    count: int,
    random_count: int,
) -> list[ChosenPicture]:
    """Choose `count` of the candidates to label next, given the features, labels and groups of the labelled pictures.

    The candidates must be in random order, since the first `random_count` of them are the batch's random part.
    """
    count = min(count, len(candidate_rows))
    classes, logits = head_fitter.suggest(labelled_rows, labels, group_ids, candidate_rows)
    best_classes = likeliest_classes(logits)
    labelled_classes = len(set(labels))
    is_head_trusted = labelled_classes > 1 and len(labels) >= max(_MIN_LABELS, _MIN_LABELS_PER_CLASS * labelled_classes)

    reasons: dict[int, ChoiceReason] = dict.fromkeys(range(min(random_count, count)), "random")

    variety_count = count - len(reasons)
    if is_head_trusted:
        variety_count = min(variety_count, round(_VARIETY_SHARE * count))
    candidates, labelled = _embed(candidate_rows, labelled_rows)
    usual_distance = _usual_neighbour_distance(labelled)
    variety_candidates = candidates[: max(_MAX_VARIETY_CANDIDATES, count)]
    for position in _pick_varied(variety_candidates, labelled, list(reasons), variety_count):
        is_unlike = is_head_trusted and _distance_to_nearest(candidates[position], labelled) > usual_distance
        reasons[position] = "unlike" if is_unlike else "variety"

    if is_head_trusted:
        best_logits, second_logits = np.take_along_axis(logits, best_classes[:, :2], 1).T
        by_margin = np.argsort(best_logits - second_logits).tolist()
        remaining = [position for position in by_margin if position not in reasons]
        reasons |= dict.fromkeys(_pick_without_redundancy(candidates, remaining, count - len(reasons)), "doubt")

    return [
        ChosenPicture(position, reason, [classes[index] for index in best_classes[position]])
        for position, reason in reasons.items()
    ]


def likeliest_classes(logits: np.ndarray) -> np.ndarray:
    """Return the indices of each picture's likeliest classes, the best first."""
    if logits.shape[1] < _TOPK_FROM_CLASSES:
        return np.argsort(-logits, 1)[:, :_SUGGESTED_CLASSES]
    return torch.from_numpy(logits).topk(_SUGGESTED_CLASSES).indices.numpy()


def _embed(candidate_rows: np.ndarray, labelled_rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return both sets of features standardised, randomly projected and of length 1, so that a product is a cosine."""
    candidates = torch.from_numpy(candidate_rows)
    labelled = torch.from_numpy(labelled_rows)
    sample = torch.cat([candidates[:_SAMPLE_PICTURES], labelled[:_SAMPLE_PICTURES]])
    deviations, means = torch.std_mean(sample, 0, correction=0)
    # The floor keeps a column that is almost constant from being magnified.
    floor = 0.1 * float(deviations.mean()) + 1e-12

    projection = torch.randn(len(means), _EMBEDDING_WIDTH, generator=torch.Generator().manual_seed(0))
    projection /= deviations.clamp(min=floor)[:, None]
    centre = means @ projection
    return F.normalize(candidates @ projection - centre), F.normalize(labelled @ projection - centre)


def _distance_to_nearest(embedding: Tensor, others: Tensor) -> float:
    return 1 - float((others @ embedding).max())


def _usual_neighbour_distance(labelled: Tensor) -> float:
    """Return a cosine distance within which most labelled pictures have another labelled picture."""
    if len(labelled) < 2:
        return _MAX_COSINE_DISTANCE
    similarities = labelled[:_SAMPLE_PICTURES] @ labelled.T
    similarities.fill_diagonal_(-1)  # A picture is not its own neighbour.
    nearest_distances = 1 - similarities.amax(1)
    return float(nearest_distances.quantile(_USUAL_DISTANCE_QUANTILE))


def _pick_varied(candidates: Tensor, labelled: Tensor, already_chosen: list[int], count: int) -> list[int]:
    """Return `count` candidates, each the one that brings the other candidates nearest to a labelled or chosen picture.

    This is greedy facility location. It finds a whole class without a label early, and passes over a lone outlier.
    """
    similarities = candidates @ candidates.T
    # A candidate's coverage is its similarity to the nearest labelled or chosen picture, and at least 0.
    zeros = candidates.new_zeros(len(candidates), 1)
    coverage = torch.cat([candidates @ labelled.T, similarities[:, already_chosen], zeros], 1).amax(1)

    picks: list[int] = []
    for _ in range(count):
        gains = (similarities - coverage).clamp_(min=0).sum(1)
        gains[already_chosen + picks] = -1
        best = int(gains.argmax())
        picks.append(best)
        coverage = torch.maximum(coverage, similarities[best])
    return picks


def _pick_without_redundancy(candidates: Tensor, ranking: list[int], count: int) -> list[int]:
    """Return the first `count` of a ranking, passing over any that is much like an earlier pick.

    If that leaves too few, the best of the others fill the batch.
    """
    picks: list[int] = []
    for position in ranking[: _REDUNDANCY_SEARCH_FACTOR * count]:
        if len(picks) == count:
            break
        is_redundant = (candidates[picks] @ candidates[position] > _REDUNDANT_SIMILARITY).any()
        if not is_redundant:
            picks.append(position)
    others = [position for position in ranking if position not in picks]
    return (picks + others)[:count]
