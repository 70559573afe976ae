import errno
import io
import os
import pathlib
import shutil
import signal
import sys
import time

import pytest
import torch
from helpers import (
    STOP_REQUEST,
    STOP_SIGNAL,
    TINY,
    TINY_TOML,
    Killed,
    assert_same_weights,
    die,
    finish,
    needs_stop_requests,
    on_call,
    read,
    start,
)

import sightsmith
from sightsmith import Interrupted, SightsmithError
from sightsmith.runs.folder import RunDir
from sightsmith.support.files import atomic_write
from sightsmith.training.loop.step import TrainStep

# Every source of state and chance at once.
RECIPE = {
    "epochs": 2,
    "batch_size": 8,
    "total_batch": 16,
    "mixup": 0.8,
    "stochastic_depth": 0.3,
    "average_decay": 0.99,
    "augmentation": {"crop": "area", "randaugment_layers": 2, "randaugment_magnitude": 5},
}
OPTIONS = {"model": TINY, "recipe": RECIPE, "checkpoint_every": 0, "device": "cpu"}


def final_state(run):
    saved = torch.load(run / "checkpoint.pt")
    return saved["network"], saved["average"], saved["optimizer"]["state"], saved["scaler"]


def assert_same_run(first, second):
    assert_same_weights(first, second)
    torch.testing.assert_close(final_state(first), final_state(second), atol=0, rtol=0)
    assert read(first / "metrics.json") == read(second / "metrics.json")
    first_history, second_history = (
        [row | {"seconds": 0} for row in read(r / "history.json")] for r in (first, second)
    )
    assert first_history == second_history


