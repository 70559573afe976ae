"""Opening a model: from a run, an exported file, the hub, or by the name of a network with public weights.

An exported file must open in the light runtime, which has no torch. So whatever needs torch is imported late.
"""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sightsmith.model.ensemble import Ensemble
from sightsmith.model.onnx_model import ExportedModel
from sightsmith.model.options import LoadOptions
from sightsmith.model.predictor import Predictor
from sightsmith.model.single_model import Model
from sightsmith.runs import migrations
from sightsmith.runs.folder import find_run_folder
from sightsmith.support import hub
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, WeightsUnavailable, require, require_full_package, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option, public_function

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

# What a command may be given as its model: one that is loaded already, or anything that `load` takes.
ModelSource = Predictor | PathLike | Sequence[PathLike]
# The first argument of a command that takes no ensemble.
SingleModelArgument = Annotated[
    Model | PathLike, Option("A run, an exported file or a public model.", "RUN"), POSITIONAL
]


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
) -> "Classifier | ExportedModel | Ensemble":
    """Open a run folder, an exported file, or a model with public weights by name; several make an ensemble."""
    sources = [run] if isinstance(run, str | os.PathLike) else list(run)
    require(sources, "Name at least one run.")
    require(loading.weights is None or len(sources) == 1, "--weights goes with one model name, not with an ensemble.")

    models = [_load_one(str(source), loading) for source in sources]
    if loading.refuse is not None:
        for model in models:
            model.refuse(loading.refuse)
    return models[0] if len(models) == 1 else Ensemble(models)


def ensure_loaded(model: ModelSource, loading: LoadOptions = LoadOptions()) -> Predictor:
    """Load a command's model, or return it as it is if it is loaded already. Options for loading are then refused."""
    options = loading.non_default_values()
    if not isinstance(model, Predictor):
        return load(model, **options)
    require(not options, f"The model is loaded already; give {short_list(options)} to `load` instead.")
    return model


def ensure_single_model(model: Model | PathLike, loading: LoadOptions = LoadOptions()) -> Model:
    """Load a command's model unless it is loaded already, and refuse an ensemble."""
    predictor = ensure_loaded(model, loading)
    if not isinstance(predictor, Model):
        raise SightsmithError("This takes one model, not an ensemble; give one run.")
    return predictor


def is_model_argument(argument: PathLike) -> bool:
    """Return whether an argument of a command stands for a model, rather than for pictures."""
    if find_run_folder(argument) or _is_onnx_path(argument):
        return True
    if Path(argument).exists():  # A folder of pictures may happen to be called like a network.
        return False
    if not find_spec("torch"):
        return False
    from sightsmith.model.pretrained import is_model_name

    return is_model_name(str(argument)) or str(argument).startswith(hub.HUB_PREFIX)


def _is_onnx_path(path: PathLike) -> bool:
    """Return whether a path is that of an ONNX file, which need not exist."""
    return Path(path).suffix.lower() == ".onnx" and not Path(path).is_dir()


def _load_one(source: str, loading: LoadOptions) -> "Classifier | ExportedModel":
    """Open one model from any of the sources that `load` takes."""
    folder = find_run_folder(source)
    is_on_hub = source.startswith(hub.HUB_PREFIX)
    is_onnx = _is_onnx_path(source)
    if folder or is_on_hub or is_onnx:
        require(loading.weights is None, f"{source} has its own weights; leave out --weights.")
    if is_onnx and not is_on_hub:
        return _load_exported(Path(source).expanduser(), loading)

    require_full_package(f"{source} is not an exported .onnx file, so opening it")
    from sightsmith.model.pretrained import load_pretrained
    from sightsmith.runs.stored_model import read_classifier

    compute = loading.compute()
    if folder:
        return read_classifier(folder, compute)
    if is_on_hub:
        classifier = read_classifier(_download(source), compute)
        classifier.folder = None  # Nothing may write to the hub's cache, as `calibrate` would.
        return classifier
    return load_pretrained(source, loading.weights, compute)


def _load_exported(file: Path, loading: LoadOptions) -> ExportedModel:
    """Open an exported file, with a warning if a device other than the CPU was asked for."""
    if loading.device not in (None, "auto", "cpu"):
        warn(f"An exported file runs on the CPU, not on {loading.device}; give the run itself to use another device.")
    model = ExportedModel(file, loading.engine, migrations.migrate_model_config)
    require(
        not (model.config.int8 and loading.precision == "fp32"),
        f"{file} is an INT8 file; give the run, or export that with --precision fp32.",
    )
    return model


def _download(address: str) -> Path:
    """Download the run at `hf:OWNER/NAME`, and return its folder in the hub's cache."""
    from sightsmith.networks.weights.repository import download_run

    try:
        return download_run(address.removeprefix(hub.HUB_PREFIX))
    except WeightsUnavailable as error:
        message = f"Cannot open {address}: {error.reason}."
        if isinstance(error, hub.MissingHubFile):
            message += " It must be a run that `sightsmith train` made."
        raise SightsmithError(message) from error
