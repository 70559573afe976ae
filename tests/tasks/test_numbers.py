"""Numbers of any size keep their precision, and are audited."""

import csv
import json

import numpy as np
import pytest
from helpers import TINY, flags_of, read, saved_as
from PIL import Image

import sightsmith
from sightsmith.support.formatting import interval_texts
from sightsmith.tasks import task_named

COUNTS = [4 + number % 12 for number in range(72)]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Each is as bright as its count."""
    folder, random = tmp_path_factory.mktemp("counts"), np.random.default_rng(0)
    levels = (random.normal(14 * count, 15, (16, 16, 3)).clip(0, 255).astype(np.uint8) for count in COUNTS)
    return [saved_as(Image.fromarray(pixels), folder / f"{number}.png") for number, pixels in enumerate(levels)]


def table_of(pictures, values, file):
    file.write_text("\n".join(["path,leaves", *(f"{p},{v!r}" for p, v in zip(pictures, values, strict=True))]))
    return file


@pytest.mark.parametrize("tuned", [False, True])
def test_the_scale_of_the_labels_changes_nothing_else(pictures, timm_model, tmp_path, tuned):
    options, found = {"model": TINY, "epochs": 2, "precision": "fp32"} if tuned else timm_model, []
    for number, (start, unit) in enumerate([(0, 1), (1_700_000_000, 1), (0, 1e-12)]):
        table = table_of(pictures, [start + unit * count for count in COUNTS], tmp_path / f"{number}.csv")
        [answer] = sightsmith.train(table, tmp_path / str(number), numeric=True, **options).predict(pictures[0])
        score = read(tmp_path / f"{number}/metrics.json")["held_out"]
        errors = np.array([score["mae"], *score["mae_interval"], score["reach"]])
        found.append([*errors / unit, *(np.array([answer.value, *answer.interval]) - start) / unit])
    assert found[0][0] > 0.01
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=0.01)


def test_values_are_shown_with_the_digits_that_differ():
    assert interval_texts(1_700_000_007.26, [1_700_000_005.1, 1_700_000_009.4]) == (
        "1,700,000,007.3",
        "1,700,000,005.1 to 1,700,000,009.4",
    )
    assert interval_texts(4.25e-12, [3e-12, 5.5e-12]) == ("4.25e-12", "3e-12 to 5.5e-12")
    assert interval_texts(7.31456, [5.1, 9.5])[0] == "7.315"


def test_the_interval_is_students():
    low, high = task_named("regression").scoring.paired_interval(np.array([0.0, 1.0]), np.zeros(2), 2, 1)
    assert (high - low) / 2 == pytest.approx(6.353, abs=1e-3)


def test_audit_finds_slipped_numbers_by_the_flag_that_it_advises(pictures, frozen, cli, tmp_path):
    values = [count - 9.5 for count in COUNTS]
    values[5], values[12] = 55_000.0, 9.0
    table, clean = table_of(pictures, values, tmp_path / "t.csv"), tmp_path / "clean.csv"
    network = flags_of(frozen)
    status, _, said = cli("audit", table, *network)
    assert status == 2 and "add --numeric" in said
    printed = cli("audit", table, *network, "--numeric", "--write", clean, "--report", tmp_path / "a.html", "--json")[1]
    issues = {issue["label"]: float(issue["suggested"]) for issue in json.loads(printed)["label_issues"]}
    assert issues == {"55000": pytest.approx(-0.5, abs=1), "9": pytest.approx(-5.5, abs=1)}
    with clean.open(newline="") as stream:
        kept = [float(row["label"]) for row in csv.DictReader(stream)]
    assert sorted(kept) == sorted(value for value in values if value not in (55_000, 9))
    assert "55000 → " in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize("skew", [lambda count: round(1.65**count), lambda count: max(0, count - 11) ** 2])
def test_audit_keeps_the_large_values_of_skewed_labels(pictures, frozen, tmp_path, skew):
    table = table_of(pictures, list(map(skew, COUNTS)), tmp_path / "t.csv")
    assert sightsmith.audit(table, numeric=True, **frozen, write=tmp_path / "clean.csv")["written"]["count"] == 72
