"""The `--time` budget of a run, and the estimates of time that decide what fits in it.

The budget chooses the backbone, limits the pass that computes features, and sets the number of training steps.
Dry runs and studies use the same estimates. "Closing" is the work after training: the final scores and the report.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from random import Random
from statistics import median

import torch

from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.backbone_candidates import BackboneCandidate, BackboneLimit, default_limit
from sightsmith.features.cross_validation import FOLDS, MAX_CROSS_VALIDATED
from sightsmith.features.head import FeatureSet
from sightsmith.model.engines.hardware import DTYPES
from sightsmith.support.errors import require
from sightsmith.support.formatting import duration_text
from sightsmith.support.machine import time_fastest_call
from sightsmith.support.quantities import Size
from sightsmith.tasks.metrics.base import DENSE_CONFUSION_CLASSES
from sightsmith.training.loop.step import TrainStep

CLOSING_SECONDS = 2.0  # the time to write the run and end, not counting passes over pictures
START_UP_SECONDS = 1.0  # the time that Python and the command line take to load, before the budget's clock starts
REPORT_PICTURES = 24  # The report's heat maps cost about as much as a forward pass over this many pictures.
STEP_COST = 3.3  # Training on a picture costs this many forward passes.
SCORING_COST = 0.3  # Scoring a picture costs this share of training on one.
_RECORDING_SECONDS = 5e-5  # the time to record a picture's prediction, which counts with a small network
_CLOSING_MARGIN = 1.2  # The closing passes get this multiple of their estimate, so that a run does not end late.
_DECODING_SAMPLE = 8  # The time to decode a picture is measured on this many.
_MIN_TIMED_PICTURES = 200  # A validation pass over fewer pictures is too short to tell the time of a longer pass.
_SETUP_SECONDS = 4.0  # the time to build a network, load its weights and fit a head on a few pictures
# Beside an INT8 pass, the rest of a run is no longer small. These give its cost in pictures of the default pass, so
# that they follow the machine's speed.
_CHECKING_COST = 0.2  # to decode one picture and compare it with the others
_INT8_CLOSING_COST = 130  # to fit the head, to write the graph for heat maps, and to save the model
_FEATURE_PASS_SHARE = 0.85  # The feature pass may take this share of the time left. The head needs the rest.
_TOLERATED_OVERRUN = 1.1  # A budget is refused only if the estimate is more than this multiple of it.
_UNTIMED_STEPS = 1000  # Until steps have been timed, this many are taken to be left.

# A better backbone on a sample of this size beats a worse one on all the pictures. The larger of the two counts.
_ENOUGH_PICTURES = 10_000
_ENOUGH_PER_CLASS = 20


@dataclass
class Budget:
    """The time that a run may take, and when it began."""

    seconds: float | None  # None if there is no limit
    started: float  # a reading of `time.monotonic`

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        """The seconds that remain, which are infinite without a limit."""
        return (self.seconds or math.inf) - self.spent

    def feature_pass_seconds(self) -> float:
        """Return how long the pass that computes the pictures' features may take."""
        return _FEATURE_PASS_SHARE * (self.left - CLOSING_SECONDS)

    def check_pass(self, needed_seconds: float, model_name: str) -> None:
        """Refuse the budget if even the shortest useful pass of the model, which takes this long, does not fit."""
        total = self.spent + needed_seconds
        suggested = 1.25 * total + 3  # The margin keeps a second try from being refused too.
        require(
            total <= _TOLERATED_OVERRUN * (self.seconds or math.inf),
            f"Reading the pictures and a pass of {model_name} over them take about {duration_text(total)}, "
            f"more than --time {duration_text(self.seconds or 0)}; give --time {suggested:.0f}s or more, "
            "or a smaller --model or --size.",
        )


@dataclass(frozen=True)
class ClosingWork:
    """The work that follows the last training step, which is mostly passes of the network over pictures."""

    steps: float  # a guess at how many training steps the passes are worth, for use until a validation is timed
    validation_pictures: float = 0  # those of the last epoch's validation, for each process
    final_pictures: int = 0  # those that the final model is run on
    other_seconds: float = CLOSING_SECONDS  # the time to decode those that are not cached, and to write the run


