"""What a checkpoint says of itself: in timm's config.json, in its training script's flags, or in a run's model.json."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sightsmith.networks.catalogue import CATALOGUE, TIMM_PREFIX, spec_from_values
from sightsmith.networks.network import Spec
from sightsmith.networks.timm_models.spec import TimmSpec, guest_config
from sightsmith.networks.weights.loading import read_checkpoint
from sightsmith.networks.weights.repository import CONFIG_FILE, RUN_FILE
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import current, read_json
from sightsmith.support.hub import WEIGHTS_FILE

# Fields that change neither the shapes of the weights nor their meaning.
_FREE_FIELDS = {"size", "stochastic_depth", "dropout", "auxiliary", "lower_auxiliary"}
_DATA_FLAGS = ("input_size", "crop_pct", "interpolation", "num_classes")
_OURS = {entry.checkpoint.split(".")[0]: name for name, entry in CATALOGUE.items() if entry.checkpoint}


@dataclass(frozen=True)
class Stated:
    """Empty for a bare state dict. Our own networks load without timm, so it is read here."""

    architecture: str | None = None
    tag: str | None = None
    model_args: dict[str, Any] = field(default_factory=dict)
    input_size: tuple[int, int, int] | None = None
    num_classes: int | None = None
    label_names: list[str] | dict[int, str] | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # timm's pretrained_cfg


def stated(file: Path | None) -> Stated:
    """None stands for a network's own public weights, which timm's record describes."""
    if file is None:
        return Stated()
    config = read_json(beside) if (beside := file.with_name(CONFIG_FILE)).is_file() else {}
    config = config if isinstance(config, dict) and {"architecture", "pretrained_cfg"} & config.keys() else {}
    trained = {} if file.suffix.lower() == ".safetensors" else _training_flags(read_checkpoint(file))
    if trained and trained["architecture"].split(".")[0] != str(config.get("architecture")).split(".")[0]:
        config, beside = trained, file
    settings = config.get("pretrained_cfg", config)  # timm's first files were flat
    require(isinstance(settings, dict), f"{beside} is damaged at 'pretrained_cfg'; restore it from a copy.")
    values = {"label_names": settings.get("labels"), **settings, **config, "settings": settings}
    return schema.parse(Stated, {key: values[key] for key in vars(Stated()) if values.get(key) is not None}, beside)


def _training_flags(checkpoint: Any) -> dict[str, Any]:
    """A checkpoint of timm's training script, as a config.json would describe it."""
    if not (isinstance(checkpoint, dict) and isinstance(args := checkpoint.get("args"), argparse.Namespace)):
        return {}
    flags = {key: value for key, value in vars(args).items() if value not in (None, "")}
    name = checkpoint.get("arch")
    if not isinstance(name, str) or ":" in name or name != flags.get("model"):  # begun from a repository
        return {}
    settings = {key: value for key, value in flags.items() if key in _DATA_FLAGS}
    settings |= {key: (list(flags[key]) * 3)[:3] for key in ("mean", "std") if key in flags}  # one value serves all
    if "img_size" in flags:
        settings.setdefault("input_size", (3, flags["img_size"], flags["img_size"]))
    names = {"gp": "global_pool", "bn_eps": "bn_eps", "in_chans": "in_chans"}
    model_args = {ours: flags[theirs] for theirs, ours in names.items() if theirs in flags}
    return {"architecture": name, "model_args": model_args | flags.get("model_kwargs", {}), "pretrained_cfg": settings}


def catalogue_checkpoint(spec: Spec) -> str | None:
    """timm's name for the public weights of one of our own networks."""

    def essence(of: Spec) -> dict[str, Any]:
        return {name: value for name, value in vars(of).items() if name not in _FREE_FIELDS} | {"family": of.family}

    matches = (entry for entry in CATALOGUE.values() if entry.checkpoint and essence(entry.spec) == essence(spec))
    return next((entry.checkpoint for entry in matches), None)


