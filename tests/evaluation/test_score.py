"""Each figure is of the pictures that it names, wherever it is shown."""

import html
import re
import shutil

import pytest
from helpers import read, shot, texture, write_pictures

import sightsmith
from sightsmith.datasets.random_draws import memory_file
from sightsmith.training.candidate import Validation


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.read_text("utf-8"))).split())


def test_the_users_validation_pictures_are_the_score(colours, timm_model, tmp_path):
    other = write_pictures(tmp_path / "other", 8, seed=3)
    model = sightsmith.train(colours, run := tmp_path / "run", **timm_model, val=other, max_error=0.3)
    metrics = read(run / "metrics.json")
    assert metrics["count"] == metrics["held_out"]["count"] == len(model.held_out) == 24
    assert metrics["review"]["accepted"] == round(24 * metrics["review"]["coverage"])
    assert "automated of 24 held-out pictures" in words(run / "report.html") and "| 24 pictures |" in (
        run / "README.md"
    ).read_text("utf-8")


def test_a_head_that_fine_tuning_did_not_beat_was_chosen_among_no_epochs(colours, timm_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Validation, "beats", lambda *_: False)
    sightsmith.train(colours, tmp_path, **timm_model, epochs=1)
    assert read(tmp_path / "metrics.json")["held_out"]["role"] == "crossed"
    assert "among its epochs" not in words(tmp_path / "report.html") + (tmp_path / "README.md").read_text("utf-8")


def test_the_test_score_follows_calibrate(colours, timm_model, tmp_path, cli):
    shutil.copytree(colours, tmp_path / "data/train")
    test, more = (write_pictures(tmp_path / name, 8, seed=seed) for seed, name in enumerate(("data/test", "more"), 1))
    sightsmith.train(tmp_path / "data", run := tmp_path / "run", **timm_model)
    sightsmith.calibrate(run, refuse="30%", max_error="20%")
    stored, fresh = read(run / "metrics.json")["test"], sightsmith.evaluate(run, test)
    assert stored["refused"] == fresh["refused"] > 0 and stored["review"]["accepted"] == fresh["review"]["accepted"]
    assert f"{fresh['refused']:.1%} called unknown of 24 test pictures" in words(run / "report.html")

    sightsmith.calibrate(run, data=more)
    stored = read(run / "metrics.json")["test"]
    assert stored["refused"] == sightsmith.evaluate(run, test)["refused"] and stored["review"] is None
    printed = cli("train", tmp_path / "data", "--out", run, "--resume")[1]
    assert "calibrated anew" in printed
    assert "Held out (the pictures given to calibrate)" in words(run / "report.html")


def test_only_reviews_random_draws_are_scored(timm_model, tmp_path):
    files = list(write_pictures(tmp_path / "pool", 60).glob("*/*"))
    network, table = {key: timm_model[key] for key in ("model", "weights", "size")}, tmp_path / "labels.csv"
    lines, pool = ["path,label,source"], tmp_path / "pool"
    for _ in range(5):
        listed = sightsmith.review(pool, table, unlabelled=pool, list=24, **network)
        lines += [f"{file.relative_to(tmp_path)},{file.parent.name},person" for file in files if str(file) in listed]
        table.write_text("\n".join(lines))
    model = sightsmith.train(table, tmp_path / "run", **timm_model)
    metrics = read(tmp_path / "run/metrics.json")
    assert 20 <= len(model.held_out) < 60 and sum(metrics["training_counts"].values()) == 120 and not metrics["doubts"]

    memory_file(table).unlink()
    sightsmith.train(table, tmp_path / "blind", **timm_model)
    assert "for being hard" in read(tmp_path / "blind/metrics.json")["held_out"]["doubts"][0]


@pytest.mark.parametrize(("objects", "alarm"), [(1, False), (16, True)])
def test_one_strange_object_shot_many_times_is_no_drift(timm_model, tmp_path, capsys, objects, alarm):
    sightsmith.train(write_pictures(tmp_path / "data", 60, side=64), tmp_path / "run", **timm_model)
    batch = write_pictures(tmp_path / "batch", 15, side=64, seed=1)
    for number in range(16):
        shot(texture(number % objects), number).save(batch / f"{number}.png")
    capsys.readouterr()
    assert sum(one.unknown for one in sightsmith.predict(tmp_path / "run", batch)) >= 16
    assert ("something has changed" in capsys.readouterr().err) == alarm


def test_an_exported_file_knows_how_many_pictures_calibrated_it(exported):
    assert sightsmith.load(exported).config.calibration.independent == 12
