"""Making an ONNX graph take a batch one picture at a time.

Dynamic quantisation measures one scale for all that it is given, so in a batch each picture's answer would depend on
the others. A Scan gives the graph each picture alone.
"""

import onnx
from onnx import ValueInfoProto, helper

from sightsmith.model.engines.graph_writer import GraphWriter, rename_tensor


def one_picture_at_a_time(model: onnx.ModelProto) -> onnx.ModelProto:
    """Change a model so that it takes any number of pictures and runs its nodes on each alone, and return it."""
    graph = model.graph
    del graph.value_info[:]  # The shapes that it records are those of a batch.
    [pixels] = graph.input
    outputs = [_for_any_batch(output) for output in graph.output]
    outer = helper.make_graph([], graph.name, [_for_any_batch(pixels)], outputs)

    for value in (pixels, *graph.output):  # A body may not use the names of the graph around it.
        rename_tensor(graph, value.name, f"one_{value.name}")
        value.type.tensor_type.shape.dim[0].dim_value = 1

    # A Scan takes the first axis off its input and adds one to its outputs, and the body still needs its batch axis.
    write = GraphWriter(outer, prefix="scan")
    batches = write("Unsqueeze", outer.input[0].name, [1])
    stacked_names = [f"stacked_{output.name}" for output in outputs]
    write.nodes.append(helper.make_node("Scan", [batches], stacked_names, "scan", body=graph, num_scan_inputs=1))
    for name, output in zip(stacked_names, outputs, strict=True):
        write("Squeeze", name, [1], out=output.name)
    outer.node.extend(write.nodes)
    model.graph.CopyFrom(outer)
    return model


def _for_any_batch(value: ValueInfoProto) -> ValueInfoProto:
    """Return a copy of a tensor's description whose first axis has any length."""
    batched = ValueInfoProto()
    batched.CopyFrom(value)
    batched.type.tensor_type.shape.dim[0].dim_param = "N"
    return batched
