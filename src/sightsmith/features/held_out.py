"""Predictions for pictures that a model has not learnt, and the references that their novelty is measured against."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import as_references, reference_distances
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.networks.network import Network
from sightsmith.support.console import track
from sightsmith.support.parallel import batched

REFERENCE_BYTES = 32 * 2**20
_BATCH_ROWS = 1024
_STREAMED_PICTURES = 256


class References(NamedTuple):
    """The features that novelty is measured against."""

    features: np.ndarray
    groups: np.ndarray | None = None  # A number for the group of each one's picture, where that is known.


@dataclass(frozen=True)
class HeldOut:
    """What a model is calibrated on: tables of uncalibrated predictions, each of which is one batch."""

    references: np.ndarray | None  # These are for the final model. They are None if its network computes the novelty.
    # The validation pictures are shuffled, and may be a stream that can be read only once.
    validation: Iterable[PredictionTable]
    # A frozen network has learnt nothing from the training pictures, so cross-validation can predict those too.
    out_of_fold: Sequence[PredictionTable] = ()
    outliers: Sequence[Example] = ()  # The model has not learnt these, since they are far more unusual than the rest.


def choose_references(network: Network, train: FeatureTable, max_count: int) -> References:
    """Return the references from a stratified sample of a shuffled table of training features."""
    share = min(1, _reference_count(network, max_count) / len(train))
    counts = Counter(example.label for example in train.examples)
    quotas = {label: max(1, int(count * share)) for label, count in counts.items()}

    chosen = []
    for index, example in enumerate(train.examples):
        if quotas[example.label] > 0:
            quotas[example.label] -= 1
            chosen.append(index)
    # With very many classes, one picture of each can already pass the limit on bytes.
    within_limit = chosen[: _reference_count(network, len(chosen))]
    return references_of(network, train[np.array(within_limit)])


def references_of(network: Network, table: FeatureTable) -> References:
    """Return every picture of a table of features as a reference."""
    return References(as_references(table.rows, _reference_width(network)), _group_numbers(table))


def predict_features(
    table: FeatureTable, head: LinearHead, references: References | None, encoder: LabelEncoder
) -> list[PredictionTable]:
    """Return a head's uncalibrated predictions for a table of features, in batches as `HeldOut` takes them."""
    batches = []
    for start in range(0, len(table), _BATCH_ROWS):
        part = table[start : start + _BATCH_ROWS]
        logits = head.picture_logits(part, encoder.task)
        distances = _distances(part, references)
        batches.append(PredictionTable.from_logits(encoder, part.examples, logits, distances, head.weight))
    return batches


def predict_validation(extractor: Extractor, data: TrainingData, seed: int) -> HeldOut:
    """Return the predictions of the extractor's network for the validation pictures, as a stream."""
    network = extractor.network
    head = LinearHead.from_linear(network.head.linear)
    width = head.weight.shape[1]
    extractor.expect(data.reference_count + len(data.val))

    count, sample = data.train.sample(_reference_count(network, data.reference_count), seed)
    sample_rows = track(extractor.extract(sample), "Sampling the training pictures", count)
    train = FeatureTable.collect(sample_rows, count, width, data.encoder)
    references = choose_references(network, train, data.reference_count)

    def batches() -> Iterator[PredictionTable]:
        rows = track(extractor.extract(data.val.shuffled("calibration")), "Calibrating", len(data.val))
        for chunk in batched(rows, _STREAMED_PICTURES):
            table = FeatureTable.collect(chunk, len(chunk), width, data.encoder)
            yield from predict_features(table, head, references, data.encoder)

    return HeldOut(references.features, batches())


def _distances(table: FeatureTable, references: References | None) -> np.ndarray:
    """Return each picture's distance from the references, ignoring those of its own group.

    Without references, the network has computed that distance itself, as its only feature.
    """
    if references is None:
        return table.rows[:, 0]
    is_own_group = None if references.groups is None else _group_numbers(table)[:, None] == references.groups
    return reference_distances(table.rows, references.features, ignored=is_own_group)


def _group_numbers(table: FeatureTable) -> np.ndarray:
    return np.array([hash(example.group_id or (example.name, example.digest)) for example in table.examples])


def _reference_width(network: Network) -> int:
    return network.trunk.widths[network.head.taps[-1]]


def _reference_count(network: Network, wanted: int) -> int:
    """Return how many of the wanted references fit within `REFERENCE_BYTES`."""
    return min(wanted, REFERENCE_BYTES // (4 * _reference_width(network)))
