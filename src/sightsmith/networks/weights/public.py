"""Find a network's pretrained weights, the preprocessing that they need, and the names of their classes.

Public weights are those that timm publishes on the hub, for its own models and for some networks of our catalogue.
timm takes seconds to import, so for our own networks it is never imported.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sightsmith.networks.catalogue import CATALOGUE
from sightsmith.networks.module_spec import ModuleSpec
from sightsmith.networks.network import Spec
from sightsmith.networks.timm_models.spec import timm_pretrained_config
from sightsmith.networks.weights.checkpoint_config import CheckpointConfig, read_checkpoint_config
from sightsmith.networks.weights.provenance import catalogue_checkpoint
from sightsmith.networks.weights.repository import (
    PYTORCH_WEIGHTS_FILE,
    download_model,
    download_weights,
    matches_digest,
)
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike, read_text
from sightsmith.support.hub import HUB_PREFIX, WEIGHTS_FILE, revision_of
from sightsmith.support.libraries import package_folder

_CHECKPOINT_EXTENSIONS = (".safetensors", ".bin", ".pth", ".pt", ".pth.tar")
_MAX_CLASSES = 10**6
# These two give the words of our `Preprocessing` for those of timm's `pretrained_cfg`.
_FIELD_BY_TIMM_KEY = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}
_FIT_BY_CROP_MODE = {"center": "crop", "squash": "squash", "border": "pad"}


def public_checkpoint_name(spec: Spec) -> str | None:
    """Return timm's name for the public weights of this description, or None if it has none."""
    if spec.timm_name:
        config = timm_pretrained_config(spec.timm_name)
        return spec.timm_name if config.hf_hub_id or config.url else None
    return catalogue_checkpoint(spec)


def public_pretrained_config(spec: Spec) -> dict[str, Any]:
    """Return what is known of the public weights, under the keys of timm's `pretrained_cfg`. It may be empty."""
    if spec.timm_name:
        return timm_pretrained_config(spec.timm_name).to_dict()

    name = catalogue_checkpoint(spec)
    if name is None:
        return {}
    entry = next(entry for entry in CATALOGUE.values() if entry.checkpoint == name)
    return {
        "hf_hub_id": f"timm/{name}",
        "license": "apache-2.0",
        "mean": entry.mean,
        "std": entry.std,
        "crop_pct": entry.crop_fraction,
        "interpolation": "bicubic",
    }


def public_repository(spec: Spec) -> str:
    """Return the hub repository that holds the public weights, or raise if there is none."""
    pretrained_cfg = public_pretrained_config(spec)
    if repository := pretrained_cfg.get("hf_hub_id"):
        return repository
    if url := pretrained_cfg.get("url"):
        raise SightsmithError(
            f"The weights of timm:{spec.timm_name} are not on the hub; download {url} and give it with "
            "--weights FILE, or start from scratch with --weights none."
        )
    raise SightsmithError("This network has no public weights; give --weights PATH, or --weights none.")


def locate_weights(weights: PathLike, spec: Spec) -> Path:
    """Return the checkpoint file behind `auto`, `hf:REPO`, a folder or a path, and download it if need be."""
    if weights == "auto":
        return download_weights(public_repository(spec))
    if str(weights).startswith(HUB_PREFIX):
        return download_model(str(weights).removeprefix(HUB_PREFIX))

    path = Path(weights).expanduser()
    file = _checkpoint_in_folder(path) if path.is_dir() else path
    is_in_hub_cache = revision_of(file) and file.is_file()
    if is_in_hub_cache and not matches_digest(file):
        raise SightsmithError(f"{file} differs from the hub's digest; give hf:OWNER/NAME to download it again.")
    return file


def _checkpoint_in_folder(folder: Path) -> Path:
    """Return the folder's checkpoint: one with a standard name, or else its only one."""
    for name in (WEIGHTS_FILE, PYTORCH_WEIGHTS_FILE):
        if (folder / name).exists():
            return folder / name

    checkpoints = sorted(file for file in folder.iterdir() if file.name.lower().endswith(_CHECKPOINT_EXTENSIONS))
    names = short_list(file.name for file in checkpoints)
    require(len(checkpoints) < 2, f"{folder} holds several checkpoints ({names}); give one of them.")
    # If there is none, the standard name is reported as missing when it is read.
    return checkpoints[0] if checkpoints else folder / WEIGHTS_FILE


