"""Choosing the network that a run starts from, with its weights and its preprocessing.

The first of these that applies decides:

1. `--weights` names an earlier run, on disk or on the hub: take that run's weights and, by default, its network.
2. `--model` names a network: take it, with the weights of `--weights`, or its public ones, or none.
3. `--weights` names a checkpoint: take the network that it was made for.
4. `--weights` is none, or the pictures are tiny: train a small Inception from scratch.
5. Otherwise, take the most accurate pretrained backbone that there is time for.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sightsmith.datasets.framing import WHOLE_PICTURES, typical_view_size
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.backbone_candidates import BACKBONE_CANDIDATES, BackboneCandidate, BackboneLimit
from sightsmith.images.bit_depth import Levels, levels_note
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import TINY_SIDE, Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.pretrained import checkpoint_preprocessing
from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_from_table
from sightsmith.networks.module_spec import ModuleSpec
from sightsmith.networks.network import Head, Network, Spec, Trunk
from sightsmith.networks.options import NetworkOptions
from sightsmith.networks.weights.loading import load_weights
from sightsmith.networks.weights.provenance import apply_checkpoint_config, model_name_from_config
from sightsmith.networks.weights.public import (
    locate_weights,
    public_checkpoint_name,
    public_pretrained_config,
    public_repository,
)
from sightsmith.networks.weights.recognition import recognise_network
from sightsmith.runs.folder import RunDir, find_run_folder
from sightsmith.runs.stored_model import read_config
from sightsmith.support.console import say
from sightsmith.support.formatting import size_text
from sightsmith.support.hub import HUB_PREFIX, WEIGHTS_FILE, revision_of
from sightsmith.support.quantities import Size
from sightsmith.support.schema import with_changes

_SCRATCH_MODEL = "inception-quick"  # the network that `--model auto` trains from scratch
_SMALL_MODELS = _SCRATCH_MODEL, "inception-mini", "coatnet-mini"  # Their input size follows the pictures' size.
_SMALL_MODEL_MIN_SIDE = 32  # Those networks' input is at least this large for tiny pictures.
_SMALL_MODEL_PHOTO_SIDE = 64  # For all larger pictures, their input has this size.
_MAX_UNSTRIDED_SIDE = 48  # On a larger input, the first layer of the network from scratch has a stride of 2.
_IMAGENET_CROP_FRACTION = 0.875

# A width of 1 is right for this many multiply-adds, which take two cores 13 minutes at their rate in matrix products.
_WORK_AT_WIDTH_ONE = 7e13
_MIN_WIDTH, _MAX_WIDTH = 0.75, 3.0


@dataclass(frozen=True)
class Backbone:
    """The network that a run starts from, and where its weights are."""

    name: str
    spec: Spec
    preprocessing: Preprocessing
    file: Path | None = None  # the file of the weights; None for training from scratch
    origin: str | None = None  # the weights, as a user would name them in --weights
    run_config: ModelConfig | None = None  # the config of the earlier run that the weights come from, if they do
    passed_over: list[dict[str, str]] = field(default_factory=list)  # better candidates, and why each was not taken
    licence: str | None = None  # that of the weights, if timm has no record of it
    parts: "tuple[Backbone, Backbone] | None" = None  # the two halves of a `PairSpec`, each with its own file

    def load_into(self, network: Network, spec: Spec) -> bool:
        """Load the weights into a network that was built from `spec`. Return whether its whole head was loaded."""
        if self.parts is None:
            assert self.file
            return load_weights(network, spec, self.file)
        for part, trunk in zip(self.parts, network.trunk.children(), strict=True):
            assert isinstance(trunk, Trunk)
            part.load_into(Network(trunk, Head(trunk.transfer_taps[-1:], 1, 1)), part.spec)
        return False

    @property
    def is_tuned(self) -> bool:
        """Whether an earlier run may have trained the network itself. Runs that only fitted heads have not."""
        if not (self.run_config and self.file):
            return False
        run = RunDir(self.file.parent)
        plan = run.read_plan()
        began_tuned = plan.get("from_tuned_network", plan.get("from_run", True))
        return began_tuned or run.read_metrics().get("weights") != "head"

    @property
    def base_weights(self) -> dict[str, Any] | None:
        """The pretrained weights that the model descends from: their repository, revision and licence, if known.

        For two networks side by side, the first one's are under "partner".
        """
        if self.file is None:
            return None
        if self.parts:
            first, second = (part.base_weights or {} for part in self.parts)
            return second | {"partner": first}
        if self.run_config:
            earlier_plan = RunDir(self.file.parent).read_plan()
            if earlier_plan:
                return earlier_plan["base_weights"]

        repository = None
        if self.origin and self.origin.startswith(HUB_PREFIX):
            repository = self.origin.removeprefix(HUB_PREFIX).partition("@")[0]
        # The licence on record is that of the network's public weights, and says nothing about any others.
        record = public_pretrained_config(self.spec)
        licence = record.get("license") if repository and repository == record.get("hf_hub_id") else None
        return {"repository": repository, "revision": revision_of(self.file), "licence": self.licence or licence}


def choose_backbone(
    options: NetworkOptions,
    pictures: Pictures,
    max_pixels: int,
    limit: BackboneLimit,
    tiny_side: int = 0,
    work: Callable[[], float] | None = None,
    framing: FramingOptions = WHOLE_PICTURES,
) -> Backbone:
    """Choose the backbone for these pictures. A model that the user names is never swapped for another.

    `limit`, `tiny_side` and `work` serve `--model auto`. `limit` rules out the pretrained candidates that take too
    long. Pictures with no side above `tiny_side` are learnt from scratch. `work` returns how many multiply-adds the
    time budget allows, which sets the width of a network from scratch.
    """
    typical_size = typical_view_size(pictures, framing, max_pixels)
    backbone = _from_options(options, typical_size)
    if backbone is None:
        is_tiny = max(typical_size) <= tiny_side
        if options.weights == "none" or is_tiny:
            backbone = _default_from_scratch(options, typical_size, is_tiny, work)
        else:
            backbone = _best_candidate(options, limit)
    return fitted_to_pictures(backbone, pictures, max_pixels, framing)


def fitted_to_pictures(backbone: Backbone, pictures: Pictures, max_pixels: int, framing: FramingOptions) -> Backbone:
    """Return a backbone whose preprocessing has the region and the tile, and the levels that these pictures need."""
    levels = _choose_levels(pictures.levels(max_pixels), backbone.preprocessing.levels)
    if levels:
        say(levels_note(levels))
    preprocessing = framing.applied_to(replace(backbone.preprocessing, levels=levels))
    return replace(backbone, preprocessing=preprocessing)


def width_for_work(work: float) -> float:
    """Return the width factor of a network from scratch, for a budget of this many multiply-adds.

    More work is divided evenly between a costlier network and more steps. So the network's cost follows the square
    root of the work and, since that cost is the square of the width, the width follows the fourth root.
    """
    width = (max(work, 0) / _WORK_AT_WIDTH_ONE) ** 0.25
    width = round(4 * width) / 4  # In steps of a quarter, every layer's number of channels is a multiple of 8.
    return min(_MAX_WIDTH, max(_MIN_WIDTH, width))


def small_input_size(typical_size: Size) -> Size:
    """Return the input size of one of our small networks, for pictures that are typically of this size."""
    if max(typical_size) > TINY_SIDE:
        return _SMALL_MODEL_PHOTO_SIDE, _SMALL_MODEL_PHOTO_SIDE
    height, width = typical_size
    return max(_SMALL_MODEL_MIN_SIDE, height), max(_SMALL_MODEL_MIN_SIDE, width)


def _from_options(options: NetworkOptions, typical_size: Size) -> Backbone | None:
    """Return the backbone that `--model` or `--weights` names, or None if they leave the network open."""
    if options.weights not in ("auto", "none"):
        return _from_named_weights(options)
    if options.model == "auto":
        return None

    name, spec = _resolve_model(options)
    if options.weights == "none":
        return _from_scratch(name, spec, options, typical_size)
    if public_checkpoint_name(spec) is None:
        say(f"{name} has no public weights, so it starts from scratch.")
        return _from_scratch(name, spec, options, typical_size)
    return _from_public_weights(name, spec)


def _resolve_model(options: NetworkOptions) -> tuple[str, Spec]:
    """Return the name and the spec of the network that `--model` gives, at any `--size`."""
    if isinstance(options.model, dict):
        spec = spec_from_table(options.model, "model")
        return spec.family, find_spec(spec, options.size)

    name = options.model.strip().lower()
    if name not in CATALOGUE:
        name = Path(options.model).name
    return name, find_spec(options.model, options.size)


def _from_named_weights(options: NetworkOptions) -> Backbone:
    """Return the backbone for `--weights` that name an earlier run or a checkpoint, on disk or on the hub."""
    if folder := find_run_folder(options.weights):
        return _from_run(folder, options)

    file = locate_weights(options.weights, find_spec(_SCRATCH_MODEL))  # The spec would matter only for "auto".
    downloaded_run = find_run_folder(file) if options.weights.startswith(HUB_PREFIX) else None
    if downloaded_run:
        return replace(_from_run(downloaded_run, options), origin=options.weights)

    if options.model == "auto":
        name = model_name_from_config(file) or recognise_network(file)
        say(f"Taking {name}, which {options.weights} was made for.")
        spec = find_spec(name)
    else:
        name, spec = _resolve_model(options)
    spec = find_spec(apply_checkpoint_config(spec, file), options.size)
    return Backbone(name, spec, checkpoint_preprocessing(spec, file), file, options.weights)


def _from_run(folder: Path, options: NetworkOptions) -> Backbone:
    """Return a backbone with an earlier run's weights and preprocessing. `--model` and `--size` still apply."""
    config = read_config(folder)
    file = folder / WEIGHTS_FILE
    name, spec = (config.name, config.spec) if options.model == "auto" else _resolve_model(options)
    spec = find_spec(apply_checkpoint_config(spec, file), options.size or config.spec.size)
    preprocessing = replace(config.preprocessing, size=spec.size)
    return Backbone(name, spec, preprocessing, file, str(folder), config)


