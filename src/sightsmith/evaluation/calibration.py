"""Fitting the temperature and the thresholds on predictions for pictures that the model has not learnt from."""

from collections.abc import Sequence

import numpy as np

from sightsmith.classifier.card import Calibration
from sightsmith.console import warn
from sightsmith.data.labels import Labels
from sightsmith.data.tasks import Task
from sightsmith.evaluation.held_out import HeldOutRow, group_of
from sightsmith.evaluation.intervals import effective_count

_LOG_TEMPERATURES = (-3.0, 3.0)
FEW_PICTURES = 50
_USUAL_LOG_TEMPERATURE = 0.4  # the deviation of a normal prior around 0
_LOG_SCALES = (-8.0, 3.0)


def calibrate(labels: Labels, rows: Sequence[HeldOutRow], refuse: float) -> Calibration:
    task, count = labels.task, effective_count(group_of(row.example) for row in rows)
    logits, truth = np.stack([row.logits for row in rows]), labels.encode([row.example for row in rows])
    if count < FEW_PICTURES:
        warn(f"{count:.0f} independent held-out pictures are too few to calibrate on, so probabilities are rough.")
    temperature, novelties = fit_temperature(task, logits, truth, count), [row.novelty for row in rows]
    # Weibull's positions give the share that a new picture will exceed, also in a small sample.
    percentiles = np.percentile(novelties, range(101), method="weibull") + 1e-5
    return Calibration(
        temperature=temperature,
        thresholds=task.fit_thresholds(task.probabilities(logits / temperature), truth),
        novelty_percentiles=tuple(percentiles.tolist()),
        refuse=refuse,
    )


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray, count: float | None = None) -> float:
    """Drawn towards 1, the more so the fewer independent pictures (`count`) there are."""
    pull = 1 / (2 * _USUAL_LOG_TEMPERATURE**2 * (count or len(labels)))
    return 1 / best_scale(task, logits, labels, _LOG_TEMPERATURES, pull)


def best_scale(
    task: Task, logits: np.ndarray, labels: np.ndarray, bounds: tuple[float, float] = _LOG_SCALES, pull: float = 0.0
) -> float:
    """The factor for the logits with the least log loss.

    As in Platt's scaling, n pictures without a mistake are taken to show an error rate of 1/(n+2), not 0.
    """
    from scipy.optimize import minimize_scalar

    smoothing = 1 / (labels.size + 2)

    def loss(log_scale: float) -> float:
        return task.log_loss(logits * np.float32(np.exp(log_scale)), labels, smoothing) + pull * log_scale**2

    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3}).x))