def preprocessing_settings(spec: Spec, file: Path | None) -> dict[str, Any]:
    """Return fields of `Preprocessing` for a checkpoint: as its config gives them, or else as the public weights'."""
    pretrained_cfg = public_pretrained_config(spec)
    for key, value in read_checkpoint_config(file).pretrained_cfg.items():
        if value is not None:
            pretrained_cfg[key] = value

    crop_mode = str(pretrained_cfg.get("crop_mode", "center"))
    require(
        crop_mode in _FIT_BY_CROP_MODE,
        f"{file} has the crop_mode '{crop_mode}'; set center, squash or border in its config.",
    )
    settings = {field: pretrained_cfg[key] for key, field in _FIELD_BY_TIMM_KEY.items() if key in pretrained_cfg}
    if isinstance(spec, ModuleSpec):
        settings |= {"mean": spec.mean, "std": spec.std}
    return settings | {"fit": _FIT_BY_CROP_MODE[crop_mode]}


class CheckpointClasses(NamedTuple):
    """The classes of a checkpoint."""

    names: list[str]  # one for each output, and all different
    name_by_wordnet_id: dict[str, str]  # empty unless the classes are ImageNet's


def checkpoint_classes(spec: Spec, file: Path | None = None) -> CheckpointClasses:
    """Return a checkpoint's classes: those that its config lists, or else ImageNet's."""
    config = read_checkpoint_config(file)
    if config.label_names:
        labels = _labels_in_order(config, file)
        return CheckpointClasses(_make_unique(labels, range(len(labels))), {})

    lemmas = _timm_lemmas(spec.timm_name, config.num_classes) if spec.timm_name else _imagenet_lemmas()
    wordnet_ids = list(lemmas)
    first_words = [lemma.split(",")[0] for lemma in lemmas.values()]
    names = _make_unique(first_words, wordnet_ids)
    return CheckpointClasses(names, dict(zip(wordnet_ids, names, strict=True)))


def _labels_in_order(config: CheckpointConfig, file: Path | None) -> list[str]:
    """Return the config's label for each output. Where labels are given by index, a missing one is its index."""
    if isinstance(config.label_names, dict):
        label_by_index = config.label_names
        count = max(max(label_by_index) + 1, config.num_classes or 0)
    else:
        label_by_index = dict(enumerate(config.label_names or []))
        count = len(label_by_index)
    require(count <= _MAX_CLASSES, f"{file} is said to have {count:,} classes; correct its config.json.")
    return [label_by_index.get(index, str(index)) for index in range(count)]


def _make_unique(names: list[str], identifiers: Iterable[object]) -> list[str]:
    """Add its identifier, in brackets, to each name that occurs more than once."""
    counts = Counter(names)
    pairs = zip(names, identifiers, strict=True)
    return [name if counts[name] == 1 else f"{name} ({identifier})" for name, identifier in pairs]


def _timm_lemmas(timm_name: str, num_classes: int | None) -> dict[str, str]:
    """Return each class's synonyms by WordNet id, for the version of ImageNet that has this number of classes."""
    from timm.data import ImageNetInfo, infer_imagenet_subset  # Only timm's own models wait for this import.

    if num_classes is None:
        num_classes = timm_pretrained_config(timm_name).num_classes
    subset = infer_imagenet_subset({"num_classes": num_classes})
    if subset is None:
        raise SightsmithError(
            "These weights have no known classes; train a classifier on them first, "
            "or list their label_names in a config.json beside them."
        )
    info = ImageNetInfo(subset)
    return {wordnet_id: info.label_name_to_description(wordnet_id) for wordnet_id in info.label_names()}


def _imagenet_lemmas() -> dict[str, str]:
    """Return each ImageNet-1K class's synonyms by WordNet id. They are read from timm's files, without importing it."""
    folder = package_folder("timm") / "data/_info"
    lemmas = dict(line.split("\t") for line in read_text(folder / "imagenet_synset_to_lemma.txt").splitlines())
    wordnet_ids = read_text(folder / "imagenet_synsets.txt").split()
    return {wordnet_id: lemmas[wordnet_id] for wordnet_id in wordnet_ids}
