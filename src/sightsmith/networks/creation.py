"""Build a network from its name or description, and load its weights."""

from collections.abc import Collection
from numbers import Integral
from pathlib import Path
from typing import Any

from torch import nn

from sightsmith.networks.catalogue import CATALOGUE, find_spec
from sightsmith.networks.conventions.channels import RGB, find_input_convolutions, set_input_channels
from sightsmith.networks.conventions.feature_maps import FeatureNetwork, Indices, as_staged, find_levels
from sightsmith.networks.conventions.inputs import describe_input, input_config
from sightsmith.networks.network import Network, Spec, StateDict
from sightsmith.networks.timm_models.spec import TimmSpec
from sightsmith.networks.weights.loading import lacks_head_layers, load_state, read_state_dict
from sightsmith.networks.weights.provenance import apply_checkpoint_config
from sightsmith.networks.weights.public import locate_weights, public_checkpoint_name, public_pretrained_config
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import PathLike
from sightsmith.support.options import public_function
from sightsmith.support.quantities import Size
from sightsmith.support.schema import with_changes

_IMAGENET_CLASSES = 1000
_OUR_NAME_BY_TIMM_ARGUMENT = {"img_size": "size", "drop_path_rate": "stochastic_depth", "drop_rate": "dropout"}
_OTHER_TIMM_ARGUMENTS = ("global_pool", "output_stride")


@public_function
def create_model(
    name: PathLike | Spec,
    num_classes: int | None = None,
    weights: PathLike | None = None,
    size: int | str | Size | None = None,
    *,
    pretrained: bool = False,
    in_chans: int = 3,
    features_only: bool = False,
    out_indices: Indices = None,
    **changes: object,
) -> Any:
    """Build a plain `nn.Module` from a catalogue name, `timm:NAME`, a TOML file or a description.

    It tells what input it needs in `input_size`, `mean` and `std`, and in timm's `pretrained_cfg`.

    Args:
        name: The network.
        num_classes: The number of outputs, or 0 for the pooled features. By default it is 1,000, or with `pretrained`
            that of the public weights.
        weights: None, "auto" for the public weights, a file, a run folder or `hf:REPO`. Their classifying layer is
            kept if it has `num_classes` outputs.
        size: The input size: one side, or (height, width).
        pretrained: Whether to load the public weights.
        in_chans: The number of input channels. Filters that were trained on RGB are adapted to it.
        features_only: Whether to give a list of feature maps in place of logits. `feature_info` describes them.
        out_indices: Which of those maps to give: their indices, or a number of the last ones.
        **changes: Fields of the description to change, as a TOML file would.
    """
    check_arguments(0 if num_classes is None else num_classes, in_chans, features_only, out_indices)
    spec = find_spec(name, size)
    if changes:
        _refuse_timm_arguments(spec, changes)
        spec = with_changes(spec, changes, "create_model")

    if pretrained:
        require(weights in (None, "auto"), "pretrained=True means the public weights; give either it or `weights`.")
        check_public_weights(spec)
        weights = "auto"
    if num_classes is None:
        public_config = public_pretrained_config(spec) if pretrained else {}
        num_classes = int(public_config.get("num_classes", _IMAGENET_CLASSES))

    file = None if weights in (None, "none") else locate_weights(str(weights), spec)
    if file and weights != "auto":
        # The checkpoint's config may set model arguments and a size, but the caller's size comes first.
        spec = find_spec(apply_checkpoint_config(spec, file), size)

    network: nn.Module
    if features_only:
        network = _create_feature_network(spec, in_chans, file, out_indices)
    else:
        network = _create_network(spec, num_classes, in_chans, file)
        remove_unused_dropout(network, num_classes, changes)
    describe_input(network, input_config(spec, file), in_chans, spec.size)
    return network


def build_network(spec: Spec, num_classes: int) -> Network:
    """Return a network with random weights, after checking that it runs at its input size."""
    network = spec.build(num_classes)
    spec.check_size(network)
    return network


def build_with_classes(spec: Spec, num_classes: int) -> Network:
    """Return a network with random weights. With no classes, it ends before its classifying layer."""
    network = build_network(spec, num_classes or 1)
    if num_classes == 0:
        network.set_submodule("head.linear", nn.Identity())
        network.auxiliary.clear()
    return network


