"""A vision transformer's features as an ONNX graph whose matrix products are in INT8.

The graph is written node by node, which takes a fraction of a second where PyTorch's exporter takes ten or more.
Before each linear layer of a block, the activations are scaled to 256 levels between their least and greatest value.
The embedding, attention, GELU, the norms and the pooling are in fp32.

Rounding to those levels magnifies any earlier difference, even in a float's last bit. So a run and its exported file
use these very nodes, and each picture goes through alone, since a batch would share one scale.

In shapes, T counts the tokens, and C their channels.
"""

import math
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.engines.int8_pooling import write_pooling
from sightsmith.model.engines.per_picture import one_picture_at_a_time
from sightsmith.model.engines.runtimes import INPUT, OPSET, OUTPUT, POSITIONS, PerPictureEngine
from sightsmith.networks.network import Head
from sightsmith.networks.timm_models.heads import POOLED
from sightsmith.networks.timm_models.int8_weights import as_integers
from sightsmith.networks.timm_models.token_trunk import TAP_NORM_EPSILON, TokenTrunk
from sightsmith.support.machine import thread_count, time_fastest_call

_FLOAT_COLUMNS = 112  # With this many, the timed slice has the share of work in floats that the whole pass has.
_SLICES_IN_DEFAULT_PASS = 36
_TO_THE_END = 2**31 - 1  # a bound of a slice that lies beyond any tensor
_IR_VERSION = 8  # the version of ONNX's file format that goes with `OPSET`


def graph_for_one_picture(trunk: TokenTrunk, head: Head, preprocessing: Preprocessing, positions: bool) -> bytes:
    """Return the serialised model that takes 1×H×W×3 bytes and gives their features, and with `positions` the maps."""
    return _write_model(trunk, head, preprocessing, positions).SerializeToString()


def graph_for_batches(trunk: TokenTrunk, head: Head, preprocessing: Preprocessing, positions: bool) -> bytes:
    """Return the same nodes in a model that takes any number of pictures, as an exported file needs it."""
    model = _write_model(trunk, head, preprocessing, positions)
    return one_picture_at_a_time(model).SerializeToString()


def measure_default_pass() -> float:
    """Estimate this machine's seconds a picture for DINOv2-S at 224 px in INT8, without building that network.

    It times a slice of the same work: one of the network's linear layers in INT8, and then a product in floats that
    stands for that layer's share of attention, GELU and the norms.
    """
    tokens = np.ones((8 * thread_count(), 257, 384), np.float32)  # All the cores work, since they slow each other.
    model = _empty_model(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, *tokens.shape[1:]]))
    write = GraphWriter(model.graph)
    hidden = _write_linear(write, INPUT, torch.ones(1536, 384), torch.ones(1536), 1.0)
    write("MatMul", hidden, np.ones((1536, _FLOAT_COLUMNS), np.float32), out=OUTPUT)
    model.graph.node.extend(write.nodes)
    model.graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None))

    engine = PerPictureEngine(model.SerializeToString())
    return _SLICES_IN_DEFAULT_PASS * time_fastest_call(lambda: engine(tokens), tries=5) / len(tokens)


def _empty_model(graph_input: onnx.ValueInfoProto) -> onnx.ModelProto:
    graph = helper.make_graph([], "trunk", [graph_input], [])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)


@torch.no_grad()
def _write_model(trunk: TokenTrunk, head: Head, preprocessing: Preprocessing, positions: bool) -> onnx.ModelProto:
    """Return the whole model for one picture."""
    model = _empty_model(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [1, *preprocessing.size, 3]))
    write = GraphWriter(model.graph, prefix="int8")

    tokens = _write_embedding(write, trunk.model, preprocessing)
    stages = {}
    for number, block in enumerate(trunk.model.blocks):
        tokens = write("Add", tokens, _write_attention(write, block, tokens))
        tokens = write("Add", tokens, _write_mlp(write, block, tokens))
        if f"s{number}.patches" in head.taps:
            stages[f"s{number}.patches"] = _write_patches(write, trunk.model, tokens)
    stages[POOLED] = _write_pooled_stage(write, trunk.model, tokens)
    _write_outputs(write, trunk, head, stages, positions)

    model.graph.node.extend(write.nodes)
    return model


def _write_outputs(write: GraphWriter, trunk: TokenTrunk, head: Head, stages: dict[str, str], positions: bool) -> None:
    """Write and declare the features and, with `positions`, a 1×H×W×C map for each tap."""

    def declare(name: str, shape: list[int]) -> None:
        write.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    taps = list(zip(head.taps, head.poolings, strict=True))
    pooled = [write_pooling(write, stages[stage], pooling) for stage, pooling in taps]
    declare(write("Concat", *(tap.row for tap in pooled), axis=1, out=OUTPUT), [1, head.linear.in_features])
    for number, (stage, _) in enumerate(taps if positions else []):
        grid = (1, 1) if stage == POOLED else trunk.model.patch_embed.grid_size
        shape = [1, *grid, trunk.widths[stage]]
        declare(write("Reshape", pooled[number].contributions, shape, out=f"{POSITIONS}_{number}"), shape)
    write.drop_unused_nodes()


