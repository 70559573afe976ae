import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image

from sightsmith.data.crops import views
from sightsmith.data.decoding import decode
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.errors import UnreadablePicture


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


HEIC = Path(__file__).parent / "fixtures/turned.heic"  # red beside blue, 128×64, marked to be turned clockwise


@pytest.mark.parametrize("least_side", [None, 64])
def test_heic_comes_upright(least_side):
    upright = decode(HEIC, least_side=least_side)
    assert upright.size == (64, 128)
    assert upright.getpixel((32, 16))[0] > 200 > upright.getpixel((32, 112))[0]


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr("sightsmith.data.decoding._FORMATS", ["JPEG"])
    with pytest.raises(UnreadablePicture, match=r"\[heic\]"):
        decode(HEIC)
