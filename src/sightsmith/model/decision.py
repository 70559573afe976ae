"""The one rule from a model's numbers to what it says. It runs in NumPy, and is written into an exported file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.model.prediction import Row
from sightsmith.tasks.operators import Operate, in_numpy

Decision = dict[str, Any]  # by the name of an output: an array with a row for each picture, or a node of a graph


def marks(operate: Operate, confidence: Any, novelty: Any, strange: float | None, unsure: float | None) -> Decision:
    """`unknown` above the novelty `strange`, and `needs_review` there or below the confidence `unsure`.

    A mark whose limit is None is left out.
    """
    found = {} if novelty is None or strange is None else {"unknown": operate("Greater", novelty, strange)}
    if unsure is not None:
        doubted = operate("Not", operate("GreaterOrEqual", confidence, unsure))  # so that NaN is doubted
        found["needs_review"] = operate("Or", doubted, found.get("unknown", False))
    return found


def is_watched(operate: Operate, probabilities: Any, given: Any, watch: Sequence[float]) -> Any:
    """Whether some class that was not given is as likely as its limit in `watch`. None is the likeliest class."""
    if given is None:
        given = operate("GreaterOrEqual", probabilities, operate("ReduceMax", probabilities, [1], keepdims=1))
    excess = operate("Where", given, -1.0, operate("Sub", probabilities, np.array(watch, np.float32)))
    return operate("GreaterOrEqual", operate("ReduceMax", excess, [1], keepdims=0), 0.0)


def marks_of(rows: Sequence[Row], strange: float | None, unsure: float | None = None) -> Decision:
    """The same for a table of predictions."""
    confidence, novelty = (np.array([row[key] for row in rows], float) for key in ("probability", "novelty"))
    return {"unknown": np.zeros(len(rows), bool)} | marks(in_numpy, confidence, novelty, strange, unsure)
