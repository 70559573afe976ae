"""Several sources are read as one data set."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from desk import KINDS, picture
from helpers import needs_links

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.opening import SeveralSources, open_sources
from sightsmith.datasets.options import DataOptions, SplitOptions, TaskOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.training_data import prepare_training_data
from sightsmith.datasets.training_layout import read_training_layout


@pytest.fixture(autouse=True)
def _in_the_desk(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)


def layout_of(*sources, normal=None, numeric=False, val=None, **flags):
    task_options = TaskOptions(normal=normal, numeric=numeric)
    data = open_sources(list(sources))
    val = val and open_sources(val)
    return read_training_layout(data, val, DataOptions(**flags), SplitOptions(), task_options=task_options)


def counts(layout):
    return {split: dict(pictures.class_counts()) for split, pictures in layout.splits.items()}


def prepared(layout):
    return prepare_training_data(layout, make_preview_reader(DecodeOptions(), layout.splits["train"]), SplitOptions())


def test_a_folder_and_a_table_from_the_command_line(desk, cli):
    desk.put("jan/{k}/{n}.png", kinds=["cat", "dog"])
    rows = [f"{n}.png,{k.replace('d', 'D')},x{n % 2}" for n, k in desk.put("feb/{n}.png", kinds=["dog", "fox"])]
    (desk.folder / "feb/t.csv").write_text("\n".join(["file,finding,other", *rows]))
    status, printed, said = cli("data", "jan", "feb/t.csv", "--label-column", "finding")
    assert status == 0 and "Warning" not in said and "reading 'Dog' as 'dog'" in printed
    found = sightsmith.data(["jan", "feb/t.csv"], label_column="finding")
    assert found["classes"] == KINDS and found["counts"]["dog"] == {"train": 8, "validation": 2, "test": 0}
    with pytest.raises(SightsmithError, match="flags for columns and labels would do nothing"):
        layout_of("jan", "jan", label_column="finding")


def test_equal_names_stay_two_files_that_can_be_found(desk):
    for month in ("jan", "feb"):
        for kind in KINDS:
            for number in range(15):
                (desk.folder / month / kind).mkdir(parents=True, exist_ok=True)
                picture().save(desk.folder / month / kind / f"{number}.png")
    data = prepared(layout_of("jan", desk.folder / "feb"))
    record = data.split_record()
    files = {Path(record["folders"][side], name) for side in ("train", "val") for name in record[side]}
    assert files == set(desk.folder.resolve().rglob("*.png")) and data.group_count == 90
    assert data.val.display_name == "jan and feb" and len(record["sources"]) == 2


@needs_links
def test_a_file_in_two_sources_is_taken_once_with_the_later_label_and_stays_held_out(desk):
    trained, tested = desk.put("jan/train/{k}/{n}.png"), desk.put("jan/test/{k}/{n}.png", 2)
    (desk.folder / "link").symlink_to("jan")
    rows = [f"link/train/cat/{trained[0][0]}.png,dog", f"link/test/fox/{tested[-1][0]}.png,fox"]
    (desk.folder / "t.csv").write_text("\n".join(["path,label", *rows]))
    layout = layout_of("jan", "t.csv")
    assert counts(layout) == {"train": {"cat": 4, "dog": 6, "fox": 5}, "test": dict.fromkeys(KINDS, 2)}
    assert any("100.png (cat, then dog)" in warning for warning in layout.warnings)
    assert counts(layout_of("t.csv", "jan")) == counts(layout_of("jan", "jan")) == counts(layout_of("jan"))


def test_copies_and_groups_reach_across_sources(desk):
    desk.table("a.csv", "path,label,group", "a/{n}.png,{k},p{n}", desk.put("a/{n}.png"))
    shutil.copytree("a", "b")
    desk.table("b.csv", "path,label", "b/{n}.png,{k}", [(100 + n, KINDS[n // 5]) for n in range(15)])
    desk.table("c.csv", "path,label,group", "c/{n}.png,{k},p100", desk.put("c/{n}.png", kinds=["cat"]))
    assert prepared(layout_of("a.csv", "b.csv", "c.csv")).group_count == 15


def test_a_source_keeps_the_subjects_in_its_paths_beside_one_with_a_column(desk):
    for patient in range(12):
        desk.put(f"a/{{k}}/patient_{patient}/{{n}}.png", 3, [KINDS[patient % 2]])
    desk.table("b.csv", "path,label,group", "b/{n}.png,{k},p{n}", desk.put("b/{n}.png", 2))
    assert prepared(layout_of("a", "b.csv")).group_count == 12 + 6


def test_a_source_without_splits_adds_to_the_validation_pictures_of_another(desk):
    for split in ("train", "val", "test"):
        desk.put(f"jan/{split}/{{k}}/{{n}}.png", kinds=["cat", "dog"])
    desk.put("feb/{k}/{n}.png", 10, ["fox"])
    (desk.folder / "feb/cat").mkdir()
    shutil.copy("jan/train/cat/100.png", "feb/cat/a.png")
    shutil.copy("jan/val/cat/110.png", "feb/cat/b.png")
    layout = layout_of("jan", "feb")
    data = prepared(layout)
    assert data.val.class_counts() == {"cat": 6, "dog": 5, "fox": 2} and not data.leaks
    assert any("has no picture of fox, so the test score" in warning for warning in layout.warnings)
    assert len(prepared(layout_of("jan", "feb", val="jan/val")).val) == 10
    with pytest.raises(SightsmithError, match="--val names the train pictures"):
        layout_of("jan", "feb", val="feb")


def test_a_source_that_is_named_for_a_split_is_held_out(desk):
    desk.put("d/train/{k}/{n}.png")
    desk.put("d/test/{k}/{n}.png", 2)
    desk.put("test rig/{k}/{n}.png", 1)
    desk.table("val.csv", "path,label", "v/{n}.png,{k}", desk.put("v/{n}.png", 3))
    data = prepared(layout_of("d/train", "d/test", "test rig", "val.csv"))
    assert (len(data.train), len(data.val), len(data.test)) == (18, 9, 6)


@pytest.mark.parametrize("normal", [None, "cat"])
def test_a_source_of_the_new_class_alone(desk, normal):
    desk.put("jan/{k}/{n}.png", kinds=["cat", "dog"])
    desk.put("feb/fox/{n}.png", kinds=["fox"])
    desk.put("mar/dog/shift/{n}.png", 1, ["dog"])
    layout = layout_of("jan", "feb", "mar", normal=normal)
    assert counts(layout)["train"] == ({"cat": 5, "anomalous": 11} if normal else {"cat": 5, "dog": 6, "fox": 5})
    assert layout.task.to_json().get("others") == (["dog", "fox"] if normal else None)


def test_flat_folders(desk):
    desk.put("jan/{k}/{n}.png", kinds=["good", "dent"])
    for name in ("parts", "feb/Good", "feb/scratch", "feb/good_2"):
        desk.put(f"{name}/{{n}}.png", 2, ["x"])
    assert counts(layout_of("jan", "feb/Good"))["train"] == {"good": 7, "dent": 5}
    assert counts(layout_of("jan", "parts", empty_label="good"))["train"] == {"good": 7, "dent": 5}
    assert counts(layout_of("parts", "feb/Good", "feb/good_2", normal="good"))["train"] == {"good": 6}
    assert counts(layout_of("jan/good", "jan/dent")) == counts(layout_of("jan"))
    for sources, normal in ((["jan", "parts"], None), (["feb/Good", "feb/scratch"], "good")):
        with pytest.raises(
            SightsmithError, match=f"{re.escape(str(Path(sources[1])))} has no class folders.*--empty-label CLASS"
        ):
            layout_of(*sources, normal=normal)


def test_the_folder_of_a_tables_pictures_is_not_taken_for_good_parts(desk):
    desk.table("t.csv", "path,label", "images/{n}.png,{k}", desk.put("images/{n}.png")[:-1])
    layout = layout_of("images", "t.csv", normal="cat")
    assert counts(layout)["train"] == {"cat": 5, "anomalous": 9} and len(layout.unlabelled) == 1


def test_a_pattern_is_for_the_source_in_which_it_finds_labels(desk):
    desk.put("jan/{k}.{n}.png")
    desk.table("t.csv", "path,label", "feb/{n}.png,{k}", desk.put("feb/{n}.png", 1))
    assert counts(layout_of("jan", "t.csv", label_from=r"([a-z]+)\.\d"))["train"] == dict.fromkeys(KINDS, 6)


def test_several_labels_in_one_source(desk):
    desk.put("jan/{k}/{n}.png")
    desk.table("t.csv", "path,labels", "feb/{n}.png,{k};Cat", desk.put("feb/{n}.png", 2, ["dog", "fox"]))
    layout = layout_of("jan", "t.csv")
    assert layout.task.reading.multi_label and counts(layout)["train"] == {"cat": 9, "dog": 7, "fox": 7}


def test_each_source_writes_numbers_in_its_own_way_but_in_one_unit(desk):
    for name, cell in (("a", "{n}.5 g"), ("b", '"{n},5 g"'), ("c", "{n} kg"), ("d", "{n}"), ("e", "{n}")):
        desk.table(f"{name}.csv", f"path,weight_{name}", f"p/{{n}}.png,{cell}", desk.put("p/{n}.png", 1))
    layout = layout_of("a.csv", "b.csv", numeric=True)
    assert [example.value for example in layout.splits["train"].examples] == [n + 0.5 for n in range(100, 106)]
    assert layout.task.unit == "g" and not layout.warnings
    for other, unit in (("c.csv", "the unit kg"), ("d.csv", "no unit")):
        with pytest.raises(SightsmithError, match=f"those in {other} have {unit}"):
            layout_of("a.csv", other, numeric=True)
    assert "columns of different names" in layout_of("d.csv", "e.csv", numeric=True).warnings[0]


def test_zips_shards_parquet_and_memory(desk):
    for name in ("a", "b"):
        for kind in KINDS:
            (desk.folder / name / kind).mkdir(parents=True)
            picture().save(desk.folder / name / kind / "0.png")
        shutil.make_archive(name, "zip", name)
        desk.parquet(f"{name}.parquet", [0, 1, 2])
        sightsmith.pack(name, f"{name}-shards")
    frame = pd.DataFrame({"image": [picture() for _ in KINDS], "label": KINDS})
    pair = np.stack([picture() for _ in KINDS]), KINDS
    files = [f"{name}{ending}" for name in "ab" for ending in (".zip", ".parquet", "-shards")]
    data = prepared(layout_of(pair, frame, list(zip(*pair, strict=True)), *files))
    record = data.split_record()
    assert len({*record["train"], *record["val"]}) == 27 and data.group_count == 27 - 3 * 3


def test_pairs_keep_their_meaning(desk):
    desk.put("{k}/{n}.png", 1)
    paths = [f"{kind}/{100 + number}.png" for number, kind in enumerate(KINDS)]
    arrays = [np.asarray(picture()) for _ in KINDS]
    for data in ((paths, KINDS), (arrays, KINDS), [*zip(paths, KINDS, strict=True)], [[arrays[0], "cat"]] * 3):
        assert len(open_sources(data)) == 3
    assert isinstance(open_sources([(paths, KINDS), (arrays, KINDS)]), SeveralSources)
