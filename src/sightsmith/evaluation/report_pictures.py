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
from sightsmith.images.decoding import decoded_whole
from sightsmith.images.region import region_box
from sightsmith.model.canvas import Canvas, outline, scaled_size
from sightsmith.model.evidence import examine
from sightsmith.model.heat import heat_map, overlay_heat
from sightsmith.model.single_model import Model
from sightsmith.support.sampling import evenly_spaced_indices
from sightsmith.tasks.parts.telling import Caption

_PICTURE_SIDE = 256
_WHOLE_SIDE = 384  # A whole picture of which the network sees only parts is shown at this size.
_LAYOUT_SIDE = 800
_SHOWN_TILES = 12
_TILED_PICTURES = 3  # A tiled model's heat map costs a pass for each tile, so a gallery has only this many.
_MAX_BOLD_TILES = 100  # More tiles are outlined thinly, or the lines would hide the picture.

_Drawings = tuple[Markup, Markup, Markup | None]  # the last three fields of a `HeatPicture`


class HeatPicture(NamedTuple):
    """A picture with its heat map and its caption. It is as the network saw it, or whole if it has a close-up."""

    name: str
    caption: Caption
    picture: Markup
    heat: Markup
    close_up: Markup | None


class Layout(NamedTuple):
    """One picture with the region and the tiles drawn on it, and some of those tiles as the network sees them."""

    name: str
    picture: Markup
    tile_count: int
    tiles: list[Markup]


class ReportPictures:
    """Names and draws the pictures of one report. `paths` are those of all the pictures that it may show."""

    def __init__(self, model: Model, paths: Iterable[str], max_pixels: int) -> None:
        self.model = model
        self.max_pixels = max_pixels
        self._root = _shown_root([path for path in paths if Path(path).is_absolute()], model.classes)
        self._drawn: dict[tuple[str, str], _Drawings] = {}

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

    def affordable(self, count: int) -> int:
        """Return how many heat maps to draw, where a model without tiles would get `count`."""
        return min(count, _TILED_PICTURES) if self.model.is_tiled else count

    def samples(self, examples: list[Example]) -> list[tuple[Example, Markup]]:
        """Return each example as the network sees it. A tiled model has none, since its `layout` shows the tiles."""
        if self.model.is_tiled:
            return []
        return [(example, to_data_url(self._network_input(example), _PICTURE_SIDE)) for example in examples]

    def layout(self, examples: list[Example]) -> Layout | None:
        """Draw the region and the tiles on the first of these pictures, if the model has either."""
        preprocessing = self.model.config.preprocessing
        if not examples or not preprocessing.is_framed:
            return None
        with decoded_whole(examples[0].source, self.max_pixels, preprocessing.levels) as picture:
            canvas = Canvas(*picture.size)
            boxes, tiles = preprocessing.cut_tiles(picture) if preprocessing.tile else ([], np.empty(0))
            drawing = picture.resize(scaled_size(*canvas, _LAYOUT_SIDE), reducing_gap=2)

        for box in boxes:
            outline(drawing, canvas.shares(box), "yellow", 2 if len(boxes) <= _MAX_BOLD_TILES else 1)
        if preprocessing.region:
            outline(drawing, canvas.shares(region_box(preprocessing.region, *canvas)), "white", 3)
        if boxes:  # The overlaps make a grid in which no single tile can be made out.
            outline(drawing, canvas.shares(boxes[0]), "cyan", 3)

        shown = evenly_spaced_indices(len(tiles), _SHOWN_TILES)
        tile_urls = [to_data_url(Image.fromarray(tile), _PICTURE_SIDE) for tile in tiles[shown]]
        return Layout(self.name(examples[0]), to_data_url(drawing, _LAYOUT_SIDE), len(boxes), tile_urls)

    def with_heat(self, example: Example, label: str, caption: Caption, head_weight: np.ndarray | None) -> HeatPicture:
        """Return a picture with the evidence for a class. `head_weight` is as `heat_map` takes it."""
        key = path_of(example), label
        if key not in self._drawn:
            draw = self._draw_whole if self.model.config.preprocessing.is_framed else self._draw_as_seen
            self._drawn[key] = draw(example, self.model.classes.index(label), head_weight)
        return HeatPicture(self.name(example), caption, *self._drawn[key])

    def _draw_as_seen(self, example: Example, class_number: int, head_weight: np.ndarray | None) -> _Drawings:
        """Draw the network's input and its heat map."""
        picture = self._network_input(example)
        heat = heat_map(self.model, np.asarray(picture), class_number, head_weight)
        return to_data_url(picture, _PICTURE_SIDE), to_data_url(overlay_heat(picture, heat), _PICTURE_SIDE), None

    def _draw_whole(self, example: Example, class_number: int, head_weight: np.ndarray | None) -> _Drawings:
        """Draw the whole picture, its heat map and its close-up."""
        evidence = examine(self.model, example.source, self.max_pixels, weight=head_weight).evidence(class_number)
        assert evidence.close_up
        return (
            to_data_url(evidence.draw_picture(_WHOLE_SIDE), _WHOLE_SIDE),
            to_data_url(evidence.draw_heat(_WHOLE_SIDE), _WHOLE_SIDE),
            to_data_url(evidence.close_up, _WHOLE_SIDE),
        )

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
