"""Turn a folder of labelled pictures into a classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sightsmith.support.errors import Interrupted, SightsmithError, require_full_package
from sightsmith.support.libraries import explaining_imports
from sightsmith.support.version import VERSION, has_full_package

# These imports are for type checkers and editors. At run time, `__getattr__` below supplies the names.
if TYPE_CHECKING:
    from sightsmith.curation.audit import audit
    from sightsmith.curation.embed import embed
    from sightsmith.curation.review import review
    from sightsmith.curation.similar import similar
    from sightsmith.datasets.packing import pack
    from sightsmith.datasets.summary import data
    from sightsmith.evaluation.calibrate import calibrate
    from sightsmith.evaluation.compare import compare
    from sightsmith.evaluation.evaluate import evaluate
    from sightsmith.exporting.export import export
    from sightsmith.model.prediction import Prediction
    from sightsmith.model.torch_model import Classifier
    from sightsmith.networks.coatnet import CoAtNetSpec
    from sightsmith.networks.creation import create_model
    from sightsmith.networks.inspection import describe_model, list_models
    from sightsmith.networks.network import Head, Network, Spec, StagedTrunk
    from sightsmith.predicting.explain import explain
    from sightsmith.predicting.predict import predict
    from sightsmith.runs.loading import load
    from sightsmith.serving.serve import serve
    from sightsmith.studies.definition import list_studies
    from sightsmith.studies.study import study
    from sightsmith.training.demo import demo
    from sightsmith.training.train import train

__version__ = VERSION
__all__ = [
    "Classifier",
    "CoAtNetSpec",
    "Head",
    "Interrupted",
    "Network",
    "Prediction",
    "SightsmithError",
    "Spec",
    "StagedTrunk",
    "audit",
    "calibrate",
    "compare",
    "create_model",
    "data",
    "demo",
    "describe_model",
    "embed",
    "evaluate",
    "explain",
    "export",
    "list_models",
    "list_studies",
    "load",
    "pack",
    "predict",
    "review",
    "serve",
    "similar",
    "study",
    "train",
]

# The module that defines each public name. It is imported on first use, so that `--help` does not wait for torch.
DEFINING_MODULES = {
    "Classifier": "model.torch_model",
    "CoAtNetSpec": "networks.coatnet",
    "Head": "networks.network",
    "Network": "networks.network",
    "Prediction": "model.prediction",
    "Spec": "networks.network",
    "StagedTrunk": "networks.network",
    "audit": "curation.audit",
    "calibrate": "evaluation.calibrate",
    "compare": "evaluation.compare",
    "create_model": "networks.creation",
    "data": "datasets.summary",
    "demo": "training.demo",
    "describe_model": "networks.inspection",
    "embed": "curation.embed",
    "evaluate": "evaluation.evaluate",
    "explain": "predicting.explain",
    "export": "exporting.export",
    "list_models": "networks.inspection",
    "list_studies": "studies.definition",
    "load": "runs.loading",
    "pack": "datasets.packing",
    "predict": "predicting.predict",
    "review": "curation.review",
    "serve": "serving.serve",
    "similar": "curation.similar",
    "study": "studies.study",
    "train": "training.train",
}

# The names that work without torch, and so in sightsmith-runtime.
_RUNTIME_NAMES = ("Prediction", "data", "evaluate", "explain", "load", "pack", "predict", "serve")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is first used."""
    if name not in DEFINING_MODULES:
        raise AttributeError(f"module 'sightsmith' has no attribute {name!r}")
    if name not in _RUNTIME_NAMES and not has_full_package():
        # The error waits until the name is called, so that dir() and help() still work.
        return lambda *_, **__: require_full_package(f"`{name}`")
    with explaining_imports():
        module = import_module(f"sightsmith.{DEFINING_MODULES[name]}")
    return getattr(module, name)
