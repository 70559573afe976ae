"""The review table is the user's: review changes only the cells that a decision changes."""

import csv
import io
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from helpers import needs_links, write_pictures
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.curation.labelling import editable_table
from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import Listing, ReviewItem, id_of
from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.curation.labelling.renaming import rename_class
from sightsmith.curation.review import open_listing
from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.grouping.signatures import check_from_previews
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.random_draws import memory_file
from sightsmith.datasets.reader import DecodeOptions

QUIET = editable_table.QUIET_SECONDS


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(editable_table, "QUIET_SECONDS", 0)


class Desk:
    """Pictures named 0.png and so on in photos/, and a review of them."""

    def __init__(self, folder, count=12):
        self.folder, self.photos, self.table = folder, folder / "photos", folder / "labels.csv"
        self.photos.mkdir()
        for number in range(count):
            self.add(f"{number}.png", number)

    def add(self, name, shade):
        (self.photos / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), shade).save(self.photos / name)

    def move(self, old, new):
        (self.photos / new).parent.mkdir(exist_ok=True)
        (self.photos / old).rename(self.photos / new)

    def start(self, data=None, **flags):
        self.store = LabelStore(self.table, open_listing(data or self.photos, None, self.table, DataOptions(**flags)))
        self.store.decide({})
        return self

    def give(self, name, label, source="person"):
        id = id_of(f"photos/{name}" + ".png" * isinstance(name, int))
        assert self.store.decide({id: (self.store[id], LabelDecision(label, source))}) == []

    def seen(self):
        """Each picture's label, or why it has none."""
        store = self.store
        store.refresh(folders=True)
        return {store.items[id].path.removeprefix("photos/"): store[id].label or store[id].source for id in store.order}

    def labels(self):
        return {name: label for name, label in self.seen().items() if label}

    @property
    def text(self):
        return self.table.read_bytes().decode()

    @text.setter
    def text(self, text):
        before = read_stamp(self.table)
        self.table.write_bytes(text.encode())
        if before:  # the clock of a file system is coarse
            os.utime(self.table, ns=(before[1] + 100, before[1] + 100))  # Windows counts in steps of 100 ns

    def trained(self, **flags):
        splits = read_layout(self.table, DataOptions(**flags)).splits.values()
        return {e.name.removeprefix("photos/"): e.label for part in splits for e in part.examples}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def begun(desk):
    desk.start()
    for number, label in enumerate("aba"):
        desk.give(number, label)
    assert desk.text == "path,label,source\nphotos/0.png,a,person\nphotos/1.png,b,person\nphotos/2.png,a,person\n"
    return desk


restarting = pytest.mark.parametrize("restart", [False, True])


@restarting
def test_groups_and_splits_that_the_user_adds_stay(begun, restart):
    begun.text = text = (
        "path,label,source,group,split\nphotos/0.png,a,person,plantX,Train\n"
        "photos/1.png,b,person,plantX,train\nphotos/2.png,a,person,plantY,Valid\n"
    )
    (begun.start() if restart else begun).give(3, "b")
    assert begun.text == text + "photos/3.png,b,person,,train\n"
    assert begun.store.items[id_of("photos/2.png")].split == "val"
    splits = read_layout(begun.table).splits
    assert [e.group for e in splits["train"].examples] == ["plantx", "plantx", ""] and len(splits["val"]) == 1


@pytest.mark.parametrize(("title", "cells", "new"), [("fold", ("train", "val"), "train"), ("is_train", "10", "1")])
def test_a_new_row_fits_any_column_of_splits(desk, title, cells, new):
    desk.text = text = f"path,label,source,{title}\nphotos/0.png,a,,{cells[0]}\nphotos/1.png,a,,{cells[1]}\n"
    desk.start().give(2, "a")
    assert desk.text == f"{text}photos/2.png,a,person,{new}\n" and len(read_layout(desk.table).splits["train"]) == 2


