"""Real processes, talking over loopback."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from helpers import TINY_TOML, assert_same_weights, finish, read, start, write_pictures

import sightsmith
from sightsmith import SightsmithError


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    if interface := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", interface)


@pytest.fixture
def options(tmp_path):
    """Without BatchNorm, and with momentum: Adam would magnify rounding in gradients that are nearly zero."""
    (tmp_path / "net.toml").write_text(TINY_TOML + 'mbconv.norm = "layer"\nmbconv.final_norm = false')
    (tmp_path / "recipe.toml").write_text('optimizer = "momentum"\nlr = 0.05\naverage_decay = 0.9\nepochs = 2')
    return {"model": tmp_path / "net.toml", "recipe": tmp_path / "recipe.toml", "device": "cpu", "precision": "fp32"}


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def assert_same_validation(*runs):
    """A picture counted twice or not at all would move the mean loss."""
    first, second = ([row["val_loss"] for row in read(run / "history.json")] for run in runs)
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.slow
def test_torchrun_takes_the_steps_of_one_process_with_the_doubled_batch(colours, tmp_path, options):
    val = write_pictures(tmp_path / "val", {"red": 3, "blue": 2}, seed=1)
    sightsmith.train(colours, tmp_path / "one", **options, val=val, batch_size=12)
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--local-addr", "127.0.0.1")
    rendezvous = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    train = ("-m", "sightsmith", "train", colours, "--out", tmp_path / "two", "--val", val, "--batch-size", 6)
    printed, said = finish(start(*torchrun, *rendezvous, *train, *flags(options)))
    assert printed.count("Next:") == 1 and said.count("Epoch 2/2") == 1
    assert_same_weights(tmp_path / "one", tmp_path / "two", 1e-5)
    assert_same_validation(tmp_path / "one", tmp_path / "two")


def test_sharded_agrees_with_unsharded_with_an_empty_rank(colours, tmp_path, options):
    options["val"] = write_pictures(tmp_path / "val", {"red": 1}, seed=1)
    sightsmith.train(colours, tmp_path / "one", **options, batch_size=12)
    sharded = {"devices": 2, "shard": True, "checkpoint_activations": True}
    sightsmith.train(colours, tmp_path / "two", **options, **sharded, batch_size=3, total_batch=12)
    assert_same_weights(tmp_path / "one", tmp_path / "two", 1e-5)
    assert_same_validation(tmp_path / "one", tmp_path / "two")
    assert len(list(tmp_path.glob("two/checkpoint-shards/*/*.distcp"))) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
@pytest.mark.parametrize("shard", [False, True])
def test_a_killed_workers_job_resumes_exactly(colours, tmp_path, options, shard):
    options["model"].write_text(TINY_TOML)
    options |= {"recipe": "fast" if shard else "coatnet-finetune", "epochs": 2, "batch_size": 5, "devices": 2}
    data = colours if shard else sightsmith.pack(colours, tmp_path / "shards", shard_mb=0.02)
    sightsmith.train(data, tmp_path / "alone", **options, shard=shard)

    out = tmp_path / "killed"
    words = ("train", data, "--out", out, *flags(options), "--checkpoint-every", 0, *["--shard"] * shard)
    launcher = start("-m", "sightsmith", *words)
    while not (out / "history.json").exists():
        assert launcher.poll() is None, launcher.stderr.read()
        time.sleep(0.01)
    workers = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    assert "--resume" in finish(launcher, 2)[1].splitlines()[-1]
    assert not read(out / "recipe.json")["finished"]

    sightsmith.train(data, out, resume=True, device="cpu", checkpoint_every="1h")
    assert_same_weights(tmp_path / "alone", out)
    assert read(out / "history.json")[-1]["val_loss"] == read(tmp_path / "alone/history.json")[-1]["val_loss"]
    assert read(out / "metrics.json")["count"] == 12


def test_a_mistake_reaches_the_caller_as_one_sentence(run, colours, options):
    with pytest.raises(SightsmithError, match="holds a run"):
        sightsmith.train(colours, run, **options, devices=2)


@pytest.mark.slow
@pytest.mark.parametrize("shard", [False, True])
def test_a_frozen_first_layer_resumes_on_two_processes(colours, tmp_path, shard):
    options = {"model": "inception-quick", "epochs": 3, "devices": 2, "shard": shard, "device": "cpu"}
    sightsmith.train(colours, tmp_path / "whole", **options)

    def fail(row):
        if row["epoch"] == 2:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        sightsmith.train(colours, tmp_path / "parts", **options, callbacks=[fail])
    sightsmith.train(colours, tmp_path / "parts", resume=True, devices=2, shard=shard)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
