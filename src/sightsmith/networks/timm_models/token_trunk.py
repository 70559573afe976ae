"""timm's plain vision transformer as a trunk, whose tokens are laid out as feature maps."""

from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import FeatureMaps, HeatMapInputs, Trunk
from sightsmith.networks.timm_models.heads import POOLED, PoolingStage, pool_features
from sightsmith.networks.timm_models.trunk import middle_stages, top_level_blocks
from sightsmith.support.errors import SightsmithError

TAP_NORM_EPSILON = 1e-6


def is_plain_transformer(model: Any) -> bool:
    """Return whether a model is timm's `VisionTransformer` itself, with a fixed grid and no convolutional backbone."""
    from timm.models import VisionTransformer  # timm takes seconds to import, and our own networks do not need it.

    if type(model) is not VisionTransformer:
        return False
    return hasattr(model.patch_embed, "grid_size") and not hasattr(model.patch_embed, "backbone")


class TokenTrunk(Trunk):
    """A vision transformer without its classifier. Its stages are its blocks, s0, s1 and so on, and then "pooled".

    The tap "s3" gives that block's patch tokens as a map. "s3.patches" gives the same, and "s3.class" the class token
    as a 1×1 map, both after a LayerNorm without weights, as the model normalises its last block's tokens. The input
    is padded to whole patches.
    """

    def __init__(self, model: Any, probe: Tensor) -> None:
        super().__init__()
        self.model = model.eval()
        self._stages = _split_into_stages(model)
        with torch.no_grad():
            maps = self._run_stages(probe, list(self._stages))
        self.model.train()

        self.widths = {name: x.shape[1] for name, x in maps.items()}
        block_names = [name for name in self._stages if name != POOLED]
        for name in block_names:
            if model.cls_token is not None:
                self.widths[f"{name}.class"] = model.embed_dim
            self.widths[f"{name}.patches"] = model.embed_dim

        middle_taps = [f"{name}.patches" for name in middle_stages(block_names)]
        self.transfer_taps = (*middle_taps, POOLED)

    @property
    def peak_taps(self) -> tuple[str, ...]:
        """The maximum and the minimum of the last block's patch tokens. Their values have a sign, so both count."""
        last_patches = f"s{len(self.model.blocks) - 1}.patches"
        return f"{last_patches}:peak", f"{last_patches}:trough"

    def forward(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        self.check_taps(taps)
        return self._run_stages(pictures, taps)

    def heat_map_inputs(self, pictures: Tensor, taps: Collection[str]) -> HeatMapInputs:
        """Run the trunk for a heat map.

        A head that reads only the output of attention pooling, as SigLIP's does, has no positions. To give it some,
        the pooling runs on each token alone, and a token that gets less than an even share of attention counts less.
        None counts more, since the most attention goes to a few tokens that hold the whole picture's gist.
        """
        if set(taps) != {POOLED} or not _pools_by_one_query(self.model):
            return super().heat_map_inputs(pictures, taps)
        tokens = pictures
        for name, stage in self._stages.items():
            tokens = self.model.norm(tokens) if name == POOLED else stage(tokens)

        _, token_count, width = tokens.shape
        alone = pool_features(self.model, tokens.reshape(-1, 1, width)).reshape(-1, token_count, self.widths[POOLED])
        weights = (token_count * _attention_shares(self.model.attn_pool, tokens)).clamp(max=1)
        position_map = _as_map(alone * weights[:, :, None], self.model.patch_embed.grid_size)
        return HeatMapInputs({POOLED: pool_features(self.model, tokens)}, {POOLED: position_map})

    def blocks(self) -> list[nn.Module]:
        """Return the transformer's blocks."""
        return top_level_blocks(self.model)

    def stage_modules(self) -> dict[str, nn.Module]:
        """Return the stages by name. They hand each other tokens rather than maps."""
        return self._stages

    def resize_weight(self, key: str, value: Tensor) -> Tensor:
        """Resample position embeddings that were made for another square input. Other tensors stay as they are."""
        from timm.layers import resample_abs_pos_embed  # timm takes seconds to import.

        if key != "trunk.model.pos_embed":
            return value
        num_prefix_tokens = 0 if self.model.no_embed_class else self.model.num_prefix_tokens
        side = (value.shape[1] - num_prefix_tokens) ** 0.5
        if not side.is_integer():
            return value
        return resample_abs_pos_embed(value, self.model.patch_embed.grid_size, num_prefix_tokens=num_prefix_tokens)

    def _run_stages(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        """Run the stages up to the last that is tapped. Unlike `forward`, this works before `widths` is known."""
        x = pictures
        maps: dict[str, Tensor] = {}
        for name, stage in self._stages.items():
            x = stage(x)
            maps |= self._tapped_maps(name, x, taps)
            if maps and maps.keys() >= set(taps):
                break
        return maps

    def _tapped_maps(self, stage: str, output: Tensor, taps: Collection[str]) -> FeatureMaps:
        """Return the maps that `taps` asks of one stage's output."""
        if stage == POOLED:
            return {POOLED: output} if POOLED in taps else {}

        first_patch = self.model.num_prefix_tokens  # The class token and any register tokens come first.
        grid = self.model.patch_embed.grid_size
        maps = {}
        if stage in taps:
            maps[stage] = _as_map(output[:, first_patch:], grid)
        if f"{stage}.class" in taps:
            maps[f"{stage}.class"] = _as_map(self._normalise(output[:, :1]), (1, 1))
        if f"{stage}.patches" in taps:
            maps[f"{stage}.patches"] = _as_map(self._normalise(output[:, first_patch:]), grid)
        return maps

    def _normalise(self, tokens: Tensor) -> Tensor:
        """Apply a LayerNorm without weights."""
        return F.layer_norm(tokens, (self.model.embed_dim,), eps=TAP_NORM_EPSILON)


def _pools_by_one_query(model: Any) -> bool:
    """Return whether a transformer has only patch tokens, and pools them by the attention of one learnt query."""
    pooling = model.attn_pool
    return getattr(pooling, "latent_len", 0) == 1 and pooling.pos_embed is None and not model.num_prefix_tokens


def _attention_shares(pooling: Any, tokens: Tensor) -> Tensor:
    """Return each of the N×T tokens' share of the pooling's attention, as a mean over its heads."""
    head_shape = pooling.num_heads, pooling.head_dim
    query = pooling.q_norm(pooling.q(pooling.latent).reshape(head_shape))
    keys = pooling.k_norm(pooling.kv(tokens).unflatten(2, (2, *head_shape))[:, :, 0])  # N×T×heads×C
    return ((keys * query).sum(3) * pooling.scale).softmax(1).mean(2)


def _as_map(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """Lay N×HW×C tokens out as an N×C×H×W map."""
    return tokens.transpose(1, 2).unflatten(2, grid)


def _split_into_stages(model: Any) -> dict[str, nn.Module]:
    """Return a stage for each block, with the embedding in the first, and then one for the final norm and pooling."""
    stages: dict[str, nn.Module] = {f"s{index}": block for index, block in enumerate(model.blocks)}
    stages["s0"] = nn.Sequential(_Embedding(model), model.blocks[0])
    stages[POOLED] = nn.Sequential(model.norm, PoolingStage(model, [*stages.values(), model.norm]))
    return stages


class _Embedding(nn.Module):
    """The layers that turn pictures into a vision transformer's tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.patches = model.patch_embed
        self.norm = model.norm_pre
        self.add_positions = model._pos_embed
        # `add_positions` uses the model's direct parameters. Listing them here makes them count as this stage's.
        self.tokens = nn.ParameterList(model.parameters(recurse=False))

    def forward(self, pictures: Tensor) -> Tensor:
        height, width = self.patches.img_size
        if pictures.shape[2] > height or pictures.shape[3] > width:  # Padding would then cut the picture.
            raise SightsmithError(f"This transformer is built for {height}x{width}; create it with a larger size.")
        if pictures.shape[2:] != (height, width):
            pictures = F.pad(pictures, (0, width - pictures.shape[3], 0, height - pictures.shape[2]))
        return self.norm(self.add_positions(self.patches(pictures)))
