"""Labels that a classifier disputes when it is fitted on the other pictures only, and how likely each is to be wrong.

The model is that a share of all labels has been replaced at random. That share and a scale for the held-out logits
are fitted together by maximum likelihood, and Bayes' rule then gives each label's doubt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import equal_pairs, families, pairs_within
from sightsmith.datasets.splitting import dealt
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead, View, views_of
from sightsmith.features.table import FeatureTable
from sightsmith.support.console import track
from sightsmith.support.parallel import batched
from sightsmith.tasks.task import Likelihoods, Task

FOLDS = 10
LEAST_DOUBT = 0.1  # from which a label is listed
_NOISE_LOGITS = 2_000_000  # that the noise is fitted on
TAUGHT_PICTURES = 5000  # for each fold's head, or ten to a class if that is more
_WILD = 3  # times the range of the middle four fifths of the numbers, from their median
_MOST_DEVIATIONS = 8  # of a number from the mean of the usual ones
FEATURE_BYTES = 2**29  # beyond this, features are projected to fewer numbers


@dataclass(frozen=True)
class Suspect:
    example: Example
    suggested: list[str]
    doubt: float  # the probability that the label is wrong

    def to_json(self) -> dict[str, Any]:
        label, suggested = ";".join(self.example.answer), ";".join(self.suggested)
        return {"path": str(self.example), "label": label, "suggested": suggested, "doubt": self.doubt}


def suspects(
    examples: Sequence[Example], prior: Blend, copied: Sequence[Sequence[int]], rows: np.ndarray
) -> tuple[list[Suspect], float | None]:
    """The most suspect first, and the expected number of wrong labels among all.

    A second round of heads is fitted without the labels that the first disputed.
    """
    folds, labels, task = _folds(examples, copied), prior.labels, prior.labels.task
    if folds.max() < 1:
        return [], None
    features = FeatureTable(rows, labels.encode(examples), np.array(examples, object))
    shuffled = np.random.default_rng(0).permutation(len(examples))
    most = max(TAUGHT_PICTURES, 10 * len(labels.classes))
    plausible = np.concatenate([_are_plausible(task, part, len(labels.classes)) for part in _parts(features.labels)])
    teaching, agreed = plausible, np.ones(len(examples), bool)
    heads, taught = list[LinearHead](), list[np.ndarray]()

    def held_out(judged: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions and logits, a few at a time, so that memory does not grow with pictures times classes."""
        for fold, head in enumerate(heads):
            own = judged[folds[judged] == fold]
            yield from ((part, head.logits(rows[part])) for part in _parts(own))

    for _ in range(2):
        sample = features[shuffled[teaching[shuffled]][:most]]
        chosen, heads, taught = cross_validate(prior, sample[: most // 2]), [], []
        for fold in track(range(folds.max() + 1), "Cross-validation", folds.max() + 1):
            teachers = shuffled[(teaching & (folds != fold))[shuffled]][:most]
            table = features[teachers if len(teachers) else folds != fold]
            heads.append(chosen.fit(table))
            taught.append(task.frequencies(prior.targets(table)) > 0)
        for part, logits in held_out(shuffled):
            agreed[part] = task.agrees(task.probabilities(logits), features.labels[part])
        teaching = plausible & (agreed | _in_disputed_classes(task.strata(features.labels), agreed))

    # A head cannot judge the label of a class that it has had no picture of.
    can_judge = np.ones(len(examples), bool)
    for fold, classes in enumerate(taught):
        for part in _parts(np.flatnonzero(folds == fold)):
            can_judge[part] = ~task.targets(features.labels[part], len(classes))[:, ~classes].any(1)
    judged = shuffled[can_judge[shuffled]]
    if not len(judged):
        return [], None
    parts, logit_parts = zip(*held_out(judged[: _NOISE_LOGITS // len(labels.classes)]), strict=True)
    noise = Noise.fit(task, np.vstack(logit_parts), features.labels[np.concatenate(parts)])
    found, expected = {}, 0.0
    for part, logits in held_out(judged):
        doubts = noise.doubt(logits, features.labels[part])
        expected += float(doubts.sum())
        for index, chances, doubt in zip(part.tolist(), task.probabilities(logits), doubts.tolist(), strict=True):
            if doubt >= LEAST_DOUBT and not agreed[index]:
                found[-doubt, index] = Suspect(examples[index], task.suggestion(chances, labels.classes), doubt)
    return [found[key] for key in sorted(found)], expected


def usual_values(examples: Sequence[Example]) -> list[float]:
    """Return the examples' numbers without the wild ones, such as typing errors, which would swamp their scale."""
    values = np.array([example.value for example in examples if example.value is not None])
    if not len(values):
        return []
    low, high = np.quantile(values, [0.1, 0.9])
    usual = values[np.abs(values - np.median(values)) <= _WILD * (high - low)]
    return usual.tolist() if len(set(usual)) > 1 else values.tolist()


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // 1024 + 1)


def _are_plausible(task: Task, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Tell which labels may teach a head. One wild number would spoil every answer."""
    return np.abs(task.targets(labels, class_count)).max(1) <= _MOST_DEVIATIONS


def _in_disputed_classes(strata: np.ndarray, agreed: np.ndarray) -> np.ndarray:
    """Tell which pictures are of a class that is mostly disputed. Such a class is hard, rather than mislabelled."""
    return (2 * np.bincount(strata, agreed) < np.bincount(strata))[strata]


def _folds(examples: Sequence[Example], copied: Sequence[Sequence[int]]) -> np.ndarray:
    """Copies and groups share a fold, or one picture would confirm another's wrong label."""
    pairs = pairs_within(copied) + equal_pairs(example.group_id or example.group for example in examples)
    joined = families(len(examples), pairs)
    units = [[examples[index] for index in family] for family in joined]
    fold_of = {e: fold for fold, part in enumerate(dealt(units, min(FOLDS, len(units)), 0)) for e in part}
    return np.array([fold_of[example] for example in examples])


def feature_rows(examples: Sequence[Example], extractor: Extractor) -> tuple[np.ndarray, tuple[View, ...]]:
    """With their views. Where they would pass the memory bound, a random projection stands for each view."""
    extractor.expect(len(examples))
    views, width = views_of(extractor.network), extractor.network.head.linear.in_features
    each, projections, done = max(128, FEATURE_BYTES // (4 * len(examples) * len(views))), list[np.ndarray](), 0
    rows = np.empty((len(examples), min(width, each * len(views))), np.float32)
    for chunk in batched(track(extractor.rows(examples), "Features", len(examples)), 1024):
        block = np.stack([row for _, row in chunk])
        if rows.shape[1] < width:
            parts = [block[:, view.columns] for view in views]
            projections = projections or [_projection(*pair, each) for pair in zip(parts, views, strict=True)]
            block = np.hstack([part @ own for part, own in zip(parts, projections, strict=True)])
        rows[done : done + len(block)] = block
        done += len(block)
    narrowed = (View(view.name, slice(n * each, (n + 1) * each), view.prior) for n, view in enumerate(views))
    return rows, tuple(narrowed) if projections else views


def _projection(sample: np.ndarray, view: View, width: int) -> np.ndarray:
    scale = np.maximum(sample.std(0), sample.std(0).mean() * 0.1 + 1e-12)[:, None] if view.standardised else 1
    return np.random.default_rng(0).standard_normal((sample.shape[1], width), np.float32) / scale


@dataclass(frozen=True)
class Noise:
    likelihoods: Likelihoods
    scale: float
    share: float

    @classmethod
    def fit(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> "Noise":
        from scipy.optimize import minimize

        likelihoods = task.label_likelihoods(logits, labels)

        def loss(logs: np.ndarray) -> float:
            right, wrong = cls(likelihoods, *np.exp(logs))._chances(logits, labels)
            # As if one more label were wrong, and with a wide prior on the scale, so that neither runs to its bound.
            return float(-np.log(right + wrong).sum() - logs[1] + logs[0] ** 2)

        start = np.log([task.best_scale(logits, labels, (-3.9, 2.9)), 0.02])
        found = minimize(loss, start, method="Nelder-Mead", bounds=[(-4, 3), (-12, -1)], tol=1e-2)
        return cls(likelihoods, *np.exp(found.x).tolist())

    def doubt(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each picture, the probability that its label is wrong."""
        right, wrong = self._chances(logits, labels)
        return 1 - (right / (right + wrong)).prod(1)

    def _chances(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of getting each label by its being right, and by a mistake."""
        if_right, if_wrong = self.likelihoods(logits, labels, self.scale)
        return (1 - self.share) * if_right, self.share * if_wrong + 1e-300
