"""One battery of checks, which every registered task must pass."""

import ast
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import TINY, Killed, assert_same_weights, die, on_call, read, without_the_heavy_packages
from PIL import Image

import sightsmith
from sightsmith.evaluation.score import scores_of
from sightsmith.model.engines.runtimes import all_outputs
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.tasks import TASKS
from sightsmith.training.step import TrainStep

SCRATCH = {"model": TINY, "epochs": 10, "batch_size": 8, "precision": "fp32", "max_error": 0.3}
# For each task: the channels that are bright in its pictures, and the options that ask for it.
DATA = {"single-label": (["r", "g", "b"], {}), "multi-label": (["", "r", "g", "b", "rg", "rb", "gb", "rgb"], {})}


@pytest.fixture(scope="module", params=TASKS, ids=lambda task: task.name)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def table(task, tmp_path_factory):
    folder, random, (kinds, _) = tmp_path_factory.mktemp("data"), np.random.default_rng(0), DATA[task.name]
    rows = {f"{number}.png": kinds[number % len(kinds)] for number in range(96)}
    for name, bright in rows.items():
        pixels = random.normal([200 if channel in bright else 50 for channel in "rgb"], 20, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    (folder / "t.csv").write_text("\n".join(["path,label", *(f"{name},{';'.join(of)}" for name, of in rows.items())]))
    return folder / "t.csv"


@pytest.fixture(scope="module")
def trained(task, table, tmp_path_factory):
    return sightsmith.train(table, tmp_path_factory.mktemp("run"), **SCRATCH, **DATA[task.name][1])


@pytest.fixture(scope="module")
def file(trained, tmp_path_factory):
    return sightsmith.export(trained.folder, tmp_path_factory.mktemp("export") / "m.onnx")["file"]


@pytest.fixture(scope="module")
def pictures(table, tmp_path_factory):
    """Some of its own, and some that are unlike them, so that every mark occurs."""
    odd, random = tmp_path_factory.mktemp("odd"), np.random.default_rng(1)
    for number in range(8):
        Image.fromarray(random.integers(0, 256, (2, 2, 3), np.uint8)).resize((16, 16)).save(odd / f"{number}.png")
    return [str(file) for file in (*sorted(table.parent.glob("1?.png")), *sorted(odd.iterdir()))]


def assert_same_answers(found, expected):
    for one, other in zip(found, (prediction.to_json() for prediction in expected), strict=True):
        assert one.keys() == other.keys() and one["probability"] == pytest.approx(other["probability"], abs=1e-3)
        assert all(one.get(key) == other.get(key) for key in ("label", "labels", "unknown", "needs_review"))


def test_it_learns_and_is_stored_by_name(task, trained, table):
    assert read(trained.folder / "model.json")["task"] == task.name == sightsmith.load(trained.folder).task.name
    metrics = sightsmith.evaluate(trained, table)
    assert metrics[task.scored[0]] > 0.95 > 0.6 > task.baseline(metrics).value


def test_a_head_learns_it_with_folds(task, table, guest, tmp_path):
    sightsmith.train(table, tmp_path, **guest, **DATA[task.name][1], folds=2)
    metrics = read(tmp_path / "metrics.json")
    assert metrics["held_out"]["count"] == 96 and metrics["folds"][task.scored[0]]["mean"] > 0.9


def test_it_resumes_exactly(task, trained, table, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 25, die)
        sightsmith.train(table, tmp_path, **SCRATCH, **DATA[task.name][1])
    sightsmith.train(table, tmp_path, resume=True)
    assert_same_weights(trained.folder, tmp_path)


@pytest.mark.parametrize("on_pictures", [False, True])
def test_it_is_calibrated_anew(trained, table, tmp_path, on_pictures):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    result = sightsmith.calibrate(run, max_error="40%", data=table if on_pictures else None)
    assert result["count"] == len(trained.held_out) and result["coverage"] > 0.5
    assert sightsmith.load(run).max_error == read(run / "metrics.json")["review"]["max_error"] == 0.4


def test_the_terminal_the_report_and_the_card_show_the_same_score(cli, trained, table):
    *_, score = scores_of(read(trained.folder / "metrics.json")).values()
    printed = cli("train", table, "--out", trained.folder, "--resume")[1]
    report, card = ((trained.folder / name).read_text() for name in ("report.html", "README.md"))
    assert score["table"] == "held_out.csv" and score["count"] == len(trained.held_out) and score["doubts"]
    for text in (printed, html.unescape(report), card):
        assert all(words in text for words in (score.pictures, *score["doubts"]))
        assert all(f"{figure.value:.1%}" in text for figure in score.figures)


def test_it_is_compared(task, trained, file, table):
    result = sightsmith.compare([trained, trained.folder])
    assert result["task"] == task.name and result["differences"][0]["difference"] == 0


def test_the_exported_graph_decides_as_the_model_does(trained, file, pictures):
    expected = trained.predict(pictures)
    outputs = all_outputs("onnxruntime", Path(file).read_bytes())(np.stack([Image.open(one) for one in pictures]))
    for mark in ("unknown", "needs_review"):
        assert outputs[mark].tolist() == [getattr(one, mark) for one in expected] and len({*outputs[mark]}) == 2
    for present, one in zip(outputs.get("present", ()), expected, strict=False):
        assert np.array(trained.classes)[present].tolist() == sorted(one.labels)
    assert ("present" in outputs) == (expected[0].labels is not None)


def test_it_is_served(trained, pictures):
    with TestClient(make_app(trained, Limits())) as client:
        found = [client.post("/predict", files={"file": Path(one).read_bytes()}).json() for one in pictures]
    assert_same_answers(found, trained.predict(pictures))


def test_the_light_runtime_predicts_and_scores(task, trained, file, table, pictures, tmp_path):
    scoring = "evaluate", file, "--data", table, "--json", "--report", tmp_path / "page.html"
    (_, lines, _), (_, scores, _) = without_the_heavy_packages(
        [("predict", file, *pictures, "--format", "jsonl"), scoring]
    )
    assert_same_answers(map(json.loads, lines.splitlines()), trained.predict(pictures))
    expected = sightsmith.evaluate(trained, table)
    assert all(json.loads(scores)[key] == pytest.approx(expected[key], abs=1e-3) for key in task.scored)


def test_only_its_own_package_and_the_migrations_know_it(task):
    source = Path(sightsmith.__file__).parent
    naming = set()
    for module in set(source.rglob("*.py")) - set(source.glob("tasks/*.py")):
        texts = {node.value for node in ast.walk(ast.parse(module.read_text())) if isinstance(node, ast.Constant)}
        if task.name in texts or re.search(rf"\b{type(task).__name__}\b", module.read_text()):
            naming.add(module.name)
    assert naming <= {"migrations.py"}
