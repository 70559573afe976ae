"""The description of a timm model: how it is built, and how its checkpoints are converted.

timm takes seconds to import, and our own networks do not need it, so each function here imports it for itself.
"""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.networks.network import Head, Network, Spec, StateDict
from sightsmith.networks.timm_models.heads import POOLED, cut_head, pool_features
from sightsmith.networks.timm_models.token_trunk import TokenTrunk, is_plain_transformer
from sightsmith.networks.timm_models.trunk import TimmTrunk
from sightsmith.networks.weights.loading import (
    PROBE_INPUT_KEY,
    PROBE_OUTPUT_KEY,
    SkipRandomInit,
    check_fit,
    has_our_keys,
)
from sightsmith.support.errors import SightsmithError, closest_match, first_line, require, short_list

_USUAL_SIDE = 224
# These are arguments of timm's factory rather than of a network, and some would fetch or open a file.
_FACTORY_ARGUMENTS = r"pretrained.*|checkpoint_path|cache_dir|model_name|features_only|scriptable|device|dtype"


def without_tag(name: str) -> str:
    """Return the architecture in a timm name: "resnet18" for "resnet18.a1_in1k", where the tag names the weights."""
    return name.split(".")[0]


def timm_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for a model, which says where its weights are and what input they need."""
    import timm

    # Prefixes such as hf-hub: are refused, so that a stored description can never cause a download.
    if not (re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)):
        raise SightsmithError(
            f"timm has no model '{name}'; did you mean 'timm:{closest_match(name, timm.list_models())}'?"
        )
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        architecture = without_tag(name)
        closest = closest_match(name, [*timm.list_pretrained(f"{architecture}.*"), architecture])
        raise SightsmithError(f"timm has no weights '{name}'; did you mean 'timm:{closest}'?") from None


class _ModelAndState(NamedTuple):
    """A timm model whose weights are not yet set, and a state dict in that model's names."""

    model: Any
    state: StateDict