@pytest.mark.parametrize("itself", [False, True])
def test_rows_without_a_label_stay_and_are_offered(begun, itself):
    begun.text = text = begun.text + "photos/7.png,\nphotos/8.png\n"
    begun.start(begun.table if itself else None)
    assert begun.text == text and begun.seen()["7.png"] == begun.seen()["8.png"] == ""
    begun.give(7, "b")
    assert begun.text == text.replace("7.png,", "7.png,b,person")
    begun.give(7, "", "")
    begun.give(8, "", "left out")
    assert begun.text.endswith("photos/7.png,,\nphotos/8.png,,left out\n")
    assert begun.trained() == {"0.png": "a", "1.png": "b", "2.png": "a"}
    assert "8.png" not in begun.trained(multi_label=True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'path,label,source,notes\nphotos/0.png,a,person,"two\r\nlines, ""quoted"""\n"photos/1.png",,, as typed \n',
            'path,label,source,notes\nphotos/0.png,b,person,"two\r\nlines, ""quoted"""\n"photos/1.png",,, as typed \n'
            "photos/2.png,c,person,\n",
        ),
        (
            "path,label,\nphotos/0.png,a,",
            "path,label,,source\nphotos/0.png,b,,person\nphotos/2.png,c,,person\n",
        ),
        (
            "\ufeffMy plants;;\r\n\r\n Label ;Source;File Name\r\na;Ann;photos\\0.PNG\r\n;;\r\n",
            "\ufeffMy plants;;\r\n\r\n Label ;Source;File Name;review_source\r\nb;Ann;photos\\0.PNG;person\r\n;;\r\n"
            "c;;photos/2.png;person\r\n",
        ),
        (
            "PATH\tCLASS\r{folder}/photos/0.png\ta\r./photos/1.png\t007\r",
            "PATH\tCLASS\tsource\r{folder}/photos/0.png\tb\tperson\r./photos/1.png\t007\rphotos/2.png\tc\tperson\r",
        ),
        (
            "sep=|\npath|label\nC:\\me\\photos\\0.png|a\npath|label\n",
            "sep=|\npath|label|source\nC:\\me\\photos\\0.png|b|person\npath|label|source\nphotos/2.png|c|person\n",
        ),
    ],
)
def test_a_table_stays_as_people_save_it(desk, before, after):
    desk.text = before = before.format(folder=desk.folder)
    assert desk.start().labels()["0.png"] == "a" and desk.text == before and len(desk.seen()) == 12
    desk.give(0, "b")
    desk.give(2, "c")
    assert desk.text == after.format(folder=desk.folder) and not desk.store.problems
    assert desk.trained() == desk.labels()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSurvey;;\r\n\r\n Class ;File Name;Set\r\n007;photos\\0.PNG;Training\r\n;;\r\nb;./photos/1;Valid\r\n",
        'path,label,note\nphotos/0.png,a,"two\nlines"\npath,label,note\n,,a remark\n"photos/1.png", "b"',
        "sep=\t\rimage\ttarget\tis_valid\rC:\\me\\photos\\0.png\t1.0\t\rphotos/1.png\t0\tTRUE\rphotos/2.png\t-1\t0",
        "path|label|group\nphotos/0.png|-1|Cafe\u0301\nphotos/1.png|1|CAF\u00c9\nphotos/2.png|NaN|x\nphotos/3.png|1|'=p",
        "path,label,split\nphotos/0.png,cafe\u0301,myTrain\nphotos/1.png,caf\u00e9,heldTest\nphotos/2.png,,",
        "path,label,fold\nphotos/0.png,'=a,train\nphotos/1.png,['NA'],test\nphotos/2.png,#N/A,test",
        "path,label,Source\nphotos/0.png,a,person\nphotos/1.png,,left out\nphotos/2.png,b,left out\n"
        "photos/3.png,b,confirmed\nphotos/4.png,a,Ann\nphotos/5.png,a,checked",
        "path,label\nphotos/0.png,\nphotos/0.png,a\n/data/local-files/?d=photos/1.png,b\nphotos/1.png,b",
    ],
)
def test_train_and_review_read_awkward_tables_alike(desk, text):
    desk.text = text
    memory_file(desk.table).touch()  # so that a column "source" is review's, whatever else has been typed into it
    layout = read_layout(desk.table)
    for_training = {
        example.name: (example.label, split, example.group, example.hard)
        for split, part in layout.splits.items()
        for example in part.examples
    }

    store = desk.start(desk.table).store
    for_review, left_out = {}, set()
    for id, (label, source) in store.decisions.items():
        item = store.items[id]
        if label:
            for_review[item.path] = (label, item.split, item.example.group, source in ("person", "confirmed"))
        elif source == "left out":
            left_out.add(item.file)

    assert len(for_training) >= 2 and for_review == for_training
    assert left_out == {path for path, reason in layout.left_out.items() if reason == "it was left out in review"}
    assert desk.text == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\npath;label\nphotos/0.png,a\n", "has a header divided by ',' and divided by ';'"),
        (b"file,photo,label\nphotos/0.png,photos/1.png,a\n", "several columns that could hold the path"),
        (b"path,label\nphotos/0.png,caf\xe9\n", "is not UTF-8 text"),
    ],
)
def test_train_and_review_refuse_tables_alike(desk, content, message):
    desk.table.write_bytes(content)
    with pytest.raises(SightsmithError, match=message) as from_train:
        desk.trained()
    with pytest.raises(SightsmithError) as from_review:
        desk.start()
    assert str(from_review.value) == str(from_train.value)


