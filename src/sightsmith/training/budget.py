"""Every estimate of time: what fits a `--time` budget, and what a study will take."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch

from sightsmith.features.backbone_candidates import BackboneCandidate, Limit, usual_limit
from sightsmith.features.cross_validation import CROSS_VALIDATED, FOLDS
from sightsmith.features.head import View
from sightsmith.model.engines.hardware import DTYPES
from sightsmith.support.console import clock
from sightsmith.support.errors import require
from sightsmith.support.machine import timed
from sightsmith.support.schema import Size
from sightsmith.tasks.metrics import DENSE_CONFUSION_CLASSES
from sightsmith.training.loop.step import TrainStep

CLOSING_SECONDS = 2.0  # for writing the run and ending, beside the passes over pictures
REPORT_PICTURES = 24  # about what the report's heat maps cost, in forward passes
STEP_COST = 3.3  # of training on a picture, in forward passes
READING_SECONDS = 4e-4  # to decode a picture and record its answer, which shows beside a small network
SCORING_COST = 0.3  # of scoring a picture, as a share of training on one
_FEATURE_SHARE = 0.85  # of the time left that the feature pass may take; the head needs the rest
_SETUP_SECONDS = 4.0  # to build a network, load its weights and fit a head on a few pictures
_ENOUGH_PICTURES = 10_000  # or 20 to a class: a better network on that many beats a worse one on all


@dataclass
class Budget:
    seconds: float | None  # None is no limit
    started: float  # on the monotonic clock

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return (self.seconds or math.inf) - self.spent

    def pass_seconds(self) -> float:
        """What the feature pass may take."""
        return _FEATURE_SHARE * (self.left - CLOSING_SECONDS)

    def check_pass(self, needed: float, name: str) -> None:
        """Refuse a budget in which not even the least pass over the pictures fits."""
        total = self.spent + needed
        require(
            total <= 1.1 * (self.seconds or math.inf),
            f"Reading the pictures and a pass of {name} over them take about {clock(total)}, more than --time "
            f"{clock(self.seconds or 0)}; give --time {1.25 * total + 3:.0f}s or more, or a smaller --model or --size.",
        )


def ladder_limit(
    budget: Budget, device: torch.device, pictures: int, classes: int, every_picture: bool = False
) -> Limit:
    if not budget.seconds:
        return usual_limit(pictures, device.type)
    rate = matrix_rate(device)
    passed = pictures if every_picture else min(pictures, max(_ENOUGH_PICTURES, 20 * classes))

    def reason(rung: BackboneCandidate) -> str | None:
        if (needed := passed * rung.seconds_at(rate)) <= budget.pass_seconds() - _SETUP_SECONDS:
            return None
        return f"its pass over the pictures would take about {clock(needed)}, with {clock(max(0, budget.left))} left"

    return reason


def closing_seconds(classes: int) -> float:
    """The metrics and the report grow with the confusion matrix."""
    return CLOSING_SECONDS + 4 * (min(classes, DENSE_CONFUSION_CLASSES) / 1000) ** 2


def matrix_rate(device: torch.device, precision: str = "fp32") -> float:
    """Multiply-adds a second, in a product the size of a transformer's."""
    rows = 1024 if device.type == "cpu" else 32768
    tokens, weight = (torch.ones(shape, device=device, dtype=DTYPES[precision]) for shape in ((rows, 384), (384, 1536)))
    return rows * weight.numel() / timed(lambda: (tokens @ weight)[0, 0].item(), tries=8)


def head_seconds(views: Sequence[View], pictures: int, classes: int) -> float:
    """Roughly what cross-validating a head and fitting it take on the CPU."""
    widths = [view.columns.stop - view.columns.start for view in views]
    one = sum((pictures + min(pictures, width)) * width * (min(pictures, width) + 4 * classes) for width in widths)
    return 1.0 + (FOLDS + 1 if pictures <= CROSS_VALIDATED else 3) * one / matrix_rate(torch.device("cpu"))


class Length:
    """The number of steps of training: by its epochs, by the time budget, or by whichever ends first."""

    def __init__(self, steps: int | None, budget: Budget, closing_steps: float, scored: int = 0) -> None:
        """`closing_steps` is what the network takes for the final scoring of `scored` pictures, in steps."""
        self.steps, self.budget, self.closing_steps = steps, budget, closing_steps
        closing = CLOSING_SECONDS + READING_SECONDS * scored
        self.deadline = budget.seconds and max(budget.seconds - closing, budget.seconds / 2)
        self._first: tuple[int, float] | None = None

    def share_done(self, step: int) -> float:
        return min(1.0, max(step / (self.steps or math.inf), self.budget.spent / (self.deadline or math.inf)))

    def total_steps(self, step: int) -> int:
        """The length as it looks after `step`. Under a budget, the learning-rate schedule stretches to follow it."""
        if self.deadline is None:
            return self.steps or 0
        now = self.budget.spent
        # Timed from the end of the first step, which pays for compilation and warm-up.
        first_step, first_time = self._first = self._first or (step, now)
        if step == first_step:
            affordable = self.opening_guess(step) if now < self.deadline else step
        else:
            rate = (step - first_step) / (now - first_time)
            affordable = step + int((self.deadline - now) * rate - self.closing_steps)
        return max(step, min(affordable, self.steps or affordable))

    def timed(self) -> tuple[int, float] | None:
        """The step from which steps are timed, and the seconds since."""
        return self._first and (self._first[0], self.budget.spent - self._first[1])

    def resume(self, step: int, seconds: float) -> None:
        """Go on from what `timed` gave. The later steps alone, on pictures that have grown, would give another rate."""
        self._first = step, self.budget.spent - seconds

    def opening_guess(self, step: int) -> int:
        """Before anything is timed: long enough that the first steps fall in the warm-up."""
        return step + 1000 if self.deadline is not None else self.steps or 0


def step_seconds(step: TrainStep, size: Size, count: int) -> float:
    """The time of training, for one picture in a batch of `count`."""
    pictures = torch.randn(count, *size, 3, device=step.group.device).permute(0, 3, 1, 2)
    labels = torch.arange(count, device=step.group.device) % len(step.objective.prior)
    step.train_mode()
    return timed(lambda: step([(pictures, labels)], 1, 0.0, Random(0)).item(), tries=3) / count
