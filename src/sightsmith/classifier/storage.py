"""Reading and writing the two files that are a model: model.json and model.safetensors."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from sightsmith.classifier.card import Card
from sightsmith.classifier.card_format import CARD_FILE, card_from_values, card_to_values
from sightsmith.files import current, read_json, replacing, write_json
from sightsmith.hub import WEIGHTS_FILE
from sightsmith.networks.network import Network
from sightsmith.networks.weights import REFERENCES, check_fit, read_state


def write_model(folder: Path, card: Card, state: Mapping[str, Tensor]) -> None:
    """The weights go first. A run's card changes only to gain its calibration, so the two files always agree."""
    # Copies, because safetensors takes neither channels-last nor shared tensors.
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    if card.references is not None:
        tensors[REFERENCES] = torch.tensor(card.references)
    with replacing(folder / WEIGHTS_FILE) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_json(folder / CARD_FILE, card_to_values(card))


def read_card(folder: Path) -> Card:
    return card_from_values(read_json(current(folder / CARD_FILE)), folder / CARD_FILE)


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
