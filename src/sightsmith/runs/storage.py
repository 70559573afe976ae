"""Reading a run's model, which is model.json and model.safetensors."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sightsmith.model.card import CARD_FILE, HISTORY_FILE, Card, card_from_values
from sightsmith.model.engines.runner import Compute
from sightsmith.model.prediction import HELD_OUT_FILE
from sightsmith.model.torch_model import Classifier
from sightsmith.networks.network import Network
from sightsmith.networks.weights import REFERENCES, check_fit, read_state
from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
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
    classifier.folder = folder
    with suppress(OSError):  # the two model files may have been copied alone
        classifier.stored_history = current(folder / HISTORY_FILE).read_bytes()
    with suppress(OSError):
        classifier.stored_rows = current(folder / HELD_OUT_FILE).read_bytes()
    with suppress(OSError):
        classifier.stored_metrics = current(RunDir(folder).metrics).read_bytes()
    return classifier
