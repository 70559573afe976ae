"""What users have stored keeps opening. The fixtures are never made again."""

import shutil
from pathlib import Path

import pytest
from helpers import read

import sightsmith

FIXTURE = Path(__file__).parent / "fixtures/format-1"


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
