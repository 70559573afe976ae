"""What an engine runs: prepared pictures as bytes in, features out.

The last linear layer stays outside, so one compiled trunk serves transfer and every head that is fitted on it.
"""

import hashlib
import logging
import os
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import autocast, pictures_per_pass, to_device
from sightsmith.model.engines.runtimes import INPUT, OUTPUT, POSITIONS
from sightsmith.networks.folding import folded
from sightsmith.networks.network import Network, Spec
from sightsmith.support import cache
from sightsmith.support.errors import SightsmithError, first_line, require
from sightsmith.support.machine import timed
from sightsmith.support.version import VERSION

OPSET = 18  # the first whose Resize smooths as Pillow does
_LARGEST_GRAPH = 2**31 - 2**26  # protobuf's limit, less room for all but the weights


class Features(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.trunk, self.head = network.trunk, network.head

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head.features(self.trunk(pictures, self.head.taps))

    def extra_repr(self) -> str:
        return f"{type(self.head).__name__} on {self.head.taps} by {self.head.poolings}"


class WithPositions(Features):
    """For heat maps: the features, and then the same position by position for each tap that has positions."""

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        maps, positions = self.trunk.with_positions(pictures, self.head.taps)
        return self.head.features(maps), *(self.head.by_position(positions) if positions else ())

    def extra_repr(self) -> str:
        return f"{super().extra_repr()} with positions"


class Normalise(nn.Module):
    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.mean, self.std = torch.tensor([preprocessing.mean, preprocessing.std]).view(2, 3, 1, 1) * 255

    def forward(self, pixels: Tensor) -> Tensor:
        # TensorRT takes bytes only into a cast. From channels-last, the exporter would write pooling as a loop.
        return (pixels.float().permute(0, 3, 1, 2).contiguous() - self.mean) / self.std


@dataclass(frozen=True)
class Program:
    module: nn.Module  # from normalised pictures to rows, in evaluation mode
    spec: Spec  # of the network that it is part of
    preprocessing: Preprocessing

    @cached_property
    def fingerprint(self) -> bytes:
        """Of everything that decides the rows."""
        described = VERSION, self.spec, self.preprocessing, self.module.extra_repr()
        digest = hashlib.sha256(repr(described).encode())
        digest.update(b"" if self.spec.is_built_in() else os.urandom(16))  # a user's code may have changed
        for name, tensor in self.module.state_dict().items():
            if not name.startswith("head.linear."):
                digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.digest()[:16]

    @torch.inference_mode()
    def eager(self, pixels: np.ndarray, device: torch.device, precision: str = "fp32") -> np.ndarray:
        with autocast(precision, device):
            return self.module(self.preprocessing.normalise(pixels, device)).float().cpu().numpy()

    def seconds(self, device: torch.device) -> float:
        """The time of an eager forward pass, for one picture."""
        size = self.preprocessing.size
        pixels = np.zeros((max(2, pictures_per_pass(size, device) // 2), *size, 3), np.uint8)
        to_device(self.module, device).eval()
        return timed(lambda: self.eager(pixels, device)) / len(pixels)

    def cached_graph(self, simplified: bool = False) -> bytes:
        key = b"graph" + self.fingerprint + bytes([simplified])
        if (graph := cache.fetch([key]).get(key)) is None:
            cache.keep({key: (graph := self.graph(simplified))})
        return graph

    def graph(self, simplified: bool = False) -> bytes:
        """As ONNX, for any number of pictures. Simplifying takes seconds, and an engine does it again anyway."""
        weights = sum(tensor.nbytes for tensor in self.module.state_dict().values())
        require(weights < _LARGEST_GRAPH, "One ONNX file holds under 2 GB of weights; use the run folder itself.")
        whole = nn.Sequential(Normalise(self.preprocessing), folded(self.module, self.preprocessing.size)).eval()
        try:
            return traced(whole, torch.zeros(2, *self.preprocessing.size, 3, dtype=torch.uint8), simplified)
        except Exception as error:  # a guest may use anything
            raise SightsmithError(
                f"This network cannot be written as ONNX ({first_line(error)}); use the run with --engine eager."
            ) from error


def traced(module: nn.Module, example: Tensor, simplified: bool = True) -> bytes:
    logging.disable(logging.WARNING)  # the exporter's remarks are for those who call it
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                (example,),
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
    assert program
    for number, output in enumerate(program.model.graph.outputs[1:]):
        output.name = f"{POSITIONS}_{number}"
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # they hold stack traces, with this machine's paths
    return model.SerializeToString()
