"""A run stays whole when its tables are edited, its folder is reused or a save is killed, and its promises last."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Killed, die, files_of, on_call, read, saved_as, write_pictures
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.training import final_model


@pytest.fixture(scope="module")
def world(tmp_path_factory, timm_model):
    """Two classes that overlap, so that it matters which probability goes with which label."""
    folder, random = tmp_path_factory.mktemp("whole"), np.random.default_rng(0)
    for number in range(160):
        pixels = random.normal((random.normal((150, 110)[number % 2], 16), 128, 128), 25, (16, 16, 3))
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        saved_as(picture, folder / "data" / ("warm", "cool")[number % 2] / f"{number}.png")
    targets = {"max_error": "20%", "catch": "warm=90%", "expect": "warm=30%", "refuse": "2%"}
    sightsmith.train(folder / "data", folder / "run", **timm_model, **targets)
    return folder


@pytest.fixture
def run(world, tmp_path):
    return shutil.copytree(world / "run", tmp_path / "run")


@pytest.fixture(scope="module")
def expected(world):
    return sightsmith.calibrate(shutil.copytree(world / "run", world / "clean"), catch="warm=95%", expect="warm=10%")


def without_its_own_copies(run):
    """As release 0.3 stored it."""
    with np.load(run / "probabilities.npz") as stored:
        arrays = {name: stored[name] for name in ("held_out", "test")}
    np.savez(run / "probabilities.npz", **arrays)
    assert len(zipfile.ZipFile(run / "probabilities.npz").namelist()) == 2


@pytest.mark.parametrize("stored", [str, without_its_own_copies])
def test_a_sorted_table_calibrates_alike(run, expected, stored):
    stored(run)
    header, *lines = (run / "held_out.csv").read_text("utf-8").splitlines()
    (run / "held_out.csv").write_text("\n".join([header, *sorted(lines)]))
    assert sightsmith.calibrate(run, catch="warm=95%", expect="warm=10%") == expected


def test_so_does_one_that_a_spreadsheet_has_saved(run, expected, tmp_path):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    words = ["--headless", "--convert-to", "csv", "--outdir", tmp_path / "saved", run / "held_out.csv"]
    subprocess.run(["soffice", profile, *words], check=True, capture_output=True, timeout=120)
    assert (tmp_path / "saved/held_out.csv").read_bytes() != (run / "held_out.csv").read_bytes()
    shutil.copy(tmp_path / "saved/held_out.csv", run)
    assert sightsmith.calibrate(run, catch="warm=95%", expect="warm=10%") == expected


@pytest.mark.parametrize(
    ("stored", "note"), [(str, " is dirty"), (str, ",is dirty"), (without_its_own_copies, ",is dirty")]
)
def test_a_note_in_the_table_is_never_lost(world, run, timm_model, expected, stored, note):
    stored(run)
    header, first, *lines = (run / "held_out.csv").read_text("utf-8").splitlines()
    (run / "held_out.csv").write_text("\n".join([header, first + note, *lines]))
    sightsmith.calibrate(run, catch="warm=95%")  # which leaves the table alone
    before = files_of(run)
    for replace in (
        lambda: sightsmith.calibrate(run, expect="warm=10%"),
        lambda: sightsmith.calibrate(run, data=world / "data"),
        lambda: sightsmith.train(world / "data", run, **timm_model, overwrite=True),
    ):
        with pytest.raises(SightsmithError, match=r"held_out\.csv is something else or has been edited; move it away"):
            replace()
    assert files_of(run) == before and b"is dirty" in before["held_out.csv"]
    if stored is str:
        (run / "held_out.csv").rename(run / "notes.csv")
        assert sightsmith.calibrate(run, expect="warm=10%") == expected and (run / "held_out.csv").exists()


def test_targets_carry_over_unless_others_are_given(world, cli, tmp_path):
    def trained(name, data, *flags):
        status, printed, said = cli(
            "train", data, "--out", tmp_path / name, "--weights", world / "run", "--tune", "head", *flags
        )
        assert status == 0, said
        own = sightsmith.load(tmp_path / name).calibration
        return (own.max_error, dict(own.catch), dict(own.expect), own.refuse), printed + said

    targets, said = trained("same", world / "data")
    assert targets == (0.2, {"warm": 0.9}, {"warm": 0.3}, 0.02)
    assert "Keeping --max-error 0.2 --refuse 0.02 --catch warm=0.9 --expect warm=0.3" in said
    assert "at most 20%" in said.lower()
    assert sightsmith.load(tmp_path / "same").predict(world / "data/warm/0.png")[0].needs_review is not None
    targets, _ = trained("given", world / "data", "--max-error", "none", "--catch", "cool=80%", "--refuse", "5%")
    assert targets == (None, {"cool": 0.8}, {"warm": 0.3}, 0.05)
    targets, said = trained("other", write_pictures(tmp_path / "colours", 6))
    assert targets == (0.2, {}, {}, 0.02) and "--catch warm=0.9 of" in said


def test_they_outlast_a_stop(world, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        on_call(patch, final_model, "calibrate_model", 1, die)
        sightsmith.train(world / "data", tmp_path, weights=world / "run", tune="head", catch="none")
    own = sightsmith.train(world / "data", tmp_path, resume=True).calibration
    assert (own.max_error, own.catch) == (0.2, ())


def test_a_model_whose_run_was_replaced_stays_itself(world, run, timm_model, colours, tmp_path):
    model, picture = sightsmith.load(run), world / "data/warm/0.png"
    before = model.predict(picture)
    sightsmith.train(colours, run, **timm_model, overwrite=True)
    with pytest.raises(SightsmithError, match="no longer holds this model"):
        sightsmith.calibrate(model, max_error="30%")
    assert sightsmith.evaluate(model, world / "data")["role"] == "unknown"  # and not "new", by the other run's record
    model.save(tmp_path / "saved")
    assert sightsmith.load(tmp_path / "saved").predict(picture) == before
    assert sightsmith.calibrate(tmp_path / "saved", data=world / "data", max_error="30%")["max_error"] == 0.3


def test_a_model_whose_weights_were_changed_is_not_given_the_runs_calibration(run):
    model = sightsmith.load(run)
    with torch.no_grad():
        model.network.head.linear.weight.mul_(2)
    with pytest.raises(SightsmithError, match="weights have changed since it was loaded"):
        sightsmith.calibrate(model, max_error="30%")


def test_a_model_follows_its_calibration(run):
    model = sightsmith.load(run)
    before = model.held_out
    sightsmith.calibrate(run, refuse="3%")  # another writer of the same weights does not part it from its run
    sightsmith.calibrate(model, expect="warm=2%")
    again = sightsmith.load(run)
    assert before != model.held_out == again.held_out and model.scores == again.scores


def test_a_save_that_is_killed_opens_or_can_be_repeated(world, timm_model, tmp_path, monkeypatch):
    model, rename, snapshots = sightsmith.train(world / "data", **timm_model), Path.replace, []

    def rename_after_a_snapshot(source, target):
        """A kill runs no clean-up, so it leaves the folder as it is at this moment."""
        snapshots.append(shutil.copytree(tmp_path / "saved", tmp_path / f"killed-{len(snapshots)}"))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_after_a_snapshot)
        model.save(tmp_path / "saved")
    whole, repeated = files_of(tmp_path / "saved"), 0
    for folder in snapshots:
        try:
            assert sightsmith.load(folder).held_out == model.held_out
        except SightsmithError:
            model.save(folder)
            repeated += 1
        sightsmith.calibrate(folder)
        assert files_of(folder).keys() == whole.keys() and read(folder / "model.json")["classes"] == model.classes
    assert 0 < repeated < len(snapshots)
