"""What a folder's predictions come to, and whether its pictures have drifted from the training ones."""

from collections import Counter
from math import exp, lgamma

from sightsmith.model.prediction import Prediction
from sightsmith.support.errors import some

SIGNIFICANCE = 0.001  # low, since the test is made on every folder


class Summary:
    def __init__(self) -> None:
        self.count, self.unknown, self.review = 0, 0, 0
        self.labels = Counter[str]()

    def add(self, prediction: Prediction) -> Prediction:
        if prediction.label is not None:
            self.count += 1
            self.unknown += bool(prediction.unknown)
            self.review += bool(prediction.needs_review)
            if not prediction.unknown:
                self.labels.update([prediction.label] if prediction.labels is None else prediction.labels)
        return prediction

    def sentence(self, has_unknown: bool, has_target: bool) -> str:
        parts = [some((f"{label} {count:,}" for label, count in self.labels.most_common()), 10)]
        parts += [f"{self.unknown:,} unknown"] * has_unknown + [f"{self.review:,} for review"] * has_target
        return f"{self.count:,} pictures: {'; '.join(filter(None, parts))}."

    def has_changed(self, expected: float, calibrated_on: float) -> bool:
        """The limit for novelty is a quantile of `calibrated_on` pictures, so the share beyond it is uncertain too."""
        beyond = max(1, expected * (calibrated_on + 1))
        return chance_of_at_least(self.unknown, self.count, beyond, max(1, calibrated_on + 1 - beyond)) < SIGNIFICANCE


def chance_of_at_least(found: int, count: int, a: float, b: float) -> float:
    """The upper tail of the beta-binomial distribution."""

    def log_beta(x: float, y: float) -> float:
        return lgamma(x) + lgamma(y) - lgamma(x + y)

    logs = (log_beta(k + a, count - k + b) - log_beta(k + 1, count - k + 1) for k in range(found, count + 1))
    return sum(exp(value - log_beta(a, b)) for value in logs) / (count + 1)
