"""How probable it is that a label is wrong, given the out-of-fold logits of its picture.

The model is that a share of all labels has been replaced at random. That share and a scale for the logits are fitted
together by maximum likelihood. Bayes' rule then gives the probability that each label is one of the replaced ones.
"""

from dataclasses import dataclass

import numpy as np

from sightsmith.tasks.parts.scoring import Likelihoods
from sightsmith.tasks.task import Task

_LOG_SCALE_BOUNDS = (-4, 3)
_FIRST_LOG_SCALE_BOUNDS = (-3.9, 2.9)  # The search starts a little way inside its bounds.
_LOG_NOISE_RATE_BOUNDS = (-12, -1)
_FIRST_NOISE_RATE = 0.02
_TINY = 1e-300  # This keeps a probability above zero, so that it can be divided by and has a logarithm.


@dataclass(frozen=True)
class NoiseModel:
    """A model of how wrong labels arise, fitted to one data set."""

    likelihoods: Likelihoods  # the task's function for the likelihood of a label if it is right, and if it is wrong
    logit_scale: float  # the inverse of a softmax temperature
    noise_rate: float  # the share of labels that are wrong

    @classmethod
    def fit(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> "NoiseModel":
        """Return the model under which these labels are most likely, given their out-of-fold logits."""
        # SciPy's optimisers are slow to import.
        from scipy.optimize import minimize

        likelihoods = task.scoring.label_likelihoods(logits, labels)

        def loss(log_parameters: np.ndarray) -> float:
            log_scale, log_noise_rate = log_parameters
            model = cls(likelihoods, *np.exp(log_parameters))
            right, wrong = model._joint_probabilities(logits, labels)
            # Two priors keep the parameters from running to their bounds. The first acts as one more wrong label, and
            # the second is a wide normal prior on the log of the scale.
            return float(-np.log(right + wrong).sum() - log_noise_rate + log_scale**2)

        start = np.log([task.training.fit_logit_scale(logits, labels, _FIRST_LOG_SCALE_BOUNDS), _FIRST_NOISE_RATE])
        bounds = [_LOG_SCALE_BOUNDS, _LOG_NOISE_RATE_BOUNDS]
        optimum = minimize(loss, start, method="Nelder-Mead", bounds=bounds, tol=1e-2)
        logit_scale, noise_rate = np.exp(optimum.x).tolist()
        return cls(likelihoods, logit_scale, noise_rate)

    def error_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return for each picture the probability that its label, or any of its labels, is wrong."""
        right, wrong = self._joint_probabilities(logits, labels)
        all_are_right = (right / (right + wrong)).prod(1)
        return 1 - all_are_right

    def _joint_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P(this label, and it is right) and P(this label, and it is wrong), with a row for each picture."""
        if_right, if_wrong = self.likelihoods(logits, labels, self.logit_scale)
        return (1 - self.noise_rate) * if_right, self.noise_rate * if_wrong + _TINY
