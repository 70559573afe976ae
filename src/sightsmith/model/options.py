"""The options that several commands share for a model: its targets, how it is opened, and where it runs.

A target is a promise that the user asks of a model, with `--max-error`, `--catch` or `--expect`. `train` and
`calibrate` declare those flags with different defaults, from the help texts and parsers here.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from sightsmith.datasets.sources.names import nfc
from sightsmith.images.crops import CROP_COUNTS
from sightsmith.support.errors import require
from sightsmith.support.options import MAY_CHANGE_ON_RESUME, Check, Option, Options, as_path
from sightsmith.support.quantities import parse_share

if TYPE_CHECKING:
    from sightsmith.model.engines.runner import Compute

# Targets

# Pairs of a class's or a pool's name and a share, sorted by name. An empty name stands for each class.
ClassShares = tuple[tuple[str, float], ...]

MAX_ERROR_HELP = "Mark answers for review, so that the errors among the rest stay under this, with 95% confidence."
CATCH_HELP = (
    "At least this share of the class gets its label or goes to a person, with 95% confidence. 'A,B=95%' pools "
    "classes, and 'not A=95%' all the others. It can be repeated."
)
EXPECT_HELP = "Say how common a class is in use, if that differs from its share in training. It can be repeated."

TARGET_CHECK = Check(lambda share: 0 < share < 1, "is a share between 0 and 1, such as 0.05 or 5%")
REFUSE_CHECK = Check(lambda share: 0 <= share < 1, "is a share from 0 to below 1, such as 0.05 for 5%")


def parse_shares(argument: str | float | Sequence[Any] | Mapping[str, Any]) -> ClassShares:
    """Return the shares by class that `--catch` or `--expect` was given.

    The argument is "defective=95%", or a bare 0.95 for each class, or "none" for no target, or a list of those. Python
    callers may also give a mapping, or a list of (class, share) pairs, in which a tuple of classes is a pool.
    """
    entries: Iterable[Any]
    if isinstance(argument, Mapping):
        entries = argument.items()
    elif isinstance(argument, str | float | int):
        entries = [argument]
    else:
        entries = argument

    share_by_class: dict[str, float] = {}
    for entry in entries:
        if isinstance(entry, tuple | list):
            name, value = entry
        else:
            name, _, value = str(entry).rpartition("=")
        if isinstance(name, tuple | list):
            name = ",".join(map(str, name))
        if not name and value == "none":
            continue
        name = nfc(str(name).strip())
        share = _parse_target_share(value)
        if name in share_by_class:
            require(share_by_class[name] == share, f"names '{name or 'each class'}' twice; give one share.")
        share_by_class[name] = share
    return tuple(sorted(share_by_class.items()))


def parse_max_error(argument: float | str) -> float:
    """Return the share of errors that `--max-error` was given. "none" gives 0, which stands for no target."""
    return 0.0 if argument == "none" else _parse_target_share(argument)


def _parse_target_share(value: float | str) -> float:
    """Return a share that must lie strictly between 0 and 1. The flag's name is later put before any error."""
    share = parse_share(value)
    require(TARGET_CHECK.accepts(share), f"{TARGET_CHECK.requirement}, not {share:g}.")
    return share


def target_arguments(flag: str, target: float | ClassShares | None) -> list[str]:
    """Return the command-line arguments that ask for a target, such as ["--catch", "defective=0.95"]."""
    if target is None or target == ():
        return [flag, "none"]
    if not isinstance(target, tuple):
        return [flag, f"{target:g}"]
    arguments = []
    for name, share in target:
        arguments += [flag, f"{name}={share:g}" if name else f"{share:g}"]
    return arguments


# Opening and running a model

Refuse = Annotated[
    float | None,
    Option(
        "The share of ordinary pictures to call unknown. Default: the model's own.", "SHARE", REFUSE_CHECK, parse_share
    ),
]
Weights = Annotated[str | None, Option("The checkpoint for a model given by name.", "PATH|hf:REPO", parse=as_path)]
Crops = Annotated[
    int,
    Option(
        "Views to average for each picture: 1, 2, 12 or 144.",
        check=Check(lambda count: count in CROP_COUNTS, "takes 1, 2, 12 or 144"),
    ),
]


def _parse_device(device: Any) -> str:
    """Return a device's name. The parameter is `Any` so that callers may give a `torch.device`."""
    return str(device)


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    """The options that say where and how a network runs."""

    title = "Hardware"
    device: Annotated[
        str | None, Option("cpu, cuda or mps. Default: the best present.", parse=_parse_device), MAY_CHANGE_ON_RESUME
    ] = None
    engine: Annotated[
        Literal["auto", "eager", "onnxruntime", "openvino"], Option("What runs a frozen network."), MAY_CHANGE_ON_RESUME
    ] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"],
        Option("auto takes INT8 or half precision where it is faster."),
        MAY_CHANGE_ON_RESUME,
    ] = "auto"

    def compute(self) -> "Compute":
        """Choose the device, and return it together with the engine and the precision."""
        # These import torch, which `--help` must not wait for and the light runtime lacks.
        from sightsmith.model.engines.hardware import choose_device
        from sightsmith.model.engines.runner import Compute

        return Compute(choose_device(self.device, self.engine), self.engine, self.precision)


@dataclass(frozen=True, kw_only=True)
class LoadOptions(EngineOptions):
    """The options of `load`, and of every command that opens a model to use it."""

    title = "The model"
    weights: Weights = None
    refuse: Refuse = None
