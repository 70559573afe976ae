"""A regularised linear head on a frozen network's features, and the choice of its penalty."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import nn

from sightsmith.console import track
from sightsmith.evaluation.metrics import Tally
from sightsmith.training.features import Features

STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # L2 penalties, strongest first
FOLDS = 5
SEARCH_PICTURES = 4000  # or five to a class if that is more: the strength is chosen on these


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray
    bias: np.ndarray

    def score(self, features: Features, classes: list[str]) -> Tally:
        tally = Tally(classes)
        logits = torch.from_numpy(features.rows @ self.weight.T + self.bias)
        tally.add(logits.softmax(1).numpy(), features.labels)
        return tally

    def copy_to(self, linear: nn.Linear) -> None:
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


def fit_heads(features: Features, strengths: tuple[float, ...]) -> Iterator[LinearHead]:
    """Logistic regression on standardised features, folded into one layer; each fit starts from the last."""
    mean, deviation = features.rows.mean(0), features.rows.std(0)
    # A feature that hardly varies in training must not be magnified without limit.
    scale = np.maximum(deviation, 0.01 * deviation.mean() + 1e-12)
    standard = features.rows - mean
    standard /= scale
    regression = LogisticRegression(max_iter=300, warm_start=True)
    for strength in strengths:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # stopping short only regularises further
            warnings.filterwarnings("ignore", "The number of unique classes")
            regression.set_params(C=1 / strength).fit(standard, features.labels)
        weight, bias = regression.coef_ / scale, regression.intercept_
        if len(weight) == 1:  # two classes come as one logit
            weight, bias = np.vstack([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        yield LinearHead(weight.astype(np.float32), (bias - weight @ mean).astype(np.float32))


def choose_strength(features: Features, classes: list[str]) -> float:
    """The penalty with the least cross-validated log loss. Each class is dealt evenly over the folds."""
    counts = np.bincount(features.labels)
    share = max(SEARCH_PICTURES, FOLDS * len(classes)) / len(features.labels)
    folds = np.full(len(features.labels), -2)  # -2 is not in the search; -1 is never held out
    dealt = 0
    for label, count in enumerate(counts):
        members = np.flatnonzero(features.labels == label)[: max(2, int(share * count))]
        folds[members] = (dealt + np.arange(len(members))) % FOLDS if count > 1 else -1
        dealt += len(members)
    if folds.max() < 0:
        return STRENGTHS[len(STRENGTHS) // 2]
    losses = np.zeros(len(STRENGTHS))
    used = np.unique(folds[folds >= 0])
    for fold in track(used, "Cross-validation", len(used)):
        heads = fit_heads(features[(folds != fold) & (folds != -2)], STRENGTHS)
        losses += [head.score(features[folds == fold], classes).total_loss for head in heads]
    return STRENGTHS[int(losses.argmin())]
