"""How unlike the training pictures a picture is: the cosine distance to the fifth-nearest reference picture."""

import threading
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

NEIGHBOUR = 5
_pools, _limiting = cache(ThreadpoolController), threading.Lock()


def products(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each row with each other. On one thread, because idle BLAS threads spin and so slow the network's."""
    with _limiting, _pools().limit(limits=1, user_api="blas"):
        return rows @ others.T


def directions(features: np.ndarray, width: int) -> np.ndarray:
    """The features of the last tap, which are the last `width` numbers of each row, scaled to length 1."""
    last = features[:, -width:]
    return last / np.linalg.norm(last, axis=1, keepdims=True).clip(1e-12)


def novelty(features: np.ndarray, references: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """`ignored` marks, for each picture, the references that do not count for it."""
    likeness, rank = products(directions(features, references.shape[1]), references), min(NEIGHBOUR, len(references))
    if ignored is not None:
        likeness[ignored] = -1
    return 1 - np.partition(likeness, -rank, axis=1)[:, -rank]
