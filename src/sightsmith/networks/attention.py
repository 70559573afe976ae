"""The attention half of CoAtNet and MaxViT. Tensors here are N×H×W×C."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.layers import ACTIVATIONS, Activation, Pool
from sightsmith.support.errors import require
from sightsmith.support.schema import Size


@dataclass(frozen=True, kw_only=True)
class AttentionStyle:
    relative: bool = True
    head_size: int = 32
    width_from: Literal["output", "input"] = "output"  # where a block widens, the width that attention runs at
    expansion: int = 4
    activation: Activation = "gelu"
    pool: Pool = "max"
    pool_before_norm: bool = False
    shortcut_bias: bool = True
    eps: float = 1e-5

    def __post_init__(self) -> None:
        require(self.head_size >= 1, "'attention.head_size' must be at least 1.")
        require(1 <= self.expansion <= 16, "'attention.expansion' must be from 1 to 16.")
        require(self.eps > 0, "'attention.eps' must be above 0.")


def resize_bias_table(table: Tensor, shape: Size) -> Tensor:
    """Bilinear, as in the paper. Both sides are odd, so offset zero stays in the centre."""
    if table.shape[1:] == shape:
        return table
    return F.interpolate(table[None].float(), shape, mode="bilinear")[0].to(table.dtype)


class RelativeBias(nn.Module):
    """w of equation 3: for each head, a (2H−1)×(2W−1) table indexed by query minus key position."""

    def __init__(self, heads: int, grid: Size) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(heads, 2 * grid[0] - 1, 2 * grid[1] - 1).normal_(std=0.02))

    def forward(self, height: int, width: int) -> Tensor:
        table = resize_bias_table(self.table, (2 * height - 1, 2 * width - 1))
        rows, columns = (torch.arange(side, device=table.device) for side in (height, width))
        row_offsets = rows[:, None] - rows + height - 1
        column_offsets = columns[:, None] - columns + width - 1
        bias = table[:, row_offsets[:, None, :, None], column_offsets[None, :, None, :]]  # heads×H×W×H×W
        return bias.reshape(1, -1, height * width, height * width)


class RelativeAttention(nn.Module):
    """y_i = Σ_j softmax_j(q_i·k_j / √d + w_{i−j}) v_j, equation 3 with several heads."""

    def __init__(self, in_width: int, width: int, grid: Size, style: AttentionStyle) -> None:
        super().__init__()
        inner = width if style.width_from == "output" else in_width
        require(
            inner % style.head_size == 0,
            f"Attention of width {inner} does not divide into heads of {style.head_size}; "
            "change 'widths' or 'attention.head_size'.",
        )
        self.heads = inner // style.head_size
        self.qkv = nn.Linear(in_width, 3 * inner)  # channels ordered (q/k/v, head, head size)
        self.bias = RelativeBias(self.heads, grid) if style.relative else None
        self.project = nn.Linear(inner, width)

    def forward(self, x: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """`key_mask`, N×1×1×HW, is added to the logits: −inf hides a position."""
        y = F.scaled_dot_product_attention(*self._terms(x, key_mask))
        return self.project(y.transpose(1, 2).flatten(2)).unflatten(1, x.shape[1:3])

    def weights(self, x: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """The softmax of equation 3, which the fused kernel does not return: N×heads×H×W×H×W, the query first."""
        query, key, _, added = self._terms(x, key_mask)
        logits = query @ key.mT * query.shape[3] ** -0.5 + (0 if added is None else added)
        return logits.softmax(3).unflatten(3, x.shape[1:3]).unflatten(2, x.shape[1:3])

    def _terms(self, x: Tensor, key_mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Queries, keys and values, each N×heads×HW×d, and what is added to their logits."""
        _, height, width, _ = x.shape
        qkv = self.qkv(x.flatten(1, 2)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        added = None if self.bias is None else self.bias(height, width).to(query.dtype)
        if key_mask is not None:
            added = key_mask.to(query.dtype) + (0 if added is None else added)
        return query, key, value, added


class FeedForward(nn.Module):
    def __init__(self, width: int, style: AttentionStyle) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, style.eps)
        self.expand = nn.Linear(width, style.expansion * width)
        self.activation = ACTIVATIONS[style.activation]()
        self.project = nn.Linear(style.expansion * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.activation(self.expand(self.norm(x))))


@torch.no_grad()
def attention_maps(trunk: nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """The weights of each attention block of `trunk` during `run()`, by the block's name."""
    maps: dict[str, Tensor] = {}

    def keep_weights(name: str, attention: RelativeAttention, inputs: tuple[Tensor, ...]) -> None:
        maps[name] = attention.weights(*inputs)

    def place_groups(name: str, block: Any, inputs: tuple[Tensor, ...], _: Tensor) -> None:
        maps[name] = block.by_position(maps[name], inputs[0].shape)

    with ExitStack() as hooks:
        for path, block in trunk.named_modules():
            if isinstance(attention := getattr(block, "attention", None), RelativeAttention):
                name = path.removeprefix("stages.")
                hooks.enter_context(attention.register_forward_pre_hook(partial(keep_weights, name)))
                if hasattr(block, "by_position"):  # it attends within groups of positions
                    hooks.enter_context(block.register_forward_hook(partial(place_groups, name)))
        run()
    require(maps, "This network has no relative attention; use a CoAtNet or a MaxViT of ours.")
    return maps
