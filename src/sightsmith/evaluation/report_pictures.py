"""The pictures of a report: the paths that they are shown under, their thumbnails and their heat maps."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from sightsmith.datasets.examples import Example, path_of
from sightsmith.datasets.sources.names import SPLIT_WORDS, split_of
from sightsmith.datasets.thumbnails import thumbnail_urls, to_data_url
from sightsmith.model.heat import heat_map, overlay_heat
from sightsmith.model.predictor import Model
from sightsmith.tasks.parts.telling import Caption

_PICTURE_SIDE = 256


class HeatPicture(NamedTuple):
    """A picture as the network saw it, with its heat map and its caption."""

    name: str
    caption: Caption
    picture: Markup
    heat: Markup


class ReportPictures:
    """Names and draws the pictures of one report. `paths` are those of all the pictures that it may show."""

    def __init__(self, model: Model, paths: Iterable[str], max_pixels: int) -> None:
        self.model = model
        self.max_pixels = max_pixels
        self._root = _shown_root([path for path in paths if Path(path).is_absolute()], model.classes)
        self._drawn: dict[tuple[str, str], tuple[Markup, Markup]] = {}

    def name(self, example: Example) -> str:
        """Return a path that finds one picture: that of a file includes its split and its class's folder."""
        path = path_of(example)
        if isinstance(example.source, str) and self._root and Path(path).is_relative_to(self._root):
            return Path(path).relative_to(self._root).as_posix()
        return example.name

    def thumbnails(self, examples: list[Example]) -> list[tuple[Example, str]]:
        """Return each example with its thumbnail."""
        pictures = thumbnail_urls([example.source for example in examples], self.max_pixels)
        return list(zip(examples, pictures, strict=True))

    def as_seen(self, example: Example) -> Markup:
        """Return a picture as the network sees it."""
        return to_data_url(self._network_input(example), _PICTURE_SIDE)

    def with_heat(self, example: Example, label: str, caption: Caption, head_weight: np.ndarray | None) -> HeatPicture:
        """Return a picture with the evidence for a class. `head_weight` is as `heat_map` takes it."""
        key = path_of(example), label
        if key not in self._drawn:
            picture = self._network_input(example)
            heat = heat_map(self.model, np.asarray(picture), self.model.classes.index(label), head_weight)
            painted = overlay_heat(picture, heat)
            self._drawn[key] = to_data_url(picture, _PICTURE_SIDE), to_data_url(painted, _PICTURE_SIDE)
        return HeatPicture(self.name(example), caption, *self._drawn[key])

    def _network_input(self, example: Example) -> Image.Image:
        preprocessing = self.model.config.preprocessing
        return Image.fromarray(preprocessing.pixels(preprocessing.read(example.source, self.max_pixels)))


def _shown_root(paths: list[str], classes: Collection[str]) -> Path | None:
    """Return the folder that paths are shown from: the one that all share, or the one above their split or class."""
    if not paths:
        return None
    # Whatever holds the first and the last of the sorted paths holds all the others too.
    last = Path(max(paths))
    shared = next((folder for folder in Path(min(paths)).parents if last.is_relative_to(folder)), None)
    if shared is None:  # They are on different drives.
        return None
    if shared.parent.name.lower() in SPLIT_WORDS:  # They all lie in one folder of a split, such as test/good.
        return shared.parent.parent
    return shared.parent if split_of(shared.name) or shared.name in classes else shared
