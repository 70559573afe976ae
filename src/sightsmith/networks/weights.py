"""Reading a checkpoint and fitting it into a network, or saying what does not fit."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sightsmith.errors import SightsmithError, first_line, require, some
from sightsmith.networks.attention import resize_bias_table
from sightsmith.networks.foreign import State, translate
from sightsmith.networks.guest import GuestSpec, guest_config
from sightsmith.networks.network import Network, Spec


def read_state(path: Path) -> State:
    """The tensors of a safetensors file or a PyTorch state dict. No stored code runs."""
    require(path.is_file(), f"There is no weights file {path}; check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            state: Any = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format has its own ways to be damaged
        raise SightsmithError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}); "
            "give a whole .safetensors file or a plain state dict."
        ) from error
    for wrapper in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    require(
        isinstance(state, dict) and all(isinstance(value, Tensor) for value in state.values()),
        f"{path} is not a state dict; save the model's state_dict() and give that.",
    )
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}


def load_weights(network: Network, spec: Spec, path: Path) -> bool:
    """Load the trunk, and the heads as far as they apply. True if the whole main head was loaded too."""
    state = read_state(path)
    if not any(key.startswith("trunk.") for key in state):
        state = _from_timm(spec, state, path) if isinstance(spec, GuestSpec) else translate(state, spec)
    own = network.state_dict()
    state = {key: _adapted(key, value, own.get(key)) for key, value in state.items()}

    def part(prefix: str, of: State) -> set[str]:
        return {key for key in of if key.startswith(prefix)}

    def shapes(prefix: str, of: State) -> dict[str, torch.Size]:
        return {key: of[key].shape for key in part(prefix, of) if "num_batches_tracked" not in key}

    # Auxiliary heads may be absent on either side. A classifying layer belongs to one set of classes.
    left_out = {"head.linear."} if shapes("head.linear.", state) != shapes("head.linear.", own) else set()
    if part("head.", state) == part("head.linear.", state) and left_out:
        left_out.add("head.")  # a transfer head, or none: nothing of the paper's head to load
    for name in ("auxiliary.lower.", "auxiliary.upper."):
        if not (part(name, state) and part(name, own)):
            left_out.add(name)
        elif left_out & {"head.linear."}:
            left_out.add(f"{name}linear.")
    require(
        len(part("head.linear.", state)) == 2 or (isinstance(spec, GuestSpec) and not part("head.", state)),
        f"{path} does not fit this network: it lacks head.linear.weight or its bias; give the whole checkpoint.",
    )
    skipped = tuple(left_out)
    state = {key: value for key, value in state.items() if not key.startswith(skipped)}
    check_fit(state, {key: value for key, value in own.items() if not key.startswith(skipped)}, path)
    network.load_state_dict(state, strict=False)
    return not left_out & {"head.linear."}


def check_fit(state: State, own: State, path: Path) -> None:
    problems = {
        "it lacks": [key for key in own if key not in state and "num_batches_tracked" not in key],
        "the network has no": [key for key in state if key not in own],
        "shapes differ in": [
            f"{key} ({list(value.shape)} for {list(own[key].shape)})"
            for key, value in state.items()
            if key in own and value.shape != own[key].shape
        ],
    }
    found = [f"{problem} {some(keys, 3)}" for problem, keys in problems.items() if keys]
    require(not found, f"{path} does not fit this network: {'; '.join(found)}; give weights made for it.")


def _adapted(key: str, value: Tensor, own: Tensor | None) -> Tensor:
    if own is None or value.shape == own.shape:
        return value
    if key.endswith(".bias.table") and value.ndim == 3:  # made at another input size
        return resize_bias_table(value, (own.shape[1], own.shape[2]))
    if value.shape[:2] == own.shape[:2] and value.numel() == own.numel() and {value.ndim, own.ndim} == {2, 4}:
        return value.reshape(own.shape)  # a 1×1 convolution for a linear layer, or the reverse
    return value


def _from_timm(spec: GuestSpec, state: State, path: Path) -> State:
    """Through timm's own loader, which knows each family's older names and resizes position embeddings."""
    config = guest_config(spec.name)
    classifiers = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []
    classes = next((len(state[f"{name}.weight"]) for name in classifiers if f"{name}.weight" in state), 0)
    overlay = {"state_dict": state, "num_classes": classes, "custom_load": False, "label_offset": 0}
    try:
        model = spec.timm_model(pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes)
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300] or first_line(error)
        raise SightsmithError(f"{path} does not fit timm:{spec.name}: {cause}; give weights made for it.") from error
    classifier = model.get_classifier()
    head = classifier.state_dict() if isinstance(classifier, nn.Linear | nn.Conv2d) else {}
    model.reset_classifier(0)
    return {
        **{f"trunk.model.{key}": value for key, value in model.state_dict().items()},
        **{f"head.linear.{key}": value for key, value in head.items() if len(head) == 2},
    }
