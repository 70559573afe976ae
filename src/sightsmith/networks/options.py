"""The options that choose a network and its starting weights."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import PathLike
from sightsmith.support.options import COMMON, Description, Option, Options
from sightsmith.support.schema import Size, parse_size

InputSize = Annotated[Size | None, Option("The network's input: one side, or HEIGHTxWIDTH.", "N|HxW", parse=parse_size)]


def model_value(model: PathLike | dict[str, Any] | Description) -> str | dict[str, Any]:
    if isinstance(model, Description):
        from sightsmith.networks.catalogue import Spec, spec_to_values

        if not isinstance(model, Spec):
            raise SightsmithError(f"takes an instance of a Spec subclass, such as MySpec(), not {model!r}.")
        return spec_to_values(model)
    return model if isinstance(model, dict) else os.fspath(model)


def _weights(weights: PathLike | None) -> str:
    return "none" if weights is None else os.fspath(weights)  # as in create_model


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    title = "The network"
    model: Annotated[
        str | dict[str, Any], Option("The network: a name, timm:NAME or FILE.toml.", parse=model_value), COMMON
    ] = "auto"
    weights: Annotated[str, Option("Its pretrained weights: none, a file, a run or hf:REPO.", parse=_weights)] = "auto"
    size: InputSize = None
