"""Any timm model behind the trunk-and-head interface. timm is imported only when one is asked for."""

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sightsmith.errors import SightsmithError, first_line, nearest, require
from sightsmith.networks.network import Head, Maps, Network, Spec, State, Trunk
from sightsmith.networks.weights import check_fit

POOLED = "pooled"  # the last stage: the guest's own pooled features, as a 1×1 map
UNPOOLED = "unpooled"  # what it pools, if that is a map


def guest_config(name: str) -> Any:
    """timm's record of a model: its checkpoint and preprocessing."""
    import timm

    # Prefixes such as hf-hub: are refused, so that a stored description can never cause a download.
    if not (re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)):
        raise SightsmithError(f"timm has no model '{name}'; did you mean 'timm:{nearest(name, timm.list_models())}'?")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        architecture = name.split(".")[0]
        closest = nearest(name, [*timm.list_pretrained(f"{architecture}.*"), architecture])
        raise SightsmithError(f"timm has no weights '{name}'; did you mean 'timm:{closest}'?") from None


class GuestTrunk(Trunk):
    def __init__(self, model: Any, probe: Tensor) -> None:
        super().__init__()
        model.reset_classifier(0)
        self.model = model.eval()
        with torch.no_grad():
            self.widths = {name: x.shape[1] for name, x in self._every_stage(probe).items() if name != UNPOOLED}
        self.model.train()
        # The pooled features stand for the last stage, so that is not tapped twice.
        self.transfer_taps = (*tuple(self.widths)[-4:-2], POOLED)

    def forward(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        if set(taps) == {POOLED}:
            return {POOLED: self._pooled(self.model.forward_features(pictures))}
        return self._every_stage(pictures)

    def positions(self, pictures: Tensor, taps: Collection[str]) -> Maps | None:
        """For the pooled features, the guest's own head is shown each position of its last map alone."""
        maps = dict(self._every_stage(pictures))
        if POOLED in taps:
            if (last := maps.get(UNPOOLED)) is None:
                return None
            cells = last.permute(0, 2, 3, 1).flatten(0, 2)[:, :, None, None]
            try:
                pooled = self._pooled(cells.permute(0, 2, 3, 1) if self._channels_last else cells)
            except RuntimeError:  # such as VGG's head, which takes the whole grid
                return None
            maps[POOLED] = pooled.view(len(last), *last.shape[2:], -1).permute(0, 3, 1, 2)
        return maps

    @property
    def _channels_last(self) -> bool:
        return getattr(self.model, "output_fmt", None) == "NHWC"

    def blocks(self) -> list[nn.Module]:
        containers = nn.Sequential | nn.ModuleList
        return [block for child in self.model.children() if isinstance(child, containers) for block in child]

    def sequence(self) -> dict[str, nn.Module]:
        """For the ResNet family, which includes ResNeXt and SE-ResNet."""
        from timm.models import ResNet

        if type(self.model) is not ResNet:
            return {}
        model: Any = self.model
        stem, first = nn.Sequential(model.conv1, model.bn1, model.act1), nn.Sequential(model.maxpool, model.layer1)
        stages: list[Any] = [stem, first, model.layer2, model.layer3, model.layer4, nn.AdaptiveAvgPool2d(1)]
        return dict(zip(self.widths, stages, strict=True))

    def _pooled(self, last: Tensor) -> Tensor:
        return self.model.forward_head(last, pre_logits=True).flatten(1)[:, :, None, None]

    def _every_stage(self, pictures: Tensor) -> Maps:
        if hasattr(self.model, "forward_intermediates"):
            last, maps = self.model.forward_intermediates(pictures)
        else:
            last, maps = self._hooked_stages(pictures)
        named = {**{f"s{index}": x for index, x in enumerate(maps)}, POOLED: self._pooled(last)}
        if isinstance(last, Tensor) and last.ndim == 4:
            named[UNPOOLED] = last.permute(0, 3, 1, 2) if self._channels_last else last
        return named

    def _hooked_stages(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        """For models that only name their stages."""
        maps: list[Tensor] = []
        modules = dict(self.model.named_modules())
        stages = [modules.get(stage["module"]) for stage in getattr(self.model, "feature_info", [])]
        hooks = [stage.register_forward_hook(lambda _, __, x: maps.append(x)) for stage in stages if stage]
        try:
            return self.model.forward_features(pictures), [x for x in maps if isinstance(x, Tensor) and x.ndim == 4]
        finally:
            for hook in hooks:
                hook.remove()


@dataclass(frozen=True, kw_only=True)
class GuestSpec(Spec):
    family: ClassVar[str] = "timm"
    name: str
    stochastic_depth: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")

    @classmethod
    def named(cls, name: str) -> "GuestSpec":
        return replace(cls(name=name), size=tuple(guest_config(name).input_size[1:]))

    @property
    def timm_name(self) -> str:
        return self.name

    def timm_model(self, **options: Any) -> Any:
        import timm

        if guest_config(self.name).fixed_input_size:
            options["img_size"] = self.size[0] if self.size[0] == self.size[1] else self.size
        if self.stochastic_depth:
            options["drop_path_rate"] = self.stochastic_depth
        return timm.create_model(self.name, **options)

    def build(self, num_classes: int) -> Network:
        try:
            trunk = GuestTrunk(self.timm_model(), torch.zeros(1, 3, *self.size))
        except (RuntimeError, AssertionError, TypeError) as error:
            raise SightsmithError(
                f"timm:{self.name} does not run at {self.size[0]}x{self.size[1]} ({first_line(error)}); "
                "give another --size, or leave it out."
            ) from error
        return Network(trunk, Head([POOLED], trunk.widths[POOLED], num_classes))

    def translate(self, state: State, path: Path) -> State:
        """Through the family's own filter, which knows its older names and resizes position embeddings.

        timm's loader is not used, because for some families it accepts a partial checkpoint.
        """
        from timm.models import model_entrypoint

        layers = guest_config(self.name).classifier
        weights = [f"{layer}.weight" for layer in ([layers] if isinstance(layers, str) else layers or [])]
        model = self.timm_model(num_classes=next((len(state[key]) for key in weights if key in state), 0))
        family = inspect.getmodule(model_entrypoint(self.name))
        if upgrade := getattr(family, "checkpoint_filter_fn", None):
            try:
                state = upgrade(state, model)
            except (RuntimeError, KeyError, AttributeError, AssertionError) as error:
                raise SightsmithError(
                    f"{path} does not fit timm:{self.name} ({first_line(error)}); give weights made for it."
                ) from error
        state = {key: value for key, value in state.items() if not key.startswith("AuxLogits.")}
        check_fit(state, model.state_dict(), path)
        model.load_state_dict(state, strict=False)

        classifier = model.get_classifier()
        head = classifier.state_dict() if isinstance(classifier, nn.Linear | nn.Conv2d) else {}
        model.reset_classifier(0)
        return {
            **{f"trunk.model.{key}": value for key, value in model.state_dict().items()},
            **{f"head.linear.{key}": value for key, value in head.items() if len(head) == 2},
        }
