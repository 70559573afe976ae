"""The arguments that the commands here share: the pictures, which need no labels, and the network."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import list_all_pictures
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.dataframes import is_in_memory_table
from sightsmith.datasets.sources.memory import list_input_pictures, read_in_memory_data
from sightsmith.datasets.sources.videos import expand_videos
from sightsmith.images.options import FramingOptions
from sightsmith.networks.options import NetworkOptions, parse_model_option
from sightsmith.support.errors import require, short_list
from sightsmith.support.options import COMMON, OfferOnly, Option

# Anything that `train` reads, or a plain sequence of pictures.
PictureCollection = Data | Iterable[Any]
# The data options that say where the pictures are. Those about labels and splits do not apply.
CollectionOptions = Annotated[DataOptions, OfferOnly("ignore pictures path_column")]


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(NetworkOptions):
    """The options that choose the network whose features are used. Here `model` may also name a run."""

    model: Annotated[
        str | dict[str, Any],
        Option("A run, or a pretrained network. Default: DINOv2-S.", "NAME|RUN", parse=parse_model_option),
        COMMON,
    ] = "auto"


def flags_against_words(network: NetworkOptions, framing: FramingOptions) -> list[str]:
    """Return the given flags that ask for other features than those which words can be compared with."""
    flags = [f"--{name}" for name in network.non_default_values()]
    return [*flags, "--tile"] if framing.tile else flags


def check_words_flag(flag: str, network: NetworkOptions, framing: FramingOptions) -> None:
    """Refuse the flags that do not go with a flag that uses words."""
    flags = flags_against_words(network, framing)
    require(not flags, f"{flag} uses its own networks, on whole pictures; leave out {short_list(flags)}.")


def check_search_text(text: str) -> None:
    """Refuse a text without a letter or a digit, since the tokenizer drops all else."""
    require(any(map(str.isalnum, text)), "There are no words to search for; give some, such as a fox at night.")


def list_examples(data: PictureCollection, options: DataOptions, max_pixels: int) -> list[Example]:
    """Return an example for every picture in the data, whether or not it has a label."""
    if isinstance(data, str | os.PathLike) or is_in_memory_table(data):
        examples = list_all_pictures(open_data(data), replace(options, max_pixels=max_pixels))  # type: ignore[arg-type]
    else:
        pictures = list_input_pictures(data)
        no_labels = [None] * len(pictures)
        examples = expand_videos(read_in_memory_data((pictures, no_labels)).examples, Layout(), max_pixels)
    require(examples, f"There is no picture in {data}; give a folder or a table of them.")
    return examples