def test_a_table_that_is_its_own_data_is_read_with_the_flags(desk):
    desk.text = "foto,kind\n0.png,a\n1.png,\n"
    store = desk.start(desk.table, path_column="foto", label_column="kind", pictures="photos").store
    store.decide({id_of("1.png"): (LabelDecision(), LabelDecision("b", "person"))})
    assert desk.text == "foto,kind,source\n0.png,a\n1.png,b,person\n"


@restarting
@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("blank", [False, True])
def test_a_label_that_was_taken_away_stays_away(begun, restart, number, blank):
    row = begun.text.splitlines(True)[number + 1]
    begun.text = text = begun.text.replace(row, f"photos/{number}.png,,person\n" * blank)
    (begun.start() if restart else begun).give(5, "b")
    assert begun.text == text + "photos/5.png,b,person\n" and begun.seen()[f"{number}.png"] == ""


def test_so_does_one_that_came_with_the_data(tmp_path):
    desk = Desk(tmp_path, 0)
    write_pictures(desk.photos, 2)
    desk.start()
    desk.text = text = desk.text.replace("photos/red/red01.png,red,data\n", "").replace("0.png,blue", "0.png,")
    desk.move("red/red01.png", "red/other.png")
    assert len(desk.labels()) == len(desk.start().labels()) == 4 and desk.text == text
    desk.add("red/new.png", 1)
    desk.add("grey/new.png", 2)
    desk.move("green/green00.png", "blue/green00.png")  # a correction, made in the folders
    assert [desk.labels()[name] for name in ("red/new.png", "grey/new.png", "blue/green00.png")] == [
        "red",
        "grey",
        "blue",
    ]
    assert desk.trained() == desk.labels()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_decisions_that_a_spreadsheet_had_not_seen_are_written_back(begun, count):
    opened = begun.text.replace("source\n", "source,notes\n").replace("1.png,b,person", "1.png,,person,unsure")
    for number in range(3, 3 + count):
        begun.give(number, "c")
    for _ in range(2):  # the spreadsheet stays open
        begun.text = opened
        assert begun.labels() == {"0.png": "a", "2.png": "a"} | {f"{3 + n}.png": "c" for n in range(count)}
        assert begun.text == opened + "".join(f"photos/{3 + n}.png,c,person,\n" for n in range(count))
        assert f"{count} of your latest" in begun.store.notice["text"]
        opened = opened.replace("unsure", "very unsure")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.png,a,person", "0.png,,person"),
        ("0.png,a,person", "0.png,,"),
        ("photos/0.png,a,person\n", ""),
        ("photos/0.png,a,person\nphotos/1.png,b,person", "photos/1.png,b,person\nphotos/0.png,a,person"),
    ],
)
def test_a_single_decision_is_written_back_whatever_else_the_save_changed(begun, old, new):
    opened = begun.text.replace(old, new)
    begun.give(3, "c")
    begun.text = opened
    assert begun.labels()["3.png"] == "c" and begun.text == f"{opened}photos/3.png,c,person\n"


@restarting
def test_a_picture_that_is_left_out_keeps_its_row(tmp_path, restart):
    desk = Desk(tmp_path, 1)
    write_pictures(desk.photos, 1)
    desk.start().give(0, "red")
    text = desk.text
    for name in ("red/red00.png", 0):
        (desk.start() if restart else desk).give(name, "", "left out")
    assert desk.text == text.replace(",red,data", ",,left out").replace(",red,person", ",,left out")


@pytest.fixture
def sorted_desk(tmp_path):
    """A review of class folders with two pictures each."""
    desk = Desk(tmp_path, 0)
    write_pictures(desk.photos, 2)
    return desk.start()


@restarting
@pytest.mark.parametrize("how", ["on the page", "after checking", "in a spreadsheet"])
def test_a_photo_in_the_folder_of_a_renamed_class_gets_the_new_name(sorted_desk, restart, how):
    desk = sorted_desk
    if how == "after checking":
        desk.give("red/red00.png", "red", "checked")
        desk.give("red/red01.png", "red", "checked")
    if how == "in a spreadsheet":
        desk.text = desk.text.replace(",red,", ",rose,")
    else:
        rename_class(desk.store, "red", "rose")
    desk.add("red/new.png", 1)
    desk.move("blue/blue00.png", "red/blue00.png")
    labels = (desk.start() if restart else desk).labels()
    assert [label for name, label in labels.items() if name.startswith("red/")] == ["rose"] * 4
    desk.move("red/new.png", "green/new.png")
    assert desk.labels()["green/new.png"] == "green"


