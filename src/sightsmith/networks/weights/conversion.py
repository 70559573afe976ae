"""Convert timm's and torchvision's state dicts to the names and tensor layouts of our own networks.

Each key is renamed by a list of regular expressions, applied in order. A key that no rule knows passes through
unchanged, so that the loader refuses it by name.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from sightsmith.networks.network import StateDict

RenamingRules = list[tuple[str, str | Callable[[re.Match[str]], str]]]  # pairs of a pattern and its replacement


class _MixedModules(NamedTuple):
    """Inception-v3 modules of one design, which timm and torchvision call Mixed_5b and so on, with our names."""

    stage: str
    index_by_module: dict[str, int]  # each module's index in our stage
    place_by_conv: dict[str, str]  # each convolution's place in our module, as "BRANCH.INDEX"


_INCEPTION_STEM_INDICES = {"1a_3x3": 0, "2a_3x3": 1, "2b_3x3": 2, "3b_1x1": 4, "4a_3x3": 5}
_INCEPTION_MODULES = [
    _MixedModules(
        "fine",
        {"5b": 0, "5c": 1, "5d": 2},
        {
            "1x1": "0.0",
            "5x5_1": "1.0",
            "5x5_2": "1.1",
            "3x3dbl_1": "2.0",
            "3x3dbl_2": "2.1",
            "3x3dbl_3": "2.2",
            "_pool": "3.1",
        },
    ),
    _MixedModules("middle", {"6a": 0}, {"3x3": "0.0", "3x3dbl_1": "1.0", "3x3dbl_2": "1.1", "3x3dbl_3": "1.2"}),
    _MixedModules(
        "middle",
        {"6b": 1, "6c": 2, "6d": 3, "6e": 4},
        {
            "1x1": "0.0",
            "7x7_1": "1.0",
            "7x7_2": "1.1",
            "7x7_3": "1.2",
            "7x7dbl_1": "2.0",
            "7x7dbl_2": "2.1",
            "7x7dbl_3": "2.2",
            "7x7dbl_4": "2.3",
            "7x7dbl_5": "2.4",
            "_pool": "3.1",
        },
    ),
    _MixedModules(
        "coarse",
        {"7a": 0},
        {"3x3_1": "0.0", "3x3_2": "0.1", "7x7x3_1": "1.0", "7x7x3_2": "1.1", "7x7x3_3": "1.2", "7x7x3_4": "1.3"},
    ),
    _MixedModules(
        "coarse",
        {"7b": 1, "7c": 2},
        {
            "1x1": "0.0",
            "3x3_1": "1.0",
            "3x3_2a": "1.1.branches.0",
            "3x3_2b": "1.1.branches.1",
            "3x3dbl_1": "2.0",
            "3x3dbl_2": "2.1",
            "3x3dbl_3a": "2.2.branches.0",
            "3x3dbl_3b": "2.2.branches.1",
            "_pool": "3.1",
        },
    ),
]


def _inception_layer_names() -> dict[str, str]:
    """Return our name for each layer of timm's and torchvision's Inception-v3."""
    names = {
        "fc": "head.linear",
        "AuxLogits.conv0": "auxiliary.upper.reduce",
        "AuxLogits.conv1": "auxiliary.upper.hidden",
        "AuxLogits.fc": "auxiliary.upper.linear",
    }
    for conv, index in _INCEPTION_STEM_INDICES.items():
        names[f"Conv2d_{conv}"] = f"trunk.stages.stem.{index}"
    for modules in _INCEPTION_MODULES:
        for module, index in modules.index_by_module.items():
            for conv, place in modules.place_by_conv.items():
                names[f"Mixed_{module}.branch{conv}"] = f"trunk.stages.{modules.stage}.{index}.branches.{place}"
    return names


_INCEPTION_LAYER_NAMES = _inception_layer_names()
_INCEPTION_RULES: RenamingRules = [
    # The layer's name is all that comes before ".conv.", ".bn.", ".weight" or ".bias".
    (r"^.+?(?=\.(conv|bn)\.|\.weight|\.bias)", lambda match: _INCEPTION_LAYER_NAMES.get(match[0], match[0])),
    (r"\.bn\.", ".norm."),
]

# timm builds CoAtNet and MaxViT from the same code, so these two hybrid networks share their rules.
_HYBRID_RULES: RenamingRules = [
    (r"^stem\.", "trunk.stages.s0.0."),
    (r"^stages\.(\d+)\.blocks\.", lambda match: f"trunk.stages.s{int(match[1]) + 1}."),
    (r"^norm\.", "head.norm."),
    (r"^head\.pre_logits\.fc\.", "head.hidden."),
    (r"^head\.fc\.", "head.linear."),
    (r"\.shortcut\.expand\.", ".shortcut.project."),
    (r"\.conv\.", ".mbconv."),
    (r"\.attn_block\.", ".window."),
    (r"\.attn_grid\.", ".grid."),
]
_MBCONV_RULES: RenamingRules = [
    (r"\.conv1_1x1\.", ".expand."),
    (r"\.norm1\.", ".expand_norm."),
    (r"\.conv2_kxk\.", ".depthwise."),
    (r"\.norm2\.", ".depthwise_norm."),
    (r"\.se(_early)?\.fc1\.", ".gate.squeeze."),
    (r"\.se(_early)?\.fc2\.", ".gate.excite."),
    (r"\.conv3_1x1\.", ".project."),
]
_TRANSFORMER_RULES: RenamingRules = [
    (r"\.norm1\.(norm\.)?", ".norm."),
    (r"\.attn\.qkv\.", ".attention.qkv."),
    (r"\.attn\.proj\.", ".attention.project."),
    (r"\.attn\.rel_pos\.relative_position_bias_table", ".attention.bias.table"),
    (r"\.norm2\.", ".feed_forward.norm."),
    (r"\.mlp\.fc1\.", ".feed_forward.expand."),
    (r"\.mlp\.fc2\.", ".feed_forward.project."),
]


def convert_inception(state: StateDict) -> StateDict:
    """Convert timm's or torchvision's Inception-v3. Only the names differ."""
    return {_rename(key, _INCEPTION_RULES): value for key, value in state.items()}


def convert_coatnet(state: StateDict, head_size: int) -> StateDict:
    """Convert one of timm's CoAtNets, whose attention has heads of this size."""
    return {key: _coatnet_layout(key, value, head_size) for key, value in _rename_hybrid(state).items()}


