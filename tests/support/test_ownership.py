"""sightsmith replaces only what it made, wholly or not at all, and writes nothing into its inputs."""

import errno
import json
import os
import pathlib
import shutil
from pathlib import Path

import pytest
import torch
from helpers import CAN_MAKE_LINKS, TINY, TINY_TOML, Killed, die, files_of, on_call, read, write_pictures
from recorded_runs import PICTURES, STOPPED

import sightsmith
from sightsmith import SightsmithError
from sightsmith.runs.folder import RunDir

QUICK = {"model": TINY, "epochs": 1, "batch_size": 16, "precision": "fp32"}
FIXTURES = Path(__file__).parents[1] / "fixtures"
NOT_OURS = "replaces only what it wrote itself"
# Files of the user's that have the names of a run's files. None stands for a PyTorch checkpoint.
THEIRS = {
    "recipe.json": '{"model": "cake", "format_version": 1}',
    "split.json": '{"train": [], "val": []}',
    "history.json": '[{"epoch": 1, "loss": 0.3}]',
    "metrics.json": '{"top1": 0.9}',
    "model.json": "[1, 2]",
    "report.html": "<!doctype html><p>Mine</p>",
    "held_out.csv": "path,label\n",
    "checkpoint.pt": None,
    "lesson.pt": None,
    "model.safetensors": "mine",
    "seen.npz": "mine",
    ".incoming/notes.txt": "mine",
    ".incoming/report.html": "mine",
    ".lock": "mine",
}


