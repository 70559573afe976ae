"""The targets that a run takes over from the run that it starts from, so that its promises last."""

from dataclasses import replace
from typing import Any

from sightsmith.evaluation.targets import check_targets
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.options import target_arguments
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError
from sightsmith.support.formatting import shell_word
from sightsmith.training.config import CalibrationOptions, TrainConfig, flag_of


def with_inherited_targets(config: TrainConfig, parent: ModelConfig, model: ModelConfig, origin: str) -> TrainConfig:
    """Give a new run each target of its parent that the user has not set anew, and that suits the new `model`.

    Only the targets carry over. The limits that keep them are set on the new run's own held-out pictures.
    `origin` names the parent in messages.
    """
    overridden = set(config.explicit_names)
    exclusive = model.task.calibrating.exclusive_targets
    if overridden & exclusive:
        overridden |= exclusive

    inherited: dict[str, Any] = {}
    for name in CalibrationOptions.declarations():
        target = getattr(parent.calibration, name)
        if name in overridden or target == getattr(Calibration(), name):
            continue
        if name in ("catch", "expect"):
            calibrating = parent.task.calibrating
            target = tuple((calibrating.inherited_name(label, model.classes), share) for label, share in target)

        # Each catch stands alone, while the expected shares hold only together.
        if name == "catch":
            if suitable := tuple(entry for entry in target if _suits(model, {name: (entry,)}, origin)):
                inherited[name] = suitable
        elif _suits(model, {name: target}, origin):
            inherited[name] = target

    if inherited:
        say(f"Keeping {_as_flags(inherited)} from {origin}. Give another value to change one, or none to drop it.")
    return replace(config, **inherited)


def _suits(model: ModelConfig, targets: dict[str, Any], origin: str) -> bool:
    """Tell whether a parent's targets suit the new model, and warn if they do not."""
    try:
        check_targets(model, Calibration(**targets))
    except SightsmithError:
        warn(f"{_as_flags(targets)} of {origin} does not suit this model's classes or answers, so it is dropped.")
        return False
    return True


def _as_flags(targets: dict[str, Any]) -> str:
    words = [word for name, target in targets.items() for word in target_arguments(flag_of(name), target)]
    return " ".join(map(shell_word, words))
