"""Any timm model behind the trunk-and-head interface. timm is imported only when one is asked for."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.networks.network import Head, Network, Spec, State
from sightsmith.networks.timm_models.heads import cut_head, pooled
from sightsmith.networks.timm_models.trunks import POOLED, TimmTrunk, TokenTrunk
from sightsmith.networks.weights.loading import CHECK, check_fit, is_ours, unset_weights
from sightsmith.support.errors import SightsmithError, first_line, nearest, require, some

_USUAL_SIDE = 224
# Arguments of timm's factory rather than of a network. Some would fetch or open a file.
_NOT_MODEL_ARGS = r"pretrained.*|checkpoint_path|cache_dir|model_name|features_only|scriptable|device|dtype"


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
class TimmSpec(Spec):
    family: ClassVar[str] = "timm"
    name: str
    stochastic_depth: float = 0.0
    pad_to_patches: bool = False  # otherwise a vision transformer ignores what lies beyond its last whole patch
    model_args: dict[str, Any] = field(default_factory=dict, hash=False)  # for timm, as in its config.json
    head_classes: int = 0  # of the checkpoint whose head is kept whole; with 0, the features are timm's pooled ones

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")
        require(self.head_classes >= 0, "'head_classes' must be at least 0.")
        refused = [key for key in self.model_args if re.fullmatch(_NOT_MODEL_ARGS, key)]
        require(not refused, f"'model_args' may only describe the network; take out {some(refused)}.")

    @classmethod
    def named(cls, name: str) -> "TimmSpec":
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
        side = self.model_args.get("patch_size", int(found[1])) if found else 1
        return side if isinstance(side, int) else 1

    @property
    def finetuning_recipe(self) -> str:
        return "finetune-transformer" if re.match(r"(test_)?(vit|deit|flexivit|beit|eva)", self.name) else "finetune"

    @property
    def timm_name(self) -> str:
        return self.name

    @property
    def _padded_size(self) -> tuple[int, ...]:
        padded = self.pad_to_patches and not re.search("distilled|relpos", self.name)  # those have no `TokenTrunk`
        return tuple(side + -side % self.patch * padded for side in self.size)

    def timm_model(self, **options: Any) -> Any:
        import timm

        height, width = self._padded_size
        if guest_config(self.name).fixed_input_size or "img_size" in self.model_args:
            options["img_size"] = height if height == width else (height, width)
        if self.stochastic_depth:
            options["drop_path_rate"] = self.stochastic_depth
        return timm.create_model(self.name, **self.model_args | options)

    def build(self, num_classes: int) -> Network:
        from timm.models import VisionTransformer

        with self._running():
            if self.head_classes:
                cut_head(model := self.timm_model(num_classes=self.head_classes), whole=True)
            else:
                (model := self.timm_model()).reset_classifier(0)
            plain = type(model) is VisionTransformer and hasattr(model.patch_embed, "grid_size")
            kind = TokenTrunk if plain and not hasattr(model.patch_embed, "backbone") else TimmTrunk
            trunk = kind(model, _probes(self.size)[:1])
        return Network(trunk, Head([POOLED], trunk.widths[POOLED], num_classes))

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except SightsmithError:
            raise
        except (RuntimeError, AssertionError, TypeError, ValueError, KeyError) as error:
            lacking = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if lacking and lacking[1] == "drop_path_rate" and self.stochastic_depth:
                raise SightsmithError(
                    f"timm:{self.name} has no stochastic depth; set stochastic_depth = 0, or take another recipe."
                ) from error
            if lacking and lacking[1] in self.model_args:
                raise SightsmithError(
                    f"timm:{self.name} has no option '{lacking[1]}'; take it out of model_args."
                ) from error
            given = f" with the model_args {self.model_args}" if self.model_args else ""
            raise SightsmithError(
                f"timm:{self.name} does not run at {self.size[0]}x{self.size[1]}{given} ({first_line(error)}); "
                f"{'correct those, or ' if given else ''}give another --size, or leave it out."
            ) from error

    def keeping_head(self, state: State, path: Path, num_classes: int) -> "TimmSpec":
        if is_ours(state):
            return replace(self, head_classes=int(state.get("trunk.model.head_classes", 0)))
        return replace(self, head_classes=num_classes if self._classes_in(state, path) == num_classes else 0)

    @torch.no_grad()
    def translate(self, state: State, path: Path) -> State:
        """With timm's own output for a probe, which the loaded network must give too.

        timm's loader is not used, because for some families it accepts a partial checkpoint.
        """
        classes = self._classes_in(state, path)
        model, state = self._upgraded(state, path, classes)
        state = {key: value for key, value in state.items() if not key.startswith("AuxLogits.")}
        check_fit(state, model.state_dict(), path)
        model.load_state_dict(state, strict=False)

        other, probe = _probes(self._padded_size).split(1)
        with self._running():
            expected, head = model.eval()(probe), dict[str, Tensor]()
            whole = bool(classes and self.head_classes)
            logits: Any = model(other) if whole else None
            if classes and (linear := cut_head(model, whole)):
                weight, bias = linear
                if bias is None:  # several layers' biases, in whatever shares the head takes them
                    bias = (logits - F.linear(pooled(model, model.forward_features(other)).flatten(1), weight))[0]
                head = {"head.linear.weight": weight, "head.linear.bias": bias}
            else:  # only its features are wanted, and timm's are those of the model without classes
                model.reset_classifier(0)
                expected = model(probe) if classes else expected
        trunk = {f"trunk.model.{key}": value for key, value in model.state_dict().items()}
        return {**trunk, **head, f"{CHECK}input": probe, f"{CHECK}output": expected}

    def _classes_in(self, state: State, path: Path) -> int:
        config = guest_config(self.name)
        layers = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []

        def count(of: State) -> int:
            return next((len(of[f"{layer}.weight"]) for layer in layers if f"{layer}.weight" in of), 0)

        return count(state) or (config.num_classes and count(self._upgraded(state, path, config.num_classes)[1]))

    def _upgraded(self, state: State, path: Path, classes: int) -> tuple[Any, State]:
        """An empty model, and the state through its family's filter, which knows older names and other sizes."""
        from timm.models import model_entrypoint

        with self._running(), unset_weights():
            model = self.timm_model(num_classes=classes)
        upgrade = getattr(inspect.getmodule(model_entrypoint(self.name)), "checkpoint_filter_fn", None)
        try:
            return model, upgrade(dict(state), model) if upgrade else state
        except (RuntimeError, KeyError, AttributeError, AssertionError, ValueError) as error:
            raise SightsmithError(
                f"{path} does not fit timm:{self.name} ({first_line(error)}); give weights made for it."
            ) from error


def _probes(size: tuple[int, ...]) -> Tensor:
    """Two pictures of noise, the second with more contrast."""
    first, second = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    return torch.stack([first, 4 * second - 2])
