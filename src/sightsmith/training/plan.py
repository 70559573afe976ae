"""Every choice of a run, as a pure function of the config, the backbone, a summary of the data and the hardware."""

import math
from dataclasses import dataclass, replace

from sightsmith.classifier.card import Card
from sightsmith.data.preprocessing import Fit, Preprocessing
from sightsmith.data.tasks import Task
from sightsmith.errors import require, some
from sightsmith.schema import Size
from sightsmith.training.backbone import Backbone
from sightsmith.training.config import Config
from sightsmith.training.recipes import Recipe, find_recipe, usual_recipe, with_changes

# Without --epochs or --time: about this many pictures are shown, within these numbers of epochs.
_SCRATCH_LENGTH = (300_000, 6, 60)
_FINETUNE_LENGTH = (5_000, 3, 10)
_TAUGHT_LENGTH = (40_000, 3, 30)  # of a pretrained student, which a teacher keeps from overfitting
_LONGEST = 1.6  # times the input's proportions, beyond which pictures are not cropped unasked


@dataclass(frozen=True)
class DataSummary:
    classes: list[str]
    task: Task
    pictures: int  # to train on
    typical_size: Size
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class Hardware:
    device: str
    processes: int
    precision: str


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
            total = min(total, max(1, pictures // recipe.min_steps_per_epoch // one_pass) * one_pass)
        total = max(processes, min(total, pictures))
        passes = math.ceil(total / one_pass)
        batch_size = max(1, total // (passes * processes))
        passes = min(passes, total // (batch_size * processes))
        return cls(batch_size, passes, processes, pictures // (batch_size * passes * processes), recipe.repeats)


@dataclass(frozen=True)
class Cut:
    """Where the network is divided, so that its last stages can train on stored outputs of the frozen ones."""

    stage: str  # the first stage that trains
    views: int  # stored for each picture
    share: float  # of a forward pass that the trained stages take
    then_all: bool  # whether the whole network trains afterwards
    layer_decay: float = 1.0  # of the learning rate from stage to stage, unless the recipe's is stronger


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: Config
    model: Card
    weights: str | None  # where the starting weights came from
    base_weights: dict[str, str | None] | None = None  # `Backbone.base`
    from_run: bool  # whether they are a run's, which may have learnt these pictures
    passed_over: list[dict[str, str]]  # by --model auto, with the reasons
    tune: str  # "head", "staged" or "all"
    recipe: Recipe | None  # these two are None where only the head is fitted
    batching: Batching | None
    device: str
    precision: str
    fingerprints: dict[str, str]  # of each split
    # These are filled in as the run goes.
    head_strength: float | None = None  # the L2 penalty that cross-validation chose
    cut: Cut | None = None
    refit: bool = False  # whether time is kept back to train on the validation pictures at the end
    finished: bool = False

    @property
    def phases(self) -> list[str]:
        """Names from `phases.PHASES`."""
        last = self.tune == "staged"
        everything = self.tune == "all" or bool(self.cut and self.cut.then_all)
        return ["head"] * bool(self.model.taps) + ["last"] * last + ["all"] * everything

    def without_mirroring(self) -> "Plan":
        """For pictures whose class changes in a mirror. `--flip` overrules that finding."""
        if self.recipe is None or self.config.flip:
            return self
        return replace(self, recipe=replace(self.recipe, augmentation=replace(self.recipe.augmentation, flip=False)))

    @property
    def exact(self) -> bool:
        """A run of set epochs repeats bit for bit, so nothing in its model may depend on a timing or a cache."""
        return self.recipe is not None and self.config.time is None


def make_plan(config: Config, backbone: Backbone, data: DataSummary, hardware: Hardware) -> Plan:
    tune = choose_tune(config, backbone, hardware.processes)
    recipe, preprocessing = choose_recipe(config, backbone, tune, data.task, data.typical_size)
    batching = None
    if recipe:
        batching = Batching.of(recipe, data.pictures, hardware.processes)
        if recipe.steps:
            recipe = replace(recipe, epochs=math.ceil(recipe.steps / batching.steps_per_epoch))
        elif recipe.epochs is None and config.time is None:
            pretrained = _TAUGHT_LENGTH if config.teacher else _FINETUNE_LENGTH
            shown, fewest, most = pretrained if backbone.file else _SCRATCH_LENGTH
            recipe = replace(recipe, epochs=min(most, max(fewest, round(shown / data.pictures))))
    spec = recipe.network(backbone.spec) if recipe else backbone.spec.for_training(None, auxiliary_heads=False)
    return Plan(
        config=config,
        model=Card(backbone.name, spec, data.classes, preprocessing, task=data.task),
        weights=backbone.origin,
        base_weights=backbone.base,
        from_run=backbone.run is not None,
        passed_over=backbone.passed_over,
        tune=tune,
        recipe=recipe,
        batching=batching,
        device=hardware.device,
        precision=hardware.precision,
        fingerprints=data.fingerprints,
    )


def choose_tune(config: Config, backbone: Backbone, processes: int) -> str:
    flags = config.flags_asking_for_epochs()
    if config.tune == "head":
        require(backbone.file, "--tune head needs pretrained weights; give --weights, or leave --tune out.")
        require(not flags, f"--tune head runs no training loop, so {some(flags)} would do nothing; use --tune all.")
        return "head"
    if config.tune == "all" or backbone.file is None or backbone.run is not None or flags:
        return "all"
    if config.time is None:
        return "head"
    return "staged" if processes == 1 else "all"  # stored activations are kept by one process


def choose_recipe(
    config: Config, backbone: Backbone, tune: str, task: Task, typical_size: Size
) -> tuple[Recipe | None, Preprocessing]:
    """The recipe and the preprocessing, which must agree on whether pictures are cropped."""
    recipe, preprocessing = None, backbone.preprocessing
    if tune != "head":
        default = usual_recipe(backbone.spec, pretrained=backbone.file is not None)
        named = backbone.name if backbone.spec.takes_stochastic_depth else None
        changes = {**config.recipe_changes(), **task.recipe_changes}
        recipe = with_changes(find_recipe(config.recipe or default, default, named), changes, "train")
    fit = config.fit or _usual_fit(backbone, recipe, typical_size)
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
    return own if backbone.run and (recipe is None or recipe.centre_crop) else None