class TrainingLength:
    """The number of training steps, as set by the recipe, by the time budget, or by whichever ends first.

    Under a budget, the number is estimated again after each step from the pace so far. The learning-rate schedule
    stretches or shrinks to follow it.
    """

    def __init__(self, steps: int | None, budget: Budget, closing: ClosingWork) -> None:
        self.steps = steps  # None if only the budget ends the run
        self.budget = budget
        self.closing = closing

        # Training and the closing passes end when this much of the budget is spent, which is at least half.
        self.deadline: float | None = None
        if budget.seconds is not None:
            reserved_seconds = closing.other_seconds + _RECORDING_SECONDS * closing.final_pictures
            self.deadline = max(budget.seconds - reserved_seconds, budget.seconds / 2)

        # Steps are timed from the end of the first one, which pays for compilation and warm-up.
        self._start_step: int | None = None
        self._start_seconds = 0.0
        self._scoring_times: list[float] = []  # the seconds for each picture, in each validation that was timed

    def record_validation(self, seconds: float, pictures: float) -> None:
        """Note how long this process took to score some pictures. The closing passes will go at the same pace."""
        if pictures >= _MIN_TIMED_PICTURES:
            self._scoring_times.append(seconds / pictures)

    def share_done(self, step: int) -> float:
        """Return how far training has got, from 0 to 1, by its steps or by the clock, whichever is further."""
        share_of_steps = step / (self.steps or math.inf)
        share_of_time = self.budget.spent / (self.deadline or math.inf)
        return min(1.0, max(share_of_steps, share_of_time))

    def initial_total_steps(self, step: int) -> int:
        """Return the total number of steps to assume before any is timed.

        Under a budget it is large, so that the first steps fall in the learning rate's warm-up.
        """
        if self.deadline is None:
            return self.steps or 0
        return step + _UNTIMED_STEPS

    def total_steps(self, step: int) -> int:
        """Return the total number of steps, as estimated when `step` are done. The first call starts the timing."""
        if self.deadline is None:
            return self.steps or 0

        now = self.budget.spent
        if self._start_step is None:
            self._start_step = step
            self._start_seconds = now

        if step == self._start_step:
            affordable = self.initial_total_steps(step) if now < self.deadline else step
        else:
            steps_per_second = (step - self._start_step) / (now - self._start_seconds)
            affordable = step + int((self.deadline - now) * steps_per_second - self._closing_steps(steps_per_second))
        return max(step, min(affordable, self.steps or affordable))

    def _closing_steps(self, steps_per_second: float) -> float:
        """Return the number of steps that would take as long as the closing passes."""
        if not self._scoring_times:
            return self.closing.steps
        pictures = self.closing.validation_pictures + self.closing.final_pictures
        return _CLOSING_MARGIN * pictures * median(self._scoring_times) * steps_per_second

    def timing(self) -> tuple[int, float] | None:
        """Return the step at which the timing started and the seconds since, for a checkpoint to store."""
        if self._start_step is None:
            return None
        return self._start_step, self.budget.spent - self._start_seconds

    def resume(self, step: int, seconds: float) -> None:
        """Continue a checkpoint's timing, which started at `step` and has run for `seconds`.

        Timing only the later steps would give another pace if the pictures have grown.
        """
        self._start_step = step
        self._start_seconds = self.budget.spent - seconds


