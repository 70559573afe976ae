"""Finding the fastest engine that agrees with eager fp32. The timings are kept for a week."""

import hashlib
import json
import math
import time
from importlib.metadata import version

import numpy as np
import torch

from sightsmith.model.engines.program import Program
from sightsmith.model.engines.runtimes import OPENVINO_BF16, Engine, installed, open_engine
from sightsmith.support import cache
from sightsmith.support.machine import processor

TOLERANCE = 1e-3  # of an fp32 engine, as a share of the features' length
HALF_TOLERANCE = 0.03  # of bf16, as a share of what tells the pictures apart
VALID_SECONDS = 7 * 24 * 3600
ROUNDS = 3  # of timing, taken in turn so that a busy moment falls on every engine alike
# An engine must be this much faster to be chosen. bf16 has its error to make up for. The threads of eager PyTorch,
# and less so of ONNX Runtime, wait for each other at every layer, which is very slow beside another busy process.
_HANDICAPS = {"eager": 1.15, "onnxruntime": 1.05, "openvino": 1.0, OPENVINO_BF16: 1.15}
_FEWEST_PICTURES = 4  # to judge speed, or bf16


class Trial:
    def __init__(self, program: Program) -> None:
        self.program = program
        machine = processor(), torch.get_num_threads(), [version(name) for name in installed()]
        self._key = b"trial" + program.fingerprint + hashlib.sha256(repr(machine).encode()).digest()[:16]
        # Seconds for a picture, by engine; infinite where it fails or disagrees.
        self.seconds: dict[str, float] = json.loads(cache.fetch([self._key]).get(self._key, b"{}"))
        self._graph: bytes | None = None

    def has_tried(self, names: list[str]) -> bool:
        return self.seconds.keys() >= set(names)

    def fastest(self, names: list[str], pixels: np.ndarray) -> tuple[str, Engine] | None:
        """The best of `names`, tried on these pictures unless their timings are known. None if none of them works."""
        engines: dict[str, Engine] = {}
        if not self.has_tried(names):
            pixels = pixels[: max(_FEWEST_PICTURES, len(pixels) // 2)]
            expected = self._eager(pixels)
            engines = {name: engine for name in names if (engine := self._checked(name, pixels, expected))}
            self.seconds |= dict.fromkeys(names, math.inf)
            for _ in range(ROUNDS):
                for name, engine in engines.items():
                    began = time.perf_counter()
                    engine(pixels)
                    self.seconds[name] = min(self.seconds[name], (time.perf_counter() - began) / len(pixels))
            if len(pixels) >= _FEWEST_PICTURES:
                cache.keep({self._key: json.dumps(self.seconds).encode()}, VALID_SECONDS)
        name = min(names, key=lambda name: self.seconds[name] * _HANDICAPS[name])
        return None if math.isinf(self.seconds[name]) else (name, engines.get(name) or self._open(name))

    def _checked(self, name: str, pixels: np.ndarray, expected: np.ndarray) -> Engine | None:
        """The engine, if it runs this network and agrees with eager fp32."""
        if name == "eager":
            return self._eager
        self._load_graph()  # a network that cannot be written at all is the caller's to report
        try:
            engine = self._open(name)
            return engine if agrees(engine(pixels), expected, name == OPENVINO_BF16) else None
        except Exception:  # each runtime has its own exceptions for an operator that it lacks
            return None

    def _open(self, name: str) -> Engine:
        return self._eager if name == "eager" else open_engine(name, self._load_graph())

    def _eager(self, pixels: np.ndarray) -> np.ndarray:
        return self.program.eager(pixels, torch.device("cpu"))

    def _load_graph(self) -> bytes:
        self._graph = self._graph or self.program.cached_graph()
        return self._graph


def agrees(rows: np.ndarray, expected: np.ndarray, half: bool) -> bool:
    if rows.shape != expected.shape or (half and len(rows) < _FEWEST_PICTURES):
        return False
    scale, tolerance = (expected - expected.mean(0), HALF_TOLERANCE) if half else (expected, TOLERANCE)
    return bool(np.linalg.norm(rows - expected) <= tolerance * np.linalg.norm(scale))
