"""What a user can ask of `train`. Each option is declared here, or in the class that it shares with other commands."""

import os
import reprlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from sightsmith.datasets.finding import Opened
from sightsmith.datasets.options import DataOptions, TaskOptions
from sightsmith.datasets.reader import DEFAULT_CACHE_MB, DecodeOptions
from sightsmith.datasets.training_data import SplitOptions
from sightsmith.features.backbone_candidates import MIN_PRETRAINED_SIDE
from sightsmith.images.preprocessing import TINY_SIDE, Fit
from sightsmith.model.calibration import REFUSED_SHARE, Calibration
from sightsmith.model.options import (
    CATCH,
    EXPECT,
    MAX_ERROR,
    REFUSABLE,
    EngineOptions,
    Shares,
    parse_max_error,
    parse_shares,
)
from sightsmith.networks.options import NetworkOptions
from sightsmith.support import schema
from sightsmith.support.argument_types import SpecOrRecipe
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import COMMON, MAY_CHANGE_ON_RESUME, Option, Options, above, as_path, at_least, between
from sightsmith.support.quantities import parse_duration, parse_share
from sightsmith.support.schema import matches_stored

Loss = Callable[[Any, Any], Any]
Callback = Callable[[dict[str, Any]], object]

IN_RECIPE = "it sets the recipe's field of the same name"
ASKS_FOR_EPOCHS = "it would mean nothing to a head alone, so it makes a pretrained network train"
SERVES_EPOCHS = "it only observes epochs or speeds them up, so it never changes what is trained"


def _recipe(recipe: PathLike | dict[str, Any] | SpecOrRecipe) -> str | dict[str, Any]:
    if isinstance(recipe, SpecOrRecipe):
        return schema.to_plain_values(recipe)
    return recipe if isinstance(recipe, dict) else os.fspath(recipe)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    title = "Training"
    time: Annotated[
        float | None, Option("A budget for it all, such as 90s or 10m.", "TIME", above(0), parse_duration), COMMON
    ] = None
    tune: Annotated[Literal["auto", "head", "all"], Option("Fit only a head, or fine-tune the network too.")] = "auto"
    recipe: Annotated[
        str | dict[str, Any] | None, Option("A recipe's name, or FILE.toml.", parse=_recipe), ASKS_FOR_EPOCHS
    ] = None
    teacher: Annotated[
        str | None, Option("A run, or auto, for the model to learn from.", "RUN|auto", parse=as_path), ASKS_FOR_EPOCHS
    ] = None
    unlabelled: Annotated[str | None, Option("More pictures, for the teacher to label.", "DIR", parse=as_path)] = None
    epochs: Annotated[int | None, Option("Passes over the data."), IN_RECIPE, ASKS_FOR_EPOCHS] = None
    batch_size: Annotated[int | None, Option("Pictures in one process's pass.", check=at_least(1)), IN_RECIPE] = None
    total_batch: Annotated[int | None, Option("Pictures in one step, over passes."), IN_RECIPE, ASKS_FOR_EPOCHS] = None
    lr: Annotated[float | None, Option("The peak learning rate."), IN_RECIPE, ASKS_FOR_EPOCHS] = None
    patience: Annotated[int | None, Option("Stop after so many epochs of no gain."), IN_RECIPE, ASKS_FOR_EPOCHS] = None
    flip: Annotated[bool | None, Option("Mirror training pictures. Turn it off for text."), ASKS_FOR_EPOCHS] = None
    fit: Annotated[Fit | None, Option("How pictures reach the input's proportions.")] = None
    balance: Annotated[bool, Option("Weigh every class alike, however few its pictures."), IN_RECIPE] = False
    custom_loss: Annotated[bool, ASKS_FOR_EPOCHS] = False  # whether `loss=` was given; a function cannot be stored

    def recipe_changes(self) -> dict[str, Any]:
        changes = {name: getattr(self, name) for name in self.changed_with_mark(IN_RECIPE)}
        changes |= {"steps": None} if self.epochs else {}
        return changes if self.flip is None else {**changes, "augmentation": {"flip": self.flip}}

    @property
    def asking_for_epochs(self) -> list[str]:
        """The flags that do. --no-flip is true of a head alone."""
        return [flag(name) for name in self.changed_with_mark(ASKS_FOR_EPOCHS) if getattr(self, name) is not False]

    @property
    def tiny_side(self) -> int:
        """Enlarging tiny pictures pays for a frozen network, but would make every epoch many times slower."""
        if self.tune == "head":
            return 0
        return TINY_SIDE if self.tune == "all" or self.asking_for_epochs else MIN_PRETRAINED_SIDE - 1


@dataclass(frozen=True, kw_only=True)
class CalibrationOptions(Options):
    title = "Calibration"
    max_error: Annotated[
        float | None, Option(MAX_ERROR, "SHARE", parse=parse_max_error), COMMON, MAY_CHANGE_ON_RESUME
    ] = None
    refuse: Annotated[
        float, Option("The share of ordinary pictures to call unknown.", "SHARE", REFUSABLE, parse_share)
    ] = REFUSED_SHARE
    catch: Annotated[Shares, Option(CATCH, "[CLASS=]SHARE", parse=parse_shares), MAY_CHANGE_ON_RESUME] = ()
    expect: Annotated[Shares, Option(EXPECT, "CLASS=SHARE", parse=parse_shares), MAY_CHANGE_ON_RESUME] = ()

    @property
    def asked(self) -> Calibration:
        return Calibration(max_error=self.max_error or None, refuse=self.refuse, catch=self.catch, expect=self.expect)

    def asking(self, asked: Calibration) -> Self:
        """Return these options with the targets of `asked`."""
        return replace(self, max_error=asked.max_error, refuse=asked.refuse, catch=asked.catch, expect=asked.expect)


