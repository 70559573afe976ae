"""Masks among the pictures: which files are left out, which never are, and the advice where it is unclear."""

import re
import shutil
import tarfile

import numpy as np
import pytest
from desk import KINDS, picture
from helpers import split_command
from PIL import Image, ImageDraw, ImageFilter

import sightsmith
from sightsmith.datasets.finding import find_splits, list_all_pictures
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.folders import masks

SIDE = 64


def region(n, value=255, mode="L", ground=0):
    mask = Image.new(mode, (SIDE, SIDE), ground)
    ImageDraw.Draw(mask).ellipse((n % 20, 8, n % 20 + 24, 30 + n % 17), value)
    return mask


def class_values(n):
    mask = region(n, 1)
    mask.paste(2, (40, 40, 60, 50 + n % 9))
    return mask


def palette(n):
    mask = class_values(n)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return mask


def strokes(n, ink=0, ground=255):
    drawing = Image.new("L", (SIDE, SIDE), ground)
    points = np.random.default_rng(n).integers(4, SIDE - 4, 10).tolist()
    ImageDraw.Draw(drawing).line(points, ink, width=3)
    return drawing


def digit(n):
    return strokes(n, 255, 0)


def photo(n):
    return picture(SIDE)


def black(n):
    return Image.new("L", (SIDE, SIDE))


def dark_frame(n):
    return Image.fromarray(np.random.default_rng(n).poisson(0.05, (SIDE, SIDE)).astype(np.uint8))


def cut_out(n):
    texture = Image.fromarray(np.random.default_rng(n).integers(60, 200, (SIDE, SIDE), np.uint8))
    return Image.composite(texture, black(n), region(n))


def put(desk, pattern, draw, kinds=KINDS, each=4):
    """Write pictures that are numbered alike in every class, and return their paths."""
    paths = []
    for position, kind in enumerate(kinds):
        for n in range(8, 8 + each):
            path = desk.folder / pattern.format(k=kind, n=n)
            path.parent.mkdir(parents=True, exist_ok=True)
            draw(n + each * position).save(path)
            paths.append(str(path))
    return paths


def listed(data, **options):
    splits = find_splits(data, DataOptions(**options))
    return sorted(str(example) for pictures in splits.values() for example in pictures.examples)


@pytest.mark.parametrize(
    ("pictures", "others"),
    [
        ("{k}/Imgs/exp_{n}.jpg", "{k}/Imgs/exp_{n}.png"),
        ("{k}/{n}.png", "{k}/{n}m.png"),
        ("{k}/{n}.png", "{k}/roi-{n}.bmp"),
        ("{k}/{n}.jpg", "{k}/{n}.jpg.png"),
        ("{k}/{n}.jpg", "{k}/{n}_b.jpg"),
        ("{k}/{n}_sat.jpg", "{k}/{n}_map.png"),
        ("{k}/image_{n}.png", "{k}/label_{n}.png"),
        ("{k}/{n}.jpg", "{k}/regions/{n}.png"),
        ("{k}/rgb/{n}.png", "{k}/maps/{n}.png"),
        ("rgb/{k}/{n}.jpg", "maps/{k}/{n}_x.png"),
        ("train/{k}/{n}.jpg", "train/{k} GT/{n}.png"),
        ("{k}/{n}.jpg", "{k}_areas/{n}.png"),
    ],
)
def test_masks_are_left_out_whatever_their_names(desk, pictures, others):
    photos = put(desk, pictures, photo)
    left_out = put(desk, others, region, KINDS[:2]) + put(desk, others, black, KINDS[2:])
    summary = desk.finds(labelled=12, unlabelled=0, warns="Masks are not pictures to classify")
    assert sorted(entry["path"] for entry in summary["left_out"]) == sorted(left_out)
    assert all("mask" in entry["reason"] for entry in summary["left_out"])
    assert listed(desk.folder) == sorted(photos)


@pytest.mark.parametrize(
    "draw",
    [
        lambda n: region(n).filter(ImageFilter.GaussianBlur(2)),
        lambda n: region(n).resize((45, 45)).resize((SIDE, SIDE), Image.Resampling.LANCZOS),
        lambda n: region(n).convert("1"),
        lambda n: region(n, 0, ground=255),
        lambda n: region(n, (255, 0, 0, 255), "RGBA"),
        lambda n: Image.fromarray(np.asarray(class_values(n)).astype(np.uint16)),
        class_values,
        palette,
        digit,  # as the mask of a crack is
        black,
    ],
)
def test_kinds_of_mask(desk, draw):
    photos = put(desk, "{k}/{n}.jpg", photo)
    put(desk, "{k}/{n}.png", draw)
    assert listed(desk.folder) == sorted(photos)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (photo, photo),
        (photo, strokes),
        (photo, dark_frame),
        (photo, cut_out),
        (photo, lambda n: region(n).resize((32, 32))),
        (strokes, strokes),
        (digit, digit),
        (region, region),
        (black, black),
        (lambda n: region(n, 140, ground=60), lambda n: region(n, 140, ground=60)),
    ],
)
def test_real_pictures_stay_beside_their_namesakes(desk, first, second):
    paths = put(desk, "{k}/{n}.jpg", first) + put(desk, "{k}/{n}.png", second)
    assert listed(desk.folder) == sorted(paths)