def test_classes_that_swapped_their_names_keep_them(sorted_desk):
    for old, new in [("red", "x"), ("blue", "red"), ("x", "blue")]:
        rename_class(sorted_desk.store, old, new)
    sorted_desk.add("red/new.png", 1)
    assert sorted_desk.labels()["red/new.png"] == "blue"


def test_one_corrected_label_renames_no_class(sorted_desk):
    sorted_desk.add("grey/first.png", 1)
    sorted_desk.seen()
    sorted_desk.text = sorted_desk.text.replace(",grey,", ",blue,")
    sorted_desk.add("grey/second.png", 2)
    assert sorted_desk.labels()["grey/second.png"] == "grey"


@restarting
def test_a_photo_that_takes_the_name_of_another_does_not_take_its_decision(begun, restart):
    begun.give(3, "", "left out")
    opened = begun.text
    begun.add("1.png", 99)
    begun.add("3.png", 98)
    assert (begun.start() if restart else begun).labels() == {"0.png": "a", "2.png": "a"} == begun.trained()
    begun.text = opened.replace("0.png,a", "0.png,b")  # from a spreadsheet that was open all along
    assert begun.labels() == {"0.png": "b", "2.png": "a"}

    # The offer to put the decisions back outlasts the command.
    offered = {change["id"]: change["was"] for change in begun.start().store.notice["changes"]}
    assert offered == {id_of("photos/1.png"): ("b", "person"), id_of("photos/3.png"): ("", "left out")}
    begun.give(1, "c")
    begun.give(3, "c")
    assert not begun.start().store.notice


def test_in_a_class_folder_it_gets_the_label_of_the_folder(sorted_desk):
    sorted_desk.give("red/red00.png", "blue", "checked")
    text = sorted_desk.text
    sorted_desk.add("red/red00.png", 1)
    sorted_desk.add("red/red01.png", 2)
    sorted_desk.seen()
    assert sorted_desk.text == text.replace("blue,checked", "red,data")


def test_a_label_that_was_typed_for_the_new_photo_stands(begun):
    begun.add("1.png", 99)
    begun.text = begun.text.replace("1.png,b", "1.png,c")
    assert begun.labels()["1.png"] == "c"


def test_a_photo_that_was_only_saved_again_keeps_its_label(desk):
    file = desk.photos / "0.png"
    photo = Image.linear_gradient("L")
    photo.save(file)
    desk.start().give(0, "a")
    item = desk.store.items[id_of("photos/0.png")]
    [checked] = check_from_previews([item.example], DecodeOptions())
    desk.store.record_fingerprints([(item, checked.example)])

    file.write_bytes(file.read_bytes()[:40])  # as while it is being written
    assert desk.labels() == {"0.png": "a"}
    for version in (photo.resize((100, 100)), photo.rotate(90)):
        version.save(file, "JPEG")
        assert desk.labels() == {"0.png": "a"} == desk.start().labels()
    Image.radial_gradient("L").save(file)
    assert not desk.labels()


def test_rows_have_the_numbers_that_a_spreadsheet_shows(desk):
    desk.text = 'path,label,notes\nphotos/0.png,a,"one\r\ntwo\nthree"\n\nphotos/1.png,b\nphotos/2.png,#N/A,"x\ny"\n'
    assert "row 5: #N/A" in desk.start().store.problems[0]
    assert any(warning.endswith("left out: 5.") for warning in read_layout(desk.table).warnings)

    desk.give(3, "a")
    desk.text += "photos/gone.png,a\n"
    desk.give(3, "", "")
    assert "row 6: no picture" in desk.store.problems[1]
    desk.text += 'photos/4.png,"a\nb\n'
    with pytest.raises(SightsmithError, match="row 7 has an unclosed quote"):
        desk.start()
    with pytest.raises(SightsmithError, match="row 7 has a line break"):
        desk.trained()


@restarting
def test_a_source_column_of_the_users_own_is_neither_read_nor_written(desk, restart):
    desk.text = text = "path,label,source\nphotos/0.png,a,drone\nphotos/1.png,b,person\nphotos/2.png,,left out\n"
    desk.start()
    assert list((desk.start() if restart else desk).store.decisions.values()) == [("a", "data"), ("b", "data")]
    assert desk.text == text
    desk.give(1, "c", "checked")
    desk.give(3, "a", "confirmed")
    desk.text = text.replace("drone", "data")  # from an older spreadsheet, and with only review's words left
    assert desk.labels() == desk.start().labels() == {"0.png": "a", "1.png": "c", "3.png": "a"}
    assert desk.text == (
        "path,label,source,review_source\nphotos/0.png,a,data\nphotos/1.png,c,person,checked\n"
        "photos/2.png,,left out\nphotos/3.png,a,,confirmed\n"
    )


