"""Public checkpoints: where they are, how their pictures were prepared, and what their classes are called."""

from collections import Counter
from pathlib import Path
from typing import Any

from sightsmith.networks.catalogue import CATALOGUE
from sightsmith.networks.network import Spec
from sightsmith.networks.timm_models.spec import guest_config
from sightsmith.networks.weights.provenance import catalogue_checkpoint, stated
from sightsmith.networks.weights.repository import WEIGHTS_FILES, download_model, download_weights, is_whole
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.files import PathLike, read_text
from sightsmith.support.hub import HUB_PREFIX, WEIGHTS_FILE, revision_of
from sightsmith.support.libraries import package_folder

_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".pth.tar")
_MOST_CLASSES = 10**6


def checkpoint_name(spec: Spec) -> str | None:
    """timm's name for the public weights of this description, if there are any."""
    if spec.timm_name:
        config = guest_config(spec.timm_name)
        return spec.timm_name if config.hf_hub_id or config.url else None
    return catalogue_checkpoint(spec)


def public_repository(spec: Spec) -> str:
    record = checkpoint_record(spec)
    require(
        record.get("hf_hub_id") or not record.get("url"),
        f"The weights of timm:{spec.timm_name} are not on the hub; download {record.get('url')} and give it with "
        "--weights FILE, or start from scratch with --weights none.",
    )
    require(record.get("hf_hub_id"), "This network has no public weights; give --weights PATH, or --weights none.")
    return record["hf_hub_id"]


def checkpoint_record(spec: Spec) -> dict[str, Any]:
    """What is known of the public weights, under timm's keys. For our own networks, timm is not imported."""
    if spec.timm_name:
        return guest_config(spec.timm_name).to_dict()
    name = checkpoint_name(spec)
    entry = next((entry for entry in CATALOGUE.values() if name and entry.checkpoint == name), None)
    if entry is None:
        return {}
    settings = {"mean": entry.mean, "std": entry.std, "crop_pct": entry.crop_fraction, "interpolation": "bicubic"}
    return {"hf_hub_id": f"timm/{name}", "license": "apache-2.0", **settings}


def locate(weights: PathLike, spec: Spec) -> Path:
    """The file behind `auto`, `hf:REPO`, a folder or a path."""
    if weights == "auto":
        return download_weights(public_repository(spec))
    if str(weights).startswith(HUB_PREFIX):
        return download_model(str(weights).removeprefix(HUB_PREFIX))
    path = Path(weights).expanduser()
    file = _checkpoint_in(path) if path.is_dir() else path
    if revision_of(file) and file.is_file():
        require(is_whole(file), f"{file} differs from the hub's digest; give hf:OWNER/NAME to download it again.")
    return file


def _checkpoint_in(folder: Path) -> Path:
    usual = [folder / name for name in WEIGHTS_FILES if (folder / name).exists()]
    found = usual[:1] or sorted(file for file in folder.iterdir() if file.name.lower().endswith(_SUFFIXES))
    require(len(found) < 2, f"{folder} holds several checkpoints ({some(f.name for f in found)}); give one of them.")
    return found[0] if found else folder / WEIGHTS_FILE


def input_settings(spec: Spec, file: Path | None) -> dict[str, Any]:
    """Preprocessing for a checkpoint: as it states it, or else as the public one has it."""
    config = checkpoint_record(spec) | {key: value for key, value in stated(file).settings.items() if value is not None}
    names = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}
    settings = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    fit = {"center": "crop", "squash": "squash", "border": "pad"}.get(str(config.get("crop_mode", "center")))
    require(fit, f"{file} has the crop_mode '{config.get('crop_mode')}'; set center, squash or border in its config.")
    return {**settings, "fit": fit}


def public_classes(spec: Spec, file: Path | None = None) -> tuple[list[str], dict[str, str]]:
    """The class names of a checkpoint: those that it states, or else ImageNet's with the name for each WordNet id."""
    said = stated(file)
    if labels := said.label_names:
        by_index = labels if isinstance(labels, dict) else dict(enumerate(labels))
        count = max(max(by_index) + 1, (said.num_classes or 0) if isinstance(labels, dict) else 0)
        require(count <= _MOST_CLASSES, f"{file} is said to have {count:,} classes; correct its config.json.")
        given = [by_index.get(index, str(index)) for index in range(count)]
        uses = Counter(given)
        return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(given)], {}
    lemmas = _guest_lemmas(spec.timm_name, said.num_classes) if spec.timm_name else _imagenet_lemmas()
    ids, short = list(lemmas), [lemma.split(",")[0] for lemma in lemmas.values()]
    uses = Counter(short)
    names = [name if uses[name] == 1 else f"{name} ({synset})" for name, synset in zip(short, ids, strict=True)]
    return names, dict(zip(ids, names, strict=True))


def _guest_lemmas(name: str, count: int | None) -> dict[str, str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": guest_config(name).num_classes if count is None else count})
    if subset is None:
        raise SightsmithError(
            "These weights have no known classes; train a classifier on them first, "
            "or list their label_names in a config.json beside them."
        )
    info = ImageNetInfo(subset)
    return {synset: info.label_name_to_description(synset) for synset in info.label_names()}


def _imagenet_lemmas() -> dict[str, str]:
    """From the tables that timm installs, which are read without the seconds that importing it takes."""
    tables = package_folder("timm") / "data/_info"
    lemmas = dict(line.split("\t") for line in read_text(tables / "imagenet_synset_to_lemma.txt").splitlines())
    return {synset: lemmas[synset] for synset in read_text(tables / "imagenet_synsets.txt").split()}
