"""Novelty: how unlike the training pictures a picture is, which is how out-of-distribution pictures are found.

A picture's novelty is the cosine distance from its features to the fifth-nearest reference, where the references are
the features of some training pictures. A penalty is added if no class stands out among its logits.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.task import Task

NEIGHBOUR = 5
_MARGIN_TO_DISTANCE = 1.5  # Among ordinary pictures, the penalty varies this many times as much as the distance.
_MAX_PENALTY = 0.95  # A cosine distance is at most 2, so no novelty reaches 3, which stands for "no limit".
_blas_lock = threading.Lock()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run NumPy and SciPy on one thread, since their idle BLAS threads spin and so slow the network's."""
    pools = _thread_pools(has_scipy="scipy.linalg" in sys.modules)
    with _blas_lock, pools.limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools(has_scipy: bool) -> ThreadpoolController:
    """Find the thread pools. The argument is the cache's key, so that they are found anew once SciPy has its own."""
    return ThreadpoolController()


def dot_products(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the dot product of each of the rows with each of the others."""
    with one_thread():
        return rows @ others.T


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Return the rows scaled to length 1."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def as_references(features: np.ndarray, width: int) -> np.ndarray:
    """Return the last stage's features, which are the last `width` numbers of each row, scaled to length 1."""
    return unit_rows(features[:, -width:])


def reference_distances(features: np.ndarray, references: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """Return each picture's cosine distance to its fifth-nearest reference.

    `ignored` has a row for each picture, which marks the references that do not count for it.
    """
    similarities = dot_products(as_references(features, references.shape[1]), references)
    if ignored is not None:
        similarities[ignored] = -1
    rank = min(NEIGHBOUR, len(references))
    return 1 - np.partition(similarities, -rank, axis=1)[:, -rank]


def novelty(operate: Operate, task: Task, distance: Any, logits: Any, margin_penalty: tuple[float, float]) -> Any:
    """Return the distance with the penalty for a small logit margin. `fit_margin_penalty` gives the last argument."""
    weight, largest_margin = margin_penalty
    if not weight:
        return distance
    margin = task.deciding.logit_margin(operate, logits)
    shortfall = operate("Relu", operate("Sub", largest_margin, margin))
    return operate("Add", distance, operate("Mul", shortfall, weight))


def fit_margin_penalty(task: Task, distances: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """Return the weight of the logit margin in the novelty, and the largest margin, from held-out pictures.

    With two classes the weight is 0, since there a small margin shows only that the model is unsure.
    """
    margins = task.deciding.logit_margin(in_numpy, logits)
    if margins is None or not margins.std() > 1e-6:
        return 0.0, 0.0
    class_count = logits.shape[1]
    weight = _MARGIN_TO_DISTANCE * (class_count - 2) / (class_count - 1) * distances.std() / margins.std()
    return float(min(weight, _MAX_PENALTY / margins.max())), float(margins.max())
