"""Choosing a few items to stand for many."""

import numpy as np


def evenly_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most this many indices of a sequence, evenly spaced from its first item to its last."""
    return np.linspace(0, length - 1, min(max_count, length)).round().astype(int)
