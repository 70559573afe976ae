"""Models that need no training: a network with its public weights and their classes."""

from pathlib import Path

from sightsmith import schema
from sightsmith.classifier.card import Card
from sightsmith.classifier.card_format import CARD_FILE
from sightsmith.classifier.classifier import Classifier
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, WeightsUnavailable, require
from sightsmith.files import PathLike
from sightsmith.networks.catalogue import CATALOGUE, GUEST_PREFIX, find_spec
from sightsmith.networks.creation import build
from sightsmith.networks.network import Spec
from sightsmith.networks.public import checkpoint_name, input_settings, locate, public_classes
from sightsmith.networks.weights import load_weights


def preprocessing_for(spec: Spec, weights: Path) -> Preprocessing:
    return schema.parse(Preprocessing, {"size": spec.size, **input_settings(spec, weights)}, weights)


def is_model_name(word: str) -> bool:
    return word.lower() in CATALOGUE or word.startswith(GUEST_PREFIX)


def load_public(run: str, weights: PathLike | None, compute: Compute) -> Classifier:
    if not is_model_name(run):
        raise SightsmithError(
            f"{run} holds no {CARD_FILE}; give a folder made by `sightsmith train`, "
            "or a model with public weights from `sightsmith models`."
        )
    spec = find_spec(run)
    require(checkpoint_name(spec), f"{run} has no public weights; train it first, with --model {run}.")
    try:
        file = locate(weights or "auto", spec)
    except WeightsUnavailable as error:
        raise SightsmithError(
            f"The weights of {run} cannot be had ({error.reason}); give a local copy with --weights PATH."
        ) from error
    classes, aliases = public_classes(spec)
    network = build(spec, len(classes))
    require(
        load_weights(network, spec, file),
        f"{file} has no head for the {len(classes):,} public classes; train on it first, with --weights.",
    )
    return Classifier(Card(run, spec, classes, preprocessing_for(spec, file)), network, compute, aliases)
