"""Everything about a model except its network's weights, as model.json and an exported file store it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.options import REACHABLE, REFUSABLE, Shares
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, require
from sightsmith.tasks import task_for, task_named
from sightsmith.tasks.operators import Operate
from sightsmith.tasks.task import Task

if TYPE_CHECKING:  # an exported file's card is read without torch
    from sightsmith.model.engines.program import Program
    from sightsmith.networks.network import Network, Spec

REFUSED_SHARE = 0.05
_BEYOND_ANY = 3.0  # cosine distances end at 2, and probabilities at 1
FORMAT_VERSION = 1
CONFIG_FILE = "model.json"
PLAN_FILE = "recipe.json"
HISTORY_FILE = "history.json"


@dataclass(frozen=True, kw_only=True)
class Calibration:
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None  # of a multi-label model: one for each class
    novelty_percentiles: tuple[float, ...] = ()  # 0 to 100, among ordinary held-out pictures
    novelty_tail: tuple[
        float, ...
    ] = ()  # the greatest of those, falling, for shares that percentiles are too coarse for
    novelty_lead: tuple[float, float] = (0.0, 0.0)  # the weight of the likeliest class's lead, and its greatest
    pictures: int = 0  # how many those were...
    independent: float = 0.0  # ...and what they are worth; 0 where that was not stored
    refuse: float = REFUSED_SHARE  # the share of those to call unknown
    max_error: float | None = None  # the target for the share of errors among the answers that need no review
    review_threshold: float | None = None  # the least confidence of those answers; None if none can be promised
    catch: Shares = ()  # of each class, that is to be given its label or sent to a person
    watch: tuple[float, ...] = ()  # for each class, the probability from which another answer needs review
    score_limit: float | None = None  # of a model of normal pictures, where `catch` sets that and not `refuse`
    expect: Shares = ()  # of classes in use
    offsets: tuple[float, ...] = ()  # that this adds to the calibrated logits

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "'temperature' must be above 0.")
        require(REFUSABLE.holds(self.refuse), f"'refuse' {REFUSABLE.words}.")
        require(self.max_error is None or REACHABLE.holds(self.max_error), f"'max_error' {REACHABLE.words}.")

    @property
    def review_limit(self) -> float | None:
        """The confidence below which an answer needs review; None where no answer is marked."""
        if self.max_error:
            return _BEYOND_ANY if self.review_threshold is None else self.review_threshold
        return (self.review_threshold or 0.0) if self.catch else None

    @property
    def novelty_limit(self) -> float | None:
        if not self.novelty_percentiles:
            return None
        if self.score_limit is not None:
            return self.score_limit
        if not self.refuse:
            return _BEYOND_ANY
        # A new picture exceeds the greatest of n with a chance of 1/(n+1), the second with 2/(n+1), and so on.
        rank, tail = self.refuse * (self.pictures + 1), np.array(self.novelty_tail)
        if rank > len(tail) or len(tail) < 2:
            shares = np.linspace(0, 1, len(self.novelty_percentiles))
            return float(np.interp(1 - self.refuse, shares, self.novelty_percentiles))
        if rank >= 1:
            return float(np.interp(rank, np.arange(1, len(tail) + 1), tail))
        # Beyond every picture, the tail is taken to fall exponentially. Most fall faster, and then fewer are refused.
        excess = (tail[:-1] - tail[-1]).sum() * ((len(tail) / rank) ** (1 / (len(tail) - 1)) - 1)
        return float(max(tail[0], tail[-1] + excess))

    @property
    def refusal_note(self) -> str:
        """What to say where the held-out pictures are too few to show the share that is to be refused."""
        if not 0 < self.refuse * (self.independent + 1) < 1 or not self.independent or self.score_limit is not None:
            return ""
        return (
            f"{self.independent:.0f} independent held-out pictures cannot show that {100 * self.refuse:g}% of ordinary "
            f"ones are called unknown, so the limit is cautious; {math.ceil(1 / self.refuse - 1):,} would show it."
        )


@dataclass(frozen=True)
class ModelConfig:
    name: str
    spec: "Spec"
    classes: list[str]
    preprocessing: Preprocessing
    taps: tuple[str, ...] | None = None  # of a transfer head; None is the network's own head
    task: Task = task_for(several=False)
    calibration: Calibration = Calibration()
    references: np.ndarray | None = field(default=None, compare=False)  # features of training pictures, for novelty

    patches: int = 0  # in the bank of a model of normal pictures

    @property
    def offsets(self) -> np.ndarray:
        own = self.calibration
        limit = -(own.novelty_limit or 0.5) / own.temperature
        return np.array([0, limit] if self.task.normal else own.offsets or [0] * len(self.classes), np.float32)

    def calibrated(self, operate: Operate, logits: Any) -> Any:
        """The probabilities."""
        scaled = operate("Div", logits, float(self.calibration.temperature))
        return self.task.activate(operate, operate("Add", scaled, self.offsets))

    def build(self) -> "Network":
        """The network, with fresh weights."""
        from sightsmith.networks.creation import build
        from sightsmith.networks.patches import NearestPatches

        network = build(self.spec, len(self.classes))
        if self.taps and self.patches:
            network.use_transfer_head(self.taps, 1)
            network.head = NearestPatches(self.taps[0], network.head.linear.in_features, self.patches)
        elif self.taps is not None:
            network.use_transfer_head(self.taps, len(self.classes))
        return network

    def program(self, network: "Network", positions: bool = False) -> "Program":
        """What an engine runs to get this model's features, and with `positions` what heat maps need too."""
        from sightsmith.model.engines.program import Features, Program, WithPositions

        return Program((WithPositions if positions else Features)(network), self.spec, self.preprocessing)


