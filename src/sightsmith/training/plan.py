"""The choices of a run: the plan, which is made before any training, and the tuning, which follows the head."""

import math
from dataclasses import dataclass, replace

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

# Without --epochs or --time: about this many pictures are shown, within these numbers of epochs.
_SCRATCH_LENGTH = (300_000, 6, 60)
_FINETUNE_LENGTH = (5_000, 3, 10)
_TAUGHT_LENGTH = (40_000, 3, 30)  # of a pretrained student, which a teacher keeps from overfitting
_LONGEST = 1.6  # times the input's proportions, beyond which pictures are not cropped unasked


@dataclass(frozen=True)
class Batching:
    """How an epoch divides into steps. The few pictures left over differ from epoch to epoch."""

    batch_size: int
    passes: int
    processes: int
    steps_per_epoch: int
    repeats: int = 1

    @property
    def total_batch(self) -> int:
        return self.batch_size * self.passes * self.processes

    def steps_of(self, recipe: Recipe) -> int | None:
        """None if only a time budget ends the run."""
        return recipe.steps or (recipe.epochs and recipe.epochs * self.steps_per_epoch)

    @classmethod
    def of(cls, recipe: Recipe, pictures: int, processes: int) -> "Batching":
        require(
            pictures >= processes,
            f"{pictures} training pictures cannot feed {processes} processes; use fewer.",
        )
        pictures = pictures // processes * processes * recipe.repeats
        one_pass = recipe.batch_size * processes
        total = recipe.total_batch or one_pass
        if recipe.min_steps_per_epoch:
            least = min(one_pass, (recipe.min_batch or recipe.batch_size) * processes)
            total = min(total, max(1, pictures // recipe.min_steps_per_epoch // least) * least)
        total = max(processes, min(total, pictures))
        passes = math.ceil(total / one_pass)
        batch_size = max(1, total // (passes * processes))
        passes = min(passes, total // (batch_size * processes))
        return cls(batch_size, passes, processes, pictures // (batch_size * passes * processes), recipe.repeats)


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: ModelConfig
    weights: str | None  # where the starting weights came from
    base_weights: dict[str, str | None] | None  # `Backbone.base`
    from_run: bool  # whether they are a run's, which may have learnt these pictures
    passed_over: list[dict[str, str]]  # by --model auto, with the reasons
    tune: str  # "head", "all", or "auto" for all if the head leaves the time
    recipe: Recipe | None  # these two are None where only the head is fitted
    batching: Batching | None
    device: str
    precision: str
    seed: int
    seconds: float | None  # the budget
    fingerprints: dict[str, str]  # of each split

    @property
    def exact(self) -> bool:
        """A run of set epochs repeats bit for bit, so nothing in its model may depend on a timing or a cache."""
        return self.recipe is not None and self.seconds is None

    def compute(self, options: EngineOptions, device: torch.device) -> Compute:
        """For passes whose results end up in the model."""
        return Compute(
            device, "eager" if self.exact and options.engine == "auto" else options.engine, options.precision
        )


@dataclass(frozen=True)
class Tuning:
    """What is decided once the head is fitted."""

    recipe: Recipe | None  # None if the head is the model
    head_blend: dict[str, float] | None = None  # each view's share, as cross-validation chose it
    head_losses: list[float | None] | None = None  # that an epoch must beat too, where nobody asked for fine-tuning
    near_copies: int = 0  # as in `FittedHead`


def fitted_recipe(
    recipe: Recipe | None, data: TrainingData, backbone: Backbone, group: ProcessGroup, config: TrainConfig
) -> Recipe | None:
    """With its length for these pictures, and without mirroring if that changes their class."""
    if recipe is None:
        return None
    if recipe.steps:
        steps_per_epoch = Batching.of(recipe, len(data.taught), group.size).steps_per_epoch
        recipe = replace(recipe, epochs=math.ceil(recipe.steps / steps_per_epoch))
    elif recipe.epochs is None and config.time is None:
        pretrained = _TAUGHT_LENGTH if config.teacher else _FINETUNE_LENGTH
        shown, fewest, most = pretrained if backbone.file else _SCRATCH_LENGTH
        recipe = replace(recipe, epochs=min(most, max(fewest, round(shown / len(data.taught)))))
    # Small pictures save a GPU no time, are compiled for anew, and validate so badly that patience would run out.
    saves_time = group.device.type == "cpu" and not (recipe.epochs or recipe.patience or config.compile)
    recipe = replace(recipe, grow=recipe.grow and saves_time)
    return recipe.without_mirroring() if data.mirroring_matters and not config.flip else recipe


def make_plan(
    model_config: ModelConfig,
    backbone: Backbone,
    tune: str,
    recipe: Recipe | None,
    data: TrainingData,
    group: ProcessGroup,
    config: TrainConfig,
) -> Plan:
    return Plan(
        model=model_config,
        weights=backbone.origin,
        base_weights=backbone.base_weights,
        from_run=backbone.run_config is not None,
        passed_over=backbone.passed_over,
        tune=tune,
        recipe=recipe,
        batching=Batching.of(recipe, len(data.taught), group.size) if recipe else None,
        device=group.device.type,
        precision=choose_precision(config.precision, group.device),
        seed=config.seed,
        seconds=config.budget,
        fingerprints=data.fingerprints,
    )


def choose_tune(config: TrainingOptions, backbone: Backbone, processes: int) -> str:
    flags = config.asking_for_epochs
    if config.tune == "head":
        require(backbone.file, "--tune head needs pretrained weights; give --weights, or leave --tune out.")
        require(
            not flags, f"--tune head runs no training loop, so {short_list(flags)} would do nothing; use --tune all."
        )
        return "head"
    if config.tune == "all" or backbone.file is None or backbone.run_config is not None or flags:
        return "all"
    if config.time is None:
        return "head"
    return "auto" if processes == 1 else "all"


def choose_recipe(
    config: TrainingOptions, backbone: Backbone, tune: str, task: Task, typical_size: Size
) -> tuple[Recipe | None, Preprocessing]:
    """The recipe and the preprocessing, which must agree on whether pictures are cropped."""
    recipe, preprocessing = None, backbone.preprocessing
    if tune != "head":
        default = default_recipe_name(backbone.spec, pretrained=backbone.file is not None)
        named = backbone.name if backbone.spec.takes_stochastic_depth else None
        recipe = with_changes(find_recipe(config.recipe or default, default, named), config.recipe_changes(), "train")
        recipe = with_changes(recipe, dict(task.training.recipe_changes), "train")
    fit = config.fit or task.training.picture_fit or _usual_fit(backbone, recipe, typical_size)
    if fit in ("squash", "pad"):
        uncropped = recipe and replace(recipe, augmentation=replace(recipe.augmentation, crop="none"))
        return uncropped, replace(preprocessing, fit=fit, crop_fraction=1.0)
    if fit is None and recipe and not recipe.centre_crop:
        return recipe, replace(preprocessing, fit="squash", crop_fraction=1.0)
    return recipe, replace(preprocessing, fit=fit or preprocessing.fit)


def _usual_fit(backbone: Backbone, recipe: Recipe | None, typical_size: Size) -> Fit | None:
    own, (height, width) = backbone.preprocessing.fit, backbone.spec.size
    stretch = typical_size[0] * width / (typical_size[1] * height)
    if own == "crop":
        return None if 1 / _LONGEST <= stretch <= _LONGEST else "squash"
    return own if backbone.run_config and (recipe is None or recipe.centre_crop) else None
