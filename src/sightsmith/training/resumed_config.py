"""The options of a resumed run.

An option that the user leaves out has the value that the run began with. One that the user gives must agree with that
value, unless it is marked `MAY_CHANGE_ON_RESUME`.
"""

import reprlib
from dataclasses import replace
from typing import Any

from sightsmith.model.calibration import Calibration
from sightsmith.model.options import target_arguments
from sightsmith.runs.folder import RunDir
from sightsmith.runs.stored_model import read_config
from sightsmith.support.errors import require
from sightsmith.support.options import MAY_CHANGE_ON_RESUME
from sightsmith.support.own_code import next_command_text
from sightsmith.support.schema import matches_stored
from sightsmith.training.config import CalibrationOptions, TrainConfig, flag_of
from sightsmith.training.run_record import RunRecord

# These options concern one command or one machine, so they are never taken from the run.
_NEVER_INHERITED = {"overwrite", "device", "workers"}


def config_for_resuming(config: TrainConfig, run: RunDir) -> TrainConfig:
    """Return the options with which to resume a run, given the user's. If there is no run yet, those stand."""
    stopped_run = run.in_progress
    if not _has_record(stopped_run):
        return config
    record = RunRecord.read(stopped_run)

    given_names = set(config.explicit_names)
    if config.weights == "auto":  # This leaves the choice open, so it agrees with whatever the run began with.
        given_names.discard("weights")
    if record.finished:
        # The targets are compared with the model's, since `calibrate` may have changed them after training.
        calibration = read_config(stopped_run.folder).calibration
        target_names = given_names & CalibrationOptions.declarations().keys()
        for name in target_names:
            _check_same_target(name, config.targets, calibration, run)
        given_names -= target_names
    return _merge(record.config, config, given_names)


def _has_record(run: RunDir) -> bool:
    """Tell whether sightsmith has written the folder's recipe.json, and any model files that are there."""
    model_files = [file for file in run.model_files if file.exists()]
    return {run.plan, *model_files} <= set(run.our_files())


def _check_same_target(name: str, targets: Calibration, calibration: Calibration, run: RunDir) -> None:
    """Refuse a new value for one target of a finished run, and name the command that would set it."""
    target = getattr(targets, name)
    words = target_arguments(flag_of(name), target)
    require(
        target == getattr(calibration, name),
        f"{run.folder} is finished, so --resume cannot give it {' '.join(words)}; "
        f"set that with: {next_command_text('calibrate', run.folder, *words)}",
    )


def _merge(original: TrainConfig, config: TrainConfig, given_names: set[str]) -> TrainConfig:
    """Return the run's original options, with the user's values for those that may change. Refuse other changes."""
    require(config.custom_loss or not original.custom_loss, "This run began with a `loss`; pass it again to resume it.")
    changes = {name: getattr(config, name) for name in _NEVER_INHERITED}
    for name in sorted(given_names):
        if MAY_CHANGE_ON_RESUME in config.declarations()[name].marks:
            changes[name] = getattr(config, name)
        else:
            _check_unchanged(name, getattr(original, name), getattr(config, name))
    return replace(original, **changes)


def _check_unchanged(name: str, original_value: Any, value: Any) -> None:
    """Refuse a value for an option that is not the one that the run began with."""
    began_with = f"{flag_of(name)} {reprlib.repr(original_value)}"
    if original_value == TrainConfig.declarations()[name].default:
        began_with = f"no {flag_of(name)}"
    require(
        matches_stored(original_value, value),
        f"This run began with {began_with}, so it cannot resume with {flag_of(name)} {reprlib.repr(value)}; "
        "leave that out, or start a new run from this one with --weights.",
    )
