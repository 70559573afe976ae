"""What users have stored keeps opening. The fixtures are never made again."""

import shutil
from pathlib import Path

import pytest
from helpers import read
from recorded_runs import PICTURES, RUNS, STOPPED, TABLE

import sightsmith
from sightsmith.support.schema import matches_stored

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"


def test_a_format_1_model_gives_its_predictions():
    classifier = sightsmith.load(FIXTURE / "run")
    for name, expected in read(FIXTURE / "expected.json").items():
        [prediction] = classifier.predict(FIXTURE / "data" / name)
        assert {guess.label: guess.probability for guess in prediction.top} == pytest.approx(expected, abs=1e-4)


def test_a_format_1_run_resumes(tmp_path, capsys):
    out = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    sightsmith.train(FIXTURE / "data", out, resume=True)
    assert "Resuming at epoch 2, step 1 of 2" in capsys.readouterr().err
    assert [row["epoch"] for row in read(out / "history.json")] == [1, 2, 3]


@pytest.mark.parametrize("name", ["model", "model.onnx"])
def test_a_calibrated_model_of_0_1_0_gives_its_predictions(name):
    folder = FIXTURE.with_name("0.1.0")
    model = sightsmith.load(folder / name)
    for picture, expected in read(folder / "expected.json").items():
        [prediction] = model.predict(folder / picture)
        assert {guess.label: guess.probability for guess in prediction.top} == pytest.approx(expected["top"], abs=1e-4)
        assert prediction.novelty == pytest.approx(expected["novelty"], abs=1e-3)
        assert prediction.unknown == expected["unknown"]


RELEASE = FIXTURE.with_name("0.2.0")
EXPECTED = read(RELEASE / "expected.json")


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_model_of_0_2_0_gives_its_predictions(name):
    model = sightsmith.load(RELEASE / name)
    for picture, expected in EXPECTED["predictions"][name].items():
        found = model.predict(PICTURES / picture)[0].to_json() | {"path": picture}
        top = [guess | {"probability": pytest.approx(guess["probability"], abs=1e-4)} for guess in expected["top"]]
        close = {key: pytest.approx(expected[key], abs=1e-4) for key in ("probability", "novelty")}
        assert found == expected | close | {"top": top}


@pytest.mark.parametrize("name", ["default", "target", "multi-label"])
def test_a_finished_run_of_0_2_0_is_whole(name, tmp_path):
    run, data = shutil.copytree(RELEASE / name, tmp_path / name), TABLE if name == "multi-label" else PICTURES
    stored = read(run / "metrics.json")
    assert len(sightsmith.train(data, run, resume=True).held_out) == stored["held_out"]["count"] == 30
    met = sightsmith.evaluate(run, data)["met"]
    assert met["train"] + met["val"] == 30
    sightsmith.calibrate(run)
    assert read(run / "metrics.json")["review"] == stored["review"]


def test_shards_and_a_study_of_0_2_0_open(tmp_path, capsys):
    assert sightsmith.evaluate(RELEASE / "default", RELEASE / "shards")["count"] == 30
    out = shutil.copytree(RELEASE / "study", tmp_path / "study")
    results = sightsmith.study(STOPPED / "data/study.toml", PICTURES, out, seeds=1, precision="fp32")
    assert "0 of 2 runs to do" in capsys.readouterr().err
    for row, stored in zip(results["rows"], read(RELEASE / "study/results.json")["rows"], strict=True):
        assert matches_stored({key: stored[key] for key in stored.keys() - {"gap", "train_top1", "latency"}}, row)


def test_a_study_of_0_2_0_goes_on_without_the_repeats_that_it_ignored(tmp_path, capsys):
    out = shutil.copytree(RELEASE / "study", tmp_path / "study")
    (file := tmp_path / "study.toml").write_text(f"base = '{STOPPED / 'data/study.toml'}'\nrecipe.repeats = 3")
    for _ in range(2):  # the first writes study.json anew
        assert sightsmith.study(file, PICTURES, out, seeds=1, precision="fp32")["steps"] == 12
        assert "0 of 2 runs to do" in capsys.readouterr().err


def keys_of(values, prefix=""):
    nested = (keys_of(value, f"{prefix}{key}.") for key, value in values.items() if isinstance(value, dict))
    return {prefix + key for key in values}.union(*nested)


def test_renaming_a_field_would_not_go_unnoticed(tmp_path):
    """A field's name is its stored key, and programs read those."""
    sightsmith.train(PICTURES, tmp_path, **RUNS["fine-tuned"][1], max_error=0.2)
    for name, gone in {"model.json": set(), "recipe.json": {"refit", "staging", "head_strength"}}.items():
        before = {key for key in keys_of(read(RELEASE / "stopped/all" / name)) if not key.startswith("options.")}
        assert before - keys_of(read(tmp_path / name)) == gone
    assert keys_of(read(RELEASE / "target/metrics.json")) <= keys_of(read(tmp_path / "metrics.json"))


@pytest.mark.parametrize("name", ["default", "multi-label"])
def test_the_scores_of_0_2_0_are_shown_with_what_they_are_of(cli, name, tmp_path):
    run, data = shutil.copytree(RELEASE / name, tmp_path / name), TABLE if name == "multi-label" else PICTURES
    assert "Held out (by cross-validation): " in cli("train", data, "--out", run, "--resume")[1]
    sightsmith.calibrate(run)
    assert read(run / "metrics.json")["held_out"]["role"] == "crossed"
