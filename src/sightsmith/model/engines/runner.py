"""Running a program on whichever engine repays its cost."""

import threading
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from sightsmith.model.engines.hardware import choose_precision, pictures_per_pass
from sightsmith.model.engines.program import Program
from sightsmith.model.engines.runtimes import OPENVINO_BF16, Engine, check_engine, installed
from sightsmith.model.engines.trial import Trial, agrees
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError, require

COMPILE_SECONDS = 60.0  # of eager work, from which exporting and trying the engines pays...
COMPILE_PASSES = 60  # ...if it is this many batches too, since a trial takes about ten
REOPEN_SECONDS = 2.0  # the same, where that has been done before
HALF_PICTURES = 8  # to judge half precision on


@dataclass(frozen=True)
class Compute:
    device: torch.device
    engine: str = "auto"
    precision: str = "auto"  # of "auto", OpenVINO or a GPU takes half precision where it agrees with fp32

    def __post_init__(self) -> None:
        check_engine(self.engine, self.device.type)

    def candidates(self) -> list[str]:
        if self.device.type != "cpu" or self.engine == "eager":
            return []
        names = ["eager", *installed()] if self.engine == "auto" else [self.engine]
        half = "openvino" in names and choose_precision(self.precision, self.device) == "bf16"
        return names + [OPENVINO_BF16] * half


class Runner:
    """Starts eager, and changes engine once the work done and the work expected make that worthwhile."""

    def __init__(self, program: Program, compute: Compute) -> None:
        self.program, self.compute = program, compute
        self.batch_size = pictures_per_pass(program.preprocessing.size, compute.device)
        self.name = "eager"
        precision = "fp32" if compute.precision == "auto" else compute.precision
        self._engine: Engine = partial(program.eager, device=compute.device, precision=precision)
        self._candidates = compute.candidates()  # emptied once the choice is made
        self._trial: Trial | None = None
        free = (compute.engine, compute.precision) == ("auto", "auto") and compute.device.type != "cpu"
        self._half = choose_precision("auto", compute.device) if free else "fp32"  # until it has been tried
        self._expected = 0
        self._spent = 0.0
        self.pace = float("inf")  # the least seconds for a picture; the first pass is slow
        self._passes = 0
        self._lock = threading.Lock()

    def expect(self, pictures: int) -> None:
        self._expected = max(self._expected, pictures)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        with self._lock:
            if self._candidates and self._repays():
                self._choose(pixels)
            if self._half != "fp32" and len(pixels) >= HALF_PICTURES:
                self._try_half(pixels[:HALF_PICTURES])
            began = time.perf_counter()
            rows = self._engine(pixels)
            seconds = time.perf_counter() - began
            self._spent, self.pace = self._spent + seconds, min(self.pace, seconds / len(pixels))
            self._expected, self._passes = max(0, self._expected - len(pixels)), self._passes + 1
            return rows

    def _try_half(self, pixels: np.ndarray) -> None:
        """On a GPU, half precision is taken if it agrees. fp16 is the finer, so it goes first; bf16 cannot overflow."""
        exact, names, self._half = self._engine, dict.fromkeys(["fp16", self._half]), "fp32"
        expected = exact(pixels)
        for name in names:
            half = partial(self.program.eager, device=self.compute.device, precision=name)
            if agrees(half(pixels), expected, half=True):
                self.name, self._engine = f"eager-{name}", partial(_finite, half, exact)
                return

    def _repays(self) -> bool:
        if self.compute.engine != "auto":
            return True
        work = self._spent + self.pace * self._expected if self._passes else 0
        if work < REOPEN_SECONDS:
            return False
        self._trial = self._trial or Trial(self.program)
        passes = COMPILE_PASSES * self.pace * self.batch_size
        return self._trial.has_tried(self._candidates) or (self._passes > 1 and work > max(COMPILE_SECONDS, passes))

    def _choose(self, pixels: np.ndarray) -> None:
        trial, forced = self._trial or Trial(self.program), self.compute.engine != "auto"
        try:
            chosen = trial.fastest(self._candidates, pixels)
            require(chosen, f"{self.compute.engine} cannot run this network, or gives other answers; drop --engine.")
        except SightsmithError as error:
            if forced:
                raise
            chosen = None
            warn(f"Staying with eager PyTorch. {str(error).split(';')[0]}.")
        self._candidates, self._trial = [], None
        if chosen and chosen[0] != "eager":
            self.name, self._engine = chosen
            say(f"Running on {self.name}.")


def _finite(half: Engine, exact: Engine, pixels: np.ndarray) -> np.ndarray:
    """A later picture may overflow where those that were tried did not."""
    rows = half(pixels)
    return rows if np.isfinite(rows).all() else exact(pixels)
