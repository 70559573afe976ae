"""Judging engines in half precision against fp32, on the first real pictures of a job."""

from functools import partial

import numpy as np

from sightsmith.model.engines.runtimes import Engine
from sightsmith.model.engines.trial import EngineChoice, features_agree

_JUDGED_PICTURES = 8


class HalfPrecisionTrial:
    """Some engines that wait to be judged, by name and with the preferred one first, and the pictures seen so far.

    The pictures are gathered over as many batches as it takes, because a server gets them one at a time.
    """

    def __init__(self, engines: dict[str, Engine]) -> None:
        self.engines = engines
        self._pictures: list[np.ndarray] = []

    @property
    def has_enough_pictures(self) -> bool:
        return len(self._pictures) == _JUDGED_PICTURES

    def gather(self, pixels: np.ndarray) -> None:
        """Keep the pictures of a batch that are new, since the error is compared with how much pictures differ."""
        for picture in pixels:
            if self.has_enough_pictures:
                return
            if not any(np.array_equal(picture, earlier) for earlier in self._pictures):
                self._pictures.append(picture.copy())

    def first_that_agrees(self, fp32_engine: Engine) -> EngineChoice | None:
        """Return the first engine that gives nearly the features of fp32, or None if none does."""
        pixels = np.stack(self._pictures)
        expected = fp32_engine(pixels)
        for name, engine in self.engines.items():
            if features_agree(engine(pixels), expected, is_half_precision=True):
                return EngineChoice(name, partial(_run_with_fallback, engine, fp32_engine))
        return None


def _run_with_fallback(half_engine: Engine, fp32_engine: Engine, pixels: np.ndarray) -> np.ndarray:
    """Run a batch in half precision, and again in fp32 if it overflows, as it may where the trial pictures did not."""
    features = half_engine(pixels)
    if np.isfinite(features).all():
        return features
    return fp32_engine(pixels)
