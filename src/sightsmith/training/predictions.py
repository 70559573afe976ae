"""A candidate's held-out predictions, and the reference pictures that its novelty is measured against."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

import numpy as np

from sightsmith.classifier.novelty import directions, novelty
from sightsmith.console import track
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Example
from sightsmith.evaluation.held_out import HeldOut, HeldOutRow
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.training.context import Context

REFERENCE_BYTES = 32 * 2**20
FeatureRows = Callable[[Iterable[Example]], Iterator[tuple[Example, np.ndarray]]]


def references_from(context: Context, train: FeatureTable) -> tuple[np.ndarray, np.ndarray]:
    """The references of a stratified sample of a shuffled table, and whose each one is."""
    width, most = _reference_shape(context)
    counts = Counter(example.label for example in train.examples)
    quota = Counter({label: max(1, int(count * min(1, most / len(train)))) for label, count in counts.items()})
    chosen = []
    for index, example in enumerate(train.examples):
        quota[example.label] -= 1
        chosen += [index] * (quota[example.label] >= 0)
    sample = train[np.array(chosen[: REFERENCE_BYTES // (4 * width)])]
    return directions(sample.rows, width), owners_of(sample)


def held_out_rows(
    table: FeatureTable, head: LinearHead, references: np.ndarray, owners: np.ndarray | None
) -> list[HeldOutRow]:
    """A picture's novelty ignores the references of its own group and copies."""
    rows: list[HeldOutRow] = []
    for start in range(0, len(table), 1024):
        part = table[start : start + 1024]
        novelties = novelty(part.rows, references, None if owners is None else owners_of(part)[:, None] == owners)
        rows += map(HeldOutRow, part.examples, head.logits(part.rows), novelties.tolist(), repeat(head.weight))
    return rows


def measure_references(context: Context, rows: FeatureRows) -> tuple[np.ndarray, np.ndarray]:
    """The same as `references_from`, for a network whose features are not at hand."""
    count, sample = context.data.train.sample(_reference_shape(context)[1], context.plan.config.seed)
    return references_from(context, _table(context, track(rows(sample), "References", count), count))


def predict_validation(context: Context, rows: FeatureRows) -> HeldOut:
    """The network's answers on the validation pictures, as a stream."""
    (references, owners), val = measure_references(context, rows), context.data.val
    head, stream = (
        LinearHead.of(context.network.head.linear),
        track(rows(val.shuffled("calibration")), "Calibrating", len(val)),
    )
    tables = (_table(context, chunk, len(chunk)) for chunk in batched(stream, 256))
    return HeldOut(references, (row for table in tables for row in held_out_rows(table, head, references, owners)))


def _table(context: Context, pairs: Iterable[tuple[Example, np.ndarray]], count: int) -> FeatureTable:
    return FeatureTable.collect(pairs, count, context.network.head.linear.in_features, context.data.labels)


def owners_of(table: FeatureTable) -> np.ndarray:
    return np.array([hash(example.unit or (example.name, example.digest)) for example in table.examples])


def _reference_shape(context: Context) -> tuple[int, int]:
    """The width of a reference, and their greatest number."""
    width = context.network.trunk.widths[context.network.head.taps[-1]]
    return width, min(context.data.reference_pictures, REFERENCE_BYTES // (4 * width))
