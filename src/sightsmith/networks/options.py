"""The options that choose a network and its starting weights."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from sightsmith.support.argument_types import SpecOrRecipe
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import PathLike
from sightsmith.support.options import COMMON, Option, Options
from sightsmith.support.quantities import Size, parse_size

InputSize = Annotated[Size | None, Option("The network's input: one side, or HEIGHTxWIDTH.", "N|HxW", parse=parse_size)]


def parse_model_option(model: PathLike | dict[str, Any] | SpecOrRecipe) -> str | dict[str, Any]:
    """Return the `model` option in a form that can be stored: a name or a path as text, and a `Spec` as a dict."""
    if isinstance(model, SpecOrRecipe):
        # These import torch, which `--help` must not wait for.
        from sightsmith.networks.catalogue import spec_to_values
        from sightsmith.networks.network import Spec

        if not isinstance(model, Spec):
            raise SightsmithError(f"takes an instance of a Spec subclass, such as MySpec(), not {model!r}.")
        return spec_to_values(model)
    return model if isinstance(model, dict) else os.fspath(model)


def _parse_weights(weights: PathLike | None) -> str:
    """Return the `weights` option as text. None means no pretrained weights, as it does in `create_model`."""
    return "none" if weights is None else os.fspath(weights)


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    """The options `--model`, `--weights` and `--size`, which several commands share."""

    title = "The network"
    model: Annotated[
        str | dict[str, Any], Option("The network: a name, timm:NAME or FILE.toml.", parse=parse_model_option), COMMON
    ] = "auto"
    weights: Annotated[str, Option("Its pretrained weights: none, a file, a run or hf:REPO.", parse=_parse_weights)] = (
        "auto"
    )
    size: InputSize = None