@dataclass(frozen=True, kw_only=True)
class TimmSpec(Spec):
    """The description of a timm model, which is built with our own linear layer in place of its classifier."""

    family: ClassVar[str] = "timm"
    name: str
    stochastic_depth: float = 0.0
    pad_to_patches: bool = False  # Without this, a vision transformer ignores what lies beyond its last whole patch.
    model_args: dict[str, Any] = field(default_factory=dict, hash=False)  # keywords for timm, as in its config.json
    # The number of classes of the checkpoint whose head is kept whole. With 0, the features are timm's pooled ones.
    head_classes: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.stochastic_depth < 1, "'stochastic_depth' must be at least 0 and below 1.")
        require(self.head_classes >= 0, "'head_classes' must be at least 0.")
        factory_arguments = [key for key in self.model_args if re.fullmatch(_FACTORY_ARGUMENTS, key)]
        require(
            not factory_arguments,
            f"'model_args' may only describe the network; take out {short_list(factory_arguments)}.",
        )

    @classmethod
    def from_name(cls, name: str) -> "TimmSpec":
        """Describe a model at the input size of its public weights.

        A vision transformer whose weights have no classifier, such as DINOv2, is brought down to about 224 px.
        """
        import timm

        # timm has no record of the weights under a deprecated name.
        name = timm.models.get_deprecated_models().get(name) or name
        config = timm_pretrained_config(name)
        spec = cls(name=name, pad_to_patches=True)

        if spec.patch_size > 1 and config.num_classes == 0 and config.input_size[1] > _USUAL_SIDE:
            side = round(_USUAL_SIDE / spec.patch_size) * spec.patch_size
            return replace(spec, size=(side, side))
        return replace(spec, size=tuple(config.input_size[1:]))

    @property
    def patch_size(self) -> int:
        """The side of a plain vision transformer's patches, which timm puts in its name, or 1 for other networks."""
        match = re.match(r"(?:vit|deit3?|flexivit)_.*patch(\d+)", self.name)
        if not match:
            return 1
        side = self.model_args.get("patch_size", int(match[1]))
        return side if isinstance(side, int) else 1

    @property
    def finetuning_recipe(self) -> str:
        """The default recipe from pretrained weights. Vision transformers have their own."""
        return "finetune-transformer" if re.match(r"(test_)?(vit|deit|flexivit|beit|eva)", self.name) else "finetune"

    @property
    def timm_name(self) -> str:
        """The model's name in timm."""
        return self.name

    def build(self, num_classes: int) -> Network:
        """Return the network with random weights."""
        with self._explain_timm_errors():
            if self.head_classes:
                model = self._create_timm_model(num_classes=self.head_classes)
                cut_head(model, keep_whole=True)
            else:
                model = self._create_timm_model()
                model.reset_classifier(0)

            probe = _noise_pictures(self.size)[:1]
            trunk = TokenTrunk(model, probe) if is_plain_transformer(model) else TimmTrunk(model, probe)
        return Network(trunk, Head([POOLED], trunk.widths[POOLED], num_classes))

    def build_feature_network(self, state: StateDict | None, out_indices: Sequence[int] | int | None) -> nn.Module:
        """Return timm's own `features_only` model. `state` holds its weights in timm's names, if it has any."""
        options: dict[str, Any] = {"features_only": True, "out_indices": out_indices}
        if state is not None:
            overlay = {"state_dict": state, "input_size": (3, *self._padded_size)}
            options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
        try:
            return self._create_timm_model(**options)
        except (RuntimeError, AssertionError, IndexError, TypeError) as error:
            raise SightsmithError(
                f"timm:{self.name} cannot give these feature maps ({first_line(error)}); "
                "correct out_indices or the model's options, or name another model."
            ) from error

    def with_checkpoint_head(self, state: StateDict, path: Path, num_classes: int) -> "TimmSpec":
        """Set `head_classes`: as our own checkpoint records it, or to `num_classes` if timm's has that many."""
        if has_our_keys(state):
            return replace(self, head_classes=int(state.get("trunk.model.head_classes", 0)))
        has_same_classes = self._count_classes(state, path) == num_classes
        return replace(self, head_classes=num_classes if has_same_classes else 0)

    @torch.no_grad()
    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert a timm state dict, by loading it into timm's model and cutting off that model's classifier.

        The result also holds a probe picture and timm's own output for it, which the loaded network must give too.
        """
        num_classes = self._count_classes(state, path)
        model = self._load_timm_model(state, path, num_classes)
        keep_whole = num_classes > 0 and self.head_classes > 0
        bias_probe, probe = _noise_pictures(self._padded_size).split(1)

        head: StateDict = {}
        with self._explain_timm_errors():
            expected = model(probe)
            bias_probe_logits: Any = model(bias_probe) if keep_whole else None
            linear = cut_head(model, keep_whole) if num_classes else None
            if linear:
                weight, bias = linear
                if bias is None:
                    bias = _measure_bias(model, weight, bias_probe, bias_probe_logits)
                head = {"head.linear.weight": weight, "head.linear.bias": bias}
            else:
                # No linear layer is kept, so the check is of the features, which timm gives once it has no classes.
                model.reset_classifier(0)
                if num_classes:
                    expected = model(probe)

        trunk = {f"trunk.model.{key}": value for key, value in model.state_dict().items()}
        return {**trunk, **head, PROBE_INPUT_KEY: probe, PROBE_OUTPUT_KEY: expected}

    @property
    def _padded_size(self) -> tuple[int, ...]:
        """The input size that timm's model is built for: `size`, rounded up to whole patches if the trunk pads."""
        # Only a `TokenTrunk` pads, and the distilled and relative-position transformers do not get one.
        if not self.pad_to_patches or re.search("distilled|relpos", self.name):
            return self.size
        return tuple(side + -side % self.patch_size for side in self.size)

    def _create_timm_model(self, **options: Any) -> Any:
        """Return timm's own model, with its classifier and with random weights."""
        import timm

        height, width = self._padded_size
        if timm_pretrained_config(self.name).fixed_input_size or "img_size" in self.model_args:
            options["img_size"] = height if height == width else (height, width)
        if self.stochastic_depth:
            options["drop_path_rate"] = self.stochastic_depth
        return timm.create_model(self.name, **(self.model_args | options))

    def _load_timm_model(self, state: StateDict, path: Path, num_classes: int) -> Any:
        """Return timm's own model with these weights, in evaluation mode.

        timm's loader is not used, because for some families it accepts a partial checkpoint.
        """
        model, state = self._apply_checkpoint_filter(state, path, num_classes)
        # Some Inception checkpoints have an auxiliary head, which the model is built without.
        state = {key: value for key, value in state.items() if not key.startswith("AuxLogits.")}
        check_fit(state, model.state_dict(), path)
        model.load_state_dict(state, strict=False)
        return model.eval()

    def _apply_checkpoint_filter(self, state: StateDict, path: Path, num_classes: int) -> _ModelAndState:
        """Pass a state dict through timm's filter for this family, which knows older names and other input sizes."""
        from timm.models import model_entrypoint

        with self._explain_timm_errors(), SkipRandomInit():
            model = self._create_timm_model(num_classes=num_classes)

        family_module = inspect.getmodule(model_entrypoint(self.name))
        checkpoint_filter = getattr(family_module, "checkpoint_filter_fn", None)
        if checkpoint_filter is None:
            return _ModelAndState(model, state)
        try:
            return _ModelAndState(model, checkpoint_filter(dict(state), model))
        except (RuntimeError, KeyError, AttributeError, AssertionError, ValueError) as error:
            raise SightsmithError(
                f"{path} does not fit timm:{self.name} ({first_line(error)}); give weights made for it."
            ) from error

    def _count_classes(self, state: StateDict, path: Path) -> int:
        """Return the number of outputs of a timm checkpoint's classifier, or 0 if it has none."""
        config = timm_pretrained_config(self.name)
        num_classes = _classifier_outputs(state, config)
        if num_classes == 0 and config.num_classes:
            # The classifier may be there under an older name.
            filtered_state = self._apply_checkpoint_filter(state, path, config.num_classes).state
            num_classes = _classifier_outputs(filtered_state, config)
        return num_classes

    @contextmanager
    def _explain_timm_errors(self) -> Iterator[None]:
        """Turn a failure to build or run timm's model into a `SightsmithError` that says what to change."""
        try:
            yield
        except SightsmithError:
            raise
        except (RuntimeError, AssertionError, TypeError, ValueError, KeyError) as error:
            raise SightsmithError(self._failure_message(error)) from error

    def _failure_message(self, error: Exception) -> str:
        """Return a sentence that names the likeliest cause of timm's error: one option, or else the input size."""
        if isinstance(error, TypeError):
            if self.stochastic_depth and _rejects_option(self.name, "drop_path_rate", self.stochastic_depth):
                return f"timm:{self.name} has no stochastic depth; set stochastic_depth = 0, or take another recipe."
            for option, value in self.model_args.items():
                if _rejects_option(self.name, option, value):
                    return (
                        f"timm:{self.name} has no option '{option}' that takes {value!r} ({first_line(error)}); "
                        "correct it, or take it out of model_args."
                    )

        failure = f"timm:{self.name} does not run at {self.size[0]}x{self.size[1]}"
        advice = "give another --size, or leave it out."
        if self.model_args:
            return f"{failure} with the model_args {self.model_args} ({first_line(error)}); correct those, or {advice}"
        return f"{failure} ({first_line(error)}); {advice}"