def stated_model(file: Path) -> str | None:
    """The name of the network that a checkpoint says it is for: ours if we have just that, or else the guest."""
    said = stated(file)
    if not said.architecture:
        return None
    ours = _OURS.get(said.architecture.split(".")[0])
    if ours and not _changes(said) and _size(said) in (None, CATALOGUE[ours].spec.size):
        return ours
    return TIMM_PREFIX + _guest(said, file).name


def as_stated(spec: Spec, file: Path) -> Spec:
    """The named network as its checkpoint describes it. A size that is not the network's usual one stays."""
    if file.name == WEIGHTS_FILE and (config := current(file.with_name(RUN_FILE))).is_file():
        stored = read_json(config)
        if not (isinstance(spec, TimmSpec) and isinstance(stored, dict) and isinstance(stored.get("network"), dict)):
            return spec  # a run may start a variant of one of our networks
        theirs = spec_from_values(stored["network"], config)
        return _merged(spec, theirs, file) if isinstance(theirs, TimmSpec) else spec
    said = stated(file)
    if isinstance(spec, TimmSpec):
        theirs = _guest(replace(said, architecture=said.architecture or spec.name), file)
        usual = spec.size == TimmSpec.named(spec.name).size
        return replace(_merged(spec, theirs, file), size=theirs.size if usual and _size(said) else spec.size)
    architecture = (catalogue_checkpoint(spec) or "").split(".")[0]
    if said.architecture and (said.architecture.split(".")[0] != architecture or _changes(said)):
        raise _contradiction(file, _guest(said, file))
    usual = architecture in _OURS and spec.size == CATALOGUE[_OURS[architecture]].spec.size
    return replace(spec, size=(usual and _size(said)) or spec.size)


def _merged(named: TimmSpec, theirs: TimmSpec, file: Path) -> TimmSpec:
    differ = any(theirs.model_args.get(key, value) != value for key, value in named.model_args.items())
    if differ or TimmSpec.named(named.name).name.split(".")[0] != TimmSpec.named(theirs.name).name.split(".")[0]:
        raise _contradiction(file, theirs)
    name = theirs.name if "." in theirs.name else named.name  # a tag names weights, not a network
    return replace(named, name=name, model_args=theirs.model_args | named.model_args, head_classes=theirs.head_classes)


def _contradiction(file: Path, theirs: TimmSpec) -> SightsmithError:
    given = f" with {theirs.model_args}" if theirs.model_args else ""
    return SightsmithError(
        f"{file} was made for timm:{theirs.name}{given}, which is not the network that you named; "
        f"name timm:{theirs.name} instead, or give other --weights."
    )


def _guest(said: Stated, file: Path) -> TimmSpec:
    import timm

    channels = said.model_args.get("in_chans", (said.input_size or (3,))[0])
    require(channels == 3, f"{file} takes pictures of {channels} channels; give weights made for RGB.")
    tagged = f"{said.architecture}.{said.tag}"
    model_args = {key: value for key, value in said.model_args.items() if not _is_incidental(key)}
    try:
        spec = TimmSpec.named(tagged if timm.is_model_pretrained(tagged) else str(said.architecture))
        spec = replace(spec, model_args=model_args)
    except SightsmithError as error:
        raise SightsmithError(f"{file} is described as a network that cannot be built here: {error}") from error
    record, size = guest_config(spec.name), _size(said)
    as_published = size == tuple(record.input_size[1:]) and not said.num_classes  # `named` knows its best size
    return spec if size is None or as_published else replace(spec, size=size)


def _is_incidental(argument: str) -> bool:
    """The classes are counted in the weights, and what is dropped in training is for the recipe to say."""
    return argument in ("num_classes", "in_chans") or ("drop" in argument and argument.endswith("_rate"))


def _changes(said: Stated) -> bool:
    """Whether the arguments make it another network than our own of that name."""
    usual = {"global_pool": "avg", "in_chans": 3, "img_size": said.model_args.get("img_size")}
    return any(
        usual.get(key) != value for key, value in said.model_args.items() if key in usual or not _is_incidental(key)
    )


def _size(said: Stated) -> schema.Size | None:
    built = said.model_args.get("img_size") if said.settings.get("fixed_input_size", True) else None
    size = built or (said.input_size and said.input_size[1:])
    return schema.parse_size(size) if size else None
