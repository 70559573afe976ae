"""Finding the region and the tile that a command works with, which may be those of the run that it names."""

from pathlib import Path

from sightsmith.images.options import FramingOptions
from sightsmith.networks.catalogue import CATALOGUE
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.folder import find_run_folder
from sightsmith.runs.stored_model import read_config


def framing_for(network: NetworkOptions, given: FramingOptions) -> FramingOptions:
    """Return the given region and tile. One that is not given is that of a run which `--model` or `--weights` names."""
    region = given.region
    tile = given.tile
    folder = run_in_model_option(network)
    if network.weights not in ("auto", "none"):
        folder = find_run_folder(network.weights)
    if folder:
        stored = read_config(folder).preprocessing
        region = region or stored.region
        tile = tile or stored.tile
    return FramingOptions(region=region, tile=tile)


def run_in_model_option(network: NetworkOptions) -> Path | None:
    """Return the folder of the run that `--model` names, if it does, and if `--weights` names no other weights."""
    if not isinstance(network.model, str) or network.model in ("auto", *CATALOGUE) or network.weights != "auto":
        return None
    return find_run_folder(network.model)
