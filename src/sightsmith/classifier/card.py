"""Everything about a model except its network's weights."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from sightsmith.data.preprocessing import Preprocessing
from sightsmith.data.tasks import SINGLE_LABEL, Task
from sightsmith.errors import require

if TYPE_CHECKING:  # an exported file's card is read without torch
    from sightsmith.engines.program import Program
    from sightsmith.networks.network import Network, Spec

REFUSED_SHARE = 0.05
_BEYOND_ANY = 3.0  # cosine distances end at 2, and probabilities at 1


@dataclass(frozen=True, kw_only=True)
class Calibration:
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None  # of a multi-label model: one for each class
    novelty_percentiles: tuple[float, ...] = ()  # 0 to 100, among ordinary held-out pictures
    refuse: float = REFUSED_SHARE  # the share of those to call unknown
    max_error: float | None = None  # the target for the share of errors among the answers that need no review
    review_threshold: float | None = None  # the least confidence of those answers; None if none can be promised

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "'temperature' must be above 0.")
        check_refuse(self.refuse)
        check_max_error(self.max_error)

    @property
    def review_limit(self) -> float | None:
        """The confidence below which an answer needs review; None without an error target."""
        return self.max_error and (_BEYOND_ANY if self.review_threshold is None else self.review_threshold)

    @property
    def novelty_limit(self) -> float | None:
        if not self.novelty_percentiles:
            return None
        shares = np.linspace(0, 1, len(self.novelty_percentiles))
        return float(np.interp(1 - self.refuse, shares, self.novelty_percentiles)) if self.refuse else _BEYOND_ANY


def check_refuse(share: float) -> None:
    require(0 <= share < 1, f"--refuse is a share from 0 to below 1, such as 0.05 for 5%, not {share}.")


def check_max_error(share: float | None) -> None:
    require(share is None or 0 < share < 1, f"--max-error is a share between 0 and 1, such as 0.05 or 5%, not {share}.")


@dataclass(frozen=True)
class Card:
    name: str
    spec: "Spec"
    classes: list[str]
    preprocessing: Preprocessing
    taps: tuple[str, ...] | None = None  # of a transfer head; None is the network's own head
    task: Task = SINGLE_LABEL
    calibration: Calibration = Calibration()
    references: np.ndarray | None = field(default=None, compare=False)  # features of training pictures, for novelty

    @property
    def multi_label(self) -> bool:
        return self.task.multi_label

    def build(self) -> "Network":
        """The network, with fresh weights."""
        from sightsmith.networks.creation import build

        network = build(self.spec, len(self.classes))
        if self.taps is not None:
            known = self.taps and set(self.taps) <= set(network.trunk.widths)
            require(known, "The head taps stages that the network lacks; restore model.json.")
            network.use_transfer_head(self.taps, len(self.classes))
        return network

    def program(self, network: "Network", positions: bool = False) -> "Program":
        """What an engine runs to get this model's features, and with `positions` what heat maps need too."""
        from sightsmith.engines.program import Features, Program, WithPositions

        return Program((WithPositions if positions else Features)(network), self.spec, self.preprocessing)
