"""Predictions for pictures that a model has not learnt, and the references that their novelty is measured against."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import directions, distances
from sightsmith.networks.network import Network
from sightsmith.support.console import track
from sightsmith.support.parallel import batched

REFERENCE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class HeldOutRow:
    example: Example
    logits: np.ndarray
    distance: float  # from the references
    weight: np.ndarray | None = None  # of the last layer that gave these logits


@dataclass(frozen=True)
class HeldOut:
    references: np.ndarray | None  # that the delivered model measures novelty against; None if its feature is that
    validation: Iterable[HeldOutRow]  # shuffled; it may be a stream that can be read only once
    # A frozen network has learnt nothing from the training pictures, so cross-validation predicts those too.
    crossed: Sequence[HeldOutRow] = ()
    outliers: Sequence[Example] = ()  # that the model has not learnt, for being far stranger than the rest


def references_from(network: Network, train: FeatureTable, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The references of a stratified sample of a shuffled table, and whose each one is."""
    width, most = _reference_shape(network, most)
    counts = Counter(example.label for example in train.examples)
    quota = Counter({label: max(1, int(count * min(1, most / len(train)))) for label, count in counts.items()})
    chosen = []
    for index, example in enumerate(train.examples):
        quota[example.label] -= 1
        chosen += [index] * (quota[example.label] >= 0)
    sample = train[np.array(chosen[: REFERENCE_BYTES // (4 * width)])]
    return directions(sample.rows, width), owners_of(sample)


def held_out_rows(
    table: FeatureTable, head: LinearHead, references: np.ndarray | None, owners: np.ndarray | None
) -> list[HeldOutRow]:
    """A picture's distance ignores the references of its own group and copies."""
    rows: list[HeldOutRow] = []
    for start in range(0, len(table), 1024):
        part = table[start : start + 1024]
        ignored = None if owners is None else owners_of(part)[:, None] == owners
        apart = part.rows[:, 0] if references is None else distances(part.rows, references, ignored)
        rows += map(HeldOutRow, part.examples, head.logits(part.rows), apart.tolist(), repeat(head.weight))
    return rows


def predict_validation(extractor: Extractor, data: TrainingData, seed: int) -> HeldOut:
    """The answers of the extractor's network on the validation pictures, as a stream."""
    network, val, head = extractor.network, data.val, LinearHead.of(extractor.network.head.linear)

    def table(pairs: Iterable[tuple[Example, np.ndarray]], count: int) -> FeatureTable:
        return FeatureTable.collect(pairs, count, head.weight.shape[1], data.labels)

    extractor.expect(data.reference_pictures + len(val))
    count, sample = data.train.sample(_reference_shape(network, data.reference_pictures)[1], seed)
    familiar = table(track(extractor.rows(sample), "References", count), count)
    references, owners = references_from(network, familiar, data.reference_pictures)
    stream = track(extractor.rows(val.shuffled("calibration")), "Calibrating", len(val))
    tables = (table(chunk, len(chunk)) for chunk in batched(stream, 256))
    return HeldOut(references, (row for part in tables for row in held_out_rows(part, head, references, owners)))


def owners_of(table: FeatureTable) -> np.ndarray:
    return np.array([hash(example.group_id or (example.name, example.digest)) for example in table.examples])


def _reference_shape(network: Network, most: int) -> tuple[int, int]:
    """The width of a reference, and their greatest number."""
    width = network.trunk.widths[network.head.taps[-1]]
    return width, min(most, REFERENCE_BYTES // (4 * width))