def write_file(file, text="mine"):
    """Write a file of the user's, and return its path. With no text, it is some other program's checkpoint."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if text:
        file.write_text(text, "utf-8")
    else:
        torch.save({"network": torch.ones(2), "position": 3}, file)
    return file


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def run_copy(run, tmp_path):
    """Give a copy of the shared run, which the test may change."""
    return shutil.copytree(run, tmp_path / "own")


@pytest.mark.parametrize("name", THEIRS)
@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_file_with_the_name_of_a_runs_is_kept(colours, run_copy, tmp_path, name, in_a_run):
    out = run_copy if in_a_run else tmp_path / "mine"
    write_file(out / name, THEIRS[name])
    before = files_of(out)
    for flags in (QUICK, QUICK | {"overwrite": True}, {"resume": True}):
        with pytest.raises(SightsmithError, match=f"{name.split('/')[0]}.*move it away"):
            sightsmith.train(colours, out, **flags)
        assert files_of(out) == before


def test_overwrite_keeps_whatever_else_is_in_the_folder(colours, tmp_path):
    sightsmith.train(colours, tmp_path, **QUICK, tensorboard=True, folds=2)
    names = ["tensorboard/exp1/events.out.tfevents.1", "tensorboard/events.out.tfevents.2", "folds/1/notes.txt"]
    names += ["folds/7/split.json", "checkpoint-shards/mine/a.distcp", "notes.txt", ".recipe.json.partial"]
    users_files = {write_file(tmp_path / name) for name in names}
    sightsmith.train(colours, tmp_path, **QUICK, overwrite=True)
    assert all(file.read_text("utf-8") == "mine" for file in users_files)
    assert {file for file in tmp_path.glob("*/**/*") if file.is_file()} <= users_files and not (
        tmp_path / "folds/2"
    ).exists()
    with pytest.raises(SightsmithError, match=r"folds.7.split.json"):
        sightsmith.train(colours, tmp_path, **QUICK, overwrite=True, folds=7)
    write_file(tmp_path / ".replacement/notes.txt")
    with pytest.raises(SightsmithError, match=NOT_OURS):
        sightsmith.train(colours, tmp_path, **QUICK, overwrite=True)
    assert (tmp_path / ".replacement/notes.txt").exists()


@pytest.mark.parametrize(
    "stored",
    [FIXTURES / "format-1/run", FIXTURES / "0.1.0/model", *(STOPPED / name for name in ("staged", "sharded", "folds"))]
    + [FIXTURES / "0.2.0" / name for name in ("logged", "stopped/taught", "stopped/overwriting", "stopped/replacing")],
    ids=lambda folder: folder.name,
)
def test_runs_of_both_releases_are_ours(stored, tmp_path):
    out = shutil.copytree(stored, tmp_path / "run")
    with pytest.raises(SightsmithError, match="holds a run"):
        sightsmith.train(PICTURES, out, **QUICK)
    sightsmith.train(PICTURES, out, **QUICK, overwrite=True)
    sightsmith.train(PICTURES, tmp_path / "new", **QUICK)
    assert {path.name for path in out.iterdir()} == {path.name for path in (tmp_path / "new").iterdir()}


def test_an_edited_report_or_card_is_the_users(colours, run_copy):
    card = (run_copy / "README.md").read_text("utf-8").replace("## Limits", "## Limits\n\n- Only by daylight.")
    (run_copy / "README.md").write_text(card, "utf-8")
    sightsmith.calibrate(run_copy, max_error="40%")
    assert (run_copy / "README.md").read_text("utf-8") == card
    write_file(
        run_copy / "report.html",
        (run_copy / "report.html").read_text("utf-8").replace("<h2>Verdict", "<h2>Our verdict"),
    )
    before = files_of(run_copy)
    with pytest.raises(SightsmithError, match=NOT_OURS):
        sightsmith.calibrate(run_copy, max_error="30%")
    with pytest.raises(SightsmithError, match=NOT_OURS):
        sightsmith.train(colours, run_copy, **QUICK, overwrite=True)
    assert files_of(run_copy) == before


def test_the_starting_weights_are_never_replaced(colours, timm_model, tmp_path):
    for name in ("model.safetensors", "checkpoint.pt"):
        out = tmp_path / name.replace(".", "-")
        out.mkdir()
        weights = shutil.copy(timm_model["weights"], out / name)
        with pytest.raises(SightsmithError, match=NOT_OURS):
            sightsmith.train(colours, out, **timm_model | {"weights": weights}, overwrite=True)
        assert files_of(out) == {name: timm_model["weights"].read_bytes()}

    out = tmp_path / "run"
    sightsmith.train(colours, out, **QUICK, folds=2)
    before = files_of(out)
    for flag, source in [("weights", "checkpoint.pt"), ("weights", "folds/1"), ("teacher", "folds/2"), ("weights", "")]:
        with pytest.raises(SightsmithError, match=f"cannot be both --{flag}"):
            sightsmith.train(colours, out, **QUICK, **{flag: out / source}, overwrite=True)
    assert files_of(out) == before


def test_save_replaces_nothing(run, timm_model, tmp_path, monkeypatch):
    classifier = sightsmith.load(run)
    shutil.copy(timm_model["weights"], write_file(tmp_path / "timm/config.json").with_name("model.safetensors"))
    before = files_of(tmp_path)
    with pytest.raises(SightsmithError, match=NOT_OURS):
        classifier.save(tmp_path / "timm")
    assert files_of(tmp_path) == before
    on_call(monkeypatch, os, "fsync", 2, fill_disk)
    with pytest.raises(SightsmithError, match="No space"):
        classifier.save(tmp_path / "copy")
    classifier.save(tmp_path / "copy")
    assert sightsmith.load(tmp_path / "copy").classes == classifier.classes


@pytest.mark.parametrize(("flag", "name"), [("report", "a.html"), ("predictions", "a.csv")])
def test_evaluate_replaces_its_own_output_until_it_is_edited(run_copy, colours, tmp_path, flag, name):
    file, other = tmp_path / name, write_pictures(tmp_path / "other", 2, seed=3)
    sightsmith.evaluate(run_copy, colours, **{flag: file})
    first = file.read_bytes()
    sightsmith.evaluate(run_copy, other, **{flag: file})
    assert file.read_bytes() != first
    for content in (file.read_bytes().replace(b"red", b"rot", 1), file.read_bytes() + b"a note", b"mine"):
        file.write_bytes(content)
        with pytest.raises(SightsmithError, match=NOT_OURS):
            sightsmith.evaluate(run_copy, other, **{flag: file})
        assert file.read_bytes() == content
    with pytest.raises(SightsmithError, match="run's own file"):
        sightsmith.evaluate(
            run_copy, other, **{flag: run_copy / {"report": "REPORT.html", "predictions": "held_out.csv"}[flag]}
        )
    sightsmith.evaluate(run_copy, other, **{flag: run_copy / name})


def test_the_other_commands_replace_nothing_of_the_users(run_copy, colours, exported, tmp_path):
    study = {"name": STOPPED / "data/study.toml", "data": PICTURES, "seeds": 1, "epochs": 2, "precision": "fp32"}
    old = shutil.copytree(FIXTURES / "0.2.0/study", tmp_path / "old")
    sightsmith.study(**study, out=old)
    calls = {
        write_file(tmp_path / "a.html"): lambda file: sightsmith.audit(colours, weights="none", report=file),
        write_file(tmp_path / "a.onnx"): lambda file: sightsmith.export(run_copy, file, overwrite=True),
        write_file(tmp_path / "a.jsonl", '{"label": "red"}\n'): lambda file: sightsmith.serve(
            run_copy, port=0, log=file
        ),
        write_file(tmp_path / "demo/digits/train/3/001.png"): lambda _: sightsmith.demo(tmp_path / "demo"),
        write_file(tmp_path / "demo-2/history.json"): lambda file: sightsmith.demo(file.parent),
        write_file(tmp_path / "study/scores/1-0.json"): lambda _: sightsmith.study(**study, out=tmp_path / "study"),
        write_file(old / "results.md", (old / "results.md").read_text("utf-8") + "Mine"): lambda _: sightsmith.study(
            **study, out=old
        ),
    }
    before = files_of(tmp_path)
    for file, call in calls.items():
        with pytest.raises(SightsmithError, match=NOT_OURS):
            call(file)
    with pytest.raises(SightsmithError, match="run's own file"):
        sightsmith.audit(colours, weights="none", report=run_copy / "report.html")
    with pytest.raises(SightsmithError, match="run's own file"):
        sightsmith.review(colours, run_copy / "held_out.csv", port=0)
    assert files_of(tmp_path) == before
    for stored in (exported, FIXTURES / "0.1.0/model.onnx", FIXTURES / "0.2.0/target.onnx"):
        with pytest.raises(SightsmithError, match="add --overwrite"):
            sightsmith.export(run_copy, stored)


def test_no_picture_is_written_among_the_data(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "test"):
        write_pictures(Path("photos", split), 3)
    write_pictures(Path("new"), 1, seed=1)
    alias = "link" if CAN_MAKE_LINKS else "NEW"  # Windows, where links are refused, ignores the case of names.
    if CAN_MAKE_LINKS:
        Path("link").symlink_to("new", target_is_directory=True)
    rows = [f"{file},{file.parent.name}" for file in write_pictures(Path("listed"), 3).glob("*/*")]
    write_file(Path("labels.csv"), "\n".join(["path,label", *rows]))
    sightsmith.train("photos", "run", **QUICK)
    sightsmith.train("labels.csv", "by-table", **QUICK)
    before = files_of(tmp_path)
    for words in [
        "predict run new --sort-into new",
        f"predict run new --sort-into {alias}/sorted",
        "predict run new/red --sort-into new",
        "predict run new/red/red00.png --sort-into new",
        "predict run new --sort-into photos/train",
        "predict run new --sort-into photos/test",
        "predict by-table new --sort-into listed",
        "explain run new --out new/heat",
        f"explain run new/red/red00.png --out {alias}/red",
        "explain run new/red/red00.png --out photos/train/blue",
        "explain by-table new --out listed/red",
    ]:
        status, _, stderr = cli(*words.split())
        assert status == 2 and "never written to" in stderr, words
    assert files_of(tmp_path) == before and not Path("new/sorted").exists()
    for words in ["predict by-table new --sort-into sorted", "explain by-table new", "predict run new --sort-into ."]:
        assert cli(*words.split())[0] == 0


@pytest.mark.parametrize("address", ["hf://me/run", "hf:me/run", "s3://bucket/run", "https://example.org/run"])
def test_an_address_is_no_output(cli, run, colours, tmp_path, monkeypatch, address):
    monkeypatch.chdir(tmp_path)
    for *words, extension in [
        ("train", colours, "--out", ""),
        ("demo", "--out", ""),
        ("pack", colours, "--out", ""),
        ("study", "families", "--data", colours, "--out", ""),
        ("export", run, "--out", ".onnx"),
        ("evaluate", run, "--data", colours, "--report", ".html"),
        ("audit", colours, "--write", ".csv"),
        ("predict", run, colours, "--sort-into", ""),
        ("explain", run, colours, "--out", ""),
        ("serve", run, "--log", ".jsonl"),
        ("review", colours, "--out", ".csv"),
    ]:
        status, _, stderr = cli(*words, address + extension)
        assert status == 2 and "is an address" in stderr, words
    with pytest.raises(SightsmithError, match="is an address"):
        sightsmith.load(run).save(address)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("on_new_pictures", [False, True])
def test_calibrate_changes_a_run_wholly_or_not_at_all(run_copy, tmp_path, on_new_pictures):
    options = {"max_error": "40%", "data": write_pictures(tmp_path / "new", 5, seed=5) if on_new_pictures else None}
    with pytest.MonkeyPatch.context() as patch:
        # There is no call number 0, so these only count the calls of a calibration that is not disturbed.
        renames = on_call(patch, pathlib.Path, "replace", 0, die)
        writes = on_call(patch, os, "fsync", 0, die)
        whole = shutil.copytree(run_copy, tmp_path / "whole/own")
        sightsmith.calibrate(whole, **options)
    before = files_of(run_copy)
    after = files_of(whole)

    # A full disk at any write leaves the run as it was.
    for number in range(1, len(writes) + 1):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SightsmithError, match="No space") as failure:
            on_call(patch, os, "fsync", number, fill_disk)
            sightsmith.calibrate(run_copy, **options)
        assert files_of(run_copy) == before and "--resume" not in str(failure.value)

    # A kill at any rename leaves either the old run or the new one.
    final_targets = set()
    for number in range(1, len(renames) + 1):
        out = shutil.copytree(run_copy, tmp_path / str(number) / "own")
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            on_call(patch, pathlib.Path, "replace", number, die)
            sightsmith.calibrate(out, **options)
        target = sightsmith.load(out).max_error
        for page in (out / "report.html", out / "README.md"):
            assert not page.exists() or ("at most 40%" in page.read_text("utf-8").lower()) == bool(target)
        with RunDir(out).lock():
            assert files_of(out) == (after if target else before)
        final_targets.add(target)
    assert final_targets == {None, 0.4}


def test_a_run_that_cannot_write_its_model_has_no_report(colours, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        writes = on_call(patch, os, "fsync", 0, die)
        sightsmith.train(colours, tmp_path / "whole", **QUICK, max_error=0.4)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SightsmithError, match="Add --resume"):
        on_call(patch, os, "fsync", len(writes) - 2, fill_disk)
        sightsmith.train(colours, tmp_path / "run", **QUICK, max_error=0.4)
    assert not (tmp_path / "run/report.html").exists() and not (tmp_path / "run/README.md").exists()
    assert sightsmith.train(colours, tmp_path / "run", resume=True).max_error == 0.4


@pytest.mark.parametrize("write", [1, 2, 5])
def test_the_advice_after_a_failed_overwrite_gives_the_new_model(cli, run_copy, tmp_path, write):
    new = write_pictures(tmp_path / "new", {"red": 6, "grey": 6})
    words = ("train", new, "--out", run_copy, "--model", write_file(tmp_path / "net.toml", TINY_TOML), "--epochs", 1)
    with pytest.MonkeyPatch.context() as patch:
        on_call(patch, os, "fsync", write, fill_disk)
        status, _, stderr = cli(*words, "--overwrite")
    assert status == 2 and "is unchanged" in stderr and len(sightsmith.load(run_copy).classes) == 3
    if write == 1:
        assert "--resume" not in stderr and "nothing to resume" in cli("train", new, "--out", run_copy, "--resume")[2]
    assert cli(*words, "--resume" if "--resume" in stderr else "--overwrite")[0] == 0
    assert sightsmith.load(run_copy).classes == ["grey", "red"]


def test_resuming_a_finished_run_gives_what_was_asked_or_an_error(cli, run_copy, colours, tmp_path):
    other, words = write_pictures(tmp_path / "other", 6, seed=7), ("--out", run_copy, "--resume")
    for arguments, message in [
        ((other,), "or are others"),
        ((colours, "--val", other), "or are others"),
        ((colours, "--epochs", 7), "began with --epochs 6"),
        ((colours, "--max-error", "40%"), f"sightsmith calibrate {run_copy} --max-error 0.4"),
        ((colours, "--refuse", "1%"), "--refuse 0.01"),
    ]:
        status, stdout, stderr = cli("train", *arguments, *words)
        assert (status, stdout) == (2, "") and message in stderr
    sightsmith.calibrate(run_copy, max_error="40%")
    status, _, stderr = cli("train", colours, *words, "--max-error", "40%")
    assert status == 0 and "is finished" in stderr


def test_a_target_given_on_resuming_outlasts_another_stop(colours, tmp_path):
    for options in (QUICK | {"epochs": 3}, {"resume": True, "max_error": 0.4}):
        with pytest.raises(Killed):
            sightsmith.train(colours, tmp_path, **options, callbacks=[lambda row: row["epoch"] == 2 and die()])
    assert sightsmith.train(colours, tmp_path, resume=True).max_error == 0.4
    assert read(tmp_path / "recipe.json")["options"]["max_error"] == 0.4


def test_the_cache_leaves_other_files_in_its_folder(colours, timm_model, empty_cache, tmp_path):
    mine = write_file(empty_cache / "cache.sqlite", json.dumps("mine"))
    sightsmith.train(colours, tmp_path / "run", **timm_model)
    assert mine.exists()
