"""What a user can ask of `train`."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import torch

from sightsmith import schema
from sightsmith.classifier.calibration import REFUSED_SHARE, check_refuse
from sightsmith.classifier.loading import run_folder
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.preprocessing import Fit
from sightsmith.data.reader import CACHE_MB, Reading
from sightsmith.data.tables import Columns
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, require
from sightsmith.networks.catalogue import spec_to_values
from sightsmith.networks.network import Spec
from sightsmith.training.recipe import Recipe

# These may differ between the sittings of one run.
_SITTING = {
    *("val", "resume", "overwrite", "device", "devices", "engine", "workers", "cache_mb", "strict"),
    *("compile", "checkpoint_activations", "checkpoint_every", "tensorboard"),
}
_RECIPE_FIELDS = ("epochs", "batch_size", "total_batch", "lr", "patience")
_LOOP_ONLY = {
    *("recipe", "epochs", "total_batch", "lr", "patience", "flip"),
    *("devices", "shard", "compile", "checkpoint_activations", "tensorboard"),
}


@dataclass(frozen=True, kw_only=True)
class Options(Columns):
    """Each field is a keyword of `sightsmith.train` and a flag of `sightsmith train`."""

    val: str | None = None
    model: str | dict[str, Any] = "auto"
    weights: str = "auto"
    recipe: str | dict[str, Any] | None = None
    tune: Literal["auto", "head", "all"] = "auto"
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
    seed: int = 0
    split_seed: int | None = None  # None is `seed`
    share: float = 1.0
    test: bool = True
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    shard: bool = False
    max_pixels: int = MAX_PIXELS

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
        require(self.time is None or self.time > 0, "--time must be above 0.")

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Options":
        """From Python values, into ones that can be saved and sent to other processes. None is not given."""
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
        return schema.parse(cls, values, "train")

    @property
    def reading(self) -> Reading:
        return Reading(max_pixels=self.max_pixels, strict=self.strict, workers=self.workers, cache_mb=self.cache_mb)

    @property
    def weights_run(self) -> Path | None:
        """The run that `weights` names. Its two keywords mean themselves, whatever folders there are."""
        return None if self.weights in ("auto", "none") else run_folder(self.weights)

    @property
    def columns(self) -> Columns:
        return Columns(**{field.name: getattr(self, field.name) for field in fields(Columns)})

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

    def loop_flags(self) -> list[str]:
        """The flags given that mean something only to the training loop."""
        # --batch-size also limits the feature pass, and a head alone never flips, as --no-flip asks.
        return [flag(name) for name, value in self.given().items() if name in _LOOP_ONLY and value is not False]

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        values = schema.plain(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}

    def continuing(self, first: dict[str, Any], named: Collection[str]) -> "Options":
        """For --resume: what is left out is taken from the first sitting, and what is `named` must agree."""
        now = {name: value for name, value in schema.plain(self).items() if name in named}
        for name, value in now.items():
            if name not in _SITTING and value != first.get(name, getattr(Options, name)):
                was = f"{flag(name)} {first[name]}" if name in first else f"no {flag(name)}"
                raise SightsmithError(
                    f"This run began with {was}, so it cannot resume with {flag(name)} {value}; "
                    "leave that out, or start a new run from this one with --weights."
                )
        kept = {name: value for name, value in first.items() if name not in ("overwrite", "device", "workers")}
        return schema.parse(Options, {**kept, **now}, "train")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def seconds(duration: object) -> float:
    """90, "90s", "10m", "1.5h" or "1h30m"."""
    text = str(duration).lower().replace(" ", "")
    number = r"(\d+(?:\.\d+)?)"
    match = re.fullmatch(rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?|{number}", text)
    if not (text and match):
        raise SightsmithError(f"'{duration}' is not a duration; write it as 90s, 10m or 1h30m.")
    return sum(float(value or 0) * unit for value, unit in zip(match.groups(), (3600, 60, 1, 1), strict=True))
