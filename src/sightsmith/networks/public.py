"""Public checkpoints: where they are, how their pictures were prepared, and what their classes are called."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sightsmith.errors import SightsmithError, require
from sightsmith.files import PathLike, read_json, read_text
from sightsmith.hub import HUB_PREFIX, WEIGHTS_FILE, download
from sightsmith.networks.catalogue import CATALOGUE, GUEST_PREFIX
from sightsmith.networks.guest import guest_config
from sightsmith.networks.network import Spec

# Fields that change neither the shapes of the weights nor their meaning.
_FREE_FIELDS = {"size", "stochastic_depth", "dropout", "auxiliary", "lower_auxiliary"}


def checkpoint_name(spec: Spec) -> str | None:
    """timm's name for the public weights of this description, if there are any."""
    if spec.timm_name:
        config = guest_config(spec.timm_name)
        return spec.timm_name if config.hf_hub_id or config.url else None

    def essence(of: Spec) -> dict[str, Any]:
        return {name: value for name, value in vars(of).items() if name not in _FREE_FIELDS}

    matches = (entry for entry in CATALOGUE.values() if entry.checkpoint and essence(entry.spec) == essence(spec))
    return next((entry.checkpoint for entry in matches), None)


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


def model_of_repository(repository: str) -> str | None:
    """The model that one of timm's hub repositories is for: ours if we have it, or else the guest."""
    owner, _, name = repository.partition("@")[0].partition("/")
    if owner != "timm":
        return None
    ours = {entry.checkpoint.split(".")[0]: model for model, entry in CATALOGUE.items() if entry.checkpoint}
    return ours.get(name.split(".")[0], GUEST_PREFIX + name)


def locate(weights: PathLike, spec: Spec) -> Path:
    """The file behind `auto`, `hf:REPO`, a folder or a path."""
    if weights == "auto":
        return download(public_repository(spec), [WEIGHTS_FILE]) / WEIGHTS_FILE
    if str(weights).startswith(HUB_PREFIX):
        # One of those two files gives the preprocessing: the first in timm's repositories, the second in a run.
        return (
            download(str(weights).removeprefix(HUB_PREFIX), [WEIGHTS_FILE], ["config.json", "model.json"])
            / WEIGHTS_FILE
        )
    path = Path(weights).expanduser()
    return path / WEIGHTS_FILE if path.is_dir() else path


def input_settings(spec: Spec, file: Path) -> dict[str, Any]:
    """Preprocessing for a checkpoint: from a timm config.json beside it, or else as the public one has it."""
    config = checkpoint_record(spec)
    if (beside := file.with_name("config.json")).is_file():
        stored = read_json(beside)
        config |= stored.get("pretrained_cfg", {}) if isinstance(stored, dict) else {}
    names = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}
    settings = {ours: config[theirs] for theirs, ours in names.items() if theirs in config}
    return {**settings, "fit": "squash" if config.get("crop_mode") == "squash" else "crop"}


def public_classes(spec: Spec) -> tuple[list[str], dict[str, str]]:
    """The class names of a public checkpoint, and the name for each WordNet id."""
    lemmas = _guest_lemmas(spec.timm_name) if spec.timm_name else _imagenet_lemmas()
    ids, short = list(lemmas), [lemma.split(",")[0] for lemma in lemmas.values()]
    uses = Counter(short)
    names = [name if uses[name] == 1 else f"{name} ({synset})" for name, synset in zip(short, ids, strict=True)]
    return names, dict(zip(ids, names, strict=True))


def _guest_lemmas(name: str) -> dict[str, str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(guest_config(name).to_dict())
    if subset is None:
        raise SightsmithError("These public weights have no known classes; train a classifier on them first.")
    info = ImageNetInfo(subset)
    return {synset: info.label_name_to_description(synset) for synset in info.label_names()}


def _imagenet_lemmas() -> dict[str, str]:
    """From the tables that timm installs, which are read without the seconds that importing it takes."""
    timm = find_spec("timm")
    assert timm and timm.origin
    tables = Path(timm.origin).parent / "data/_info"
    lemmas = dict(line.split("\t") for line in read_text(tables / "imagenet_synset_to_lemma.txt").splitlines())
    return {synset: lemmas[synset] for synset in read_text(tables / "imagenet_synsets.txt").split()}
