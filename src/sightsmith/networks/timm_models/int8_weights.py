"""Rounding a vision transformer's weights to the integers that its INT8 pass multiplies by.

Each row of a block's four matrices gets one scale, and whole numbers from -63 to 63. That is 7 bits, because an x86
processor without VNNI adds pairs of products in 16 bits, which 8-bit weights would overflow.

A few layers may get a few huge inputs, beside which all the others would round to zero. In DINOv2-B those are the last
layers of the ninth and the twelfth block. Such a layer is not rounded, and the INT8 pass runs it in floats.

An INT8 model stores the rounded weights, as floats. The integers can be read back from them exactly, and an engine
that computes in floats then runs the same network.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import Head, Network
from sightsmith.networks.pooling import parse_tap
from sightsmith.networks.timm_models.heads import POOLED
from sightsmith.networks.timm_models.token_trunk import TokenTrunk

_LARGEST_INTEGER = 63
_MAX_INPUT_RANGE = 150  # DINOv2-S stays below 90 in every layer, and those two of DINOv2-B are above 300.
_PATTERN_SIDE = 6
_SMALLEST_WEIGHT = 1e-20  # This gives a row of zeros a scale that can be divided by.
_ROUNDING_ERROR = 1e-3  # A rounded weight, divided by its scale, is this close to a whole number.

# The layers of an ordinary block, by their names in timm, with the names of their classes.
_BLOCK_LAYERS = {
    "norm1": "LayerNorm",
    "attn.qkv": "Linear",
    "attn.proj": "Linear",
    "norm2": "LayerNorm",
    "mlp.fc1": "Linear",
    "mlp.act": "GELU",
    "mlp.fc2": "Linear",
}
_LAYER_SCALES = {"ls1": "LayerScale", "ls2": "LayerScale"}
_OUTER_LAYERS = {"patch_embed.proj": "Conv2d", "norm": "LayerNorm"}  # those before and after the blocks
_INACTIVE_LAYERS = ("Identity", "Dropout", "DropPath", "PatchDropout")  # These do nothing at inference.


class QuantisedMatrix(NamedTuple):
    """A linear layer's weight, as whole numbers times a scale for each row."""

    integers: np.ndarray  # outputs × inputs, held as floats
    scales: np.ndarray  # outputs × 1


def quantise_matrix(weight: np.ndarray) -> QuantisedMatrix:
    """Return the nearest matrix of whole numbers and scales."""
    scales = np.abs(weight).max(1, keepdims=True).clip(_SMALLEST_WEIGHT) / np.float32(_LARGEST_INTEGER)
    return QuantisedMatrix(np.rint(weight / scales), scales)


def can_run_in_int8(network: Network) -> bool:
    """Tell whether a network is a transfer head on an ordinary vision transformer, which the INT8 graph is made for."""
    trunk = network.trunk
    head = network.head
    if not isinstance(trunk, TokenTrunk) or type(head) is not Head:
        return False
    has_transfer_head = list(zip(head.taps, head.poolings, strict=True)) == list(map(parse_tap, trunk.head_taps))

    model = trunk.model
    outer_layers = {name: kind for name, kind in _active_layers(model).items() if not name.startswith("blocks.")}
    is_ordinary = outer_layers == _OUTER_LAYERS and all(map(_is_ordinary_block, model.blocks))
    return has_transfer_head and is_ordinary and model.global_pool == "token"


@torch.no_grad()
def with_int8_weights(network: Network) -> Network:
    """Return a network with a rounded copy of this one's trunk. The two share their head."""
    rounded = Network(copy.deepcopy(network.trunk).eval(), network.head)
    for layer, input_range in _relative_input_ranges(rounded).items():
        if input_range <= _MAX_INPUT_RANGE:
            integers, scales = quantise_matrix(layer.weight.numpy(force=True))
            layer.weight.copy_(torch.from_numpy(integers * scales))
    return rounded


def has_int8_weights(network: Network) -> bool:
    """Tell whether a network has rounded weights. Training them ends that."""
    if not can_run_in_int8(network):
        return False
    return any(as_integers(layer.weight.numpy(force=True)) for layer in _linear_layers(network))


def as_integers(weight: np.ndarray) -> QuantisedMatrix | None:
    """Return the whole numbers and scales of a matrix that has been rounded, or None if it has not."""
    matrix = quantise_matrix(weight)
    is_rounded = np.abs(weight / matrix.scales - matrix.integers).max() <= _ROUNDING_ERROR
    return matrix if is_rounded else None


def _relative_input_ranges(network: Network) -> dict[nn.Linear, float]:
    """Return the range of each linear layer's input, as a multiple of the root mean square of a typical token.

    Huge inputs come with any picture, so a fixed pattern shows them, and the same weights always round alike.
    """
    ranges = {}

    def record(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0].numpy(force=True)
        typical_size = np.median(np.sqrt(np.mean(tokens**2, -1)))
        ranges[layer] = float(np.ptp(tokens) / max(typical_size, _SMALLEST_WEIGHT))

    assert isinstance(network.trunk, TokenTrunk)
    pattern = torch.randn(1, 3, _PATTERN_SIDE, _PATTERN_SIDE, generator=torch.Generator().manual_seed(0))
    picture = F.interpolate(pattern, network.trunk.model.patch_embed.img_size, mode="bicubic")
    hooks = [layer.register_forward_pre_hook(record) for layer in _linear_layers(network)]
    network.trunk(picture, [POOLED])
    for hook in hooks:
        hook.remove()
    return ranges


def _linear_layers(network: Network) -> list[nn.Linear]:
    """Return the linear layers of the trunk's blocks."""
    assert isinstance(network.trunk, TokenTrunk)
    return [layer for layer in network.trunk.model.blocks.modules() if isinstance(layer, nn.Linear)]


def _is_ordinary_block(block: Any) -> bool:
    """Tell whether a block is pre-norm attention and a GELU MLP, and has no other layers but LayerScale."""
    if type(block).__name__ != "Block" or _active_layers(block) not in (_BLOCK_LAYERS, _BLOCK_LAYERS | _LAYER_SCALES):
        return False
    has_ordinary_parts = (type(block.attn).__name__, type(block.mlp).__name__) == ("Attention", "Mlp")
    return has_ordinary_parts and getattr(block.mlp.act, "approximate", "none") == "none"


def _active_layers(module: nn.Module) -> dict[str, str]:
    """Return the class name of each innermost layer that does something at inference, by the layer's name."""
    leaves = {name: type(layer).__name__ for name, layer in module.named_modules() if not list(layer.children())}
    return {name: kind for name, kind in leaves.items() if kind not in _INACTIVE_LAYERS}
