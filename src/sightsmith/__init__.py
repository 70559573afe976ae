"""Turn a folder of labelled pictures into a classifier."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sightsmith.errors import Interrupted, SightsmithError, require_full_package

if TYPE_CHECKING:
    from sightsmith import data
    from sightsmith.classifier.classifier import Classifier
    from sightsmith.classifier.loading import load
    from sightsmith.classifier.predictor import Prediction
    from sightsmith.data.packing import pack
    from sightsmith.networks.creation import create_model
    from sightsmith.networks.inspection import describe_model, list_models
    from sightsmith.studies.definition import list_studies
    from sightsmith.studies.study import study
    from sightsmith.workflows.audit import audit
    from sightsmith.workflows.calibrate import calibrate
    from sightsmith.workflows.compare import compare
    from sightsmith.workflows.demo import demo
    from sightsmith.workflows.evaluate import evaluate
    from sightsmith.workflows.explain import explain
    from sightsmith.workflows.export import export
    from sightsmith.workflows.predict import predict
    from sightsmith.workflows.review import review
    from sightsmith.workflows.serve import serve
    from sightsmith.workflows.train import train

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Interrupted",
    "Prediction",
    "SightsmithError",
    "audit",
    "calibrate",
    "compare",
    "create_model",
    "data",
    "demo",
    "describe_model",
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
    "study",
    "train",
]

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Classifier": "classifier.classifier",
    "Prediction": "classifier.predictor",
    "audit": "workflows.audit",
    "calibrate": "workflows.calibrate",
    "compare": "workflows.compare",
    "create_model": "networks.creation",
    "demo": "workflows.demo",
    "describe_model": "networks.inspection",
    "evaluate": "workflows.evaluate",
    "explain": "workflows.explain",
    "export": "workflows.export",
    "list_models": "networks.inspection",
    "list_studies": "studies.definition",
    "load": "classifier.loading",
    "pack": "data.packing",
    "predict": "workflows.predict",
    "review": "workflows.review",
    "serve": "workflows.serve",
    "study": "studies.study",
    "train": "workflows.train",
}


_LIGHT = ("Prediction", "evaluate", "explain", "load", "pack", "predict", "serve")  # work in sightsmith-runtime


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name == "data":  # the package, which can be called
        return import_module("sightsmith.data")
    if name not in _HOMES:
        raise AttributeError(f"module 'sightsmith' has no attribute {name!r}")
    if name not in _LIGHT and not find_spec("torch"):  # refused when it is called, so that dir() and help() work
        return lambda *_, **__: require_full_package(f"`{name}`")
    return getattr(import_module(f"sightsmith.{_HOMES[name]}"), name)
