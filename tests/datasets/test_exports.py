"""The exports of labelling tools are tables like any other."""

import json

import pytest
from desk import KINDS

from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.options import DataOptions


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
