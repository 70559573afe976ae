"""Work out which network a checkpoint was made for, and reconcile that with the network that the user named.

A checkpoint is described by a run's model.json, by timm's config.json, or by the flags of timm's training script.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sightsmith.networks.catalogue import CATALOGUE, TIMM_PREFIX, spec_from_values
from sightsmith.networks.network import Spec
from sightsmith.networks.timm_models.spec import TimmSpec, timm_pretrained_config, without_tag
from sightsmith.networks.weights.checkpoint_config import CheckpointConfig, read_checkpoint_config
from sightsmith.networks.weights.repository import RUN_CONFIG_FILE
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import newest_version, read_json
from sightsmith.support.hub import WEIGHTS_FILE

# A description may differ from a catalogue entry's in these fields, and still take the entry's public weights.
_FIELDS_FREE_TO_DIFFER = {"size", "stochastic_depth", "dropout", "auxiliary", "lower_auxiliary"}
# For each of timm's architectures that we have our own version of, this gives its name in the catalogue.
_OUR_NAME_BY_ARCHITECTURE = {
    without_tag(entry.checkpoint): name for name, entry in CATALOGUE.items() if entry.checkpoint
}
_OUR_MODEL_ARGS = {"global_pool": "avg", "in_chans": 3}  # timm's arguments for what our own networks always do


def catalogue_checkpoint(spec: Spec) -> str | None:
    """Return timm's name for the public weights of one of our own networks, or None if none fit it."""
    for entry in CATALOGUE.values():
        if entry.checkpoint and _defining_fields(entry.spec) == _defining_fields(spec):
            return entry.checkpoint
    return None


def _defining_fields(spec: Spec) -> dict[str, Any]:
    """Return the family and the fields that decide the shapes of the weights and their meaning."""
    fields = {name: value for name, value in vars(spec).items() if name not in _FIELDS_FREE_TO_DIFFER}
    return fields | {"family": spec.family}


def model_name_from_config(file: Path) -> str | None:
    """Return the name of the network that a checkpoint's config describes, or None if it has no config.

    That is a catalogue name if we have exactly that network, and `timm:NAME` otherwise.
    """
    config = read_checkpoint_config(file)
    if not config.architecture:
        return None

    our_name = _OUR_NAME_BY_ARCHITECTURE.get(without_tag(config.architecture))
    if our_name and not _has_custom_model_args(config) and config.size in (None, CATALOGUE[our_name].spec.size):
        return our_name
    return TIMM_PREFIX + _timm_spec_from_config(config, file).name


def apply_checkpoint_config(spec: Spec, file: Path) -> Spec:
    """Return the named network with what its checkpoint's config adds, or refuse a checkpoint for another network.

    The checkpoint's input size is taken only if `spec` has its network's default size, as any other is a choice.
    """
    if file.name == WEIGHTS_FILE:
        run_config_file = newest_version(file.with_name(RUN_CONFIG_FILE))
        if run_config_file.is_file():
            return _apply_run_config(spec, run_config_file, file)

    config = read_checkpoint_config(file)
    if isinstance(spec, TimmSpec):
        return _apply_to_timm_model(spec, config, file)
    return _apply_to_our_network(spec, config, file)


def _apply_run_config(spec: Spec, run_config_file: Path, file: Path) -> Spec:
    """Merge in the description that a run stored, if both are of timm models.

    Our own networks are not compared, because a run's weights may start a variant of its network.
    """
    run_config = read_json(run_config_file)
    network_values = run_config.get("network") if isinstance(run_config, dict) else None
    if not isinstance(spec, TimmSpec) or not isinstance(network_values, dict):
        return spec

    run_spec = spec_from_values(network_values, run_config_file)
    return _merge_timm_specs(spec, run_spec, file) if isinstance(run_spec, TimmSpec) else spec


def _apply_to_timm_model(spec: TimmSpec, config: CheckpointConfig, file: Path) -> TimmSpec:
    """Return a timm model's description with the config's tag, model arguments and size."""
    config = replace(config, architecture=config.architecture or spec.name)
    checkpoint_spec = _timm_spec_from_config(config, file)
    has_default_size = spec.size == TimmSpec.from_name(spec.name).size

    merged = _merge_timm_specs(spec, checkpoint_spec, file)
    return replace(merged, size=checkpoint_spec.size) if has_default_size and config.size else merged