def _rejects_option(name: str, option: str, value: object) -> bool:
    """Return whether timm raises a TypeError when the model is built with this one option.

    No signature tells which options a model has, because timm hands them down as `**kwargs`.
    """
    import timm

    options: dict[str, Any] = {option: value}
    try:
        with torch.device("meta"):
            timm.create_model(name, **options)
    except Exception as error:
        return isinstance(error, TypeError)
    return False


def _classifier_outputs(state: StateDict, config: Any) -> int:
    """Return the number of outputs of the classifying layer that timm's config names, or 0 if the state lacks it."""
    layers = [config.classifier] if isinstance(config.classifier, str) else config.classifier
    for layer in layers or []:
        if f"{layer}.weight" in state:
            return len(state[f"{layer}.weight"])
    return 0


def _measure_bias(cut_model: Any, weight: Tensor, picture: Tensor, logits: Tensor) -> Tensor:
    """Return the bias with which our linear layer gives the logits that the model gave for a picture before its cut.

    It is measured rather than copied, because a head may add its layers' biases in any proportions.
    """
    features = pool_features(cut_model, cut_model.forward_features(picture)).flatten(1)
    return (logits - F.linear(features, weight))[0]


def _noise_pictures(size: tuple[int, ...]) -> Tensor:
    """Return two fixed pictures of noise, the second with more contrast."""
    first, second = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    return torch.stack([first, 4 * second - 2])
