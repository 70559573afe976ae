"""Build a network from its name or description, and load its weights."""

from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.network import Network, Spec
from sightsmith.networks.weights.loading import load_weights, read_state_dict
from sightsmith.networks.weights.provenance import apply_checkpoint_config
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import public_function
from sightsmith.support.quantities import Size
from sightsmith.support.schema import with_changes


@public_function
def create_model(
    name: PathLike | Spec,
    num_classes: int = 1000,
    weights: PathLike | None = None,
    size: int | str | Size | None = None,
    **changes: object,
) -> Network:
    """Build a plain `nn.Module` from a catalogue name, `timm:NAME`, a TOML file or a description.

    Args:
        name: The network.
        num_classes: The number of outputs.
        weights: None, "auto" for the public weights, a file, a run folder or `hf:REPO`. Their classifying layer is
            kept if it has `num_classes` outputs.
        size: The input size: one side, or (height, width).
        **changes: Fields of the description to change, as a TOML file would.
    """
    require(num_classes >= 1, f"num_classes must be at least 1, not {num_classes}.")
    spec = find_spec(name, size)
    if changes:
        spec = with_changes(spec, changes, "create_model")
    if weights in (None, "none"):
        return build_network(spec, num_classes)

    file = locate_weights(str(weights), spec)
    if weights != "auto":
        # The checkpoint's config may set model arguments and a size, but the caller's size comes first.
        spec = find_spec(apply_checkpoint_config(spec, file), size)
    spec = spec.with_checkpoint_head(read_state_dict(file), file, num_classes)

    network = build_network(spec, num_classes)
    load_weights(network, spec, file)
    return network


def build_network(spec: Spec, num_classes: int) -> Network:
    """Return a network with random weights, after checking that it runs at its input size."""
    network = spec.build(num_classes)
    spec.check_size(network)
    return network
