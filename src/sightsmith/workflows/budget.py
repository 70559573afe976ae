"""`--time`: what fits, and what must be kept back for the end."""

import time
from dataclasses import dataclass

import numpy as np

from sightsmith.console import clock
from sightsmith.engines.hardware import to_device
from sightsmith.engines.program import Program
from sightsmith.engines.runner import Compute
from sightsmith.engines.runtimes import OPENVINO_BF16
from sightsmith.errors import require

CLOSING_SECONDS = 1.0  # for writing the run, beside the passes over pictures
_FEATURE_SHARE = 0.8  # of the time left that `auto` lets the feature pass take; the head needs the rest
_LEAST_GAIN = {False: 1.15, True: 2.0}  # of a compiled engine over eager, without and with bf16


@dataclass(frozen=True)
class Budget:
    seconds: float
    started: float  # on the monotonic clock

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()

    def objection(self, program: Program, compute: Compute, pictures: int) -> str | None:
        """Why `auto` should pass over this network, if it should."""
        names = compute.candidates()
        gain = _LEAST_GAIN[OPENVINO_BF16 in names] if names else 1
        needed = pictures * forward_seconds(program, compute) / gain
        if needed <= _FEATURE_SHARE * self.left:
            return None
        return f"its pass over the pictures would take about {clock(needed)}, with {clock(max(0, self.left))} left"

    def check_pass(self, needed: float, name: str) -> None:
        total = self.seconds - self.left + needed
        require(
            total <= 1.1 * self.seconds,
            f"Reading the pictures and one pass of {name} over them take about {clock(total)}, more than --time "
            f"{clock(self.seconds)}; give --time {1.25 * total + 3:.0f}s or more, or a smaller --model or --size.",
        )


def forward_seconds(program: Program, compute: Compute) -> float:
    """For one picture, eagerly; the second of two tries, as the first sets things up."""
    size = program.preprocessing.size
    pixels = np.zeros((max(2, min(64, 4 * 224 * 224 // (size[0] * size[1]))), *size, 3), np.uint8)
    to_device(program.module, compute.device).eval()
    program.eager(pixels, compute.device)
    began = time.perf_counter()
    program.eager(pixels, compute.device)
    return (time.perf_counter() - began) / len(pixels)
