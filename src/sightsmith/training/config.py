"""The options of `train`.

`TrainConfig` has them all. Those that only `train` has are declared here, and the rest come from the classes that it
shares with other commands. `support/options.py` explains the form of a declaration.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from sightsmith.datasets.class_list import CLASSES_METAVAR, ClassList, class_file_of, parse_classes
from sightsmith.datasets.opening import OpenedData, SeveralSources
from sightsmith.datasets.options import DataOptions, SplitOptions, TaskOptions
from sightsmith.datasets.reader import DEFAULT_CACHE_MB, DecodeOptions
from sightsmith.features.backbone_candidates import MIN_PRETRAINED_SIDE
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import TINY_SIDE, Fit
from sightsmith.model.calibration import REFUSED_SHARE, Calibration
from sightsmith.model.options import (
    CATCH_HELP,
    EXPECT_HELP,
    MAX_ERROR_HELP,
    REFUSE_CHECK,
    ClassShares,
    EngineOptions,
    parse_max_error,
    parse_shares,
)
from sightsmith.networks.options import NetworkOptions
from sightsmith.support import schema
from sightsmith.support.argument_types import SpecOrRecipe
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import COMMON, MAY_CHANGE_ON_RESUME, Option, Options, above, as_path, at_least, between
from sightsmith.support.quantities import parse_duration, parse_share

Loss = Callable[[Any, Any], Any]  # takes the logits and the targets as tensors, and returns a scalar tensor
Callback = Callable[[dict[str, Any]], object]  # takes an epoch's row of the history, and returns True to stop the run

# These are marks for the options below.
SETS_RECIPE_FIELD = "the option sets the recipe's field of the same name"
IMPLIES_FINE_TUNING = "the option means nothing to a head on a frozen network, so giving it trains the whole network"
USED_ONLY_IN_EPOCHS = "the option only observes epochs or makes them cheaper, so it never changes what is trained"


def _parse_recipe(recipe: PathLike | dict[str, Any] | SpecOrRecipe) -> str | dict[str, Any]:
    """Return the `recipe` option in a form that can be stored: a name or a path as text, and a `Recipe` as a dict."""
    if isinstance(recipe, SpecOrRecipe):
        return schema.to_plain_values(recipe)
    return recipe if isinstance(recipe, dict) else os.fspath(recipe)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """The options that say what is trained, how, and for how long."""

    title = "Training"
    time: Annotated[
        float | None,
        Option("Finish the whole run within this time, such as 90s or 10m.", "TIME", above(0), parse_duration),
        COMMON,
    ] = None
    tune: Annotated[
        Literal["auto", "head", "all"],
        Option(
            "Fit only a head on the frozen network, or train all of the network. "
            "With auto, the starting weights, the time and the other options decide."
        ),
    ] = "auto"
    recipe: Annotated[
        str | dict[str, Any] | None,
        Option("Take the settings of training from the recipe of this name, or from a TOML file.", parse=_parse_recipe),
        IMPLIES_FINE_TUNING,
    ] = None
    teacher: Annotated[
        str | None,
        Option(
            "Learn from this run's model as well as from the labels (distillation). "
            "With auto, the teacher is the default model.",
            "RUN|auto",
            parse=as_path,
        ),
        IMPLIES_FINE_TUNING,
    ] = None
    unlabelled: Annotated[
        str | None, Option("Also train on the pictures in this folder, which the teacher labels.", "DIR", parse=as_path)
    ] = None
    epochs: Annotated[
        int | None, Option("Train for this many passes over the data."), SETS_RECIPE_FIELD, IMPLIES_FINE_TUNING
    ] = None
    batch_size: Annotated[
        int | None,
        Option("Put this many pictures through the network at a time, in each process.", check=at_least(1)),
        SETS_RECIPE_FIELD,
    ] = None
    total_batch: Annotated[
        int | None,
        Option("Update the weights once for this many pictures, by adding up gradients over batches and processes."),
        SETS_RECIPE_FIELD,
        IMPLIES_FINE_TUNING,
    ] = None
    lr: Annotated[float | None, Option("Use this peak learning rate."), SETS_RECIPE_FIELD, IMPLIES_FINE_TUNING] = None
    patience: Annotated[
        int | None,
        Option("Stop after this many epochs without a better validation score."),
        SETS_RECIPE_FIELD,
        IMPLIES_FINE_TUNING,
    ] = None
    flip: Annotated[
        bool | None,
        Option("Also train on mirrored pictures. Turn this off where mirroring changes the class, as with text."),
        IMPLIES_FINE_TUNING,
    ] = None
    fit: Annotated[
        Fit | None, Option("Crop, squash or pad each picture to give it the proportions of the network's input.")
    ] = None
    balance: Annotated[
        bool, Option("Give every class the same weight, however few pictures it has."), SETS_RECIPE_FIELD
    ] = False
    # A function cannot be stored with the run, so this only records whether `train` was given a `loss`.
    custom_loss: Annotated[bool, IMPLIES_FINE_TUNING] = False

    def recipe_changes(self) -> dict[str, Any]:
        """Return the recipe's fields that these options set, with their new values."""
        changes = {name: getattr(self, name) for name in self.changed_with_mark(SETS_RECIPE_FIELD)}
        if self.epochs:  # A length in steps would otherwise overrule the epochs.
            changes["steps"] = None
        if self.flip is not None:
            changes["augmentation"] = {"flip": self.flip}
        return changes

    def fine_tuning_flags(self) -> list[str]:
        """Return the flags among those given that make sense only if the whole network is trained."""
        names = self.changed_with_mark(IMPLIES_FINE_TUNING)
        if self.flip is False:  # A head is never fitted on mirrored pictures, so --no-flip suits it too.
            names.remove("flip")
        return [flag_of(name) for name in names]

    @property
    def tiny_side(self) -> int:
        """The longest side of pictures that `--model auto` learns from scratch, rather than with a pretrained network.

        Enlarging tiny pictures for a pretrained network pays if that stays frozen. But if it is trained, every epoch
        becomes many times slower.
        """
        if self.tune == "head":
            return 0
        if self.tune == "all" or self.fine_tuning_flags():
            return TINY_SIDE
        return MIN_PRETRAINED_SIDE - 1


