"""Transfer: run the frozen network once, and fit a regularised linear head on its pooled features."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import nn

from sightsmith.classifier.hardware import autocast, to_device
from sightsmith.console import say, track
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Example
from sightsmith.errors import require
from sightsmith.evaluation.metrics import Tally
from sightsmith.networks.network import Network
from sightsmith.training.feed import Feed

FEATURE_BYTES = 2 * 2**30  # for the training pictures' features; fitting needs about as much again
STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # L2 penalties, strongest first
FOLDS = 5
SEARCH_PICTURES = 4000  # or five to a class if that is more: the strength is chosen on these


@dataclass(frozen=True)
class Features:
    rows: np.ndarray
    labels: np.ndarray

    def __add__(self, other: "Features") -> "Features":
        return Features(np.vstack([self.rows, other.rows]), np.concatenate([self.labels, other.labels]))

    def __getitem__(self, chosen: np.ndarray) -> "Features":
        return Features(self.rows[chosen], self.labels[chosen])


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


@torch.no_grad()
def extract(network: Network, feed: Feed, pictures: Pictures, precision: str, seed: int) -> Features:
    """Features of the pictures, shuffled; of a stratified sample, if all would pass the memory budget."""
    width, counts = network.head.linear.in_features, pictures.counts()
    share = min(1.0, FEATURE_BYTES / (4 * width * counts.total()))
    quota = Counter({label: max(1, int(count * share)) for label, count in counts.items()})
    total = quota.total()
    if share < 1:
        say(f"The head uses {total:,} of {counts.total():,} pictures, to bound memory; --tune all uses them all.")

    def sample() -> Iterator[Example]:
        for example in pictures.shuffled(f"{seed} features"):
            if quota[example.label]:
                quota[example.label] -= 1
                yield example

    to_device(network, feed.device).eval()
    features, done = Features(np.empty((total, width), np.float32), np.empty(total, int)), 0
    for batch, labels in track(feed.plain(sample()), "Features", -(-total // feed.plain_size)):
        with autocast(precision, feed.device):
            features.rows[done : done + len(batch)] = network.features(batch).float().cpu().numpy()
        features.labels[done : done + len(batch)] = labels.cpu().numpy()
        done += len(batch)
    require(np.isfinite(features.rows).all(), "These weights give NaN features; use others, or --precision fp32.")
    return features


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
