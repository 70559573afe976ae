"""Running a program on the fastest engine that is worth its start-up cost.

Exporting a network and timing the engines takes a while, so a runner starts with eager PyTorch and measures it. On the
CPU it changes engine once the job proves long enough to repay that. On a GPU it stays eager, and changes to half
precision if that gives nearly the same features.

An INT8 model needs none of that. On the CPU it runs in INT8 from its first picture, as it did when it was calibrated.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from sightsmith.model.engines.half_precision import HalfPrecisionTrial
from sightsmith.model.engines.hardware import choose_precision, inference_batch_size
from sightsmith.model.engines.program import NotExportable, Program
from sightsmith.model.engines.runtimes import OPENVINO_BF16, Engine, check_engine, installed_runtimes
from sightsmith.model.engines.trial import EngineTrial
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError
from sightsmith.support.machine import thread_count, time_fastest_call

# Exporting a network and trying the engines pays if the job would take eager PyTorch longer than this many seconds,
# and longer than this many batches, since a trial itself takes about ten.
COMPILE_SECONDS = 60.0
COMPILE_BATCHES = 60
# Where the timings of an earlier trial are in the cache, a job of this many seconds is enough.
REOPEN_SECONDS = 2.0
# In INT8 the pictures go one at a time, so a larger batch costs no memory, and the cores wait less often at its end.
_INT8_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Compute:
    """Where and how the user wants a network to run."""

    device: torch.device
    engine: str = "auto"
    precision: str = "auto"  # With "auto", OpenVINO or a GPU uses half precision where it agrees with fp32.

    def __post_init__(self) -> None:
        check_engine(self.engine, self.device.type)

    @property
    def allows_int8(self) -> bool:
        """Whether these settings leave room for the INT8 pass, which runs on the CPU in ONNX Runtime."""
        return self.device.type == "cpu" and self.engine in ("auto", "onnxruntime") and self.precision == "auto"

    @property
    def arithmetic(self) -> str:
        """The precisions that a float pass may use. Features are cached apart for each such choice."""
        if self.precision != "auto":
            return self.precision
        halves = self.candidate_half_precisions()
        if OPENVINO_BF16 in self.candidate_engines():
            halves = [OPENVINO_BF16]
        return " ".join(["fp32", *halves])

    def candidate_engines(self) -> list[str]:
        """Return the names of the engines to choose among, or an empty list if only eager PyTorch can be used."""
        if self.device.type != "cpu" or self.engine == "eager":
            return []
        names = ["eager", *installed_runtimes()] if self.engine == "auto" else [self.engine]
        if "openvino" in names and choose_precision(self.precision, self.device) == "bf16":
            names.append(OPENVINO_BF16)
        return names

    def candidate_half_precisions(self) -> list[str]:
        """Return the half precisions that a GPU is fast in, the preferred first, unless the user has left no choice."""
        if self.device.type == "cpu" or self.engine != "auto" or self.precision != "auto":
            return []
        # fp16 is preferred because it is the more precise. bf16 is the fallback because it does not overflow.
        return {"fp32": [], "fp16": ["fp16"], "bf16": ["fp16", "bf16"]}[choose_precision("auto", self.device)]


class Runner:
    """Computes the features of batches of pictures, and changes engine when that pays. Threads may share it."""

    def __init__(self, program: Program, compute: Compute) -> None:
        self.program = replace(program, int8=False) if program.int8 and not compute.allows_int8 else program
        self.compute = compute
        self.batch_size = inference_batch_size(program.preprocessing.size, compute.device)
        self.name = "eager"  # the name of the engine in use
        self._engine = self._eager_engine("fp32" if compute.precision == "auto" else compute.precision)
        self._lock = threading.Lock()

        # These choices are still to be made. Each is cleared once it has been.
        self._engines_to_try = compute.candidate_engines()
        self._trial: EngineTrial | None = None
        half_engines = {f"eager-{name}": self._eager_engine(name) for name in compute.candidate_half_precisions()}
        self._half_precision_trial = HalfPrecisionTrial(half_engines) if half_engines else None
        self._is_warming_up = False

        self.int8_engine = self.program.int8_engine() if self.program.int8 else None
        if self.int8_engine:
            self.name = "onnxruntime-int8"
            self._engine = self.int8_engine
            self._engines_to_try = []
            self.batch_size *= _INT8_BATCH_FACTOR

        # These measure the size of the job.
        self._pictures_expected = 0
        self._batches_done = 0
        self._seconds_spent = 0.0
        self._seconds_per_picture = math.inf  # It is the least so far, because the first batch is slow.

    @property
    def arithmetic(self) -> str:
        """The kind of numbers that the features are computed in."""
        return "int8" if self.int8_engine else self.compute.arithmetic

    def seconds_per_picture(self) -> float:
        """Measure the seconds that one picture in a batch takes: in INT8 if that is used, or else in eager PyTorch."""
        if not self.int8_engine:
            return self.program.seconds_per_picture(self.compute.device)
        pixels = np.zeros((thread_count(), *self.program.preprocessing.size, 3), np.uint8)
        return time_fastest_call(partial(self.int8_engine, pixels), tries=3) / len(pixels)

    def expect(self, pictures: int) -> None:
        """Announce that at least this many more pictures will come, so that a long job changes engine early."""
        self._pictures_expected = max(self._pictures_expected, pictures)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Return a context for made-up pictures, which can time the engines but say nothing about half precision."""
        self._is_warming_up = True
        try:
            yield
        finally:
            self._is_warming_up = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return a row of features for each picture in N×H×W×3 bytes."""
        with self._lock:
            if self._engines_to_try and self._should_choose_engine():
                self._choose_engine(pixels)
            if self._half_precision_trial and not self._is_warming_up:
                self._try_half_precision(self._half_precision_trial, pixels)

            start = time.perf_counter()
            features = self._engine(pixels)
            self._record_batch(len(pixels), time.perf_counter() - start)
            return features

    def _record_batch(self, pictures: int, seconds: float) -> None:
        """Add a finished batch to the measures of the job."""
        self._pictures_expected = max(0, self._pictures_expected - pictures)
        self._batches_done += 1
        self._seconds_spent += seconds
        self._seconds_per_picture = min(self._seconds_per_picture, seconds / pictures)

    def _should_choose_engine(self) -> bool:
        """Tell whether to choose an engine now: the user has named one, or the job is long enough to repay it."""
        if self.compute.engine != "auto":
            return True

        job_seconds = self._seconds_spent
        if self._batches_done > 0:
            job_seconds += self._seconds_per_picture * self._pictures_expected
        if job_seconds < REOPEN_SECONDS:
            return False

        self._trial = self._trial or EngineTrial(self.program)
        if self._trial.has_timed(self._engines_to_try):
            return True
        if self._batches_done < 2:  # The first batch is slow, so it alone would overstate the job.
            return False
        seconds_for_batches = COMPILE_BATCHES * self._seconds_per_picture * self.batch_size
        return job_seconds > max(COMPILE_SECONDS, seconds_for_batches)

    def _choose_engine(self, pixels: np.ndarray) -> None:
        """Change to the fastest engine that works. It is an error if the user has named one that does not."""
        trial = self._trial or EngineTrial(self.program)
        is_required = self.compute.engine != "auto"
        defers_bf16 = self._is_warming_up and OPENVINO_BF16 in self._engines_to_try
        names = [name for name in self._engines_to_try if not (defers_bf16 and name == OPENVINO_BF16)]
        try:
            choice = trial.fastest(names, pixels)
        except NotExportable as error:
            if is_required:
                raise
            warn(f"Staying with eager PyTorch. {error.problem}.")
            choice = None
        if choice is None and is_required:
            raise SightsmithError(
                f"{self.compute.engine} cannot run this network, or gives other answers; drop --engine."
            )

        self._engines_to_try = []
        self._trial = None
        if choice is not None and choice.name != "eager":
            self.name = choice.name
            self._engine = choice.engine
            say(f"Running on {self.name}.")
        if choice is not None and defers_bf16:
            bf16_engine = trial.open_bf16_if_faster(choice, pixels)
            if bf16_engine:
                self._half_precision_trial = HalfPrecisionTrial({OPENVINO_BF16: bf16_engine})

    def _try_half_precision(self, trial: HalfPrecisionTrial, pixels: np.ndarray) -> None:
        """Change to half precision once enough pictures have come to judge it, if it agrees with fp32 on them."""
        trial.gather(pixels)
        if not trial.has_enough_pictures:
            return
        choice = trial.first_that_agrees(self._engine)
        self._half_precision_trial = None
        if choice is not None:
            self.name, self._engine = choice

    def _eager_engine(self, precision: str) -> Engine:
        return partial(self.program.run_eager, device=self.compute.device, precision=precision)
