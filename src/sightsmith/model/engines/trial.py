"""Finding the fastest CPU engine whose features agree with those of eager PyTorch in fp32.

Each engine is checked and timed on a few of the job's own pictures. The timings are cached for a week, for that
program on that machine.
"""

import hashlib
import json
import math
import time
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch

from sightsmith.model.engines.program import Program
from sightsmith.model.engines.runtimes import OPENVINO_BF16, Engine, installed_runtimes, open_engine
from sightsmith.support import cache
from sightsmith.support.machine import processor_description, time_fastest_call

TOLERANCE = 1e-3  # the largest error of an fp32 engine, relative to the norm of the features
HALF_TOLERANCE = 0.03  # the largest error in half precision, relative to how much the features vary between pictures
CACHE_SECONDS = 7 * 24 * 3600
_TIMING_ROUNDS = 3
_MIN_PICTURES = 4  # Fewer pictures are too few to judge an engine's speed, or half precision.
# An engine's time is multiplied by its handicap before the engines are compared. bf16 has its error to make up for. The
# threads of eager PyTorch, and less so of ONNX Runtime, wait for each other at every layer, which is very slow beside
# another busy process.
_HANDICAPS = {"eager": 1.15, "onnxruntime": 1.05, "openvino": 1.0, OPENVINO_BF16: 1.15}


class EngineChoice(NamedTuple):
    """The winner of a trial, ready to run."""

    name: str
    engine: Engine


class EngineTrial:
    """A comparison of the engines on one program. It starts from the cached timings, if there are any."""

    def __init__(self, program: Program) -> None:
        self.program = program
        machine = (processor_description(), torch.get_num_threads(), [version(name) for name in installed_runtimes()])
        machine_digest = hashlib.sha256(repr(machine).encode()).digest()[:16]
        self._cache_key = b"trial" + program.fingerprint + machine_digest
        cached_timings = cache.fetch([self._cache_key]).get(self._cache_key, b"{}")
        # The seconds that each engine takes for a picture. They are infinite for one that fails or disagrees.
        self.timings: dict[str, float] = json.loads(cached_timings)
        self._graph: bytes | None = None

    def has_timed(self, names: list[str]) -> bool:
        """Tell whether the timings of all these engines are known."""
        return all(name in self.timings for name in names)

    def fastest(self, names: list[str], pixels: np.ndarray) -> EngineChoice | None:
        """Return the fastest of these engines, or None if none works. Unknown timings are measured on `pixels`."""
        open_engines: dict[str, Engine] = {}
        if not self.has_timed(names):
            half_batch = pixels[: max(_MIN_PICTURES, len(pixels) // 2)]
            open_engines = self._open_working_engines(names, half_batch)
            self._measure(names, open_engines, half_batch)

        best = min(names, key=lambda name: self.timings[name] * _HANDICAPS[name])
        if math.isinf(self.timings[best]):
            return None
        return EngineChoice(best, open_engines.get(best) or self._open(best))

    def open_bf16_if_faster(self, winner: EngineChoice, pixels: np.ndarray) -> Engine | None:
        """Return OpenVINO in bf16 if it is faster than the winner in fp32. Its features are for the caller to judge."""
        if math.isinf(self.timings["openvino"]):
            return None
        engine = self._open(OPENVINO_BF16)
        seconds = time_fastest_call(lambda: engine(pixels)) / len(pixels)
        is_faster = seconds * _HANDICAPS[OPENVINO_BF16] < self.timings[winner.name] * _HANDICAPS[winner.name]
        return engine if is_faster else None

    def _open_working_engines(self, names: list[str], pixels: np.ndarray) -> dict[str, Engine]:
        """Open these engines, and return those that run the network and agree with eager fp32."""
        expected = self._run_eager(pixels)
        engines = {}
        for name in names:
            engine = self._open_if_correct(name, pixels, expected)
            if engine is not None:
                engines[name] = engine
        return engines

    def _open_if_correct(self, name: str, pixels: np.ndarray, expected: np.ndarray) -> Engine | None:
        """Return an engine if it gives the expected features, or None if it gives others or fails."""
        if name == "eager":
            return self._run_eager
        # This is outside the `try`, because a network that cannot be exported at all is for the caller to report.
        self._load_graph()
        try:
            engine = self._open(name)
            is_correct = features_agree(engine(pixels), expected, is_half_precision=name == OPENVINO_BF16)
        except Exception:  # Each runtime has its own exceptions for an operator that it lacks.
            return None
        return engine if is_correct else None

    def _measure(self, names: list[str], working_engines: dict[str, Engine], pixels: np.ndarray) -> None:
        """Record each working engine's best time and infinity for the other names, and cache reliable timings."""
        for name in names:
            self.timings[name] = math.inf
        # The engines take turns, so that a busy moment falls on all of them alike.
        for _ in range(_TIMING_ROUNDS):
            for name, engine in working_engines.items():
                start = time.perf_counter()
                engine(pixels)
                seconds_per_picture = (time.perf_counter() - start) / len(pixels)
                self.timings[name] = min(self.timings[name], seconds_per_picture)

        if len(pixels) >= _MIN_PICTURES:
            cache.store({self._cache_key: json.dumps(self.timings).encode()}, CACHE_SECONDS)

    def _open(self, name: str) -> Engine:
        return self._run_eager if name == "eager" else open_engine(name, self._load_graph())

    def _run_eager(self, pixels: np.ndarray) -> np.ndarray:
        return self.program.run_eager(pixels, torch.device("cpu"))

    def _load_graph(self) -> bytes:
        """Return the program as ONNX. It is exported, or fetched from the cache, only once."""
        if self._graph is None:
            self._graph = self.program.cached_graph()
        return self._graph


def features_agree(features: np.ndarray, expected: np.ndarray, is_half_precision: bool) -> bool:
    """Tell whether an engine's features are close enough to the expected ones.

    The error of half precision is compared with the differences between the pictures, so it takes several of them.
    """
    if features.shape != expected.shape:
        return False
    if is_half_precision:
        if len(features) < _MIN_PICTURES:
            return False
        max_error = HALF_TOLERANCE * np.linalg.norm(expected - expected.mean(0))
    else:
        max_error = TOLERANCE * np.linalg.norm(expected)
    return bool(np.linalg.norm(features - expected) <= max_error)
