"""A model's config: everything about it except its network's weights, as model.json and an exported file store it.

The light runtime reads a config without torch, so whatever needs torch is imported only where it is used.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.calibration import Calibration
from sightsmith.model.tiled import TilePooling
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, require
from sightsmith.tasks import DEFAULT_TASK, task_named
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.task import Task

if TYPE_CHECKING:
    from sightsmith.model.engines.program import Program
    from sightsmith.networks.network import Network, Spec

FORMAT_VERSION = 1
CONFIG_FILE = "model.json"
PLAN_FILE = "recipe.json"
HISTORY_FILE = "history.json"

_UNCALIBRATED_NOVELTY_LIMIT = 0.5
_STORED_TYPES: dict[str, Any] = {
    "name": str,
    "network": dict,
    "classes": list,
    "preprocessing": dict,
    "taps": list | None,
    "task": str,
    "calibration": dict,
    "patches": int,
}


@dataclass(frozen=True)
class ModelConfig:
    """The description of a model, from which its network can be built and its answers decided."""

    name: str
    spec: "Spec"
    classes: list[str]
    preprocessing: Preprocessing
    taps: tuple[str, ...] | None = None  # The stages that a transfer head reads, or None for the network's own head.
    task: Task = DEFAULT_TASK
    calibration: Calibration = Calibration()
    # These are the features of some training pictures. A picture's novelty is its distance from them.
    references: np.ndarray | None = field(default=None, compare=False)
    patches: int = 0  # If the head is a bank of patches, this is their number.
    pooling: TilePooling = "mean"  # If pictures are seen in tiles, the tiles' logits give the picture's by this.
    int8: bool = False  # Whether the model was fitted and calibrated on the INT8 pass. Its weights are then rounded.

    @property
    def feature_is_novelty(self) -> bool:
        """Whether the network computes the novelty itself, as its only feature. A bank of patches does."""
        return self.patches > 0

    @property
    def measures_novelty(self) -> bool:
        """Whether the model gives each picture a novelty."""
        return self.references is not None or self.feature_is_novelty

    @property
    def offsets(self) -> np.ndarray:
        """What is added to the logits once they have been divided by the temperature."""
        calibration = self.calibration
        novelty_limit = calibration.novelty_limit or _UNCALIBRATED_NOVELTY_LIMIT
        scaled_limit = novelty_limit / calibration.temperature
        return self.task.deciding.logit_offsets(calibration.offsets, len(self.classes), scaled_limit)

    def calibrated_outputs(self, operate: Operate, logits: Any) -> Any:
        """Return the model's outputs, such as its probabilities, for the network's logits."""
        scaled = operate("Div", logits, float(self.calibration.temperature))
        shifted = operate("Add", scaled, self.offsets)
        return self.task.deciding.activate(operate, shifted)

    def build(self) -> "Network":
        """Build the model's network, with fresh weights."""
        from sightsmith.networks.creation import build_network
        from sightsmith.networks.patches import NearestPatches

        network = build_network(self.spec, len(self.classes))
        if self.taps and self.patches:
            network.use_transfer_head(self.taps, 1)
            network.head = NearestPatches(self.taps[0], network.head.linear.in_features, self.patches)
        elif self.taps is not None:
            network.use_transfer_head(self.taps, len(self.classes))
        return network

    def matched_to(self, network: "Network") -> "ModelConfig":
        """Return this config, but as that of a float model if the network's weights are no longer rounded."""
        from sightsmith.networks.timm_models.int8_weights import has_int8_weights

        return replace(self, int8=False) if self.int8 and not has_int8_weights(network) else self

    def program(self, network: "Network", positions: bool = False) -> "Program":
        """Return what an engine runs to get the features. With `positions`, it also gives the maps for heat maps."""
        from sightsmith.model.engines.program import FeatureModule, PositionFeatureModule, Program

        module = PositionFeatureModule(network) if positions else FeatureModule(network)
        return Program(module, self.spec, self.preprocessing, self.int8)


class _LazySpec:
    """Stands in for a network's `Spec`, and parses it only when it is first used, since that needs torch."""

    def __init__(self, values: dict[str, Any], source: Path) -> None:
        self._values = values
        self._source = source

    @cached_property
    def spec(self) -> Any:
        from sightsmith.networks.catalogue import spec_from_values

        return spec_from_values(self._values, self._source)

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look up private names before the object has any, which must not recurse.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.spec, name)


