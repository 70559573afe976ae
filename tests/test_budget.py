"""The feature cache, and `--time` with its stages."""

import shutil
import time

import pytest
import torch
from helpers import TINY, read, weights_of, write_pictures
from safetensors.torch import load_file

import sightsmith
from sightsmith import Interrupted, SightsmithError
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.networks.catalogue import find_spec
from sightsmith.training import staging
from sightsmith.training.loop import Loop
from sightsmith.workflows import budget, loops, starting_point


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
    from sightsmith.data.reader import Reader, Reading

    def check(**reading):
        return find_splits(data)["train"].checked(Reader(Preprocessing(size=(16, 16)), Reading(**reading)))

    first = check()
    assert len(check(max_pixels=100)) == 0
    monkeypatch.setattr(Preprocessing, "read", None)
    assert check().fingerprint() == first.fingerprint()


def test_other_weights_or_sizes_do_not_share_features(colours, tmp_path, guest, empty_cache, capsys):
    sightsmith.train(colours, tmp_path / "a", **guest)
    sightsmith.train(colours, tmp_path / "b", **guest | {"size": 40})
    assert "were known" not in capsys.readouterr().err


def test_a_budget_that_no_pass_fits_is_refused_with_the_estimate(run, colours, tmp_path, guest):
    out = shutil.copytree(run, tmp_path / "out")
    for options in (guest, {"model": TINY}):
        with pytest.raises(SightsmithError, match=r"take about .* give --time \d+s"):
            sightsmith.train(colours, out, **options, time=0.001, overwrite=True)
    assert read(out / "recipe.json") == read(run / "recipe.json")


def test_the_budget_bounds_the_run(colours, tmp_path):
    sightsmith.train(colours, tmp_path / "out", model=TINY, time=60, started=time.monotonic() - 56)
    assert 56 < read(tmp_path / "out/history.json")[-1]["seconds"] < 66


def test_auto_passes_over_a_network_too_slow(tmp_path, guest, monkeypatch):
    def pretrained(name, spec, _):
        spec = find_spec(guest["model"], 64 if name == "inception-v3" else 32)
        return starting_point.StartingPoint(name, spec, Preprocessing(size=spec.size), guest["weights"], "file")

    monkeypatch.setattr(starting_point, "AUTO_MODELS", ("inception-v3", "coatnet-0-rw", "maxvit-t"))
    monkeypatch.setattr(starting_point, "_pretrained", pretrained)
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
    found = staging.divide(network, (32, 32), costs, 100, seconds)
    assert (found and (found.cut, found.views, found.everything)) == expected


@pytest.mark.parametrize("everything", [False, True])
def test_staged_transfer_freezes_the_front_and_resumes(colours, tmp_path, guest, monkeypatch, everything):
    out, save = tmp_path / "out", Loop.save
    monkeypatch.setattr(loops, "divide", lambda *_: staging.Staging("s3", 2, 0.5, everything))

    def stop_after_two_epochs(loop):
        save(loop)
        if len(loop.position.history) == 2:
            raise Interrupted

    monkeypatch.setattr(Loop, "save", stop_after_two_epochs)
    with pytest.raises(Interrupted):
        sightsmith.train(colours, out, **guest, time=600)

    start, now = load_file(guest["weights"]), torch.load(out / "checkpoint.pt")["network"]
    moved = {key.split(".")[0] for key in start if not now.get(f"trunk.model.{key}", start[key]).equal(start[key])}
    assert moved == {"layer3", "layer4"}

    def end_after_nine_epochs(loop):
        loop.position.done |= len(loop.position.history) == 9
        save(loop)

    monkeypatch.setattr(Loop, "save", end_after_nine_epochs)
    sightsmith.train(colours, out, resume=True)
    history = read(out / "history.json")
    assert [row["epoch"] for row in history] == list(range(1, 10))
    assert [row["stage"] for row in history] == ["last"] * 6 + ["all" if everything else "last"] * 3
    assert read(out / "metrics.json")["top1"] == 1


def test_a_stage_that_does_harm_is_not_kept(colours, tmp_path, guest, monkeypatch):
    judge = Loop.judge

    def ruin_then_judge(loop, *arguments):
        for weight in loop.learner.network.parameters():
            if weight.requires_grad:
                weight.detach().zero_()
        return judge(loop, *arguments)

    monkeypatch.setattr(Loop, "judge", ruin_then_judge)
    monkeypatch.setattr(loops, "divide", lambda *_: staging.Staging("s3", 1, 0.5, False))
    monkeypatch.setattr(loops.Loops, "_pace", lambda *_: loops.Pace(2, None, 0, 0))
    sightsmith.train(colours, tmp_path / "out", **guest, time=600)
    assert read(tmp_path / "out/metrics.json")["weights"] == "head" and read(tmp_path / "out/history.json")
    assert weights_of(tmp_path / "out")["trunk.model.layer4.0.conv1.weight"].equal(
        load_file(guest["weights"])["layer4.0.conv1.weight"]
    )
