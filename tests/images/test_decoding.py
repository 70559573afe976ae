import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
import tifffile
from PIL import Image, ImageOps

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, PreviewReader, Reader
from sightsmith.images.crops import views
from sightsmith.images.decoding import decode
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support.errors import UnreadablePicture


def encoded(picture, kind, **options):
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def test_pngsuite_agrees_with_an_independent_decoder(shared_data):
    files = sorted((shared_data / "png").glob("*.png"))
    assert len(files) > 100
    for file in files:
        reader = png.Reader(bytes=file.read_bytes())
        reader.preamble()
        reader.sbit = None  # significant bits are a hint that viewers leave aside
        width, height, rows, info = reader.asRGBA()
        rgba = np.array([list(row) for row in rows]).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        assert np.abs(np.asarray(decode(file)) - expected).max() <= 2, file.name


@pytest.mark.parametrize("least_side", [None, 100])
def test_all_eight_exif_orientations_come_upright(shared_data, least_side):
    first, *others = (
        np.asarray(decode(f, least_side=least_side), float) for f in sorted(shared_data.glob("exif/*.jpg"))
    )
    assert len(others) == 7
    assert all(np.abs(first - other).mean() < 4 for other in others)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_orientation_is_applied_once_in_every_format(kind):
    picture = Image.new("RGB", (64, 32), "red")
    picture.paste("blue", (32, 0, 64, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise, so that the left comes to the top
    upright = decode(encoded(picture, kind, exif=exif))
    assert upright.size == (32, 64)
    assert upright.getpixel((16, 8))[0] > 200 > upright.getpixel((16, 56))[0]


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "L", {}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        *((kind, "RGB", {}) for kind in ("WEBP", "BMP", "GIF", "AVIF")),
    ],
)
def test_formats_are_known_by_content(tmp_path, kind, mode, options):
    picture = Image.new("RGB", (32, 32), (200, 100, 50)).convert(mode)
    (tmp_path / "misnamed.PNG").write_bytes(encoded(picture, kind, **options))
    expected = (124, 124, 124) if mode == "L" else (200, 100, 50)
    assert decode(tmp_path / "misnamed.PNG").getpixel((9, 9)) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(
    "source",
    [
        encoded(Image.fromarray(np.full((4, 4), 32896, np.uint16)), "TIFF"),
        encoded(Image.fromarray(np.full((4, 4), 32896, ">u2")), "TIFF"),
        encoded(Image.fromarray(np.full((4, 4), 128 / 255, np.float32)), "TIFF"),
        np.full((4, 4, 3), 32896, np.uint16),
        np.full((4, 4, 1), 128 / 255),
        np.full((4, 4), 128),
        np.full((4, 4, 4), (0, 0, 0, 127), np.uint8),
    ],
    ids=range(7),
)
def test_depths_and_alpha_give_the_same_grey(source):
    assert decode(source).getpixel((0, 0)) == (128, 128, 128)


def png_header(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


NOISE = Image.effect_noise((200, 200), 60)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty file"),
        (b"just words", "not a picture"),
        (encoded(NOISE, "EPS"), "not a picture"),
        (encoded(NOISE, "JPEG")[:5000], "truncated"),
        (encoded(NOISE, "PNG")[:5000], "truncated"),
        (png_header(11_000), "--max-pixels"),
        (png_header(100_000), "--max-pixels"),
        ("no/such/file.jpg", "No such file"),
        (np.full((4, 4, 3), 200.0), "scale them to 0 to 1"),
        (np.zeros((3, 8, 8), np.uint8), "H×W×3"),
        (7, "not a path"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_says_why(source, message):
    with pytest.raises(UnreadablePicture, match=message):
        decode(source, least_side=16)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_can_be_raised(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadablePicture, match="200x200 is over the limit of 39,999"):
        decode(encoded(NOISE, "PNG"), max_pixels=39_999)
    assert decode(encoded(NOISE, "PNG"), max_pixels=40_000).size == (200, 200)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50_000), (333, 7)])
def test_any_shape_becomes_the_input(shape):
    preprocessing = Preprocessing(size=(24, 40), crop_fraction=0.875)
    for crops in (1, 2, 12):
        assert [view.shape for view in views(Image.new("RGB", shape), preprocessing, crops)] == [(24, 40, 3)] * crops


def test_crops_are_googlenets():
    pixels = np.random.default_rng(0).integers(256, size=(256, 320, 3), dtype=np.uint8)
    picture, preprocessing = Image.fromarray(pixels), Preprocessing(size=(224, 224))
    many = {view.tobytes() for view in views(picture, preprocessing, 144)}
    twelve = {view.tobytes() for view in views(picture, preprocessing, 12)}
    assert len(twelve) == 12 and twelve < many
    assert sum(1 for _ in views(picture, preprocessing, 144)) == 144
    for square in (0, 32, 64):  # at the first scale the short side is 256, so corners are plain slices
        for top, left in ((0, 0), (0, 32), (32, 0), (32, 32), (16, 16)):
            crop = pixels[top : top + 224, square + left : square + left + 224]
            assert {crop.tobytes(), crop[:, ::-1].tobytes()} <= (twelve if square == 32 else many)


HEIC = Path(__file__).parents[1] / "fixtures/turned.heic"  # red beside blue, 128×64, marked to be turned clockwise


