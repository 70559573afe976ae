"""What an exported file says about itself, for the programs that use it and for sightsmith when it loads the file."""

import json

from sightsmith.exporting.scores import shareable_scores
from sightsmith.images.decoding import BACKGROUND
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.tiles import MAX_TILES
from sightsmith.model.config import config_to_values
from sightsmith.model.onnx_model import CONFIG_KEY, SCORES_KEY
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import unmeasured_verdict


def file_metadata(model: Model, fixed_size: bool) -> dict[str, str]:
    """Return the metadata of an exported file. Each value is JSON text."""
    config = model.config
    metadata = {
        "labels": json.dumps(config.classes),
        "reasons": json.dumps(model.reasons),  # The output "reason" is a position in this list.
        "preprocessing": json.dumps(describe_preprocessing(config.preprocessing, fixed_size)),
        CONFIG_KEY: json.dumps(config_to_values(config)),
        SCORES_KEY: json.dumps(shareable_scores(model.current_metrics())),
    }
    if verdict := unmeasured_verdict(model.current_metrics(), public=True):
        metadata["verdict"] = json.dumps("\n".join(verdict.lines))
    return metadata


def describe_preprocessing(preprocessing: Preprocessing, fixed_size: bool) -> dict[str, object]:
    """Return the settings that turn a picture into the network's input, for the metadata and preprocessing.json.

    With `fixed_size` the file's user has to cut and resize by them. Otherwise they say what the graph does.
    """
    return {
        "input": "uint8, N x height x width x 3, RGB, upright; the graph normalises it",
        "levels": preprocessing.levels,
        "region": preprocessing.region,
        "tile": preprocessing.tile,
        "max_tiles": MAX_TILES if preprocessing.tile else None,
        "resized_in_graph": not fixed_size,
        "least_side": preprocessing.least_side,
        "size": preprocessing.size,
        "fit": preprocessing.fit,
        "crop_fraction": preprocessing.crop_fraction,
        "outer_size": preprocessing.outer_size,
        "interpolation": preprocessing.interpolation,
        "antialias": True,
        "background": preprocessing.fill or BACKGROUND,
    }
