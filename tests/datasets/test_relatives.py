"""Tables, folders and labels as people keep them are read as they were meant."""

import pytest
from desk import KINDS
from helpers import quoted
from PIL import Image, ImageDraw

from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.options import DataOptions


def counts_of(data, **options):
    layout = read_layout(data, DataOptions(**options))
    return dict(layout.splits["train"].class_counts()), len(layout.unlabelled)


@pytest.mark.parametrize("marker", ["N/A", "-", "nan"])
def test_the_empty_label_goes_to_missing_markers_but_not_to_unknown_labels(desk, marker):
    rows = desk.put("images/{n}.png", 2, ["dent", "?"]) + desk.put("images/{n}.png", 3, [marker])
    (desk.folder / "t.csv").write_text("path,label\n" + "".join(f"images/{n}.png,{kind}\n" for n, kind in rows))
    assert counts_of(desk.folder, empty_label="good") == ({"dent": 2, "good": 3}, 2)


def test_the_empty_label_goes_to_rows_of_zeros(desk):
    desk.table("t.csv", "path," + ",".join(KINDS), "images/{n}.png,{hot}", desk.put("images/{n}.png"))
    with (desk.folder / "t.csv").open("a") as table:
        table.writelines(f"images/{n}.png,0,0,0\n" for n, _ in desk.put("images/{n}.png", 4, ["good"]))
    assert counts_of(desk.folder, empty_label="good") == (dict.fromkeys(KINDS, 5) | {"good": 4}, 0)


def test_the_empty_label_goes_to_the_pictures_that_a_list_of_defects_omits(desk):
    desk.table("t.csv", "path,label", "images/{n}.png,{k}", desk.put("images/{n}.png", kinds=["cat"]))
    desk.put("images/{n}.png", 6, ["good"])
    desk.put("unlabelled/{n}.png", 2, ["any"])
    desk.refuses("--empty-label good")
    desk.finds(flags={"empty_label": "good"}, warns="(6) as good", classes=["cat", "good"], labelled=11, unlabelled=2)

    # A table that has the class lists its pictures too, so the others are merely unlabelled.
    assert counts_of(desk.folder, empty_label="cat") == ({"cat": 5}, 8)
    [warning] = read_layout(desk.folder / "t.csv", DataOptions(empty_label="good")).warnings
    assert "labels no picture" in warning


def test_a_table_in_each_folder_is_not_passed_over(desk):
    for site in ("North", "South"):
        desk.table(f"{site}/seen.csv", "file,species", "{n}.png,{k}", desk.put(site + "/{n}.png"))
    desk.refuses(quoted(r"North.seen.csv or the folders.*--label-column species.*--ignore '\*.csv'"))
    desk.finds(flags={"label_column": "species"}, labelled=30)
    desk.finds(flags={"ignore": ["*.csv"]}, classes=["North", "South"], labelled=30)


def test_tables_that_repeat_their_class_folders_stop_nothing(desk):
    for kind in KINDS:
        desk.table(f"{kind}/seen.csv", "file,label", "{n}.png,{c}", desk.put("{k}/{n}.png", kinds=[kind]))
    desk.finds(warns="seen.csv", labelled=15)


@pytest.mark.parametrize("name", ["labels.xls", "labels.ods"])
def test_a_spreadsheet_that_cannot_be_read_is_named(desk, name):
    desk.put("{k}/{n}.png")
    (desk.folder / name).write_bytes(b"PK")
    desk.finds(warns=f"{name} is not read", unlabelled=0)


@pytest.mark.parametrize(("pattern", "first"), [("{:.1f}", "<0.5"), ("pH{:.1f}", "pH0.5")])
def test_measurements_are_not_taken_for_classes(desk, pattern, first):
    labels = [first, *(pattern.format(1 + step * 0.3) for step in range(14))]
    rows = desk.put("images/{n}.png", 1, labels)
    (desk.folder / "t.csv").write_text("path,label\n" + "".join(f"images/{n}.png,{kind}\n" for n, kind in rows))
    desk.refuses("different numbers.*--numeric")


def test_a_lone_folder_of_a_new_measurement_is_scored(desk):
    desk.put("train/{k}/{n}.png", 2, [f"{value} ppm" for value in range(4, 16)])
    desk.put("test/{k}/{n}.png", 3, ["3 ppm"])
    desk.finds(flags={"numeric": True}, classes=["value"], test=3, groups=24)


def test_a_mask_may_have_any_word_before_its_pictures_number(desk):
    for number, kind in desk.put("{k}/img_{n}.png"):
        with Image.open(desk.folder / kind / f"img_{number}.png") as picture:
            mask = Image.new("L", picture.size)
        ImageDraw.Draw(mask).rectangle((2, 2, mask.width // 2, mask.height // 2), fill=255)
        mask.save(desk.folder / kind / f"roi_{number}.png")
    desk.finds(warns="Masks are not pictures", labelled=15)
