"""What a folder's predictions come to, and whether its pictures have drifted from the training ones."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from math import exp, lgamma

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.bursts import find_successive_frames
from sightsmith.datasets.grouping.components import connected_components, pairs_with_equal_keys
from sightsmith.datasets.grouping.groups import assign_groups
from sightsmith.datasets.grouping.signatures import check_from_previews, make_preview_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.model.prediction import Prediction
from sightsmith.support.errors import short_list

SIGNIFICANCE = 0.001  # low, since the test is made on every folder
_EXAMINED = 1000


class Summary:
    def __init__(self) -> None:
        self.count, self.unknown, self.review, self.frames = 0, 0, 0, 0
        self.labels = Counter[str]()
        self.strangers: list[str] = []  # the first of the unknown files

    def add(self, prediction: Prediction) -> Prediction:
        if prediction.error is None:
            self.count += 1
            self.frames += prediction.time is not None
            self.unknown += bool(prediction.unknown)
            self.review += bool(prediction.needs_review)
            if prediction.unknown and prediction.path and len(self.strangers) < _EXAMINED:
                self.strangers.append(prediction.path)
            if prediction.label is not None and not prediction.unknown:
                self.labels.update([prediction.label] if prediction.labels is None else prediction.labels)
        return prediction

    def sentence(self, has_unknown: bool, has_target: bool) -> str:
        parts = [short_list((f"{label} {count:,}" for label, count in self.labels.most_common()), 10)]
        parts += [f"{self.unknown:,} unknown"] * has_unknown + [f"{self.review:,} for review"] * has_target
        return f"{self.count:,} pictures{' and frames' * bool(self.frames)}: {'; '.join(filter(None, parts))}."

    def has_changed(self, expected: float, calibrated_on: float, decoding: DecodeOptions) -> bool:
        """Only if the pictures' own count says so are the unknown ones searched for bursts and repeated shots."""
        test = partial(has_drifted, self.unknown, self.count, expected, calibrated_on)
        return test(1) and test(self._group_size(decoding))

    def _group_size(self, decoding: DecodeOptions) -> float:
        examined = check_from_previews([Example(path, path, path) for path in self.strangers], decoding)
        if not (examples := [example for example, error in examined if not error]):
            return 1.0
        # Time alone will do here, as joining too much only makes the test more cautious.
        frames = find_successive_frames([replace(example, label="") for example in examples], decoding.max_pixels)
        settled = assign_groups(examples, make_preview_reader(decoding, examples), quiet=True)
        units = pairs_with_equal_keys(example.group_id for example in settled.examples)
        return sum(len(family) ** 2 for family in connected_components(len(examples), [*frames, *units])) / len(
            examples
        )


def has_drifted(unknown: int, count: int, expected: float, calibrated_on: float, group_size: float) -> bool:
    """The limit for novelty is a quantile of `calibrated_on` pictures, so the share beyond it is uncertain too."""
    beyond = max(1, expected * (calibrated_on + 1))
    found, trials = math.floor(unknown / group_size), max(1, math.ceil(count / group_size))
    return chance_of_at_least(found, trials, beyond, max(1, calibrated_on + 1 - beyond)) < SIGNIFICANCE


def chance_of_at_least(found: int, count: int, a: float, b: float) -> float:
    """The upper tail of the beta-binomial distribution."""

    def log_beta(x: float, y: float) -> float:
        return lgamma(x) + lgamma(y) - lgamma(x + y)

    logs = (log_beta(k + a, count - k + b) - log_beta(k + 1, count - k + 1) for k in range(found, count + 1))
    return sum(exp(value - log_beta(a, b)) for value in logs) / (count + 1)
