"""What a run that starts from another, with `--weights RUN`, learns of that run's labels and says of its classes."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sightsmith.datasets.several_sources import EarlierLabels
from sightsmith.model.config import ModelConfig
from sightsmith.runs.folder import RunDir, find_run_folder
from sightsmith.runs.stored_model import read_config
from sightsmith.support.console import say, warn
from sightsmith.support.errors import short_list
from sightsmith.support.spelling import match_spellings
from sightsmith.training.config import TrainConfig


def read_earlier_labels(config: TrainConfig, run: RunDir) -> EarlierLabels:
    """Return what the run that `--weights` names knows of the labels, and what `run` has recorded if it is resumed."""
    recorded_folders = run.read_split().get("flat_folders", {}) if config.resume else {}
    folder = None if config.weights in ("auto", "none") else find_run_folder(config.weights)
    if folder is None:
        return EarlierLabels(flat_folders=recorded_folders)

    parent = read_config(folder)
    reading = parent.task.reading
    split = RunDir(folder).read_split()
    sources = _sources_in(split)
    flat_folders = {}
    if implied_label := reading.implied_label([], False, folder):  # A run on one source does not record that label.
        flat_folders = {str(source.resolve()): implied_label for source in sources}
    flat_folders |= split.get("flat_folders", {}) | recorded_folders
    return EarlierLabels(reading.known_labels(parent.classes, scoring=True), sources, flat_folders)


def announce_class_changes(parent: ModelConfig, model: ModelConfig, origin: str) -> None:
    """Say which classes the new model adds to those of its parent, and warn of those that it loses."""
    earlier = _learnt_classes(parent)
    later = _learnt_classes(model)
    if not (earlier and later) or model.task.reading.has_fixed_classes:
        return
    kept = set(match_spellings(later, earlier).values())
    if added := sorted(kept.difference(earlier)):
        say(f"Adding {short_list(added)} to the classes of {origin}.")
    if lost := sorted(set(earlier) - kept):
        warn(
            f"{origin} knows {short_list(lost)}, of which this data has no training picture, so the new model will "
            "never give that answer. To keep a class, give its pictures too: train takes several sources."
        )


def _learnt_classes(model: ModelConfig) -> Collection[str]:
    """Return the classes whose pictures a model has learnt from. A model of a number has none."""
    return model.task.reading.known_labels(model.classes, scoring=False)


def _sources_in(split: Mapping[str, Any]) -> list[Path]:
    """Return the sources that a split.json names and that are still there. For train/, it is the folder above."""
    paths = [Path(source) for source in split.get("sources") or [split.get("source")] if source]
    wholes = [path.parent if path.name.casefold() == "train" else path for path in paths]
    return [path for path in wholes if path.exists()]
