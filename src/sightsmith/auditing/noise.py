"""How many labels are wrong, and how likely each one is to be.

The model is that a share of all labels has been replaced by another class at random. That share and a scale for the
held-out logits are fitted together by maximum likelihood, and Bayes' rule then gives each label's doubt.
"""

from dataclasses import dataclass

import numpy as np

from sightsmith.data.tasks import Task
from sightsmith.evaluation.calibration import best_scale


@dataclass(frozen=True)
class Noise:
    task: Task
    scale: float
    share: float

    @classmethod
    def fit(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> "Noise":
        from scipy.optimize import minimize

        def loss(logs: np.ndarray) -> float:
            right, wrong = cls(task, *np.exp(logs))._chances(logits, labels)
            # As if one more label were wrong, and with a wide prior on the scale, so that neither runs to its bound.
            return float(-np.log(right + wrong).sum() - logs[1] + logs[0] ** 2)

        start = np.log([best_scale(task, logits, labels, (-3.9, 2.9)), 0.02])
        found = minimize(loss, start, method="Nelder-Mead", bounds=[(-4, 3), (-12, -1)], tol=1e-2)
        return cls(task, *np.exp(found.x).tolist())

    def doubt(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each picture, the probability that its label is wrong."""
        right, wrong = self._chances(logits, labels)
        return 1 - (right / (right + wrong)).prod(1)

    def _chances(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of getting each label by its being right, and by a mistake."""
        own, others = self.task.label_chances(self.task.probabilities(self.scale * logits.astype(float)), labels)
        return (1 - self.share) * own, self.share * (1 - own) / others + 1e-300
