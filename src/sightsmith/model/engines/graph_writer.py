"""Writing ONNX nodes as if they were function calls.

    scaled = write("Div", logits, 2.0)
    probabilities = write("Softmax", scaled)

Each call adds a node and returns the name of its output, which later calls take as an input. So wherever a
writer is used, a `str` stands for a tensor in the graph. A writer is also an `Operate` function (see
`tasks/operators.py`), which lets the decision rules that run in NumPy write themselves into a graph.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sightsmith.model.onnx_file import nodes_needed_for

MIN_DIVISOR = 1e-12  # A divisor that may be 0 is raised to this.
_FURTHER_OUTPUTS = {"TopK": 1, "DynamicQuantizeLinear": 2}  # Each output needs a name, even if nothing reads it.


class GraphWriter:
    """A collector of new nodes for a graph.

    Constants go straight into the graph's initialisers. The nodes gather in `nodes`, for the caller to put in place.
    Writers whose nodes will meet in one model need different prefixes for their names.
    """

    def __init__(self, graph: onnx.GraphProto, prefix: str = "sightsmith") -> None:
        self.graph = graph
        self.prefix = prefix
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
        output_names += [self._new_name() for _ in range(_FURTHER_OUTPUTS.get(operator, 0))]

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

    def as_float(self, tensor: str) -> str:
        """Return a tensor in single precision."""
        return self("Cast", tensor, to=TensorProto.FLOAT)

    def floor_divide(self, dividend: str | int, divisor: str | int) -> str:
        """Divide whole numbers and round down. OpenVINO's Div of integers does not, so doubles are divided."""
        # OpenVINO's quotient may fall just short of a whole number. Half a unit more lifts it, and changes no other.
        raised = self("Add", self.as_double(dividend), self.as_double(0.5))
        quotient = self("Div", raised, self.as_double(divisor))
        return self("Cast", self("Floor", quotient), to=TensorProto.INT64)

    def branch(self, write_body: Callable[[], str]) -> onnx.GraphProto:
        """Return the nodes that a function writes as a branch for an If. The function must return N×H×W×3 bytes."""
        outer_nodes = self.nodes
        self.nodes = []
        output = helper.make_tensor_value_info(write_body(), TensorProto.UINT8, [None, None, None, 3])
        branch = helper.make_graph(self.nodes, self._new_name(), [], [output])
        self.nodes = outer_nodes
        return branch

    def loop(self, count: str, write_body: Callable[[str], list[str]], trunk: onnx.GraphProto) -> list[str]:
        """Write a Loop of `count` turns around a trunk, and return the body's outputs, stacked along a new first axis.

        `write_body` takes the number of the turn, and must return floats. The body holds the trunk's weights, since
        engines optimise only a graph's own, and it declares the tensors at which the trunk can be cut out again.
        """
        number = helper.make_tensor_value_info(self._new_name(), TensorProto.INT64, [])
        goes_on = helper.make_tensor_value_info(self._new_name(), TensorProto.BOOL, [])
        outer_nodes = self.nodes
        self.nodes = []
        still_goes_on = helper.make_tensor_value_info(self("Identity", goes_on.name), TensorProto.BOOL, [])
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in write_body(number.name)]
        body = helper.make_graph(
            self.nodes, self._new_name(), [number, goes_on], [still_goes_on, *results], trunk.initializer
        )
        body.value_info.extend([*trunk.input, *trunk.output])
        self.nodes = outer_nodes

        output_names = [self._new_name() for _ in results]
        input_names = [count, self.constant(True)]
        self.nodes.append(helper.make_node("Loop", input_names, output_names, output_names[0], body=body))
        return output_names

    def drop_unused_nodes(self) -> None:
        """Remove the nodes that none of the graph's outputs depends on, since ONNX Runtime would run them too."""
        self.nodes, used_names = nodes_needed_for(self.nodes, [output.name for output in self.graph.output])
        for index in reversed(range(len(self.graph.initializer))):
            if self.graph.initializer[index].name not in used_names:
                del self.graph.initializer[index]

    def _add_initialiser(self, array: np.ndarray, name: str) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _new_name(self) -> str:
        self._name_count += 1
        return f"{self.prefix}_{self._name_count}"


def rename_tensor(graph: onnx.GraphProto, old_name: str, new_name: str) -> None:
    """Give a tensor of a graph another name."""
    for node in graph.node:
        node.input[:] = [new_name if name == old_name else name for name in node.input]
        node.output[:] = [new_name if name == old_name else name for name in node.output]
    for value in (*graph.input, *graph.output):
        if value.name == old_name:
            value.name = new_name
