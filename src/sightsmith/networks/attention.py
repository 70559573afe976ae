"""The attention layers of CoAtNet and MaxViT. Tensors here are N×H×W×C, and equations are the CoAtNet paper's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from sightsmith.networks.layers import ACTIVATIONS, Activation, Pool
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size


@dataclass(frozen=True, kw_only=True)
class AttentionStyle:
    """The settings that all of a network's attention blocks share."""

    relative: bool = True  # whether a learnt bias for each relative position is added to the logits
    head_size: int = 32
    width_from: Literal["output", "input"] = "output"  # the width that attention runs at, in a block that widens
    expansion: int = 4  # the feed-forward layer's hidden width, as a multiple of the block's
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
    """Resize each head's table bilinearly, as in the paper. Both sides are odd, so offset zero stays in the centre."""
    if table.shape[1:] == shape:
        return table
    return F.interpolate(table[None].float(), shape, mode="bilinear")[0].to(table.dtype)


# FX cannot trace a choice that depends on the input's size, so `fx.wrap` keeps such a function as one node.
@fx.wrap
def look_up_bias(table: Tensor, height: int, width: int) -> Tensor:
    """Return the bias of every pair of positions in a grid, 1×heads×HW×HW. A table for another grid is resized."""
    table = resize_bias_table(table, (2 * height - 1, 2 * width - 1))
    rows = torch.arange(height, device=table.device)
    columns = torch.arange(width, device=table.device)
    row_offsets = rows[:, None] - rows + height - 1
    column_offsets = columns[:, None] - columns + width - 1
    bias = table[:, row_offsets[:, None, :, None], column_offsets[None, :, None, :]]  # heads×H×W×H×W
    return bias.reshape(1, -1, height * width, height * width)


@fx.wrap
def add_key_mask(logit_bias: Tensor | None, key_mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Return the sum of a bias and a mask, either of which may be missing."""
    if key_mask is None:
        return logit_bias
    key_mask = key_mask.to(dtype)
    return key_mask if logit_bias is None else key_mask + logit_bias


class RelativeBias(nn.Module):
    """The w of equation 3: for each head, a (2H−1)×(2W−1) table indexed by query minus key position."""

    def __init__(self, heads: int, grid: Size) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(heads, 2 * grid[0] - 1, 2 * grid[1] - 1).normal_(std=0.02))

    def forward(self, height: int, width: int) -> Tensor:
        return look_up_bias(self.table, height, width)


class _AttentionInputs(NamedTuple):
    """The arguments of scaled dot-product attention. The first three are N×heads×HW×d."""

    query: Tensor
    key: Tensor
    value: Tensor
    logit_bias: Tensor | None


class RelativeAttention(nn.Module):
    """y_i = Σ_j softmax_j(q_i·k_j / √d + w_{i−j}) v_j, equation 3 with several heads."""

    def __init__(self, in_width: int, width: int, grid: Size, style: AttentionStyle) -> None:
        super().__init__()
        inner_width = width if style.width_from == "output" else in_width
        require(
            inner_width % style.head_size == 0,
            f"Attention of width {inner_width} does not divide into heads of {style.head_size}; "
            "change 'widths' or 'attention.head_size'.",
        )
        self.heads = inner_width // style.head_size
        self.qkv = nn.Linear(in_width, 3 * inner_width)  # Its channels are ordered (q/k/v, head, head size).
        self.bias = RelativeBias(self.heads, grid) if style.relative else None
        self.project = nn.Linear(inner_width, width)

    def forward(self, x: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """Attend over the grid. `key_mask`, N×1×1×HW, is added to the logits, so −inf hides a position."""
        query, key, value, logit_bias = self._attention_inputs(x, key_mask)
        y = F.scaled_dot_product_attention(query, key, value, logit_bias)
        return self.project(y.transpose(1, 2).flatten(2)).unflatten(1, x.shape[1:3])

    def weights(self, x: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """Return the softmax of equation 3, N×heads×H×W×H×W with the query first. The fused kernel does not give it."""
        query, key, _, logit_bias = self._attention_inputs(x, key_mask)
        logits = query @ key.mT * query.shape[3] ** -0.5
        if logit_bias is not None:
            logits = logits + logit_bias
        return logits.softmax(3).unflatten(3, x.shape[1:3]).unflatten(2, x.shape[1:3])

    def _attention_inputs(self, x: Tensor, key_mask: Tensor | None) -> _AttentionInputs:
        """Project to queries, keys and values, and sum the relative bias and the mask."""
        _, height, width, _ = x.shape
        qkv = self.qkv(x.flatten(1, 2)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()

        logit_bias = None if self.bias is None else self.bias(height, width).to(query.dtype)
        return _AttentionInputs(query, key, value, add_key_mask(logit_bias, key_mask, query.dtype))


class FeedForward(nn.Module):
    """A Transformer block's second half, the FFN: LayerNorm, then two linear layers at each position."""

    def __init__(self, width: int, style: AttentionStyle) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, style.eps)
        self.expand = nn.Linear(width, style.expansion * width)
        self.activation = ACTIVATIONS[style.activation]()
        self.project = nn.Linear(style.expansion * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.activation(self.expand(self.norm(x))))


@contextmanager
def record_attention_maps(trunk: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Yield a dict that receives the weights of each attention block, by the block's name, as the trunk runs."""
    maps: dict[str, Tensor] = {}

    def record_weights(name: str, attention: RelativeAttention, inputs: tuple[Tensor, ...]) -> None:
        maps[name] = attention.weights(*inputs)

    def merge_groups(name: str, block: Any, inputs: tuple[Tensor, ...], _: Tensor) -> None:
        maps[name] = block.merge_weights(maps[name], inputs[0].shape)

    with ExitStack() as hooks:
        for path, block in trunk.named_modules():
            attention = getattr(block, "attention", None)
            if not isinstance(attention, RelativeAttention):
                continue
            name = path.removeprefix("stages.")
            hooks.enter_context(attention.register_forward_pre_hook(partial(record_weights, name)))
            # MaxViT attends within groups of positions, whose weights must be put back onto the whole grid.
            if hasattr(block, "merge_weights"):
                hooks.enter_context(block.register_forward_hook(partial(merge_groups, name)))
        yield maps