def remove_unused_dropout(network: Network, num_classes: int, changes: Collection[str]) -> None:
    """Turn off the dropout of a network without the classifying layer that it is for, unless the caller has set it."""
    if num_classes == 0 and "dropout" not in changes:
        network.head.dropout.p = 0.0


def check_arguments(num_classes: int, in_chans: int, features_only: bool, out_indices: Indices) -> None:
    """Refuse those values of `create_model`'s arguments that no network can take."""
    require(features_only or out_indices is None, "out_indices chooses among feature maps; add features_only=True.")
    for name, count, least in (("num_classes", num_classes, 0), ("in_chans", in_chans, 1)):
        is_whole = isinstance(count, Integral) and not isinstance(count, bool)
        require(is_whole and count >= least, f"{name} must be a whole number of at least {least}, not {count!r}.")


def check_public_weights(spec: Spec) -> None:
    """Refuse `pretrained=True` for a network that has no public weights, and name those of ours that have."""
    names = ", ".join(name for name, entry in CATALOGUE.items() if entry.checkpoint)
    require(
        public_checkpoint_name(spec),
        f"This network has no public weights; leave out pretrained=True, or take one of {names} with its layers "
        "unchanged.",
    )


def load_into(network: Network, spec: Spec, state: StateDict, file: Path, in_chans: int) -> None:
    """Load a checkpoint into a network that was built for RGB, and leave the network with `in_chans` channels."""
    if isinstance(network.head.linear, nn.Identity) and lacks_head_layers(state):
        # The checkpoint has nothing for the head's own layers, and the features must not pass through random ones.
        network.use_transfer_head(network.head.taps, 1)
        network.set_submodule("head.linear", nn.Identity())

    if in_chans != RGB and _has_filters_for(network, spec, state, in_chans):
        set_input_channels(network, in_chans, spec.size, is_trained=False)
        load_state(network, spec, state, file)
    else:
        load_state(network, spec, state, file)
        set_input_channels(network, in_chans, spec.size, is_trained=True)


def _refuse_timm_arguments(spec: Spec, changes: Collection[str]) -> None:
    """Refuse an argument of `timm.create_model` that is no field of the description, and say what takes its place."""
    for argument in (*_OUR_NAME_BY_TIMM_ARGUMENT, *_OTHER_TIMM_ARGUMENTS):
        if argument in changes and not hasattr(spec, argument):
            our_name = _OUR_NAME_BY_TIMM_ARGUMENT.get(argument, "")
            advice = f"give '{our_name}'" if hasattr(spec, our_name) else "import sightsmith.timm and call that"
            raise SightsmithError(f"'{argument}' is an argument of timm.create_model; {advice} instead.")


def _has_filters_for(network: Network, spec: Spec, state: StateDict, in_chans: int) -> bool:
    """Return whether a checkpoint was saved from a network of ours that already had `in_chans` channels."""
    keys = [f"{name}.weight" for name in find_input_convolutions(network, spec.size)]
    return all(key in state and state[key].shape[1:2] == (in_chans,) for key in keys)


def _create_network(spec: Spec, num_classes: int, in_chans: int, file: Path | None) -> Network:
    """Return a network that gives logits or pooled features, with the weights of `file` if there is one."""
    if file is None:
        network = build_with_classes(spec, num_classes)
        set_input_channels(network, in_chans, spec.size, is_trained=False)
        return network

    state = read_state_dict(file)
    spec = spec.with_checkpoint_head(state, file, num_classes)
    network = build_with_classes(spec, num_classes)
    load_into(network, spec, state, file, in_chans)
    return network


def _create_feature_network(spec: Spec, in_chans: int, file: Path | None, out_indices: Indices) -> nn.Module:
    """Return a network that gives feature maps. For a timm model, that is the one that timm itself makes."""
    if isinstance(spec, TimmSpec):
        state = _create_network(spec, 0, RGB, file).get_submodule("trunk.model").state_dict() if file else None
        timm_network = spec.build_feature_network(state, out_indices)
        set_input_channels(timm_network, in_chans, spec.size, is_trained=file is not None)
        return timm_network

    network = _create_network(spec, 0, in_chans, file)
    spec.align_grids(network)
    trunk = as_staged(network.trunk)
    return FeatureNetwork(trunk, find_levels(trunk, in_chans), out_indices)
