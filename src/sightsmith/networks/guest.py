"""Any timm model behind the trunk-and-head interface. timm is imported only when one is asked for."""

import inspect
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from sightsmith.errors import SightsmithError, first_line, nearest, require
from sightsmith.networks.guest_trunks import POOLED, GuestTrunk, TokenTrunk
from sightsmith.networks.network import Head, Network, Spec, State
from sightsmith.networks.weights import check_fit, unset_weights

_USUAL_SIDE = 224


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


@dataclass(frozen=True, kw_only=True)
class GuestSpec(Spec):
    family: ClassVar[str] = "timm"
    name: str
    stochastic_depth: float = 0.0
    pad_to_patches: bool = False  # otherwise a vision transformer ignores what lies beyond its last whole patch

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")

    @classmethod
    def named(cls, name: str) -> "GuestSpec":
        """At the size of its public weights. A transformer that only gives features is brought down to 224 px."""
        import timm

        name = timm.models.get_deprecated_models().get(name) or name  # an old name has no record of its weights
        config, spec = guest_config(name), cls(name=name, pad_to_patches=True)
        if spec.patch > 1 and config.num_classes == 0 and config.input_size[1] > _USUAL_SIDE:
            side = round(_USUAL_SIDE / spec.patch) * spec.patch
            return replace(spec, size=(side, side))
        return replace(spec, size=tuple(config.input_size[1:]))

    @property
    def patch(self) -> int:
        """The side of a plain vision transformer's patches, which timm puts in its name; 1 for other networks."""
        found = re.match(r"(?:vit|deit3?|flexivit)_.*patch(\d+)", self.name)
        return int(found[1]) if found else 1

    @property
    def finetuning_recipe(self) -> str:
        return "finetune-transformer" if re.match(r"(test_)?(vit|deit|flexivit|beit|eva)", self.name) else "finetune"

    @property
    def timm_name(self) -> str:
        return self.name

    def timm_model(self, **options: Any) -> Any:
        import timm

        height, width = (side + -side % self.patch * self.pad_to_patches for side in self.size)
        if guest_config(self.name).fixed_input_size:
            options["img_size"] = height if height == width else (height, width)
        if self.stochastic_depth:
            options["drop_path_rate"] = self.stochastic_depth
        return timm.create_model(self.name, **options)

    def build(self, num_classes: int) -> Network:
        from timm.models import VisionTransformer

        probe = torch.rand(1, 3, *self.size, generator=torch.Generator().manual_seed(0))
        try:
            model = self.timm_model()
            plain = type(model) is VisionTransformer and hasattr(model.patch_embed, "grid_size")
            trunk = (TokenTrunk if plain and not hasattr(model.patch_embed, "backbone") else GuestTrunk)(model, probe)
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
        with unset_weights():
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
