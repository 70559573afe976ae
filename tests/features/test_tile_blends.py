"""Heads on tiles, which learn from labels for whole pictures. The features are made up."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features import cross_validation
from sightsmith.features.blend import Blend
from sightsmith.features.head import FeatureSet
from sightsmith.features.table import FeatureTable
from sightsmith.features.tile_blends import cross_validate_poolings, priors_for
from sightsmith.model.tiled import TileFeatures
from sightsmith.tasks.multi_label import MultiLabel
from sightsmith.tasks.regression import Regression

WIDTH = 24
FEATURE_SETS = (FeatureSet("noise", slice(0, 8)), FeatureSet("telling", slice(8, WIDTH)))


def table_of(pictures, labels):
    tiles = [TileFeatures(rows.astype(np.float32), float(len(rows))) for rows in pictures]
    examples = np.array([Example(str(number), "", "") for number in range(len(tiles))], object)
    rows = np.stack([features.pooled() for features in tiles])
    return FeatureTable(rows, np.array(labels), examples, np.array(tiles, object))


def with_spots(classes_by_picture, random):
    """Pictures of 15 to 40 tiles, in which tile k shows class k. Returns them as a list of arrays."""
    pictures = []
    for classes in classes_by_picture:
        rows = random.normal(size=(random.integers(15, 41), WIDTH))
        for number in classes:
            rows[number, 8 + number] += 6
        pictures.append(rows)
    return pictures


def fitted(encoder, table):
    chosen = cross_validate_poolings(Blend(encoder, FEATURE_SETS), table, 0, lambda: False)
    return chosen.fit(table), chosen


def defects(count, seed):
    labels = np.arange(count) % 3  # Class 0 is that of good parts, which no tile shows.
    return table_of(with_spots([[label] if label else [] for label in labels], np.random.default_rng(seed)), labels)


def test_one_tile_in_dozens_is_learnt_and_found():
    encoder = LabelEncoder("abc")
    head, chosen = fitted(encoder, defects(90, seed=0))
    test = defects(300, seed=1)
    assert head.pooling == "strongest"
    assert (head.picture_logits(test, encoder.task).argmax(1) == test.labels).mean() > 0.93
    assert chosen.blend.shares["telling"] > 0.6
    found = [head.logits(tiles.rows)[:, 1].argmax() == 1 for tiles in test.tiles[test.labels == 1]]
    assert np.mean(found) > 0.95

    mean_head = Blend(encoder, FEATURE_SETS).fit(defects(90, seed=0))
    assert (mean_head.picture_logits(test, encoder.task).argmax(1) == test.labels).mean() < 0.7


def test_the_choice_is_made_on_one_fold_where_pictures_are_many(monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_CROSS_VALIDATED", 100)
    head, chosen = fitted(LabelEncoder("abc"), textures(150, seed=0))
    assert (head.pooling, chosen.folds) == ("mean", [])


def textures(count, seed):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    return table_of([random.normal(size=(30, WIDTH)) + 0.6 * np.eye(WIDTH)[8 + label] for label in labels], labels)


def test_a_texture_is_pooled_by_the_mean():
    encoder = LabelEncoder("abc")
    head, _ = fitted(encoder, textures(90, seed=0))
    test = textures(300, seed=1)
    assert head.pooling == "mean"
    assert (head.picture_logits(test, encoder.task).argmax(1) == test.labels).mean() > 0.93


def test_each_of_several_labels_has_its_own_strongest_tile():
    def draw(count, seed):
        random = np.random.default_rng(seed)
        present = random.random((count, 3)) < 0.4
        return table_of(with_spots(map(np.flatnonzero, present), random), present.astype(np.float32))

    encoder = LabelEncoder("abc", MultiLabel())
    head, _ = fitted(encoder, draw(120, seed=0))
    test = draw(300, seed=1)
    assert ((head.picture_logits(test, encoder.task) > 0) == test.labels).mean() > 0.95


def counts(tile_counts, seed):
    random = np.random.default_rng(seed)
    pictures = []
    totals = []
    for tile_count in tile_counts:
        objects = random.poisson(random.uniform(0.5, 3), tile_count)
        pictures.append(random.normal(0, 0.3, (tile_count, WIDTH)) + objects[:, None] * np.eye(WIDTH)[8:14].sum(0))
        totals.append([float(objects.sum())])
    return table_of(pictures, totals)


def values_for(train, test):
    task = Regression().with_values(train.labels[:, 0])
    head, _ = fitted(LabelEncoder(["value"], task), train)
    return head.pooling, task.deciding.outputs(head.picture_logits(test, task))


@pytest.mark.parametrize("tile_counts", [[12] * 60, [6, 12, 24] * 20], ids=["one size", "several sizes"])
def test_a_count_is_a_sum_also_in_a_larger_picture(tile_counts):
    test = counts([48] * 30, seed=1)
    pooling, values = values_for(counts(tile_counts, seed=0), test)
    assert pooling == "sum"
    assert values == pytest.approx(test.labels, rel=0.15)


def test_a_whole_number_that_does_not_grow_with_the_picture_is_a_mean():
    def grades(table):
        areas = np.array([[tiles.area] for tiles in table.tiles])
        return replace(table, labels=(3 * table.labels / areas).round())

    test = grades(counts([48] * 30, seed=1))
    pooling, values = values_for(grades(counts([6, 12, 24] * 20, seed=0)), test)
    assert pooling == "mean"
    assert values == pytest.approx(test.labels, abs=1)


def test_labels_by_chance_get_a_held_out_score_by_chance():
    labels = np.arange(200) % 2
    table = table_of(with_spots([[]] * 200, np.random.default_rng(0)), labels)
    encoder = LabelEncoder("ab")
    _, chosen = fitted(encoder, table)
    logits = np.vstack([head.picture_logits(table[rows], encoder.task) for rows, head in chosen.folds])
    truth = np.concatenate([labels[rows] for rows, _ in chosen.folds])
    assert roc_auc_score(truth, logits[:, 1] - logits[:, 0]) < 0.6


def test_one_picture_of_each_class_and_none_of_another_still_give_a_head():
    table = defects(3, seed=0)
    encoder = LabelEncoder("abcd")
    head = priors_for(Blend(encoder, FEATURE_SETS), table)[0].fit(table)
    logits = head.picture_logits(table, encoder.task)
    assert np.isfinite(logits).all()
    assert (logits.argmax(1) != 3).all()
