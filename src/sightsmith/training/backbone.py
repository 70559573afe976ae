"""Which network a run starts from, and with which weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightsmith.classifier.card import Card
from sightsmith.classifier.card_format import run_folder
from sightsmith.classifier.public import preprocessing_for
from sightsmith.classifier.storage import read_card
from sightsmith.console import say
from sightsmith.data.preprocessing import TINY_SIDE, Preprocessing
from sightsmith.files import read_json
from sightsmith.hub import HUB_PREFIX, WEIGHTS_FILE, revision_of
from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_from_table
from sightsmith.networks.network import Spec
from sightsmith.networks.provenance import as_stated, stated_model
from sightsmith.networks.public import checkpoint_name, checkpoint_record, locate, public_repository
from sightsmith.networks.recognition import recognised
from sightsmith.schema import Size
from sightsmith.training.config import Config
from sightsmith.training.ladder import LADDER, LEAST_SIDE, Rung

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

    @property
    def base(self) -> dict[str, str | None] | None:
        """The pretrained weights that the model descends from: their repository, revision and licence, if known."""
        if self.file is None:
            return None
        if self.run and (plan := self.file.with_name("recipe.json")).exists():
            return read_json(plan).get("base_weights", dict.fromkeys(("repository", "revision", "licence")))
        origin, record = str(self.origin), checkpoint_record(self.spec)
        repository = origin.removeprefix(HUB_PREFIX).partition("@")[0] if origin.startswith(HUB_PREFIX) else None
        licence = record.get("license") if repository and repository == record.get("hf_hub_id") else None
        return {"repository": repository, "revision": revision_of(self.file), "licence": licence}


def choose_backbone(config: Config, typical: Size, limit: Callable[[Rung], str | None]) -> Backbone:
    """`typical` is the size of the pictures, and `limit` gives the reason if a rung of the ladder takes too long.

    A model that the user names is never swapped for another.
    """
    if folder := config.weights_run:
        return _from_run(folder, config)
    file = None if config.weights in ("auto", "none") else locate(config.weights, find_spec(SMALL_MODEL))
    if file and config.weights.startswith(HUB_PREFIX) and (folder := run_folder(file)):
        return replace(_from_run(folder, config), origin=config.weights)
    if config.model != "auto":
        name, spec = _named(config)
        if config.weights == "none":
            return _from_scratch(name, spec, config, typical)
        if config.weights == "auto" and checkpoint_name(spec) is None:
            say(f"{name} has no public weights, so it starts from scratch.")
            return _from_scratch(name, spec, config, typical)
        return _given(name, spec, config, file) if file else _pretrained(name, spec, "auto")
    if file:
        name = stated_model(file) or recognised(file)
        say(f"Taking {name}, which {config.weights} was made for.")
        return _given(name, find_spec(name), config, file)
    # Enlarging tiny pictures pays for a frozen network, but would make every epoch of training many times slower.
    epochs = config.tune == "all" or config.flags_asking_for_epochs()
    tiny = config.tune != "head" and max(typical) <= (TINY_SIDE if epochs else LEAST_SIDE - 1)
    if config.weights == "none" or tiny:
        reason = f"the pictures are tiny ({typical[0]}x{typical[1]})" if tiny else "it learns soonest from scratch"
        say(f"Taking {SMALL_MODEL}: {reason}.")
        return _from_scratch(SMALL_MODEL, find_spec(SMALL_MODEL, config.size), config, typical)
    return _from_ladder(config, limit)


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
    return Backbone(name, spec, preprocessing_for(spec, None), file, HUB_PREFIX + public_repository(spec))


def _given(name: str, spec: Spec, config: Config, file: Path) -> Backbone:
    spec = find_spec(as_stated(spec, file), config.size)
    return Backbone(name, spec, preprocessing_for(spec, file), file, config.weights)


def _from_run(folder: Path, config: Config) -> Backbone:
    card = read_card(folder)
    name, spec = (card.name, card.spec) if config.model == "auto" else _named(config)
    spec = find_spec(as_stated(spec, folder / WEIGHTS_FILE), config.size or card.spec.size)
    preprocessing = replace(card.preprocessing, size=spec.size)
    return Backbone(name, spec, preprocessing, folder / WEIGHTS_FILE, str(folder), card)


def _from_ladder(config: Config, limit: Callable[[Rung], str | None]) -> Backbone:
    """The best rung within the limit. If its weights cannot be had, that is an error, not a reason to take another."""
    rungs, passed_over = list(LADDER), []
    if config.size:  # the best rung of each network, at that size
        best = {rung.model: rung for rung in reversed(LADDER)}.values()
        scaled = (
            replace(r, side=max(config.size), seconds=r.seconds * math.prod(config.size) / r.side**2) for r in best
        )
        rungs = list(scaled)[::-1]
    while len(rungs) > 1 and (reason := limit(rungs[0])):
        passed_over.append({"model": str(rungs.pop(0)), "reason": reason})
    if passed_over:
        say(f"Passing over {passed_over[-1]['model']}, which is more accurate: {passed_over[-1]['reason']}.")
    say(f"Taking {rungs[0]}.")
    backbone = _pretrained(rungs[0].model, find_spec(rungs[0].model, config.size or rungs[0].side), "auto")
    whole = replace(backbone.preprocessing, fit="squash", crop_fraction=1.0)
    return replace(backbone, preprocessing=whole, passed_over=passed_over)