@dataclass(frozen=True, kw_only=True)
class WordsOptions(Options):
    """The options by which a model learns from the names of its classes."""

    title = "Starting from words"
    classes: Annotated[
        ClassList,
        Option(
            "Make a model from these names alone, with no labels (zero-shot). A file has a name on each line, and may "
            "have a description after it. With --words, the labels are used too.",
            CLASSES_METAVAR,
            parse=parse_classes,
        ),
    ] = ()
    words: Annotated[
        bool,
        Option("Learn from the classes' names as well as from the labels. It downloads 1.4 GB, and is slower."),
    ] = False

    # The file that the classes were read from, if any, for the commands that a run suggests. It is no option.
    classes_file: str = field(default="", compare=False, repr=False)

    @classmethod
    def parse(cls, arguments: Mapping[str, Any], source: str = "train") -> Self:
        options = super().parse(arguments, source)
        file = class_file_of(arguments.get("classes"))
        return replace(options, classes_file=str(file.absolute())) if file else options

    @property
    def has_no_labels(self) -> bool:
        """Whether the model is made from the names alone."""
        return bool(self.classes) and not self.words


@dataclass(frozen=True, kw_only=True)
class CalibrationOptions(Options):
    """The targets that the trained model is calibrated to keep."""

    title = "Calibration"
    max_error: Annotated[
        float | None, Option(MAX_ERROR_HELP, "SHARE", parse=parse_max_error), COMMON, MAY_CHANGE_ON_RESUME
    ] = None
    refuse: Annotated[
        float,
        Option(
            "Call unfamiliar pictures unknown, with a limit that also refuses this share of ordinary ones.",
            "SHARE",
            REFUSE_CHECK,
            parse_share,
        ),
    ] = REFUSED_SHARE
    catch: Annotated[ClassShares, Option(CATCH_HELP, "[CLASS=]SHARE", parse=parse_shares), MAY_CHANGE_ON_RESUME] = ()
    expect: Annotated[ClassShares, Option(EXPECT_HELP, "CLASS=SHARE", parse=parse_shares), MAY_CHANGE_ON_RESUME] = ()

    @property
    def targets(self) -> Calibration:
        """The targets, as a calibration that has no limits yet."""
        max_error = self.max_error or None  # `--max-error none` is parsed as 0.
        return Calibration(max_error=max_error, refuse=self.refuse, catch=self.catch, expect=self.expect)

    def with_targets(self, targets: Calibration) -> Self:
        """Return these options with other targets."""
        return replace(
            self, max_error=targets.max_error, refuse=targets.refuse, catch=targets.catch, expect=targets.expect
        )