def backbone_limit(
    budget: Budget, device: torch.device, pictures: int, classes: int, every_picture: bool = False, int8: bool = False
) -> BackboneLimit:
    """Return the limit that rules out the backbones whose feature pass would not fit in the budget.

    The pass need cover only a large enough sample of the pictures, unless `every_picture` is set. With `int8`, the
    transformers are expected to run in INT8.
    """
    if not budget.seconds:
        return default_limit(pictures, device.type, int8)

    pass_pictures = pictures if every_picture else min(pictures, max(_ENOUGH_PICTURES, _ENOUGH_PER_CLASS * classes))

    @cache  # The machine is timed on first use, since a run that names its network or has no weights never asks.
    def measure_speeds() -> tuple[float, float | None]:
        return matrix_rate(device), measure_int8_seconds() if int8 else None

    def reason_against(candidate: BackboneCandidate) -> str | None:
        rate, int8_seconds = measure_speeds()
        # The share of the time that the pass may not take is enough for an INT8 run's setting up and closing.
        other_seconds = _CHECKING_COST * pictures * int8_seconds if int8_seconds else _SETUP_SECONDS
        seconds = pass_pictures * candidate.seconds_at(rate, int8_seconds)
        if seconds <= budget.feature_pass_seconds() - other_seconds:
            return None
        left = duration_text(max(0, budget.left))
        return f"its pass over the pictures would take about {duration_text(seconds)}, with {left} left"

    return reason_against


def closing_seconds(classes: int) -> float:
    """Estimate the time to write the metrics and the report, which grows with the confusion matrix."""
    thousands_of_classes = min(classes, DENSE_CONFUSION_CLASSES) / 1000
    return CLOSING_SECONDS + 4 * thousands_of_classes**2


def decoding_seconds(pictures: Pictures | None, reader: Reader) -> float:
    """Estimate from a sample the time to decode these pictures on the reader's threads. It is 0 if they are cached."""
    if not pictures or (pictures.random_access and reader.has_cached(pictures.in_order())):
        return 0.0
    sample = list(islice(pictures.in_order(), _DECODING_SAMPLE))
    uncached_reader = reader.without_cache()
    sample_seconds = time_fastest_call(lambda: [uncached_reader.try_read(example) for example in sample])
    return sample_seconds * len(pictures) / len(sample) / max(1, reader.workers)


def int8_closing_seconds() -> float:
    """Estimate how much longer than `closing_seconds` a run in INT8 takes once its features are known."""
    return _INT8_CLOSING_COST * measure_int8_seconds()


def measure_int8_seconds() -> float:
    """Measure the time for one picture of the default pass in INT8."""
    from sightsmith.model.engines.int8_graph import measure_default_pass  # A run in floats need not wait for onnx.

    return measure_default_pass()


def head_seconds(feature_sets: Sequence[FeatureSet], pictures: int, classes: int) -> float:
    """Estimate roughly the time to cross-validate a linear head and fit it, on the CPU."""
    multiply_adds_per_fit = 0
    for feature_set in feature_sets:
        width = feature_set.columns.stop - feature_set.columns.start
        rank = min(pictures, width)
        multiply_adds_per_fit += (pictures + rank) * width * (rank + 4 * classes)

    fits = FOLDS + 1 if pictures <= MAX_CROSS_VALIDATED else 3
    return 1.0 + fits * multiply_adds_per_fit / matrix_rate(torch.device("cpu"))


def matrix_rate(device: torch.device, precision: str = "fp32") -> float:
    """Measure the device's multiply-adds a second, in a matrix product of the size that a transformer makes."""
    rows = 1024 if device.type == "cpu" else 32768
    tokens = torch.ones(rows, 384, device=device, dtype=DTYPES[precision])
    weight = torch.ones(384, 1536, device=device, dtype=DTYPES[precision])
    seconds = time_fastest_call(
        lambda: (tokens @ weight)[0, 0].item(), tries=8
    )  # Reading a value waits for the device.
    return rows * weight.numel() / seconds


def measure_training_seconds(step: TrainStep, size: Size, batch_size: int) -> float:
    """Measure the time that training takes for each picture, by taking a few steps on random pixels."""
    pictures = torch.randn(batch_size, *size, 3, device=step.group.device).permute(0, 3, 1, 2)
    classes = len(step.objective.prior)
    labels = torch.arange(batch_size, device=step.group.device) % classes
    step.train_mode()
    return time_fastest_call(lambda: step([(pictures, labels)], 1, 0.0, Random(0)).item(), tries=3) / batch_size
