"""Reading a run's model, which is model.json and model.safetensors."""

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
    return config_from_values(
        migrations.model_config(read_json(newest_version(folder / CONFIG_FILE))), folder / CONFIG_FILE
    )


def read_model(folder: Path) -> tuple[ModelConfig, Network]:
    """Everything is copied out of the mapped file, which may later be overwritten in place."""
    config, state = read_config(folder), read_state_dict(newest_version(folder / WEIGHTS_FILE))
    references = state.pop(NOVELTY_REFERENCES_KEY, None)
    if config.calibration.novelty_percentiles and references is not None:
        config = replace(config, references=references.float().numpy().copy())
    network = config.build()
    check_fit(state, network.state_dict(), folder / WEIGHTS_FILE)
    network.load_state_dict(state)
    return config, network


def read_classifier(folder: Path, compute: Compute) -> Classifier:
    classifier = Classifier(*read_model(folder), compute)
    attach_run(classifier, folder)
    return classifier


def attach_run(classifier: Classifier, folder: Path) -> None:
    """Give a classifier the folder that holds it, with the history, predictions and scores that are there now."""
    run = RunDir(folder)
    classifier.folder = folder
    with suppress(OSError):  # the two model files may have been copied alone
        classifier.stored_history = newest_version(run.history).read_bytes()
    with suppress(OSError):
        classifier.stored_rows = stored_csv(run, run.held_out)
    with suppress(OSError):
        classifier.stored_metrics = newest_version(run.metrics).read_bytes()