def _write_patches(write: GraphWriter, model: Any, tokens: str) -> str:
    """Return a block's patch tokens after a LayerNorm without weights, as `TokenTrunk` taps them."""
    patches = write("Slice", tokens, [model.num_prefix_tokens], [_TO_THE_END], [0])
    ones = np.ones(model.embed_dim, np.float32)
    return write("LayerNormalization", patches, ones, 0 * ones, epsilon=TAP_NORM_EPSILON)


def _write_pooled_stage(write: GraphWriter, model: Any, tokens: str) -> str:
    """Return the model's own features, 1×C: its class token after the last norm."""
    return _write_norm(write, model.norm, write("Slice", tokens, [0], [1], [0]))


def _write_embedding(write: GraphWriter, model: Any, preprocessing: Preprocessing) -> str:
    """Normalise the picture, pad it to whole patches, and return its T×C tokens."""
    mean, std = _array(preprocessing.mean_and_std(torch.device("cpu")))
    picture = write("Div", write("Sub", write.as_float(INPUT), mean), std)
    embedding = model.patch_embed
    extra_rows, extra_columns = np.subtract(embedding.img_size, preprocessing.size)
    if extra_rows or extra_columns:
        picture = write("Pad", picture, [0, 0, 0, 0, 0, extra_rows, extra_columns, 0])

    rows, columns = embedding.grid_size
    patch_height, patch_width = embedding.patch_size
    picture = write("Slice", picture, [0, 0], [rows * patch_height, columns * patch_width], [1, 2])
    patches = write("Reshape", picture, [rows, patch_height, columns, patch_width * 3])
    patches = write("Reshape", write("Transpose", patches, perm=[0, 2, 1, 3]), [rows * columns, -1])
    weight = embedding.proj.weight
    tokens = write("MatMul", patches, _array(weight.permute(2, 3, 1, 0).flatten(0, 2)))

    # The bias, the position embeddings and the class token are what a picture of zeros gives.
    constants = model._pos_embed(embedding(weight.new_zeros(1, 3, *embedding.img_size)))[0]
    return write("Add", write("Pad", tokens, [model.num_prefix_tokens, 0, 0, 0]), _array(constants))


def _write_attention(write: GraphWriter, block: Any, tokens: str) -> str:
    """Return what a block's attention adds to the tokens."""
    attention = block.attn
    normalised = _write_norm(write, block.norm1, tokens)
    weights = attention.qkv.weight.chunk(3)
    biases = _bias(attention.qkv).chunk(3)

    def project(part: int, gain: float, axes: list[int]) -> str:
        projected = _write_linear(write, normalised, weights[part], biases[part], gain)
        return write("Transpose", write("Reshape", projected, [0, attention.num_heads, -1]), perm=axes)

    queries = project(0, attention.scale, [1, 0, 2])  # heads × T × channels
    keys = project(1, 1.0, [1, 2, 0])  # heads × channels × T
    values = project(2, 1.0, [1, 0, 2])
    mixed = write("MatMul", write("Softmax", write("MatMul", queries, keys)), values)
    mixed = write("Reshape", write("Transpose", mixed, perm=[1, 0, 2]), [0, -1])
    projection = attention.proj
    return _write_linear(write, mixed, projection.weight, _bias(projection), _layer_scale(block.ls1))


def _write_mlp(write: GraphWriter, block: Any, tokens: str) -> str:
    """Return what a block's MLP adds to the tokens."""
    mlp = block.mlp
    normalised = _write_norm(write, block.norm2, tokens)
    hidden = _write_linear(write, normalised, mlp.fc1.weight, _bias(mlp.fc1), 1.0)

    # ONNX Runtime recognises GELU in this form, and runs it as one node.
    gate = write("Add", write("Erf", write("Div", hidden, math.sqrt(2))), 1.0)
    activated = write("Mul", write("Mul", hidden, gate), 0.5)
    return _write_linear(write, activated, mlp.fc2.weight, _bias(mlp.fc2), _layer_scale(block.ls2))


def _write_norm(write: GraphWriter, norm: Any, tokens: str) -> str:
    return write("LayerNormalization", tokens, _array(norm.weight), _array(_bias(norm)), epsilon=norm.eps)


def _write_linear(write: GraphWriter, tokens: str, weight: Tensor, bias: Tensor, gain: np.ndarray | float) -> str:
    """Return a linear layer's output times a gain. It is in INT8 if its weight has been rounded."""
    matrix = as_integers(_array(weight))
    if matrix is None:
        return write("Add", write("MatMul", tokens, _array(weight).T * gain), _array(bias) * gain)

    # ONNX Runtime fuses these nodes into one.
    write("DynamicQuantizeLinear", tokens)
    levels, scale, zero_point = write.nodes[-1].output
    products = write("MatMulInteger", levels, matrix.integers.astype(np.int8).T, zero_point, np.int8(0))
    output_scales = write("Mul", scale, matrix.scales[:, 0] * gain)
    return write("Add", write("Mul", write.as_float(products), output_scales), _array(bias) * gain)


def _bias(layer: Any) -> Tensor:
    """Return a layer's bias, or zeros if it has none."""
    return layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _layer_scale(layer: Any) -> np.ndarray | float:
    """Return the factors of a LayerScale, or 1 for the Identity that stands in its place."""
    return _array(layer.gamma) if hasattr(layer, "gamma") else 1.0


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)
