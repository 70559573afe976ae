"""The package's public names, each of which is imported on first use.

This lies apart from `sightsmith/__init__.py`, so that the package has no attribute that is not public.
"""

from importlib import import_module
from typing import Any

from sightsmith.support.errors import require_full_package
from sightsmith.support.libraries import explaining_imports
from sightsmith.support.version import has_full_package

# The module that defines each public name. It is imported on first use, so that `--help` does not wait for torch.
DEFINING_MODULES = {
    "Classifier": "model.torch_model",
    "CoAtNetSpec": "networks.coatnet",
    "Head": "networks.network",
    "ModuleSpec": "networks.module_spec",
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


def import_public_name(name: str) -> Any:
    """Import a public name from its module when it is first used."""
    if name not in DEFINING_MODULES:
        raise AttributeError(f"module 'sightsmith' has no attribute {name!r}")
    if name not in _RUNTIME_NAMES and not has_full_package():
        # The error waits until the name is called, so that dir() and help() still work.
        return lambda *_, **__: require_full_package(f"`{name}`")
    with explaining_imports():
        module = import_module(f"sightsmith.{DEFINING_MODULES[name]}")
    return getattr(module, name)
