"""Labels are read as their makers meant them, from every source, or refused."""

import datetime
import json
import re
import shlex

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from desk import KINDS, encoded, picture
from helpers import TINY, needs_any_names, write_pictures
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.sources.label_values import interpret_labels
from sightsmith.datasets.sources.tables.cells import format_label_cell
from sightsmith.datasets.sources.tables.number_formats import UnclearCell, displayed_text


def csv_of(desk, **columns):
    rows = desk.put("images/{n}.png", len(next(iter(columns.values()))), ["x"])
    lines = [
        ",".join(map(str, (f"images/{n}.png", *cells))) for (n, _), *cells in zip(rows, *columns.values(), strict=True)
    ]
    (desk.folder / "t.csv").write_text("\n".join([",".join(["path", *columns]), *lines]))


def parquet_of(desk, features=None, **columns):
    pictures = [{"bytes": encoded(), "path": None} for _ in next(iter(columns.values()))]
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(
        pa.table({"image": pictures, **columns}).replace_schema_metadata(metadata), desk.folder / "t.parquet"
    )


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "0.00", "007"], ["1", "1", "0", "007"]),
        (["1.0", "1.1", "1.10"], ["1.0", "1.1", "1.10"]),
        (["1", "1.0", "1.5"], ["1", "1", "1.5"]),
        (["a ", "b", "NaN", "n/a", "NULL", "?", "-", "-1", "NA", "Unlabeled"], ["a", "b", *[""] * 8]),
        (["none", "unknown", "Na"], ["none", "unknown", "Na"]),
        (["-1", "1"], ["-1", "1"]),
        (["-1.0", "0.0", "1.0"], ["", "0", "1"]),
        (["-2", "-1", "0"], ["-2", "-1", "0"]),
        (["+", "-"], ["+", "-"]),
        (["EU", "AS", "AF", "NA"], ["EU", "AS", "AF", "NA"]),
    ],
)
def test_what_a_value_means(labels, classes):
    assert list(interpret_labels(labels).values()) == classes


def test_a_stored_models_classes_keep_their_spelling(desk):
    assert list(interpret_labels(["1", "2.0", "NA", "daisy"], ["1.0", "2.0", "NA", "daisy "]).values()) == [
        "1.0",
        "2.0",
        "NA",
        "daisy ",
    ]
    csv_of(desk, label=[format_label_cell([name]) for name in ("NA", "cat")] * 5)
    desk.finds("t.csv", classes=["NA", "cat"])


@pytest.mark.parametrize("source", ["table", "parquet", "shards", "memory"])
def test_every_source_goes_by_the_same_rules(desk, source):
    labels = ["0", "0.0", "1 ", "1.0", "nan"] * 4
    {"table": csv_of, "parquet": parquet_of}.get(source, lambda *_, **__: None)(desk, label=labels)
    if source == "shards":
        desk.shard("t.tar", labels)
    found = sightsmith.data(([picture() for _ in labels], labels) if source == "memory" else desk.folder)
    assert (found["classes"], found["train"] + found["validation"], found["unlabelled"]) == (["0", "1"], 16, 4)


@needs_any_names
def test_folders_that_differ_in_a_space_or_in_case(desk):
    desk.put("{k}/{n}.png", kinds=[*KINDS, "cat "])
    assert sum(desk.finds()["counts"]["cat"].values()) == 10
    desk.put("{k}/{n}.png", kinds=["Dog"])
    desk.finds(warns="Dog and dog", classes=["Dog", *KINDS])


@pytest.mark.parametrize("write", [csv_of, parquet_of])
def test_columns_that_disagree_are_listed_with_their_values(desk, write):
    write(desk, target=[0, 1] * 6, diagnosis=KINDS * 4)
    desk.refuses(r"'target' \(0, 1\), 'diagnosis' \(cat, dog, fox\); name it with --label-column")
    desk.finds(flags={"label_column": "diagnosis"})


def test_four_numbers_are_a_box_only_if_they_are_named_so(desk):
    numbers = [1, 2, 30] * 4
    csv_of(desk, Sex=["F", "M"] * 6, Age=numbers, a=numbers, b=numbers, c=numbers)
    desk.refuses(r"'Sex' \(F, M\)")
    csv_of(desk, kind=KINDS * 4, xmin=numbers, ymin=numbers, xmax=numbers, ymax=numbers, width=numbers)
    desk.finds()


@pytest.mark.parametrize("row", ["{n}.png   0.{n}   {k}", "{n}.png 0.{n} {k}", "{n}.png  site {c}    {k}"])
def test_aligned_columns_are_columns(desk, row):
    desk.table("t.txt", "", row, desk.put("{n}.png"))
    desk.refuses("--label-column", "t.txt")
    desk.finds("t.txt", flags={"label_column": 3})


@pytest.mark.parametrize("write", [csv_of, parquet_of])
def test_rows_that_deny_their_label_give_none(desk, write):
    write(desk, label=[*KINDS, "emu"] * 4, Confidence=[1, 0.9, 1, 0] * 4)
    desk.finds(warns="by 'Confidence' that their label is absent", labelled=12)


