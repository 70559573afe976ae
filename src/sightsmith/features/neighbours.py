"""Which pictures are most like a given one, by their features."""

from collections.abc import Callable, Sequence

import numpy as np

from sightsmith.features.head import View
from sightsmith.model.novelty import unit

_SAMPLE = 2000  # pictures that say what is usual
_CHUNK = 4096
_USUAL_FROM = 20  # pictures; the mean of fewer counts for less, since it is partly each of them


def nearest(
    query: np.ndarray, rows_at: Callable[[slice], np.ndarray], count: int, views: Sequence[View], top: int
) -> list[tuple[int, float]]:
    """The positions of the `top` nearest among `count` rows, each with its likeness from -1 to 1.

    That is the mean over the views of the cosine, once what all the pictures share has been taken off.
    """
    if not count:
        return []
    usual = rows_at(slice(0, count, count // _SAMPLE + 1)).mean(0, np.float32) * (count / (count + _USUAL_FROM))
    views = [view for view in views if not view.standardised]  # the earlier stages match mostly colour and grain
    own, parts = (query - usual)[None], []
    for start in range(0, count, _CHUNK):
        rows = rows_at(slice(start, start + _CHUNK)) - usual
        parts.append(np.mean([unit(rows[:, v.columns]) @ unit(own[:, v.columns])[0] for v in views], 0))
    likeness = np.concatenate(parts).clip(-1, 1)
    return [(int(place), float(likeness[place])) for place in np.argsort(-likeness, kind="stable")[:top]]