class _StoredSpec:
    """Stands for a network's description, which needs torch, until something is asked of it."""

    def __init__(self, values: dict[str, Any], source: Path) -> None:
        self._stored = values, source

    @cached_property
    def spec(self) -> Any:
        from sightsmith.networks.catalogue import spec_from_values

        return spec_from_values(*self._stored)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else getattr(self.spec, name)


def config_to_values(config: ModelConfig) -> dict[str, Any]:
    from sightsmith.networks.catalogue import spec_to_values

    return {
        "format_version": FORMAT_VERSION,
        "name": config.name,
        "network": spec_to_values(config.spec),
        "taps": config.taps,
        "patches": config.patches,
        "classes": config.classes,
        "preprocessing": schema.plain(config.preprocessing),
        **config.task.to_json(),
        "calibration": schema.plain(config.calibration),
    }


def config_from_values(values: Any, source: Path, lazy: bool = False) -> ModelConfig:
    """The values are in their present form. `lazy` leaves the network's description unread."""
    version = values.get("format_version") if isinstance(values, dict) else None
    require(isinstance(version, int), f"{source} is not a sightsmith model; give a folder made by train.")
    require(
        version == FORMAT_VERSION,
        f"{source} has format {version}, and this sightsmith reads format {FORMAT_VERSION}; upgrade sightsmith.",
    )
    kinds = {"name": str, "network": dict, "classes": list, "preprocessing": dict, "taps": list | None}
    for key, kind in (kinds | {"task": str, "calibration": dict, "patches": int}).items():
        require(isinstance(values.get(key), kind), f"{source} is damaged at '{key}'; restore it from a copy.")
    classes, taps, calibration = (
        values["classes"],
        values["taps"],
        schema.parse(Calibration, values["calibration"], source),
    )
    try:
        task = task_named(values["task"], source).restored(values)
    except (KeyError, TypeError) as error:
        raise SightsmithError(f"{source} is damaged ({error}); restore it from a copy.") from None
    require(
        {len(calibration.watch), len(calibration.offsets)} <= {0, len(classes)},
        f"{source}: the calibration does not go with the classes; restore it from a copy.",
    )
    require(
        all(isinstance(name, str) for name in classes + (taps or [])) and 0 < len(set(classes)) == len(classes),
        f"{source}: classes and taps must be names, and no class may repeat; restore it from a copy.",
    )
    require(
        calibration.thresholds is None
        or (task.thresholds(None, 1) is not None and len(calibration.thresholds) == len(classes)),
        f"{source}: the thresholds do not go with the classes; restore it from a copy.",
    )
    spec: Any = _StoredSpec(values["network"], source)
    return ModelConfig(
        name=values["name"],
        spec=spec if lazy else spec.spec,
        classes=classes,
        preprocessing=schema.parse(Preprocessing, values["preprocessing"], source),
        taps=None if taps is None else tuple(taps),
        task=task,
        calibration=calibration,
        patches=values["patches"],
    )
