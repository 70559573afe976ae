"""From a name to a network that is known to run."""

from bisect import bisect_left

import torch

from sightsmith.errors import SightsmithError, require
from sightsmith.files import PathLike
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.inception import InceptionSpec
from sightsmith.networks.network import Network, Spec
from sightsmith.networks.public import locate
from sightsmith.networks.weights import load_weights
from sightsmith.schema import Size, changed

_ALWAYS_ENOUGH = 128


def create_model(
    name: PathLike | Spec,
    num_classes: int = 1000,
    weights: PathLike | None = None,
    size: int | str | Size | None = None,
    **changes: object,
) -> Network:
    """A plain `nn.Module` from a catalogue name, `timm:NAME`, a TOML file or a description.

    `weights` is None, "auto" (the public ones), a file, a run folder or `hf:REPO`; their classifying layer is
    kept if it has `num_classes` outputs. `changes` set fields of the description, as a TOML file would.
    """
    require(num_classes >= 1, f"num_classes must be at least 1, not {num_classes}.")
    spec = find_spec(name, size)
    if changes:
        spec = changed(spec, changes, "create_model")
    network = build(spec, num_classes)
    if weights not in (None, "none"):
        load_weights(network, spec, locate(str(weights), spec))
    return network


def build(spec: Spec, num_classes: int) -> Network:
    network = spec.build(num_classes)
    # Only Inception has unpadded layers, which can run out of grid.
    if isinstance(spec, InceptionSpec) and min(spec.size) < _ALWAYS_ENOUGH and not _runs(network, spec.size):
        smallest = bisect_left(range(_ALWAYS_ENOUGH), True, 1, key=lambda side: _runs(network, (side, side)))
        raise SightsmithError(
            f"{spec.size[0]}x{spec.size[1]} is too small for this network; "
            f"give --size {smallest} or more, or use inception-mini."
        )
    return network


@torch.no_grad()
def _runs(network: Network, size: Size) -> bool:
    try:
        network.eval()(torch.zeros(1, 3, *size))
    except RuntimeError:
        return False
    finally:
        network.train()
    return True
