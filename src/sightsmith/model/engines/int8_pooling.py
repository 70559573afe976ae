"""The nodes that pool a vision transformer's tokens into features, at the end of the INT8 graph.

They follow `networks/pooling.py`, for the taps of a transfer head. Tokens are T×C, and a pooled row is 1×C.
"""

from typing import NamedTuple

from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.networks.pooling import EPSILON


class PooledTokens(NamedTuple):
    """A pooled row, and how much each token adds to it."""

    row: str
    contributions: str


def write_pooling(write: GraphWriter, tokens: str, pooling: str) -> PooledTokens:
    """Pool the tokens by their mean, whose name is empty, or by their "spread", "peak" or "trough"."""
    mean = write("ReduceMean", tokens, [0])
    if pooling == "":
        return PooledTokens(mean, tokens)

    deviations = write("Sub", tokens, mean)
    if pooling == "spread":
        squares = write("Mul", deviations, deviations)
        spread = write("Sqrt", write("Add", write("ReduceMean", squares, [0]), EPSILON))
        return PooledTokens(spread, write("Div", squares, spread))
    if pooling == "peak":
        return PooledTokens(write("ReduceMax", tokens, [0]), _peak_contributions(write, deviations))
    depths = _peak_contributions(write, write("Neg", deviations))
    return PooledTokens(write("ReduceMin", tokens, [0]), write("Neg", depths))


def _peak_contributions(write: GraphWriter, deviations: str) -> str:
    """Divide the peak's height above the mean among the tokens that lie above the mean."""
    excess = write("Relu", deviations)
    mean_excess = write("Add", write("ReduceMean", excess, [0]), EPSILON)
    return write("Mul", excess, write("Div", write("ReduceMax", excess, [0]), mean_excess))