@dataclass(frozen=True, kw_only=True)
class ProcessOptions(EngineOptions):
    devices: Annotated[
        int, Option("Processes, one for each GPU.", check=between(1, 64)), MAY_CHANGE_ON_RESUME, SERVES_EPOCHS
    ] = 1
    shard: Annotated[bool, Option("Divide the weights among the processes (FSDP2)."), SERVES_EPOCHS] = False
    compile: Annotated[bool, Option("Use torch.compile."), MAY_CHANGE_ON_RESUME, SERVES_EPOCHS] = False
    checkpoint_activations: Annotated[
        bool, Option("Recompute activations to save memory."), MAY_CHANGE_ON_RESUME, SERVES_EPOCHS
    ] = False
    cache_mb: Annotated[int, Option("Memory for decoded pictures.", check=at_least(0)), MAY_CHANGE_ON_RESUME] = (
        DEFAULT_CACHE_MB
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    title = "The run"
    resume: Annotated[bool, Option("Continue the run in --out."), COMMON, MAY_CHANGE_ON_RESUME] = False
    overwrite: Annotated[
        bool, Option("Replace the run in --out, once the new one is finished."), COMMON, MAY_CHANGE_ON_RESUME
    ] = False
    checkpoint_every: Annotated[
        float,
        Option("The time between checkpoints in an epoch, in seconds or as 5m.", "TIME", parse=parse_duration),
        MAY_CHANGE_ON_RESUME,
    ] = 300
    tensorboard: Annotated[bool, Option("Log each epoch to RUN/tensorboard."), MAY_CHANGE_ON_RESUME, SERVES_EPOCHS] = (
        False
    )


@dataclass(frozen=True, kw_only=True)
class TrainConfig(
    RunOptions,
    ProcessOptions,
    DecodeOptions,
    DataOptions,
    SplitOptions,
    CalibrationOptions,
    TaskOptions,
    TrainingOptions,
    NetworkOptions,
):
    """All of them. A step takes only the base that it uses."""

    val: Annotated[str | None, MAY_CHANGE_ON_RESUME] = None  # the argument, if that is a path

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.resume and self.overwrite), "--resume continues a run and --overwrite replaces it; give one.")
        require(not (self.balance and self.custom_loss), "`balance` cannot weigh your `loss`; weigh the classes in it.")
        require(self.teacher or self.unlabelled is None, "--unlabelled needs a --teacher to label the pictures.")
        self._check_task()
        if self.teacher is not None:
            require(not self.custom_loss, "`teacher` brings its own loss; leave out `loss`.")
            require(
                self.teacher == "auto" or not self.folds,
                "--folds needs a new teacher for each fold; give --teacher auto.",
            )
            require(
                self.model != "auto" or self.weights != "auto",
                "--teacher needs a student; name one with --model, such as coatnet-mini.",
            )

    def _check_task(self) -> None:
        """Refuse the options that make no sense for the task."""
        options = [name for name in self.task.unsupported_options if getattr(self, name, None)]
        if self.custom_loss:
            options.append("loss")
        self.task.check_options(options)

        fine_tuning_flags = self.asking_for_epochs
        if self.tune == "all":
            fine_tuning_flags.append("--tune all")
        if self.weights == "none":
            fine_tuning_flags.append("--weights none")
        self.task.training.check_fine_tuning_flags(fine_tuning_flags)

    @property
    def budget(self) -> float | None:
        """In seconds. The folds and the delivered model share the time evenly."""
        return self.time and self.time / (1 + (self.folds or 0))

    def resuming(self, first: "TrainConfig", named: Collection[str]) -> "TrainConfig":
        """For --resume: what is left out is taken from the run's `first` config, and what is `named` must agree."""
        require(self.custom_loss or not first.custom_loss, "This run began with a `loss`; pass it again to resume it.")
        free = {name for name in named if MAY_CHANGE_ON_RESUME in self.declarations()[name].marks}
        for name in set(named) - free:
            was, now = getattr(first, name), getattr(self, name)
            began = f"no {flag(name)}" if was == getattr(TrainConfig, name) else f"{flag(name)} {reprlib.repr(was)}"
            require(
                matches_stored(was, now),
                f"This run began with {began}, so it cannot resume with {flag(name)} {reprlib.repr(now)}; "
                "leave that out, or start a new run from this one with --weights.",
            )
        return replace(first, **{name: getattr(self, name) for name in free | {"overwrite", "device", "workers"}})


@dataclass(frozen=True)
class Inputs:
    """The arguments of `train` that cannot be stored with a run."""

    data: Opened
    val: Opened | None = None
    loss: Loss | None = None
    callbacks: Sequence[Callback] = ()


def flag(name: str) -> str:
    return "`loss`" if name == "custom_loss" else TrainConfig.declarations()[name].flag