def _from_public_weights(name: str, spec: Spec) -> Backbone:
    """Return the network with its public weights, which are downloaded if need be."""
    file = locate_weights("auto", spec)
    return Backbone(name, spec, checkpoint_preprocessing(spec, None), file, HUB_PREFIX + public_repository(spec))


def _from_scratch(name: str, spec: Spec, options: NetworkOptions, typical_size: Size) -> Backbone:
    """Return the network without weights. A small one is first adapted to the pictures' size."""
    if options.size is None and name in _SMALL_MODELS:
        spec = find_spec(spec, small_input_size(typical_size))
    if name == _SCRATCH_MODEL:  # The stride is the Inception paper's way to keep the cost as the input grows (§9).
        first_stride = 2 if min(spec.size) > _MAX_UNSTRIDED_SIDE else 1
        spec = with_changes(spec, {"first_stride": first_stride}, name)

    # Tiny pictures have no margin to spare for a centre crop.
    crop_fraction = 1.0 if max(spec.size) <= TINY_SIDE else _IMAGENET_CROP_FRACTION
    preprocessing = Preprocessing(size=spec.size, crop_fraction=crop_fraction)
    if isinstance(spec, ModuleSpec):
        preprocessing = replace(preprocessing, mean=spec.mean, std=spec.std)
    return Backbone(name, spec, preprocessing)


