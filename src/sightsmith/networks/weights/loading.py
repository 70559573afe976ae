"""Reading a checkpoint and fitting it into a network, or saying what does not fit."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sightsmith.networks.attention import resize_bias_table
from sightsmith.networks.network import Network, Spec, State
from sightsmith.support.errors import SightsmithError, require, some

REFERENCES = "novelty.references"  # in a model's file, beside the network's own tensors
CHECK = "check."  # in a translated state: an input, and the output that the original model gives for it
_LINEAR = "head.linear."


class unset_weights(TorchFunctionMode):
    """Build networks without drawing their random weights, which takes seconds, when a file will set them all."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("uniform_", "normal_", "erfinv_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            return tensor.detach().fill_(0.01)
        return function(*args, **(kwargs or {}))


def read_checkpoint(path: Path) -> Any:
    """All that a safetensors or PyTorch file holds. No stored code runs."""
    require(path.is_file(), f"There is no weights file {path}; check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm's training script stores its flags so
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format has its own ways to be damaged
        raise SightsmithError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}); "
            "give a whole .safetensors file or a plain state dict."
        ) from error


def read_state(path: Path) -> State:
    """The tensors of a state dict or a training checkpoint; the averaged ones, if it has both."""
    state = read_checkpoint(path)
    for wrapper in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    require(
        isinstance(state, dict) and all(isinstance(value, Tensor) for value in state.values()),
        f"{path} is not a state dict; save the model's state_dict() and give that.",
    )
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}


def is_ours(keys: Iterable[str]) -> bool:
    """Whether a state dict has sightsmith's names."""
    return any(key.startswith("trunk.") for key in keys)


def load_weights(network: Network, spec: Spec, path: Path) -> bool:
    """Load the trunk, and the heads as far as they apply. True if the whole main head was loaded too."""
    state = read_state(path)
    state.pop(REFERENCES, None)
    state.pop("head.bank", None)  # of normal patches
    if not is_ours(state):
        state = spec.translate(state, path)
    probe, expected = state.pop(f"{CHECK}input", None), state.pop(f"{CHECK}output", None)
    linear = [state[key] for key in (f"{_LINEAR}weight", f"{_LINEAR}bias") if key in state]
    own = network.state_dict()
    state = {key: _adapted(network, key, value, own.get(key)) for key, value in state.items()}

    # Some of timm's checkpoints have no classifying layer.
    has_head = len(_shapes(state, _LINEAR)) == 2 or (spec.timm_name and not _shapes(state, "head."))
    skipped = _parts_left_out(state, own)
    state, own = ({key: value for key, value in of.items() if not key.startswith(skipped)} for of in (state, own))
    check_fit(state, own, path)
    require(has_head, f"{path} does not fit this network: it lacks {_LINEAR}weight or bias; give the whole checkpoint.")
    network.load_state_dict(state, strict=False)
    if probe is not None and expected is not None:
        require(expected.isfinite().all(), f"{path} gives outputs that are not numbers; give a sound checkpoint.")
        require(
            _gives(network, linear, probe, expected),
            f"With {path}, timm:{spec.timm_name} answers otherwise here than in timm itself; name another --model.",
        )
    return _LINEAR not in skipped


@torch.no_grad()
def _gives(network: Network, linear: list[Tensor], probe: Tensor, expected: Tensor) -> bool:
    training = network.training
    found = network.eval().features(probe)
    network.train(training)
    found, expected = F.linear(found, *linear) if linear else found, expected.flatten(1)
    return found.shape == expected.shape and bool((found - expected).abs().max() <= 1e-3 * expected.abs().max())


def _parts_left_out(state: State, own: State) -> tuple[str, ...]:
    """Auxiliary heads may be absent on either side, and a classifying layer belongs to one set of classes."""
    auxiliary = ("auxiliary.lower.", "auxiliary.upper.")
    parts = [head for head in auxiliary if not (_shapes(state, head) and _shapes(own, head))]
    if _shapes(state, _LINEAR) != _shapes(own, _LINEAR):
        parts += [_LINEAR, *(f"{head}linear." for head in auxiliary)]
        if _shapes(state, "head.") == _shapes(state, _LINEAR):  # a transfer head: nothing of the paper's is there
            parts.append("head.")
    return tuple(parts)


def _shapes(state: State, prefix: str) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items() if key.startswith(prefix)}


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


def _adapted(network: Network, key: str, value: Tensor, own: Tensor | None) -> Tensor:
    if own is None or value.shape == own.shape:
        return value
    if key.endswith(".bias.table") and value.ndim == 3:  # made at another input size
        return resize_bias_table(value, (own.shape[1], own.shape[2]))
    if value.shape[:2] == own.shape[:2] and value.numel() == own.numel() and {value.ndim, own.ndim} == {2, 4}:
        return value.reshape(own.shape)  # a 1×1 convolution for a linear layer, or the reverse
    return network.trunk.adapted(key, value)
