"""The feature cache, and `--time` with its stages."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from helpers import TINY, assert_same_weights, read, weights_of, write_pictures
from safetensors.torch import load_file, save_file

import sightsmith
from sightsmith import Interrupted, SightsmithError
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.engines.runner import Runner
from sightsmith.networks.catalogue import find_spec
from sightsmith.training import backbone, budget, phases
from sightsmith.training.plan import Cut
from sightsmith.training.step import TrainStep
from sightsmith.training.trainer import Trainer


def test_training_again_decodes_only_the_new_pictures(data, tmp_path, guest, empty_cache, monkeypatch, capsys):
    sightsmith.train(data, tmp_path / "first", **guest)
    extra = write_pictures(tmp_path / "extra", {"red": 5}, seed=5)
    shutil.move(extra / "red", data / "red/new")
    (data / "blue/blue00.png").rename(data / "blue/renamed.png")
    sightsmith.train(data, tmp_path / "second", **guest)
    assert "Features: 5 pictures were new" in capsys.readouterr().err

    monkeypatch.setenv("SIGHTSMITH_CACHE_MB", "0")
    sightsmith.train(data, tmp_path / "uncached", **guest)
    heads = [weights_of(tmp_path / name)["head.linear.weight"] for name in ("second", "uncached")]
    assert (heads[0] - heads[1]).norm() < 0.02 * heads[0].norm()


def test_known_pictures_pass_the_check_without_decoding(data, empty_cache, monkeypatch):
    from sightsmith.data.finding import find_splits
    from sightsmith.data.reader import DecodeOptions, Reader

    def check(**decoding):
        return find_splits(data)["train"].checked(Reader(Preprocessing(size=(16, 16)), DecodeOptions(**decoding)))

    first = check()
    assert len(check(max_pixels=100)) == 0
    monkeypatch.setattr(Preprocessing, "read", None)
    assert check().fingerprint() == first.fingerprint()


def test_other_weights_or_sizes_do_not_share_features(colours, tmp_path, guest, empty_cache, monkeypatch):
    weights = load_file(guest["weights"])
    save_file(weights | {"conv1.0.weight": -weights["conv1.0.weight"]}, tmp_path / "other.safetensors")
    computed, run = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda self, pixels: computed.append(len(pixels)) or run(self, pixels))
    for changes, new in [({}, 60), ({}, 0), ({"size": 40}, 60), ({"weights": tmp_path / "other.safetensors"}, 60)]:
        computed.clear()
        sightsmith.train(colours, tmp_path / "run", **guest | changes, overwrite=True)
        assert sum(computed) == new


@pytest.mark.parametrize("damage", ["substr(value, 1, 40)", "zeroblob(length(value))", "substr(value, 1, 8) || :nan"])
def test_damaged_features_are_computed_again(colours, tmp_path, guest, empty_cache, damage):
    sightsmith.train(colours, tmp_path / "first", **guest)
    with closing(sqlite3.connect(empty_cache / "cache.db")) as database, database:
        changed = database.execute(f"UPDATE Cache SET value = CAST({damage} AS BLOB)", {"nan": b"\xff" * 400})
        assert changed.rowcount == 120  # a thumbnail and the features of each picture
    sightsmith.train(colours, tmp_path / "second", **guest)
    assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_a_budget_that_no_pass_fits_is_refused_with_the_estimate(run, colours, tmp_path, guest):
    out = shutil.copytree(run, tmp_path / "out")
    for options in (guest, {"model": TINY}):
        with pytest.raises(SightsmithError, match=r"take about .* give --time \d+s"):
            sightsmith.train(colours, out, **options, time=0.001, overwrite=True)
    assert read(out / "recipe.json") == read(run / "recipe.json")


def test_the_budget_sets_the_length_and_the_schedule(colours, tmp_path, monkeypatch):
    """On a clock by which each step takes a second, and nothing else takes any time."""
    steps, step = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *given: steps.append(given[3]) or step(*given))
    monkeypatch.setattr(budget.Budget, "spent", property(lambda _: len(steps)))
    for seconds in (40, 80):
        steps.clear()
        sightsmith.train(colours, tmp_path / str(seconds), model=TINY, time=seconds, batch_size=8)
        assert seconds - 6 <= len(steps) < seconds and steps[-1] < 0.1 * max(steps)


def test_auto_passes_over_a_network_too_slow(tmp_path, guest, monkeypatch):
    def pretrained(name, spec, _):
        spec = find_spec(guest["model"], 64 if name == "inception-v3" else 32)
        return backbone.Backbone(name, spec, Preprocessing(size=spec.size), guest["weights"], "file")

    monkeypatch.setattr(backbone, "AUTO_MODELS", ("inception-v3", "coatnet-0-rw", "maxvit-t"))
    monkeypatch.setattr(backbone, "_pretrained", pretrained)
    monkeypatch.setattr(budget, "forward_seconds", lambda program, _: 100 if program.spec.size[0] == 64 else 0)
    sightsmith.train(write_pictures(tmp_path / "data", 4, side=100), tmp_path / "out", time=60, tune="head")
    plan = read(tmp_path / "out/recipe.json")
    assert plan["model"]["name"] == "coatnet-0-rw" and "would take about" in plan["passed_over"][0]["reason"]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(5, None), (12, ("s4", 1, False)), (50, ("s3", 4, False)), (150, ("s3", 4, True))],
)
def test_more_time_buys_more_stages(seconds, expected):
    network = find_spec("timm:test_resnet").build(2)
    costs = {**dict.fromkeys(["s0", "s1", "s2", "s3", "s4"], 0.01), "pooled": 0.0}
    found = budget.choose_cut(network, (32, 32), costs, 100, seconds)
    assert (found and (found.stage, found.views, found.then_all)) == expected


@pytest.mark.parametrize("everything", [False, True])
def test_staged_transfer_freezes_the_front_and_resumes(colours, tmp_path, guest, monkeypatch, everything):
    out, save = tmp_path / "out", Trainer.save
    monkeypatch.setattr(budget, "choose_cut", lambda *_: Cut("s3", 2, 0.5, everything))

    def stop_after_two_epochs(trainer):
        save(trainer)
        if len(trainer.state.history) == 2:
            raise Interrupted

    monkeypatch.setattr(Trainer, "save", stop_after_two_epochs)
    with pytest.raises(Interrupted):
        sightsmith.train(colours, out, **guest, time=600)

    start, now = load_file(guest["weights"]), torch.load(out / "checkpoint.pt")["network"]
    moved = {key.split(".")[0] for key in start if not now.get(f"trunk.model.{key}", start[key]).equal(start[key])}
    assert moved == {"layer3", "layer4"}

    def end_after_nine_epochs(trainer):
        trainer.state.done |= len(trainer.state.history) == 9
        save(trainer)

    monkeypatch.setattr(Trainer, "save", end_after_nine_epochs)
    sightsmith.train(colours, out, resume=True)
    history = read(out / "history.json")
    assert [row["epoch"] for row in history] == list(range(1, 10))
    assert [row["stage"] for row in history] == ["last"] * 6 + ["all" if everything else "last"] * 3
    assert read(out / "metrics.json")["top1"] == 1


def test_a_stage_that_does_harm_is_not_kept(colours, tmp_path, guest, monkeypatch):
    validate = Trainer.validate

    def ruin_then_validate(trainer, *arguments):
        for weight in trainer.step.network.parameters():
            if weight.requires_grad:
                weight.detach().zero_()
        return validate(trainer, *arguments)

    monkeypatch.setattr(Trainer, "validate", ruin_then_validate)
    monkeypatch.setattr(budget, "choose_cut", lambda *_: Cut("s3", 1, 0.5, False))
    monkeypatch.setattr(phases, "_length", lambda *_: budget.PhaseLength(2, budget.Budget(None, 0), 0))
    sightsmith.train(colours, tmp_path / "out", **guest, time=600)
    assert read(tmp_path / "out/metrics.json")["weights"] == "head" and read(tmp_path / "out/history.json")
    assert weights_of(tmp_path / "out")["trunk.model.layer4.0.conv1.weight"].equal(
        load_file(guest["weights"])["layer4.0.conv1.weight"]
    )
