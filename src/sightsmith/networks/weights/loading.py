"""Read a checkpoint and load it into a network, or say what does not fit."""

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
from sightsmith.networks.network import Network, Spec, StateDict
from sightsmith.support.errors import SightsmithError, require, short_list

# A model's file holds the features that novelty is measured against under this key, beside the network's tensors.
NOVELTY_REFERENCES_KEY = "novelty.references"
# A converted timm checkpoint holds an input under the first key, and timm's own output for it under the second.
PROBE_INPUT_KEY = "check.input"
PROBE_OUTPUT_KEY = "check.output"
_PROBE_TOLERANCE = 1e-3  # the largest difference from timm's output, as a share of its largest value

_PATCH_BANK_KEY = "head.bank"
_HEAD = "head."
_LINEAR = "head.linear."
_AUXILIARY_HEADS = ("auxiliary.lower.", "auxiliary.upper.")
_RANDOM_INITIALISERS = ("uniform_", "normal_", "erfinv_", "kaiming_uniform_")


class SkipRandomInit(TorchFunctionMode):
    """A context in which new layers get constant weights, for a network whose weights a file will set.

    Drawing the random weights would take seconds.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _RANDOM_INITIALISERS:
            tensor = args[0] if args else kwargs["tensor"]
            return tensor.detach().fill_(0.01)
        return function(*args, **(kwargs or {}))


def read_checkpoint(path: Path) -> Any:
    """Return all that a safetensors or PyTorch file holds. No code in the file is run."""
    require(path.is_file(), f"There is no weights file {path}; check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        # timm's training script stores its flags as a Namespace.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each format has its own ways to be damaged.
        raise SightsmithError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}); "
            "give a whole .safetensors file or a plain state dict."
        ) from error


def read_state_dict(path: Path) -> StateDict:
    """Return the state dict in a file. Of a training checkpoint, that is the averaged weights if it has them."""
    state = read_checkpoint(path)
    for wrapper in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    require(
        isinstance(state, dict) and all(isinstance(value, Tensor) for value in state.values()),
        f"{path} is not a state dict; save the model's state_dict() and give that.",
    )
    # DistributedDataParallel and torch.compile put these prefixes on every key.
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}


def has_our_keys(keys: Iterable[str]) -> bool:
    """Return whether a state dict has sightsmith's names, rather than timm's or torchvision's."""
    return any(key.startswith("trunk.") for key in keys)


def lacks_head_layers(state: StateDict) -> bool:
    """Return whether a state dict of ours has no layer between its trunk and its classifying layer."""
    return has_our_keys(state) and _shapes(state, _HEAD) == _shapes(state, _LINEAR)


def load_weights(network: Network, spec: Spec, path: Path) -> bool:
    """Load a checkpoint's trunk, and its heads as far as they apply. Return whether the whole main head was loaded."""
    return load_state(network, spec, read_state_dict(path), path)


def load_state(network: Network, spec: Spec, state: StateDict, path: Path) -> bool:
    """Do what `load_weights` does, with a state dict that has been read from `path`."""
    state = dict(state)
    state.pop(NOVELTY_REFERENCES_KEY, None)
    state.pop(_PATCH_BANK_KEY, None)
    if not has_our_keys(state):
        state = spec.convert_checkpoint(state, path)
    probe = state.pop(PROBE_INPUT_KEY, None)
    probe_output = state.pop(PROBE_OUTPUT_KEY, None)

    is_head_loaded = _load_converted(network, state, path, is_head_optional=bool(spec.timm_name))

    if probe is not None and probe_output is not None:
        require(probe_output.isfinite().all(), f"{path} gives outputs that are not numbers; give a sound checkpoint.")
        require(
            _reproduces_output(network, state, probe, probe_output),
            f"With {path}, timm:{spec.timm_name} gives other answers here than in timm itself; name another --model.",
        )
    return is_head_loaded


