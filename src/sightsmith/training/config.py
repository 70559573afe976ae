"""What a user can ask of `train`."""

import os
import re
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

from sightsmith import schema
from sightsmith.classifier.card import REFUSED_SHARE, check_max_error, check_refuse
from sightsmith.classifier.card_format import run_folder
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Opened
from sightsmith.data.options import DataOptions
from sightsmith.data.preprocessing import Fit
from sightsmith.data.reader import CACHE_MB, DecodeOptions
from sightsmith.data.training_data import SplitOptions
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, require
from sightsmith.formats import agrees
from sightsmith.networks.formats import spec_to_values
from sightsmith.networks.network import Spec
from sightsmith.training.recipes import Recipe

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Callback = Callable[[dict[str, Any]], object]

# These may change when a run is resumed.
_CHANGEABLE = {
    *("val", "resume", "overwrite", "device", "devices", "engine", "workers", "cache_mb", "strict"),
    *("compile", "checkpoint_activations", "checkpoint_every", "tensorboard", "max_error"),
}
_RECIPE_FIELDS = ("epochs", "batch_size", "total_batch", "lr", "patience")
# These ask for epochs of training. --batch-size also limits the feature pass, and --no-flip is true of a head alone.
_ASK_FOR_EPOCHS = ("recipe", "epochs", "total_batch", "lr", "patience", "flip", "custom_loss", "teacher")
# These only observe epochs or speed them up, so they never change what is trained.
_SERVE_EPOCHS = ("devices", "shard", "compile", "checkpoint_activations", "tensorboard")


