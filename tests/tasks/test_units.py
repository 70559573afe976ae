"""Numbers are read as they were written, and their unit stays with the model."""

import csv
import io
import json
import shutil

import openpyxl
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import read, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.opening import open_data
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.tasks import task_named
from sightsmith.tasks.numbers import NumberParser, UnclearNumber, unambiguous_text


def parsed(labels):
    parser = NumberParser(labels)
    return [parser.parse(label) for label in labels]


def values_in(data):
    """Return the numbers that --numeric reads, and their unit."""
    layout = read_layout(open_data(data), task=task_named("regression"))
    return [example.value for example in layout.splits["train"].in_order()], layout.task.unit


def write_table(file, paths, labels, header="weight"):
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=";").writerows([("image", header), *zip(paths, labels, strict=True)])
    return file


def table_of(desk, labels, header="weight"):
    paths = [f"{n}.png" for n, _ in desk.put("{n}.png", len(labels), ["x"])]
    return write_table(desk.folder / "t.csv", paths, labels, header)


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["0.125", "1.983", "12.5", "955"], [0.125, 1.983, 12.5, 955]),
        (["1.983", "2.450", "0"], [1.983, 2.45, 0]),
        (["1.9830", "955"], [1.983, 955]),
        (["1,9830", "955"], [1.983, 955]),
        (["1.983,5", "1.983", "955"], [1983.5, 1983, 955]),
        (["1.234.567", "1.983", "955"], [1234567, 1983, 955]),
        (["$1,983.50", "$1,983", "-$4"], [1983.5, 1983, -4]),
        (["20 g", "20.5g", "1e2\xa0g", "0"], [20, 20.5, 100, 0]),
        (["35%", "7,5 %"], [35, 7.5]),
        (["€ 4,50", "3 €"], [4.5, 3]),
        (["3 m²", "4m2"], [3, 4]),
        (["1 day", "2 days"], [1, 2]),
        (["−3 °C", "+4°C"], [-3, 4]),
        (["5 g/100 ml", "6 g/100ml"], [5, 6]),
        (["day_3", "day_10"], [3, 10]),
    ],
)
def test_what_a_number_means(labels, values):
    assert parsed(labels) == values


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (["1.983", "955"], "'.' may divide thousands .* 1983 or as 1.9830"),
        (["1.983 g", "955 g"], "may divide thousands"),
        (["1,983", "2,450"], "',' may divide thousands"),
        (["1,983", "12.5"], "1983 or as 1.9830"),
        (["1.983", "12,5"], "1983 or as 1,9830"),
        (["1,5", "2,5", "3.5"], "one decimal mark"),
        (["20 g", "30 g", "1 kg"], "other labels are in g"),
        (["20 g", "30 g", "1"], "other labels are in g"),
        (["20", "30", "1%"], "other labels have no unit"),
        (["1 mW", "1 MW"], "one unit"),
        (["1 ms", "1 m"], "one unit"),
        *(
            ([label], "not a plain number")
            for label in ("<5", "3-5", "1½", "10²", "1/2", "1h30", "No.5", "day-3", "5+")
        ),
    ],
)
def test_an_unclear_number_is_refused(labels, reason):
    with pytest.raises(UnclearNumber, match=reason):
        parsed(labels)


def test_a_written_number_is_read_back():
    assert parsed([unambiguous_text(1.983), unambiguous_text(955)]) == [1.983, 955]


@pytest.mark.parametrize("thousands", ["1.983", "2.000"])
def test_a_table_with_dots_between_digit_groups_is_refused(desk, thousands):
    table_of(desk, ["955", thousands])
    desk.refuses(rf"t\.csv, row 3, has the label '{thousands}', whose '\.' may divide thousands", numeric=True)


@pytest.mark.parametrize("source", ["xlsx", "json", "parquet", "DataFrame", "memory"])
def test_stored_numbers_are_clear_and_their_text_is_not(desk, source):
    paths = [str(desk.folder / f"{n}.png") for n, _ in desk.put("{n}.png", 2, ["x"])]

    def data_with(labels):
        frame = pd.DataFrame({"image": paths, "label": pd.Series(labels, dtype=object)})
        file = desk.folder / f"t.{source}"
        if source == "xlsx":
            frame.to_excel(file, index=False)
        elif source == "json":
            frame.to_json(file, orient="records")
        elif source == "parquet":
            pd.DataFrame({"image": [b"a", b"b"], "label": labels}).to_parquet(file)
        return {"DataFrame": frame, "memory": (paths, labels)}.get(source, file)

    assert values_in(data_with([1.983, 955])) == ([1.983, 955], "")
    with pytest.raises(SightsmithError, match="may divide thousands"):
        values_in(data_with(["1.983", "955"]))