def _load_converted(network: Network, state: StateDict, path: Path, is_head_optional: bool) -> bool:
    """Load a state dict that has our names, or refuse it. Return whether the main head's linear layer was loaded.

    `is_head_optional` is for timm's checkpoints, some of which have no classifying layer.
    """
    network_state = network.state_dict()
    state = {key: _adapt_shape(network, key, value, network_state.get(key)) for key, value in state.items()}

    skipped_prefixes = _prefixes_to_skip(state, network_state)
    state_to_load = _without_prefixes(state, skipped_prefixes)
    check_fit(state_to_load, _without_prefixes(network_state, skipped_prefixes), path)

    has_weight_and_bias = len(_shapes(state, _LINEAR)) == 2
    has_no_head = not _shapes(state, _HEAD)
    gives_features = not _shapes(network_state, _LINEAR)
    require(
        has_weight_and_bias or gives_features or (is_head_optional and has_no_head),
        f"{path} does not fit this network: it lacks {_LINEAR}weight or bias; give the whole checkpoint.",
    )

    network.load_state_dict(state_to_load, strict=False)
    return _LINEAR not in skipped_prefixes


def check_fit(state: StateDict, network_state: StateDict, path: Path) -> None:
    """Refuse a checkpoint's state dict unless it has the same keys and shapes as the network's."""
    missing = [key for key in network_state if key not in state and "num_batches_tracked" not in key]
    unexpected = [key for key in state if key not in network_state]
    misshapen = [
        f"{key} ({list(value.shape)} for {list(network_state[key].shape)})"
        for key, value in state.items()
        if key in network_state and value.shape != network_state[key].shape
    ]

    keys_by_problem = {"it lacks": missing, "the network has no": unexpected, "shapes differ in": misshapen}
    problems = [f"{problem} {short_list(keys, 3)}" for problem, keys in keys_by_problem.items() if keys]
    require(not problems, f"{path} does not fit this network: {'; '.join(problems)}; give weights made for it.")


def _adapt_shape(network: Network, key: str, value: Tensor, target: Tensor | None) -> Tensor:
    """Bring a checkpoint's tensor to the shape of the network's `target` where that is sound, or else leave it."""
    if target is None or value.shape == target.shape:
        return value

    # A table of relative biases has another shape if it was made at another input size.
    if key.endswith(".bias.table") and value.ndim == 3:
        return resize_bias_table(value, (target.shape[1], target.shape[2]))

    # A 1×1 convolution may stand for a linear layer, or the reverse.
    has_same_values = value.shape[:2] == target.shape[:2] and value.numel() == target.numel()
    if has_same_values and {value.ndim, target.ndim} == {2, 4}:
        return value.reshape(target.shape)

    return network.trunk.resize_weight(key, value)


def _prefixes_to_skip(state: StateDict, network_state: StateDict) -> tuple[str, ...]:
    """Return the key prefixes of the parts that are neither loaded nor compared."""
    # Either side may lack an auxiliary head.
    prefixes = [head for head in _AUXILIARY_HEADS if not (_shapes(state, head) and _shapes(network_state, head))]

    # A classifying layer of another shape belongs to other classes or other features.
    if _shapes(state, _LINEAR) != _shapes(network_state, _LINEAR):
        prefixes.append(_LINEAR)
        prefixes += [f"{head}linear." for head in _AUXILIARY_HEADS]
        # A transfer head is only that layer, so it has no weights for the other layers of the network's own head.
        if _shapes(state, _HEAD) == _shapes(state, _LINEAR):
            prefixes.append(_HEAD)
    return tuple(prefixes)


def _shapes(state: StateDict, prefix: str) -> dict[str, torch.Size]:
    """Return the shapes of the tensors whose keys start with `prefix`."""
    return {key: value.shape for key, value in state.items() if key.startswith(prefix)}


def _without_prefixes(state: StateDict, prefixes: tuple[str, ...]) -> StateDict:
    """Return the tensors whose keys start with none of `prefixes`."""
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


@torch.no_grad()
def _reproduces_output(network: Network, state: StateDict, probe: Tensor, expected: Tensor) -> bool:
    """Return whether the network's features for the probe lead to the expected output.

    They go through the checkpoint's linear layer, if it has one, since the network's own may be for other classes.
    """
    was_training = network.training
    output = network.eval().features(probe)
    network.train(was_training)

    if f"{_LINEAR}weight" in state:
        output = F.linear(output, state[f"{_LINEAR}weight"], state[f"{_LINEAR}bias"])
    expected = expected.flatten(1)
    if output.shape != expected.shape:
        return False
    return bool((output - expected).abs().max() <= _PROBE_TOLERANCE * expected.abs().max())
