"""What turns logits and features into honest probabilities and a verdict of "none of these"."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sightsmith.errors import require

NEIGHBOUR = 5  # novelty is the cosine distance to the fifth-nearest reference
REFUSED_SHARE = 0.05
_BEYOND_ANY = 3.0  # cosine distances end at 2


@dataclass(frozen=True, kw_only=True)
class Calibration:
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None  # of a multi-label model: one for each class
    novelty_percentiles: tuple[float, ...] = ()  # 0 to 100, among ordinary held-out pictures
    refuse: float = REFUSED_SHARE  # the share of those to call unknown

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, "'temperature' must be above 0.")
        check_refuse(self.refuse)

    @property
    def novelty_limit(self) -> float | None:
        if not self.novelty_percentiles:
            return None
        shares = np.linspace(0, 1, len(self.novelty_percentiles))
        return float(np.interp(1 - self.refuse, shares, self.novelty_percentiles)) if self.refuse else _BEYOND_ANY


def check_refuse(share: float) -> None:
    require(0 <= share < 1, f"--refuse is a share from 0 to below 1, such as 0.05 for 5%, not {share}.")


def probabilities(logits: torch.Tensor, multi_label: bool, temperature: float = 1.0) -> np.ndarray:
    scaled = logits.float() / temperature
    return (scaled.sigmoid() if multi_label else scaled.softmax(1)).cpu().numpy()


def directions(features: np.ndarray, width: int) -> np.ndarray:
    """The last stage's raw features, which end each row, at length 1."""
    return F.normalize(torch.tensor(features[:, -width:])).numpy()


def novelty(features: np.ndarray, references: np.ndarray, skip: int = 0) -> np.ndarray:
    """`skip` passes over the nearest, for features that are among the references themselves."""
    likeness = torch.from_numpy(directions(features, references.shape[1])) @ torch.from_numpy(references).T
    return 1 - likeness.topk(min(NEIGHBOUR + skip, len(references))).values[:, -1].numpy()
