"""Training on a region and on tiles, with labels for whole pictures."""

from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, Killed, assert_same_weights, die, on_call, read
from PIL import Image
from tiled import CASES, FRAMING, REGION, write_case

import sightsmith
from sightsmith.evaluation.scorer import Scorer
from sightsmith.images import decoding
from sightsmith.sklearn import ImageClassifier
from sightsmith.support.errors import SightsmithError
from sightsmith.training.fitters import patch_bank

POOLINGS = {"good-only": "strongest", "classes": "strongest", "labels": "strongest", "count": "sum"}


@pytest.mark.parametrize("case", CASES)
def test_a_run_stores_its_framing_and_counts_pictures(tiled, case):
    config = read(tiled.run(case) / "model.json")
    assert config["preprocessing"].items() >= FRAMING.items()
    assert config["pooling"] == read(tiled.run(case) / "recipe.json")["model"]["pooling"] == POOLINGS[case]
    assert read(tiled.run(case) / "metrics.json")["held_out"]["count"] == 48


def test_a_run_without_framing_stores_no_key_for_it(run):
    config = read(run / "model.json")
    assert not {"region", "tile", "pooling"} & {*config, *config["preprocessing"]}


@pytest.mark.parametrize("case", ["good-only", "classes"])
def test_new_defects_are_caught_and_boxed(tiled, case, tmp_path):
    _, spots = write_case(tmp_path, case, count=24, seed=1)
    predictions = sightsmith.load(tiled.run(case)).predict(list(spots))
    assert np.mean([(one.label != "good") == bool(spots[one.path]) for one in predictions]) > 0.85

    overlaps = []
    for prediction in predictions:
        left, top, right, bottom = prediction.box
        assert REGION[0] <= left < right <= REGION[2] and REGION[1] <= top < bottom <= REGION[3]
        for x, y, x_end, y_end in spots[prediction.path]:
            overlaps.append(left < x_end and x < right and top < y_end and y < bottom)
    assert np.mean(overlaps) >= 0.8


def test_what_lies_outside_the_region_changes_nothing(tiled):
    model = sightsmith.load(tiled.run("classes"))
    picture = Image.open(next(iter(tiled.data("classes")[1])))
    elsewhere = Image.new("RGB", (300, 200), "red")
    elsewhere.paste(picture.crop(REGION), REGION[:2])
    first, second, too_small = model.predict([picture, elsewhere, picture.crop(REGION)])
    assert first == second
    assert "110 pixels wide and 80 high" in too_small.error


def test_a_prediction_decodes_its_picture_once(tiled, monkeypatch):
    model = sightsmith.load(tiled.run("classes"))
    calls = on_call(monkeypatch, decoding, "_to_upright_rgb", 0, die)
    model.predict(list(tiled.data("classes")[1])[:3])
    assert len(calls) == 3


@pytest.mark.parametrize("case", CASES)
def test_calibrating_pools_as_predicting_does(tiled, case, tmp_path):
    sightsmith.load(tiled.run(case)).save(tmp_path / "run")
    table, spots = write_case(tmp_path / "new", case, count=24, seed=2)
    sightsmith.calibrate(tmp_path / "run", data=table)
    model = sightsmith.load(tmp_path / "run")
    by_name = {Path(row["path"]).name: row for row in model.held_out}
    for number, prediction in enumerate(model.predict(list(spots))):
        row = by_name[f"{number}.png"]
        assert row["novelty"] == pytest.approx(prediction.novelty, abs=1e-3)
        if case == "count":
            assert float(row["predicted"]) == pytest.approx(prediction.value, abs=0.01)
        elif case == "classes":
            assert row["probability"] == pytest.approx(prediction.probability, abs=1e-3)


def test_it_resumes_to_the_same_model(tiled, tmp_path):
    table, _ = tiled.data("classes")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, Scorer, "add", 1, die)
        sightsmith.train(table, tmp_path, **tiled.options("classes"))
    assert sightsmith.load(tmp_path).config.pooling == "strongest"
    sightsmith.train(table, tmp_path, resume=True)
    assert_same_weights(tiled.run("classes"), tmp_path, 1e-4)


def test_a_later_run_takes_over_the_framing(tiled, tmp_path):
    table, _ = tiled.data("classes")
    later = sightsmith.train(table, tmp_path, weights=tiled.run("classes"), find_groups=False)
    assert later.config.preprocessing == sightsmith.load(tiled.run("classes")).config.preprocessing
    with pytest.raises(SightsmithError, match="cannot be trained on tiles"):
        sightsmith.train(table, weights=tiled.run("classes"), epochs=1)


def test_the_bank_is_chosen_from_a_bounded_number_of_patches(tiled, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(patch_bank, "MAX_PATCH_NUMBERS", 1)
    sightsmith.train(tiled.data("good-only")[0], tmp_path, **tiled.options("good-only"))
    assert "patches from 2 pictures" in capsys.readouterr().err
    assert read(tmp_path / "metrics.json")["held_out"]["count"] == 48


def test_a_network_is_trained_on_the_region_alone(colours, tmp_path):
    for file in colours.glob("*/*"):  # The strip on the left is red whatever the class.
        picture = Image.new("RGB", (48, 16), "red")
        picture.paste(Image.open(file), (32, 0))
        (tmp_path / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "data" / file.parent.name / file.name)
    options = {"model": TINY, "epochs": 6, "batch_size": 8, "precision": "fp32"}
    model = sightsmith.train(tmp_path / "data", region=(32, 0, "100%", "100%"), **options)
    assert model.predict(Image.new("RGB", (48, 16), (40, 200, 40)))[0].label == "green"
    assert model.predict(picture)[0].box is None

    with pytest.raises(SightsmithError, match="give --region 32,0,100%,100%"):
        sightsmith.train(tmp_path / "data", teacher=model.folder, **options)


def test_the_estimator_answers_as_its_model_does(tiled):
    _, spots = tiled.data("classes")
    estimator = ImageClassifier(**tiled.options("classes")).fit(list(spots), [bool(boxes) for boxes in spots.values()])
    pictures = list(spots)[:6]
    expected = [prediction.probability for prediction in estimator.classifier_.predict(pictures)]
    assert estimator.predict_proba(pictures).max(1) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2}, "cannot be trained on tiles, but only a head; leave out --epochs"),
        ({"fit": "crop"}, "leave out --fit crop"),
        ({"weights": "auto", "model": "coatnet-mini"}, "--tile needs pretrained weights"),
        ({"region": "0,0,200,90"}, "140 pixels wide and 100 high"),
        ({"region": "20,10,10,80"}, "not a width and a height"),
    ],
)
def test_what_does_not_go_with_tiles_is_refused(tiled, options, message):
    with pytest.raises(SightsmithError, match=message):
        sightsmith.train(tiled.data("classes")[0], **tiled.options("classes") | options)


def test_crops_are_refused(tiled):
    with pytest.raises(SightsmithError, match="leave out --crops"):
        sightsmith.load(tiled.run("classes")).predict([], crops=2)
