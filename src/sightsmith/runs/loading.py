"""Opening runs, exported files and public models. Only what needs torch imports it."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sightsmith.model.ensemble import Ensemble
from sightsmith.model.onnx_model import Exported
from sightsmith.model.options import LoadOptions
from sightsmith.model.predictor import Model, Predictor
from sightsmith.runs import migrations
from sightsmith.runs.folder import run_folder
from sightsmith.support import hub
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, WeightsUnavailable, require, require_full_package, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option, public_function

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier


Models = Predictor | PathLike | Sequence[PathLike]
OneModel = Annotated[Model | PathLike, Option("A run, an exported file or a public model.", "RUN"), POSITIONAL]


@public_function
def load(
    run: Annotated[
        PathLike | Sequence[PathLike],
        Option(
            "A run folder, an ONNX file, `hf:OWNER/NAME` for a run on the hub, or a model's name; or a list of them."
        ),
    ],
    *,
    loading: LoadOptions,
) -> "Classifier | Exported | Ensemble":
    """Open a run folder, an exported file, or a model with public weights by name; several make an ensemble."""
    runs = [run] if isinstance(run, str | os.PathLike) else list(run)
    require(runs, "Name at least one run.")
    require(loading.weights is None or len(runs) == 1, "--weights goes with one model name, not with an ensemble.")
    members = [_load_one(str(one), loading) for one in runs]
    for member in members if loading.refuse is not None else ():
        member.refuse(loading.refuse or 0)
    return members[0] if len(members) == 1 else Ensemble(members)


def loaded(model: Models, loading: LoadOptions = LoadOptions()) -> Predictor:
    """For a command that takes a model which may have been loaded already."""
    if not isinstance(model, Predictor):
        return load(model, **loading.non_default_values())
    require(
        not loading.non_default_values(),
        f"The model is loaded already; give {short_list(loading.non_default_values())} to `load` instead.",
    )
    return model


def load_single(model: Model | PathLike, loading: LoadOptions = LoadOptions()) -> Model:
    """The same, but an ensemble is refused."""
    if not isinstance(found := loaded(model, loading), Model):
        raise SightsmithError("This takes one model, not an ensemble; give one run.")
    return found


def names_model(word: PathLike) -> bool:
    if run_folder(word) or _is_exported(word) or Path(word).exists():
        return bool(run_folder(word)) or _is_exported(word)
    if not find_spec("torch"):
        return False
    from sightsmith.model.pretrained import is_model_name

    return is_model_name(str(word)) or str(word).startswith(hub.HUB_PREFIX)


def _is_exported(word: PathLike) -> bool:
    return Path(word).suffix.lower() == ".onnx" and not Path(word).is_dir()


def _load_one(run: str, loading: LoadOptions) -> "Classifier | Exported":
    weights, device = loading.weights, loading.device
    folder, on_hub = run_folder(run), run.startswith(hub.HUB_PREFIX)
    require(
        weights is None or not (folder or on_hub or _is_exported(run)),
        f"{run} has its own weights; leave out --weights.",
    )
    if _is_exported(run) and not on_hub:
        if device not in (None, "auto", "cpu"):
            warn(f"An exported file runs on the CPU, not on {device}; give the run itself to use another device.")
        return Exported(Path(run).expanduser(), loading.engine, migrations.model_config)
    require_full_package(f"{run} is not an exported .onnx file, so opening it")
    from sightsmith.model.pretrained import load_public
    from sightsmith.networks.weights.repository import download_run
    from sightsmith.runs.storage import read_classifier

    compute = loading.compute()
    if on_hub and not folder:
        try:
            folder = download_run(run.removeprefix(hub.HUB_PREFIX))
        except WeightsUnavailable as error:
            advice = " It must be a run that `sightsmith train` made." * isinstance(error, hub.MissingHubFile)
            raise SightsmithError(f"Cannot open {run}: {error.reason}.{advice}") from error
        classifier = read_classifier(folder, compute)
        classifier.folder = None  # nothing may write to the hub's cache
        return classifier
    return read_classifier(folder, compute) if folder else load_public(run, weights, compute)
