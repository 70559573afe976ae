import pytest
from helpers import TINY, files_of, read

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features.backbone import width_for_work


def test_the_plan_is_the_one_that_is_then_followed(colours, tmp_path):
    options = {"model": TINY, "epochs": 2, "batch_size": 8}
    plan = sightsmith.train(colours, tmp_path / "run", dry_run=True, **options)
    assert not list(tmp_path.iterdir()) and plan["pictures"] == {"train": 48, "val": 12, "test": 0}
    model, stored = sightsmith.train(colours, tmp_path / "run", **options), read(tmp_path / "run/recipe.json")
    assert (plan["recipe"], plan["batching"]) == (stored["recipe"], stored["batching"])
    assert plan["steps"] == model.history[-1]["step"] == 12
    before = files_of(tmp_path)
    assert sightsmith.train(colours, tmp_path / "run", dry_run=True, overwrite=True, **options)["steps"] == 12
    with pytest.raises(SightsmithError, match="holds a run"):
        sightsmith.train(colours, tmp_path / "run", dry_run=True)
    assert files_of(tmp_path) == before


def test_the_estimate_follows_the_steps_and_the_budget(colours, monkeypatch):
    monkeypatch.setattr("sightsmith.training.fitters.fine_tuning.measure_training_seconds", lambda *_: 10.0)
    assert sightsmith.train(colours, model=TINY, epochs=5, dry_run=True)["seconds"] == pytest.approx(2400, abs=60)
    assert sightsmith.train(colours, model=TINY, time="10m", dry_run=True)["seconds"] == 600


def test_only_a_dry_run_needs_no_folder_on_the_command_line(cli, colours, timm_model):
    words = "train", colours, "--model", timm_model["model"], "--weights", timm_model["weights"], "--size", 32
    status, printed, _ = cli(*words, "--dry-run")
    assert status == 0 and "a head on the frozen network" in printed and "GB of memory" in printed
    assert cli(*words)[0] == 2


def test_a_network_from_scratch_is_sized_to_its_budget(colours, monkeypatch):
    assert [width_for_work(minutes * 60 * 90e9) for minutes in (0.5, 5, 15, 30, 10_000)] == [0.75, 0.75, 1, 1.25, 3]
    rates = {"fp32": 45e9, "bf16": 90e9}
    monkeypatch.setattr("sightsmith.training.fitters.linear_head.matrix_rate", lambda _, precision: rates[precision])
    for time, precision, width in ((None, "fp32", 0.75), ("30m", "fp32", 1), ("30m", "bf16", 1.25)):
        plan = sightsmith.train(colours, weights="none", time=time, precision=precision, dry_run=True)
        assert (plan["model"], plan["network"]["width"]) == ("inception-quick", width)
