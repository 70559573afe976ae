"""Writing ONNX nodes as if they were function calls.

    scaled = write("Div", logits, 2.0)
    probabilities = write("Softmax", scaled)

Each call adds a node and returns the name of its output, which later calls take as an input. So throughout this
package, a `str` stands for a tensor in the graph. A writer is also an `Operate` function (see `tasks/operators.py`),
which lets the decision rules that run in NumPy write themselves into a graph.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class GraphWriter:
    """A collector of new nodes for a graph.

    Constants go straight into the graph's initialisers. The nodes gather in `nodes`, for the caller to put in place.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self._name_count = 0

    def __call__(self, operator: str, *inputs: object, out: str | None = None, **attributes: object) -> str:
        """Add a node, and return the name of its first output, which is `out` if that is given.

        An input that is not the name of a tensor becomes a constant.
        """
        if operator == "Double":  # The decision rules use this operator, which ONNX does not have.
            return self.as_double(*inputs)

        input_names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output_names = [out or self._new_name()]
        if operator == "TopK":  # Its second output, the indices, needs a name although nothing reads it.
            output_names.append(self._new_name())

        # ONNX Runtime 1.21 names a fused node after the nodes that it replaces, and refuses two of the same name.
        # So every node gets a name of its own.
        node_name = output_names[0]
        node = helper.make_node(operator, input_names, output_names, node_name, **attributes)  # type: ignore[arg-type]
        self.nodes.append(node)
        return output_names[0]

    def constant(self, value: object, name: str | None = None) -> str:
        """Add a constant, and return its name. Python's floats and other doubles are stored in single precision."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        return self._add_initialiser(array, name or self._new_name())

    def as_double(self, value: object) -> str:
        """Return a tensor or a constant in double precision."""
        if isinstance(value, str):
            return self("Cast", value, to=TensorProto.DOUBLE)
        return self._add_initialiser(np.asarray(value, np.float64), self._new_name())

    def branch(self, write_body: Callable[[], str]) -> onnx.GraphProto:
        """Return the nodes that a function writes as a branch for an If. The function must return N×H×W×3 bytes."""
        outer_nodes = self.nodes
        self.nodes = []
        output = helper.make_tensor_value_info(write_body(), TensorProto.UINT8, [None, None, None, 3])
        branch = helper.make_graph(self.nodes, self._new_name(), [], [output])
        self.nodes = outer_nodes
        return branch

    def _add_initialiser(self, array: np.ndarray, name: str) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _new_name(self) -> str:
        self._name_count += 1
        return f"sightsmith_{self._name_count}"
