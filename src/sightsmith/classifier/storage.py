"""Reading and writing the two files that are a model: model.json and model.safetensors."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sightsmith.classifier.card import Calibration, Card
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.data.tasks import task_for
from sightsmith.errors import require
from sightsmith.files import current, read_json, replacing, write_json
from sightsmith.formats import Format
from sightsmith.networks.formats import spec_from_values, spec_to_values
from sightsmith.networks.network import Network
from sightsmith.networks.public import WEIGHTS_FILE
from sightsmith.networks.weights import REFERENCES, check_fit, read_state

FORMAT_VERSION = 1
CARD_FILE = "model.json"
HISTORY_FILE = "history.json"
_PREPROCESSING = Format(Preprocessing, "size fit crop_fraction interpolation mean std")
_CALIBRATION = Format(Calibration, "temperature thresholds novelty_percentiles refuse max_error review_threshold")


def card_to_values(card: Card) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "name": card.name,
        "network": spec_to_values(card.spec),
        "taps": card.taps,
        "classes": card.classes,
        "preprocessing": _PREPROCESSING.write(card.preprocessing),
        "multi_label": card.task.multi_label,
        "calibration": _CALIBRATION.write(card.calibration),
    }


def card_from_values(values: Any, source: Path) -> Card:
    version = values.get("format_version") if isinstance(values, dict) else None
    require(isinstance(version, int), f"{source} is not a sightsmith model; give a folder made by train.")
    require(
        version == FORMAT_VERSION,
        f"{source} has format {version}, and this sightsmith reads format {FORMAT_VERSION}; upgrade sightsmith.",
    )
    values = {"taps": None, "multi_label": False, "calibration": {}} | values
    kinds = {"name": str, "network": dict, "classes": list, "preprocessing": dict, "taps": list | None}
    for key, kind in (kinds | {"multi_label": bool, "calibration": dict}).items():
        require(isinstance(values.get(key), kind), f"{source} is damaged at '{key}'; restore it from a copy.")
    classes, taps, calibration = values["classes"], values["taps"], _CALIBRATION.read(values["calibration"], source)
    require(
        all(isinstance(name, str) for name in classes + (taps or [])) and 0 < len(set(classes)) == len(classes),
        f"{source}: classes and taps must be names, and no class may repeat; restore it from a copy.",
    )
    require(
        calibration.thresholds is None or (values["multi_label"] and len(calibration.thresholds) == len(classes)),
        f"{source}: the thresholds do not go with the classes; restore it from a copy.",
    )
    return Card(
        name=values["name"],
        spec=spec_from_values(values["network"], source),
        classes=classes,
        preprocessing=_PREPROCESSING.read(values["preprocessing"], source),
        taps=None if taps is None else tuple(taps),
        task=task_for(values["multi_label"]),
        calibration=calibration,
    )


def holds_model(folder: Path) -> bool:
    return current(folder / CARD_FILE).is_file()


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
