"""A model from the ONNX file that `export` wrote. Its trunk is cut out and run like any other."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.model import onnx_file
from sightsmith.model.config import config_from_values
from sightsmith.model.engines.runtimes import (
    INPUT,
    OUTPUT,
    POSITIONS,
    check_engine,
    cpu_batch_size,
    open_engine,
    open_with_all_outputs,
)
from sightsmith.model.predictor import Model
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.machine import time_fastest_call

CONFIG_KEY = "sightsmith"  # in the file's metadata
PICTURES = "pictures"  # the file's input
WEIGHT, BIAS, REFERENCES = "linear_weight", "linear_bias", "novelty_references"


class Exported(Model):
    def __init__(self, file: Path, engine: str, migrated: Callable[[Any], Any]) -> None:
        """`migrated` brings the stored card to its present form."""
        require(engine != "eager", f"{file} runs on onnxruntime or openvino; for --engine eager, give the run.")
        check_engine(engine, "cpu")
        model = self._whole = onnx_file.read_model(file)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        require(CONFIG_KEY in metadata, f"{file} was not made by `sightsmith export`; give a file that was, or a run.")
        try:
            config = config_from_values(migrated(json.loads(metadata[CONFIG_KEY])), file, lazy=True)
            stored = {tensor.name: tensor for tensor in model.graph.initializer}
            weight, bias = (onnx_file.tensor_values(stored[name]) for name in (WEIGHT, BIAS))
            if REFERENCES in stored:
                config = replace(config, references=onnx_file.tensor_values(stored[REFERENCES]))
            # ONNX Runtime unless told otherwise: it is what export measured, and engines round INT8 differently.
            opened = open_engine("onnxruntime" if engine == "auto" else engine, self._part([OUTPUT]))
        except SightsmithError:
            raise
        except Exception as error:
            raise SightsmithError(f"{file} has been changed or damaged since its export; export it again.") from error
        self._linear, self._bytes = (weight, bias), file.stat().st_size
        self._taps = [value.name for value in model.graph.value_info if value.name.startswith(f"{POSITIONS}_")]
        if not self._taps:  # no other part will be cut from it
            self._whole = None
        super().__init__(config, opened, cpu_batch_size(config.preprocessing.size), None)

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        return self._linear

    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        return [part[0] for part in self._by_position(np.stack([pixels])).values()] if self._taps else []

    def size(self) -> dict[str, int | None]:
        return {"parameters": None, "bytes": self._bytes}

    def seconds(self) -> float:
        pixels = np.zeros((4, *self.config.preprocessing.size, 3), np.uint8)
        return time_fastest_call(lambda: self.engine(pixels)) / len(pixels)

    def expect(self, views: int) -> None:
        """It is compiled already."""

    @cached_property
    def _by_position(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Opened for the first heat map, so that predictions do not pay for it."""
        opened, self._whole = open_with_all_outputs("onnxruntime", self._part(self._taps)), None
        return opened

    def _part(self, outputs: list[str]) -> bytes:
        """From prepared pictures to those values. A file of fixed size takes prepared pictures as its input."""
        source = INPUT if any(value.name == INPUT for value in self._whole.graph.value_info) else PICTURES
        return onnx_file.extract_subgraph(self._whole, source, outputs)
