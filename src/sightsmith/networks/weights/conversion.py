"""timm's and torchvision's checkpoints in our own networks' names and layouts."""

import re
from collections.abc import Callable

from torch import Tensor

from sightsmith.networks.network import State

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_INCEPTION_STEM = {"1a_3x3": 0, "2a_3x3": 1, "2b_3x3": 2, "3b_1x1": 4, "4a_3x3": 5}
# For each group of modules: where they go, and each of their convolutions as "branch.position".
_INCEPTION_MODULES = {
    "fine": (
        {"5b": 0, "5c": 1, "5d": 2},
        {"1x1": "0.0", "5x5_1": "1.0", "5x5_2": "1.1", "_pool": "3.1"}
        | {f"3x3dbl_{n + 1}": f"2.{n}" for n in range(3)},
    ),
    "middle reduction": ({"6a": 0}, {"3x3": "0.0"} | {f"3x3dbl_{n + 1}": f"1.{n}" for n in range(3)}),
    "middle": (
        {"6b": 1, "6c": 2, "6d": 3, "6e": 4},
        {"1x1": "0.0", "_pool": "3.1"}
        | {f"7x7_{n + 1}": f"1.{n}" for n in range(3)}
        | {f"7x7dbl_{n + 1}": f"2.{n}" for n in range(5)},
    ),
    "coarse reduction": (
        {"7a": 0},
        {"3x3_1": "0.0", "3x3_2": "0.1"} | {f"7x7x3_{n + 1}": f"1.{n}" for n in range(4)},
    ),
    "coarse": (
        {"7b": 1, "7c": 2},
        {"1x1": "0.0", "3x3_1": "1.0", "3x3_2a": "1.1.branches.0", "3x3_2b": "1.1.branches.1", "_pool": "3.1"}
        | {
            "3x3dbl_1": "2.0",
            "3x3dbl_2": "2.1",
            "3x3dbl_3a": "2.2.branches.0",
            "3x3dbl_3b": "2.2.branches.1",
        },
    ),
}
_INCEPTION_UNITS = {
    "fc": "head.linear",
    "AuxLogits.conv0": "auxiliary.upper.reduce",
    "AuxLogits.conv1": "auxiliary.upper.hidden",
    "AuxLogits.fc": "auxiliary.upper.linear",
    **{f"Conv2d_{name}": f"trunk.stages.stem.{index}" for name, index in _INCEPTION_STEM.items()},
    **{
        f"Mixed_{module}.branch{conv}": f"trunk.stages.{group.split()[0]}.{index}.branches.{place}"
        for group, (modules, convs) in _INCEPTION_MODULES.items()
        for module, index in modules.items()
        for conv, place in convs.items()
    },
}
_INCEPTION: Rules = [
    (r"^.+?(?=\.(conv|bn)\.|\.weight|\.bias)", lambda found: _INCEPTION_UNITS.get(found[0], found[0])),
    (r"\.bn\.", ".norm."),
]

_HYBRID: Rules = [
    (r"^stem\.", "trunk.stages.s0.0."),
    (r"^stages\.(\d+)\.blocks\.", lambda found: f"trunk.stages.s{int(found[1]) + 1}."),
    (r"^norm\.", "head.norm."),
    (r"^head\.pre_logits\.fc\.", "head.hidden."),
    (r"^head\.fc\.", "head.linear."),
    (r"\.shortcut\.expand\.", ".shortcut.project."),
    (r"\.conv\.", ".mbconv."),
    (r"\.attn_block\.", ".window."),
    (r"\.attn_grid\.", ".grid."),
]
_MBCONV: Rules = [
    (r"\.conv1_1x1\.", ".expand."),
    (r"\.norm1\.", ".expand_norm."),
    (r"\.conv2_kxk\.", ".depthwise."),
    (r"\.norm2\.", ".depthwise_norm."),
    (r"\.se(_early)?\.fc1\.", ".gate.squeeze."),
    (r"\.se(_early)?\.fc2\.", ".gate.excite."),
    (r"\.conv3_1x1\.", ".project."),
]
_TRANSFORMER: Rules = [
    (r"\.norm1\.(norm\.)?", ".norm."),
    (r"\.attn\.qkv\.", ".attention.qkv."),
    (r"\.attn\.proj\.", ".attention.project."),
    (r"\.attn\.rel_pos\.relative_position_bias_table", ".attention.bias.table"),
    (r"\.norm2\.", ".feed_forward.norm."),
    (r"\.mlp\.fc1\.", ".feed_forward.expand."),
    (r"\.mlp\.fc2\.", ".feed_forward.project."),
]


def inception_state(state: State) -> State:
    """Names that no rule knows pass through, here and below, for the loader to refuse."""
    return {_renamed(key, _INCEPTION): value for key, value in state.items()}


def coatnet_state(state: State, head_size: int) -> State:
    return _hybrid_state(state, lambda name, value: _coatnet_layout(name, value, head_size))


def maxvit_state(state: State) -> State:
    return _hybrid_state(state, _maxvit_layout)


def _hybrid_state(state: State, relayout: Callable[[str, Tensor], Tensor]) -> State:
    with_attention = {key.split(".attn.")[0] for key in state if ".attn." in key}
    translated = {}
    for key, value in state.items():
        name = _renamed(key, _HYBRID)
        if key.startswith("stages."):
            attends = any(key.startswith(f"{block}.") for block in with_attention)
            name = _renamed(name, _TRANSFORMER if attends else _MBCONV)
        if not key.endswith("relative_position_index"):  # older files store this derived index
            translated[name] = relayout(name, value)
    return translated


def _renamed(key: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def _coatnet_layout(name: str, value: Tensor, head_size: int) -> Tensor:
    if ".qkv." in name and len(value) % (3 * head_size) == 0:
        # (head, q/k/v, channel) to (q/k/v, head, channel)
        return value.unflatten(0, (-1, 3, head_size)).transpose(0, 1).flatten(0, 2)
    if name.endswith(".table") and value.ndim == 2:
        side = round(len(value) ** 0.5)  # the flat table does not say its shape; the public ones are square
        return value.T.unflatten(1, (side, side)) if side * side == len(value) else value
    return value


def _maxvit_layout(name: str, value: Tensor) -> Tensor:
    # Key minus query to query minus key.
    return value.flip(1, 2) if name.endswith(".table") and value.ndim == 3 else value
