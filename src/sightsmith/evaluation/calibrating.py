"""Fitting the temperature and the thresholds on predictions for pictures that the model has not learnt from."""

import numpy as np
import torch
import torch.nn.functional as F

from sightsmith.classifier.calibration import Calibration, probabilities

_LOG_TEMPERATURES = (-3.0, 3.0)
_FEWEST_POSITIVES = 5  # with fewer, a class keeps the threshold of a half


def calibrate(logits: np.ndarray, labels: np.ndarray, novelties: np.ndarray, refuse: float) -> Calibration:
    """`labels` are class numbers, or for several labels a row of zeros and ones for each picture."""
    temperature, thresholds = fit_temperature(logits, labels), None
    if labels.ndim == 2:
        chances = probabilities(torch.from_numpy(logits), True, temperature)
        thresholds = tuple(best_threshold(*pair) for pair in zip(chances.T, labels.T, strict=True))
    # Weibull's positions give the share that a new picture will exceed, also among few.
    percentiles = np.percentile(novelties, range(101), method="weibull") + 1e-5
    return Calibration(
        temperature=temperature,
        thresholds=thresholds,
        novelty_percentiles=tuple(percentiles.round(6).tolist()),
        refuse=refuse,
    )


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """By log loss. As in Platt's scaling, n pictures without a mistake prove an error rate of 1/(n+2), not 0."""
    from scipy.optimize import minimize_scalar

    scores, truth, doubt = torch.from_numpy(logits).double(), torch.from_numpy(labels), 1 / (labels.size + 2)

    def loss(log_temperature: float) -> float:
        scaled = scores / np.exp(log_temperature)
        if truth.ndim == 2:
            return F.binary_cross_entropy_with_logits(scaled, truth.double() * (1 - 2 * doubt) + doubt).item()
        return F.cross_entropy(scaled, truth, label_smoothing=doubt).item()

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def best_threshold(chances: np.ndarray, truth: np.ndarray) -> float:
    """Midway in the gap that gives the best F1."""
    if truth.sum() < _FEWEST_POSITIVES:
        return 0.5
    order = np.argsort(-chances, kind="stable")
    ranked = np.append(chances[order], 0)
    f1 = 2 * truth[order].cumsum() / (np.arange(1, len(order) + 1) + truth.sum())
    cut = int(np.where(ranked[:-1] > ranked[1:], f1, -1).argmax())
    return float(ranked[cut] + ranked[cut + 1]) / 2
