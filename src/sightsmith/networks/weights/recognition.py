"""Tell which network a state dict is for, when it comes without a config.

A few common networks are tried in turn. If the one that fits shares its tensors' names and shapes with other networks,
nothing is guessed: the file must then be the public one, byte for byte.
"""

import hashlib
from pathlib import Path

from sightsmith.networks.catalogue import CATALOGUE, TIMM_PREFIX, find_spec
from sightsmith.networks.creation import build_network
from sightsmith.networks.network import StateDict
from sightsmith.networks.timm_models.spec import timm_pretrained_config, without_tag
from sightsmith.networks.weights.loading import SkipRandomInit, load_weights, read_state_dict
from sightsmith.networks.weights.public import public_checkpoint_name
from sightsmith.support.errors import SightsmithError

# These timm models are tried. Each is listed with timm's other networks whose tensors have the same names and shapes.
LOOKALIKES = {
    "vit_small_patch14_dinov2.lvd142m": (),
    "mobilenetv3_large_100.ra_in1k": ("tf_mobilenetv3_large_100",),
    "resnet50.a1_in1k": ("resnetaa50", "resnetblur50"),
    "resnet18.a1_in1k": ("resnetblur18",),
}
# The models that have lookalikes are known by the SHA-256 of their public model.safetensors.
_TIMM_NAME_BY_DIGEST = {
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85": "mobilenetv3_large_100.ra_in1k",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb": "resnet50.a1_in1k",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612": "resnet18.a1_in1k",
}
# After the timm models, our own networks that have public weights are tried.
CANDIDATES = [TIMM_PREFIX + name for name in LOOKALIKES]
CANDIDATES += [name for name, entry in CATALOGUE.items() if entry.checkpoint]


def recognise_network(file: Path) -> str:
    """Return the name of the one network that the file can be for, or raise if there is none or several."""
    state = read_state_dict(file)
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if digest in _TIMM_NAME_BY_DIGEST:
        return TIMM_PREFIX + _TIMM_NAME_BY_DIGEST[digest]

    name = next((candidate for candidate in CANDIDATES if _fits(candidate, state, file)), None)
    if name is None:
        raise SightsmithError(f"{file} fits none of {', '.join(CANDIDATES)}; name its network with --model.")

    if lookalikes := LOOKALIKES.get(name.removeprefix(TIMM_PREFIX)):
        names = ", ".join([without_tag(name), *(TIMM_PREFIX + lookalike for lookalike in lookalikes)])
        raise SightsmithError(f"{file} fits {names} alike, and they answer differently; name its network with --model.")
    return name


def _fits(name: str, state: StateDict, file: Path) -> bool:
    """Return whether the file, whose state dict this is, loads into the named network as it is."""
    spec = find_spec(name)
    # Loading alone is not enough: it resizes patches and bias tables, which would let another network's weights pass.
    if not _has_same_sizes(state, str(public_checkpoint_name(spec))):
        return False
    try:
        load_weights(build_network(spec, 1), spec, file)
    except SightsmithError:
        return False
    return True


def _has_same_sizes(state: StateDict, timm_name: str) -> bool:
    """Return whether each tensor that a state dict shares with a timm model has as many values as the model's.

    The position embedding and the classifier may differ, as they do at another input size or with other classes.
    """
    import timm  # timm takes seconds to import, and our own networks do not need it otherwise.

    with SkipRandomInit():
        model_state = timm.create_model(timm_name).state_dict()
    free_prefixes = ("pos_embed", f"{timm_pretrained_config(timm_name).classifier}.")
    shared_keys = [key for key in model_state if key in state and not key.startswith(free_prefixes)]
    return all(state[key].numel() == model_state[key].numel() for key in shared_keys)