def test_every_kind_of_decision_is_written_back_but_a_typed_label_wins(begun):
    opened = begun.text
    begun.give(0, "c")
    begun.give(1, "", "left out")
    begun.give(2, "c", "checked")
    begun.give(3, "c")
    begun.give(3, "", "")
    begun.text = opened.replace("2.png,a", "2.png,typed")
    assert begun.labels() == {"0.png": "c", "1.png": "left out", "2.png": "typed"} == begun.start().labels()


def test_rows_deleted_from_the_latest_version_stay_away(begun):
    for number in range(3, 8):
        begun.give(number, "c")
    lines = begun.text.splitlines(True)
    begun.text = "".join(lines[:4] + lines[-1:])
    assert len(begun.labels()) == 4
    begun.text = lines[0]
    assert not begun.labels() and not begun.store.notice


@restarting
@pytest.mark.parametrize("itself", [False, True])
def test_decisions_follow_the_content(begun, restart, itself):
    begun.text = (
        begun.text.replace("source\n", "source,notes\n").replace("b,person", "b,person,mine") + "photos/3.png\n"
    )
    begun.start(data := begun.table if itself else None).give(3, "", "left out")
    for old, new in [("0.png", "x"), ("1.png", "0.png"), ("x", "1.png"), ("2.png", "in/two.png"), ("3.png", "out.png")]:
        begun.move(old, new)
    expected = {"1.png": "a", "0.png": "b", "in/two.png": "a", "out.png": "left out"}
    assert (begun.start(data) if restart else begun).labels() == expected == begun.start(data).labels()
    assert "photos/0.png,b,person,mine\n" in begun.text and len(begun.trained()) == 3
    assert json.loads(begun.store.notes_file.read_text("utf-8")) == {"photos/out.png": "left out"}


def test_a_row_whose_picture_has_gone_stays_and_does_not_count(begun):
    text = begun.text
    shutil.move(begun.photos / "1.png", begun.folder / "away.png")
    assert begun.labels() == {"0.png": "a", "2.png": "a"} and len(begun.seen()) == 11 and begun.text == text
    assert "row 3: no picture" in begun.store.problems[0]
    shutil.move(begun.folder / "away.png", begun.photos / "back.png")
    assert begun.labels()["back.png"] == "b" and not begun.store.problems


def test_deleting_a_copy_that_was_left_out_leaves_the_other_in(begun):
    shutil.copy(begun.photos / "5.png", begun.photos / "copy.png")
    begun.seen()
    begun.store.record_fingerprints((item, item.example) for item in begun.store.items.values())
    begun.give("copy.png", "", "left out")
    (begun.photos / "copy.png").unlink()
    assert begun.seen()["5.png"] == ""


@pytest.mark.parametrize("when", ["running", "stopped", "by release 0.2"])
def test_sorting_into_folders_gives_no_label(begun, when):
    for number in range(11):
        begun.move(f"{number}.png", f"week{1 + number // 6}/{number}.png")
    if when == "by release 0.2":
        begun.store.memory.file.unlink()
    expected = {"week1/0.png": "a", "week1/1.png": "b", "week1/2.png": "a"}
    assert (begun if when == "running" else begun.start()).labels() == expected == begun.trained()
    begun.add("week3/new.png", 99)
    assert begun.start().labels() == expected and len(begun.seen()) == 13


def test_class_folders_that_become_weeks_give_no_label(tmp_path):
    desk = Desk(tmp_path, 0)
    files = sorted(write_pictures(desk.photos, 2).glob("*/*"))
    desk.start()
    for number, file in enumerate(files):
        desk.move(file, f"week{number % 2}/{file.name}")
    desk.add("week1/new.png", 1)
    assert sorted(desk.start().seen().values()) == ["", "blue", "blue", "green", "green", "red", "red"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("photos/0.png,b,", "rows 2, 5: one picture has two labels"),
        (",c,", "row 5: the label has no path"),
        ("photos/4.png,#N/A,", "row 5: #N/A is a spreadsheet's error"),
        ("photos/4.png,c;d,", "row 5: the cell holds several labels"),
        ("photos,c,", "row 5: no picture is at that path"),
        ("photos/4.png,,,remark", "row 5: a cell has no header"),
    ],
)
@restarting
def test_a_row_that_cannot_be_used_is_kept_and_named(begun, row, message, restart):
    begun.text = text = f"{begun.text}{row}\n"
    (begun.start() if restart else begun).give(9, "b")
    assert begun.text == text + "photos/9.png,b,person\n" and message in begun.store.problems[0]
    assert set(begun.labels().values()) == {"a", "b"} and len(begun.seen()) == 12


