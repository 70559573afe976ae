"""Tables as people keep them: folders in a column, several annotators, columns of subjects, and unusable files."""

import json
import shutil

import pytest
from desk import KINDS, picture
from helpers import quoted

import sightsmith
from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.options import DataOptions, TaskOptions

STATIONS, SIDES = ("Station1", "Station2", "Station3"), ("north", "south", "east")


def write(desk, name, header, rows, encoding="utf-8"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (desk.folder / name).write_text("\n".join(lines) + "\n", encoding)


def survey(desk, folders=STATIONS, below=""):
    """Give each folder pictures with the same names, and return the folder, the name and the class of each."""
    rows = [(folder, f"IMG_{n:04}.JPG", KINDS[(n + at) % 3]) for at, folder in enumerate(folders) for n in range(6)]
    for folder, name, _ in rows:
        (desk.folder / folder / below).mkdir(parents=True, exist_ok=True)
        picture().save(desk.folder / folder / below / name)
    return rows


def examples(desk, data="", task=None, **flags):
    layout = read_layout(desk.folder / data, DataOptions(**flags), task=TaskOptions(**task or {}).task)
    return layout.splits["train"].examples


@pytest.mark.parametrize("data", ["", "t.csv"])
@pytest.mark.parametrize("folders", [STATIONS, SIDES])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Root,File,RelativePath,Species", r"survey,{name},{folder}\a\b\c\,{kind}"),
        ("check,dir,filename,label", "a/b/c,{folder},{name},{kind}"),
    ],
)
def test_folder_columns_are_joined_with_the_names(desk, data, folders, header, row):
    rows = survey(desk, folders, "a/b/c")
    write(desk, "t.csv", header, [[row.format(folder=folder, name=name, kind=kind)] for folder, name, kind in rows])
    found = {example.name: example.label for example in examples(desk, data)}
    assert found == {f"{folder}/a/b/c/{name}": kind for folder, name, kind in rows}


def test_an_empty_folder_cell_is_the_tables_own_folder(desk):
    rows = survey(desk, ("", "more"))
    write(desk, "t.csv", "folder,file,label", rows)
    assert len({example.source for example in examples(desk, "t.csv")}) == 12


def test_the_label_may_be_the_folder_too(desk):
    write(desk, "t.csv", "label,file", [row[:2] for row in survey(desk, KINDS)])
    desk.finds("t.csv", labelled=18)


@pytest.mark.parametrize("folders", [STATIONS, SIDES])
@pytest.mark.parametrize("form", ["two columns", "latin-1", "utf-16", "mapping", "nested", "site"])
def test_a_table_that_names_the_pictures_but_cannot_be_used_stops_the_reading(desk, folders, form):
    rows = [(f"{folder}/{name}", kind) for folder, name, kind in survey(desk, folders)]
    name = "t.json" if form in ("mapping", "nested") else "t.csv"
    if form == "mapping":
        (desk.folder / name).write_text(json.dumps(dict(rows)))
    elif form == "nested":
        (desk.folder / name).write_text(json.dumps({"images": [{"file": path, "seen": [kind]} for path, kind in rows]}))
    elif form == "two columns":
        write(desk, name, "file,animal,weather", [(*row, n % 2) for n, row in enumerate(rows)])
    elif form == "site":
        write(desk, name, "file,site,animal", [(path, path.split("/")[0], kind) for path, kind in rows])
    else:
        write(desk, name, "file,label,note", [(*row, "café") for row in rows], form)

    desk.refuses(f"{name}.* are the classes, add --ignore {name}")
    desk.finds(classes=sorted(folders), labelled=18, flags={"ignore": name})


def test_numbered_folders_give_way_to_a_named_column_and_not_to_a_guessed_one(desk):
    rows = [(f"{folder}/{name}", kind) for folder, name, kind in survey(desk)]
    write(desk, "t.csv", "file,species", rows)
    desk.finds(labelled=18)
    write(desk, "t.csv", "file,Tier Art", rows)
    desk.refuses(quoted("add --label-column 'Tier Art'"))
    desk.finds(labelled=18, flags={"label_column": "Tier Art"})


def test_flat_pictures_are_not_taken_for_good_ones_beside_an_unusable_table(desk):
    rows = desk.put("{n}.png")
    (desk.folder / "t.json").write_text(json.dumps({f"{number}.png": kind for number, kind in rows}))
    desk.refuses("t.json", normal="cat")
    desk.refuses("t.json")


def test_files_that_plainly_hold_no_labels_do_not_stop_it(desk, run):
    paths = [f"train/{kind}/{number}.png" for number, kind in desk.put("train/{k}/{n}.png")]
    desk.put("test/{k}/{n}.png")
    (desk.folder / "LICENSE.txt").write_text(
        "".join(f"{path} CC-BY by number {n % 2}\n" for n, path in enumerate(paths))
    )
    (desk.folder / "settings.json").write_text(json.dumps({"cover": paths[0]}))
    copied_run = shutil.copytree(run, desk.folder / "run")
    (copied_run / "split.json").write_text(json.dumps({"train": paths}))
    desk.finds(labelled=15)
    write(desk, "sizes.csv", "file,width,height", [(path, 20 + n % 2, 20 + n % 3) for n, path in enumerate(paths)])
    desk.finds(labelled=15, warns="sizes.csv names pictures but has no column of classes")