@pytest.mark.parametrize("least_side", [None, 64])
def test_heic_comes_upright(least_side):
    upright = decode(HEIC, least_side=least_side)
    assert upright.size == (64, 128)
    assert upright.getpixel((32, 16))[0] > 200 > upright.getpixel((32, 112))[0]


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr("sightsmith.images.headers._FORMATS", ["JPEG"])
    with pytest.raises(UnreadablePicture, match=r"\[heic\]"):
        decode(HEIC)


def tiff(samples, **options):
    tifffile.imwrite(stream := io.BytesIO(), samples, **options)
    return stream.getvalue()


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("kind", ["u1", "u2", "u4", "f4"])
def test_grey_tiffs_read_as_a_viewer_shows_them(kind, photometric, order, compression):
    ramp = np.linspace(0, 0.99, 48).reshape(6, 8)
    white = 1 if kind == "f4" else np.iinfo(kind).max
    content = tiff((ramp * white).astype(kind), photometric=photometric, byteorder=order, compression=compression)
    shown = tifffile.imread(io.BytesIO(content)) / white
    expected = 255 * (1 - shown if photometric == "miniswhite" else shown)
    assert np.abs(np.asarray(decode(content))[..., 0] - expected).max() <= 1


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_a_tiff_of_twelve_bits(photometric):
    packed = np.array([[0x00, 0x08, 0x00, 0xFF, 0xF4, 0x00]], np.uint8)  # 0, 2048, 4095 and 1024
    stream = io.BytesIO(tiff(packed, photometric=photometric))
    with tifffile.TiffFile(stream) as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.pages[0].tags["ImageWidth"].overwrite(4)
    expected = [0, 128, 255, 64] if photometric == "minisblack" else [255, 127, 0, 191]
    assert np.asarray(decode(stream.getvalue()))[0, :, 0].tolist() == expected


@pytest.mark.parametrize("big", [False, True])
@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (4, {"photometric": "minisblack", "planarconfig": "contig"}),
        (4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (5, {"photometric": "rgb", "planarconfig": "contig", "extrasamples": ["unassalpha", "unspecified"]}),
        (13, {"photometric": "minisblack", "planarconfig": "separate"}),
    ],
)
def test_bands_that_are_not_colour_and_alpha_are_refused(bands, options, big):
    shape = (bands, 8, 8) if options.get("planarconfig") == "separate" else (8, 8, bands)
    with pytest.raises(UnreadablePicture, match=f"{bands} bands"):
        decode(tiff(np.zeros(shape, np.uint8), bigtiff=big, **options))
    assert decode(tiff(np.zeros((8, 8, 4), np.uint8), photometric="rgb", bigtiff=big)).getpixel((0, 0)) == (255,) * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_exif_block_does_not_cost_the_picture(kind):
    exif, random = Image.Exif(), np.random.default_rng(0)
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0, 0x8769: {0x9003: "2020:01:01 00:00:00"}})
    for _ in range(150):
        block = np.frombuffer(exif.tobytes(), np.uint8).copy()
        block[random.integers(6, len(block), 3)] = random.integers(0, 256, 3)
        assert sorted(decode(encoded(Image.new("RGB", (16, 8)), kind, exif=block.tobytes())).size) == [8, 16]


def grain(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_file_gives_the_pixels_of_its_plain_decode(mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(grain(203, 157).convert(mode), "JPEG", exif=exif)
    plain = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    for source in content, Image.open(io.BytesIO(content)), plain, np.asarray(plain):
        for least_side, factor in (70, 2), (30, 5), (16, 9):  # each leaves a part of a block on both sides
            np.testing.assert_array_equal(decode(source, least_side=least_side), plain.reduce(factor))


def test_a_tall_picture_is_resized_across_first_in_every_release_of_pillow():
    picture, method = grain(30, 200), Image.Resampling.BICUBIC
    expected = picture.resize((16, 200), method).resize((16, 16), method)
    np.testing.assert_array_equal(Preprocessing(size=(16, 16), fit="squash").pixels(picture), expected)


def test_a_long_strip_is_not_widened_row_by_row(monkeypatch):
    resize, areas = Image.Image.resize, []

    def recorded(picture, size, *rest):
        areas.append(size[0] * size[1])
        return resize(picture, size, *rest)

    monkeypatch.setattr(Image.Image, "resize", recorded)
    Preprocessing(size=(224, 224)).pixels(Image.new("RGB", (1, 100_000)))
    assert max(areas) == 224 * 224


def test_only_previews_are_shrunk_by_the_jpeg_decoder(tmp_path):
    file = tmp_path / "photo.jpg"
    grain(200, 160).save(file)
    with Image.open(file) as plain, Image.open(file) as drafted:
        whole = plain.reduce(5)
        drafted.draft(None, (32, 32))
        drafted.load()
        example, preprocessing = Example("photo.jpg", "", str(file)), Preprocessing(size=(16, 16))
        reader = Reader(preprocessing, DecodeOptions(cache_mb=1))
        np.testing.assert_array_equal(reader.read(example), whole)
        np.testing.assert_array_equal(reader.read_preview(example, 32), drafted)  # although it holds the other pixels
        np.testing.assert_array_equal(PreviewReader(preprocessing, DecodeOptions()).read(example), drafted)
