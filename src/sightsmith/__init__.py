"""Turn a folder of labelled pictures into a classifier."""

from typing import TYPE_CHECKING

from sightsmith.support.errors import Interrupted, SightsmithError
from sightsmith.support.public_names import import_public_name as _import_public_name
from sightsmith.support.version import VERSION as _VERSION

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
    from sightsmith.networks.module_spec import ModuleSpec
    from sightsmith.networks.network import Head, Network, Spec, StagedTrunk
    from sightsmith.predicting.explain import explain
    from sightsmith.predicting.predict import predict
    from sightsmith.runs.loading import load
    from sightsmith.serving.serve import serve
    from sightsmith.studies.definition import list_studies
    from sightsmith.studies.study import study
    from sightsmith.training.demo import demo
    from sightsmith.training.train import train

del TYPE_CHECKING  # It is no public name.

__version__ = _VERSION
__all__ = [
    "Classifier",
    "CoAtNetSpec",
    "Head",
    "Interrupted",
    "ModuleSpec",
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

__getattr__ = _import_public_name


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
