"""Every estimate of time: what fits a `--time` budget, and what a study will take."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
import torch

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.model import Model
from sightsmith.console import clock
from sightsmith.engines.hardware import pictures_per_pass, to_device
from sightsmith.engines.program import Program
from sightsmith.engines.runner import Compute
from sightsmith.errors import require
from sightsmith.evaluation.metrics import DENSE_CONFUSION_CLASSES
from sightsmith.features.cross_validation import CROSS_VALIDATED
from sightsmith.features.head import HeadFitter, Logistic
from sightsmith.networks.halves import Back
from sightsmith.networks.network import Network
from sightsmith.schema import Size
from sightsmith.training.ladder import CPU_SECONDS, Rung
from sightsmith.training.plan import Cut
from sightsmith.training.step import TrainStep

CLOSING_SECONDS = 2.0  # for writing the run and ending, beside the passes over pictures
REPORT_PICTURES = 24  # about what the report's heat maps cost, in forward passes
REFIT_SHARE = 0.2  # of the time for fine-tuning that goes to training on the validation pictures too
STEP_COST = 3.3  # of training on a picture, in forward passes
SCORING_COST = 0.3  # of scoring a picture, as a share of training on one
ACTIVATION_BYTES = 2 * 2**30
MOST_VIEWS = 4
MOST_EPOCHS = 30  # of fine-tuning under a budget; more would only overfit
LAST_EPOCHS = 6  # of the last stages, where the whole network is to follow
_FULL_EPOCHS = 6  # of the whole network; fewer are not worth starting
_FEATURE_SHARE = 0.85  # of the time left that the feature pass may take; the head needs the rest
_SETUP_SECONDS = 4.0  # to build a network, load its weights and fit a head on a few pictures
_ENOUGH_PICTURES = 10_000  # or 20 to a class: a better network on that many beats a worse one on all
_MOST_TUNED = 0.4  # of a forward pass that the last stages may take, unless the very last takes more
_FEWEST_EPOCHS = 8  # of the last stages, before more of them are trained
_LAYER_DECAY = 0.75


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
    budget: Budget, compute: Compute, pictures: int, classes: int, every_picture: bool = False
) -> Callable[[Rung], str | None]:
    """Why a rung takes too long, if it does. Without a budget nothing is timed, so that a command repeats."""

    def by_data(rung: Rung) -> str | None:
        needed = pictures * rung.seconds
        if compute.device.type != "cpu" or needed <= CPU_SECONDS:
            return None
        return f"it would take about {clock(needed)} on two cores; --time {math.ceil(1.3 * needed / 60)}m allows it"

    def by_clock(rung: Rung) -> str | None:
        needed = (pictures if every_picture else min(pictures, max(_ENOUGH_PICTURES, 20 * classes))) * rung.seconds_at(
            rate
        )
        if needed <= budget.pass_seconds() - _SETUP_SECONDS:
            return None
        return f"its pass over the pictures would take about {clock(needed)}, with {clock(max(0, budget.left))} left"

    rate = matrix_rate(compute.device) if budget.seconds else 0.0
    return by_clock if budget.seconds else by_data


def closing_seconds(classes: int) -> float:
    """The metrics and the report grow with the confusion matrix."""
    return CLOSING_SECONDS + 4 * (min(classes, DENSE_CONFUSION_CLASSES) / 1000) ** 2


def matrix_rate(device: torch.device) -> float:
    """Multiply-adds a second, in a product the size of a transformer's."""
    rows = 1024 if device.type == "cpu" else 32768
    tokens, weight = torch.ones(rows, 384, device=device), torch.ones(384, 1536, device=device)
    return rows * weight.numel() / _timed(lambda: (tokens @ weight)[0, 0].item(), tries=8)


def head_seconds(fitter: HeadFitter, pictures: int, width: int, device_rate: float) -> float:
    """Roughly what cross-validating a head and fitting it twice take on the CPU."""
    classes, sample = len(fitter.labels.classes), min(pictures, CROSS_VALIDATED)
    if isinstance(fitter, Logistic):  # about 600 iterations of the search and 100 of each fit, bound by memory
        passes = 600 * sample * min(width, sample) + 200 * pictures * width
        return 1.5 + passes * (2 * classes + 16) / device_rate
    return 1.0 + (3 * pictures + 8 * (width / 3 + classes)) * width**2 / device_rate


class PhaseLength:
    """The number of steps in a phase: by its epochs, by the time budget, or by whichever ends first."""

    def __init__(self, steps: int | None, budget: Budget, closing_steps: float, share: float = 1.0) -> None:
        """`closing_steps` is what the final scoring costs, in steps. `share` is of the time left."""
        self.steps, self.budget, self.closing_steps = steps, budget, closing_steps
        self.deadline = budget.seconds and max(budget.seconds - CLOSING_SECONDS, budget.seconds / 2)
        self.deadline = self.deadline and self.deadline - (1 - share) * max(0, budget.left)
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
    shares = {cut: sum(costs[name] for name in names[names.index(cut) :]) * pictures / whole for cut in learning[1:]}
    # The most stages that get several epochs, or else the last alone if it gets any.
    cuts = [cut for cut, share in shares.items() if share <= _MOST_TUNED and share > 0.02] or list(shares)[-1:]
    for cut in cuts:
        view, epoch = whole * (1 - shares[cut]), STEP_COST * whole * shares[cut]
        fitting = ACTIVATION_BYTES // (2 * Back(network, cut, size).row_length * pictures)
        views = min(MOST_VIEWS, fitting, max(1, int(0.25 * seconds / view)))
        left = seconds - views * view
        if views and left >= epoch * (2 if cut == cuts[-1] else _FEWEST_EPOCHS):
            then_all = left - LAST_EPOCHS * epoch >= _FULL_EPOCHS * STEP_COST * whole
            return Cut(cut, views, shares[cut], then_all, _LAYER_DECAY)
    return None


def forward_seconds(program: Program, compute: Compute) -> float:
    """The time of an eager forward pass, for one picture."""
    size = program.preprocessing.size
    pixels = np.zeros((max(2, pictures_per_pass(size, compute.device) // 2), *size, 3), np.uint8)
    to_device(program.module, compute.device).eval()
    return _timed(lambda: program.eager(pixels, compute.device)) / len(pixels)


def prediction_seconds(model: Model) -> float:
    """The same, of a loaded model: in eager PyTorch, or for an exported file in its engine."""
    if isinstance(model, Classifier):
        return forward_seconds(model.runner.program, model.runner.compute)
    pixels = np.zeros((4, *model.card.preprocessing.size, 3), np.uint8)
    return _timed(lambda: model.engine(pixels)) / len(pixels)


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
    return _timed(lambda: step([(pictures, labels)], 1, 0.0, Random(0)).item(), tries=3) / count


def _timed(work: Callable[[], object], tries: int = 2) -> float:
    """The least time of several tries, as the first sets things up."""
    times = []
    for _ in range(tries):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
