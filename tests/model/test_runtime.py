"""Exported files, with only what the sightsmith-runtime wheel installs."""

import json

import numpy as np
import pytest
from helpers import FULL, HEAVY, LIGHT, without_the_heavy_packages
from PIL import Image
from scipy.stats import betabinom
from sklearn.metrics import average_precision_score

import sightsmith
from sightsmith.predicting.drift import beta_binomial_tail
from sightsmith.tasks.metrics.multi_label import average_precision


def test_the_two_wheels_ask_for_the_same_versions():
    assert {*LIGHT["dependencies"]} < {*FULL["dependencies"]} and {"torch", "timm", "sklearn", "cv2"} < {*HEAVY}
    assert LIGHT["optional-dependencies"].items() < FULL["optional-dependencies"].items()


def test_it_gives_the_full_products_answers_and_says_what_else_needs(cli, run, exported, colours, tmp_path):
    (odd := tmp_path / "odd").mkdir()
    (exif := Image.Exif())[0x0112] = 6
    Image.open(colours / "red/red00.png").resize((90, 40)).save(odd / "turned.jpg", exif=exif)
    Image.new("RGBA", (70, 70), (0, 0, 255, 200)).save(odd / "clear.png")
    light = [
        ("predict", exported, odd, "--format", "jsonl"),
        ("evaluate", exported, "--data", colours, "--json", "--report", tmp_path / "report.html"),
        ("explain", exported, odd, "--out", tmp_path / "heat"),
        ("serve", exported, "--port", 0),
        ("data", colours, "--json"),
    ]
    heavy = [("train", colours, "--out", tmp_path / "r"), ("predict", run, odd), ("models",), ("audit", colours)]
    results = without_the_heavy_packages(light + heavy)
    assert [status for status, *_ in results] == [0] * len(light) + [2] * len(heavy), results
    assert all("pip install" in said and "only sightsmith-runtime" in said for *_, said in results[len(light) :])
    for line, expected in zip(results[0][1].splitlines(), sightsmith.predict(run, odd), strict=True):
        assert json.loads(line)["top"] == [
            {"label": g.label, "probability": pytest.approx(g.probability, abs=1e-4)} for g in expected.top
        ]
    scores, expected = json.loads(results[1][1]), sightsmith.evaluate(run, colours)
    assert all(scores[key] == expected[key] for key in ("top1", "top1_interval", "groups", "confusion"))


def test_the_statistics_that_stand_in_for_scipys_and_scikit_learns():
    random = np.random.default_rng(0)
    truth, chances = random.random(200) < 0.3, random.random(200).round(1)
    assert average_precision(truth, chances) == pytest.approx(average_precision_score(truth, chances))
    assert beta_binomial_tail(70, 500, 10.05, 191) == pytest.approx(betabinom.sf(69, 500, 10.05, 191))