@dataclass(frozen=True, kw_only=True)
class ProcessOptions(EngineOptions):
    """The options that say how training uses the hardware."""

    devices: Annotated[
        int,
        Option("Train in this many processes, one for each GPU.", check=between(1, 64)),
        MAY_CHANGE_ON_RESUME,
        USED_ONLY_IN_EPOCHS,
    ] = 1
    shard: Annotated[
        bool, Option("Save memory by dividing the weights among the processes (FSDP2)."), USED_ONLY_IN_EPOCHS
    ] = False
    compile: Annotated[
        bool, Option("Compile the network for training, with torch.compile."), MAY_CHANGE_ON_RESUME, USED_ONLY_IN_EPOCHS
    ] = False
    checkpoint_activations: Annotated[
        bool,
        Option("Save memory by computing the activations again in the backward pass."),
        MAY_CHANGE_ON_RESUME,
        USED_ONLY_IN_EPOCHS,
    ] = False
    cache_mb: Annotated[
        int,
        Option("Keep up to this many megabytes of decoded pictures in memory.", check=at_least(0)),
        MAY_CHANGE_ON_RESUME,
    ] = DEFAULT_CACHE_MB


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """The options that concern the run's folder."""

    title = "The run"
    resume: Annotated[bool, Option("Continue the run in --out."), COMMON, MAY_CHANGE_ON_RESUME] = False
    overwrite: Annotated[
        bool, Option("Replace the run in --out, once the new one is finished."), COMMON, MAY_CHANGE_ON_RESUME
    ] = False
    checkpoint_every: Annotated[
        float,
        Option(
            "Save a checkpoint this often within an epoch. Give seconds, or a time such as 5m.",
            "TIME",
            parse=parse_duration,
        ),
        MAY_CHANGE_ON_RESUME,
    ] = 300
    tensorboard: Annotated[
        bool, Option("Log each epoch for TensorBoard, in RUN/tensorboard."), MAY_CHANGE_ON_RESUME, USED_ONLY_IN_EPOCHS
    ] = False


