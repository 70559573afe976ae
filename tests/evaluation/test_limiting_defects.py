"""A good-only model whose only defects are among its test pictures."""

import json
import shutil

import numpy as np
import pytest
from helpers import read
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.exporting.metadata import file_metadata

CAVEAT = "The 12 defects among the test pictures have set the limit, so they no longer test it"


def write_parts(folder, count, seed, stain=0):
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = random.normal(120, 12, (64, 64, 3))
        pixels[8:20, 40:52, 0] += stain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write_parts(folder / "train/good", 20, 0)
    write_parts(folder / "test/good", 6, 1)
    write_parts(folder / "test/faint", 6, 2, stain=80)
    write_parts(folder / "test/stain", 6, 3, stain=120)
    return folder


@pytest.fixture(scope="module")
def options(timm_model):
    return timm_model | {"size": 64, "find_groups": False, "normal": "good"}


@pytest.fixture(scope="module")
def trained(data, options, tmp_path_factory):
    return sightsmith.train(data, tmp_path_factory.mktemp("run"), **options, catch="not good=70%").folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def says_that_they_set_the_limit(run, data):
    """Return whether the stored score, the report, the card and `evaluate` say so, which they must do alike."""
    scored = sightsmith.evaluate(run, data, find_groups=False)
    [verdict] = {
        CAVEAT in " ".join(read(run / "metrics.json")["test"]["doubts"]),
        CAVEAT in (run / "report.html").read_text("utf-8"),
        CAVEAT in (run / "README.md").read_text("utf-8"),
        scored["met"].get("calibration") == 12,
    }
    return verdict


def test_the_test_defects_set_the_limit_until_refuse_does(run, data, cli):
    limit = sightsmith.load(run).calibration.score_limit
    assert limit and says_that_they_set_the_limit(run, data)

    sightsmith.calibrate(run, refuse="5%")
    assert not says_that_they_set_the_limit(run, data)

    printed = cli("calibrate", run, "--catch", "faint,stain=70%")[1]
    assert CAVEAT in printed and says_that_they_set_the_limit(run, data)
    model = sightsmith.load(run)
    assert model.calibration.score_limit == pytest.approx(limit, rel=1e-4)
    answers = model.predict(sorted(data.glob("test/good/*")))
    assert [(answer.label, answer.needs_review) for answer in answers] == [("good", False)] * 6


def test_new_good_pictures_keep_the_limit_that_the_defects_set(run, data, tmp_path):
    limit = sightsmith.load(run).calibration.score_limit
    write_parts(tmp_path / "new/good", 8, 4)
    assert sightsmith.calibrate(run, data=tmp_path / "new", find_groups=False)["novelty_limit"] == pytest.approx(limit)
    assert sightsmith.evaluate(run, data, find_groups=False)["met"]["calibration"] == 12


@pytest.mark.parametrize("has_data", [False, True])
def test_too_few_defects_are_refused_with_a_target_that_they_can_show(run, data, has_data):
    options = {"data": data / "test", "find_groups": False} if has_data else {}
    before = (run / "model.json").read_bytes()
    with pytest.raises(SightsmithError, match=r"59 independent defects .* only 12; ask for --catch 77%"):
        sightsmith.calibrate(run, catch="95%", **options)
    assert (run / "model.json").read_bytes() == before
    assert sightsmith.calibrate(run, catch="77%", **options)["catch"][0]["target"] == 0.77


def test_without_defects_there_is_no_target(data, options, tmp_path, capsys):
    model = sightsmith.train(data / "train", tmp_path, **options, catch="95%")
    assert "--catch cannot be kept" in capsys.readouterr().err and model.review_limit is None
    with pytest.raises(SightsmithError, match="there are none; give `calibrate --data`"):
        sightsmith.calibrate(tmp_path, catch="95%")


def test_an_export_carries_the_scores_but_no_path(run):
    metrics = json.loads(file_metadata(sightsmith.load(run), fixed_size=False)["scores"])
    assert metrics["test"]["line"] == read(run / "metrics.json")["test"]["line"]
    assert CAVEAT in json.dumps(metrics) and ".png" not in json.dumps(metrics)

    sightsmith.calibrate(run, refuse="5%")
    assert sightsmith.load(run).current_metrics() and not sightsmith.load(run, refuse="20%").current_metrics()
