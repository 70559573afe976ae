"""The frozen network whose features judge pictures, in `audit` and `review`."""

from sightsmith.classifier.card import Card
from sightsmith.data.reader import Reader
from sightsmith.data.sources.base import Pictures
from sightsmith.engines.hardware import choose_device
from sightsmith.errors import SightsmithError
from sightsmith.features.extractor import Extractor
from sightsmith.networks.creation import build
from sightsmith.networks.weights import load_weights
from sightsmith.training.backbone import choose_backbone
from sightsmith.training.budget import Budget, ladder_limit
from sightsmith.training.config import Config


def frozen_network(pictures: Pictures, config: Config) -> tuple[str, Extractor]:
    """Its name and its extractor. It is chosen and built as `train` would, so that both share the cache."""
    compute = config.compute(choose_device(config.device, config.engine))
    limit = ladder_limit(Budget(None, 0), compute, len(pictures), len(pictures.class_counts()))
    backbone = choose_backbone(config, pictures.typical_size(config.max_pixels), limit)
    if backbone.file is None:
        raise SightsmithError(f"{backbone.name} has no public weights to judge pictures with; give --weights.")
    spec = backbone.spec.for_training(None, auxiliary_heads=False)
    network, card = build(spec, 1), Card(backbone.name, spec, [""], backbone.preprocessing)
    load_weights(network, spec, backbone.file)
    network.use_transfer_head(network.trunk.transfer_taps, 1)
    reader = Reader(backbone.preprocessing, config.decoding)
    return backbone.name, Extractor(card, network, compute, reader, on_disk=True)
