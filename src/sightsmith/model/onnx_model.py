"""A model that runs from the ONNX file that `export` wrote, without torch.

The file's graph does everything from resizing a picture to deciding its answer, for programs that have only an ONNX
runtime. sightsmith cuts out just the trunk, which turns prepared pixels into features, and reads the config and the
last layer from the file. The rest is done by `Model`, with the same code as for a run.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from sightsmith.model import onnx_file
from sightsmith.model.config import ModelConfig, config_from_values
from sightsmith.model.engines.runtimes import (
    INPUT,
    OUTPUT,
    POSITIONS,
    PerPictureEngine,
    check_engine,
    cpu_batch_size,
    open_engine,
    open_with_all_outputs,
)
from sightsmith.model.single_model import Model
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.machine import time_fastest_call

# The names of the parts of an exported file that are read here.
CONFIG_KEY = "sightsmith"  # The file's metadata holds the model's config under this key.
SCORES_KEY = "scores"  # Files of earlier releases lack this key of the metadata.
PICTURES_INPUT = "pictures"  # The input of the whole graph.
TILE_FEATURES = "tile_features"  # The trunk's output in a tiled model, whose own features are pooled.
WEIGHT_TENSOR = "linear_weight"
BIAS_TENSOR = "linear_bias"
REFERENCES_TENSOR = "novelty_references"

_TIMING_BATCH_SIZE = 4


class _OpenedFile(NamedTuple):
    """Which file a model was opened from, and how."""

    file: Path
    modified_ns: int
    engine: str
    migrate_config: Callable[[Any], Any]


class ExportedModel(Model):
    """A model whose network is in an ONNX file. It runs on the CPU, in ONNX Runtime or OpenVINO."""

    def __init__(self, file: Path, engine: str, migrate_config: Callable[[Any], Any]) -> None:
        """Open an exported file. `migrate_config` brings the values of its config to their present form."""
        require(engine != "eager", f"{file} runs on onnxruntime or openvino; for --engine eager, give the run.")
        check_engine(engine, "cpu")
        if engine == "auto":
            engine = "onnxruntime"  # This is the engine that `export` measured, and engines round INT8 differently.

        proto = onnx_file.read_model(file)
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        require(CONFIG_KEY in metadata, f"{file} was not made by `sightsmith export`; give a file that was, or a run.")
        try:
            config_values = migrate_config(json.loads(metadata[CONFIG_KEY]))
            config = config_from_values(config_values, file, lazy=True)
            tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
            self._weight = onnx_file.tensor_values(tensors[WEIGHT_TENSOR])
            self._bias = onnx_file.tensor_values(tensors[BIAS_TENSOR])
            if REFERENCES_TENSOR in tensors:
                config = replace(config, references=onnx_file.tensor_values(tensors[REFERENCES_TENSOR]))
            trunk = _extract_trunk(proto, config)
            is_int8_pass = config.int8 and engine == "onnxruntime"
            trunk_engine = PerPictureEngine(trunk) if is_int8_pass else open_engine(engine, trunk)
        except SightsmithError:
            raise
        except Exception as error:
            raise SightsmithError(f"{file} has been changed or damaged since its export; export it again.") from error

        self._file_bytes = file.stat().st_size
        self._opened_as = _OpenedFile(file.absolute(), file.stat().st_mtime_ns, engine, migrate_config)
        self._temporary_folder: TemporaryDirectory[str] | None = None  # An unpickled model keeps its file here.
        value_names = [value.name for value in _trunk_graph(proto, config).value_info]
        self._feature_map_names = [name for name in value_names if name.startswith(f"{POSITIONS}_")]
        # The whole graph stays in memory only while the engine for feature maps may still be cut from it.
        self._proto = proto if self._feature_map_names else None
        super().__init__(config, trunk_engine, cpu_batch_size(config.preprocessing.size), aliases=None)
        self.stored_metrics = metadata.get(SCORES_KEY, "{}").encode()
        self.scored_calibration = config.calibration

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled: the file's content, since an engine cannot be, and any change of calibration."""
        file = self._opened_as.file
        require(
            file.is_file() and file.stat().st_mtime_ns == self._opened_as.modified_ns,
            f"{file} has been replaced or removed since this model was loaded, so it cannot be pickled; load it again.",
        )
        return {"content": file.read_bytes(), "opened_as": self._opened_as, "calibration": self.calibration}

    def __setstate__(self, state: dict[str, Any]) -> None:
        opened_as = state["opened_as"]
        folder = TemporaryDirectory(prefix="sightsmith-")
        file = Path(folder.name, opened_as.file.name)
        file.write_bytes(state["content"])
        ExportedModel.__init__(self, file, opened_as.engine, opened_as.migrate_config)
        self._temporary_folder = folder
        self.set_config(replace(self.config, calibration=state["calibration"]))

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weight and bias."""
        return self._weight, self._bias

    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return one picture's H×W×C features for each stage that the head reads, or none if the file has none."""
        if not self._feature_map_names:
            return []
        _, stage_maps = self.features_and_maps(np.stack([pixels]))
        return [batch[0] for batch in stage_maps]

    def features_and_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the features of a batch, and from the same pass its maps, or none if the file has none."""
        if not self._feature_map_names:
            return self.engine(pixels), []
        features, *stage_maps = self._feature_map_engine(pixels).values()
        return features, stage_maps

    def size(self) -> dict[str, int | None]:
        """Return the file's size in `bytes`. The number of `parameters` is not known."""
        return {"parameters": None, "bytes": self._file_bytes}

    def seconds(self) -> float:
        """Measure the time that the engine takes for one picture in a small batch."""
        pixels = np.zeros((_TIMING_BATCH_SIZE, *self.config.preprocessing.size, 3), np.uint8)
        return time_fastest_call(lambda: self.engine(pixels)) / len(pixels)

    def expect(self, views: int) -> None:
        """Do nothing, since the engine is compiled already, however much work is coming."""

    @cached_property
    def _feature_map_engine(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """The engine that gives the features and their maps. It is opened only for the first heat map or box."""
        engine = open_with_all_outputs("onnxruntime", _extract_trunk(self._proto, self.config, self._feature_map_names))
        self._proto = None
        return engine


def _trunk_graph(proto: Any, config: ModelConfig) -> Any:
    """Return the graph that has the trunk's nodes. A tiled model runs them in a Loop, once for each tile."""
    return onnx_file.loop_body(proto.graph) if config.preprocessing.tile else proto.graph


def _extract_trunk(proto: Any, config: ModelConfig, map_names: Sequence[str] = ()) -> bytes:
    """Return, as a serialised model, the nodes that compute the features and these maps from prepared pixels."""
    graph = _trunk_graph(proto, config)
    # A file that was exported at a fixed size does no resizing, so its own input is the prepared pixels.
    resizes_pictures = any(value.name == INPUT for value in graph.value_info)
    input_name = INPUT if resizes_pictures else PICTURES_INPUT
    features_name = TILE_FEATURES if config.preprocessing.tile else OUTPUT
    return onnx_file.extract_subgraph(proto, graph, input_name, [features_name, *map_names])
