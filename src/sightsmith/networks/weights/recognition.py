"""The network of a bare state dict, where that is beyond doubt."""

import hashlib
from pathlib import Path

from sightsmith.networks.catalogue import CATALOGUE, TIMM_PREFIX, find_spec
from sightsmith.networks.creation import build
from sightsmith.networks.network import State
from sightsmith.networks.timm_models.spec import guest_config
from sightsmith.networks.weights.loading import load_weights, read_state, unset_weights
from sightsmith.networks.weights.public import checkpoint_name
from sightsmith.support.errors import SightsmithError

# Each guest that is tried, with timm's other networks whose tensors have the very same names and shapes.
LOOKALIKES = {
    "vit_small_patch14_dinov2.lvd142m": (),
    "mobilenetv3_large_100.ra_in1k": ("tf_mobilenetv3_large_100",),
    "resnet50.a1_in1k": ("resnetaa50", "resnetblur50"),
    "resnet18.a1_in1k": ("resnetblur18",),
}
# The public model.safetensors of those that have lookalikes, by SHA-256.
_PUBLIC = {
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85": "mobilenetv3_large_100.ra_in1k",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb": "resnet50.a1_in1k",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612": "resnet18.a1_in1k",
}
CANDIDATES = [*(TIMM_PREFIX + name for name in LOOKALIKES), *(name for name, e in CATALOGUE.items() if e.checkpoint)]


def recognised(file: Path) -> str:
    """The name of the one network that the file can be for."""
    state = read_state(file)
    with file.open("rb") as stream:
        if public := _PUBLIC.get(hashlib.file_digest(stream, "sha256").hexdigest()):
            return TIMM_PREFIX + public
    name = next((name for name in CANDIDATES if _fits(name, state, file)), None)
    if name is None:
        raise SightsmithError(f"{file} fits none of {', '.join(CANDIDATES)}; name its network with --model.")
    if others := LOOKALIKES.get(name.removeprefix(TIMM_PREFIX)):
        names = ", ".join([name.split(".")[0], *(TIMM_PREFIX + other for other in others)])
        raise SightsmithError(f"{file} fits {names} alike, and they answer differently; name its network with --model.")
    return name


def _fits(name: str, state: State, file: Path) -> bool:
    """Loading also resizes patches and bias tables, which would let another network's weights pass."""
    import timm

    spec = find_spec(name)
    checkpoint = str(checkpoint_name(spec))
    with unset_weights():
        theirs = timm.create_model(checkpoint).state_dict()
    free = ("pos_embed", f"{guest_config(checkpoint).classifier}.")
    if any(state.get(key, own).numel() != own.numel() for key, own in theirs.items() if not key.startswith(free)):
        return False
    try:
        load_weights(build(spec, 1), spec, file)
    except SightsmithError:
        return False
    return True
