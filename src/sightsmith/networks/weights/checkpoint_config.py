"""Read what a timm checkpoint says of itself, in the config.json beside it or in the flags of its training script.

timm is not used for this, because our own networks load its checkpoints without importing it.
"""

import argparse
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sightsmith.networks.timm_models.spec import without_tag
from sightsmith.networks.weights.loading import read_checkpoint
from sightsmith.networks.weights.repository import TIMM_CONFIG_FILE
from sightsmith.support import schema
from sightsmith.support.errors import require
from sightsmith.support.files import read_json
from sightsmith.support.quantities import Size, parse_size

# These flags of timm's training script have the same names in a `pretrained_cfg`.
_PRETRAINED_CFG_FLAGS = ("input_size", "crop_pct", "interpolation", "num_classes")
_MODEL_ARG_BY_FLAG = {"gp": "global_pool", "bn_eps": "bn_eps", "in_chans": "in_chans"}


@dataclass(frozen=True)
class CheckpointConfig:
    """The description of a checkpoint, with the names of timm's config.json. It is empty for a bare state dict."""

    architecture: str | None = None
    tag: str | None = None  # the name of the public weights, such as "a1_in1k"
    model_args: dict[str, Any] = field(default_factory=dict)
    input_size: tuple[int, int, int] | None = None  # channels, height, width
    num_classes: int | None = None
    label_names: list[str] | dict[int, str] | None = None
    pretrained_cfg: dict[str, Any] = field(default_factory=dict)  # the preprocessing, among other things

    @property
    def size(self) -> Size | None:
        """The height and width that the checkpoint was made for, if it says so."""
        if self.model_args.get("img_size") and self.pretrained_cfg.get("fixed_input_size", True):
            return parse_size(self.model_args["img_size"])
        if self.input_size:
            return parse_size(self.input_size[1:])
        return None


def read_checkpoint_config(file: Path | None) -> CheckpointConfig:
    """Return a checkpoint's description. None stands for a network's own public weights, and gives an empty one."""
    if file is None:
        return CheckpointConfig()

    config_file = file.with_name(TIMM_CONFIG_FILE)
    config = _read_timm_config(config_file)
    if file.suffix.lower() != ".safetensors":
        training_config = _config_from_training_flags(read_checkpoint(file))
        # The flags count unless the config.json is for the same architecture.
        architecture = without_tag(str(config.get("architecture")))
        if training_config and without_tag(training_config["architecture"]) != architecture:
            return _parse_config(training_config, source=file)
    return _parse_config(config, source=config_file)


def _read_timm_config(file: Path) -> dict[str, Any]:
    """Return the values of a config.json, or {} if there is none or it is another library's."""
    if not file.is_file():
        return {}
    config = read_json(file)
    if isinstance(config, dict) and ("architecture" in config or "pretrained_cfg" in config):
        return config
    return {}


def _parse_config(config: dict[str, Any], source: Path) -> CheckpointConfig:
    """Check the values of a config.json. A field may be at its top level, or else within its `pretrained_cfg`."""
    pretrained_cfg = config.get("pretrained_cfg", config)  # timm's first files had everything at the top level.
    require(isinstance(pretrained_cfg, dict), f"{source} is damaged at 'pretrained_cfg'; restore it from a copy.")

    values = {"label_names": pretrained_cfg.get("labels"), **pretrained_cfg, **config, "pretrained_cfg": pretrained_cfg}
    names = [config_field.name for config_field in fields(CheckpointConfig)]
    return schema.parse(
        CheckpointConfig, {name: values[name] for name in names if values.get(name) is not None}, source
    )


def _config_from_training_flags(checkpoint: Any) -> dict[str, Any]:
    """Describe a checkpoint of timm's training script as a config.json would. Any other checkpoint gives {}."""
    args = checkpoint.get("args") if isinstance(checkpoint, dict) else None
    if not isinstance(args, argparse.Namespace):
        return {}
    flags = {flag: value for flag, value in vars(args).items() if value not in (None, "")}

    # The flags do not describe the network if the training began from a repository, such as hf-hub:OWNER/NAME.
    architecture = checkpoint.get("arch")
    if not isinstance(architecture, str) or ":" in architecture or architecture != flags.get("model"):
        return {}

    pretrained_cfg = {flag: value for flag, value in flags.items() if flag in _PRETRAINED_CFG_FLAGS}
    for flag in ("mean", "std"):
        if flag in flags:
            pretrained_cfg[flag] = (list(flags[flag]) * 3)[:3]  # A single value serves all three channels.
    if "img_size" in flags:
        pretrained_cfg.setdefault("input_size", (3, flags["img_size"], flags["img_size"]))

    model_args = {argument: flags[flag] for flag, argument in _MODEL_ARG_BY_FLAG.items() if flag in flags}
    model_args |= flags.get("model_kwargs", {})
    return {"architecture": architecture, "model_args": model_args, "pretrained_cfg": pretrained_cfg}