@pytest.mark.parametrize("write", [csv_of, parquet_of])
def test_measurements_are_not_classes(desk, write):
    write(desk, target=[round(4 + n // 2 / 10, 1) for n in range(40)])
    desk.refuses("--numeric.*--label-separator none")
    assert len(sightsmith.data(desk.folder, label_separator="none")["classes"]) == 20


def test_counts_are_told_from_class_numbers(desk):
    csv_of(desk, leaves=[*range(4, 16)] * 3)
    desk.refuses("--numeric")
    csv_of(desk, label=[*range(12)] * 3)
    desk.finds(classes=sorted(map(str, range(12))))


@pytest.mark.parametrize("write", [csv_of, parquet_of])
def test_a_group_column_needs_values(desk, write):
    write(desk, label=KINDS * 4, group=[""] * 12)
    desk.refuses("formulas.*--group-column none")
    desk.finds(flags={"group_column": "none"})


def test_parquets_label_goes_before_a_typed_column_and_may_be_zeros_and_ones(desk):
    parquet_of(desk, {"camera": {"_type": "ClassLabel", "names": ["a", "b"]}}, label=KINDS * 4, camera=[0, 1] * 6)
    desk.finds()
    parquet_of(desk, labels=np.eye(3).tolist() * 4)
    desk.finds(classes=["0", "1", "2"], multi_label=False)


@pytest.mark.parametrize(
    ("value", "pattern", "text"),
    [
        (1.1, "0.00", "1.10"),
        (0.5, "0%", "50%"),
        (0.125, "0.0%", "12.5%"),
        (7, '"IMG_"0000', "IMG_0007"),
        (7, r'\I\M\G\_0000".jpg"', "IMG_0007.jpg"),
        (2.5, "0", "3"),
        (1234.5, "#,##0.0#", "1,234.5"),
        (-3, "0.0;(0.0)", "(3.0)"),
        (-3, "00", "-03"),
        (0.1 + 0.2, "General", "0.3"),
        (100, "General", "100"),
        ("a", '"x"@', "xa"),
        (0.5, "# ?/?", None),
        (12345, "0.00E+00", None),
        (12345, "0,", None),
        (datetime.datetime(2026, 3, 1), "d-mmm", None),
    ],
)
def test_a_cell_is_read_as_shown_or_is_unclear(value, pattern, text):
    cell = openpyxl.Workbook().active["A1"]
    cell.value, cell.number_format = value, pattern
    assert displayed_text(cell) == text if text else isinstance(displayed_text(cell), UnclearCell)


def test_a_date_is_no_label_but_may_be_a_group(desk):
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "group"])
    for n, kind in desk.put("{n}.png"):
        book.active.append([f"{n}.png", kind, datetime.date(2026, 3, n - 99)])
    book.save(desk.folder / "t.xlsx")
    desk.finds("t.xlsx", groups=15)
    desk.refuses("a date or a time.* row 2 .*save the sheet as CSV", "t.xlsx", label_column="group")


@pytest.mark.parametrize(
    "address",
    [
        "/data/local-files/?d=images/leaf%20%28{n}%29.png",
        "http://localhost:8080/data/upload/3/0a1b2c3d-leaf_{n}.png",
        "s3://bucket/images/leaf%20({n}).png",
    ],
)
@pytest.mark.parametrize("form", ["csv", "json"])
def test_label_studios_exports(desk, address, form):
    rows = desk.put("images/leaf ({n}).png")
    desk.table(
        "export.csv", "annotation_id,annotator,id,image,lead_time,kind", f"{{n}},1,{{n}},{address},2,{{k}}", rows
    )
    if form == "json":
        (desk.folder / "export.csv").unlink()

        def answer(kind, cancelled=False):
            return {"was_cancelled": cancelled, "result": [{"from_name": "kind", "value": {"choices": [kind]}}]}

        tasks = [
            {"data": {"image": address.format(n=n)}, "annotations": [answer("emu", True), answer(k)]} for n, k in rows
        ]
        (desk.folder / "export.json").write_text(json.dumps(tasks, indent=1))
    desk.finds(labelled=15)
    desk.finds(f"export.{form}", labelled=15)


def coco(rows, name="{}.png", extra=()):
    return {
        "categories": [{"id": 7 * n, "name": kind} for n, kind in enumerate(KINDS)],
        "images": [{"id": n, "file_name": name.format(n), "width": 24} for n, _ in rows],
        "annotations": [{"image_id": n, "category_id": 7 * KINDS.index(k)} for n, k in [*rows, *rows, *extra]],
    }


def test_cocos_categories_are_a_pictures_labels(desk):
    (desk.folder / "annotations").mkdir()
    for split in ("train", "val"):
        rows = desk.put(f"{split}2017/{{n}}.png")
        (desk.folder / f"annotations/instances_{split}2017.json").write_text(json.dumps(coco(rows), indent=1))
        (desk.folder / f"annotations/captions_{split}2017.json").write_text('{"images": [], "annotations": []}')
    desk.finds(train=15, validation=15, multi_label=False)
    (desk.folder / "two.json").write_text(json.dumps(coco(rows, extra=[(rows[0][0], "fox")])))
    assert sum(desk.finds("two.json", multi_label=True)["counts"]["fox"].values()) == 6


@pytest.mark.parametrize(
    ("name", "pictures", "others"),
    [
        (
            "Pascal VOC",
            "JPEGImages/{n}.jpg",
            {
                "Annotations/{n}.xml": "<annotation><object/></annotation>",
                "SegmentationClass/{n}.png": None,
                "SegmentationObject/{n}.png": None,
                "ImageSets/Main/cat_train.txt": "100 1\n101 -1\n102 1\n103 -1",
            },
        ),
        ("YOLO", "images/{k}/{n}.jpg", {"labels/{k}/{n}.txt": "0 0.5 0.5 0.2 0.2"}),
        ("YOLO", "train/images/{n}.jpg", {"train/labels/{n}.txt": "1 0.5 0.5 0.2 0.2", "data.yaml": "nc: 2"}),
        ("CVAT", "images/{k}/{n}.jpg", {"annotations.xml": "<?xml?>\n<annotations>"}),
        ("pictures and masks", "images/{n}.jpg", {"masks/{n}.png": None}),
    ],
)
def test_layouts_for_detection_are_named_and_the_advice_works(desk, name, pictures, others, timm_model, tmp_path):
    rows = desk.put(pictures)
    for file, text in ((desk.folder / path.format(n=n, k=k), text) for n, k in rows for path, text in others.items()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text) if text else Image.new("L", (24, 24)).save(file)
    with pytest.raises(SightsmithError, match=rf"detection or segmentation \({name}\)") as refusal:
        sightsmith.data(desk.folder)
    if "{k}" in pictures:
        [pattern] = shlex.split(re.search("--label-from (.*)\\.$", str(refusal.value))[1])
        desk.finds(flags={"label_from": pattern}, labelled=15)
    offered = sightsmith.review(
        desk.folder, tmp_path / "labels.csv", list=99, model=timm_model["model"], weights=timm_model["weights"]
    )
    assert len(offered) == 15 and all(path.endswith(".jpg") for path in offered)
    desk.table("labels.csv", "path,label", pictures + ",{k}", rows)
    assert sum(sum(own.values()) for own in sightsmith.data(desk.folder)["counts"].values()) == 15


def test_class_folders_may_have_boxes_and_a_class_may_be_called_mask(desk):
    for n, kind in desk.put("{k}/{n}.png"):
        (desk.folder / f"{kind}/{n}.xml").write_text("<annotation></annotation>")
        (desk.folder / "mask").mkdir(exist_ok=True)
        picture().save(desk.folder / f"mask/{n}.png")
    assert sightsmith.data(desk.folder)["classes"] == [*KINDS, "mask"]


@needs_any_names
def test_a_run_whose_class_would_now_be_read_otherwise_is_scored_and_resumed(tmp_path, monkeypatch):
    data = write_pictures(tmp_path / "data", 6)
    (data / "red").rename(data / "red ")
    with monkeypatch.context() as earlier:
        earlier.setattr(
            "sightsmith.datasets.sources.folders.reading.interpret_labels",
            lambda names, *_, **__: {n: n for n in names},
        )
        assert "red " in sightsmith.train(data, tmp_path / "run", model=TINY, epochs=1).classes
    sightsmith.train(data, tmp_path / "run", resume=True)
    assert sightsmith.evaluate(tmp_path / "run", data=data)["per_class"]["red "]["support"] == 6


def test_a_subject_in_the_first_column_is_named_as_the_groups(desk):
    desk.table("t.csv", "patient_id,file,cat,dog,fox", "{c},{n}.png,{hot}", desk.put("{n}.png"))
    assert any("Taking 'patient_id'" in note for note in sightsmith.data(desk.folder / "t.csv")["layout"])


def test_the_note_names_the_subject_that_gives_the_groups(desk):
    rows = [f"{kind}/{n}.png,{n},{n // 3}" for n, kind in desk.put("{k}/{n}.png")]
    (desk.folder / "t.csv").write_text("\n".join(["path,patient_id,slide_id", *rows]))
    assert any("Taking 'slide_id'" in note for note in sightsmith.data(desk.folder)["layout"])


def test_the_words_in_a_tables_name_do_not_change_how_its_error_is_handled(desk):
    desk.put("images/{n}.png")
    (desk.folder / "clearly; no labels.txt").write_text("About these pictures")
    desk.refuses("has no class folders and no table of labels")
    desk.table("labels.csv", "path,label", "images/{n}.png,{k}", desk.put("images/{n}.png"))
    [left_out] = desk.finds()["left_out"]
    assert left_out["reason"].endswith("no column that names pictures near it")
