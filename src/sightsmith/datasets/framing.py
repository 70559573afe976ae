"""Holding a data set's pictures against `--region` and `--tile`, from their headers alone."""

import math
from statistics import mean

from sightsmith.datasets.reader import Reader, refusal_of_misfit
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.images.options import FramingOptions
from sightsmith.support.errors import DoesNotFit

_SAMPLE_SIZE = 200


def check_framing(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> None:
    """Refuse a region or a tile that does not fit a sample of the pictures, before any work is done on them."""
    if framing.region is None and framing.tile is None:
        return
    for size in pictures.sizes(_SAMPLE_SIZE, max_pixels):
        try:
            framing.view_count(size)
        except DoesNotFit as error:
            raise refusal_of_misfit(f"a picture in {pictures.display_name}", error) from None


def tiles_per_picture(pictures: Pictures, reader: Reader) -> int:
    """Return the mean number of tiles in a sample of the pictures, which is 1 if the reader cuts none."""
    preprocessing = reader.preprocessing
    if preprocessing.tile is None:
        return 1
    framing = FramingOptions(region=preprocessing.region, tile=preprocessing.tile)
    max_pixels = reader.decoding.max_pixels
    check_framing(pictures, framing, max_pixels)
    return math.ceil(mean(map(framing.view_count, pictures.sizes(_SAMPLE_SIZE, max_pixels))))
