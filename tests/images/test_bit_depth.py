"""Pictures from instruments: a narrow range of many bits, TIFF's layouts, and formats that are not read."""

import io
import json

import imagecodecs
import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

import sightsmith
from sightsmith.images.decoding import MAX_PIXELS, decode, find_levels
from sightsmith.support.errors import UnreadablePicture


def tiff(samples, **options):
    tifffile.imwrite(stream := io.BytesIO(), samples, **options)
    return stream.getvalue()


def thermal(count=40):
    """Counts about 51,500. Every second picture has a warm half, by less than one level of 8 bits."""
    random = np.random.default_rng(0)
    counts = random.normal(51_460, 8, (count, 32, 32))
    counts[1::2, :16] += 60
    return counts.astype(np.uint16), ["empty", "warm"] * (count // 2)


@pytest.mark.parametrize(
    "encode",
    [
        lambda counts: imagecodecs.png_encode(counts),
        lambda counts: imagecodecs.png_encode(np.dstack([counts] * 3)),
        lambda counts: tiff(counts, compression="lzw"),
        lambda counts: tiff(counts.astype("f4") / 1000 - 60),
        lambda counts: tiff((counts.astype(int) - 52_000).astype("i2")),
        lambda counts: tiff(np.stack([counts] * 3), photometric="rgb", planarconfig="separate"),
    ],
    ids=range(6),
)
def test_one_range_keeps_what_a_narrow_set_shows(encode):
    counts, _ = thermal()
    counts[3, 20, 20], counts[4] = 60_000, 0  # a hot pixel, and a blank frame
    files = [bytes(encode(one)) for one in counts]
    levels = find_levels(files, MAX_PIXELS)
    empty, warm = (np.asarray(decode(file, levels=levels), float) for file in files[:2])
    assert warm[:16].mean() - warm[16:].mean() > 100 and abs(warm[16:].mean() - empty.mean()) < 3


def test_ordinary_pictures_keep_their_whole_range():
    ramp = np.linspace(0, 1, 4096).reshape(64, 64)
    files = [tiff((ramp * 65535).astype("u2")), tiff(ramp.astype("f4")), tiff((ramp * 9).astype("u1"))]
    assert find_levels(files, MAX_PIXELS) is None
    with pytest.raises(UnreadablePicture, match="outside the 51000 to 52000"):
        decode(files[1], levels=(51_000, 52_000))


def test_the_range_goes_with_the_model_everywhere(tmp_path, timm_model):
    counts, labels = thermal()
    for number, (one, label) in enumerate(zip(counts, labels, strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(one).save(tmp_path / f"data/{label}/{number:02}.png")
    model = sightsmith.train(tmp_path / "data", tmp_path / "run", **timm_model)
    low, high = levels = model.config.preprocessing.levels
    assert 51_400 < low < 51_440 and 51_540 < high < 51_600
    for same in (sightsmith.pack(tmp_path / "data"), (counts, labels)):
        assert f"{low:,g} is read as black" in " ".join(sightsmith.data(same)["layout"])

    sightsmith.export(tmp_path / "run", file := tmp_path / "model.onnx")
    stored = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert json.loads(stored["preprocessing"])["levels"] == list(levels)
    files = [tmp_path / "data/empty/00.png", tmp_path / "data/warm/01.png"]
    for answering in (sightsmith.load(tmp_path / "run"), sightsmith.load(file)):
        assert [p.label for p in answering.predict([*files, *counts[:2]])] == labels[:4]


def test_planar_and_signed_samples():
    orange = np.array([65535, 32896, 0], "u2")[:, None, None] * np.ones((4, 6), "u2")
    assert decode(tiff(orange, photometric="rgb", planarconfig="separate")).getcolors() == [(24, (255, 128, 0))]
    assert np.asarray(decode(tiff(np.array([[-100, 0, 100]], "i1"))))[0, :, 0].tolist() == [28, 128, 228]
    turned = tiff(np.array([[0, 65535]], "u2"), extratags=[(274, "H", 1, 6, True)])
    assert np.asarray(decode(turned))[:, 0, 0].tolist() == [0, 255]


def test_pages_are_refused_but_previews_are_not():
    for options in ({"imagej": True}, {"ome": True}, {"metadata": None}, {"imagej": True, "truncate": True}):
        with pytest.raises(UnreadablePicture, match="several pages"):
            decode(tiff(np.zeros((2, 8, 8), "u1"), **options))
    with tifffile.TiffWriter(stream := io.BytesIO()) as file:
        file.write(np.zeros((16, 16), "u1"))
        file.write(np.zeros((4, 4), "u1"))
    assert decode(stream.getvalue()).size == (16, 16)


def test_a_raw_file_is_not_read_as_its_preview():
    with tifffile.TiffWriter(stream := io.BytesIO()) as file:
        file.write(np.zeros((12, 16, 3), "u1"), subfiletype=1, subifds=1)
        file.write(np.zeros((48, 64), "u2"), photometric="cfa")
    with pytest.raises(UnreadablePicture, match="raw file"):
        decode(stream.getvalue())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("{n}", bytes(128) + b"DICM", "DICOM.*dcmj2pnm"),
        ("{n}.jp2", b"\0\0\0\x0cjP  ", "JPEG 2000"),
        ("{n}.npy", b"\x93NUMPY", "NumPy array.*PNG"),
        ("{n}.nii.gz", b"\x1f\x8b", "NIfTI"),
    ],
)
def test_a_known_format_is_named_with_a_way_to_convert_it(desk, name, content, message):
    for number, kind in enumerate("aabb"):
        (desk.folder / kind).mkdir(exist_ok=True)
        (desk.folder / kind / name.format(n=number)).write_bytes(content)
    desk.refuses(message)
