"""Lists of classes as people type and save them."""

import openpyxl
import pytest

from sightsmith.datasets.class_list import classes_argument, looks_like_words, parse_classes
from sightsmith.support.errors import SightsmithError

NAMES = (("red fox", ""), ("deer", ""), ("Cooper's hawk", ""))
DESCRIBED = (("red fox", "a small, red animal"), ("deer", ""), ("Cooper's hawk", "a bird of prey"))
WITH_COMMAS = (("Crow, American", ""), ("Jay, Blue", ""))


def parse_file(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return parse_classes(str(folder / name))


@pytest.mark.parametrize("file", ["classes.txt", "classes.csv"])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeffred\xa0fox \r\n\r\ndeer\r\n\r\nCooper's hawk",
        "Survey of 2024\nSpecies\nred fox\ndeer\nCooper's hawk\n",
        "Species\nred fox\ndeer\nCooper's hawk\n",
        '"name",\n"red fox",\n"deer",\n"Cooper\'s hawk",\n',
        "“red fox”\n'deer'\n**Cooper's hawk**",
        "# seen in 2024\nred fox  # often\n#badger\ndeer\n// rare\nCooper's hawk",
        "My list\n- red fox\n- deer\n- Cooper's hawk",
        "Mammals:\n• red fox\n• deer\n\nBirds:\n• Cooper's hawk",
        "1. red fox\n2) deer\n10. Cooper's hawk",
        "0 red fox\n1 deer\n2 Cooper's hawk",
        "0: red fox\n1: deer\n2: Cooper's hawk",
        "0,red fox\n1,deer\n2,Cooper's hawk",
        "red fox, deer, Cooper's hawk\n",
        "red fox;deer;Cooper's hawk;",
        "sep=;\nSurvey of 2024;;\n#;Code;Common Name\n1;VV;red fox\n2;CC;deer\n3;AC;Cooper's hawk\n;;\n",
        '["red fox", "deer", "Cooper\'s hawk"]',
        '{"0": "red fox", "1": "deer", "2": "Cooper\'s hawk"}',
        '{"red fox": 0, "deer": 1, "Cooper\'s hawk": 2}',
    ],
)
def test_names_are_read_however_they_are_laid_out(tmp_path, file, text):
    assert parse_file(tmp_path, file, text) == NAMES


@pytest.mark.parametrize("file", ["classes.txt", "classes.csv"])
@pytest.mark.parametrize(
    "text",
    [
        "red fox: a small, red animal\ndeer\nCooper's hawk: a bird of prey",
        "red fox, a small, red animal\ndeer\nCooper's hawk, a bird of prey",
        "- red fox – a small, red animal\n- deer\n- Cooper's hawk – a bird of prey",
        "red fox\ta small, red animal\ndeer\t\nCooper's hawk\ta bird of prey",
        "red fox;a small, red animal\ndeer;\nCooper's hawk;a bird of prey",
        'red fox,"a small, red animal"\ndeer,\nCooper\'s hawk,a bird of prey',
        'description,class\n"a small,\nred animal",red fox\n,deer\na bird of prey,Cooper\'s hawk',
        "animal;description\nred fox;a small, red animal\ndeer;\nCooper's hawk;a bird of prey",
        "name: description\nred fox: a small, red animal\ndeer:\nCooper's hawk: a bird of prey",
        "| name | description |\n|-|-|\n| red fox | a small, red animal |\n| deer | |\n|Cooper's hawk|a bird of prey|",
    ],
)
def test_descriptions_stay_with_their_names(tmp_path, file, text):
    assert parse_file(tmp_path, file, text) == DESCRIBED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Crow, American"\n"Jay, Blue"', WITH_COMMAS),
        ("Crow, American; Jay, Blue", WITH_COMMAS),
        ("Crow, American: black\nJay, Blue: crested", (("Crow, American", "black"), ("Jay, Blue", "crested"))),
        ("1 star\n2 stars", (("1 star", ""), ("2 stars", ""))),
        ("001.Red_Fox\n002.Deer", (("001.Red_Fox", ""), ("002.Deer", ""))),
        ("bottle cap\nlabel", (("bottle cap", ""), ("label", ""))),
        ("7\n8", (("7", ""), ("8", ""))),
    ],
)
def test_a_name_keeps_what_belongs_to_it(tmp_path, text, expected):
    assert parse_file(tmp_path, "classes.txt", text) == expected


def test_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Our survey"], [], ["No.", "Name", "Description"], *([n, *one] for n, one in enumerate(DESCRIBED))]:
        workbook.active.append(row)
    workbook.create_sheet("Empty")
    workbook.save(tmp_path / "classes.xlsx")
    assert parse_classes(tmp_path / "classes.xlsx") == DESCRIBED


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.txt", "Crow, American\nJay, Blue", "what the comma means in 'Crow, American'"),
        ("a.csv", "species\nfox\nGull, Great Black-backed", "what the comma means"),
        ("a.txt", "red fox, roe deer, badger\ncrow, jay", "what the comma means"),
        ("a.txt", "fox\ndeer".encode("utf-16"), "not UTF-8"),
        ("a.txt", "fox\ndeer".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", "Our animals\n\nfox\ndeer\ncrow", "whether 'Our animals' .* is a title"),
        ("a.txt", "Mammals\n- fox\nBirds\n- crow", "the classes from the headings"),
        ("a.txt", "- Mammals\n  - fox\n  - deer", "the classes from the headings"),
        ("a.txt", 'fox\n"deer\ncrow\njay', "unclosed quote"),
        ("a.csv", 'fox\n"deer\ncrow\njay', "unclosed quote"),
        ("a.txt", "Classes: fox, deer", "the names from the descriptions"),
        ("a.csv", "a red animal,fox\na brown one,deer", "which column"),
        ("a.csv", "Our list,\nfox,red\ndeer,brown\ncrow,black", "whether 'Our list' .* is a title"),
        ("a.csv", "VV,fox,red\nCC,deer,brown", "which column"),
        ("a.csv", "name,description\nfox,small, red\ndeer,brown", "more cells than headers"),
        ("a.csv", "name,description\nfox,red\n,brown\ncrow,", "no name for the description 'brown'"),
        ("a.csv", "name,description\n", "not 0"),
        ("a.csv", "a.jpg,fox\nb.jpg,deer", "lists pictures"),
        ("a.yaml", "nc: 2\nnames: [fox, deer]", "cannot read a .yaml file"),
        ("a.json", '{"names": ["fox"], "nc": 1}', "nested JSON"),
        ("a.txt", "['fox', 'deer']", "not valid JSON"),
        ("a.txt", "", "not 0"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, file, content, message):
    with pytest.raises(SightsmithError, match=message):
        parse_file(tmp_path, file, content)


def test_a_missing_file_with_a_comma_is_no_list_of_names():
    with pytest.raises(SightsmithError, match="there is no file"):
        parse_classes("birds, 2024.txt")


@pytest.mark.parametrize("classes", [NAMES, DESCRIBED, WITH_COMMAS, (("a: b", ""), ('"c', ""), ("d.txt", ""))])
def test_classes_can_be_given_again_as_one_argument(classes):
    assert parse_classes(classes_argument(classes)) == classes
    assert classes_argument(NAMES) == "red fox,deer,Cooper's hawk"


def test_words_are_told_from_codes():
    assert all(map(looks_like_words, ["fox", "017.Red_winged_Blackbird", "AnnualCrop", "狐"]))
    assert not any(map(looks_like_words, ["class_3", "Type B", "7", "n02084071", "XR-200", "label3"]))
