"""Building a pretrained network that is only run for its features, and never trained.

`audit`, `review`, `embed` and `similar` compare pictures with such a network, and `--teacher auto` fits a head on one.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sightsmith.datasets.framing import WHOLE_PICTURES, mean_view_count
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import default_limit, rule_out_large
from sightsmith.features.extractor import Extractor
from sightsmith.features.int8_choice import choose_pass, gains_by_int8
from sightsmith.images.options import FramingOptions
from sightsmith.model.config import ModelConfig
from sightsmith.model.options import EngineOptions
from sightsmith.networks.creation import build_network
from sightsmith.networks.network import Network
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.framing import run_in_model_option
from sightsmith.support.errors import SightsmithError


class FrozenNetwork(NamedTuple):
    """The name of a pretrained network, and the extractor that runs it."""

    name: str
    extractor: Extractor


def choose_frozen_network(
    pictures: Pictures,
    options: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    framing: FramingOptions = WHOLE_PICTURES,
    fixed_default: bool = False,
) -> FrozenNetwork:
    """Choose and build a network for these pictures as `train` would, so that the two share their cached features.

    With `fixed_default`, what `--model auto` takes depends neither on the number of pictures nor on the device.
    """
    compute = hardware.compute()
    view_count = len(pictures) * mean_view_count(pictures, framing, decoding.max_pixels)
    limit = rule_out_large if fixed_default else default_limit(view_count, compute.device.type, gains_by_int8(compute))
    if run := run_in_model_option(options):
        options = replace(options, model="auto", weights=str(run))
    backbone = choose_backbone(options, pictures, decoding.max_pixels, limit, framing=framing)
    if backbone.file is None:
        raise SightsmithError(f"{backbone.name} has no public weights to judge pictures with; give --weights.")

    return open_frozen_network(backbone, pictures, hardware, decoding)


def open_frozen_network(
    backbone: Backbone, pictures: Pictures, hardware: EngineOptions, decoding: DecodeOptions
) -> FrozenNetwork:
    """Build a backbone that has been chosen for these pictures, with an extractor that caches its features on disk."""
    config, network = build_frozen_model(backbone, classes=[""])  # The last layer is never run, so any class will do.
    reader = Reader(config.preprocessing, decoding)
    compute = hardware.compute()
    open_extractor = partial(Extractor, compute=compute, reader=reader, on_disk=True)
    return FrozenNetwork(backbone.name, choose_pass(config, network, compute, pictures, open_extractor))


def build_frozen_model(backbone: Backbone, classes: list[str]) -> tuple[ModelConfig, Network]:
    """Return a backbone's config, and its network with the weights loaded and a transfer head still to be fitted."""
    assert backbone.file
    spec = backbone.spec.for_training(stochastic_depth=None, auxiliary_heads=False)
    network = build_network(spec, 1)  # This head of one class is replaced below.
    backbone.load_into(network, spec)

    taps = network.trunk.head_taps
    network.use_transfer_head(taps, len(classes))
    return ModelConfig(backbone.name, spec, classes, backbone.preprocessing, taps), network
