"""Which network a run starts from, and with which weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightsmith.classifier.loading import preprocessing_for
from sightsmith.classifier.storage import Card, read_card
from sightsmith.console import say
from sightsmith.data.preprocessing import TINY_SIDE, Preprocessing
from sightsmith.errors import SightsmithError, WeightsUnavailable
from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_from_table
from sightsmith.networks.creation import build
from sightsmith.networks.network import Spec
from sightsmith.networks.public import (
    HUB_PREFIX,
    WEIGHTS_FILE,
    checkpoint_name,
    locate,
    model_of_repository,
    public_repository,
)
from sightsmith.networks.weights import load_weights, read_state
from sightsmith.schema import Size
from sightsmith.training.config import Config

AUTO_MODELS = ("coatnet-0-rw", "inception-v3", "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k")
SMALL_MODEL = "coatnet-mini"
_SMALL_MODEL_SIDES = (32, 64)  # the least for tiny pictures, and the one for photos


@dataclass(frozen=True)
class Backbone:
    name: str
    spec: Spec
    preprocessing: Preprocessing
    file: Path | None = None  # the weights
    origin: str | None = None  # the weights, as a user would name them
    run: Card | None = None  # the model, if the weights are a run's
    passed_over: list[dict[str, str]] = field(default_factory=list)


def choose_backbone(config: Config, typical: Size, too_slow: Callable[[Backbone], str | None]) -> Backbone:
    """`typical` is the size of the pictures, and `too_slow` gives the reason if a network does not fit the time.

    A model that the user names is never swapped for another.
    """
    if folder := config.weights_run:
        return _from_run(folder, config)
    if config.model != "auto":
        name, spec = _named(config)
        if config.weights == "none":
            return _from_scratch(name, spec, config, typical)
        if config.weights == "auto" and checkpoint_name(spec) is None:
            say(f"{name} has no public weights, so it starts from scratch.")
            return _from_scratch(name, spec, config, typical)
        return _pretrained(name, spec, config.weights)
    tiny = max(typical) <= TINY_SIDE
    if config.weights == "none" or (config.weights == "auto" and tiny and config.tune != "head"):
        reason = f"the pictures are tiny ({typical[0]}x{typical[1]})" if tiny else "it learns soonest from scratch"
        say(f"Taking {SMALL_MODEL}: {reason}.")
        return _from_scratch(SMALL_MODEL, find_spec(SMALL_MODEL, config.size), config, typical)
    return _first_available(config, too_slow) if config.weights == "auto" else _owner_of_weights(config)


def small_size(typical: Size) -> Size:
    """The input of a mini network for pictures of this size."""
    least, for_photos = _SMALL_MODEL_SIDES
    height, width = (max(least, side) if max(typical) <= TINY_SIDE else for_photos for side in typical)
    return height, width


def _named(config: Config) -> tuple[str, Spec]:
    if isinstance(config.model, dict):
        spec = spec_from_table(config.model, "model")
        return spec.family, find_spec(spec, config.size)
    name = config.model.strip().lower()
    return name if name in CATALOGUE else Path(config.model).name, find_spec(config.model, config.size)


def _from_scratch(name: str, spec: Spec, config: Config, typical: Size) -> Backbone:
    if config.size is None and name in ("coatnet-mini", "inception-mini"):
        spec = find_spec(spec, small_size(typical))
    # Small pictures have no margin to spare; large ones get ImageNet's usual centre crop.
    fraction = 1.0 if max(spec.size) <= TINY_SIDE else 0.875
    return Backbone(name, spec, Preprocessing(size=spec.size, crop_fraction=fraction))


def _pretrained(name: str, spec: Spec, weights: str) -> Backbone:
    file = locate(weights, spec)
    origin = HUB_PREFIX + public_repository(spec) if weights == "auto" else weights
    return Backbone(name, spec, preprocessing_for(spec, file), file, origin)


def _from_run(folder: Path, config: Config) -> Backbone:
    card = read_card(folder)
    name, spec = (card.name, card.spec) if config.model == "auto" else _named(config)
    spec = find_spec(spec, config.size or card.spec.size)
    preprocessing = replace(card.preprocessing, size=spec.size)
    return Backbone(name, spec, preprocessing, folder / WEIGHTS_FILE, str(folder), card)


def _first_available(config: Config, too_slow: Callable[[Backbone], str | None]) -> Backbone:
    passed_over: list[dict[str, str]] = []
    slower = None
    for name in AUTO_MODELS:
        try:
            backbone = _pretrained(name, find_spec(name, config.size), "auto")
            if config.size:
                build(backbone.spec, 1)
        except SightsmithError as error:
            reason = error.reason if isinstance(error, WeightsUnavailable) else str(error).split(";")[0]
        else:
            reason = (name != AUTO_MODELS[-1] and too_slow(backbone)) or ""
            if not reason:
                in_time = " and that fits the time" if slower else ""
                say(f"Taking {name}: the first on the list whose weights can be had{in_time}.")
                return replace(backbone, passed_over=passed_over)
            slower = backbone
        say(f"Passing over {name}: {reason}.")
        passed_over.append({"model": name, "reason": reason})
    if slower is None:
        raise WeightsUnavailable("any network on the list", passed_over[-1]["reason"])
    say(f"Taking {slower.name} after all: no faster one can be had.")
    return replace(slower, passed_over=[entry for entry in passed_over if entry["model"] != slower.name])


def _owner_of_weights(config: Config) -> Backbone:
    """With weights but no model, the network is the one that they fit."""
    weights = config.weights
    if weights.startswith(HUB_PREFIX) and (name := model_of_repository(weights.removeprefix(HUB_PREFIX))):
        return _pretrained(name, find_spec(name, config.size), weights)
    file = locate(weights, find_spec(SMALL_MODEL))
    read_state(file)  # a damaged file gets its own message
    names = list(dict.fromkeys([*AUTO_MODELS, *(name for name, entry in CATALOGUE.items() if entry.checkpoint)]))
    for name in names:
        spec = find_spec(name)
        try:
            load_weights(build(spec, 1), spec, file)
        except SightsmithError:
            continue
        say(f"Taking {name}: {weights} fits it.")
        return _pretrained(name, find_spec(spec, config.size), weights)
    raise SightsmithError(f"{weights} fits none of {', '.join(names)}; name its network with --model.")
