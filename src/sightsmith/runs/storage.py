"""Reading a run's model, which is model.json and model.safetensors."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sightsmith.model.card import CARD_FILE, Card, card_from_values
from sightsmith.model.engines.runner import Compute
from sightsmith.model.torch_model import Classifier
from sightsmith.networks.network import Network
from sightsmith.networks.weights import REFERENCES, check_fit, read_state
from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
from sightsmith.runs.tables import stored_text
from sightsmith.support.files import current, read_json
from sightsmith.support.hub import WEIGHTS_FILE


def read_card(folder: Path) -> Card:
    return card_from_values(migrations.card(read_json(current(folder / CARD_FILE))), folder / CARD_FILE)


def read_model(folder: Path) -> tuple[Card, Network]:
    """Everything is copied out of the mapped file, which may later be overwritten in place."""
    card, state = read_card(folder), read_state(current(folder / WEIGHTS_FILE))
    references = state.pop(REFERENCES, None)
    if card.calibration.novelty_percentiles and references is not None:
        card = replace(card, references=references.float().numpy().copy())
    network = card.build()
    check_fit(state, network.state_dict(), folder / WEIGHTS_FILE)
    network.load_state_dict(state)
    return card, network


def read_classifier(folder: Path, compute: Compute) -> Classifier:
    classifier = Classifier(*read_model(folder), compute)
    attach_run(classifier, folder)
    return classifier


def attach_run(classifier: Classifier, folder: Path) -> None:
    """Give a classifier the folder that holds it, with the history, predictions and scores that are there now."""
    run = RunDir(folder)
    classifier.folder = folder
    with suppress(OSError):  # the two model files may have been copied alone
        classifier.stored_history = current(run.history).read_bytes()
    with suppress(OSError):
        classifier.stored_rows = stored_text(run, run.held_out)
    with suppress(OSError):
        classifier.stored_metrics = current(run.metrics).read_bytes()