def _default_from_scratch(
    options: NetworkOptions, typical_size: Size, is_tiny: bool, work: Callable[[], float] | None
) -> Backbone:
    """Return the network that `--model auto` trains from scratch. Under a time budget, that sets its width."""
    backbone = _from_scratch(_SCRATCH_MODEL, find_spec(_SCRATCH_MODEL, options.size), options, typical_size)
    if is_tiny and options.weights != "none":
        say(f"The pictures are too small for a pretrained network ({size_text(typical_size)}).")
    if work is None:
        return backbone
    return replace(backbone, spec=backbone.spec.with_width(width_for_work(work())))


def _best_candidate(options: NetworkOptions, limit: BackboneLimit) -> Backbone:
    """Return the most accurate pretrained candidate that the limit allows, or the cheapest if it allows none.

    If that candidate's weights cannot be fetched, that is an error, and not a reason to take another.
    """
    candidates = _candidates_at_size(options.size) if options.size else BACKBONE_CANDIDATES
    passed_over = []
    for candidate in candidates[:-1]:
        reason = limit(candidate)
        if reason is None:
            break
        passed_over.append({"model": str(candidate), "reason": reason})
    choice = candidates[len(passed_over)]

    backbone = _from_public_weights(choice.model, find_spec(choice.model, options.size or choice.side))
    uncropped = replace(backbone.preprocessing, fit="squash", crop_fraction=1.0)
    return replace(backbone, preprocessing=uncropped, passed_over=passed_over)


def _candidates_at_size(size: Size) -> tuple[BackboneCandidate, ...]:
    """Return one candidate of each network, for the user's `--size`."""
    candidates: dict[str, BackboneCandidate] = {}
    for candidate in BACKBONE_CANDIDATES:
        if candidate.model not in candidates:
            candidates[candidate.model] = candidate.at_size(size)
    return tuple(candidates.values())


def _choose_levels(picture_levels: Levels | None, run_levels: Levels | None) -> Levels | None:
    """Return the range of values that pictures of high bit depth are scaled from, or None for 8-bit pictures.

    That is the pictures' range, unless the weights come from a run whose range suits these pictures too.
    """
    if not (picture_levels and run_levels):
        return picture_levels
    picture_low, picture_high = picture_levels
    run_low, run_high = run_levels
    overlap = min(picture_high, run_high) - max(picture_low, run_low)
    covers_the_pictures = overlap >= 0.8 * (picture_high - picture_low)
    keeps_their_contrast = overlap >= 0.25 * (run_high - run_low)
    return run_levels if covers_the_pictures and keeps_their_contrast else picture_levels
