"""Fitting the temperature and the thresholds on predictions for pictures that the model has not learnt from."""

import numpy as np

from sightsmith.classifier.card import Calibration
from sightsmith.data.tasks import Task

_LOG_TEMPERATURES = (-3.0, 3.0)
_LOG_SCALES = (-8.0, 3.0)


def calibrate(task: Task, logits: np.ndarray, labels: np.ndarray, novelties: np.ndarray, refuse: float) -> Calibration:
    temperature = fit_temperature(task, logits, labels)
    # Weibull's positions give the share that a new picture will exceed, also in a small sample.
    percentiles = np.percentile(novelties, range(101), method="weibull") + 1e-5
    return Calibration(
        temperature=temperature,
        thresholds=task.fit_thresholds(task.probabilities(logits / temperature), labels),
        novelty_percentiles=tuple(percentiles.round(6).tolist()),
        refuse=refuse,
    )


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray) -> float:
    return 1 / best_scale(task, logits, labels, _LOG_TEMPERATURES)


def best_scale(task: Task, logits: np.ndarray, labels: np.ndarray, bounds: tuple[float, float] = _LOG_SCALES) -> float:
    """The factor for the logits with the least log loss.

    As in Platt's scaling, n pictures without a mistake are taken to show an error rate of 1/(n+2), not 0.
    """
    from scipy.optimize import minimize_scalar

    smoothing = 1 / (labels.size + 2)

    def loss(log_scale: float) -> float:
        return task.log_loss(logits * np.float32(np.exp(log_scale)), labels, smoothing)

    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3}).x))
