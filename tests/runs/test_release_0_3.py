"""What release 0.3 stored keeps opening. Commit 912ea08 made the fixtures, and they are never made again."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import read
from recorded_runs import PICTURES

import sightsmith
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.review import open_listing
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.random_draws import read_memory_file
from sightsmith.runs.folder import RunDir
from sightsmith.training.budget import TrainingLength

RELEASE = Path(__file__).parents[1] / "fixtures/0.3.0"
PREDICTIONS = read(RELEASE / "expected.json")["predictions"]
TABLES = {"good-only": "splits.csv", "numeric": "numbers.csv", "targets": "splits.csv"}


def rounded(file):
    """Read a JSON file to 14 digits, since the last bit of a logarithm differs between releases of NumPy."""
    return json.loads(file.read_bytes(), parse_float=lambda text: f"{float(text):.14g}")


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_model_gives_its_predictions(name):
    model = sightsmith.load(RELEASE / name)
    for picture, expected in PREDICTIONS[name].items():
        found = model.predict(PICTURES / picture)[0].to_json()
        for key, value in expected.items():
            assert found[key] == pytest.approx(value, abs=1e-3), key


@pytest.mark.parametrize("name", TABLES)
def test_a_finished_run_is_whole(name, tmp_path):
    run, table = shutil.copytree(RELEASE / name, tmp_path / name), RELEASE / TABLES[name]
    stored = read(run / "metrics.json")
    assert not RunDir(run).files_in_the_way()
    assert len(sightsmith.load(run).held_out) == stored["held_out"]["count"]
    score, expected = sightsmith.evaluate(run, table, pictures=PICTURES), stored.get("test")
    if expected:
        assert (score["role"], score["confusion"]) == ("new", expected["confusion"])
    else:
        assert score["met"]["train"] + score["met"]["val"] == 30
    sightsmith.calibrate(run)
    review = read(run / "metrics.json")["review"]
    if review:  # Its entries have gained keys since.
        pairs = zip(review["catch"], stored["review"]["catch"], strict=True)
        review["catch"] = [{key: new[key] for key in old} for new, old in pairs]
    assert review == stored["review"]
    assert rounded(run / "model.json") == rounded(RELEASE / name / "model.json")


def test_its_targets_can_be_changed_and_inherited(tmp_path):
    run = shutil.copytree(RELEASE / "targets", tmp_path / "run")
    assert sightsmith.calibrate(run, expect="red=20%")["expect"] == {"red": 0.2}
    later = sightsmith.train(PICTURES, tmp_path / "later", weights=run, tune="head").calibration
    assert (later.max_error, later.catch, later.expect) == (0.4, (("red", 0.5),), (("red", 0.2),))


def test_a_run_that_was_stopped_while_its_pictures_grew_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingLength, "total_steps", lambda *_: 12)  # in place of what its hour would allow
    run = shutil.copytree(RELEASE / "growing", tmp_path / "run")
    history = sightsmith.train(PICTURES, run, resume=True, device="cpu").history
    assert history[:5] == read(RELEASE / "growing/history.json") and len(history) == 12
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2 and (run / "report.html").exists()


def test_a_review_goes_on_unchanged(tmp_path):
    folder = shutil.copytree(RELEASE / "review", tmp_path / "review")
    table = folder / "labels.csv"
    store = LabelStore(table, open_listing(folder / "photos", None, table, DataOptions()))
    store.decide({})
    found = {name: store[id_of(f"photos/{name}.png")] for name in ("red00", "green01", "blue02")}
    assert found == {"red00": ("赤", "person"), "green01": ("=green", "person"), "blue02": ("", "left out")}
    assert len(read_memory_file(table)["drawn"]) == 6
    assert table.read_bytes() == (RELEASE / "review/labels.csv").read_bytes()
