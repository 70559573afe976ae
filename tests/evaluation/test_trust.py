"""Calibration, "none of these", heat maps, and the options for awkward data."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FAMILIES, SINGLE_LABEL, TINY, read, write_pictures
from PIL import Image
from scipy.stats import binomtest

import sightsmith
from sightsmith.evaluation.calibration import fit_temperature
from sightsmith.model.engines.runtimes import open_session
from sightsmith.model.prediction import Prediction
from sightsmith.predicting.sorting import Sorter
from sightsmith.support.intervals import wilson_interval
from sightsmith.tasks.metrics.multi_label import MultiLabelMetrics
from sightsmith.tasks.multi_label import best_threshold
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import Recipe

QUICK = {"model": TINY, "epochs": 6, "batch_size": 8, "precision": "fp32"}


def save(pixels, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)
    return file


def test_the_temperature_undoes_a_known_distortion():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0].numpy()
    assert fit_temperature(SINGLE_LABEL, logits.numpy() / 3, labels) == pytest.approx(1 / 3, rel=0.06)


def test_worked_values():
    assert wilson_interval(0.9, 100) == pytest.approx(binomtest(90, 100).proportion_ci(method="wilsoncc"), abs=1e-4)
    assert best_threshold(np.arange(10) / 10, np.array([0, 0, 0, 0, 1, 1, 0, 1, 1, 1])) == pytest.approx(0.35)
    metrics = MultiLabelMetrics(["a", "b"])
    metrics.add(np.array([[0.9, 0.8], [0.6, 0.1], [0.4, 0.2]]), np.array([[1, 1], [0, 0], [1, 0]]))
    assert [metrics.to_json()[key] for key in ("map", "f1", "exact_match")] == pytest.approx([11 / 12, 0.75, 1 / 3])


def test_a_run_is_calibrated_and_its_metrics_are_those_of_its_files(run, colours):
    metrics = read(run / "metrics.json")
    assert read(run / "model.json")["calibration"]["temperature"] < 1
    assert metrics["ece"] < metrics["uncalibrated"]["ece"]
    classifier, files = sightsmith.load(run), [colours / name for name in read(run / "split.json")["val"]]
    logits = classifier.logits(classifier.embed(files))
    truth = np.array([classifier.classes.index(file.parent.name) for file in files])
    temperature = classifier.config.calibration.temperature
    assert temperature == pytest.approx(fit_temperature(SINGLE_LABEL, logits, truth), rel=1e-2)
    assert SINGLE_LABEL.training.log_loss(logits, truth) == pytest.approx(metrics["uncalibrated"]["loss"], abs=1e-4)
    calibrated = -np.mean(np.log([p.probability for p in classifier.predict(files)]))
    assert calibrated == pytest.approx(metrics["loss"], abs=1e-4) != metrics["uncalibrated"]["loss"]


def test_strange_pictures_are_unknown_and_few_ordinary_ones(tmp_path):
    classifier = sightsmith.train(
        write_pictures(tmp_path / "data", 150), tmp_path / "run", **QUICK | {"epochs": 2}, recipe="scratch-small"
    )
    ordinary = sorted(write_pictures(tmp_path / "new", 100, seed=1).glob("*/*"))
    strange = sorted(write_pictures(tmp_path / "strange", {"grey": 10}).glob("*/*"))
    assert 0.01 <= np.mean([p.unknown for p in classifier.predict(ordinary)]) <= 0.12
    assert all(p.unknown for p in classifier.predict(strange))
    assert 0.35 < sightsmith.evaluate(sightsmith.load(tmp_path / "run", refuse=0.5), tmp_path / "new")["refused"] < 0.65
    assert not any(p.unknown for p in sightsmith.load(tmp_path / "run", refuse=0).predict(strange))

    sightsmith.export(tmp_path / "run", tmp_path / "m.onnx")
    files = [*ordinary[:5], *strange[:2]]
    pictures = np.stack([Image.open(file) for file in files])
    chances, novelty, unknown, *_ = open_session((tmp_path / "m.onnx").read_bytes()).run(None, {"pictures": pictures})
    expected = classifier.predict(files)
    assert chances.max(1) == pytest.approx([p.probability for p in expected], abs=1e-3)
    assert novelty == pytest.approx([p.novelty for p in expected], abs=1e-3)
    assert unknown.tolist() == [p.unknown for p in expected]


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """Grey noise with one red or blue patch; the corner that it is in begins the file's name."""
    folder, random = tmp_path_factory.mktemp("patches"), np.random.default_rng(0)
    for name, colour in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
        for number in range(24):
            pixels, (row, column) = random.normal(128, 8, (96, 96, 3)), divmod(number % 4, 2)
            pixels[10 + 48 * row : 38 + 48 * row, 10 + 48 * column : 38 + 48 * column] = colour
            save(pixels, folder / name / f"{row}{column}-{number}.png")
    return folder


def on_patch(explanation):
    row, column = map(int, Path(explanation.path).name[:2])
    quarters = explanation.heat.reshape(2, 48, 2, 48).sum((1, 3))
    return quarters[row, column] == quarters.max() > 0


