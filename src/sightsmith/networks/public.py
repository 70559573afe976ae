"""Public checkpoints: where they are, how their pictures were prepared, and what their classes are called."""

import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from sightsmith.errors import SightsmithError, WeightsUnavailable, first_line, require
from sightsmith.files import PathLike, read_json
from sightsmith.networks.catalogue import CATALOGUE, GUEST_PREFIX
from sightsmith.networks.guest import guest_config
from sightsmith.networks.network import Spec

HUB_PREFIX = "hf:"
WEIGHTS_FILE = "model.safetensors"
# Fields that change neither the shapes of the weights nor their meaning.
_FREE_FIELDS = {"size", "stochastic_depth", "dropout", "auxiliary", "lower_auxiliary"}


def checkpoint_name(spec: Spec) -> str | None:
    """timm's name for the public weights of this description, if there are any."""
    if spec.timm_name:
        return spec.timm_name if guest_config(spec.timm_name).hf_hub_id else None

    def essence(of: Spec) -> dict[str, Any]:
        return {name: value for name, value in vars(of).items() if name not in _FREE_FIELDS}

    matches = (entry for entry in CATALOGUE.values() if entry.checkpoint and essence(entry.spec) == essence(spec))
    return next((entry.checkpoint for entry in matches), None)


def public_repository(spec: Spec) -> str:
    name = checkpoint_name(spec)
    require(name, "This network has no public weights; give --weights PATH, or --weights none.")
    return guest_config(str(name)).hf_hub_id


def model_of_repository(repository: str) -> str | None:
    """The model that one of timm's hub repositories is for: ours if we have it, or else the guest."""
    owner, _, name = repository.partition("/")
    if owner != "timm":
        return None
    ours = {entry.checkpoint.split(".")[0]: model for model, entry in CATALOGUE.items() if entry.checkpoint}
    return ours.get(name.split(".")[0], GUEST_PREFIX + name)


def locate(weights: PathLike, spec: Spec) -> Path:
    """The file behind `auto`, `hf:REPO`, a folder or a path."""
    if weights == "auto":
        return _download(public_repository(spec))
    if str(weights).startswith(HUB_PREFIX):
        return _download(str(weights).removeprefix(HUB_PREFIX), with_config=True)
    path = Path(weights).expanduser()
    return path / WEIGHTS_FILE if path.is_dir() else path


def input_settings(spec: Spec, file: Path) -> dict[str, Any]:
    """Preprocessing for a checkpoint: from a timm config.json beside it, or else as the public one has it."""
    name = spec.timm_name or checkpoint_name(spec)
    config = guest_config(name).to_dict() if name else {}
    if (beside := file.with_name("config.json")).is_file():
        stored = read_json(beside)
        config |= stored.get("pretrained_cfg", {}) if isinstance(stored, dict) else {}
    names = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}
    settings = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    return {**settings, "fit": "squash" if config.get("crop_mode") == "squash" else "crop"}


def public_classes(spec: Spec) -> tuple[list[str], dict[str, str]]:
    """The class names of a public checkpoint, and the name for each WordNet id."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(guest_config(str(checkpoint_name(spec))).to_dict())
    if subset is None:
        raise SightsmithError("These public weights have no known classes; train a classifier on them first.")
    info = ImageNetInfo(subset)
    ids = info.label_names()
    short = [info.label_name_to_description(synset).split(",")[0] for synset in ids]
    uses = Counter(short)
    names = [name if uses[name] == 1 else f"{name} ({synset})" for name, synset in zip(short, ids, strict=True)]
    return names, dict(zip(ids, names, strict=True))


def _download(repository: str, with_config: bool = False) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    # The client logs each retry; the one sentence below says what matters.
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        file = Path(hf_hub_download(repository, WEIGHTS_FILE))
        if with_config:
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, "config.json")
        return file
    except Exception as error:  # the client passes on its HTTP library's errors, which differ by version
        cause = error.__cause__ or error
        status = getattr(getattr(error, "response", getattr(cause, "response", None)), "status_code", None)
        reason = f"the hub answered {status}" if status else f"the hub is out of reach: {first_line(cause)}"
        raise WeightsUnavailable(repository, reason) from error
    finally:
        logger.setLevel(level)
