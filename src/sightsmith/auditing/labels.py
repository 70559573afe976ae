"""Labels that a classifier disputes when it is fitted on the other pictures only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.console import track
from sightsmith.data.copies import equal_pairs, families
from sightsmith.data.labels import Labels
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Example
from sightsmith.data.splitting import dealt
from sightsmith.features.cross_validation import cross_validate, usual_fitter
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable

FOLDS = 10
TAUGHT_PICTURES = 5000  # for each fold's head, or ten to a class if that is more
FEATURE_BYTES = 2**29  # beyond this, features are projected to fewer numbers


@dataclass(frozen=True)
class Suspect:
    example: Example
    suggested: list[str]
    doubt: float  # the probability that the label is wrong

    def to_json(self) -> dict[str, Any]:
        label, suggested = ";".join(self.example.all_labels), ";".join(self.suggested)
        return {"path": str(self.example), "label": label, "suggested": suggested, "doubt": self.doubt}


def suspects(
    examples: Sequence[Example], labels: Labels, copied: Sequence[Sequence[int]], rows: np.ndarray
) -> list[Suspect]:
    """The most suspect first. A second round is fitted without the labels that the first disputed."""
    folds = _folds(examples, copied)
    if folds.max() < 1:
        return []
    features = FeatureTable(rows, labels.encode(examples), np.array(examples, object))
    shuffled = np.random.default_rng(0).permutation(len(examples))
    most = max(TAUGHT_PICTURES, 10 * len(labels.classes))
    trusted, disputed = np.ones(len(examples), bool), dict[int, Suspect]()
    for _ in range(2):
        sample = features[shuffled[trusted[shuffled]][:most]]
        chosen, disputed = cross_validate(usual_fitter(labels, sample), sample), {}
        for fold in track(range(folds.max() + 1), "Cross-validation", folds.max() + 1):
            teachers = shuffled[(trusted & (folds != fold))[shuffled]][:most]
            head = chosen.fit(features[teachers if len(teachers) else folds != fold])
            disputed |= _disputed(head, features, np.flatnonzero(folds == fold), labels)
        trusted = ~np.isin(np.arange(len(examples)), list(disputed))
        if not trusted.any():
            break
    return sorted((disputed[index] for index in sorted(disputed)), key=lambda suspect: -suspect.doubt)


def _disputed(head: LinearHead, features: FeatureTable, judged: np.ndarray, labels: Labels) -> dict[int, Suspect]:
    """A few pictures at a time, so that memory does not grow with pictures times classes."""
    found = {}
    for part in np.array_split(judged, len(judged) // 1024 + 1):
        chances = labels.task.probabilities(head.logits(features.rows[part]))
        for index, row, doubt, agreed in zip(
            part, chances, *labels.task.doubt(chances, features.labels[part]), strict=True
        ):
            if not agreed:
                suggested = [labels.classes[number] for number in sorted(labels.task.predicted(row, None))]
                found[int(index)] = Suspect(features.examples[index], suggested, float(doubt))
    return found


def _folds(examples: Sequence[Example], copied: Sequence[Sequence[int]]) -> np.ndarray:
    """Copies and groups share a fold, or one picture would confirm another's wrong label."""
    pairs = [(family[0], index) for family in copied for index in family]
    joined = families(len(examples), pairs + equal_pairs(example.group for example in examples))
    units = [[examples[index] for index in family] for family in joined]
    fold_of = {e: fold for fold, part in enumerate(dealt(units, min(FOLDS, len(units)), 0)) for e in part}
    return np.array([fold_of[example] for example in examples])


def feature_rows(examples: Sequence[Example], extractor: Extractor) -> np.ndarray:
    """Where they would pass the memory bound, a random projection stands for the features."""
    extractor.expect(len(examples))
    rows, projection, done = np.empty((0, 0), np.float32), None, 0
    for chunk in batched(track(extractor.rows(examples), "Features", len(examples)), 1024):
        block = np.stack([row for _, row in chunk])
        if not done:
            width = min(block.shape[1], max(128, FEATURE_BYTES // (4 * len(examples))))
            rows = np.empty((len(examples), width), np.float32)
            if width < block.shape[1]:
                scale = np.maximum(block.std(0), block.std(0).mean() * 0.1 + 1e-12)[:, None]
                projection = np.random.default_rng(0).standard_normal((block.shape[1], width), np.float32) / scale
        rows[done : done + len(block)] = block if projection is None else block @ projection
        done += len(block)
    # Scale rows to length 1, so that strong activations do not make a prediction surer. In place, to save memory.
    rows -= rows.mean(0)
    deviation = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    rows /= np.maximum(deviation, 0.01 * deviation.mean() + 1e-12)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-12
    return rows
