"""The data sets that the scripts in shared/tools write after public ones: each is read rightly, or refused with advice
that works when it is followed."""

import csv
import json
import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import tifffile
from PIL import Image

FLOWERS, ANIMALS = ["daisy", "roses", "tulips"], ["boar", "deer", "fox"]


def flag(name):
    """Add the flag as the message spells it, with its value if it has one."""

    def follow(message, words):
        advice = re.search(rf"""{name}( '[^']*'| "[^"]*"| none)?""", message)[0]
        return [*words, *shlex.split(advice)]

    return follow


def column(name):
    """Name one of the columns that the message offers."""

    def follow(message, words):
        assert re.search(rf"'(column )?{name}'.*with --label-column", message)
        return [*words, "--label-column", name]

    return follow


def give_the_named_folder(message, words):
    return [re.search(r"such as (\S+)\. ", message)[1], "--normal", "good"]


def write_whole_numbers(message, words):
    assert re.search(r"'(\d)\.(\d+)'.*write such numbers as \1\2 ", message)
    table = Path(words[0])
    table.write_text(re.sub(r"(?<=;\d)\.", "", table.read_text()))
    return words


def join_the_tables(message, words):
    first, second, key = re.search(r"(\S+csv) names.* in (\S+csv), join.* column '(\w+)'", message).groups()
    first_rows, second_rows = (
        list(csv.DictReader(Path(name).read_text("utf-8").splitlines())) for name in (first, second)
    )
    by_key = {row[key]: row for row in second_rows}
    rows = [row | by_key[row[key]] for row in first_rows]
    joined = Path(words[0], "joined.csv")
    joined.write_text("\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))
    return [joined, "--label-column", "scientificName"]


def convert(advice, take):
    """Save the part of each TIFF that the message asks for as a picture of its own."""

    def follow(message, words):
        assert advice in message
        for file in list(Path(words[0]).glob("*/*")):
            with tifffile.TiffFile(file) as tiff:
                picture = Image.fromarray(take(tiff))
            file.unlink()
            picture.save(file.with_suffix(".tif"))
        return words

    return follow


# For each data set that is refused: how its advice is followed, and what `data` must then find.
ADVICE = {
    "class_in_the_file_name": (flag("--label-from"), {"classes": FLOWERS}),
    "four_band_tiff": (convert("three as RGB", lambda tiff: tiff.asarray()[..., :3]), {"classes": FLOWERS}),
    "channels_as_pages": (convert("save the page", lambda tiff: tiff.asarray()[1]), {"classes": FLOWERS}),
    "camera_raw": (convert("develop it", lambda tiff: tiff.pages[0].pages[0].asarray()), {"classes": FLOWERS}),
    "aligned_columns": (column("3"), {"classes": ["mono", "poly"]}),
    "findings_beside_sex_and_age": (column("Edema"), {"task": "single-label"}),
    "group_formulas_never_calculated": (flag("--group-column"), {"labelled": 36}),
    "measurements_as_labels": (flag("--numeric"), {"task": "regression"}),
    "numbers_with_a_unit": (flag("--numeric"), {"task": "regression", "labelled": 60}),
    "decimal_commas": (flag("--numeric"), {"task": "regression", "labelled": 60}),
    "dots_between_digit_groups": (write_whole_numbers, {"task": "regression", "labelled": 60}),
    "camtrap_dp": (join_the_tables, {"classes": ANIMALS, "labelled": 36}),
    "several_products": (give_the_named_folder, {"task": "normal-only", "labelled": 12, "test": 8}),
}


def summary(stdout, keys):
    result = json.loads(stdout)
    result["labelled"] = result["train"] + result["validation"]
    return {key: result[key] for key in keys}


@pytest.mark.parametrize("script", ["layouts.py", "misreads.py", "field_cases.py"])
def test_each_case_is_read_rightly_or_its_advice_works(script, shared_data, cli, tmp_path, monkeypatch):
    file = shared_data.parent / "tools" / script
    if not file.exists():
        pytest.skip(f"there is no {file}")
    if script == "misreads.py" and sys.platform != "linux":
        pytest.skip("Windows and macOS cannot hold its folders, whose names differ only in case or by a last space")
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("sys.argv", [script, str(tmp_path)])
    runpy.run_path(file, run_name="__main__")
    monkeypatch.chdir(tmp_path)

    for case in json.loads(Path("expected.json").read_text("utf-8")):
        if script != "field_cases.py" and "message" not in case:
            continue  # The tests of layouts and tables have these readings, on smaller data.
        words = [case["data"], *case["flags"]]
        status, stdout, stderr = cli("data", *words, "--json")
        assert all(word in stderr or word in stderr.replace(os.sep, "/") for word in case.get("message", ())), words
        expected = case.get("finds", {})
        if status and not expected:
            follow, expected = ADVICE[Path(case["data"]).parts[0]]
            status, stdout, stderr = cli("data", *follow(stderr, words), "--json")
        assert status == 0, (words, stderr)
        assert summary(stdout, expected) == expected, words
