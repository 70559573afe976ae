"""Reading a run's model from its two files, model.json and model.safetensors."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sightsmith.model.config import CONFIG_FILE, ModelConfig, config_from_values
from sightsmith.model.engines.runner import Compute
from sightsmith.model.torch_model import Classifier
from sightsmith.networks.network import Network
from sightsmith.networks.weights.loading import NOVELTY_REFERENCES_KEY, check_fit, read_state_dict
from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
from sightsmith.runs.tables import stored_csv
from sightsmith.support.files import newest_version, read_json
from sightsmith.support.hub import WEIGHTS_FILE


def read_config(folder: Path) -> ModelConfig:
    """Read the config of a run's model. It lacks the reference features for novelty, which are in the weights' file."""
    file = folder / CONFIG_FILE
    values = migrations.migrate_model_config(read_json(newest_version(file)))
    return config_from_values(values, file)


def read_model(folder: Path) -> tuple[ModelConfig, Network]:
    """Return a run's whole config, and its network with the weights loaded.

    The weights' file is mapped into memory, and may later be overwritten in place. So everything is copied out of it.
    """
    config = read_config(folder)
    weights_file = folder / WEIGHTS_FILE
    state = read_state_dict(newest_version(weights_file))

    references = state.pop(NOVELTY_REFERENCES_KEY, None)
    if config.calibration.novelty_percentiles and references is not None:
        config = replace(config, references=references.float().numpy().copy())

    network = config.build()
    check_fit(state, network.state_dict(), weights_file)
    network.load_state_dict(state)
    return config, network


def read_classifier(folder: Path, compute: Compute) -> Classifier:
    """Return a run's model as a classifier that is ready to predict, and knows the run's history and scores."""
    config, network = read_model(folder)
    classifier = Classifier(config, network, compute)
    attach_run(classifier, folder)
    return classifier


def attach_run(classifier: Classifier, folder: Path) -> None:
    """Give a classifier the folder that holds it, with the history, predictions and scores that are there now."""
    run = RunDir(folder)
    classifier.folder = folder
    classifier.scored_calibration = classifier.calibration
    # Any of these may be missing, since the two model files may have been copied alone.
    with suppress(OSError):
        classifier.stored_history = newest_version(run.history).read_bytes()
    with suppress(OSError):
        classifier.stored_held_out = stored_csv(run, run.held_out)
    with suppress(OSError):
        classifier.stored_metrics = newest_version(run.metrics).read_bytes()