@dataclass(frozen=True, kw_only=True)
class Config(DataOptions):
    """Each field is a keyword of `sightsmith.train` and a flag of `sightsmith train`."""

    val: str | None = None
    model: str | dict[str, Any] = "auto"
    weights: str = "auto"
    recipe: str | dict[str, Any] | None = None
    tune: Literal["auto", "head", "all"] = "auto"
    teacher: str | None = None
    unlabelled: str | None = None
    size: schema.Size | None = None
    epochs: int | None = None
    time: float | None = None
    batch_size: int | None = None
    total_batch: int | None = None
    lr: float | None = None
    patience: int | None = None
    flip: bool | None = None
    fit: Fit | None = None
    balance: bool = False
    folds: int | None = None
    fold: int | None = None  # set for the runs that `folds` makes: the one to validate on
    refuse: float = REFUSED_SHARE
    max_error: float | None = None
    seed: int = 0
    split_seed: int | None = None  # None is `seed`
    share: float = 1.0
    test: bool = True
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    shard: bool = False
    max_pixels: int = MAX_PIXELS
    custom_loss: bool = False  # whether `loss=` was given; the function itself cannot be stored

    resume: bool = False
    overwrite: bool = False
    strict: bool = False
    device: str | None = None
    engine: str = "auto"
    devices: int = 1
    workers: int | None = None
    cache_mb: int = CACHE_MB
    compile: bool = False
    checkpoint_activations: bool = False
    checkpoint_every: float = 300.0
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require(
            not (self.resume and self.overwrite),
            "--resume continues a run and --overwrite replaces it; give one.",
        )
        require(self.batch_size is None or self.batch_size >= 1, "--batch-size must be at least 1.")
        require(1 <= self.devices <= 64, "--devices must be from 1 to 64.")
        require(0 <= self.seed < 2**63, "--seed must be from 0 to 2^63 − 1.")
        require(self.folds is None or 2 <= self.folds <= 100, "--folds must be from 2 to 100.")
        require(self.fold is None or 0 <= self.fold < (self.folds or 0), "'fold' counts from 0 within `folds`.")
        require(0 < self.share <= 1, "--share must be above 0, up to 1.")
        check_refuse(self.refuse)
        check_max_error(self.max_error)
        require(not (self.balance and self.custom_loss), "`balance` cannot weigh your `loss`; weigh the classes in it.")
        require(self.time is None or self.time > 0, "--time must be above 0.")
        require(self.teacher or self.unlabelled is None, "--unlabelled needs a --teacher to label the pictures.")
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

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Config":
        """From the arguments of `train`. None means that an argument was left out."""
        values = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items()}
        if "weights" in values and values["weights"] is None:  # as in create_model
            values["weights"] = "none"
        values = {name: value for name, value in values.items() if value is not None}
        if isinstance(values.get("model"), Spec):
            values["model"] = spec_to_values(values["model"])
        if isinstance(values.get("recipe"), Recipe):
            values["recipe"] = schema.plain(values["recipe"])
        for name, convert in {
            "size": schema.parse_size,
            "time": seconds,
            "checkpoint_every": seconds,
        }.items():
            if name in values:
                values[name] = convert(values[name])
        for name in values.keys() & {"max_error", "refuse", "share"}:
            values[name] = schema.parse_share(values[name], flag(name))
        return schema.parse(cls, values, "train")

    @property
    def decoding(self) -> DecodeOptions:
        return DecodeOptions(
            max_pixels=self.max_pixels, strict=self.strict, workers=self.workers, cache_mb=self.cache_mb
        )

    @property
    def weights_run(self) -> Path | None:
        """The run that `weights` names. `auto` and `none` never name a folder."""
        return None if self.weights in ("auto", "none") else run_folder(self.weights)

    @property
    def splitting(self) -> SplitOptions:
        seed = self.seed if self.split_seed is None else self.split_seed
        flip = self.flip is not False
        return SplitOptions(
            listed=self.teacher is not None,
            seed=seed,
            folds=self.folds,
            fold=self.fold,
            share=self.share,
            test=self.test,
            flip=flip,
        )

    @property
    def budget(self) -> float | None:
        """In seconds. The folds and the delivered model share the time evenly."""
        return self.time and self.time / (1 + (self.folds or 0))

    def compute(self, device: torch.device) -> Compute:
        return Compute(device, self.engine, self.precision)

    def recipe_changes(self) -> dict[str, Any]:
        changes = {name: getattr(self, name) for name in _RECIPE_FIELDS if getattr(self, name) is not None}
        changes |= {"steps": None} if self.epochs else {}
        changes |= {"balance": True} if self.balance else {}
        return changes if self.flip is None else {**changes, "augmentation": {"flip": self.flip}}

    def flags_asking_for_epochs(self) -> list[str]:
        return [flag(name) for name in _ASK_FOR_EPOCHS if getattr(self, name) not in (None, False)]

    def flags_serving_epochs(self) -> list[str]:
        return [flag(name) for name in _SERVE_EPOCHS if getattr(self, name) != getattr(Config, name)]

    def resuming(self, first: "Config", named: Collection[str]) -> "Config":
        """For --resume: what is left out is taken from the run's `first` config, and what is `named` must agree."""
        require(self.custom_loss or not first.custom_loss, "This run began with a `loss`; pass it again to resume it.")
        for name in set(named) - _CHANGEABLE:
            was, now = getattr(first, name), getattr(self, name)
            began = f"no {flag(name)}" if was == getattr(Config, name) else f"{flag(name)} {reprlib.repr(was)}"
            require(
                agrees(was, now),
                f"This run began with {began}, so it cannot resume with {flag(name)} {reprlib.repr(now)}; "
                "leave that out, or start a new run from this one with --weights.",
            )
        changed = _CHANGEABLE.intersection(named) | {"overwrite", "device", "workers"}
        return replace(first, **{name: getattr(self, name) for name in changed})


@dataclass(frozen=True)
class Inputs:
    """The arguments of `train` that cannot be stored with a run."""

    data: Opened
    val: Opened | None = None
    loss: Loss | None = None
    callbacks: Sequence[Callback] = ()


def flag(name: str) -> str:
    return "`loss`" if name == "custom_loss" else "--" + name.replace("_", "-")


def seconds(duration: object) -> float:
    """90, "90s", "10m", "1.5h" or "1h30m"."""
    text = str(duration).lower().replace(" ", "")
    number = r"(\d+(?:\.\d+)?)"
    match = re.fullmatch(rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?|{number}", text)
    if not (text and match):
        raise SightsmithError(f"'{duration}' is not a duration; write it as 90s, 10m or 1h30m.")
    return sum(float(value or 0) * unit for value, unit in zip(match.groups(), (3600, 60, 1, 1), strict=True))