@dataclass(frozen=True, kw_only=True)
class TrainConfig(
    RunOptions,
    ProcessOptions,
    DecodeOptions,
    DataOptions,
    SplitOptions,
    CalibrationOptions,
    TaskOptions,
    WordsOptions,
    TrainingOptions,
    FramingOptions,
    NetworkOptions,
):
    """All the options of `train`, as a run stores them. Code that needs only some of them takes one of the bases."""

    val: Annotated[str | None, MAY_CHANGE_ON_RESUME] = None  # the `val` argument of `train`, if that is a path

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.resume and self.overwrite), "--resume continues a run and --overwrite replaces it; give one.")
        require(not (self.balance and self.custom_loss), "`balance` cannot weigh your `loss`; weigh the classes in it.")
        require(self.teacher or self.unlabelled is None, "--unlabelled needs a --teacher to label the pictures.")
        self._check_task()
        if self.tile:
            self.check_tiling()
        if self.words or self.classes:
            self._check_words()
        if self.has_no_labels:
            self._check_without_labels()
        if self.teacher is not None:
            self._check_teacher()

    @property
    def budget_seconds(self) -> float | None:
        """The seconds that one model may take, or None. The final model and any folds share `--time` evenly."""
        if self.time is None:
            return None
        model_count = 1 + (self.folds or 0)
        return self.time / model_count

    def _check_task(self) -> None:
        """Refuse the options that make no sense for the task."""
        options = [name for name in self.task.unsupported_options if getattr(self, name, None)]
        if self.custom_loss:
            options.append("loss")
        self.task.check_options(options)

        self.task.training.check_fine_tuning_flags(self._network_training_flags())

    @property
    def tiny_side(self) -> int:
        """No tile counts as tiny, since tiles need a pretrained network."""
        return 0 if self.tile else super().tiny_side

    def check_tiling(self) -> None:
        """Refuse the options that do not go with tiles."""
        flags = self._network_training_flags()
        require(not flags, f"A network cannot be trained on tiles, but only a head; leave out {short_list(flags)}.")
        require(self.fit in (None, "squash"), f"Each tile is seen whole; leave out --fit {self.fit}.")

    def flags_against_tiles(self) -> list[str]:
        """Return the given flags that `check_tiling` would refuse."""
        fit_flags = [] if self.fit in (None, "squash") else [f"--fit {self.fit}"]
        return self._network_training_flags() + fit_flags

    def flags_against_words(self) -> list[str]:
        """Return the given flags that would change the networks, which have to stay those that words go with."""
        flags = [flag_of(name) for name in ("model", "size", "tile") if name in self.non_default_values()]
        return self._network_training_flags() + flags

    def _check_words(self) -> None:
        """Refuse the options that do not go with `--words` or `--classes`."""
        flags = self.flags_against_words()
        if self.has_no_labels and self.weights not in ("auto", "none"):
            flags.append("--weights")
        flag = "--words" if self.words else "--classes"
        require(not flags, f"{flag} uses its own frozen networks, on whole pictures; leave out {short_list(flags)}.")

    def _check_without_labels(self) -> None:
        """Refuse the options that need labels."""
        given = self.non_default_values()
        if targets := [flag_of(name) for name in CalibrationOptions.declarations() if name in given]:
            raise SightsmithError(
                f"Without labels, nothing can show that a target is kept; leave out {short_list(targets)}, label some "
                "pictures with `sightsmith review`, and then set it with `sightsmith calibrate --data`."
            )
        flags = [flag_of(name) for name in ("val", "folds", "balance", "multi_label") if name in given]
        require(not flags, f"--classes reads no labels; leave out {short_list(flags)}, or add --words to use labels.")

    def _network_training_flags(self) -> list[str]:
        """Return all the given flags by which the network itself would be trained."""
        flags = self.fine_tuning_flags()
        if self.tune == "all":
            flags.append("--tune all")
        if self.weights == "none":
            flags.append("--weights none")
        return flags

    def _check_teacher(self) -> None:
        """Refuse the options that do not go with `--teacher`."""
        require(not self.custom_loss, "`teacher` brings its own loss; leave out `loss`.")
        require(
            self.teacher == "auto" or not self.folds,
            "--folds needs a new teacher for each fold; give --teacher auto.",
        )
        require(
            self.model != "auto" or self.weights != "auto",
            "--teacher needs a student; name one with --model, such as coatnet-mini.",
        )


@dataclass(frozen=True)
class TrainInputs:
    """The arguments of `train` that cannot be stored with a run."""

    data: OpenedData | SeveralSources
    val: OpenedData | None = None
    loss: Loss | None = None
    callbacks: Sequence[Callback] = ()


def flag_of(name: str) -> str:
    """Return how a message names one of the options. That is by its flag, except for `loss`, which has none."""
    return "`loss`" if name == "custom_loss" else TrainConfig.declarations()[name].flag
