"""Opening runs, exported files and public models. Only what needs torch imports it."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sightsmith import hub
from sightsmith.arguments import public
from sightsmith.classifier.card_format import run_folder
from sightsmith.classifier.ensemble import Ensemble
from sightsmith.classifier.exported import Exported
from sightsmith.classifier.model import Model
from sightsmith.classifier.predictor import Predictor
from sightsmith.console import warn
from sightsmith.errors import SightsmithError, WeightsUnavailable, require, require_full_package
from sightsmith.files import PathLike

if TYPE_CHECKING:
    import torch

    from sightsmith.classifier.classifier import Classifier


@public
def load(
    run: PathLike | Sequence[PathLike],
    *,
    weights: PathLike | None = None,
    device: "str | torch.device | None" = None,
    engine: str = "auto",
    precision: str = "auto",
    refuse: float | None = None,
) -> "Classifier | Exported | Ensemble":
    """Open a run folder, an exported file, or a model with public weights by name; several make an ensemble.

    Args:
        run: A run folder, an ONNX file, `hf:OWNER/NAME` for a run on the hub, or a model's name; or a list of them.
        weights: For a model given by name, a local file or `hf:REPO` to take its checkpoint from.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        precision: "auto", "fp32", "bf16" or "fp16".
        refuse: The share of ordinary pictures to call unknown, in place of the model's own.
    """
    runs = [run] if isinstance(run, str | os.PathLike) else list(run)
    require(runs, "Name at least one run.")
    require(weights is None or len(runs) == 1, "--weights goes with one model name, not with an ensemble.")
    members = [_load_one(str(one), weights, device, engine, precision) for one in runs]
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


def names_model(word: PathLike) -> bool:
    if run_folder(word) or _is_exported(word) or Path(word).exists():
        return bool(run_folder(word)) or _is_exported(word)
    if not find_spec("torch"):
        return False
    from sightsmith.classifier.public import is_model_name

    return is_model_name(str(word)) or str(word).startswith(hub.HUB_PREFIX)


def _is_exported(word: PathLike) -> bool:
    return Path(word).suffix.lower() == ".onnx" and not Path(word).is_dir()


def _load_one(run: str, weights: PathLike | None, device: Any, engine: str, precision: str) -> "Classifier | Exported":
    folder, on_hub = run_folder(run), run.startswith(hub.HUB_PREFIX)
    require(
        weights is None or not (folder or on_hub or _is_exported(run)),
        f"{run} has its own weights; leave out --weights.",
    )
    if _is_exported(run) and not on_hub:
        require(
            precision in ("auto", "fp32", "bf16", "fp16"),
            f"--precision takes auto, fp32, bf16 or fp16, not '{precision}'.",
        )
        if str(device) not in ("None", "auto", "cpu"):
            warn(f"An exported file runs on the CPU, not on {device}; give the run itself to use another device.")
        return Exported(Path(run).expanduser(), engine)
    require_full_package(f"{run} is not an exported .onnx file, so opening it")
    from sightsmith.classifier.classifier import Classifier
    from sightsmith.classifier.public import load_public
    from sightsmith.engines.hardware import choose_device
    from sightsmith.engines.runner import Compute
    from sightsmith.networks.repository import download_run

    compute = Compute(choose_device(device, engine), engine, precision)
    if on_hub and not folder:
        try:
            folder = download_run(run.removeprefix(hub.HUB_PREFIX))
        except WeightsUnavailable as error:
            advice = " It must be a run that `sightsmith train` made." * isinstance(error, hub.Missing)
            raise SightsmithError(f"Cannot open {run}: {error.reason}.{advice}") from error
        classifier = Classifier.read(folder, compute)
        classifier.folder = None  # nothing may write to the hub's cache
        return classifier
    return Classifier.read(folder, compute) if folder else load_public(run, weights, compute)