def test_undo_restores_the_cells_as_they_were_typed(desk):
    desk.text = text = "path,label,source\nphotos/0.png,a,\nphotos/0.png,b,\nphotos/1.png,#N/A,\nphotos/2.png,[7],\n"
    desk.start()
    for number, was in enumerate([("", ""), ("", ""), ("7", "data")]):
        desk.give(number, "c")
        assert desk.labels()[f"{number}.png"] == "c"
        desk.give(number, *was)
    assert desk.text == text


def test_a_name_in_source_outlasts_every_decision(begun):
    begun.text = begun.text.replace("0.png,a,person", "0.png,a,Ann")
    begun.seen()
    for label, source in [("b", "checked"), ("", "left out")]:
        begun.give(0, label, source)
        assert f"photos/0.png,{label},Ann\n" in begun.text
        assert begun.start().store[id_of("photos/0.png")] == (label, source)


def test_train_passes_over_what_has_no_label(desk):
    desk.text = "path,label,split,notes\nphotos/0.png,a,train\nphotos/1.png,,\n,,,a remark\nphotos/2.png,#N/A,train\n"
    assert desk.trained() == desk.start().labels() == {"0.png": "a"}
    desk.give(1, "b")
    assert "row 3: the split must be" in desk.store.problems[0]
    with pytest.raises(SightsmithError, match="row 3 has the split"):
        desk.trained()


@pytest.mark.parametrize(
    "content",
    [
        b"name,price\nrose,3\n",
        b"file,category\ninvoice.pdf,tax\n",
        b"photos/0.png,a\n",
        b'path,label\nphotos/0.png,"a\nphotos/1.png,b\n',
        "path,label\nphotos/0.png,ひまわり\n".encode("shift-jis"),
        "".join(["path,label\n", *(f"photos/{n}.png,a;b\n" for n in range(9))]).encode(),
    ],
)
def test_a_file_that_is_no_table_of_labels_is_refused_untouched(desk, cli, content):
    desk.table.write_bytes(content)
    status, _, said = cli("review", desk.photos, "--out", desk.table, "--port", 0)
    assert status == 2 and str(desk.table) in said and desk.table.read_bytes() == content
    assert {file.name for file in desk.folder.iterdir()} <= {"photos", "labels.csv", ".labels.csv.lock"}


@pytest.mark.parametrize("kept", [0, 7, 28, 53, None])
def test_a_half_saved_table_is_not_written_to(begun, kept):
    whole = begun.text
    begun.text = whole[:kept]
    if kept is None:
        begun.table.unlink()
    with pytest.raises(SightsmithError, match=r"half saved|no header"):
        begun.give(5, "b")
    assert not begun.table.exists() if kept is None else begun.text == whole[:kept]
    begun.text = whole
    begun.give(5, "b")
    assert begun.text == whole + "photos/5.png,b,person\n"


def test_a_save_that_is_under_way_is_waited_for(begun, monkeypatch):
    monkeypatch.setattr(editable_table, "QUIET_SECONDS", 4 * QUIET)
    header, rest = begun.text.replace("source", "source,notes").split("\n", 1)
    stream = begun.table.open("w", buffering=1, newline="")
    stream.write(header + "\n")
    threading.Timer(0.05, lambda: (stream.write(rest + "photos/9.png,z\n"), stream.close())).start()
    begun.give(5, "b")
    assert begun.text == f"{header}\n{rest}photos/9.png,z\nphotos/5.png,b,person,\n"


def test_a_save_in_the_middle_of_a_decision_is_not_overwritten(begun, monkeypatch):
    text, copy = begun.text + "photos/9.png,z\n", shutil.copymode

    def overtake(*files):
        begun.text = text
        monkeypatch.setattr(shutil, "copymode", copy)

    monkeypatch.setattr(shutil, "copymode", overtake)
    begun.give(5, "b")
    assert begun.text == text + "photos/5.png,b,person\n"


def test_a_decision_that_a_lock_stops_does_not_count(begun, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "The file is in use")

    text = begun.text
    with monkeypatch.context() as patch, pytest.raises(SightsmithError, match="close it in your spreadsheet"):
        patch.setattr(os, "replace", refuse)
        patch.setattr("sightsmith.support.held_files.PATIENCE_SECONDS", 0)
        begun.give(6, "b")
    begun.give(7, "b")
    assert begun.text == text + "photos/7.png,b,person\n" and begun.seen()["6.png"] == ""


@needs_links
def test_a_link_and_the_permissions_stay(begun):
    begun.table.rename(real := begun.folder / "real.csv").chmod(0o600)
    mode = real.stat().st_mode
    begun.table.symlink_to(real)
    begun.give(5, "b")
    assert begun.table.is_symlink() and "5.png" in real.read_text("utf-8") and real.stat().st_mode == mode


