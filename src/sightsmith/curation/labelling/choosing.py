"""Which pictures are worth labelling next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import Labels
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import LinearHead, View
from sightsmith.features.table import FeatureTable

BATCH = 24
RANDOM_SHARE = 1 / 6  # of a batch; these give a fair score, which pictures chosen for being hard cannot
VARIETY_SHARE = 1 / 6  # once there are enough labels to doubt with
MOST_TAUGHT, MOST_CANDIDATES = 2000, 4000
_COMPARED = 1500  # pictures among which variety is judged
_FIRST_LABELS = 20  # or two to a class; until then, the choice is by variety
_CHOOSING = 600  # labelled pictures that the blend is chosen on
_WIDTH = 384

Reason = Literal["random", "variety", "unlike", "doubt"]


@dataclass(frozen=True)
class Choice:
    position: int  # among the candidates
    reason: Reason
    suggested: list[str]  # the likeliest classes; none until two classes have labels


class Heads:
    """Fits `train`'s head again and again. Its blend is chosen anew only once the labels have changed much."""

    def __init__(self, views: tuple[View, ...]) -> None:
        self.views, self._chosen = views, (0, Blend(Labels([]), views))

    def fit(self, rows: np.ndarray, names: Sequence[str], units: Sequence[str], classes: Sequence[str]) -> LinearHead:
        examples = [
            Example(str(index), name, "", group_id=unit)
            for index, (name, unit) in enumerate(zip(names, units, strict=True))
        ]
        labels, (count, blend) = Labels(classes), self._chosen
        table = FeatureTable(rows, labels.encode(examples), np.array(examples, object))
        if blend.labels.classes != labels.classes or len(table) > 1.5 * count:
            blend = cross_validate(Blend(labels, self.views), table[:: len(table) // _CHOOSING + 1]).blend
            self._chosen = len(table), blend
        return blend.fit(table)


def choose(
    heads: Heads,
    known: np.ndarray,
    names: Sequence[str],
    units: Sequence[str],
    candidates: np.ndarray,
    count: int,
    drawn: int,
) -> list[Choice]:
    """`known` are the features of the pictures labelled `names`. The first `drawn` candidates are taken as they are."""
    classes, count = sorted(set(names)), min(count, len(candidates))
    head = heads.fit(known, names, units, classes) if len(classes) > 1 else None
    scores = head.logits(candidates) if head else np.zeros((len(candidates), 0))
    ranked = np.argsort(-scores, 1)[:, :3] if len(classes) < 8 else torch.from_numpy(scores).topk(3).indices.numpy()
    chosen: dict[int, Reason] = dict.fromkeys(range(min(drawn, count)), "random")
    doubts = len(classes) > 1 and len(names) >= max(_FIRST_LABELS, 2 * len(classes))
    varied = min(count - len(chosen), round(VARIETY_SHARE * count) if doubts else count)
    points, labelled = _directions(candidates, known)
    usual = _usual_distance(labelled)
    for position in _covering(points[: max(_COMPARED, count)], labelled, list(chosen), varied):
        unlike = doubts and 1 - float((labelled @ points[position]).max()) > usual
        chosen[position] = "unlike" if unlike else "variety"
    if doubts:
        best, second = np.take_along_axis(scores, ranked[:, :2], 1).T
        order = [position for position in np.argsort(best - second).tolist() if position not in chosen]
        chosen |= dict.fromkeys(_spread(points, order, count - len(chosen)), "doubt")
    return [Choice(position, reason, [classes[n] for n in ranked[position]]) for position, reason in chosen.items()]


def _directions(candidates: np.ndarray, known: np.ndarray) -> list[Tensor]:
    """Standardised, projected and scaled to length 1."""
    parts = [torch.from_numpy(rows) for rows in (candidates, known)]
    deviation, mean = torch.std_mean(torch.cat([part[:500] for part in parts]), 0, correction=0)
    projection = torch.randn(len(mean), _WIDTH, generator=torch.Generator().manual_seed(0))
    projection /= deviation.clamp(min=0.1 * float(deviation.mean()) + 1e-12)[:, None]
    return [F.normalize(part @ projection - mean @ projection) for part in parts]


def _usual_distance(labelled: Tensor) -> float:
    """Most labelled pictures have another nearer than this."""
    if len(labelled) < 2:
        return 2.0
    return float((1 - (labelled[:500] @ labelled.T).fill_diagonal_(-1).amax(1)).quantile(0.75))


def _covering(points: Tensor, labelled: Tensor, taken: list[int], count: int) -> list[int]:
    """Each next picture is the one that brings the most others nearer to a labelled one.

    So a whole class without a label is found early, and a lone odd picture is not.
    """
    likeness, chosen = points @ points.T, list[int]()
    covered = torch.cat([points @ labelled.T, likeness[:, taken], points.new_zeros(len(points), 1)], 1).amax(1)
    for _ in range(count):
        gains = (likeness - covered).clamp_(min=0).sum(1)
        gains[taken + chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, likeness[chosen[-1]])
    return chosen


def _spread(points: Tensor, order: list[int], count: int) -> list[int]:
    """The first in `order`, passing over any that is much like one already taken."""
    chosen: list[int] = []
    for position in order[: 10 * count]:
        if len(chosen) < count and not (points[chosen] @ points[position] > 0.8).any():
            chosen.append(position)
    return list(dict.fromkeys(chosen + order))[:count]
