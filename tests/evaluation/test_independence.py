"""`evaluate`, `calibrate` and `compare` know other shots of the training pictures, as `train` does."""

import shutil

import numpy as np
import pytest
from helpers import read, saved_as, shot, texture

import sightsmith
from sightsmith import SightsmithError


def shoot(folder, things, seed):
    for thing in things:
        saved_as(
            shot(texture(thing), 1000 * seed + thing), folder / "ab"[thing % 2] / f"{seed}-{thing}.jpg", quality=90
        )
    return folder


@pytest.fixture(scope="module")
def world(tmp_path_factory, timm_model):
    """Twelve objects shot twice to train on. The test pictures are a third shot of eight of them, and six new ones."""
    folder = tmp_path_factory.mktemp("shots")
    for seed in (1, 2):
        shoot(folder / "data/train", range(12), seed)
    shoot(folder / "data/test", range(4, 18), 3)
    sightsmith.train(folder / "data", folder / "run", **timm_model)
    assert read(folder / "run/metrics.json")["leaks"] == {"test": 8}
    return folder


@pytest.fixture
def run(world, tmp_path):
    return shutil.copytree(world / "run", tmp_path / "run")


@pytest.fixture
def without_the_training_pictures(world, empty_cache):
    (world / "data/train").rename(world / "away")
    yield
    (world / "away").rename(world / "data/train")


def as_release_0_3_stored_it(run):
    with np.load(run / "seen.npz") as stored:
        arrays = {name: stored[name] for name in ("digests", "groups", "val", "roles", "thumbnails")}
    np.savez(run / "seen.npz", **arrays)
    (run / "seen_in_calibration.npz").unlink(missing_ok=True)


def test_evaluate_finds_what_train_found_from_the_run_alone(world, without_the_training_pictures):
    found = sightsmith.evaluate(world / "run", world / "data/test")
    assert (found["role"], found["met"]["train"] + found["met"]["val"], found["met"]["copies"]) == ("met", 8, 8)
    assert "as other shots" in found["doubts"][0]
    assert sightsmith.evaluate(world / "run", world / "data/test", find_groups=False)["role"] == "new"


def test_calibrate_and_compare_leave_them_out(world, run, tmp_path):
    assert sightsmith.compare([run, world / "run"], world / "data/test")["count"] == 6
    assert sightsmith.calibrate(run, data=world / "data/test")["count"] == 6
    with pytest.raises(SightsmithError, match="another shot of it, has trained the model"):
        sightsmith.calibrate(run, data=shoot(tmp_path / "again", range(4), 4))


def test_only_the_latest_calibration_counts(world, run, tmp_path):
    first, second = shoot(tmp_path / "first", range(20, 24), 5), shoot(tmp_path / "second", range(30, 34), 6)
    for data in (first, second):
        sightsmith.calibrate(run, data=data)
    assert sightsmith.evaluate(run, first)["role"] == "new"
    assert sightsmith.evaluate(run, shoot(tmp_path / "reshot", range(30, 34), 7))["met"]["calibration"] == 4


def test_a_run_of_release_0_3_is_traced_from_its_pictures(world, run):
    sightsmith.calibrate(run, data=world / "data/test")
    as_release_0_3_stored_it(run)
    met = sightsmith.evaluate(run, world / "data/test")["met"]
    assert (met["copies"], met["calibration"]) == (8, 6)


def test_without_them_it_is_not_called_independent(world, run, without_the_training_pictures):
    as_release_0_3_stored_it(run)
    [doubt] = sightsmith.evaluate(run, world / "data/test")["doubts"]
    assert "only copies and groups were looked for" in doubt


def test_a_later_run_keeps_other_shots_on_their_side(world, tmp_path):
    data = shoot(tmp_path / "data", range(24), 8)
    sightsmith.train(data, tmp_path / "run", weights=world / "run", tune="head")
    before, after = read(world / "run/split.json"), read(tmp_path / "run/split.json")
    taught, held_out = ({name.split("-")[1] for name in names} for names in (before["train"], after["val"]))
    assert held_out and not taught & held_out