def test_a_table_of_release_0_2_opens_whole(tmp_path):
    desk = Desk(tmp_path, 0)
    write_pictures(desk.photos, {"blue": 2, "red": 3})
    desk.text = text = (
        "path,label,split,group,source\nphotos/blue/blue00.png,ひまわり,train,'=p1,person\n"
        'photos/blue/blue01.png,"[""a;b""]",train,p2,confirmed\nphotos/red/red00.png,\'=1,val,p3,checked\n'
        "photos/red/red01.png,red,val,p3,data\n"
    )
    (tmp_path / "labels.review.json").write_text('{"photos/red/red02.png": "left out"}')
    assert list(desk.start().store.decisions.values()) == [
        ("", "left out"), ("ひまわり", "person"), ("a;b", "confirmed"), ("=1", "checked"), ("red", "data"),
    ]  # fmt: skip
    assert desk.text == text and desk.store.items[id_of("photos/blue/blue00.png")].example.group == "=p1"


def test_excel_is_told_that_the_table_is_utf_8(begun):
    text = begun.text
    begun.give(5, "ひまわり")
    begun.give(6, "薔薇")
    assert begun.text == f"\ufeff{text}photos/5.png,ひまわり,person\nphotos/6.png,薔薇,person\n"


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_a_round_trip_through_libreoffice(begun):
    def convert(file, to, *more):
        profile = f"-env:UserInstallation={(begun.folder / 'profile').as_uri()}"
        words = ["soffice", profile, "--headless", *more, "--convert-to", to, "--outdir", begun.folder, file]
        subprocess.run(words, check=True, capture_output=True, timeout=180)

    for number, name in enumerate(["ひまわり", "=1+1", "a, b; c", "#N/A", 'say "hi"'], 3):
        begun.give(number, name)
    begun.text = begun.text.replace("source\n", "source,メモ\n").replace("b,person", 'b,person,"葉\nだけ"')
    begun.seen()
    convert(begun.table, "ods", "--infilter=CSV:44,34,76")  # commas and UTF-8, as chosen in its dialog
    begun.give(8, "薔薇")
    begun.give(9, "薔薇")
    before = begun.labels()
    convert(begun.folder / "labels.ods", "csv:Text - txt - csv (StarCalc):59,34,76")
    assert "薔薇" not in begun.text and begun.text.count(";") > 20
    assert begun.labels() == before == begun.trained() == begun.start().labels()
    assert '"葉\nだけ"' in begun.text and sightsmith.data(begun.table)["classes"] == sorted(set(before.values()))


def test_a_key_is_quick_at_the_limit(tmp_path, monkeypatch):
    cells = [f"photos/{number}.png" for number in range(200_000)]
    desk = Desk(tmp_path, 1)
    desk.text = "path,label,source,notes\n" + "".join(f"{cell},a,person,n\n" for cell in cells)
    listed = {id: ReviewItem(id, cell, Example(cell, "", cell), "train") for cell in cells for id in [id_of(cell)]}
    monkeypatch.setattr(
        Listing, "read", lambda self, *_, **__: vars(self).update(items=listed, labels_are_folder_names=True)
    )
    began = time.process_time()
    desk.start()
    read = time.process_time()
    for number in range(5):
        desk.give(number, "b")
        desk.store.refresh(folders=True)
    assert (time.process_time() - read) / 5 < (read - began) / 10 and desk.text.count(",b,person,n") == 5


