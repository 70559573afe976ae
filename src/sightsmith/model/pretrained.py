"""Models that need no training: a network with its public weights and their classes."""

from dataclasses import replace
from pathlib import Path

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import CONFIG_FILE, ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.model.torch_model import Classifier
from sightsmith.networks.catalogue import CATALOGUE, TIMM_PREFIX, find_spec
from sightsmith.networks.creation import build_network
from sightsmith.networks.network import Spec
from sightsmith.networks.weights.loading import load_weights, read_state_dict
from sightsmith.networks.weights.provenance import apply_checkpoint_config
from sightsmith.networks.weights.public import (
    checkpoint_classes,
    locate_weights,
    preprocessing_settings,
    public_checkpoint_name,
)
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, WeightsUnavailable, require
from sightsmith.support.files import PathLike
from sightsmith.support.hub import WEIGHTS_FILE


def checkpoint_preprocessing(spec: Spec, weights: Path | None) -> Preprocessing:
    """Return the preprocessing that a checkpoint expects, or that the public weights expect if `weights` is None."""
    settings = {"size": spec.size, **preprocessing_settings(spec, weights)}
    preprocessing = schema.parse(Preprocessing, settings, weights)

    # timm surrounds a picture with the mean colour in its border mode, and otherwise with black.
    if preprocessing.fit == "pad":
        red, green, blue = (round(255 * level) for level in preprocessing.mean)
        return replace(preprocessing, fill=(red, green, blue))
    if preprocessing.crop_fraction > 1:
        return replace(preprocessing, fill=(0, 0, 0))
    return preprocessing


def is_model_name(name: str) -> bool:
    """Return whether a name is in the catalogue, or has the prefix of a timm model."""
    return name.lower() in CATALOGUE or name.startswith(TIMM_PREFIX)


def load_pretrained(name: str, weights: PathLike | None, compute: Compute) -> Classifier:
    """Return the named network as a classifier, with its public weights or with the checkpoint that `weights` gives."""
    # `load` tries this last, so a name that is no model's is most likely meant as the path of a run.
    require(
        is_model_name(name),
        f"{name} holds no {CONFIG_FILE}; give a folder made by `sightsmith train`, "
        "or a model with public weights from `sightsmith models`.",
    )
    spec = find_spec(name)
    file = _find_checkpoint(name, spec, weights)

    # The user's own checkpoint may have a config.json beside it, with other classes, layers or preprocessing.
    user_file = None if weights in (None, "auto") else file
    if user_file:
        spec = apply_checkpoint_config(spec, user_file)
    classes, aliases = checkpoint_classes(spec, user_file)
    spec = spec.with_checkpoint_head(read_state_dict(file), file, len(classes))

    network = build_network(spec, len(classes))
    has_head = load_weights(network, spec, file)
    require(
        has_head,
        f"{file} has no head for the {len(classes):,} classes that it should have; train on it first, with --weights, "
        "or list its label_names in a config.json beside it.",
    )
    config = ModelConfig(name, spec, classes, checkpoint_preprocessing(spec, user_file))
    return Classifier(config, network, compute, aliases)


def _find_checkpoint(name: str, spec: Spec, weights: PathLike | None) -> Path:
    """Return the file of the weights to load, which is downloaded if need be. Refuse the weights of a run."""
    require(
        weights or public_checkpoint_name(spec), f"{name} has no public weights; train it first, with --model {name}."
    )
    try:
        file = locate_weights(weights or "auto", spec)
    except WeightsUnavailable as error:
        raise SightsmithError(
            f"The weights of {name} are not available ({error.reason}); give a local copy with --weights PATH."
        ) from error

    belongs_to_run = file.name == WEIGHTS_FILE and file.with_name(CONFIG_FILE).is_file()
    require(not belongs_to_run, f"{weights} is a run, with its own network and classes; give it in place of {name}.")
    return file
