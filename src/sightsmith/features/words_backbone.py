"""The networks that a model from words is built on.

With no labels, that is the picture half of SigLIP 2 alone. With labels, DINOv2-S runs beside it, since a head on SigLIP
alone falls about three points below the default on satellite pictures, where words say little.
"""

from dataclasses import replace

import numpy as np

from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features import text
from sightsmith.features.backbone import Backbone, choose_backbone, fitted_to_pictures
from sightsmith.features.backbone_candidates import DINOV2, rule_out_large
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.networks.options import NetworkOptions
from sightsmith.networks.timm_models.pair import PairSpec
from sightsmith.networks.timm_models.spec import TimmSpec
from sightsmith.support.errors import require
from sightsmith.support.hub import HUB_PREFIX

PARTNER = NetworkOptions(model=DINOV2)
_NAME = "SigLIP 2"


def embedding_backbone(pictures: Pictures, max_pixels: int, framing: FramingOptions) -> Backbone:
    """Return SigLIP's picture network, whose pooled features are its embedding."""
    _refuse_tiles(framing)
    return fitted_to_pictures(_siglip(), pictures, max_pixels, framing)


def pair_backbone(pictures: Pictures, max_pixels: int, framing: FramingOptions) -> Backbone:
    """Return both networks as one. The first columns of its features are SigLIP's embedding."""
    _refuse_tiles(framing)
    second = _siglip()
    options = replace(PARTNER, size=second.spec.size)
    first = choose_backbone(options, pictures, max_pixels, rule_out_large, framing=framing)
    assert isinstance(first.spec, TimmSpec) and isinstance(second.spec, TimmSpec)

    own, other = first.preprocessing, second.preprocessing
    scale = np.divide(own.std, other.std)
    shift = np.subtract(own.mean, other.mean) / other.std
    spec = PairSpec(
        size=second.spec.size,
        first=first.spec,
        second=second.spec,
        scale=tuple(scale.tolist()),
        shift=tuple(shift.tolist()),
    )
    preprocessing = replace(own, fit="squash", crop_fraction=1.0, fill=None)
    name = f"{first.name} with {_NAME}"
    return replace(second, name=name, spec=spec, preprocessing=preprocessing, parts=(first, second))


def _siglip() -> Backbone:
    """Return the picture half of the model, as timm builds it for OpenCLIP."""
    files = text.fetch_model()
    vision = files.config["model_cfg"]["vision_cfg"]
    settings = files.config["preprocess_cfg"]
    size = vision["image_size"], vision["image_size"]
    spec = TimmSpec(name=vision["timm_model_name"], size=size)
    preprocessing = Preprocessing(size=size, fit="squash", mean=tuple(settings["mean"]), std=tuple(settings["std"]))
    origin = HUB_PREFIX + text.REPOSITORY
    return Backbone(_NAME, spec, preprocessing, files.weights, origin, licence="apache-2.0")


def _refuse_tiles(framing: FramingOptions) -> None:
    require(framing.tile is None, "Words describe whole pictures, or their --region; leave out --tile.")
