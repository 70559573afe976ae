import csv
import io
import json

import openpyxl
import pytest
from helpers import TINY, read, write_pictures
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.options import DataOptions

EXPECTED = {"a/one.png": ("007",), "a/two.png": ("Na",), "b/three.png": ("café",)}


@pytest.fixture
def table(tmp_path):
    for name in EXPECTED:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def labels(text, split="train", **columns):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return {
            e.name: e.labels for e in read_layout(tmp_path / "t.csv", DataOptions(**columns)).splits[split].examples
        }

    return labels


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/one.png,007\na/two.png,Na\nb/three.png,café",
        "\ufeffMy photos;;\r\n\r\n Label ;File Name;note\r\n"
        "007;a\\one.png;x, y\r\n;;\r\nNa;A\\TWO.PNG;\r\ncafé;./b/three.png;",
        "sep=\t\nimage\tclass\nC:\\Users\\me\\a\\one.png\t007\na/two.png\tNa\nb/three.png\tcafe\u0301\n",
        'path, label\n"a/one.png", "007"\npath, label\na/two.png, Na\nb/three.png, café\nb/three.png, café',
    ],
)
def test_as_people_save_them(table, text):
    assert table(text) == EXPECTED


_LABEL = st.text("ab07 ,'\"é<=-", min_size=1, max_size=8).filter(lambda text: text == text.strip())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    labels=st.lists(_LABEL, min_size=3, max_size=3),
    order=st.permutations(range(3)),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        }
    ),
    above=st.lists(st.sampled_from([[], ["A title"], ["", "", ""]]), max_size=3),
    case=st.sampled_from([str.lower, str.upper, str.title]),
)
def test_any_labels_survive_any_dialect(table, labels, order, dialect, above, case):
    rows = [[case("path"), case("label"), "note"], *([*pair, "x"] for pair in zip(EXPECTED, labels, strict=True))]
    csv.writer(stream := io.StringIO(), **dialect).writerows([*above, *([row[i] for i in order] for row in rows)])
    assert table(stream.getvalue(), label_separator="none") == {n: (x,) for n, x in zip(EXPECTED, labels, strict=True)}


def test_xlsx_is_read_as_it_is_shown(table, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("labels")
    for row in (["Survey"], [], ["Path", "Label"], ["a/one.png", 7], ["a/two.png", "Na"], ["b/three.png", 3.0]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert [e.label for e in read_layout(tmp_path / "t.xlsx", DataOptions()).splits["train"].examples] == [
        "007",
        "Na",
        "3",
    ]


def test_named_columns_splits_and_several_labels(table):
    text = "where,what,part\na/one.png,x;y,Train\na/two.png,,train\nb/three.png,y,Valid"
    columns = {"path_column": "where", "label_column": "What", "split_column": "part"}
    assert table(text, **columns) == {"a/one.png": ("x", "y"), "a/two.png": ()}
    assert table(text, "val", **columns) == {"b/three.png": ("y",)}
    assert table("path,label\na/one.png,x\na/one.png,y", multi_label=True) == {"a/one.png": ("x", "y")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("five,x\nfour,y", "no header"),
        ("path,class,category\na/one.png,x,y\na/two.png,x,z", "--label-column"),
        ("path,label\na/one.png,x\na/one.png,y", "row 3 .* second label"),
        ("path,label\na/one.png,x,y", "more cells"),
        ('path,label\na/one.png,"x, y"\na/two.png,x', "one label or several"),
        ('path,label\na/one.png,"x\na/two.png,y\nb/three.png,y', "unclosed quote"),
        ("path,label,split\na/one.png,x,dev", "train, val or test"),
        ("path,label,split,group\na/one.png,x,train,P1\na/two.png,y,val,p1", "in both train and val"),
        ("path,label\nelsewhere.png,x", "relative to the table"),
        ("path,label\na/one.png,café".encode("cp1252"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused(table, text, message):
    with pytest.raises(SightsmithError, match=message):
        table(text)


def test_a_table_goes_wherever_data_does(cli, tmp_path):
    files = sorted(write_pictures(tmp_path / "data", 10).glob("*/*"))
    rows = [f"{file.relative_to(tmp_path)};{file.parent.name};p{n // 2}" for n, file in enumerate(files)]
    (table := tmp_path / "t.csv").write_text("\n".join(["foto;kind;patient", *rows]))
    columns = {"path_column": "foto", "label_column": "kind", "group_column": "patient"}
    sightsmith.train(table, tmp_path / "run", model=TINY, epochs=8, batch_size=8, **columns)
    split = read(tmp_path / "run/split.json")
    train, val = ({files.index(tmp_path / name) // 2 for name in split[part]} for part in ("train", "val"))
    assert len(val) == 3 and not train & val
    flags = ("--path-column", "foto", "--label-column", "kind", "--json")
    assert json.loads(cli("evaluate", tmp_path / "run", "--data", table, *flags)[1])["top1"] == 1
    assert json.loads(cli("audit", table, "--weights", "none", *flags)[1])["count"] == 30


@pytest.mark.parametrize("twin", ["Red Fox", "red fox.", "redfox", "ｒｅｄ ｆｏｘ"])
def test_labels_that_are_nearly_the_same_get_a_warning(table, tmp_path, twin):
    table(f"path,label\na/one.png,red fox\na/two.png,{twin}")
    assert twin in read_layout(tmp_path / "t.csv").warnings[-1]