def test_a_spreadsheets_format_gives_the_unit_and_its_thousands_are_clear(desk):
    book = openpyxl.Workbook()
    book.active.append(["path", "weight"])
    for (n, _), weight in zip(desk.put("{n}.png", 2, ["x"]), [1983, 955], strict=True):
        book.active.append([f"{n}.png", weight])
        book.active.cell(book.active.max_row, 2).number_format = '#,##0 "g"'
    book.save(desk.folder / "t.xlsx")
    assert values_in(desk.folder / "t.xlsx") == ([1983, 955], "g")


def test_folders_may_have_a_unit_which_test_must_share(desk):
    desk.put("train/{k}/{n}.png", 1, ["10%", "35 %"])
    assert values_in(desk.folder) == ([10, 35], "%")
    desk.put("test/{k}/{n}.png", 1, ["3 ppm", "4 ppm"])
    desk.refuses("'3 ppm', but the other labels are in %", numeric=True)


@pytest.mark.parametrize("pattern", ["{} g", "{}g", "{}%", "€ {},50", "{} m²", "{},4", "pH {}.2"])
def test_measurements_need_the_flag_that_is_advised(desk, pattern):
    table_of(desk, [pattern.format(2 + n % 14) for n in range(20)], "label")
    desk.refuses("add --numeric")
    desk.finds(flags={"numeric": True}, classes=["value"], labelled=20)


@pytest.mark.parametrize("pattern", ["type {}", "n0{}", "C{}.9"])
def test_numbered_classes_are_no_measurements(desk, pattern):
    classes = [pattern.format(n) for n in range(12)]
    table_of(desk, classes * 2, "label")
    desk.finds(classes=sorted(classes))


@pytest.fixture(scope="module")
def weighed(tmp_path_factory, timm_model):
    """Give a run that answers in grams, and a function that writes its table in any unit."""
    folder = tmp_path_factory.mktemp("weighed")
    files = sorted(write_pictures(folder / "data", 8).glob("*/*"))

    def table(unit):
        weights = [f"{10 * len(file.parent.name)} {unit}" for file in files]
        return write_table(folder / f"in {unit}.csv", files, weights)

    sightsmith.train(table("g"), folder / "run", numeric=True, **timm_model)
    return folder / "run", table, files[0]


def test_the_unit_is_shown_with_the_answers(weighed, cli, tmp_path):
    run, table, picture = weighed
    assert read(run / "model.json")["unit"] == read(run / "metrics.json")["unit"] == "g"
    for file in ("report.html", "README.md"):
        text = (run / file).read_text("utf-8")
        assert "a number in g" in text and " g to " in text
    assert " g to " in cli("evaluate", run, "--data", table(""))[1]

    sightsmith.export(run, tmp_path / "m.onnx")
    for model in (run, tmp_path / "m.onnx"):
        assert " g to " in cli("predict", model, picture)[1]
        answer = json.loads(cli("predict", model, picture, "--format", "jsonl")[1])
        [row] = csv.DictReader(io.StringIO(cli("predict", model, picture, "--format", "csv")[1]))
        assert answer["unit"] == row["unit"] == "g" and float(row["value"]) == answer["value"]
    client = TestClient(make_app(sightsmith.load(run), Limits()))
    assert (
        " g to " in client.post("/predict?words=true", files={"file": picture.read_bytes()}).json()["words"]["summary"]
    )


def test_data_or_a_model_in_another_unit_is_refused(weighed, timm_model, tmp_path):
    run, table, picture = weighed
    message = "kg', but the model's numbers are in g"
    for command in (sightsmith.evaluate, sightsmith.calibrate):
        with pytest.raises(SightsmithError, match=message):
            command(run, data=table("kg"))
    with pytest.raises(SightsmithError, match=message):
        sightsmith.data(table("g"), val=table("kg"), numeric=True)
    with pytest.raises(SightsmithError, match="the model's numbers have no unit"):
        sightsmith.data(table(""), val=table("%"), numeric=True)

    other = shutil.copytree(run, tmp_path / "other")
    (other / "model.json").write_text(json.dumps(read(run / "model.json") | {"unit": "kg"}))
    with pytest.raises(SightsmithError, match="answer in g and in kg"):
        sightsmith.compare([run, other])
    with pytest.raises(SightsmithError, match="answer in g and in kg"):
        sightsmith.predict([run, other], picture)


def test_folders_with_a_unit_are_not_many_classes(desk):
    desk.put("{k}/{n}.png", 2, [f"{weight} g" for weight in range(12)])
    desk.refuses("add --numeric")
    desk.finds(flags={"numeric": True}, classes=["value"], labelled=24)


def test_a_column_of_measurements_is_found_although_none_repeats(desk):
    assert values_in(table_of(desk, [f"{weight},5 g" for weight in range(12)]))[1] == "g"


def test_a_cleaned_table_gives_the_same_numbers(desk, frozen, tmp_path):
    table = table_of(desk, ["1.9830 g", "955 g", "-2 g"])
    sightsmith.audit(table, numeric=True, **frozen, write=tmp_path / "clean.csv")
    assert values_in(tmp_path / "clean.csv") == ([1.983, 955, -2], "g")
