"""What `embed` and `similar` share: their pictures, whatever labels those have or lack."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import Data, every_picture, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.dataframes import is_frame
from sightsmith.datasets.sources.memory import from_memory, input_pictures
from sightsmith.networks.options import NetworkOptions, model_value
from sightsmith.support.errors import require
from sightsmith.support.options import COMMON, Only, Option

Collection = Data | Iterable[Any]
Reading = Annotated[DataOptions, Only("ignore pictures path_column")]


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(NetworkOptions):
    model: Annotated[
        str | dict[str, Any],
        Option("A run, or a pretrained network. Default: DINOv2-S.", "NAME|RUN", parse=model_value),
        COMMON,
    ] = "auto"


def pictures_in(data: Collection, reading: DataOptions) -> list[Example]:
    if isinstance(data, str | os.PathLike) or is_frame(data):
        found = every_picture(open_data(data), reading)  # type: ignore[arg-type]
    else:
        pictures = input_pictures(data)
        found = from_memory((pictures, [None] * len(pictures))).examples
    require(found, f"There is no picture in {data}; give a folder or a table of them.")
    return found
