"""The frozen network whose features judge pictures, in `audit` and `review`, and that `--teacher auto` takes."""

from sightsmith.classifier.card import Card
from sightsmith.data.reader import Reader
from sightsmith.data.sources.base import Pictures
from sightsmith.engines.hardware import choose_device
from sightsmith.errors import SightsmithError
from sightsmith.features.extractor import Extractor
from sightsmith.networks.creation import build
from sightsmith.networks.network import Network
from sightsmith.networks.weights import load_weights
from sightsmith.training.backbone import Backbone, choose_backbone
from sightsmith.training.budget import Budget, ladder_limit
from sightsmith.training.config import Config


def frozen_network(pictures: Pictures, config: Config) -> tuple[str, Extractor]:
    """Its name and its extractor. It is chosen and built as `train` would, so that both share the cache."""
    compute = config.compute(choose_device(config.device, config.engine))
    limit = ladder_limit(Budget(None, 0), compute, len(pictures), len(pictures.class_counts()))
    backbone = choose_backbone(config, pictures.typical_size(config.max_pixels), limit)
    if backbone.file is None:
        raise SightsmithError(f"{backbone.name} has no public weights to judge pictures with; give --weights.")
    card, network = frozen_model(backbone, [""])
    return backbone.name, Extractor(card, network, compute, Reader(card.preprocessing, config.decoding), on_disk=True)


def frozen_model(backbone: Backbone, classes: list[str]) -> tuple[Card, Network]:
    """A backbone with its weights, under a transfer head that is still to be fitted."""
    assert backbone.file
    spec = backbone.spec.for_training(None, auxiliary_heads=False)
    network = build(spec, 1)
    load_weights(network, spec, backbone.file)
    network.use_transfer_head(taps := network.trunk.transfer_taps, len(classes))
    return Card(backbone.name, spec, classes, backbone.preprocessing, taps), network
