"""The program that an engine runs: it takes preprocessed pictures as bytes, and gives a row of features for each.

The last linear layer stays outside, so that one compiled trunk serves transfer learning and every head fitted on it.
"""

import hashlib
import logging
import os
import warnings
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import autocast, inference_batch_size, to_device
from sightsmith.model.engines.int8 import Int8Engine
from sightsmith.model.engines.out_of_memory import BatchLimit
from sightsmith.model.engines.runtimes import INPUT, OPSET, OUTPUT, POSITIONS
from sightsmith.networks.folding import fold_for_inference
from sightsmith.networks.network import Network, Spec
from sightsmith.networks.timm_models.token_trunk import TokenTrunk
from sightsmith.support import cache
from sightsmith.support.errors import SightsmithError, first_line
from sightsmith.support.machine import time_fastest_call
from sightsmith.support.version import VERSION

_MAX_WEIGHT_BYTES = 2**31 - 2**26  # protobuf's limit on a message, less some room for the rest of the graph


class NotExportable(SightsmithError):
    """A network cannot be written as ONNX. The problem is a field, for a caller that goes on without the advice."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.problem = problem
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.problem}; {self.advice}."


class FeatureModule(nn.Module):
    """A network up to the input of its last linear layer. It shares its weights with the network.

    The head reads, or "taps", some of the trunk's stages and pools each into features.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.trunk = network.trunk
        self.head = network.head

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head.features(self.trunk(pictures, self.head.taps))

    def extra_repr(self) -> str:
        """Describe how the features are taken. This text is part of a program's fingerprint."""
        return f"{type(self.head).__name__} on {self.head.taps} by {self.head.poolings}"


class PositionFeatureModule(FeatureModule):
    """A module for heat maps. After the pooled features, it returns those at each position of each tapped stage.

    It returns only the pooled features if a tapped stage has no positions.
    """

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        maps, position_maps = self.trunk.heat_map_inputs(pictures, self.head.taps)
        features = self.head.features(maps)
        if not position_maps:
            return (features,)
        return features, *self.head.by_position(position_maps)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()} with positions"


class Normalise(nn.Module):
    """The first step of an exported graph, which turns N×H×W×3 bytes into normalised N×3×H×W floats."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.mean, self.std = torch.tensor([preprocessing.mean, preprocessing.std]).view(2, 3, 1, 1) * 255

    def forward(self, pixels: Tensor) -> Tensor:
        # The cast comes first, because TensorRT accepts bytes only as the input of a cast. The result is made
        # contiguous, because the exporter would write the pooling of a channels-last tensor as a loop.
        return (pixels.float().permute(0, 3, 1, 2).contiguous() - self.mean) / self.std


@dataclass(frozen=True)
class Program:
    """A module that computes features, together with all that is needed to run it eagerly or to export it."""

    module: nn.Module  # from normalised pictures to features, in evaluation mode
    spec: Spec  # the description of the network that the module is part of
    preprocessing: Preprocessing
    int8: bool = False  # whether the graph multiplies in INT8, for which the module's weights must have been rounded
    batch_limit: BatchLimit = field(default_factory=BatchLimit, init=False, compare=False, repr=False)

    @cached_property
    def fingerprint(self) -> bytes:
        """A hash of everything that decides the features, for the keys of the cache."""
        description = (VERSION, self.spec, self.preprocessing, self.module.extra_repr(), self.int8)
        digest = hashlib.sha256(repr(description).encode())
        if not self.spec.is_built_in():
            # The code of a user's own network may have changed, so it must never match an earlier entry.
            digest.update(os.urandom(16))
        for name, tensor in self.module.state_dict().items():
            if not name.startswith("head.linear."):
                digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.digest()[:16]

    @torch.inference_mode()
    def run_eager(self, pixels: np.ndarray, device: torch.device, precision: str = "fp32") -> np.ndarray:
        """Return the features of N×H×W×3 bytes, computed by eager PyTorch. The module must be on `device`.

        A batch for which the device has too little memory is run in parts.
        """

        def forward(part: np.ndarray) -> np.ndarray:
            with autocast(precision, device):
                return self.module(self.preprocessing.normalise(part, device)).float().cpu().numpy()

        return np.concatenate(self.batch_limit.run(forward, pixels, device))

    def seconds_per_picture(self, device: torch.device) -> float:
        """Measure the seconds that an eager forward pass takes for each picture. This moves the module to `device`."""
        size = self.preprocessing.size
        count = max(2, inference_batch_size(size, device) // 2)
        pixels = np.zeros((count, *size, 3), np.uint8)
        to_device(self.module, device).eval()
        return time_fastest_call(lambda: self.run_eager(pixels, device)) / count

    def cached_graph(self, simplified: bool = False) -> bytes:
        """Return `graph` from the cache on disk, exporting it only if it is not there."""
        if self.int8:  # Writing that graph is as quick as fetching it.
            return self.graph()
        key = b"graph" + self.fingerprint + bytes([simplified])
        graph = cache.fetch([key]).get(key)
        if graph is None:
            graph = self.graph(simplified)
            cache.store({key: graph})
        return graph

    def graph(self, simplified: bool = False) -> bytes:
        """Export the program as a serialised ONNX model, which takes any number of pictures.

        Simplifying the graph takes seconds, and an engine does it again anyway, so it is off by default.
        """
        if self.int8:
            return self._int8_graph(isinstance(self.module, PositionFeatureModule), for_batches=True)

        weight_bytes = sum(tensor.nbytes for tensor in self.module.state_dict().values())
        if weight_bytes >= _MAX_WEIGHT_BYTES:
            raise NotExportable("One ONNX file holds under 2 GB of weights", "use the run folder itself")

        size = self.preprocessing.size
        module = nn.Sequential(Normalise(self.preprocessing), fold_for_inference(self.module, size)).eval()
        try:
            return export_to_onnx(module, torch.zeros(2, *size, 3, dtype=torch.uint8), simplified)
        except Exception as error:  # A timm model may use any operator, so the exporter can fail in any way.
            problem = f"This network cannot be written as ONNX ({first_line(error)})"
            raise NotExportable(problem, "use the run with --engine eager") from error

    def int8_engine(self) -> Int8Engine:
        """Return the engine that runs an INT8 program. It needs no export."""
        return Int8Engine(self._int8_graph)

    def _int8_graph(self, positions: bool, for_batches: bool = False) -> bytes:
        from sightsmith.model.engines import int8_graph  # A float model need not wait for onnx to be imported.

        assert isinstance(self.module, FeatureModule) and isinstance(self.module.trunk, TokenTrunk)
        write = int8_graph.graph_for_batches if for_batches else int8_graph.graph_for_one_picture
        return write(self.module.trunk, self.module.head, self.preprocessing, positions)


def export_to_onnx(module: nn.Module, example_input: Tensor, simplified: bool = True) -> bytes:
    """Export a module as a serialised ONNX model with a variable batch size."""
    logging.disable(logging.WARNING)  # The exporter's remarks are meant for developers, not for our users.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            onnx_program = torch.onnx.export(
                module,
                (example_input,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                dynamo=True,
                optimize=simplified,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert onnx_program

    # Any outputs after the first are the features at each position, for heat maps.
    for index, output in enumerate(onnx_program.model.graph.outputs[1:]):
        output.name = f"{POSITIONS}_{index}"

    # The metadata is removed, because it holds stack traces with this machine's paths.
    model = onnx_program.model_proto
    graph = model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del element.metadata_props[:]
    return model.SerializeToString()
