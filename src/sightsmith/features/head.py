"""Linear heads on a frozen network's features, and the ways to fit them."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from sightsmith.datasets.labels import Labels
from sightsmith.features.table import FeatureTable

Solutions = Iterator[tuple[np.ndarray, np.ndarray]]  # weights and biases

_NEVER = -20.0  # the logit of a class that has no training picture


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, linear: nn.Linear) -> "LinearHead":
        return cls(linear.weight.numpy(force=True).copy(), linear.bias.numpy(force=True).copy())

    def scaled(self, factor: float) -> "LinearHead":
        return LinearHead(self.weight * factor, self.bias * factor)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weight.T + self.bias

    def copy_to(self, linear: nn.Linear) -> None:
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


@dataclass(frozen=True)
class HeadFitter(ABC):
    """Fits on standardised features, and folds the standardisation into the head."""

    labels: Labels
    balanced: bool = False  # whether every class counts alike
    scale: float = 1.0  # of the logits
    name: ClassVar[str]
    strengths: ClassVar[tuple[float, ...]]  # of regularisation, to choose among; the strongest first

    def head(self, features: FeatureTable, strength: float) -> LinearHead:
        return next(self.heads(features, [strength]))

    def heads(self, features: FeatureTable, strengths: Sequence[float]) -> Iterator[LinearHead]:
        """A head for each strength, which is cheaper than fitting them one by one."""
        mean, deviation = features.rows.mean(0), features.rows.std(0)
        # A feature that hardly varies in training must not be magnified without limit.
        spread = np.maximum(deviation, 0.01 * deviation.mean() + 1e-12)
        standard = features.rows - mean
        standard /= spread
        basis = _span(standard) if len(strengths) > 1 and len(standard) < standard.shape[1] / 2 else None
        for weight, bias in self._solve(standard if basis is None else standard @ basis.T, features.labels, strengths):
            weight = self.scale * (weight if basis is None else weight @ basis) / spread
            yield LinearHead(weight.astype(np.float32), (self.scale * bias - weight @ mean).astype(np.float32))

    @abstractmethod
    def _solve(self, inputs: np.ndarray, labels: np.ndarray, strengths: Sequence[float]) -> Solutions: ...


@dataclass(frozen=True)
class Logistic(HeadFitter):
    """Logistic regression with an L2 penalty. Each fit starts from the one before it."""

    name = "logistic regression"
    strengths = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)

    def _solve(self, inputs: np.ndarray, labels: np.ndarray, strengths: Sequence[float]) -> Solutions:
        from sklearn.linear_model import LogisticRegression  # loads slowly

        task = self.labels.task
        problems = task.subproblems(labels, len(self.labels.classes))
        weighing = "balanced" if self.balanced else None
        regressions = [LogisticRegression(max_iter=300, warm_start=True, class_weight=weighing) for _ in problems]
        for strength in strengths:
            fits = [_fit(r.set_params(C=1 / strength), inputs, *p) for r, p in zip(regressions, problems, strict=True)]
            weights, biases = zip(*fits, strict=True)
            yield task.join(weights), task.join(biases)


@dataclass(frozen=True)
class Discriminant(HeadFitter):
    """Linear discriminant analysis with a shrunken covariance. It needs no iterations, however many the classes."""

    name = "discriminant analysis"
    strengths = (10.0, 3.0, 1.0, 0.3, 0.1, 0.01)

    def _solve(self, inputs: np.ndarray, labels: np.ndarray, strengths: Sequence[float]) -> Solutions:
        task, rows = self.labels.task, torch.from_numpy(inputs)
        problems = task.subproblems(labels, len(self.labels.classes))
        counts = torch.cat([torch.from_numpy(y).long().bincount(minlength=n) for y, n in problems])
        sums = [rows.new_zeros(n, rows.shape[1]).index_add_(0, torch.from_numpy(y).long(), rows) for y, n in problems]
        means, scatter = torch.cat(sums) / counts.clamp(min=1)[:, None], rows.T @ rows
        if len(problems) == 1:  # several questions have to share the total covariance instead
            scatter -= means.T @ (means * counts[:, None])
        priors = torch.zeros(len(counts)) if self.balanced else (counts / len(rows)).log()
        for strength in strengths:
            covariance = scatter / len(rows) + strength * torch.eye(len(scatter))
            weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
            bias = priors - (weight * means).sum(1) / 2
            bias = bias.where(counts > 0, (bias[counts > 0].min() + _NEVER) / min(1, self.scale))
            yield tuple(task.join(np.split(part.numpy(), len(problems))) for part in (weight, bias))  # type: ignore[misc]


@dataclass(frozen=True)
class Ridge(HeadFitter):
    """Least squares on one-hot targets, for one label to a picture. It is the quickest, but gives no probabilities."""

    name = "ridge regression"
    strengths = (0.5,)  # times the number of features

    def _solve(self, inputs: np.ndarray, labels: np.ndarray, strengths: Sequence[float]) -> Solutions:
        rows, targets = torch.from_numpy(inputs), torch.eye(len(self.labels.classes))[labels]
        bias, dual = targets.mean(0), len(rows) < rows.shape[1]
        gram, right = (rows @ rows.T, targets - bias) if dual else (rows.T @ rows, rows.T @ (targets - bias))
        for strength in strengths:
            factor = torch.linalg.cholesky(gram + strength * rows.shape[1] * torch.eye(len(gram)))
            solved = torch.cholesky_solve(right, factor).T
            yield (solved @ rows if dual else solved).numpy(), bias.numpy()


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
