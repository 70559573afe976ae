"""Opening runs, and public models that need no training."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from sightsmith import schema
from sightsmith.arguments import public
from sightsmith.classifier.card import Card
from sightsmith.classifier.classifier import Classifier, Model
from sightsmith.classifier.ensemble import Ensemble
from sightsmith.classifier.exported import Exported
from sightsmith.classifier.predictor import Predictor
from sightsmith.classifier.storage import CARD_FILE, holds_model
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.engines.hardware import choose_device
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, WeightsUnavailable, require
from sightsmith.files import PathLike
from sightsmith.networks.catalogue import CATALOGUE, GUEST_PREFIX, find_spec
from sightsmith.networks.creation import build
from sightsmith.networks.network import Spec
from sightsmith.networks.public import WEIGHTS_FILE, checkpoint_name, input_settings, locate, public_classes
from sightsmith.networks.weights import load_weights


@public
def load(
    run: PathLike | Sequence[PathLike],
    *,
    weights: PathLike | None = None,
    device: str | torch.device | None = None,
    engine: str = "auto",
    precision: str = "auto",
    refuse: float | None = None,
) -> Classifier | Exported | Ensemble:
    """Open a run folder, an exported file, or a model with public weights by name; several make an ensemble.

    Args:
        run: A run folder, an ONNX file or a model's name, or a list of them.
        weights: For a model given by name, a local file or `hf:REPO` to take its checkpoint from.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        precision: "auto", "fp32", "bf16" or "fp16".
        refuse: The share of ordinary pictures to call unknown, in place of the model's own.
    """
    runs = [run] if isinstance(run, str | os.PathLike) else list(run)
    require(runs, "Name at least one run.")
    require(weights is None or len(runs) == 1, "--weights goes with one model name, not with an ensemble.")
    compute = Compute(choose_device(device, engine), engine, precision)
    members = [_load_one(str(one), weights, compute) for one in runs]
    if refuse is not None:
        for member in members:
            member.refuse(refuse)
    return members[0] if len(members) == 1 else Ensemble(members)


def load_single(model: Model | PathLike) -> Model:
    """Load a model, and refuse an ensemble."""
    loaded = model if isinstance(model, Predictor) else load(model)
    if not isinstance(loaded, Model):
        raise SightsmithError("This takes one model, not an ensemble; give one run.")
    return loaded


def run_folder(path: PathLike) -> Path | None:
    """The run that a path names: its folder, or either of its model files."""
    path = Path(path).expanduser()
    folder = path.parent if path.name in (CARD_FILE, WEIGHTS_FILE) else path
    return folder if holds_model(folder) else None


def names_model(word: PathLike) -> bool:
    return bool(run_folder(word)) or _is_exported(word) or (_is_model_name(str(word)) and not Path(word).exists())


def preprocessing_for(spec: Spec, weights: Path) -> Preprocessing:
    return schema.parse(Preprocessing, {"size": spec.size, **input_settings(spec, weights)}, weights)


def _is_exported(word: PathLike) -> bool:
    return Path(word).suffix.lower() == ".onnx" and not Path(word).is_dir()


def _is_model_name(word: str) -> bool:
    return word.lower() in CATALOGUE or word.startswith(GUEST_PREFIX)


def _load_one(run: str, weights: PathLike | None, compute: Compute) -> Classifier | Exported:
    if (folder := run_folder(run)) or _is_exported(run):
        require(weights is None, f"{run} has its own weights; leave out --weights.")
        return Classifier.read(folder, compute) if folder else Exported(Path(run).expanduser(), compute.engine)
    if not _is_model_name(run):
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
