"""The ONNX operators that decisions are written in, so that one rule runs in NumPy and goes into an exported file."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Takes an operator's name, its inputs and its attributes. It computes the result, or adds a node to a graph.
Operate = Callable[..., Any]


def _softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Softmax": _softmax,
    "Sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Identity": np.asarray,
    "Double": lambda values: np.asarray(values, np.float64),  # in a graph: a Cast, or a constant in double precision
    "Relu": lambda values: values.clip(0),
    "ReduceMean": lambda values, axes, keepdims: values.mean(tuple(axes), keepdims=bool(keepdims)),
    "Where": np.where,
    "ReduceMax": lambda values, axes, keepdims: values.max(tuple(axes), keepdims=bool(keepdims)),
    "ReduceMin": lambda values, axes, keepdims: values.min(tuple(axes), keepdims=bool(keepdims)),
}


def in_numpy(operator: str, *inputs: object, **attributes: object) -> np.ndarray:
    return _OPERATORS[operator](*inputs, **attributes)