@pytest.mark.parametrize("family", ["inception-mini", "coatnet-0", "maxvit-t", "timm:test_resnet", "timm:test_vit"])
def test_the_heat_falls_on_the_patch(patches, tmp_path, family):
    model = {"base": family, **FAMILIES[family]}
    options = QUICK | {"model": model, "weights": "none", "size": 96, "epochs": 5}
    sightsmith.train(patches, tmp_path / "run", **options)
    files = sorted(patches.glob("*/*-[0-3].png"))
    explanations = sightsmith.explain(tmp_path / "run", files, tmp_path / "maps")
    assert [e.label for e in explanations] == [file.parent.name for file in files]
    assert sum(map(on_patch, explanations)) >= 7  # two of the eight, by chance
    assert len(list(tmp_path.glob("maps/*.png"))) == 8


@pytest.mark.parametrize(("fit", "learnt"), [("squash", True), ("pad", True), (None, True), ("crop", False)])
def test_a_mark_at_the_far_end_of_a_long_picture(tmp_path, fit, learnt):
    random = np.random.default_rng(0)
    for name, columns in {"left": slice(0, 60), "right": slice(540, 600)}.items():
        for number in range(30):
            pixels = random.normal(128, 2, (100, 600, 3)) + random.normal(0, 10)
            pixels[20:80, columns] = 0
            save(pixels, tmp_path / "data" / name / f"{number}.bmp")
    options = QUICK | {"model": replace(TINY, size=(32, 32)), "epochs": 15}
    classifier = sightsmith.train(tmp_path / "data", tmp_path / "run", **options, fit=fit, flip=False)
    assert (sightsmith.evaluate(classifier, tmp_path / "data")["top1"] > 0.95) == learnt


@pytest.mark.parametrize("transfer", [pytest.param(False, marks=pytest.mark.slow), True])
def test_several_labels_through_prediction_report_and_export(cli, tmp_path, timm_model, transfer):
    random, rows = np.random.default_rng(0), ["path,labels"]
    for number in range(96):
        present = [bool(number & bit) for bit in (1, 2, 4)]
        save(random.normal(50 + 150 * np.array(present), 20, (16, 16, 3)), tmp_path / f"{number}.png")
        rows.append(f"{number}.png," + ";".join(name for name, there in zip("rgb", present, strict=True) if there))
    (table := tmp_path / "t.csv").write_text("\n".join(rows))
    run = tmp_path / "run"
    sightsmith.train(table, run, **(timm_model if transfer else QUICK | {"epochs": 12}))
    metrics = sightsmith.evaluate(run, table)
    assert (
        metrics["map"] > 0.99
        and metrics["f1"] > 0.95
        and "mean average precision" in (run / "report.html").read_text("utf-8")
    )
    sightsmith.export(run, tmp_path / "m.onnx")
    for model in (run, tmp_path / "m.onnx"):
        printed = cli("predict", model, tmp_path / "3.png", tmp_path / "0.png", "--format", "jsonl")[1]
        assert [sorted(json.loads(line)["labels"]) for line in printed.splitlines()] == [["g", "r"], []]


@pytest.mark.parametrize("transfer", [False, True])
def test_balance_weighs_each_class_alike(tmp_path, timm_model, transfer):
    objective = Objective(Recipe(balance=True), SINGLE_LABEL, [90, 10], torch.device("cpu"))
    assert (objective.picture_weights(torch.tensor([0, 1])) * torch.tensor([90, 10])).tolist() == pytest.approx(
        [50, 50]
    )
    random = np.random.default_rng(0)
    for name, count, brightness in [("train/common", 180, 110), ("train/rare", 20, 140), ("new/rare", 60, 140)]:
        for number in range(count):  # the classes overlap
            save(random.normal(random.normal(brightness, 25), 5, (16, 16, 3)), tmp_path / name / f"{number}.png")

    def recall(balance):
        options = timm_model if transfer else QUICK | {"epochs": 3, "batch_size": 16}
        classifier = sightsmith.train(tmp_path / "train", tmp_path / str(balance), **options, balance=balance)
        return sightsmith.evaluate(classifier, tmp_path / "new")["balanced_accuracy"]

    assert recall(True) > recall(False) + 0.25


def test_folds_score_every_picture_once(colours, tmp_path, timm_model):
    sightsmith.train(colours, tmp_path, **timm_model, folds=3)
    held = [name for fold in "123" for name in read(tmp_path / "folds" / fold / "split.json")["val"]]
    assert len(held) == len(set(held)) == 60
    assert read(tmp_path / "metrics.json")["folds"]["top1"]["each"] == [1, 1, 1]


def test_sorting_stays_inside_and_overwrites_nothing(tmp_path):
    labels = ["../up", "/root", "a", "A", "con", "..", "_unknown"]
    sorter = Sorter(tmp_path / "out", labels)
    for number, label in enumerate([*labels, "a", "a"]):
        file = save(np.full((2, 2), number), tmp_path / "in" / str(number) / "same.png")
        sorter.place(Prediction(str(file), label, unknown=number == 8))
    copies = list(tmp_path.glob("out/*/*.png"))
    assert len({file.read_bytes() for file in copies}) == 9 == len(list(tmp_path.rglob("*.png"))) - 9
    assert len({file.parent.name.lower() for file in copies}) == 8
    assert len(list(tmp_path.glob("out/_unknown/*"))) == 1


def test_sort_into_and_csv_from_the_command_line(cli, run, colours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=1+1.png").write_bytes((colours / "red/red00.png").read_bytes())
    printed = cli("predict", run, "=1+1.png", "--sort-into", "sorted", "--format", "csv", "--refuse", 0)[1]
    [row] = csv.DictReader(io.StringIO(printed))
    assert (row["path"], row["label"], row["unknown"]) == ("'=1+1.png", "red", "false")
    assert (tmp_path / "sorted/red/=1+1.png").is_file()
