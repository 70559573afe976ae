"""The ONNX operators in NumPy, so that a decision rule is written only once.

A rule takes a function `operate`, and calls it for every step:

    def confidence(operate, probabilities):
        return operate("ReduceMax", probabilities, [1], keepdims=0)

With `in_numpy` as that function, the rule computes its result. With the graph writer of `exporting`, the same rule
adds its nodes to an exported file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# A function that takes an operator's name, then its inputs, and then its attributes as keywords.
Operate = Callable[..., Any]


def _softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "ArgMax": lambda values, axis, keepdims: values.argmax(axis, keepdims=bool(keepdims)),
    "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "Div": np.divide,
    "Gather": np.take,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": np.asarray,
    "Mul": np.multiply,
    "ReduceMax": lambda values, axes, keepdims: values.max(tuple(axes), keepdims=bool(keepdims)),
    "ReduceMean": lambda values, axes, keepdims: values.mean(tuple(axes), keepdims=bool(keepdims)),
    "ReduceMin": lambda values, axes, keepdims: values.min(tuple(axes), keepdims=bool(keepdims)),
    "ReduceSum": lambda values, axes, keepdims: values.sum(tuple(axes), keepdims=bool(keepdims)),
    "Relu": lambda values: values.clip(0),
    "Sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "Softmax": _softmax,
    "Sub": np.subtract,
    "Where": np.where,
    # ONNX has no such operator. In a graph it becomes a Cast, or a constant in double precision.
    "Double": lambda values: np.asarray(values, np.float64),
}


def in_numpy(operator: str, *inputs: object, **attributes: object) -> np.ndarray:
    """Compute an ONNX operator on NumPy arrays."""
    return _OPERATORS[operator](*inputs, **attributes)
