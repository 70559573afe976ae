"""The frozen network whose features judge pictures, in `audit` and `review`, and that `--teacher auto` takes."""

from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import default_limit, rule_out_large
from sightsmith.features.extractor import Extractor
from sightsmith.model.config import ModelConfig
from sightsmith.model.options import EngineOptions
from sightsmith.networks.creation import build_network
from sightsmith.networks.network import Network
from sightsmith.networks.options import NetworkOptions
from sightsmith.networks.weights.loading import load_weights
from sightsmith.support.errors import SightsmithError


def frozen_network(
    pictures: Pictures,
    asked: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    any_number: bool = False,
) -> tuple[str, Extractor]:
    """Its name and its extractor. It is chosen and built as `train` would, so that both share the cache.

    With `any_number`, the choice depends neither on the number of pictures nor on the device.
    """
    compute = hardware.compute()
    limit = rule_out_large if any_number else default_limit(len(pictures), compute.device.type)
    backbone = choose_backbone(asked, pictures, decoding.max_pixels, limit)
    if backbone.file is None:
        raise SightsmithError(f"{backbone.name} has no public weights to judge pictures with; give --weights.")
    config, network = frozen_model(backbone, [""])
    return backbone.name, Extractor(config, network, compute, Reader(config.preprocessing, decoding), on_disk=True)


def frozen_model(backbone: Backbone, classes: list[str]) -> tuple[ModelConfig, Network]:
    """A backbone with its weights, under a transfer head that is still to be fitted."""
    assert backbone.file
    spec = backbone.spec.for_training(None, auxiliary_heads=False)
    network = build_network(spec, 1)
    load_weights(network, spec, backbone.file)
    network.use_transfer_head(taps := network.trunk.head_taps, len(classes))
    return ModelConfig(backbone.name, spec, classes, backbone.preprocessing, taps), network
