"""Any timm model as a trunk, whose stages are the feature maps that timm gives."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sightsmith.networks.network import FeatureMaps, HeatMapInputs, Trunk
from sightsmith.networks.timm_models.heads import POOLED, PoolingStage, pool_features

_UNPOOLED = "unpooled"  # the key of the model's last features before pooling, where those are a map
_CONTAINERS = nn.Sequential | nn.ModuleList
_USUAL_STAGE_COUNT = 5  # A model with more maps than this, all of one shape, gives one for each block.


class TimmTrunk(Trunk):
    """A timm model without its classifier. Its stages are timm's feature maps, s0, s1 and so on, and then "pooled".

    The stages and their widths are found by running the model on `probe`, a batch of one picture.
    """

    def __init__(self, model: Any, probe: Tensor) -> None:
        super().__init__()
        self.model = model.eval()
        with torch.no_grad():
            maps = self._all_maps(probe)
            self.widths = {name: x.shape[1] for name, x in maps.items() if name != _UNPOOLED}
            self._stages = self._split_into_stages(probe, maps)
        self.model.train()

        stages = [name for name in self.widths if name != POOLED]
        shapes = {maps[name].shape for name in stages}
        if len(stages) > _USUAL_STAGE_COUNT and len(shapes) == 1:
            # Neighbouring blocks differ little, so the taps are taken further apart.
            self.transfer_taps = (*middle_stages(stages), POOLED)
        else:
            # The pooled features stand for the last stage, so that is not tapped twice.
            self.transfer_taps = (*stages[-3:-1], POOLED)

    @property
    def peak_taps(self) -> tuple[str, ...]:
        """The peak of the last stage before pooling, if there is one."""
        stages = [name for name in self.widths if name != POOLED]
        return (f"{stages[-1]}:peak",) if stages else ()

    def forward(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        self.check_taps(taps)
        if set(taps) == {POOLED}:
            return {POOLED: pool_features(self.model, self.model.forward_features(pictures))}
        return self._all_maps(pictures)

    def blocks(self) -> list[nn.Module]:
        """Return the model's blocks or stages."""
        return top_level_blocks(self.model)

    def stage_modules(self) -> dict[str, nn.Module]:
        """Return the stages by name, or {} if the model's modules do not simply run one after another."""
        return self._stages

    def heat_map_inputs(self, pictures: Tensor, taps: Collection[str]) -> HeatMapInputs:
        """Run the trunk for a heat map.

        The pooled features have no positions. To give them some, the model's head runs on each position of its last
        map alone.
        """
        maps = self._all_maps(pictures)
        if _UNPOOLED not in maps or POOLED not in taps:
            return HeatMapInputs(maps, maps)

        count, channels, height, width = maps[_UNPOOLED].shape
        single_positions = maps[_UNPOOLED].permute(0, 2, 3, 1).contiguous().view(-1, channels, 1, 1)
        if self._is_channels_last:
            single_positions = single_positions.permute(0, 2, 3, 1)
        try:
            features = pool_features(self.model, single_positions)
        except RuntimeError:  # Some heads, such as VGG's, need the whole grid.
            return HeatMapInputs(maps, None)

        feature_map = features.reshape(count, height, width, -1).permute(0, 3, 1, 2)
        return HeatMapInputs(maps, maps | {POOLED: feature_map})

    @property
    def _is_channels_last(self) -> bool:
        """Whether the model's own modules give N×H×W×C maps."""
        return getattr(self.model, "output_fmt", None) == "NHWC"

    def _channels_first(self, x: Tensor) -> Tensor:
        """Return the output of one of the model's modules as N×C×H×W."""
        return x.permute(0, 3, 1, 2) if self._is_channels_last else x

    def _all_maps(self, pictures: Tensor) -> dict[str, Tensor]:
        """Return the output of every stage, and also the last features before pooling, if those are a map."""
        if hasattr(self.model, "forward_intermediates"):
            features, stage_outputs = self.model.forward_intermediates(pictures)
        else:
            features, calls = _trace(self.model, pictures, _declared_stages(self.model))
            stage_outputs = [call.output for call in calls if _is_map(call.output)]

        maps = {f"s{index}": output for index, output in enumerate(stage_outputs)}
        maps[POOLED] = pool_features(self.model, features)
        if _is_map(features):
            maps[_UNPOOLED] = self._channels_first(features)
        return maps

    def _split_into_stages(self, probe: Tensor, maps: FeatureMaps) -> dict[str, nn.Module]:
        """Group the model's modules into one `nn.Sequential` for each stage, or return {} if that cannot be done.

        The modules are run again on the probe, each on the output of the one before. A stage ends where that output
        equals the model's own map of the stage, in `maps`.
        """
        names = list(self.widths)
        stages: dict[str, nn.Module] = {}
        pending: list[nn.Module] = []  # the modules since the end of the last stage
        x = probe
        try:
            for call in _trace(self.model, probe, _top_level_modules(self.model)).calls:
                x = call.module(x)
                pending.append(call.module)
                name = names[len(stages)]
                if name != POOLED and x.ndim == 4 and _is_close(self._channels_first(x), maps[name]):
                    stages[name] = nn.Sequential(*pending)
                    pending = []
            ends_as_the_model = _is_close(pool_features(self.model, x), maps[POOLED])
        except Exception:  # The modules take other arguments, or do not follow one another.
            return {}

        stages[POOLED] = nn.Sequential(*pending, PoolingStage(self.model, [*stages.values(), *pending]))
        return stages if ends_as_the_model and list(stages) == names else {}


def top_level_blocks(model: nn.Module) -> list[nn.Module]:
    """Return the members of those of the model's children that are containers."""
    return [block for child in model.children() if isinstance(child, _CONTAINERS) for block in child]


def middle_stages(stages: list[str]) -> list[str]:
    """Return the stages half and three quarters of the way through, whose features keep more texture and colour."""
    indices = [max(0, len(stages) * quarters // 4 - 1) for quarters in (2, 3)]
    return list(dict.fromkeys(stages[index] for index in indices))


def _top_level_modules(model: nn.Module) -> list[nn.Module]:
    """Return the model's children, with each container replaced by its members."""
    modules: list[nn.Module] = []
    for child in model.children():
        modules += child if isinstance(child, _CONTAINERS) else [child]
    return modules


def _declared_stages(model: Any) -> list[nn.Module]:
    """Return the modules that timm's `feature_info` names as the ends of the model's stages."""
    modules = dict(model.named_modules())
    names = [stage["module"] for stage in getattr(model, "feature_info", [])]
    return [modules[name] for name in names if modules.get(name)]


class _TracedCall(NamedTuple):
    """One call of a module, with what it returned."""

    module: nn.Module
    output: Any


class _Trace(NamedTuple):
    """The output of a model's `forward_features`, and some of the calls that led to it, in order."""

    features: Any
    calls: list[_TracedCall]


def _trace(model: Any, pictures: Tensor, modules: Iterable[nn.Module]) -> _Trace:
    """Run the model up to its head, and record each call of one of `modules`."""
    calls: list[_TracedCall] = []

    def record(module: nn.Module, _: object, output: Any) -> None:
        calls.append(_TracedCall(module, output))

    with ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_hook(record))
        features = model.forward_features(pictures)
    return _Trace(features, calls)


def _is_map(value: object) -> bool:
    """Return whether a module's output is a feature map, rather than tokens or several tensors."""
    return isinstance(value, Tensor) and value.ndim == 4


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors have the same shape and, but for rounding, the same values."""
    return actual.shape == expected.shape and torch.allclose(actual, expected, rtol=1e-4, atol=0)
