"""timm's models as trunks: any model by its feature maps, and a vision transformer by its tokens."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import Maps, Trunk
from sightsmith.networks.timm_models.heads import pooled

POOLED = "pooled"  # the last stage: the guest's own pooled features, as a 1×1 map
UNPOOLED = "unpooled"  # what it pools, if that is a map


class TimmTrunk(Trunk):
    """The stages are timm's feature maps, named s0, s1 and so on, and then the pooled features. The model is cut."""

    def __init__(self, model: Any, probe: Tensor) -> None:
        super().__init__()
        self.model = model.eval()
        with torch.no_grad():
            maps = self._every_stage(probe)
            self.widths = {name: x.shape[1] for name, x in maps.items() if name != UNPOOLED}
            self._sequence = self._find_sequence(probe, maps)
        self.model.train()
        stages = [name for name in self.widths if name != POOLED]
        if len(stages) > 5 and len({maps[name].shape for name in stages}) == 1:  # neighbouring blocks differ little
            self.transfer_taps = (*_spread(stages), POOLED)
        else:  # the pooled features stand for the last stage, so that is not tapped twice
            self.transfer_taps = (*stages[-3:-1], POOLED)

    @property
    def peak_taps(self) -> tuple[str, ...]:
        return tuple(f"{stage}:peak" for stage in list(self.widths)[-2:-1])

    def forward(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        self.check_taps(taps)
        if set(taps) == {POOLED}:
            return {POOLED: pooled(self.model, self.model.forward_features(pictures))}
        return self._every_stage(pictures)

    def blocks(self) -> list[nn.Module]:
        return [block for child in self.model.children() if isinstance(child, _CONTAINERS) for block in child]

    def sequence(self) -> dict[str, nn.Module]:
        return self._sequence

    def tapped(self, stage: str, output: Tensor, taps: Collection[str]) -> Maps:
        return {stage: output if stage == POOLED else self._channels_first(output)} if stage in taps else {}

    def with_positions(self, pictures: Tensor, taps: Collection[str]) -> tuple[Maps, Maps | None]:
        """For the pooled features, the guest's own head is shown each position of its last map alone."""
        maps = dict(self._every_stage(pictures))
        if (last := maps.get(UNPOOLED)) is not None and POOLED in taps:
            cells = last.permute(0, 2, 3, 1).contiguous().view(-1, last.shape[1], 1, 1)
            try:
                each = pooled(self.model, cells.permute(0, 2, 3, 1) if self._channels_last else cells)
            except RuntimeError:  # such as VGG's head, which takes the whole grid
                return maps, None
            return maps, maps | {POOLED: each.reshape(last.shape[0], *last.shape[2:], -1).permute(0, 3, 1, 2)}
        return maps, maps

    @property
    def _channels_last(self) -> bool:
        return getattr(self.model, "output_fmt", None) == "NHWC"

    def _channels_first(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2) if self._channels_last else x

    def _every_stage(self, pictures: Tensor) -> Maps:
        if hasattr(self.model, "forward_intermediates"):
            last, maps = self.model.forward_intermediates(pictures)
        else:  # some models only name their stages
            modules = dict(self.model.named_modules())
            stages = [modules.get(stage["module"]) for stage in getattr(self.model, "feature_info", [])]
            last, calls = _traced(self.model, pictures, filter(None, stages))
            maps = [x for _, x in calls if isinstance(x, Tensor) and x.ndim == 4]
        named = {**{f"s{index}": x for index, x in enumerate(maps)}, POOLED: pooled(self.model, last)}
        if isinstance(last, Tensor) and last.ndim == 4:
            named[UNPOOLED] = self._channels_first(last)
        return named

    def _find_sequence(self, probe: Tensor, maps: Maps) -> dict[str, nn.Module]:
        """Chain the model's modules in the order that they run. Empty unless that gives the model's own maps."""
        units = (
            unit for child in self.model.children() for unit in (child if isinstance(child, _CONTAINERS) else [child])
        )
        names, chain, sequence, x = list(self.widths), list[nn.Module](), dict[str, nn.Module](), probe
        try:
            for unit, _ in _traced(self.model, probe, units)[1]:
                x, name = unit(x), names[len(sequence)]
                chain.append(unit)
                if name != POOLED and x.ndim == 4 and _equal(self._channels_first(x), maps[name]):
                    sequence[name], chain = nn.Sequential(*chain), []
            whole = _equal(pooled(self.model, x), maps[POOLED])
        except Exception:  # its modules take other arguments, or do not follow one another
            return {}
        sequence[POOLED] = nn.Sequential(*chain, _Pool(self.model, sequence.values(), chain))
        return sequence if whole and list(sequence) == names else {}


class TokenTrunk(TimmTrunk):
    """A vision transformer. Each block is a stage, with two more taps: its class token and its patch tokens.

    Those two are normalised as the model normalises its last block's. The input is padded to whole patches.
    """

    def __init__(self, model: Any, probe: Tensor) -> None:
        super().__init__(model, probe)
        stages, width = [name for name in self.widths if name != POOLED], model.embed_dim
        kinds = ["class", "patches"] if model.cls_token is not None else ["patches"]
        self.widths |= {f"{stage}.{kind}": width for stage in stages for kind in kinds}
        self.transfer_taps = (*(f"{stage}.patches" for stage in _spread(stages)), POOLED)

    @property
    def peak_taps(self) -> tuple[str, ...]:
        """A token's numbers have a sign, so they peak both ways."""
        return tuple(f"s{len(self.model.blocks) - 1}.patches:{how}" for how in ("peak", "trough"))

    def forward(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        self.check_taps(taps)
        return self._run_stages(pictures, taps)

    def _run_stages(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        """Run the stages up to the last that is tapped. Unlike `forward`, this works before `widths` is known."""
        x = pictures
        maps: dict[str, Tensor] = {}
        for name, stage in self._sequence.items():
            x = stage(x)
            maps |= self.tapped(name, x, taps)
            if maps and maps.keys() >= set(taps):
                break
        return maps

    def tapped(self, stage: str, output: Tensor, taps: Collection[str]) -> Maps:
        if stage == POOLED:
            return {stage: output} if stage in taps else {}
        prefix, grid, maps = self.model.num_prefix_tokens, self.model.patch_embed.grid_size, {}
        for tap in {stage, f"{stage}.class", f"{stage}.patches"}.intersection(taps):
            tokens = output[:, :1] if tap.endswith(".class") else output[:, prefix:]
            tokens = tokens if tap == stage else F.layer_norm(tokens, (self.model.embed_dim,), eps=1e-6)
            maps[tap] = tokens.transpose(1, 2).unflatten(2, (1, 1) if tap.endswith(".class") else grid)
        return dict(sorted(maps.items()))

    def with_positions(self, pictures: Tensor, taps: Collection[str]) -> tuple[Maps, Maps | None]:
        return Trunk.with_positions(self, pictures, taps)

    def adapted(self, key: str, value: Tensor) -> Tensor:
        """Position embeddings from a square input are resampled."""
        from timm.layers import resample_abs_pos_embed

        prefix = 0 if self.model.no_embed_class else self.model.num_prefix_tokens
        if key != "trunk.model.pos_embed" or not ((value.shape[1] - prefix) ** 0.5).is_integer():
            return value
        return resample_abs_pos_embed(value, self.model.patch_embed.grid_size, num_prefix_tokens=prefix)

    def _every_stage(self, pictures: Tensor) -> Maps:
        self._sequence = self._find_sequence(pictures, {})
        return self._run_stages(pictures, list(self._sequence))

    def _find_sequence(self, probe: Tensor, maps: Maps) -> dict[str, nn.Module]:
        model = self.model
        stages: dict[str, nn.Module] = {f"s{index}": block for index, block in enumerate(model.blocks)}
        stages["s0"] = nn.Sequential(_Embedding(model), model.blocks[0])
        return stages | {POOLED: nn.Sequential(model.norm, _Pool(model, stages.values(), [model.norm]))}


_CONTAINERS = nn.Sequential | nn.ModuleList


class _Embedding(nn.Module):
    """From pictures to a vision transformer's tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.patches, self.norm, self.add_positions = model.patch_embed, model.norm_pre, model._pos_embed
        self.tokens = nn.ParameterList(model.parameters(recurse=False))  # what `add_positions` uses

    def forward(self, pictures: Tensor) -> Tensor:
        height, width = self.patches.img_size
        if pictures.shape[2:] != (height, width):
            pictures = F.pad(pictures, (0, width - pictures.shape[3], 0, height - pictures.shape[2]))
        return self.norm(self.add_positions(self.patches(pictures)))


class _Pool(nn.Module):
    """The guest's head up to its classifying layer. It lists the modules that no earlier stage has."""

    def __init__(self, model: Any, *earlier: Collection[nn.Module]) -> None:
        super().__init__()
        taken = {module for stages in earlier for stage in stages for module in stage.modules()}
        self.parts = nn.ModuleList(child for child in model.children() if taken.isdisjoint(child.modules()))
        self.pooled = MethodType(pooled, model)  # unlike the model itself, this is not registered as a part

    def forward(self, last: Tensor) -> Tensor:
        return self.pooled(last)


def _spread(stages: list[str]) -> list[str]:
    """The blocks half and three quarters of the way through, whose features keep more of texture and colour."""
    return list(dict.fromkeys(stages[max(0, len(stages) * quarters // 4 - 1)] for quarters in (2, 3)))


def _traced(model: Any, pictures: Tensor, modules: Iterator[nn.Module]) -> tuple[Tensor, list[tuple[nn.Module, Any]]]:
    """The model's last features, and each call of `modules` on the way with its output."""
    calls: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_hook(lambda called, _, x: calls.append((called, x))))
        return model.forward_features(pictures), calls


def _equal(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and torch.allclose(found, expected, rtol=1e-4, atol=0)