@pytest.mark.parametrize("draw", [region, digit, strokes, black])
@pytest.mark.parametrize("kind", ["cat", "photos"])
def test_classes_that_are_numbered_alike_stay(desk, draw, kind):
    paths = put(desk, "{k}/{n}.png", photo, [f"train/{kind}", f"test/{kind}"])
    paths += put(desk, "{k}/{n}.png", draw, ["train/other", "test/other"])
    assert listed(desk.folder) == sorted(paths)


def test_a_dark_jpeg_of_the_same_scene_stays(desk):
    paths = put(desk, "{k}/{n}.jpg", photo) + put(desk, "{k}/{n}_night.jpg", lambda n: region(n, 2))
    assert listed(desk.folder) == sorted(paths)


def test_splits_named_like_masks_stay(desk):
    paths = put(desk, "seg_train/{k}/{n}.jpg", photo) + put(desk, "seg_test/{k}/{n}.jpg", photo)
    assert listed(desk.folder) == sorted(paths)


def test_a_longer_number_or_a_lone_dark_frame_is_no_mask(desk):
    paths = put(desk, "{k}/{n}.png", photo) + put(desk, "{k}/{n}0.png", digit)
    paths += put(desk, "{k}/{n}_dark.png", black, each=1)
    assert listed(desk.folder) == sorted(paths)


def test_few_files_of_a_long_series_are_decoded_and_a_photo_in_it_stays(desk, monkeypatch):
    photos = put(desk, "{k}/{n}.jpg", photo, each=40)
    *_, last = put(desk, "{k}/{n}.png", region, each=40)
    photo(0).save(last)
    read = masks.read_grey_preview
    decoded = []
    monkeypatch.setattr(masks, "_CONVINCING_RUN", 5)
    monkeypatch.setattr(masks, "read_grey_preview", lambda source, limit: decoded.append(source) or read(source, limit))
    assert listed(desk.folder) == sorted([*photos, last])
    assert len(decoded) < 30


def test_archives_patterns_and_other_commands_leave_them_out_too(desk, tmp_path):
    photos = sorted(put(desk, "{k}/{n}.jpg", photo))
    put(desk, "{k}/{n}.png", region)
    assert listed(desk.folder, label_from="^([^/]+)/") == photos
    assert sorted(map(str, list_all_pictures(desk.folder, DataOptions()))) == photos
    desk.finds(shutil.make_archive(tmp_path / "tiles", "zip", desk.folder), labelled=12, warns="Masks are")
    [shard] = sightsmith.pack(desk.folder, tmp_path / "shards").glob("*.tar")
    with tarfile.open(shard) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".png")]


def test_what_the_user_labels_stays(desk):
    paths = put(desk, "images/{k}{n}.jpg", photo) + put(desk, "images/{k}{n}_shape.png", region)
    assert listed(desk.folder, label_from=r"\.(\w+)$") == sorted(paths)

    rows = [(n, kind) for kind in KINDS for n in range(8, 12)]
    desk.table("labels.csv", "path,label", "{k}{n}_shape.png,{k}", rows)
    assert listed(desk.folder) == sorted(paths[12:])
    desk.finds(labelled=12, unlabelled=12, left_out=[])

    desk.table("labels.csv", "path,mask,label", "images/{k}{n}.jpg,images/{k}{n}_shape.png,{k}", rows)
    desk.finds(labelled=12, unlabelled=0, warns="Masks are")


@pytest.mark.parametrize("others", ["{k}/x{n}00.png", "{k}/{n}00_seg.jpg", "{k}/drawn/{n}00.jpg.png"])
def test_the_glob_for_suspected_masks_works(desk, capsys, others):
    photos = put(desk, "seg_train/{k}/{n}.jpg", photo) + put(desk, "seg_test/{k}/{n}.jpg", photo)
    put(desk, f"seg_train/{others}", region)
    sightsmith.data(desk.folder)
    [advice] = re.findall(r"look like masks.*--ignore (.*)\.$", capsys.readouterr().err, re.MULTILINE)
    [glob] = split_command(advice)
    assert listed(desk.folder, ignore=[glob]) == sorted(photos)


def test_without_a_glob_that_fits_the_advice_is_in_words(desk):
    put(desk, "{k}/{n}.png", photo)
    put(desk, "{k}/{n}1.png", region)
    desk.finds(labelled=24, warns="if they are, move them out of the data")
