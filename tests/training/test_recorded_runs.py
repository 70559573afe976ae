"""Training gives the losses that release 0.1.0 gave, from the start and from that release's checkpoints."""

import shutil
import sys
from pathlib import Path

import pytest
import recorded_runs
from helpers import read
from recorded_runs import PICTURES, RUNS, STOPPED

import sightsmith

CURVES = read(Path(__file__).parents[1] / "fixtures/curves.json")
TOLERANCE = 1e-3  # instruction sets move these losses by far less, and a changed seed or rate by far more


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def tolerance(run, key="delivered_loss"):
    """A head that is delivered is fitted anew on resuming, by the present method, so its loss is only as small."""
    return 0.02 if key == "delivered_loss" and read(run / "metrics.json")["weights"] == "head" else TOLERANCE


def assert_recorded_curve(name, run, curves=CURVES):
    found = recorded_runs.curve(read(run / "history.json"), read(run / "metrics.json"))
    assert found == {key: pytest.approx(value, abs=tolerance(run, key)) for key, value in curves[name].items()}
    assert read(run / "recipe.json")["finished"]


FROM_A_HEAD = ("head", "fine-tuned")  # the recorded losses are those of another kind of head


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name == "sharded" else [])
        for name in RUNS
        if name not in FROM_A_HEAD
    ],
)
def test_a_new_run(name, tmp_path):
    recorded_runs.train(name, tmp_path)
    assert_recorded_curve(name, tmp_path)


@pytest.mark.parametrize("name", [name for name in RUNS if (STOPPED / name).exists()])
def test_a_run_that_the_release_left(name, tmp_path):
    if name == "sharded" and sys.platform == "win32":
        pytest.skip("torch stores a PosixPath in a sharded checkpoint from Linux, and Windows cannot load one")
    classifier = recorded_runs.resume(name, tmp_path / "run")
    assert_recorded_curve(name, tmp_path / "run")
    assert classifier.predict(PICTURES / "red/red00.png")[0].novelty is not None


def test_a_study_that_the_release_left(tmp_path, capsys):
    out = shutil.copytree(STOPPED / "study", tmp_path / "study")
    results = sightsmith.study(STOPPED / "data/study.toml", PICTURES, out, seeds=1, precision="fp32")
    assert "1 of 2 runs to do" in (said := capsys.readouterr().err) and "Resuming at epoch 2, step 2" in said
    assert results["steps"] == 12 and [row["name"] for row in results["rows"]] == ["all", "half"]


RELEASE = Path(__file__).parents[1] / "fixtures/0.2.0"
STOPPED_CURVES = read(RELEASE / "expected.json")["curves"]


@pytest.mark.parametrize("name", [name for name in STOPPED_CURVES if name != "last"])
def test_a_run_that_0_2_0_left(name, tmp_path):
    run = shutil.copytree(RELEASE / "stopped" / name, tmp_path / "run")
    if not (run / "checkpoint.pt").exists():  # it starts again, from the weights where they lay then
        plan = (run / "recipe.json").read_text("utf-8").replace("/tmp/data", (STOPPED / "data").as_posix())
        (run / "recipe.json").write_text(plan)
    sightsmith.train(PICTURES, run, resume=True, device="cpu")
    assert_recorded_curve(name, run, STOPPED_CURVES)
    assert {path.name for path in run.glob(".*")} <= {".lock"}  # Windows removes a lock that is released.


@pytest.mark.parametrize("left", [STOPPED / "staged", RELEASE / "stopped/last"], ids=["0.1.0", "0.2.0"])
def test_a_run_that_was_tuning_its_last_stages_delivers_its_best_model(left, tmp_path):
    run = shutil.copytree(left, tmp_path / "run")
    classifier, before = sightsmith.train(PICTURES, run, resume=True, device="cpu"), read(left / "metrics.json")
    assert read(run / "recipe.json")["finished"] and (run / "report.html").exists()
    assert read(run / "metrics.json")["uncalibrated"]["loss"] == pytest.approx(before["loss"], abs=tolerance(run))
    assert [row["val_loss"] for row in classifier.history] == [row["val_loss"] for row in read(left / "history.json")]
    assert classifier.predict(PICTURES / "red/red00.png")[0].novelty is not None
