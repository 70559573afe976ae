"""Every estimate of time: what fits a `--time` budget, and what a study will take."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
import torch

from sightsmith.console import clock
from sightsmith.engines.hardware import pictures_per_pass, to_device
from sightsmith.engines.program import Program
from sightsmith.engines.runner import Compute
from sightsmith.engines.runtimes import OPENVINO_BF16
from sightsmith.errors import require
from sightsmith.networks.halves import Back
from sightsmith.networks.network import Network
from sightsmith.schema import Size
from sightsmith.training.plan import Cut
from sightsmith.training.step import TrainStep

CLOSING_SECONDS = 1.0  # for writing the run, beside the passes over pictures
STEP_COST = 3.3  # of training on a picture, in forward passes
SCORING_COST = 0.3  # of scoring a picture, as a share of training on one
ACTIVATION_BYTES = 2 * 2**30
MOST_VIEWS = 4
LAST_EPOCHS = 6  # of the last stages, where the whole network is to follow
_FULL_EPOCHS = 3  # of the whole network; fewer are not worth starting
_FEATURE_SHARE = 0.8  # of the time left that `auto` lets the feature pass take; the head needs the rest
_LEAST_GAIN = {False: 1.15, True: 2.0}  # of a compiled engine over eager, without and with bf16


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

    def too_slow(self, program: Program, compute: Compute, pictures: int) -> str | None:
        """The reason, if a network's pass over the pictures does not fit."""
        names = compute.candidates()
        gain = _LEAST_GAIN[OPENVINO_BF16 in names] if names else 1
        needed = pictures * forward_seconds(program, compute) / gain
        if needed <= _FEATURE_SHARE * self.left:
            return None
        return f"its pass over the pictures would take about {clock(needed)}, with {clock(max(0, self.left))} left"

    def check_pass(self, needed: float, name: str) -> None:
        """Refuse a budget in which not even one pass over the pictures fits."""
        total = self.spent + needed
        require(
            total <= 1.1 * (self.seconds or math.inf),
            f"Reading the pictures and one pass of {name} over them take about {clock(total)}, more than --time "
            f"{clock(self.seconds or 0)}; give --time {1.25 * total + 3:.0f}s or more, or a smaller --model or --size.",
        )


class PhaseLength:
    """The number of steps in a phase: by its epochs, by the time budget, or by whichever ends first."""

    def __init__(self, steps: int | None, budget: Budget, closing_steps: float) -> None:
        """`closing_steps` is what the final scoring costs, in steps."""
        self.steps, self.budget, self.closing_steps = steps, budget, closing_steps
        self.deadline = budget.seconds and max(budget.seconds - CLOSING_SECONDS, budget.seconds / 2)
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

    def opening_guess(self, step: int) -> int:
        """Before anything is timed: long enough that the first steps fall in the warm-up."""
        return step + 1000 if self.deadline is not None else self.steps or 0


def choose_cut(network: Network, size: Size, costs: dict[str, float], pictures: int, seconds: float) -> Cut | None:
    """The most that `seconds` afford. None where the activations do not fit in memory, or no epoch in the time."""
    names, whole = list(costs), sum(costs.values()) * pictures
    learning = [name for name, stage in network.trunk.sequence().items() if any(True for _ in stage.parameters())]
    # Two stages if they get several epochs, or else one if it gets any.
    cuts = learning[1:][-2:]
    for cut in cuts:
        back = sum(costs[name] for name in names[names.index(cut) :]) * pictures
        view, epoch = whole - back, STEP_COST * back
        fitting = ACTIVATION_BYTES // (2 * Back(network, cut, size).row_length * pictures)
        views = min(MOST_VIEWS, fitting, max(1, int(0.3 * seconds / view)))
        left = seconds - views * view
        if views and left >= epoch * (1 if cut == cuts[-1] else 4):
            return Cut(cut, views, back / whole, left - LAST_EPOCHS * epoch >= _FULL_EPOCHS * STEP_COST * whole)
    return None


def forward_seconds(program: Program, compute: Compute) -> float:
    """The time of an eager forward pass, for one picture."""
    size = program.preprocessing.size
    pixels = np.zeros((max(2, min(64, 4 * 224 * 224 // (size[0] * size[1]))), *size, 3), np.uint8)
    to_device(program.module, compute.device).eval()
    return _timed(lambda: program.eager(pixels, compute.device)) / len(pixels)


@torch.inference_mode()
def stage_seconds(network: Network, size: Size) -> dict[str, float]:
    """The same, stage by stage."""
    seconds, weight = {}, network.eval().head.linear.weight
    x = weight.new_zeros(count := pictures_per_pass(size, weight.device), *size, 3).permute(0, 3, 1, 2)
    for name, stage in network.trunk.sequence().items():
        seconds[name] = _timed(lambda: stage(x).sum().item()) / count  # noqa: B023 (called at once)
        x = stage(x)
    return seconds


def step_seconds(step: TrainStep, size: Size, count: int) -> float:
    """The time of training, for one picture in a batch of `count`."""
    pictures = torch.randn(count, *size, 3, device=step.group.device).permute(0, 3, 1, 2)
    labels = torch.arange(count, device=step.group.device) % len(step.objective.prior)
    step.train_mode()
    return _timed(lambda: step([(pictures, labels)], 1, 0.0, Random(0)), tries=3) / count


def _timed(work: Callable[[], object], tries: int = 2) -> float:
    """The least time of several tries, as the first sets things up."""
    times = []
    for _ in range(tries):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
