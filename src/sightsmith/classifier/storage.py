"""The two files that are a model: model.json and model.safetensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sightsmith import schema
from sightsmith.classifier.calibration import Calibration
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.errors import require
from sightsmith.files import read_json, replacing, write_json
from sightsmith.networks.catalogue import spec_from_values, spec_to_values
from sightsmith.networks.creation import build
from sightsmith.networks.network import Network, Spec
from sightsmith.networks.public import WEIGHTS_FILE
from sightsmith.networks.weights import REFERENCES, check_fit, read_state

FORMAT_VERSION = 1
CARD_FILE = "model.json"


@dataclass(frozen=True)
class Card:
    """Everything about a model but its network's weights."""

    name: str
    spec: Spec
    classes: list[str]
    preprocessing: Preprocessing
    taps: tuple[str, ...] | None = None  # of a transfer head; None is the network's own head
    multi_label: bool = False
    calibration: Calibration = Calibration()
    references: np.ndarray | None = field(default=None, compare=False)  # for novelty; stored beside the weights

    def build(self) -> Network:
        network = build(self.spec, len(self.classes))
        if self.taps is not None:
            unknown = set(self.taps) - set(network.trunk.widths)
            require(
                self.taps and not unknown,
                f"The head taps stages that the network lacks; restore {CARD_FILE}.",
            )
            network.use_transfer_head(self.taps, len(self.classes))
        return network

    def to_values(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "network": spec_to_values(self.spec),
            "taps": self.taps,
            "classes": self.classes,
            "preprocessing": schema.plain(self.preprocessing),
            "multi_label": self.multi_label,
            "calibration": schema.plain(self.calibration),
        }

    @classmethod
    def from_values(cls, values: Any, source: Path) -> "Card":
        version = values.get("format_version") if isinstance(values, dict) else None
        require(isinstance(version, int), f"{source} is not a sightsmith model; give a folder made by train.")
        require(
            version == FORMAT_VERSION,
            f"{source} has format {version}, and this sightsmith reads format {FORMAT_VERSION}; upgrade sightsmith.",
        )
        kinds = {"name": str, "network": dict, "classes": list, "preprocessing": dict, "taps": list | None}
        for key, kind in kinds.items():
            require(isinstance(values.get(key), kind), f"{source} is damaged at '{key}'; restore it from a copy.")
        classes, taps = values["classes"], values.get("taps")
        require(
            all(isinstance(name, str) for name in classes + (taps or [])) and 0 < len(set(classes)) == len(classes),
            f"{source}: classes and taps must be names, and no class may repeat; restore it from a copy.",
        )
        preprocessing = schema.parse(Preprocessing, values["preprocessing"], source)
        spec = spec_from_values(values["network"], source)
        multi_label, stored = values.get("multi_label", False), values.get("calibration", {})
        require(isinstance(multi_label, bool) and isinstance(stored, dict), f"{source} is damaged; restore it.")
        calibration = schema.parse(Calibration, stored, source)
        require(
            calibration.thresholds is None or (multi_label and len(calibration.thresholds) == len(classes)),
            f"{source}: the thresholds do not go with the classes; restore it from a copy.",
        )
        taps = None if taps is None else tuple(taps)
        return cls(values["name"], spec, classes, preprocessing, taps, multi_label, calibration)


def holds_model(folder: Path) -> bool:
    return (folder / CARD_FILE).is_file()


def write_model(folder: Path, card: Card, state: Mapping[str, Tensor]) -> None:
    """A run's card gains only its calibration, after the last weights, so the files agree whenever it dies."""
    # Copies, because safetensors takes neither channels-last nor shared tensors.
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    if card.references is not None:
        tensors[REFERENCES] = torch.tensor(card.references)
    with replacing(folder / WEIGHTS_FILE) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_json(folder / CARD_FILE, card.to_values())


def read_card(folder: Path) -> Card:
    return Card.from_values(read_json(folder / CARD_FILE), folder / CARD_FILE)


def read_model(folder: Path) -> tuple[Card, Network]:
    card = read_card(folder)
    state = read_state(folder / WEIGHTS_FILE)
    references = state.pop(REFERENCES, None)
    if card.calibration.novelty_percentiles and references is not None:
        card = replace(card, references=references.float().numpy())
    network = card.build()
    check_fit(state, network.state_dict(), folder / WEIGHTS_FILE)
    network.load_state_dict(state)
    return card, network
