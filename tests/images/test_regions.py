"""Regions and tiles of one picture."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sightsmith.images.decoding import MAX_PIXELS, decode, preview
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.region import parse_region, region_box
from sightsmith.images.tiles import Tiles, tile_boxes
from sightsmith.support.errors import DoesNotFit, SightsmithError


@pytest.mark.parametrize(
    ("region", "box"),
    [
        ("10,20,110,70", (10, 20, 110, 70)),
        (" (10px, 20, 110.0, 70) ", (10, 20, 110, 70)),
        ((10, 20, 110, 70), (10, 20, 110, 70)),
        ("0,0,100%,92.5 %", (0, 0, 200, 93)),
        ("25%,10,150,50%", (50, 10, 150, 50)),
    ],
)
def test_a_region_is_read_in_pixels_or_percentages(region, box):
    assert region_box(parse_region(region), 200, 100) == box


@pytest.mark.parametrize("region", ["1,2,3", "0.1,0.1,0.9,0.9", "-5,0,9,9", "0,0,120%,9", "9,0,9,9", "5%,0,0,9", ""])
def test_what_is_no_region_is_refused(region):
    with pytest.raises(SightsmithError, match="region"):
        parse_region(region)


def test_a_region_is_never_cut_down_to_fit():
    with pytest.raises(DoesNotFit, match="200 pixels wide and 100 high"):
        region_box("0,0,200,101", 200, 100)


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 500))
def test_tiles_cover_the_region_and_overlap(width, height, tile):
    boxes = tile_boxes((7, 3, 7 + width, 3 + height), tile)
    assert boxes[0][:2] == (7, 3) and boxes[-1][2:] == (7 + width, 3 + height)
    assert {(box[2] - box[0], box[3] - box[1]) for box in boxes} == {(min(tile, width), min(tile, height))}
    for axis in (0, 1):
        assert (np.diff(sorted({box[axis] for box in boxes})) <= tile - tile // 8).all()
    area = Tiles(boxes, np.zeros(0)).area
    assert area == pytest.approx(max(1, width / tile) * max(1, height / tile))


def test_thousands_of_tiles_are_refused_with_the_sizes():
    with pytest.raises(DoesNotFit, match="2,400 by 1,700 pixels into 5,246"):
        tile_boxes((0, 0, 2400, 1700), 32)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_the_region_and_the_tiles_are_of_the_upright_picture(orientation, file_format):
    blocks = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stream = io.BytesIO()
    blocks.resize((403, 322), Image.Resampling.BILINEAR).save(stream, file_format, exif=exif)
    content = stream.getvalue()
    part = ImageOps.exif_transpose(Image.open(stream)).crop((30, 50, 290, 181))

    region = "30,50,290,181"
    assert decode(content, region=region).tobytes() == part.tobytes()
    assert decode(content, least_side=40, region=region).tobytes() == part.reduce(3).tobytes()
    small = preview(content, MAX_PIXELS, 30, region=region)
    assert np.abs(np.subtract(small, part.resize(small.size), dtype=float)).mean() < 4

    tiles = Preprocessing(size=(16, 16), fit="squash", region=region, tile=100).read_tiles(content)
    whole = Preprocessing(size=(16, 16), fit="squash")
    assert tiles.boxes[-1] == (190, 81, 290, 181)
    assert (tiles.pixels[-1] == whole.pixels(whole.read(part.crop((160, 31, 260, 131))))).all()
