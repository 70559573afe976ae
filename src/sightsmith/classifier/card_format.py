"""How a card is stored in model.json and in an exported file. Reading it needs no torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

from sightsmith.classifier.card import Calibration, Card
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.data.tasks import task_for
from sightsmith.errors import require
from sightsmith.files import PathLike, current
from sightsmith.formats import Format
from sightsmith.hub import WEIGHTS_FILE

FORMAT_VERSION = 1
CARD_FILE = "model.json"
HISTORY_FILE = "history.json"
_PREPROCESSING = Format(Preprocessing, "size fit crop_fraction interpolation mean std fill")
_CALIBRATION = Format(Calibration, "temperature thresholds novelty_percentiles refuse max_error review_threshold")


class _StoredSpec:
    """Stands for a network's description, which needs torch, until something is asked of it."""

    def __init__(self, values: dict[str, Any], source: Path) -> None:
        self._stored = values, source

    @cached_property
    def spec(self) -> Any:
        from sightsmith.networks.formats import spec_from_values

        return spec_from_values(*self._stored)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else getattr(self.spec, name)


def card_to_values(card: Card) -> dict[str, Any]:
    from sightsmith.networks.formats import spec_to_values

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


def card_from_values(values: Any, source: Path, lazy: bool = False) -> Card:
    """`lazy` leaves the network's description unread."""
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
    spec: Any = _StoredSpec(values["network"], source)
    return Card(
        name=values["name"],
        spec=spec if lazy else spec.spec,
        classes=classes,
        preprocessing=_PREPROCESSING.read(values["preprocessing"], source),
        taps=None if taps is None else tuple(taps),
        task=task_for(values["multi_label"]),
        calibration=calibration,
    )


def holds_model(folder: Path) -> bool:
    return current(folder / CARD_FILE).is_file()


def run_folder(path: PathLike) -> Path | None:
    """The run that a path names: its folder, or either of its model files."""
    path = Path(path).expanduser()
    folder = path.parent if path.name in (CARD_FILE, WEIGHTS_FILE) else path
    return folder if holds_model(folder) else None
