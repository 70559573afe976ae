"""Holding a data set's pictures against `--region` and `--tile`, from their headers."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mean

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader, refusal_of_misfit
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.sources.shards.webdataset import MAX_LISTED_PICTURES
from sightsmith.images.decoding import decoded_whole, upright_size
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support.errors import DoesNotFit, UnreadablePicture
from sightsmith.support.quantities import Size

WHOLE_PICTURES = FramingOptions()
_STREAM_SAMPLE = 200  # To check all of a stream would take a pass, so its other pictures are checked as they are read.
_TYPICAL_SAMPLE = 101


def framing_of(preprocessing: Preprocessing) -> FramingOptions:
    """Return the region and the tile that a preprocessing has."""
    return FramingOptions(region=preprocessing.region, tile=preprocessing.tile)


def check_framing(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> None:
    """Refuse a region or a tile that does not fit one of the pictures, before any work is done on them."""
    if framing == WHOLE_PICTURES:
        return
    examples = pictures.in_order() if pictures.random_access else islice(pictures.shuffled("size"), _STREAM_SAMPLE)
    for _ in _fitting_sizes(examples, framing, max_pixels):
        pass


def sample_sizes(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> list[Size]:
    """Return the heights and widths of a sample, sorted by the longer side. It is empty if no picture can be read."""
    sizes = _fitting_sizes(pictures.shuffled("size"), framing, max_pixels)
    return sorted(islice(sizes, _TYPICAL_SAMPLE), key=max)


def typical_view_size(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> Size:
    """Return the height and width of the median picture, or of its region or tile. With none readable, it is (1, 1)."""
    if framing == WHOLE_PICTURES:
        return pictures.typical_size(max_pixels)
    sizes = sample_sizes(pictures, framing, max_pixels)
    return framing.view_size(sizes[len(sizes) // 2]) if sizes else (1, 1)


def mean_view_count(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> int:
    """Return the mean number of tiles in a sample of the pictures, rounded up. It is 1 without `--tile`."""
    sizes = sample_sizes(pictures, framing, max_pixels) if framing.tile else []
    return math.ceil(mean(map(framing.view_count, sizes))) if sizes else 1


def tiles_per_picture(pictures: Pictures, reader: Reader) -> int:
    """Return the mean number of tiles that a reader cuts from the pictures, which is 1 if it cuts none."""
    return mean_view_count(pictures, framing_of(reader.preprocessing), reader.decoding.max_pixels)


def needs_grouping(pictures: Pictures, region: str | None) -> bool:
    """Tell whether to search the pictures for groups. That `pack` found none says nothing about a region of them."""
    return pictures.needs_grouping or (region is not None and len(pictures) <= MAX_LISTED_PICTURES)


def _fitting_sizes(examples: Iterable[Example], framing: FramingOptions, max_pixels: int) -> Iterator[Size]:
    """Yield the size of each readable picture, and refuse the first that does not fit."""
    for example in examples:
        try:
            yield _fitting_size(example, framing, max_pixels)
        except DoesNotFit as error:
            raise refusal_of_misfit(example, error) from None
        except UnreadablePicture:
            continue  # Such files are reported when the pictures are checked.


def _fitting_size(example: Example, framing: FramingOptions, max_pixels: int) -> Size:
    """Return a picture's upright height and width, or raise `DoesNotFit`."""
    size = upright_size(example.source, max_pixels)
    try:
        framing.view_count(size)
    except DoesNotFit:
        # Not every file has its orientation in the header, and a damaged one is only to be skipped.
        with decoded_whole(example.source, max_pixels, None) as picture:
            size = picture.height, picture.width
        framing.view_count(size)
    return size