def config_to_values(config: ModelConfig) -> dict[str, Any]:
    """Return a config as the plain values of model.json. Its references are stored with the weights."""
    from sightsmith.networks.catalogue import spec_to_values

    calibration = schema.to_plain_values(config.calibration)
    if not config.calibration.pool_limits:  # Without this key, a runtime of an earlier release can open the model.
        del calibration["pool_limits"]
    preprocessing = schema.to_plain_values(config.preprocessing)
    for key in ("region", "tile"):  # These are left out for the same reason.
        if preprocessing[key] is None:
            del preprocessing[key]
    pooling = {"pooling": config.pooling} if config.preprocessing.tile else {}
    return {
        "format_version": FORMAT_VERSION,
        "name": config.name,
        "network": spec_to_values(config.spec),
        "taps": config.taps,
        "patches": config.patches,
        "classes": config.classes,
        "preprocessing": preprocessing,
        **pooling,
        **({"int8": True} if config.int8 else {}),
        **config.task.to_json(),
        "calibration": calibration,
    }


def config_from_values(values: Any, source: Path, lazy: bool = False) -> ModelConfig:
    """Return the config in the values of model.json, which have been migrated to the present form.

    With `lazy`, the network's description is parsed only if it is used.
    """
    _check_form(values, source)
    calibration = schema.parse(Calibration, values["calibration"], source)
    try:
        task = task_named(values["task"], source).from_json(values)
    except (KeyError, TypeError) as error:
        raise SightsmithError(f"{source} is damaged ({error}); restore it from a copy.") from None
    _check_classes(values, calibration, task, source)

    lazy_spec: Any = _LazySpec(values["network"], source)
    return ModelConfig(
        name=values["name"],
        spec=lazy_spec if lazy else lazy_spec.spec,
        classes=values["classes"],
        preprocessing=schema.parse(Preprocessing, values["preprocessing"], source),
        taps=None if values["taps"] is None else tuple(values["taps"]),
        task=task,
        calibration=calibration,
        patches=values["patches"],
        pooling=values.get("pooling", "mean"),
        int8=values.get("int8", False),
    )


def _check_form(values: Any, source: Path) -> None:
    """Refuse values that are of another format, or in which a key is missing or has the wrong type."""
    version = values.get("format_version") if isinstance(values, dict) else None
    require(isinstance(version, int), f"{source} is not a sightsmith model; give a folder made by train.")
    require(
        version == FORMAT_VERSION,
        f"{source} has format {version}, and this sightsmith reads format {FORMAT_VERSION}; upgrade sightsmith.",
    )
    for key, stored_type in _STORED_TYPES.items():
        require(isinstance(values.get(key), stored_type), f"{source} is damaged at '{key}'; restore it from a copy.")
    require(isinstance(values.get("int8", False), bool), f"{source} is damaged at 'int8'; restore it from a copy.")
    is_tiled = values["preprocessing"].get("tile") is not None
    has_pooling = values.get("pooling") in get_args(TilePooling)
    require(has_pooling or not is_tiled, f"{source} is damaged at 'pooling'; restore it from a copy.")


def _check_classes(values: dict[str, Any], calibration: Calibration, task: Task, source: Path) -> None:
    """Refuse classes that are not distinct names, or whose number is not that of the calibration."""
    classes = values["classes"]
    require(
        {len(calibration.watch), len(calibration.offsets)} <= {0, len(classes)},
        f"{source}: the calibration does not go with the classes; restore it from a copy.",
    )
    are_names = all(isinstance(name, str) for name in classes + (values["taps"] or []))
    require(
        are_names and 0 < len(set(classes)) == len(classes),
        f"{source}: classes and taps must be names, and no class may repeat; restore it from a copy.",
    )
    pools = [pool for pool in task.calibrating.catch_targets(calibration.catch, classes) if not pool.is_single]
    require(
        len(calibration.pool_limits) in (0, len(pools)),
        f"{source}: the limits do not go with the targets; restore it from a copy.",
    )
    if calibration.thresholds is not None:
        require(
            task.deciding.has_thresholds and len(calibration.thresholds) == len(classes),
            f"{source}: the thresholds do not go with the classes; restore it from a copy.",
        )
