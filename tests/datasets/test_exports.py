"""The exports of labelling tools are tables like any other."""

import json

import pytest
from desk import KINDS

from sightsmith.datasets.finding import find_splits, read_layout
from sightsmith.datasets.options import DataOptions
from sightsmith.tasks import task_named


def write_coco(desk, rows, fields=lambda number: {}):
    """Write t.json. A row whose class is "good" gets no annotation."""
    content = {
        "categories": [{"id": index, "name": kind} for index, kind in enumerate(KINDS)],
        "images": [{"id": n, "file_name": f"images/{n}.png", **fields(n)} for n, _ in rows],
        "annotations": [{"image_id": n, "category_id": KINDS.index(kind)} for n, kind in rows if kind != "good"],
    }
    (desk.folder / "t.json").write_text(json.dumps(content))


def write_label_studio(desk, rows, answers, fields=lambda number: {}):
    """Write t.json. `answers` gives the value of each control for a picture's number and class."""
    tasks = []
    for n, kind in rows:
        results = [{"from_name": control, "value": value} for control, value in answers(n, kind).items()]
        tasks.append({"data": {"image": f"images/{n}.png", **fields(n)}, "annotations": [{"result": results}]})
    (desk.folder / "t.json").write_text(json.dumps(tasks))


def choice(number, kind):
    return {"kind": {"choices": [kind]}}


@pytest.mark.parametrize("tool", ["COCO", "Label Studio"])
def test_every_field_of_a_picture_is_a_column_but_none_displaces_its_path_or_labels(desk, tool):
    def fields(n):
        return {"rig": n % 5, "Path": f"{n}.png", "label": "x", "species": f"s{n % 2}", "confidence": 0}

    rows = desk.put("images/{n}.png")
    if tool == "COCO":
        write_coco(desk, rows, fields)
    else:
        write_label_studio(desk, rows, choice, fields)
    desk.finds("t.json", flags={"group_column": "rig"}, groups=5, labelled=15)
    desk.finds(flags={"group_column": "rig"}, groups=5, labelled=15)
    pictures = find_splits(desk.folder / "t.json", DataOptions(by="species"))["train"]
    assert [example.stratum for example in pictures.in_order()] == [f"s{n % 2}" for n, _ in rows]


def test_a_field_of_a_task_is_not_taken_for_the_labels_among_several_controls(desk):
    def answers(n, kind):
        return choice(n, kind) | {"light": {"choices": [f"l{n % 2}"]}}

    write_label_studio(desk, desk.put("images/{n}.png"), answers, lambda n: {"class": f"guess{n % 2}"})
    desk.refuses("no column that is clearly the labels", "t.json")
    desk.finds("t.json", flags={"label_column": "kind"})


def values_in(file, **options):
    layout = read_layout(file, DataOptions(**options), task=task_named("regression"))
    return [example.value for example in layout.splits["train"].in_order()]


@pytest.mark.parametrize("key", ["number", "rating"])
def test_label_studios_numbers_are_read(desk, key):
    rows = desk.put("images/{n}.png", 1)
    numbers = {100: 1.983, 101: 955, 102: 0}
    write_label_studio(desk, rows, lambda n, _: {"size": {key: numbers[n]}}, lambda n: {"rig": n % 2})
    assert values_in(desk.folder / "t.json") == [1.983, 955, 0]

    # Beside a choice, which stays the label, the number is a column.
    write_label_studio(desk, rows, lambda n, kind: choice(n, kind) | {"size": {key: numbers[n]}})
    assert read_layout(desk.folder / "t.json").labels() == set(KINDS)
    assert values_in(desk.folder / "t.json", label_column="size") == [1.983, 955, 0]

    lines = [f'{n};1;images/{n}.png;2.5;[{{"{key}":{number}}}]' for n, number in numbers.items()]
    (desk.folder / "t.csv").write_text("\n".join(["annotation_id;annotator;image;lead_time;size", *lines]))
    assert values_in(desk.folder / "t.csv") == [1.983, 955, 0]
    assert read_layout(desk.folder / "t.csv").labels() == {"1.983", "955", "0"}


def test_choices_may_be_numbers(desk):
    write_label_studio(desk, desk.put("images/{n}.png", 1, ["5 g", "10 g"]), choice)
    assert values_in(desk.folder / "t.json") == [5, 10]


@pytest.mark.parametrize("tool", ["COCO", "Label Studio"])
def test_pictures_without_annotations_are_kept_by_the_flag_that_is_advised(desk, tool):
    def write(rows):
        if tool == "COCO":
            write_coco(desk, rows)
        else:
            write_label_studio(desk, rows, lambda n, kind: {} if kind == "good" else choice(n, kind))

    rows = desk.put("images/{n}.png", kinds=["cat", "good"])
    write(rows)
    desk.refuses("only one class .* 5 pictures without a label.* --empty-label good")
    desk.finds(flags={"empty_label": "good"}, classes=["cat", "good"], labelled=10)
    desk.refuses("add --empty-label ok", normal="ok")
    desk.finds(flags={"normal": "ok", "empty_label": "ok"}, classes=["ok", "anomalous"], labelled=10)

    write(rows + desk.put("images/{n}.png", kinds=["dog"]))
    desk.finds(warns="--empty-label good", classes=["cat", "dog"], unlabelled=5)
    desk.finds("t.json", flags={"empty_label": "good"}, classes=["cat", "dog", "good"], labelled=15)


def test_an_empty_label_in_parquet_can_be_named_too(desk):
    desk.parquet("t.parquet", [0, None] * 5)
    desk.finds(flags={"empty_label": "good"}, classes=["cat", "good"], labelled=10)
