"""The head that finds its own features, from one label a class to many classes."""

import numpy as np
import pytest
import torch
from helpers import MULTI_LABEL, SINGLE_LABEL, read, write_pictures
from PIL import Image
from sklearn.metrics import roc_auc_score

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import FeatureSet
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import fit_margin_penalty, novelty
from sightsmith.networks.pooling import POOLINGS
from sightsmith.support.intervals import is_clear_gain
from sightsmith.tasks.operators import in_numpy

FEATURE_SETS = FeatureSet("first", slice(0, 40)), FeatureSet("last", slice(40, 80), prior_weight=12)


def table(rows, labels, units=None):
    examples = [Example(str(n), "", str(n), group_id="" if units is None else f"u{units[n]}") for n in range(len(rows))]
    return FeatureTable(rows.astype(np.float32), labels, np.array(examples, object))


def drawn(each, telling, seed=0):
    """Four classes, which only that feature set tells apart."""
    labels = np.arange(4 * each) % 4
    return table(
        np.random.default_rng(seed).normal(size=(4 * each, 80)) + 4 * np.eye(80)[labels + 40 * telling], labels
    )


@pytest.mark.parametrize("telling", [0, 1])
def test_the_feature_set_that_tells_is_found_and_more_labels_never_cost_much(telling):
    fresh, scores = drawn(200, telling, seed=9), []
    for each in (1, 3, 10, 100):
        fits = [
            (own := drawn(each, telling, seed), cross_validate(Blend(LabelEncoder("abcd"), FEATURE_SETS), own))
            for seed in range(4)
        ]
        scores.append(np.mean([chosen.fit(own).logits(fresh.rows).argmax(1) == fresh.labels for own, chosen in fits]))
    assert scores == sorted(scores) and scores[2] > 0.93 and fits[0][1].blend.shares[FEATURE_SETS[telling].name] > 0.8
    assert scores[0] > 0.6 or not telling  # one label a class goes by the prior


def test_a_feature_set_that_only_knows_the_groups_gets_no_weight():
    random, units = np.random.default_rng(0), np.arange(240) // 6
    rows = drawn(60, 1).rows[np.argsort(np.arange(240) % 4, kind="stable")] / 2 + random.normal(size=(240, 80)) / 2
    rows[:, :40] = random.normal(size=(40, 40))[units]
    prior, labels = Blend(LabelEncoder("abcd"), FEATURE_SETS), np.arange(240) // 60
    honest, fooled = (cross_validate(prior, table(rows, labels, own)).blend.shares["first"] for own in (units, None))
    assert honest < 0.15 and fooled > 0.5


def test_a_thousand_classes_come_near_the_best_possible():
    random, labels = np.random.default_rng(0), LabelEncoder([str(n) for n in range(1000)])
    centres, truth = random.normal(size=(1000, 48)), np.arange(14_000) % 1000
    rows = centres[truth] + random.normal(size=(14_000, 48)) * 1.3
    train, fresh = table(rows[:12_000], truth[:12_000]), table(rows[12_000:], truth[12_000:])
    head = cross_validate(Blend(labels, (FeatureSet("all", slice(0, 48)),)), train).fit(train)
    metrics = labels.metrics(head.logits(fresh.rows), fresh.labels)
    best = ((fresh.rows @ centres.T - (centres**2).sum(1) / 2).argmax(1) == fresh.labels).mean()
    assert best - 0.08 < metrics.top1 < 0.95 and metrics.confidence_bins.ece < 0.05


@pytest.mark.parametrize("task", [SINGLE_LABEL, MULTI_LABEL])
def test_either_task_is_learnt_and_an_absent_class_is_never_named(task):
    own = drawn(75, 1)
    features = table(own.rows, task.reading.encode(own.labels[:, None], 5))
    head = cross_validate(Blend(LabelEncoder("abcde", task), FEATURE_SETS), features).fit(features)
    chances = task.deciding.outputs(head.logits(features.rows))
    assert (chances.argmax(1) == own.labels).mean() > 0.98 and chances[:, 4].max() < 0.01 < 0.9 < chances.max(1).mean()


def test_the_positions_shares_add_up_to_what_is_pooled():
    values = torch.randn(2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    for name, (pooled, shares) in POOLINGS.items():
        base = values.mean((2, 3)) * (name in ("peak", "trough"))
        torch.testing.assert_close(base + shares(values).mean((2, 3)), pooled(values), atol=1e-4, rtol=0)


def test_a_speck_is_found_and_the_heat_points_at_it(tmp_path, timm_model):
    random, places = np.random.default_rng(0), {}
    for number in range(80):
        pixels, kind = random.normal(random.uniform(60, 140), 6, (96, 96, 3)), ("plain", "speck")[number % 2]
        (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
        top, left = places[number] = random.integers(10, 80, 2)
        pixels[top : top + 6, left : left + 6] += 100 * (number % 2)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / f"data/{kind}/{number}.png")
    model = sightsmith.train(tmp_path / "data", tmp_path / "run", **timm_model | {"size": 96}, find_groups=False)
    assert read(tmp_path / "run/metrics.json")["held_out"]["top1"] > 0.9
    heats = {n: sightsmith.explain(model, tmp_path / f"data/speck/{n}.png")[0].heat for n in range(1, 40, 2)}
    misses = [np.abs(np.unravel_index(heat.argmax(), heat.shape) - places[n] - 3).max() for n, heat in heats.items()]
    assert np.median(misses) < 16


def test_one_picture_a_class_gives_a_model_without_a_score(tmp_path, timm_model, cli):
    data = write_pictures(tmp_path / "data/train", 1).parent
    with pytest.raises(SightsmithError, match="none can be held out"):
        sightsmith.train(data, tmp_path / "run", **timm_model, epochs=1)
    assert (
        sightsmith.train(data, tmp_path / "run", **timm_model).predict(data / "train/red/red00.png")[0].label == "red"
    )
    assert "has no score" in cli("train", data, "--out", tmp_path / "run", "--resume")[1]
    write_pictures(data / "test", 5, seed=1)
    sightsmith.train(data, tmp_path / "run", **timm_model, overwrite=True)
    assert read(tmp_path / "run/metrics.json")["test"]["top1"] == 1 and (tmp_path / "run/report.html").exists()
    assert sightsmith.calibrate(tmp_path / "run", data=data / "test")["count"] == 15


def test_a_stranger_as_near_as_any_picture_is_known_by_its_logits():
    random, strange = np.random.default_rng(0), np.arange(400) >= 300
    logits = random.normal(size=(400, 5)) + 6 * np.eye(5)[np.arange(400) % 5] * ~strange[:, None]
    distance = random.normal(0.3, 0.05, 400)
    lead = fit_margin_penalty(SINGLE_LABEL, distance[:300], logits[:300])
    assert roc_auc_score(strange, novelty(in_numpy, SINGLE_LABEL, distance, logits, lead)) > 0.95
    assert (
        fit_margin_penalty(SINGLE_LABEL, distance, logits[:, :2])[0]
        == 0
        == fit_margin_penalty(MULTI_LABEL, distance, logits)[0]
    )


def test_a_gain_by_chance_is_seldom_called_clear():
    random, groups = np.random.default_rng(0), np.arange(400) // 4
    draws = random.normal(size=(500, 100))[:, groups]
    assert np.mean([is_clear_gain(gains, groups) for gains in draws]) < 0.02
    assert np.mean([is_clear_gain(gains + 0.5, groups) for gains in draws]) > 0.95
