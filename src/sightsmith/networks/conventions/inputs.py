"""Tell what input a network needs, under the keys of timm's `pretrained_cfg`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sightsmith.networks.network import Spec
from sightsmith.networks.weights.public import preprocessing_settings
from sightsmith.networks.weights.repository import RUN_CONFIG_FILE
from sightsmith.support.files import newest_version, read_json
from sightsmith.support.hub import WEIGHTS_FILE
from sightsmith.support.quantities import Size

# These are for a network without trained weights. The mean and the deviation are those that `train` would use.
_DEFAULTS = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25), "crop_fraction": 0.875, "interpolation": "bicubic"}
_CROP_MODE_BY_FIT = {"crop": "center", "squash": "squash", "pad": "border"}


def input_config(spec: Spec, file: Path | None = None) -> dict[str, Any]:
    """Return the preprocessing that a checkpoint states, or else that of the network's public weights."""
    settings: dict[str, Any] = _DEFAULTS | preprocessing_settings(spec, file)
    if file:
        settings |= _run_preprocessing(file)
    return {
        "mean": settings["mean"],
        "std": settings["std"],
        "crop_pct": settings["crop_fraction"],
        "crop_mode": _CROP_MODE_BY_FIT[settings["fit"]],
        "interpolation": settings["interpolation"],
    }


def _run_preprocessing(file: Path) -> dict[str, Any]:
    """Return the preprocessing that a run stored beside its weights, or {} for any other checkpoint."""
    config_file = newest_version(file.with_name(RUN_CONFIG_FILE))
    if file.name != WEIGHTS_FILE or not config_file.is_file():
        return {}
    run_config = read_json(config_file)
    return run_config.get("preprocessing", {}) if isinstance(run_config, dict) else {}


def describe_input(network: Any, config: Mapping[str, Any], in_chans: int, size: Size) -> None:
    """Set a network's `input_size`, `mean` and `std`, and the `pretrained_cfg` and `default_cfg` that timm reads."""
    facts = {
        "input_size": (in_chans, *size),
        "mean": _for_channels(config["mean"], in_chans),
        "std": _for_channels(config["std"], in_chans),
    }
    network.pretrained_cfg = {**config, **facts}
    network.default_cfg = network.pretrained_cfg
    for name, value in facts.items():
        if not hasattr(network, name):  # A user's network may have a buffer of that name.
            setattr(network, name, value)


def _for_channels(values: Sequence[float], in_chans: int) -> tuple[float, ...]:
    """Return a value for each channel: the average for fewer channels, and the colours in turn for more."""
    if in_chans < len(values):
        return (fmean(values),) * in_chans
    return tuple(values[channel % len(values)] for channel in range(in_chans))
