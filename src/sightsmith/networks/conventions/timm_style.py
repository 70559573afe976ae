"""One of our networks with the methods and attributes that programs built on timm call."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from sightsmith.networks.conventions.channels import RGB
from sightsmith.networks.conventions.feature_maps import (
    Indices,
    as_staged,
    cut_after,
    find_levels,
    named_blocks,
    resolve_indices,
    run_blocks,
)
from sightsmith.networks.network import Head, Network, StagedTrunk
from sightsmith.support.errors import require

_GLOBAL_POOLS = ("avg", "max", "")


class TimmStyleNetwork(Network):
    """A network without auxiliary heads, with timm's interface. Its tensors have the names that they have in ours."""

    trunk: StagedTrunk
    output_fmt = "NCHW"
    num_prefix_tokens = 0  # None of our networks has a class token.

    def __init__(self, network: Network, num_classes: int, global_pool: str) -> None:
        super().__init__(as_staged(network.trunk), network.head)
        self.in_chans = RGB
        self.num_classes = num_classes
        self.head_hidden_size = self.num_features
        self.grad_checkpointing = False
        self._set_global_pool(global_pool)

        self.levels = find_levels(self.trunk, RGB)
        self.feature_info = [
            {"module": level.module, "num_chs": level.channels, "reduction": level.reduction} for level in self.levels
        ]

    def forward(self, pictures: Tensor) -> Tensor:  # type: ignore[override]
        return self.forward_head(self.forward_features(pictures))

    def forward_features(self, pictures: Tensor) -> Tensor:
        """Return the trunk's last map."""
        last_map, _ = run_blocks(self.trunk, pictures, (), recompute=self.grad_checkpointing)
        return last_map

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        """Return the logits for the trunk's last map, or with `pre_logits` the input of the classifying layer."""
        if self.global_pool == "avg":
            return self._run_head(x, pre_logits)
        if self.global_pool == "max":
            return self._run_head(x.amax((2, 3), keepdim=True), pre_logits)

        # Without pooling, each position goes through the head as a 1×1 map.
        count, _, height, width = x.shape
        positions = x.permute(0, 2, 3, 1).flatten(0, 2)[:, :, None, None]
        return self._run_head(positions, pre_logits).unflatten(0, (count, height, width)).permute(0, 3, 1, 2)

    def forward_intermediates(
        self,
        x: Tensor,
        indices: Indices = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """Return the trunk's last map and the maps that `indices` picks from `feature_info`, or only the latter.

        `norm` asks timm's models for the trunk's final norm. Our trunks have none, since theirs is in the head.
        """
        require(output_fmt == "NCHW", "sightsmith's networks give maps as NCHW; leave out output_fmt.")
        names = [self.levels[index].module for index in resolve_indices(indices, len(self.levels))]
        last_map, maps = run_blocks(self.trunk, x, names, stop_early or intermediates_only, self.grad_checkpointing)
        return maps if intermediates_only else (last_map, maps)

    def prune_intermediate_layers(
        self, indices: Indices = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Remove the layers that `forward_intermediates` does not need for these maps, and return the maps' indices."""
        kept = resolve_indices(indices, len(self.levels))
        cut_after(self.trunk, self.levels[max(kept)])
        if prune_head:
            self.head = Head(self.head.taps, self.levels[max(kept)].channels, num_classes=1)
            self.reset_classifier(0, "")
        return kept

    def get_classifier(self) -> nn.Module:
        """Return the classifying layer."""
        return self.head.linear

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """Replace the classifying layer by a new one. With no classes, the network gives that layer's input."""
        require(num_classes >= 0, f"num_classes must be at least 0, not {num_classes}.")
        if global_pool is not None:
            self._set_global_pool(global_pool)
        like = next(self.trunk.parameters())
        layer: Any = nn.Identity()
        if num_classes:
            layer = nn.Linear(self.num_features, num_classes, device=like.device, dtype=like.dtype)
        self.head.linear = layer
        self.num_classes = num_classes

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Save memory in training, by running each block again in the backward pass."""
        self.grad_checkpointing = enable

    def no_weight_decay(self) -> set[str]:
        """Return the names of the tables of relative biases, which timm's optimisers then do not decay."""
        return {name for name, _ in self.named_parameters() if name.endswith(".bias.table")}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        """Return a function that gives the depth of a named parameter or module, in blocks or in stages."""
        stages = [f"trunk.stages.{name}" for name in self.trunk.stages]
        groups = stages if coarse else list(named_blocks(self.trunk))

        def depth(name: str) -> int:
            matches = (index for index, group in enumerate(groups) if f"{name}.".startswith(f"{group}."))
            return next(matches, len(groups))

        return depth

    def _set_global_pool(self, global_pool: str) -> None:
        """Choose how the last map is pooled."""
        require(global_pool in _GLOBAL_POOLS, f"global_pool takes 'avg', 'max' or '', not {global_pool!r}.")
        self.global_pool = global_pool

    def _run_head(self, x: Tensor, pre_logits: bool) -> Tensor:
        """Run the paper's head, which averages the map, up to its classifying layer or to its end."""
        maps = {self.head.taps[0]: x}
        return self.head.dropout(self.head.features(maps)) if pre_logits else self.head(maps)
