"""A rare class: the promises by simulation, and the commands that make them."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import MULTI_LABEL, SINGLE_LABEL, TINY, prediction_table, read
from PIL import Image
from scipy.stats import binom

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.examples import Example
from sightsmith.evaluation.review_figures import needs_review, picture_weights
from sightsmith.evaluation.strata import score_strata
from sightsmith.evaluation.targets import set_review_limits, with_targets
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.single_model import Model
from sightsmith.tasks import task_named


class Bare(Model):
    """It only decides."""

    linear = feature_maps = features_and_maps = size = seconds = expect = None


def drawn(model, random, groups, share, size=1):
    """Calibrated answers for a share of "rare" pictures, in groups whose pictures are all but the same."""
    rare = (random.random(groups) < share).repeat(size)
    evidence = (random.normal(size=groups).repeat(size) + random.normal(0, 0.1, len(rare))) * 2.5 + 6.25 * (rare - 0.5)
    logits = np.stack([0 * evidence - 9 * model.task.reading.multi_label, evidence + np.log(share / (1 - share))], 1)
    probabilities = model.task.deciding.outputs(logits + model.config.offsets).astype(np.float32)
    names = np.array(["" if model.task.reading.multi_label else "common", "rare"], object)
    return PredictionTable(
        model.encoder,
        paths=np.full(len(rare), "", object),
        true=names[rare.astype(int)],
        predicted=names[(probabilities[:, 1] >= 0.5).astype(int)],
        confidences=np.maximum(probabilities[:, 1], 1 - probabilities[:, 1]).astype(float),
        novelties=np.zeros(len(rare)),
        groups=np.arange(len(rare)) // size,
        outputs=probabilities,
    )


def bare(task=SINGLE_LABEL, share=0.5, **asked):
    config = ModelConfig("", TINY, ["common", "rare"], Preprocessing(size=(8, 8)), task=task)
    return Bare(with_targets(config, Calibration(**asked), np.array([1 - share, share]), []), None, 1, None)


@pytest.mark.parametrize(
    ("task", "size", "kept"),
    [(SINGLE_LABEL, 1, True), (SINGLE_LABEL, 4, True), (MULTI_LABEL, 1, True), (SINGLE_LABEL, 1, False)],
)
def test_a_class_is_caught_as_promised(task, size, kept):
    random, broken, automated = np.random.default_rng(0), 0, []
    fresh = drawn(model := bare(task, catch=(("rare", 0.9),)), random, 30_000, 0.2)
    having, given = fresh.rows_of_class(1), fresh.is_predicted_as(1)
    for _ in range(200):
        answers = drawn(model, random, 400, 0.2, size)
        set_review_limits(model, answers if kept else replace(answers, outputs=None))
        marked = needs_review(model, fresh)
        broken += (marked | given)[having].mean() < 0.9
        automated.append(1 - marked.mean())
    assert broken <= binom.ppf(0.99, 200, 0.05) and np.mean(automated) > (0.75 if kept else 0.6)


@pytest.mark.parametrize("pictures", [200, 1000])
def test_an_error_target_does_not_sacrifice_a_rare_class(pictures):
    random, slipped = np.random.default_rng(0), []
    fresh = drawn(model := bare(max_error=0.05), random, 40_000, 0.03)
    assert fresh.is_predicted_as(1)[fresh.rows_of_class(1)].mean() < 0.55  # the labels alone let half of it pass
    for _ in range(60):
        review = set_review_limits(model, drawn(model, random, pictures, 0.03))["review"]
        slipped.append(1 - (needs_review(model, fresh) | fresh.is_predicted_as(1))[fresh.rows_of_class(1)].mean())
    assert np.mean(slipped) < 0.12 and np.mean(np.array(slipped) > 0.15) < 0.25
    assert review["coverage"] > 0.4 and review["catch"][0]["more_pictures"] > 0


def test_too_few_pictures_of_a_class_are_told_how_many_would_do():
    model = bare(catch=(("rare", 0.95),))
    [entry] = set_review_limits(model, answers := drawn(model, np.random.default_rng(0), 200, 0.1))["review"]["catch"]
    assert (
        entry["count"] + entry["more_pictures"] == 59
        and (needs_review(model, answers) | answers.is_predicted_as(1)).all()
    )


def test_probabilities_and_promises_follow_the_share_in_use():
    random, broken = np.random.default_rng(0), 0
    model = bare(expect=(("rare", 0.05),), max_error=0.02)
    in_use = drawn(bare(), random, 60_000, 0.05)  # as calibrated as the model should now be
    wrong = in_use.is_wrong
    for _ in range(100):
        review = set_review_limits(model, answers := drawn(model, random, 1500, 0.5))["review"]
        accepted = ~needs_review(model, in_use)
        broken += accepted.any() and wrong[accepted].mean() > 0.02
    assert np.average(answers.outputs[:, 1], weights=picture_weights(model, answers)) == pytest.approx(0.05, abs=0.01)
    assert broken <= binom.ppf(0.99, 100, 0.05) and review["coverage"] == pytest.approx(accepted.mean(), abs=0.04)


def test_strata_differ_by_chance_no_more_often_than_it_says():
    def marked(random, worse):
        groups, sites = np.arange(360) // 3, (np.arange(360) // 3) ** 2 // 3600
        right = (random.random(120)[groups] > 0.1 + worse * (sites == 1)).tolist()
        examples = np.array([Example("", "a", "", stratum=str(site)) for site in sites])
        return [
            own["differs"] for own in score_strata(replace(prediction_table(right, groups=groups), examples=examples))
        ]

    random = np.random.default_rng(0)
    assert sum(any(marked(random, 0)) for _ in range(100)) <= 9 and marked(random, 0.5)[1] == "worse"


@pytest.mark.parametrize("size", [1, 5])
def test_an_interval_holds_nine_values_in_ten(size):
    random, task, held = np.random.default_rng(0), task_named("regression"), []
    fresh = np.abs(random.standard_t(4, 20_000))
    for _ in range(500):
        errors = random.standard_t(4, 40).repeat(size)[:, None]
        held.append((fresh <= task.calibrating.fit_thresholds(errors, 0 * errors, 40)[0]).mean())
    assert 0.895 < np.mean(held) < 0.93


def parts(folder, good, bad, seed):
    """Smooth patterns; a bad one is redder, by so little that some pass for good."""
    random, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number, label in enumerate(["good"] * good + ["bad"] * bad):
        pixels = random.normal((random.normal(105 + 40 * (label == "bad"), 14), 128, 128), 25, (4, 4, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 32), 3).save(folder / f"{number}.png")
        rows.append(f"{number}.png,{label},line {number % 3}")
    (folder / "t.csv").write_text("\n".join(["path,label,line", *rows]))
    return folder / "t.csv"


@pytest.fixture(scope="module")
def line(tmp_path_factory, timm_model):
    folder = tmp_path_factory.mktemp("line")
    sightsmith.train(parts(folder / "data", 320, 80, 0), folder / "run", **timm_model, catch="bad=90%")
    return folder / "run", parts(folder / "new", 150, 150, 1)


def test_the_commands_say_what_is_caught_and_what_it_costs(line, cli, page, tmp_path):
    run, new = line
    printed = cli("train", run.parent / "data/t.csv", "--out", run, "--resume")[1]
    assert re.search(r"cross-validation\): \d+ of 80 defects \(“bad”\) slips? through", printed)
    assert "At least 90% of “bad”" in printed
    scored = sightsmith.evaluate(run, new, by="Line", report=tmp_path / "page.html")
    [entry], answers = (
        scored["review"]["catch"],
        sightsmith.load(run).predict([new.parent / f"{n}.png" for n in range(300)]),
    )
    alarms = np.array([p.label == "bad" or p.needs_review for p in answers])
    assert entry["caught"] == alarms[150:].mean() >= 0.88 and entry["false_alarms"] == pytest.approx(
        alarms[:150].sum() / 0.3
    )
    assert [(own["value"], own["count"]) for own in scored["by"]] == [(f"line {n}", 100) for n in range(3)]
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("#review svg[role=img]").count() == 2 and "line 2" in page.inner_text("#strata")
    for flags, message in {
        ("calibrate", run, "--catch", "bda=90%"): "did you mean 'bad'",
        ("calibrate", run, "--expect", "5%"): "needs a class",
        ("calibrate", run, "--catch", "bad=95"): "between 0 and 1",
        ("evaluate", run, "--data", new, "--by", "site"): "no column 'site'",
        ("train", run.parent / "data/t.csv", "--out", run, "--resume", "--catch", "80%"): "calibrate",
    }.items():
        assert message in cli(*flags)[2]


def test_expect_changes_the_answers_and_every_record_of_them_and_can_be_undone(line, cli, tmp_path):
    run, photo = shutil.copytree(line[0], tmp_path / "run"), line[1].parent / "200.png"
    before, odds = read(run / "metrics.json"), []
    for share in ("bad=1%", "none"):
        result = json.loads(cli("calibrate", run, "--expect", share, "--json")[1])
        probabilities = {guess.label: guess.probability for guess in sightsmith.load(run).predict(photo)[0].top}
        odds.append(probabilities["bad"] / probabilities["good"])
        rows, score = list(csv.DictReader((run / "held_out.csv").open())), read(run / "metrics.json")["held_out"]
        assert score["top1"] == np.mean([row["label"] == row["predicted"] for row in rows])
        assert (
            f"{score['top1']:.1%}" in (run / "report.html").read_text("utf-8") and result["catch"][0]["caught"] >= 0.9
        )
        assert (score["top1"] == before["held_out"]["top1"]) == (share == "none")
    assert odds[0] / odds[1] == pytest.approx((1 / 99) / (80 / 320), rel=1e-3)


def test_a_target_for_any_defect_is_measured_on_a_new_kind_too(line, cli, tmp_path):
    run, table = shutil.copytree(line[0], tmp_path / "run"), tmp_path / "t.csv"
    printed = cli("calibrate", run, "--catch", "not good=90%")[1]
    assert re.match(r"On 400 held-out pictures: \d+ of 80 defects .* \d+ of 320 good parts are stopped", printed)

    labels = {line[1].with_name(f"{number}.png"): "good" if number < 140 else "cracked" for number in range(130, 160)}
    table.write_text("\n".join(["path,label", *(f"{path},{label}" for path, label in labels.items())]))
    answers = sightsmith.load(run).predict(list(labels)[10:])
    slipped = sum(answer.label == "good" and not answer.needs_review for answer in answers)
    assert 0 < slipped < 20
    printed = cli("evaluate", run, "--data", table)[1]
    assert f"20 defects of classes that the model lacks; it lets {slipped} of those slip" in printed


def test_a_run_without_each_probability_can_catch_but_not_expect(line, tmp_path):
    run = shutil.copytree(line[0], tmp_path / "run")
    (run / "probabilities.npz").unlink()
    assert sightsmith.calibrate(run, catch={"bad": 0.9})["catch"][0]["caught"] >= 0.9
    assert sightsmith.evaluate(run, line[1])["review"]["catch"][0]["caught"] >= 0.88
    with pytest.raises(SightsmithError, match="give --data too"):
        sightsmith.calibrate(run, expect="bad=1%")
