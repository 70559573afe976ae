"""One battery of checks, which every registered task must pass."""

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
from sightsmith.evaluation.scorer import Scorer
from sightsmith.model.engines.runtimes import open_with_all_outputs
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.tasks import TASKS
from sightsmith.tasks.task import Task
from sightsmith.training.loop.step import TrainStep

SCRATCH = {"model": TINY, "epochs": 10, "batch_size": 8, "precision": "fp32"}
MIXED = ["", "r", "g", "b", "rg", "rb", "gb", "rgb"]
# For each task: the channels that are bright in its pictures, their label, and the options that ask for it.
DATA = {
    "single-label": (["r", "g", "b"], str, {}),
    "multi-label": (MIXED, ";".join, {}),
    "regression": (MIXED, lambda bright: 100 + 10 * len(bright), {"numeric": True}),
    "normal-only": (["g", "g", "r", "gb"], str, {"normal": "g"}),
}


@pytest.fixture(scope="module", params=TASKS, ids=lambda task: task.name)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def table(task, tmp_path_factory):
    folder, random, (kinds, label, _) = tmp_path_factory.mktemp("data"), np.random.default_rng(0), DATA[task.name]
    rows = {f"{number}.png": kinds[number % len(kinds)] for number in range(96)}
    for name, bright in rows.items():
        pixels = random.normal([200 if channel in bright else 50 for channel in "rgb"], 20, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
    (folder / "t.csv").write_text("\n".join(["path,label", *(f"{name},{label(of)}" for name, of in rows.items())]))
    return folder / "t.csv"


@pytest.fixture(scope="module")
def options(task, timm_model):
    targets = {
        name: share for name, share in {"max_error": 0.3, "catch": 0.5}.items() if name not in task.unsupported_options
    }
    return DATA[task.name][2] | targets | (timm_model if "normal" in DATA[task.name][2] else SCRATCH)


@pytest.fixture(scope="module")
def trained(options, table, tmp_path_factory):
    return sightsmith.train(table, tmp_path_factory.mktemp("run"), **options)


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
        assert one.keys() == other.keys()
        for key in one.keys() & {"probability", "value", "interval", "novelty"}:
            assert one[key] == pytest.approx(other[key], abs=2e-3)
        assert all(one.get(key) == other.get(key) for key in ("label", "labels", "unknown", "needs_review"))


def test_it_learns_and_is_stored_by_name(task, trained, table):
    assert read(trained.folder / "model.json")["task"] == task.name == sightsmith.load(trained.folder).task.name
    metrics = sightsmith.evaluate(trained, table)
    main, baseline = task.telling.figures(metrics)[0].value, task.telling.baseline(metrics).value
    assert metrics[task.scoring.summary_metrics[0]] > 0.7
    assert main > 0.95 > 0.6 > baseline if task.scoring.compared.higher_is_better else main < baseline / 2


def test_a_head_learns_it_with_folds(task, table, timm_model, tmp_path):
    sightsmith.train(table, tmp_path, **timm_model, **DATA[task.name][2], folds=2)
    metrics = read(tmp_path / "metrics.json")
    assert metrics["held_out"]["count"] == 96 and metrics["folds"][task.scoring.summary_metrics[0]]["mean"] > 0.85
    deviation = metrics["folds"][task.scoring.summary_metrics[0]]["deviation"]
    shown = f"{deviation:.3f}" if task.name == "regression" else f"{deviation:.1%}"
    assert f"standard deviation of {shown}." in (tmp_path / "report.html").read_text("utf-8")


def test_it_resumes_exactly(options, trained, table, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 25, die)
        on_call(patch, Scorer, "add", 1, die)  # where there are no steps
        sightsmith.train(table, tmp_path, **options)
    sightsmith.train(table, tmp_path, resume=True)
    assert_same_weights(trained.folder, tmp_path)


@pytest.mark.parametrize("on_pictures", [False, True])
def test_it_is_calibrated_anew(cli, task, trained, table, tmp_path, on_pictures):
    run, data = shutil.copytree(trained.folder, tmp_path / "run"), None
    if on_pictures:
        data = shutil.copytree(table.parent, tmp_path / "new") / table.name
        for file in data.parent.glob("*.png"):
            noise = np.random.default_rng(int(file.stem)).normal(np.mean(Image.open(file), (0, 1)), 20, (16, 16, 3))
            Image.fromarray(noise.clip(0, 255).astype(np.uint8)).save(file)
    assert cli("calibrate", run, "--refuse", "20%", *["--data", data] * on_pictures)[0] == 0
    assert sightsmith.load(run).calibration.novelty_limit != trained.calibration.novelty_limit
    assert read(run / "metrics.json")["held_out"]["count"] == (96 if on_pictures else len(trained.held_out))
    if "max_error" in task.unsupported_options:
        assert "makes no sense" in cli("calibrate", run, "--max-error", "40%")[2]
    else:
        assert sightsmith.calibrate(run, max_error="40%")["coverage"] > 0.5
        assert sightsmith.load(run).max_error == read(run / "metrics.json")["review"]["max_error"] == 0.4


def test_the_terminal_the_report_and_the_card_show_the_same_score(cli, trained, table):
    score = scores_of(read(trained.folder / "metrics.json"))[-1].score
    printed = cli("train", table, "--out", trained.folder, "--resume")[1]
    report, config = ((trained.folder / name).read_text("utf-8") for name in ("report.html", "README.md"))
    assert score["table"] == "held_out.csv" and score["count"] == len(trained.held_out)
    for text in (printed, html.unescape(report), config):
        assert all(words in text for words in (score.pictures, *score["doubts"]))
        assert all(figure.text in text for figure in score.figures)


def test_it_is_compared(task, trained, file, table):
    result = sightsmith.compare([trained, trained.folder])
    assert result["task"] == task.name and result["differences"][0]["difference"] == 0


def test_the_exported_graph_decides_as_the_model_does(trained, file, pictures):
    expected = trained.predict(pictures)
    outputs = open_with_all_outputs("onnxruntime", Path(file).read_bytes())(
        np.stack([Image.open(one) for one in pictures])
    )
    for mark in ("unknown", "needs_review"):
        marks = [getattr(one, mark) for one in expected]
        assert list(outputs.get(mark, [None] * len(marks))) == marks and (
            len({*marks}) == 2 or not trained.task.supports("max_error")
        )
    for key in outputs.keys() & {"interval", "novelty"}:
        np.testing.assert_allclose(outputs[key], [getattr(one, key) for one in expected], atol=2e-3)
    for present, one in zip(outputs.get("present", ()), expected, strict=False):
        assert np.array(trained.classes)[present].tolist() == sorted(one.labels)
    assert ("present" in outputs) == (expected[0].labels is not None)


def test_it_is_printed_and_explained(cli, trained, pictures, tmp_path):
    for form in ("table", "csv"):
        assert len(cli("predict", trained.folder, *pictures[:2], "--format", form)[1].splitlines()) >= 3
    assert cli("explain", trained.folder, pictures[0], "--out", tmp_path / "heat")[0] == 0


def test_it_is_served(trained, pictures):
    with TestClient(make_app(trained, Limits())) as client:
        assert "heat" in client.post("/explain", files={"file": Path(pictures[0]).read_bytes()}).json()
        found = [client.post("/predict", files={"file": Path(one).read_bytes()}).json() for one in pictures]
    assert_same_answers(found, trained.predict(pictures))


def test_the_light_runtime_predicts_and_scores(task, trained, file, table, pictures, tmp_path):
    scoring = "evaluate", file, "--data", table, "--json", "--report", tmp_path / "page.html"
    (_, lines, _), (_, scores, _) = without_the_heavy_packages(
        [("predict", file, *pictures, "--format", "jsonl"), scoring]
    )
    assert_same_answers(map(json.loads, lines.splitlines()), trained.predict(pictures))
    expected = sightsmith.evaluate(trained, table)
    assert all(
        json.loads(scores)[key] == pytest.approx(expected[key], abs=1e-3) for key in task.scoring.summary_metrics
    )


def test_callbacks_get_the_validation_score_of_a_head(task, table, timm_model):
    rows = []
    model = sightsmith.train(table, **timm_model, **DATA[task.name][2], callbacks=[rows.append])
    [row] = rows
    main_score = read(model.folder / "metrics.json")[task.scoring.summary_metrics[0]]
    assert row["val_score"] == pytest.approx(main_score, abs=0.02) and main_score > 0.5


SOURCE = Path(sightsmith.__file__).parent
OUTSIDE = [
    file
    for file in SOURCE.rglob("*.*")
    if file.suffix in (".py", ".html", ".js", ".md", ".txt") and file.relative_to(SOURCE).parts[0] != "tasks"
]


def test_only_its_own_package_and_the_migrations_name_it(task):
    naming = set()
    for file in OUTSIDE:
        if re.search(
            rf"""["']{task.name}["']|\b{type(task).__name__}\b|{type(task).__module__}\b""", file.read_text("utf-8")
        ):
            naming.add(file.name)
    assert naming <= {"migrations.py"}


def test_nothing_outside_its_package_asks_which_task_it_has():
    """Other code may use what every task has. It may not read one task's settings, or test a task's name or kind."""
    interface = {name for name in (*dir(Task), *Task.__annotations__) if not name.startswith("_")}
    questions = (
        r"task\.name *(==|!=|in |not in )|isinstance\([\w.]*task,|reading\.multi_label|task\.to_json\(\)(\[|\.get)"
    )
    for file in OUTSIDE:
        text = (
            file.read_text("utf-8").replace("sightsmith.tasks.task", "").replace("{task.description}", "")
        )  # rich's own
        assert set(re.findall(r"\btask\.([a-z_]+)", text)) <= interface, file
        assert not re.search(questions, text), file
