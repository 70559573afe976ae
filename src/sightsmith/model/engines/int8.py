"""The engine of an INT8 model: its graph in ONNX Runtime."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sightsmith.model.engines.runtimes import PerPictureEngine


class Int8Engine:
    """An engine that writes and opens each of its two graphs when that is first needed."""

    def __init__(self, write_graph: Callable[[bool], bytes]) -> None:
        """`write_graph` returns the graph for one picture, and is told whether to include the feature maps."""
        self._write_graph = write_graph

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return a row of features for each picture in N×H×W×3 bytes."""
        return self._features(pixels)

    def features_and_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return the features, and then the N×H×W×C features at each position of each tapped stage."""
        return self._features_and_maps.all_outputs(pixels)

    @cached_property
    def _features(self) -> PerPictureEngine:
        return PerPictureEngine(self._write_graph(False))

    @cached_property
    def _features_and_maps(self) -> PerPictureEngine:
        return PerPictureEngine(self._write_graph(True))
