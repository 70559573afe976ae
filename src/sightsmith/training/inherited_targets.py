"""The targets that a run takes over from the run that it starts from, so that its promises last."""

from dataclasses import replace
from typing import Any

from sightsmith.evaluation.targets import check_targets
from sightsmith.model.config import Calibration, ModelConfig
from sightsmith.model.options import Shares, target_words
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError
from sightsmith.tasks.task import ANOMALOUS
from sightsmith.training.config import CalibrationOptions, TrainConfig, flag


def with_inherited_targets(
    config: TrainConfig, parent: ModelConfig, model_config: ModelConfig, origin: str
) -> TrainConfig:
    """Give a new run each target of its parent that the user has not set anew, and that suits the new model.

    Only the targets carry over. The limits that keep them are set on the new run's own held-out pictures.
    """
    given = set(config.named)
    if model_config.task.normal and given & {"catch", "refuse"}:  # the two set the same limit
        given |= {"catch", "refuse"}
    kept: dict[str, Any] = {}
    for name in CalibrationOptions.declared():
        target = getattr(parent.calibration, name)
        if name in given or target == getattr(Calibration(), name):
            continue
        if isinstance(target, tuple):
            target = _by_class(target, parent)
        # Each class's catch stands alone, while the expected shares hold only together.
        for part in [(entry,) for entry in target] if name == "catch" else [target]:
            alone: dict[str, Any] = {name: part}
            try:
                check_targets(model_config, Calibration(**alone))
            except SightsmithError:
                warn(f"{_words(alone)} of {origin} does not suit this model's classes or answers, so it is dropped.")
            else:
                kept[name] = kept.get(name, ()) + part if name == "catch" else part
    if kept:
        say(f"Keeping {_words(kept)} from {origin}. Give another value to change one, or none to drop it.")
    return replace(config, **kept)


def _by_class(shares: Shares, parent: ModelConfig) -> Shares:
    """Name each share by its class. A model of normal pictures also takes the name of its one kind of defect."""
    others = parent.task.to_json().get("others", ())
    return tuple((ANOMALOUS if name in others else name, share) for name, share in shares)


def _words(targets: dict[str, Any]) -> str:
    return " ".join(word for name, target in targets.items() for word in target_words(flag(name), target))