_PICTURE, _TEXT = st.integers(0, 5), st.text("aB7 ,;|\"'é葉\n=", max_size=5)
_DECISION = st.sampled_from(
    [("a", "person"), ("葉", "confirmed"), ("x, y", "checked"), ("", "left out"), ("", "checked"), ("", "")]
)
_STEP = st.one_of(
    st.tuples(st.just("decide"), _PICTURE, _DECISION),
    st.tuples(st.just("decide"), _PICTURE, _DECISION),
    st.tuples(
        st.just("add row"), _PICTURE, st.sampled_from(["photos/{}.png", "./photos/{}.png", "photos\\{}.PNG", ""])
    ),
    st.tuples(st.just("label"), _PICTURE, st.sampled_from(["", "a", " B ", "#N/A", "a;b"])),
    st.tuples(st.just("source"), _PICTURE, st.sampled_from(["Ann", "by hand"])),
    st.tuples(st.just("note"), _PICTURE, _TEXT),
    st.tuples(st.just("save an old version"), _PICTURE, st.none()),
    st.tuples(
        st.sampled_from(["delete row", "add column", "turn columns", "turn rows", "restart"]), _PICTURE, st.none()
    ),
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    steps=st.lists(_STEP, min_size=8, max_size=30),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        }
    ),
)
def test_every_cell_that_no_decision_touched_is_unchanged(tmp_path, steps, dialect):
    def read():
        stream = io.StringIO(desk.text.removeprefix("\ufeff"), newline="")
        reader = csv.DictReader(stream, delimiter=dialect["delimiter"], restval="")
        return reader.fieldnames, list(reader)

    def write(header, rows):
        writer = csv.DictWriter(stream := io.StringIO(), header, **dialect)
        writer.writeheader()
        writer.writerows(rows)
        desk.text = stream.getvalue()

    def remarks(rows):
        others = ({title: text for title, text in row.items() if title not in ("label", "source")} for row in rows)
        return [row for row in others if any(text.strip() for title, text in row.items() if title != "path")]

    def is_of(row, number):
        return row["path"].lower().endswith(f"{number}.png")

    desk = Desk(Path(tempfile.mkdtemp(dir=tmp_path)), 6)
    write(["path", "label", "source", "notes"], [{"path": "photos/anchor.png"}])
    desk.start()
    versions = []
    for kind, number, value in steps:
        versions.append(read())
        header, rows = read()
        if kind == "save an old version":
            write(*(old := versions[max(0, len(versions) - 2 - number)]))
            desk.seen()
            assert read()[0] == old[0] and remarks(read()[1]) == remarks(old[1])
            continue
        if kind == "decide":
            desk.give(number, *value)
            titles, after = read()
            assert titles == header and desk.store[id_of(f"photos/{number}.png")].label == value[0]
            own, kept = ([row for row in table if is_of(row, number)] for table in (rows, after))
            if len(own) != len(kept):  # a row comes or goes only if it holds nothing else
                [row] = own + kept
                assert not any(row[title].strip() for title in header if title not in ("path", "label", "source"))
                rows, after = ([row for row in table if not is_of(row, number)] for table in (rows, after))
            for old, new in zip(rows, after, strict=True):
                touched = ["label", *["source"] * (old["source"] not in ("Ann", "by hand"))] * is_of(old, number)
                assert new == old | {title: new[title] for title in touched}
            continue
        if kind == "restart":
            labels, text = desk.seen(), desk.text
            assert desk.start().seen() == labels and desk.text == text
            continue
        row = rows[number % len(rows)]
        if kind == "add row":
            rows.insert(number, {"path": value.format(number), "notes": "added"})
        elif kind in ("label", "source", "note"):
            row["notes" if kind == "note" else kind] = value
        elif kind == "delete row" and "anchor" not in row["path"]:
            rows.remove(row)
        elif kind == "add column":
            header.append(f"more {len(header)}")
            row[header[-1]] = "plantX"
        elif kind == "turn columns":
            header = header[1:] + header[:1]
        elif kind == "turn rows":
            rows.reverse()
        write(header, rows)
        text = desk.text
        desk.seen()
        assert desk.text == text


def test_a_review_that_0_2_0_left_goes_on_unchanged(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/0.2.0/review", tmp_path / "review")
    before = (table := folder / "labels.csv").read_text("utf-8")
    store = LabelStore(table, open_listing(folder / "photos", None, table, DataOptions()))
    store.decide({})
    found = {name: store[id_of(f"photos/{name}.png")] for name in ("red00", "green01", "green02", "blue02")}
    assert found == {
        "red00": ("赤", "person"),
        "green01": ("=green", "checked"),
        "green02": ("", "checked"),
        "blue02": ("", "left out"),
    }
    assert table.read_text("utf-8") == before


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("Confidence", "path,label,Confidence\nphotos/0.png,a,1\nphotos/1.png,b,0\n"),
        ("site", "site,file,label\nphotos/north,0.png,a\nphotos/south,0.png,b\n"),
    ],
)
def test_a_table_whose_rows_depend_on_another_column_is_reviewed_into_a_new_one(desk, column, text):
    desk.add("north/0.png", 50)
    desk.add("south/0.png", 60)
    desk.text = text
    with pytest.raises(SightsmithError, match=f"its column '{column}'.*--out"):
        desk.start(desk.table)

    expected = desk.trained()
    data, desk.table = desk.table, desk.folder / "new.csv"
    assert desk.start(data).labels() == expected


def test_the_label_separator_holds_in_review_as_in_train(desk):
    desk.text = "path,label\nphotos/0.png,a\nphotos/1.png,a b\nphotos/2.png,\n"
    assert desk.start(desk.table, label_separator=" ").labels() == {"0.png": "a"}
    desk.give(1, "c d")
    assert desk.trained(label_separator=" ")["1.png"] == "c d"
