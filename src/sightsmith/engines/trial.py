"""Finding, once for each network and machine, the fastest engine that agrees with eager fp32."""

import hashlib
import json
import math
import time
from importlib.metadata import version

import numpy as np
import torch

from sightsmith import cache
from sightsmith.engines.program import Program
from sightsmith.engines.runtimes import OPENVINO_BF16, Engine, installed, open_engine
from sightsmith.machine import processor

TOLERANCE = 1e-3  # of an fp32 engine, as a share of the features' length
HALF_TOLERANCE = 0.03  # of bf16, as a share of what tells the pictures apart
_HALF_GAIN = 1.15  # bf16 must be this much faster to be worth its error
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
        """Those of `names` not tried before are tried on these pictures. None if none is fit."""
        best: tuple[str, Engine] | None = None
        if untried := [name for name in names if name not in self.seconds]:
            expected = self._eager(pixels)
            for name in untried:
                engine = self._try(name, pixels, expected)
                if engine and (best is None or self._cost(name) < self._cost(best[0])):
                    best = name, engine
            if len(pixels) >= _FEWEST_PICTURES:
                cache.keep({self._key: json.dumps(self.seconds).encode()})
        name = min(names, key=self._cost)
        if math.isinf(self.seconds[name]):
            return None
        return best if best and best[0] == name else (name, self._open(name))

    def _cost(self, name: str) -> float:
        return self.seconds[name] * (_HALF_GAIN if name == OPENVINO_BF16 else 1)

    def _try(self, name: str, pixels: np.ndarray, expected: np.ndarray) -> Engine | None:
        self.seconds[name] = math.inf
        if name != "eager":
            self._load_graph()  # a network that cannot be written at all is the caller's to report
        try:
            engine = self._open(name)
            if name != "eager" and not agrees(engine(pixels), expected, name == OPENVINO_BF16):
                return None
        except Exception:  # each runtime has its own kinds for an operator that it lacks
            return None
        began = time.perf_counter()
        engine(pixels)
        self.seconds[name] = (time.perf_counter() - began) / len(pixels)
        return engine

    def _open(self, name: str) -> Engine:
        return self._eager if name == "eager" else open_engine(name, self._load_graph())

    def _eager(self, pixels: np.ndarray) -> np.ndarray:
        return self.program.eager(pixels, torch.device("cpu"))

    def _load_graph(self) -> bytes:
        key = b"graph" + self.program.fingerprint
        self._graph = self._graph or cache.fetch([key]).get(key)
        if self._graph is None:
            self._graph = self.program.graph()
            cache.keep({key: self._graph})
        return self._graph


def agrees(rows: np.ndarray, expected: np.ndarray, half: bool) -> bool:
    if rows.shape != expected.shape or (half and len(rows) < _FEWEST_PICTURES):
        return False
    scale, tolerance = (expected - expected.mean(0), HALF_TOLERANCE) if half else (expected, TOLERANCE)
    return bool(np.linalg.norm(rows - expected) <= tolerance * np.linalg.norm(scale))