def convert_maxvit(state: StateDict) -> StateDict:
    """Convert one of timm's ports of the TensorFlow MaxViT."""
    return {key: _maxvit_layout(key, value) for key, value in _rename_hybrid(state).items()}


def _rename_hybrid(state: StateDict) -> StateDict:
    """Give the tensors of a CoAtNet or a MaxViT our names."""
    # "norm1" and "norm2" mean one thing in a block with attention, and another in an MBConv block.
    attention_blocks = tuple({key.split(".attn.")[0] + "." for key in state if ".attn." in key})

    renamed = {}
    for key, value in state.items():
        if key.endswith("relative_position_index"):  # Older files store this index, which we compute.
            continue
        new_key = _rename(key, _HYBRID_RULES)
        if key.startswith("stages."):
            new_key = _rename(new_key, _TRANSFORMER_RULES if key.startswith(attention_blocks) else _MBCONV_RULES)
        renamed[new_key] = value
    return renamed


def _rename(key: str, rules: RenamingRules) -> str:
    """Apply every rule to a key, in order."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def _coatnet_layout(key: str, value: Tensor, head_size: int) -> Tensor:
    """Rearrange a CoAtNet's tensor, which already has our key. One of an unexpected shape is left as it is."""
    if ".qkv." in key and len(value) % (3 * head_size) == 0:
        # timm orders the outputs by (head, q/k/v, channel), and we order them by (q/k/v, head, channel).
        return value.unflatten(0, (-1, 3, head_size)).transpose(0, 1).flatten(0, 2)

    if key.endswith(".table") and value.ndim == 2:
        # timm's table is offsets×heads, which does not tell the grid's shape. The public ones are square.
        side = round(len(value) ** 0.5)
        if side * side == len(value):
            return value.T.unflatten(1, (side, side))
    return value


def _maxvit_layout(key: str, value: Tensor) -> Tensor:
    """Flip a MaxViT's bias table, which timm indexes by key minus query, and we by query minus key."""
    return value.flip(1, 2) if key.endswith(".table") and value.ndim == 3 else value
