"""The choices that a run makes, and the rules by which it makes them.

The `Plan` is made before any training: the model, what of it is trained, the recipe and the batches. The `Tuning` is
decided later, since a head on the frozen network may show that fine-tuning is not worth the time.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import Backbone
from sightsmith.images.preprocessing import Fit, Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.model.engines.runner import Compute
from sightsmith.model.options import EngineOptions
from sightsmith.support.errors import require, short_list
from sightsmith.support.quantities import Size
from sightsmith.tasks.task import Task
from sightsmith.training.config import TrainConfig, TrainingOptions
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.recipes import Recipe, default_recipe_name, find_recipe, with_changes


class _DefaultLength(NamedTuple):
    """The length of a run for which neither the user nor the recipe sets one."""

    pictures_shown: int  # The network sees about this many pictures in all, within the bounds below.
    min_epochs: int
    max_epochs: int


_SCRATCH_LENGTH = _DefaultLength(300_000, 6, 60)
_FINETUNE_LENGTH = _DefaultLength(5_000, 3, 10)
_STUDENT_LENGTH = _DefaultLength(40_000, 3, 30)  # A teacher keeps a pretrained student from overfitting for longer.

# Pictures whose aspect ratio differs from the input's by more than this factor are squashed rather than cropped.
_MAX_CROPPED_ASPECT = 1.6


@dataclass(frozen=True)
class Batching:
    """How an epoch is divided into steps. The few pictures that are left over differ from epoch to epoch."""

    batch_size: int  # the pictures in one forward and backward pass of one process
    passes: int  # the passes that each process makes for one step, adding up their gradients
    processes: int
    steps_per_epoch: int
    repeats: int = 1  # how often an epoch shows each picture

    @property
    def total_batch(self) -> int:
        """The number of pictures in one step, over all its passes and processes."""
        return self.batch_size * self.passes * self.processes

    def total_steps(self, recipe: Recipe) -> int | None:
        """Return the number of steps in a run of this recipe, or None if only a time budget ends the run."""
        if recipe.steps:
            return recipe.steps
        return recipe.epochs * self.steps_per_epoch if recipe.epochs else None

    @classmethod
    def of(cls, recipe: Recipe, pictures: int, processes: int) -> "Batching":
        """Return the batching that comes close to the recipe's, for this many training pictures and processes."""
        require(
            pictures >= processes,
            f"{pictures} training pictures cannot feed {processes} processes; use fewer.",
        )
        pictures_per_process = pictures // processes
        pictures_per_epoch = pictures_per_process * processes * recipe.repeats
        total_batch = _choose_total_batch(recipe, pictures_per_epoch, processes)

        # A step takes as few passes as the recipe's batch size allows, and its pictures are spread evenly over them.
        passes = math.ceil(total_batch / (recipe.batch_size * processes))
        batch_size = max(1, total_batch // (passes * processes))
        passes = min(passes, total_batch // (batch_size * processes))  # A batch that was raised to 1 needs fewer.

        steps_per_epoch = pictures_per_epoch // (batch_size * passes * processes)
        return cls(batch_size, passes, processes, steps_per_epoch, recipe.repeats)


def _choose_total_batch(recipe: Recipe, pictures_per_epoch: int, processes: int) -> int:
    """Return the number of pictures in a step: the recipe's, or fewer if an epoch would have too few steps."""
    total_batch = recipe.total_batch or recipe.batch_size * processes
    if recipe.min_steps_per_epoch:
        # The batch is lowered only to a multiple of the smallest that the recipe allows.
        smallest_batch = min(recipe.batch_size, recipe.min_batch or recipe.batch_size) * processes
        multiples = max(1, pictures_per_epoch // recipe.min_steps_per_epoch // smallest_batch)
        total_batch = min(total_batch, multiples * smallest_batch)
    return max(processes, min(total_batch, pictures_per_epoch))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run decides before it trains anything."""

    model: ModelConfig
    weights: str | None  # where the starting weights came from; None for training from scratch
    base_weights: dict[str, Any] | None  # the repository, revision and licence of the first pretrained weights
    from_run: bool  # whether the starting weights are an earlier run's, which may have seen these pictures
    from_tuned_network: bool  # whether an earlier run has trained that network, rather than only a head on it
    passed_over: list[dict[str, str]]  # the better backbones that `--model auto` did not take, with the reasons
    tune: str  # what is trained: "head", "all", or "auto", which trains all if enough time is left after the head
    recipe: Recipe | None  # None if only a head is fitted
    batching: Batching | None  # None if only a head is fitted
    device: str
    precision: str
    seed: int
    seconds: float | None  # the time budget, if there is one
    fingerprints: dict[str, str]  # one for each split, by which a resumed run notices that its pictures have changed

    @property
    def must_be_reproducible(self) -> bool:
        """Whether the run has to repeat bit for bit, as one with epochs and no time budget does.

        Nothing in its model may then depend on a timing or on a cache.
        """
        return self.recipe is not None and self.seconds is None

    def compute(self, options: EngineOptions, device: torch.device) -> Compute:
        """Return the device, engine and precision for forward passes whose results end up in the model."""
        engine = options.engine
        if engine == "auto" and self.must_be_reproducible:  # "auto" would choose an engine by timing.
            engine = "eager"
        return Compute(device, engine, options.precision)


@dataclass(frozen=True)
class Tuning:
    """Whether and how the whole network is trained. This is decided once any head has been fitted."""

    recipe: Recipe | None  # None if the head on the frozen network is the final model
    head_blend: dict[str, float] | None = None  # the share that each view of the features has in the head
    # The head's loss on each validation picture, which an epoch must beat. It is set only under `--tune auto`.
    head_losses: list[float | None] | None = None
    near_copies: int = 0  # the number of validation pictures whose features are nearly those of a training picture
    # The short digests of the training pictures that belong with those, and that fine-tuning therefore leaves out.
    held_back: tuple[str, ...] = ()


def make_plan(
    model_config: ModelConfig,
    backbone: Backbone,
    tune: str,
    recipe: Recipe | None,
    data: TrainingData,
    group: ProcessGroup,
    config: TrainConfig,
) -> Plan:
    """Gather the choices that have been made into a plan, and add the batching and the precision."""
    return Plan(
        model=model_config,
        weights=backbone.origin,
        base_weights=backbone.base_weights,
        from_run=backbone.run_config is not None,
        from_tuned_network=backbone.is_tuned,
        passed_over=backbone.passed_over,
        tune=tune,
        recipe=recipe,
        batching=Batching.of(recipe, len(data.epoch_pictures), group.size) if recipe else None,
        device=group.device.type,
        precision=choose_precision(config.precision, group.device),
        seed=config.seed,
        seconds=config.budget_seconds,
        fingerprints=data.fingerprints,
    )


def choose_tune(config: TrainConfig, backbone: Backbone, processes: int) -> str:
    """Return what is to be trained: "head", "all", or "auto" if that depends on the time that the head leaves."""
    if backbone.preprocessing.tile:  # The tile may be that of the run which --weights names.
        config.check_tiling()
        require(backbone.file, f"--tile needs pretrained weights, and {backbone.name} has none; give --weights.")
        return "head"

    flags = config.fine_tuning_flags()
    if config.tune == "head":
        require(backbone.file, "--tune head needs pretrained weights; give --weights, or leave --tune out.")
        require(
            not flags, f"--tune head runs no training loop, so {short_list(flags)} would do nothing; use --tune all."
        )
        return "head"

    is_from_scratch = backbone.file is None
    is_from_run = backbone.run_config is not None
    if config.tune == "all" or flags or is_from_scratch or is_from_run:
        return "all"
    if config.time is None:
        return "head"
    return "auto" if processes == 1 else "all"  # One process fits a head, so the others are there to fine-tune.


def choose_recipe(
    config: TrainingOptions, backbone: Backbone, tune: str, task: Task, typical_size: Size
) -> tuple[Recipe | None, Preprocessing]:
    """Return the recipe, or None for a head alone, and the preprocessing.

    They are chosen together, because they must agree on whether pictures are cropped.
    """
    recipe = None if tune == "head" else _requested_recipe(config, backbone, task)
    preprocessing = backbone.preprocessing
    fit = config.fit or task.training.picture_fit or _default_fit(backbone, recipe, typical_size)

    if fit in ("squash", "pad"):  # The network will see whole pictures, so training does not crop them either.
        if recipe:
            recipe = replace(recipe, augmentation=replace(recipe.augmentation, crop="none"))
        return recipe, replace(preprocessing, fit=fit, crop_fraction=1.0)
    if fit is None and recipe and not recipe.centre_crop:
        return recipe, replace(preprocessing, fit="squash", crop_fraction=1.0)
    return recipe, replace(preprocessing, fit=fit or preprocessing.fit)


def _requested_recipe(config: TrainingOptions, backbone: Backbone, task: Task) -> Recipe:
    """Return the user's recipe or the network's default one, as changed by the other options and then by the task."""
    default_name = default_recipe_name(backbone.spec, pretrained=backbone.file is not None)
    model_name = backbone.name if backbone.spec.takes_stochastic_depth else None
    recipe = find_recipe(config.recipe or default_name, default_name, model_name)
    recipe = with_changes(recipe, config.recipe_changes(), "train")
    return with_changes(recipe, dict(task.training.recipe_changes), "train")


def _default_fit(backbone: Backbone, recipe: Recipe | None, typical_size: Size) -> Fit | None:
    """Return the `--fit` that the pictures or an earlier run call for, or None if neither calls for one."""
    backbone_fit = backbone.preprocessing.fit
    if backbone.preprocessing.region and not backbone.run_config:  # The user has said exactly what is to be seen.
        return "squash"
    if backbone_fit == "crop":  # A crop would lose too much of a long picture.
        picture_height, picture_width = typical_size
        input_height, input_width = backbone.spec.size
        relative_aspect = picture_height * input_width / (picture_width * input_height)
        is_long = not 1 / _MAX_CROPPED_ASPECT <= relative_aspect <= _MAX_CROPPED_ASPECT
        return "squash" if is_long else None

    # An earlier run that squashed or padded its pictures passes that on, unless the recipe asks for squashing itself.
    if backbone.run_config and (recipe is None or recipe.centre_crop):
        return backbone_fit
    return None


def adapt_recipe(
    recipe: Recipe | None, data: TrainingData, backbone: Backbone, group: ProcessGroup, config: TrainConfig
) -> Recipe | None:
    """Return the recipe with its number of epochs, and without any resizing or mirroring that does not suit the run."""
    if recipe is None:
        return None

    picture_count = len(data.epoch_pictures)
    if recipe.steps:
        steps_per_epoch = Batching.of(recipe, picture_count, group.size).steps_per_epoch
        recipe = replace(recipe, epochs=math.ceil(recipe.steps / steps_per_epoch))
    elif recipe.epochs is None and config.time is None:
        recipe = replace(recipe, epochs=_default_epochs(picture_count, backbone, has_teacher=bool(config.teacher)))

    # Progressive resizing is only for a run whose length the time budget sets. Small pictures also save a GPU no time,
    # need compiling again at each size, and validate so badly that any patience would run out.
    if recipe.epochs or group.device.type != "cpu" or config.compile or recipe.patience:
        recipe = replace(recipe, grow=False)
    if data.mirroring_matters and not config.flip:  # The user's own --flip overrules what the pictures suggest.
        recipe = recipe.without_mirroring()
    return recipe


def _default_epochs(picture_count: int, backbone: Backbone, has_teacher: bool) -> int:
    """Return the number of epochs for a run whose length nothing else sets."""
    if backbone.file is None:
        length = _SCRATCH_LENGTH
    elif has_teacher:
        length = _STUDENT_LENGTH
    else:
        length = _FINETUNE_LENGTH
    epochs = round(length.pictures_shown / picture_count)
    return min(length.max_epochs, max(length.min_epochs, epochs))
