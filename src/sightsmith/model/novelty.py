"""How unlike the training pictures a picture is.

That is its cosine distance to the fifth-nearest reference picture, and more if no class stands out among its logits.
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
_LEAD_SPREAD = 1.5  # among ordinary pictures, as a multiple of that of the distances
_limiting = threading.Lock()


@contextmanager
def one_thread() -> Iterator[None]:
    """For NumPy and SciPy, whose idle BLAS threads spin and so slow the network's."""
    with _limiting, _pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@cache
def _pools(_: bool) -> ThreadpoolController:
    """Found anew once SciPy has loaded its own BLAS."""
    return ThreadpoolController()


def products(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each row with each other."""
    with one_thread():
        return rows @ others.T


def directions(features: np.ndarray, width: int) -> np.ndarray:
    """The features of the last tap, which are the last `width` numbers of each row, scaled to length 1."""
    return unit(features[:, -width:])


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def distances(features: np.ndarray, references: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """`ignored` marks, for each picture, the references that do not count for it."""
    likeness, rank = products(directions(features, references.shape[1]), references), min(NEIGHBOUR, len(references))
    if ignored is not None:
        likeness[ignored] = -1
    return 1 - np.partition(likeness, -rank, axis=1)[:, -rank]


def novelty(operate: Operate, task: Task, distance: Any, logits: Any, lead: tuple[float, float]) -> Any:
    """`lead` is as `fit_lead` gives it."""
    weight, greatest = lead
    if not weight:
        return distance
    shortfall = operate("Relu", operate("Sub", greatest, task.lead(operate, logits)))
    return operate("Add", distance, operate("Mul", shortfall, weight))


def fit_lead(task: Task, distance: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """From held-out pictures: the weight of the lead, and its greatest. Between two classes it only shows doubt."""
    leads, classes = task.lead(in_numpy, logits), logits.shape[1]
    if leads is None or not leads.std() > 1e-6:
        return 0.0, 0.0
    weight = _LEAD_SPREAD * (classes - 2) / (classes - 1) * distance.std() / leads.std()
    return float(min(weight, 0.95 / leads.max())), float(leads.max())  # so that no novelty reaches 3
