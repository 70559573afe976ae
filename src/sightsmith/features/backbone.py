"""Which network a run starts from, and with which weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightsmith.datasets.sources.base import Pictures
from sightsmith.features.backbone_candidates import LADDER, Limit
from sightsmith.images.bit_depth import levels_note
from sightsmith.images.preprocessing import TINY_SIDE, Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.pretrained import preprocessing_for
from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_from_table
from sightsmith.networks.network import Spec
from sightsmith.networks.options import NetworkOptions
from sightsmith.networks.weights.provenance import as_stated, stated_model
from sightsmith.networks.weights.public import checkpoint_name, checkpoint_record, locate, public_repository
from sightsmith.networks.weights.recognition import recognised
from sightsmith.runs.folder import RunDir, run_folder
from sightsmith.runs.storage import read_config
from sightsmith.support.console import say
from sightsmith.support.hub import HUB_PREFIX, WEIGHTS_FILE, revision_of
from sightsmith.support.schema import Size, changed

SMALL_MODEL = "inception-quick"
_SMALL_MODELS = SMALL_MODEL, "inception-mini", "coatnet-mini"  # which take the pictures' size
_USUAL_WORK = 7e13  # multiply-adds at the cores' matrix rate, for which a width of 1 is right: 13 minutes of two
_SMALL_MODEL_SIDES = (32, 64)  # the least for tiny pictures, and the one for photos
Work = Callable[[], float] | None


@dataclass(frozen=True)
class Backbone:
    name: str
    spec: Spec
    preprocessing: Preprocessing
    file: Path | None = None  # the weights
    origin: str | None = None  # the weights, as a user would name them
    run: ModelConfig | None = None  # the model, if the weights are a run's
    passed_over: list[dict[str, str]] = field(default_factory=list)

    @property
    def base(self) -> dict[str, str | None] | None:
        """The pretrained weights that the model descends from: their repository, revision and licence, if known."""
        if self.file is None:
            return None
        if self.run and (plan := RunDir(self.file.parent).read_plan()):
            return plan["base_weights"]
        origin, record = str(self.origin), checkpoint_record(self.spec)
        repository = origin.removeprefix(HUB_PREFIX).partition("@")[0] if origin.startswith(HUB_PREFIX) else None
        licence = record.get("license") if repository and repository == record.get("hf_hub_id") else None
        return {"repository": repository, "revision": revision_of(self.file), "licence": licence}


def choose_backbone(
    asked: NetworkOptions, pictures: Pictures, max_pixels: int, limit: Limit, tiny_side: int = 0, work: Work = None
) -> Backbone:
    """For these pictures. `limit` gives the reason if a rung of the ladder takes too long.

    Pictures up to `tiny_side` are learnt from scratch. A model that the user names is never swapped for another.
    `work` gives the multiply-adds that a budget allows.
    """
    backbone = _chosen(asked, pictures.typical_size(max_pixels), limit, tiny_side, work)
    levels, learnt = pictures.levels(max_pixels), backbone.preprocessing.levels
    if levels and learnt:  # a run's range is kept if it suits these pictures
        shared = min(levels[1], learnt[1]) - max(levels[0], learnt[0])
        levels = learnt if shared >= max(0.8 * (levels[1] - levels[0]), 0.25 * (learnt[1] - learnt[0])) else levels
    if levels:
        say(levels_note(levels))
    return replace(backbone, preprocessing=replace(backbone.preprocessing, levels=levels))


def _chosen(asked: NetworkOptions, typical: Size, limit: Limit, tiny_side: int, work: Work) -> Backbone:
    if folder := asked.weights not in ("auto", "none") and run_folder(asked.weights):
        return _from_run(folder, asked)
    file = None if asked.weights in ("auto", "none") else locate(asked.weights, find_spec(SMALL_MODEL))
    if file and asked.weights.startswith(HUB_PREFIX) and (folder := run_folder(file)):
        return replace(_from_run(folder, asked), origin=asked.weights)
    if asked.model != "auto":
        name, spec = _named(asked)
        if asked.weights == "none":
            return _from_scratch(name, spec, asked, typical)
        if asked.weights == "auto" and checkpoint_name(spec) is None:
            say(f"{name} has no public weights, so it starts from scratch.")
            return _from_scratch(name, spec, asked, typical)
        return _given(name, spec, asked, file) if file else _pretrained(name, spec, "auto")
    if file:
        name = stated_model(file) or recognised(file)
        say(f"Taking {name}, which {asked.weights} was made for.")
        return _given(name, find_spec(name), asked, file)
    tiny = max(typical) <= tiny_side
    if asked.weights == "none" or tiny:
        reason = f"the pictures are tiny ({typical[0]}x{typical[1]})" if tiny else "it learns soonest from scratch"
        backbone = _from_scratch(SMALL_MODEL, find_spec(SMALL_MODEL, asked.size), asked, typical)
        width = work and width_for(work())
        say(f"Taking {SMALL_MODEL}{f' at a width of {width:g}' if width else ''}: {reason}.")
        return replace(backbone, spec=backbone.spec.with_width(width)) if width else backbone
    return _from_ladder(asked, limit)


def width_for(work: float) -> float:
    """More work goes half to the network, whose cost is the square of its width, and half to more steps."""
    quarters = round(4 * (max(work, 0) / _USUAL_WORK) ** 0.25)  # so that every width is a multiple of 8
    return min(3.0, max(0.75, quarters / 4))


def small_size(typical: Size) -> Size:
    """The input of a mini network for pictures of this size."""
    least, for_photos = _SMALL_MODEL_SIDES
    height, width = (max(least, side) if max(typical) <= TINY_SIDE else for_photos for side in typical)
    return height, width


def _named(asked: NetworkOptions) -> tuple[str, Spec]:
    if isinstance(asked.model, dict):
        spec = spec_from_table(asked.model, "model")
        return spec.family, find_spec(spec, asked.size)
    name = asked.model.strip().lower()
    return name if name in CATALOGUE else Path(asked.model).name, find_spec(asked.model, asked.size)


def _from_scratch(name: str, spec: Spec, asked: NetworkOptions, typical: Size) -> Backbone:
    if asked.size is None and name in _SMALL_MODELS:
        spec = find_spec(spec, small_size(typical))
    if name == SMALL_MODEL:  # the paper's way to keep the cost as the input grows (§9)
        spec = changed(spec, {"first_stride": 2 if min(spec.size) > 48 else 1}, name)
    # Small pictures have no margin to spare; large ones get ImageNet's usual centre crop.
    fraction = 1.0 if max(spec.size) <= TINY_SIDE else 0.875
    return Backbone(name, spec, Preprocessing(size=spec.size, crop_fraction=fraction))


def _pretrained(name: str, spec: Spec, weights: str) -> Backbone:
    file = locate(weights, spec)
    return Backbone(name, spec, preprocessing_for(spec, None), file, HUB_PREFIX + public_repository(spec))


def _given(name: str, spec: Spec, asked: NetworkOptions, file: Path) -> Backbone:
    spec = find_spec(as_stated(spec, file), asked.size)
    return Backbone(name, spec, preprocessing_for(spec, file), file, asked.weights)


def _from_run(folder: Path, asked: NetworkOptions) -> Backbone:
    config = read_config(folder)
    name, spec = (config.name, config.spec) if asked.model == "auto" else _named(asked)
    spec = find_spec(as_stated(spec, folder / WEIGHTS_FILE), asked.size or config.spec.size)
    preprocessing = replace(config.preprocessing, size=spec.size)
    return Backbone(name, spec, preprocessing, folder / WEIGHTS_FILE, str(folder), config)


def _from_ladder(asked: NetworkOptions, limit: Limit) -> Backbone:
    """The best rung within the limit. If its weights cannot be had, that is an error, not a reason to take another."""
    rungs, passed_over = list(LADDER), []
    if asked.size:  # the best rung of each network, at that size
        best = {rung.model: rung for rung in reversed(LADDER)}.values()
        scaled = (replace(r, side=max(asked.size), seconds=r.seconds * math.prod(asked.size) / r.side**2) for r in best)
        rungs = list(scaled)[::-1]
    while len(rungs) > 1 and (reason := limit(rungs[0])):
        passed_over.append({"model": str(rungs.pop(0)), "reason": reason})
    if passed_over:
        say(f"Passing over {passed_over[-1]['model']}, which is more accurate: {passed_over[-1]['reason']}.")
    say(f"Taking {rungs[0]}.")
    backbone = _pretrained(rungs[0].model, find_spec(rungs[0].model, asked.size or rungs[0].side), "auto")
    whole = replace(backbone.preprocessing, fit="squash", crop_fraction=1.0)
    return replace(backbone, preprocessing=whole, passed_over=passed_over)
