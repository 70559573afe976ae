"""Choosing whether a frozen network runs in INT8.

It does if the network and the processor suit that, and if it keeps apart a few of the user's own pictures much as fp32
does. Pictures that are all very alike fail that test, since rounding then hides what little tells them apart.
"""

import hashlib
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.extractor import Extractor
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.network import Network
from sightsmith.networks.timm_models.heads import POOLED
from sightsmith.networks.timm_models.int8_weights import can_run_in_int8, with_int8_weights
from sightsmith.support import cache
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.sampling import evenly_spaced_indices

MAX_ERROR = 0.3  # the largest error of INT8's features, relative to how much the features vary between pictures
MIN_WIDTH = 192  # A narrower transformer spends too little of its time in its matrices to gain.
_SAMPLE_VIEWS = 8
_VIEWS_PER_TILED_PICTURE = 4
_MAX_PICTURES_TRIED = 64  # This ends the search for readable pictures.


def choose_pass(
    config: ModelConfig,
    network: Network,
    compute: Compute,
    pictures: Pictures,
    open_extractor: Callable[[ModelConfig, Network], Extractor],
) -> Extractor:
    """Return an extractor in INT8 if that suits the pictures, or else in floats. `network` keeps its weights."""
    if gains_by_int8(compute) and can_run_in_int8(network) and network.trunk.widths[POOLED] >= MIN_WIDTH:
        extractor = open_extractor(replace(config, int8=True), with_int8_weights(network))
        if _agrees_with_fp32(extractor, config, network, _sample_views(pictures, extractor.reader)):
            return extractor
    return open_extractor(replace(config, int8=False), network)


def gains_by_int8(compute: Compute) -> bool:
    """Tell whether INT8 is allowed, and is the faster pass for a vision transformer on this machine."""
    return compute.allows_int8 and cpu_is_faster_in_int8()


def cpu_is_faster_in_int8() -> bool:
    """Tell whether this processor multiplies bytes faster than it does any floats, bf16 included.

    This is read from the hardware rather than timed, so that a command always makes the same choice.
    """
    if platform.machine().lower() in ("arm64", "aarch64"):
        return sys.platform != "darwin"  # Apple's processors have matrix units for floats, which PyTorch uses.
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def relative_error(features: np.ndarray, expected: np.ndarray) -> float:
    """Return the features' error as a share of the expected ones' variation.

    An error that all the pictures share does not count, since a head is fitted to it, and no distance changes by it.
    """
    errors = (features - expected).astype(float)
    error = np.linalg.norm(errors - errors.mean(0))
    variation = np.linalg.norm(expected - expected.mean(0, dtype=float))
    return float(error / max(variation, np.finfo(float).tiny))


def _agrees_with_fp32(extractor: Extractor, config: ModelConfig, network: Network, views: list[np.ndarray]) -> bool:
    """Tell whether an INT8 extractor gives nearly the features of the unrounded network. The answer is cached."""
    if not views:
        return True
    pixels = np.stack(views)
    key = b"error" + extractor.key_prefix + hashlib.sha256(pixels.data).digest()
    cached = cache.fetch([key]).get(key) if extractor.on_disk else None
    if cached is not None:
        return float(cached) <= MAX_ERROR

    expected = config.program(network.eval()).run_eager(pixels, torch.device("cpu"))
    error = relative_error(extractor.runner(pixels), expected)
    if extractor.on_disk:
        cache.store({key: repr(error).encode()})
    return error <= MAX_ERROR


def _sample_views(pictures: Pictures, reader: Reader) -> list[np.ndarray]:
    """Return the network's input for a few random pictures, or for a few of their tiles."""
    preprocessing = reader.preprocessing
    max_pixels = reader.decoding.max_pixels
    views: list[np.ndarray] = []
    for example in islice(pictures.shuffled("int8"), _MAX_PICTURES_TRIED):
        with suppress(UnreadablePicture):  # Such files are reported when the pictures are checked.
            if preprocessing.tile:
                tiles = preprocessing.read_tiles(example.source, max_pixels).pixels
                views.extend(tiles[evenly_spaced_indices(len(tiles), _VIEWS_PER_TILED_PICTURE)])
            else:
                views.append(preprocessing.pixels(preprocessing.read(example.source, max_pixels)))
        if len(views) >= _SAMPLE_VIEWS:
            break
    return views
