"""The feature cache, and `--time`."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import TINY, Killed, assert_same_weights, die, on_call, read, weights_of, write_pictures
from safetensors.torch import load_file, save_file

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features.extractor import Extractor
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.runner import Runner
from sightsmith.tasks.parts.training import Training
from sightsmith.training import budget
from sightsmith.training.candidate import Validation
from sightsmith.training.fitters import fine_tuning, linear_head
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.loop.trainer import Trainer


def test_training_again_decodes_only_the_new_pictures(data, tmp_path, timm_model, empty_cache, monkeypatch, capsys):
    sightsmith.train(data, tmp_path / "first", **timm_model)
    extra = write_pictures(tmp_path / "extra", {"red": 5}, seed=5)
    shutil.move(extra / "red", data / "red/new")
    (data / "blue/blue00.png").rename(data / "blue/renamed.png")
    sightsmith.train(data, tmp_path / "second", **timm_model)
    assert "The features of 60 pictures came from the cache" in capsys.readouterr().err

    monkeypatch.setenv("SIGHTSMITH_CACHE_MB", "0")
    sightsmith.train(data, tmp_path / "uncached", **timm_model)
    heads = [weights_of(tmp_path / name)["head.linear.weight"] for name in ("second", "uncached")]
    assert (heads[0] - heads[1]).norm() < 0.02 * heads[0].norm()


def test_known_pictures_pass_the_check_without_decoding(tmp_path, empty_cache, monkeypatch):
    data = write_pictures(tmp_path / "data", 5, side=64)
    from sightsmith.datasets.finding import find_splits
    from sightsmith.datasets.reader import DecodeOptions, Reader

    def check(**decoding):
        return find_splits(data)["train"].keep_readable(Reader(Preprocessing(size=(16, 16)), DecodeOptions(**decoding)))

    first = check()
    assert len(check(max_pixels=100)) == 0
    monkeypatch.setattr(Preprocessing, "read", None)
    assert check().fingerprint() == first.fingerprint()


def test_other_weights_or_sizes_do_not_share_features(colours, tmp_path, timm_model, empty_cache, monkeypatch):
    weights = load_file(timm_model["weights"])
    save_file(weights | {"conv1.0.weight": -weights["conv1.0.weight"]}, tmp_path / "other.safetensors")
    computed, run = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda self, pixels: computed.append(len(pixels)) or run(self, pixels))
    for changes, new in [({}, 60), ({}, 0), ({"size": 40}, 60), ({"weights": tmp_path / "other.safetensors"}, 60)]:
        computed.clear()
        sightsmith.train(colours, tmp_path / "run", **timm_model | changes, overwrite=True)
        assert sum(computed) == new


@pytest.mark.parametrize("damage", ["substr(value, 1, 40)", "zeroblob(length(value))", "substr(value, 1, 8) || :nan"])
def test_damaged_features_are_computed_again(colours, tmp_path, timm_model, empty_cache, damage):
    sightsmith.train(colours, tmp_path / "first", **timm_model)
    with closing(sqlite3.connect(empty_cache / "cache.db")) as database, database:
        changed = database.execute(f"UPDATE Cache SET value = CAST({damage} AS BLOB)", {"nan": b"\xff" * 400})
        assert changed.rowcount == 60
    sightsmith.train(colours, tmp_path / "second", **timm_model)
    assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_a_budget_that_no_pass_fits_is_refused_with_the_estimate(run, colours, tmp_path, timm_model):
    out = shutil.copytree(run, tmp_path / "out")
    for options in (timm_model, {"model": TINY}):
        with pytest.raises(SightsmithError, match=r"take about .* give --time \d+s"):
            sightsmith.train(colours, out, **options, time=0.001, overwrite=True)
    assert read(out / "recipe.json") == read(run / "recipe.json")


@pytest.mark.parametrize(("precision", "closing"), [("fp32", 7), ("bf16", 11)])
def test_the_budget_sets_the_length_and_the_schedule(colours, tmp_path, monkeypatch, precision, closing):
    """On a clock by which each step takes a second, and nothing else takes any time. `closing` is held back."""
    steps, step = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *given: steps.append(given[3]) or step(*given))
    monkeypatch.setattr(budget.Budget, "spent", property(lambda _: len(steps)))
    for seconds in (40, 80):
        steps.clear()
        sightsmith.train(colours, tmp_path / str(seconds), model=TINY, time=seconds, batch_size=8, precision=precision)
        assert seconds - closing <= len(steps) <= seconds - closing + 1
        assert steps[-1] < 0.1 * max(steps)


def test_fine_tuning_that_does_harm_is_not_kept(colours, tmp_path, timm_model, monkeypatch):
    validate = Trainer.validate

    def ruin_then_validate(trainer, *arguments):
        for weight in trainer.step.network.parameters():
            if weight.requires_grad:
                weight.detach().zero_()
        return validate(trainer, *arguments)

    monkeypatch.setattr(Trainer, "validate", ruin_then_validate)
    monkeypatch.setattr(fine_tuning, "MAX_EPOCHS", 1)
    monkeypatch.setattr(fine_tuning, "MIN_VALIDATION_GROUPS", 0)
    sightsmith.train(colours, tmp_path / "out", **timm_model, time=600)
    assert read(tmp_path / "out/metrics.json")["weights"] == "head" and read(tmp_path / "out/history.json")
    assert weights_of(tmp_path / "out")["trunk.model.layer4.0.conv1.weight"].equal(
        load_file(timm_model["weights"])["layer4.0.conv1.weight"]
    )


@pytest.mark.parametrize("helps", [True, False])
def test_time_to_spare_tunes_a_model_that_must_beat_the_heads_loss_also_after_a_stop(
    colours, tmp_path, timm_model, monkeypatch, helps
):
    losses, noise = iter([1.0, *[0.5 if helps else 0.98] * 3]), np.random.default_rng(0)
    monkeypatch.setattr(fine_tuning, "MAX_EPOCHS", 3)
    monkeypatch.setattr(fine_tuning, "MIN_VALIDATION_GROUPS", 0)
    monkeypatch.setattr(Validation, "beats", lambda *_: True)
    monkeypatch.setattr(Training, "calibrated_losses", lambda *_: next(losses, 1.0) + noise.normal(0, 0.1, 12))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 8, die)
        sightsmith.train(colours, tmp_path, **timm_model, time=600, batch_size=8)
    assert len(sightsmith.train(colours, tmp_path, resume=True).history) == 3
    key, metrics = "layer4.0.conv1.weight", read(tmp_path / "metrics.json")
    assert (metrics["weights"], metrics["refitted"]) == (("live", False) if helps else ("head", True))
    assert weights_of(tmp_path)[f"trunk.model.{key}"].equal(load_file(timm_model["weights"])[key]) is not helps


def test_the_head_is_the_model_where_no_epoch_fits(colours, tmp_path, timm_model, monkeypatch, capsys):
    assert not sightsmith.train(colours, tmp_path / "few", **timm_model, time=600).history
    assert "too few pictures are held out" in capsys.readouterr().err
    monkeypatch.setattr(fine_tuning, "MIN_VALIDATION_GROUPS", 0)
    monkeypatch.setattr(Extractor, "seconds_per_picture", 4.0)
    assert not sightsmith.train(colours, tmp_path, **timm_model, time=600).history
    assert "left are too little for it" in capsys.readouterr().err and read(tmp_path / "recipe.json")["tune"] == "head"


def test_a_short_budget_fits_the_head_on_a_sample_and_saves_one_early(tmp_path, timm_model, monkeypatch, capsys):
    """On a clock by which each picture's features take a second, and nothing else takes any time."""
    data, now, run, saves, save = (
        write_pictures(tmp_path / "data", 100),
        [0.0],
        Runner.__call__,
        [],
        linear_head.write_model,
    )

    def slow(self, pixels):
        now[0] += len(pixels)
        return run(self, pixels)

    monkeypatch.setattr(Runner, "__call__", slow)
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(Extractor, "seconds_per_picture", 1.0)
    monkeypatch.setattr(linear_head, "write_model", lambda *given: saves.append(now[0]) or save(*given))
    sightsmith.train(
        data, tmp_path / "run", **timm_model, tune="head", time=200, started=0, batch_size=4, engine="eager"
    )
    assert 150 < now[0] <= 200 and len(saves) == 2 and saves[0] < 100
    assert "of 240 training pictures, to stay within the time" in capsys.readouterr().err
    assert read(tmp_path / "run/metrics.json")["top1"] > 0.9
