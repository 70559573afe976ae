"""The options that say where a model runs, and how it is opened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from sightsmith.datasets.sources.names import nfc
from sightsmith.images.crops import CROP_COUNTS
from sightsmith.support.errors import require
from sightsmith.support.options import MAY_CHANGE_ON_RESUME, Check, OfferOnly, Option, Options, as_path
from sightsmith.support.quantities import parse_share

if TYPE_CHECKING:
    from sightsmith.model.engines.runner import Compute

REFUSABLE = Check(lambda share: 0 <= share < 1, "is a share from 0 to below 1, such as 0.05 for 5%")
REACHABLE = Check(lambda share: 0 < share < 1, "is a share between 0 and 1, such as 0.05 or 5%")
MAX_ERROR = "Mark answers for review, so that the errors among the rest stay under this, with 95% confidence."
Refuse = Annotated[
    float | None,
    Option(
        "The share of ordinary pictures to call unknown. Default: the model's own.", "SHARE", REFUSABLE, parse_share
    ),
]
Weights = Annotated[str | None, Option("The checkpoint for a model given by name.", "PATH|hf:REPO", parse=as_path)]
Crops = Annotated[
    int,
    Option(
        "Views to average for each picture: 1, 2, 12 or 144.",
        check=Check(CROP_COUNTS.__contains__, "takes 1, 2, 12 or 144"),
    ),
]


Shares = tuple[tuple[str, float], ...]  # by class; an empty name stands for each class
CATCH = "At least this share of the class gets its label or goes to a person, with 95% confidence. It can be repeated."
EXPECT = "The class's share in use, where that differs from its share in training. It can be repeated."


def parse_shares(given: str | float | Sequence[Any] | Mapping[str, Any]) -> Shares:
    """Such as "defective=95%", 0.95 for each class, a list of those, or "none"."""
    entries = (
        given.items() if isinstance(given, Mapping) else [given] if isinstance(given, str | float | int) else given
    )
    found: dict[str, float] = {}
    for entry in entries:
        name, share = entry if isinstance(entry, tuple | list) else str(entry).rpartition("=")[::2]
        if name or share != "none":
            name, share = nfc(str(name).strip()), parse_share(share)
            require(REACHABLE.accepts(share), f"{REACHABLE.requirement}, not {share:g}.")
            require(found.setdefault(name, share) == share, f"names '{name or 'each class'}' twice; give one share.")
    return tuple(sorted(found.items()))


def parse_max_error(given: float | str) -> float:
    """Read a share of errors. "none" gives 0, which stands for no target."""
    if given == "none":
        return 0.0
    share = parse_share(given)
    require(REACHABLE.accepts(share), f"{REACHABLE.requirement}, not {share:g}.")
    return share


def target_words(flag: str, target: float | Shares | None) -> list[str]:
    """Return the words of a command line that ask for a target."""
    if isinstance(target, tuple):
        values = [f"{name}={share:g}" if name else f"{share:g}" for name, share in target] or ["none"]
    else:
        values = ["none" if target is None else f"{target:g}"]
    return [word for value in values for word in (flag, value)]


def _device(device: Any) -> str:
    return str(device)


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    title = "Hardware"
    device: Annotated[
        str | None, Option("cpu, cuda or mps. Default: the best present.", parse=_device), MAY_CHANGE_ON_RESUME
    ] = None
    engine: Annotated[
        Literal["auto", "eager", "onnxruntime", "openvino"], Option("What runs a frozen network."), MAY_CHANGE_ON_RESUME
    ] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"], Option("Half precision is the default where it is faster.")
    ] = "auto"

    def compute(self) -> "Compute":
        from sightsmith.model.engines.hardware import choose_device
        from sightsmith.model.engines.runner import Compute

        return Compute(choose_device(self.device, self.engine), self.engine, self.precision)


@dataclass(frozen=True, kw_only=True)
class LoadOptions(EngineOptions):
    title = "The model"
    weights: Weights = None
    refuse: Refuse = None


Hardware = Annotated[EngineOptions, OfferOnly("device engine")]