def _apply_to_our_network(spec: Spec, config: CheckpointConfig, file: Path) -> Spec:
    """Return the description with the config's size, after checking that the config describes this very network."""
    architecture = without_tag(catalogue_checkpoint(spec) or "")
    if config.architecture and (without_tag(config.architecture) != architecture or _has_custom_model_args(config)):
        raise _wrong_network_error(file, _timm_spec_from_config(config, file))

    our_name = _OUR_NAME_BY_ARCHITECTURE.get(architecture)
    has_default_size = our_name is not None and spec.size == CATALOGUE[our_name].spec.size
    return replace(spec, size=config.size) if has_default_size and config.size else spec


def _merge_timm_specs(spec: TimmSpec, checkpoint_spec: TimmSpec, file: Path) -> TimmSpec:
    """Add the checkpoint's tag, model arguments and `head_classes` to `spec`, or refuse if the two contradict."""
    checkpoint_args = checkpoint_spec.model_args
    do_args_differ = any(
        key in checkpoint_args and checkpoint_args[key] != value for key, value in spec.model_args.items()
    )
    if do_args_differ or _current_architecture(spec) != _current_architecture(checkpoint_spec):
        raise _wrong_network_error(file, checkpoint_spec)

    # A tag names weights rather than a network, so the checkpoint's comes first.
    has_tag = "." in checkpoint_spec.name
    return replace(
        spec,
        name=checkpoint_spec.name if has_tag else spec.name,
        model_args=checkpoint_args | spec.model_args,
        head_classes=checkpoint_spec.head_classes,
    )


def _current_architecture(spec: TimmSpec) -> str:
    """Return the name of the architecture, with a deprecated name replaced by timm's present one."""
    return without_tag(TimmSpec.from_name(spec.name).name)


def _wrong_network_error(file: Path, checkpoint_spec: TimmSpec) -> SightsmithError:
    """Return the error for a checkpoint that was made for another network than the one that was named."""
    model_args = f" with {checkpoint_spec.model_args}" if checkpoint_spec.model_args else ""
    return SightsmithError(
        f"{file} was made for timm:{checkpoint_spec.name}{model_args}, which is not the network that you named; "
        f"name timm:{checkpoint_spec.name} instead, or give other --weights."
    )


def _timm_spec_from_config(config: CheckpointConfig, file: Path) -> TimmSpec:
    """Return the timm model that a checkpoint's config describes."""
    import timm  # timm takes seconds to import, and our own networks do not need it.

    input_channels = config.input_size[0] if config.input_size else 3
    channels = config.model_args.get("in_chans", input_channels)
    require(channels == 3, f"{file} takes pictures of {channels} channels; give weights made for RGB.")

    tagged_name = f"{config.architecture}.{config.tag}"
    model_args = {key: value for key, value in config.model_args.items() if not _is_ignored_argument(key)}
    try:
        name = tagged_name if timm.is_model_pretrained(tagged_name) else str(config.architecture)
        spec = replace(TimmSpec.from_name(name), model_args=model_args)
    except SightsmithError as error:
        raise SightsmithError(f"{file} is described as a network that cannot be built here: {error}") from error

    # For weights as they were published, without a classifier, `from_name` has already chosen the best size.
    published_size = tuple(timm_pretrained_config(spec.name).input_size[1:])
    if config.size is None or (config.size == published_size and not config.num_classes):
        return spec
    return replace(spec, size=config.size)


def _is_ignored_argument(argument: str) -> bool:
    """Return whether one of timm's model arguments is left out of a description.

    The classes are counted in the weights, the channels are always three, and drop rates are for the recipe to set.
    """
    return argument in ("num_classes", "in_chans") or ("drop" in argument and argument.endswith("_rate"))


def _has_custom_model_args(config: CheckpointConfig) -> bool:
    """Return whether the config's model arguments make another network than our own of that architecture."""
    for argument, value in config.model_args.items():
        if argument in _OUR_MODEL_ARGS:
            if value != _OUR_MODEL_ARGS[argument]:
                return True
        elif value is not None and argument != "img_size" and not _is_ignored_argument(argument):
            return True
    return False
