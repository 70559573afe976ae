"""A regularised linear head on a frozen network's features."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from sightsmith.data.labels import Labels
from sightsmith.evaluation.metrics import Metrics, new_metrics
from sightsmith.features.extractor import LabelledRows

_NEVER = -20.0  # the logit of a class that has no training picture


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, linear: nn.Linear) -> "LinearHead":
        return cls(linear.weight.numpy(force=True).copy(), linear.bias.numpy(force=True).copy())

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weight.T + self.bias

    def metrics(self, features: LabelledRows, labels: Labels) -> Metrics:
        metrics = new_metrics(labels)
        metrics.add(labels.task.probabilities(self.logits(features.rows)), features.labels)
        return metrics

    def copy_to(self, linear: nn.Linear) -> None:
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


@dataclass(frozen=True)
class HeadFitter:
    """Logistic regression on standardised features, folded into one layer."""

    labels: Labels
    balanced: bool = False

    def heads(self, features: LabelledRows, strengths: Sequence[float]) -> Iterator[LinearHead]:
        """A head for each L2 penalty. Each fit starts from the one before it."""
        from sklearn.linear_model import LogisticRegression  # loads slowly

        mean, deviation = features.rows.mean(0), features.rows.std(0)
        # A feature that hardly varies in training must not be magnified without limit.
        scale = np.maximum(deviation, 0.01 * deviation.mean() + 1e-12)
        standard = features.rows - mean
        standard /= scale
        basis = _span(standard) if len(strengths) > 1 and len(standard) < standard.shape[1] / 2 else None
        inputs = standard if basis is None else standard @ basis.T
        task = self.labels.task
        problems = task.subproblems(features.labels, len(self.labels.classes))
        weighing = "balanced" if self.balanced else None
        regressions = [LogisticRegression(max_iter=300, warm_start=True, class_weight=weighing) for _ in problems]
        for strength in strengths:
            fits = [_fit(r.set_params(C=1 / strength), inputs, *p) for r, p in zip(regressions, problems, strict=True)]
            weight, bias = (task.join(parts) for parts in zip(*fits, strict=True))
            weight = (weight if basis is None else weight @ basis) / scale
            yield LinearHead(weight.astype(np.float32), (bias - weight @ mean).astype(np.float32))

    def head(self, features: LabelledRows, strength: float) -> LinearHead:
        return next(self.heads(features, [strength]))


def _fit(regression: Any, inputs: np.ndarray, targets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights and a bias for each of `count` classes, also for those that `targets` lacks."""
    from sklearn.exceptions import ConvergenceWarning

    weight, bias, present = np.zeros((count, inputs.shape[1])), np.full(count, _NEVER), np.unique(targets).astype(int)
    bias[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings(), _scipy_blas().limit(limits=1):
            warnings.simplefilter("ignore", ConvergenceWarning)  # stopping short only regularises further
            warnings.filterwarnings("ignore", "The number of unique classes")
            regression.fit(inputs, targets)
        sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(1)  # two classes come as one logit
        weight[present], bias[present] = regression.coef_ * sides[:, None], regression.intercept_ * sides
    return weight, bias


@cache
def _scipy_blas() -> ThreadpoolController:
    """SciPy's wheel has its own BLAS. Its idle threads spin against NumPy's, and slow a fit up to fifteenfold."""
    import scipy.linalg  # noqa: F401  # loads it

    pools = ThreadpoolController()
    files = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[file for file in files if Path(file).parent.name == "scipy.libs"])


def _span(rows: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the rows. The fitted weights lie within it, and few pictures make it small."""
    return torch.linalg.qr(torch.from_numpy(rows).T).Q.T.numpy()