@pytest.fixture(scope="module")
def alone(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    sightsmith.train(colours, folder, **OPTIONS)
    return folder


@pytest.mark.slow
def test_dying_at_every_write_and_resuming_changes_nothing(colours, alone, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        calls = on_call(patch, pathlib.Path, "replace", 0, die)
        sightsmith.train(colours, tmp_path / "count", **OPTIONS)
    assert len(calls) > 15
    for number in range(1, len(calls) + 1):
        out = tmp_path / str(number)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            on_call(patch, pathlib.Path, "replace", number, die)
            sightsmith.train(colours, out, **OPTIONS)
        sightsmith.train(colours, out, **OPTIONS, resume=True)
        assert_same_run(alone, out)


@pytest.mark.parametrize("kind", ["rmsprop", "fp16", "shards", "transfer"])
def test_other_kinds_of_run_resume_exactly(colours, run, tmp_path, kind, capsys):
    data = sightsmith.pack(colours, tmp_path / "shards", shard_mb=0.01) if kind == "shards" else colours
    changes = {"rmsprop": {"recipe": RECIPE | {"optimizer": "rmsprop"}}, "fp16": {"precision": "fp16"}}
    if kind == "transfer":
        sightsmith.train(colours, tmp_path / "head", weights=run, tune="head")
    options = OPTIONS | changes.get(kind, {}) | ({"weights": tmp_path / "head"} if kind == "transfer" else {})
    sightsmith.train(data, tmp_path / "alone", **options)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 6, die)
        sightsmith.train(data, tmp_path / "killed", **options)
    sightsmith.train(data, tmp_path / "killed", resume=True, device="cpu")  # the options come from the run
    assert "Resuming at epoch 2, step 2 of 3" in capsys.readouterr().err
    assert_same_run(tmp_path / "alone", tmp_path / "killed")


def test_ctrl_c_in_the_first_epoch_leaves_a_usable_model(colours, alone, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        on_call(patch, TrainStep, "__call__", 2, lambda: signal.raise_signal(signal.SIGINT))
        sightsmith.train(colours, tmp_path, **OPTIONS | {"checkpoint_every": "1h"})
    assert sightsmith.load(tmp_path).predict(colours / "red/red00.png")[0].probability > 0.3
    assert torch.load(tmp_path / "checkpoint.pt")["position"]["step"] == 2
    sightsmith.train(colours, tmp_path, resume=True, device="cpu")
    assert_same_run(alone, tmp_path)


@needs_stop_requests
def test_real_signals(colours, tmp_path):
    (tmp_path / "net.toml").write_text(TINY_TOML)
    options = {"model": tmp_path / "net.toml", "recipe": "coatnet-finetune", "epochs": 6, "batch_size": 4}
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    out = tmp_path / "run"
    words = ("-m", "sightsmith", "train", colours, "--out", out, *flags, "--checkpoint-every", 0, "--device", "cpu")
    kill = (signal.SIGTERM, 1) if sys.platform == "win32" else (signal.SIGKILL, -9)
    for number, status in (kill, (STOP_REQUEST, 128 + STOP_SIGNAL)):
        before = (out / "checkpoint.pt").stat().st_mtime_ns if out.exists() else None
        process = start(*words, "--resume")
        while not (out / "checkpoint.pt").exists() or (out / "checkpoint.pt").stat().st_mtime_ns == before:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(number)
        _, said = finish(process, status)
    assert "Add --resume" in said and "Traceback" not in said
    sightsmith.train(colours, out, resume=True, device="cpu", checkpoint_every="1h")
    sightsmith.train(colours, tmp_path / "alone", **options, device="cpu")
    assert_same_run(tmp_path / "alone", out)


@pytest.fixture
def stopped(data, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 5, die)
        sightsmith.train(data, tmp_path / "run", **OPTIONS)
    return tmp_path / "run"


def snapshot(run):
    return {path.name: path.read_bytes() for path in RunDir(run).our_files()}


@pytest.mark.parametrize("change", ["added", "removed", "edited", "relabelled"])
def test_changed_data_stops_a_resumption(data, stopped, change):
    before, file = snapshot(stopped), data / "red/red00.png"
    {
        "added": lambda: (data / "red/new.png").write_bytes(file.read_bytes()),
        "removed": file.unlink,
        "edited": lambda: file.write_bytes((data / "red/red01.png").read_bytes()),
        "relabelled": lambda: file.rename(data / "blue/red00.png"),
    }[change]()
    with pytest.raises(SightsmithError, match="have changed"):
        sightsmith.train(data, stopped, resume=True)
    assert snapshot(stopped) == before


def test_a_file_that_vanishes_during_training(data, tmp_path, monkeypatch):
    on_call(monkeypatch, TrainStep, "__call__", 2, lambda: [file.unlink() for file in data.glob("red/*")])
    with pytest.raises(SightsmithError, match="has changed since it was checked"):
        sightsmith.train(data, tmp_path / "run", **OPTIONS, cache_mb=0)


def test_moved_data_resumes_and_other_options_do_not(data, stopped, alone):
    with pytest.raises(SightsmithError, match="began with no --lr"):
        sightsmith.train(data, stopped, resume=True, lr=0.1)
    with pytest.raises(SightsmithError, match="began with --model"):
        sightsmith.train(data, stopped, resume=True, model="auto")
    sightsmith.train(data.rename(data.with_name("moved")), stopped, resume=True, device="cpu")
    assert_same_run(alone, stopped)


def test_a_full_disk_leaves_the_checkpoint_whole(data, stopped, alone):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(stopped)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SightsmithError, match="No space left"):
        on_call(patch, os, "fsync", 1, full)
        sightsmith.train(data, stopped, resume=True, device="cpu")
    assert snapshot(stopped) == before and not list(stopped.glob(".*partial"))
    sightsmith.train(data, stopped, resume=True, device="cpu")
    assert_same_run(alone, stopped)


def test_repeated_nan_stops_and_one_is_skipped(colours, tmp_path, monkeypatch):
    step, poisoned, steps = TrainStep.__call__, {2}, []

    def with_nan_pictures(self, batches, *rest):
        steps.append(None)
        return step(self, ((x * torch.nan if len(steps) in poisoned else x, y) for x, y in batches), *rest)

    monkeypatch.setattr(TrainStep, "__call__", with_nan_pictures)
    sightsmith.train(colours, tmp_path / "once", **OPTIONS)
    assert [row["skipped_steps"] for row in read(tmp_path / "once/history.json")] == [1, 0]

    steps.clear()
    poisoned.update(range(5, 100))
    with pytest.raises(SightsmithError, match="NaN or infinite for 20 steps"):
        sightsmith.train(colours, tmp_path / "always", **OPTIONS, epochs=20)
    saved = torch.load(tmp_path / "always/checkpoint.pt")
    assert saved["position"]["step"] == 4 and all(tensor.isfinite().all() for tensor in saved["network"].values())


def test_two_runs_cannot_share_a_folder(data, stopped):
    before = snapshot(stopped)
    with RunDir(stopped).lock():
        for option in ("resume", "overwrite"):
            with pytest.raises(SightsmithError, match="Another run is writing"):
                sightsmith.train(data, stopped, **OPTIONS, **{option: True})
    assert snapshot(stopped) == before


def test_an_epoch_without_a_finite_step_has_no_loss(colours, tmp_path, monkeypatch, capsys):
    step, steps = TrainStep.__call__, []

    def failing_at_first(self, batches, *rest):
        steps.append(None)
        return step(self, ((x * torch.nan if len(steps) <= 3 else x, y) for x, y in batches), *rest)

    monkeypatch.setattr(TrainStep, "__call__", failing_at_first)
    first, second = sightsmith.train(colours, tmp_path, **OPTIONS, tensorboard=True).history
    assert first["train_loss"] is None and second["train_loss"] > 0
    assert "Epoch 1/2  no step had a finite loss" in capsys.readouterr().err


def test_only_a_failed_write_is_reported_as_one(tmp_path):
    class Full(io.RawIOBase):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(SightsmithError, match="No space left"), atomic_write(tmp_path / "file"):
        torch.save(torch.zeros(10_000), Full())
    with pytest.raises(RuntimeError, match="CUDA error"), atomic_write(tmp_path / "file"):
        raise RuntimeError("CUDA error")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", ["diverges", "full disk", "Ctrl-C"])
def test_overwrite_keeps_the_old_run_until_the_new_one_is_finished(cli, colours, alone, tmp_path, failure):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

    def fail():
        if failure == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        if failure == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)

    out = shutil.copytree(alone, tmp_path / "run")
    (tmp_path / "net.toml").write_text(TINY_TOML)
    words = ("train", colours, "--out", out, "--model", tmp_path / "net.toml", "--epochs", 3, "--batch-size", 8)
    with pytest.MonkeyPatch.context() as patch:
        on_call(patch, os, "fsync", 3, fail)
        status, _, said = cli(*words, "--overwrite", *["--lr", 1e30] * (failure == "diverges"))
    assert status == (130 if failure == "Ctrl-C" else 2) and snapshot(out) == snapshot(alone)
    if failure == "Ctrl-C":
        assert "is unchanged" in said and "--resume in place of --overwrite" in said
    assert cli(*words, "--resume" if failure == "Ctrl-C" else "--overwrite")[0] == 0
    assert len(sightsmith.load(out).history) == 3 and {path.name for path in out.glob(".*")} <= {".lock"}


def test_dying_while_a_run_is_replaced_leaves_one_whole_model(colours, alone, tmp_path):
    options = OPTIONS | {"size": 24, "epochs": 1, "checkpoint_every": "1h"}
    picture = colours / "red/red00.png"
    with pytest.MonkeyPatch.context() as patch:
        calls = on_call(patch, pathlib.Path, "replace", 0, die)
        new = sightsmith.train(colours, shutil.copytree(alone, tmp_path / "new"), **options, overwrite=True)
    answers = []
    for number in range(len(calls) - 13, len(calls) + 1):
        out = shutil.copytree(alone, tmp_path / str(number))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            on_call(patch, pathlib.Path, "replace", number, die)
            sightsmith.train(colours, out, **options, overwrite=True)
        answers += sightsmith.load(out).predict(picture)
        sightsmith.train(colours, out, resume=True, device="cpu")
        assert_same_run(tmp_path / "new", out)
    assert answers == sightsmith.load(alone).predict(picture) * 2 + new.predict(picture) * 12
