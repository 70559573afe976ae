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


def preprocessing_for(spec: Spec, weights: Path | None) -> Preprocessing:
    """timm surrounds a picture with the mean colour in its border mode, and otherwise with black."""
    found = schema.parse(Preprocessing, {"size": spec.size, **preprocessing_settings(spec, weights)}, weights)
    if found.fit == "pad":
        red, green, blue = (round(255 * level) for level in found.mean)
        return replace(found, fill=(red, green, blue))
    return replace(found, fill=(0, 0, 0)) if found.crop_fraction > 1 else found


def is_model_name(word: str) -> bool:
    return word.lower() in CATALOGUE or word.startswith(TIMM_PREFIX)


def load_public(run: str, weights: PathLike | None, compute: Compute) -> Classifier:
    if not is_model_name(run):
        raise SightsmithError(
            f"{run} holds no {CONFIG_FILE}; give a folder made by `sightsmith train`, "
            "or a model with public weights from `sightsmith models`."
        )
    spec = find_spec(run)
    require(
        weights or public_checkpoint_name(spec), f"{run} has no public weights; train it first, with --model {run}."
    )
    try:
        file = locate_weights(weights or "auto", spec)
    except WeightsUnavailable as error:
        raise SightsmithError(
            f"The weights of {run} cannot be had ({error.reason}); give a local copy with --weights PATH."
        ) from error
    require(
        not file.with_name(CONFIG_FILE).is_file() or file.name != WEIGHTS_FILE,
        f"{weights} is a run, with its own network and classes; give it in place of {run}.",
    )
    given = None if weights in (None, "auto") else file
    spec = apply_checkpoint_config(spec, given) if given else spec
    classes, aliases = checkpoint_classes(spec, given)
    spec = spec.with_checkpoint_head(read_state_dict(file), file, len(classes))
    network = build_network(spec, len(classes))
    require(
        load_weights(network, spec, file),
        f"{file} has no head for the {len(classes):,} classes that it should have; train on it first, with --weights, "
        "or list its label_names in a config.json beside it.",
    )
    return Classifier(ModelConfig(run, spec, classes, preprocessing_for(spec, given)), network, compute, aliases)
