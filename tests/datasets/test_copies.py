"""Copies are told from look-alikes by their pixels, and every command gives the same answer."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import part, saved_as, texture, write_pictures
from PIL import Image, ImageDraw

import sightsmith


def form(ticked, seed=0):
    """A scanned page of boxes, of which some are ticked."""
    page = Image.new("L", (300, 400), 240)
    draw = ImageDraw.Draw(page)
    for line in range(12):
        draw.rectangle((30, 30 + 30 * line, 60 + 15 * line, 40 + 30 * line), fill=60)
        draw.rectangle((260, 30 + 30 * line, 270, 40 + 30 * line), outline=0)
        if line in ticked:
            draw.line((262, 35 + 30 * line, 265, 38 + 30 * line, 268, 32 + 30 * line), fill=0)
    noise = np.random.default_rng(seed).normal(0, 2, (400, 300))
    return Image.fromarray((np.asarray(page) + noise).clip(0, 255).astype(np.uint8))


def names(families):
    return sorted(sorted(Path(path).name for path in family) for family in families)


def written(table):
    with table.open(newline="") as stream:
        return [row["label"] for row in csv.DictReader(stream)]


@pytest.mark.parametrize(("count", "ending"), [(4, "png"), (24, "png"), (24, "jpg")])
def test_filled_in_forms_are_no_copies(tmp_path, capsys, count, ending):
    for number in range(count):
        saved_as(form({number % 2}, number), tmp_path / "data" / ("yes", "no")[number % 2] / f"{number}.{ending}")
    found = sightsmith.audit(tmp_path / "data", weights="none", write=tmp_path / "clean.csv")
    assert (found["duplicates"], found["written"]["count"]) == ([], count)
    sightsmith.data(tmp_path / "data")
    assert "same picture" not in capsys.readouterr().err


def test_a_tick_tells_two_forms_apart_though_one_was_resized(tmp_path):
    saved_as(form({0}), tmp_path / "a/first.png")
    saved_as(form({0}).resize((240, 320)), tmp_path / "a/again.jpg", quality=70)
    saved_as(form({0, 5}).resize((240, 320)), tmp_path / "a/other.jpg", quality=80)
    assert names(sightsmith.audit(tmp_path, weights="none")["duplicates"]) == [["again.jpg", "first.png"]]


def test_a_copy_among_many_parts_is_found_by_audit_and_by_train(tmp_path, capsys):
    for number in range(30):
        saved_as(part(number, "r" * (number % 2)), tmp_path / ("good", "bad")[number % 2] / f"{number:02}.png")
    Image.open(tmp_path / "good/28.png").save(tmp_path / "bad/again.bmp")
    found = sightsmith.audit(tmp_path, weights="none")
    assert names(found["duplicates"]) == names(found["across_classes"]) == [["28.png", "again.bmp"]]
    assert names(group["paths"] for group in sightsmith.data(tmp_path)["found_groups"]) == names(found["duplicates"])
    assert "in two classes, or has two values (1 in all)" in capsys.readouterr().err


def test_a_mirrored_picture_may_have_another_label(tmp_path):
    for number in range(4):
        saved_as(texture(number, 32), tmp_path / f"data/left/{number}.png")
        saved_as(texture(number, 32).transpose(Image.Transpose.FLIP_LEFT_RIGHT), tmp_path / f"data/right/{number}.png")
    found = sightsmith.audit(tmp_path / "data", weights="none", write=tmp_path / "clean.csv")
    assert (len(found["duplicates"]), found["written"]["count"]) == (4, 8)


def test_cleaning_never_empties_a_class(tmp_path, capsys):
    data = write_pictures(tmp_path / "data", 4)
    shutil.copytree(data / "red", data / "crimson")
    sightsmith.audit(data, weights="none", write=tmp_path / "clean.csv")
    assert set(written(tmp_path / "clean.csv")) == {"blue", "crimson", "green", "red"}
    assert "would leave no picture of crimson, red" in capsys.readouterr().err


def test_a_class_that_is_one_group_is_not_called_mislabelled(tmp_path, frozen):
    files = sorted(write_pictures(tmp_path, 12).glob("*/*"))
    rows = [f"{file},{file.parent.name},{'one' if file.parent.name == 'red' else file.name}" for file in files]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,group", *rows]))
    found = sightsmith.audit(tmp_path / "t.csv", **frozen)
    assert found["labels_judged_by"] and not found["label_issues"]


def test_real_bottles_are_all_kept(shared_data, tmp_path, capsys):
    found = sightsmith.audit(shared_data / "bottle/test", weights="none", write=tmp_path / "clean.csv")
    assert (found["duplicates"], found["repeated_shots"], found["written"]["count"]) == ([], [], 83)
    assert sightsmith.data(shared_data / "bottle/test")["groups"] == 83
    assert "same picture" not in capsys.readouterr().err