def test_two_tables_that_need_a_join(desk):
    rows = desk.put("media/{n}.png")
    desk.table("media.csv", "mediaID,deploymentID,filePath", "m{n},d{c},media/{n}.png", rows)
    desk.table("observations.csv", "id,deploymentID,mediaID,scientificName", "o{n},d{c},m{n},{k}", rows)
    for flags in ({}, {"normal": "cat"}):
        desk.refuses("observations.csv, join the two into one table by their column 'mediaID'", **flags)


def test_several_products_and_a_split_below_each_class(desk):
    for split in ("train", "test"):
        desk.put(f"a/{{k}}/{split}/good/{{n}}.png")
        desk.put(f"b/{{k}}/{split}/{{n}}.png")
    desk.refuses("several data sets .* such as .*a.cat", "a")
    desk.finds("b", labelled=30, warns="each has the folders")


def votes(desk, cells, header="image,Rater ID,label"):
    """Write a row for each vote. `cells` has a text for each picture, in which spaces divide its votes."""
    numbers = [number for number, _ in desk.put("{n}.png", len(cells), ["x"])]
    rows = [
        (f"{n}.png", who, cell) for n, text in zip(numbers, cells, strict=True) for who, cell in enumerate(text.split())
    ]
    write(desk, "t.csv", header, rows[::-1])


def test_the_majority_wins_and_ties_are_left_out(desk):
    votes(desk, ["cat cat cat", "dog cat cat", "dog dog fox cat", "cat dog", "dog ? dog", "dog", "cat dog fox"])
    assert [example.label for example in examples(desk)] == ["cat", "cat", "dog", "dog", "dog"]
    summary = desk.finds(classes=["cat", "dog"], warns="agreed on 33% of the pictures with several votes (2 of 6)")
    assert [entry["reason"] for entry in summary["left_out"]] == ["its annotators' votes are tied"] * 2


def test_votes_on_several_labels_and_on_measurements(desk):
    votes(desk, ["a;b a;b a", "a;b b b;c", "a a;b", "c c"])
    assert [example.labels for example in examples(desk)] == [("a", "b"), ("b",), ("c",)]
    write(desk, "t.csv", "image,observer,count", [("100.png", who, n) for who, n in enumerate((4, 4, 30))])
    with (desk.folder / "t.csv").open("a") as stream:
        stream.write("101.png,0,10\n101.png,1,13\n101.png,2,n/a\n102.png,0,7\n")
    assert [example.value for example in examples(desk, task={"numeric": True})] == [4, 11.5, 7]


def test_rows_that_disagree_need_their_annotators(desk):
    votes(desk, ["cat cat dog", "dog dog dog"], "image,who,label")
    desk.refuses("second label.*a column headed 'annotator'")
    write(desk, "t.csv", "image,annotator,label", [("100.png", 1, "cat"), ("100.png", 1, "dog")])
    desk.refuses("second label")


def patients(desk, header, cell):
    numbers = [number for number, _ in desk.put("{n}.png", 36, ["x"])]
    write(desk, "t.csv", header, [(f"{number}.png", cell(n // 3)) for n, number in enumerate(numbers)])


@pytest.mark.parametrize("column", [None, "patient_id", "age", "source", "3"])
def test_any_column_can_be_the_group_of_measurements(desk, column):
    patients(desk, "path,age,patient_id,source", lambda n: f"{20.5 + n},P{n},S{n}")
    flags = {"numeric": True, "label_column": "age", "group_column": column}
    assert sightsmith.data(desk.folder / "t.csv", **flags)["groups"] == 12


@pytest.mark.parametrize("flags", [{}, {"normal": "cat"}, {"multi_label": True}])
@pytest.mark.parametrize("header", ["set", "class", "confidence", "annotator", "source", "file"])
def test_any_column_can_be_the_group_whatever_its_header(desk, header, flags):
    patients(desk, f"path,label,{header}", lambda n: f"{KINDS[n % 2]},{n}")
    summary = sightsmith.data(desk.folder, group_column=header, **flags)
    assert (summary["groups"], summary["train"] + summary["validation"]) == (12, 36)


def test_the_group_is_no_rival_for_the_labels(desk):
    patients(desk, "path,class,category", lambda n: f"{KINDS[n % 3]},{n}")
    desk.finds(groups=12, flags={"group_column": "category"})


def test_one_patient_to_a_class_is_a_caveat(desk):
    patients(desk, "path,label,patient_id", lambda n: f"{KINDS[n % 3]},P{n % 3}")
    assert "single 'patient_id'" in desk.finds(groups=36, warns="optimistic")["doubts"][0]


@pytest.mark.parametrize(("header", "values"), [("Camera ID", 4), ("Ohrmarke", 12)])
def test_a_column_that_could_be_the_group_is_pointed_out(desk, header, values):
    patients(desk, f"path,label,{header}", lambda n: f"{KINDS[n % 3]},x{n % values}")
    desk.finds(groups=36, warns=f"The column '{header}'")
    desk.finds(groups=values, flags={"group_column": header})
    desk.finds(groups=36, flags={"group_column": "none"})


def test_a_source_column_of_the_users_own_chooses_no_validation_pictures(desk):
    rows = desk.put("{n}.png", 20)
    write(desk, "t.csv", "path,label,source", [(f"{n}.png", k, "drone" if n % 5 == 0 else "person") for n, k in rows])
    assert not any(example.hard for example in examples(desk))
