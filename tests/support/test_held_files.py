"""A file that another program holds is waited for, and then named. Nothing is lost either way."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import IS_WINE, files_of, flags_of, on_call, read

import sightsmith
from sightsmith.runs.folder import RunDir
from sightsmith.support import held_files, staging
from sightsmith.support.errors import FileInUse
from sightsmith.support.files import write_json


class OtherProgram:
    """Holds files open. Only Windows then refuses to rename or remove them, so elsewhere `refusing` stands in."""

    def __init__(self):
        self.streams = {}

    def hold(self, file):
        self.streams[file] = file.open("rb")

    def close(self):
        while self.streams:
            self.streams.popitem()[1].close()

    def refusing(self, function):
        def refuse_or_call(*paths, **options):
            if any(file.is_relative_to(path) for file in list(self.streams) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return function(*paths, **options)

        return refuse_or_call


@pytest.fixture
def other(monkeypatch):
    program = OtherProgram()
    monkeypatch.setattr(held_files, "PATIENCE_SECONDS", 0.2)
    if sys.platform != "win32":
        for name in ("replace", "rename", "unlink"):
            monkeypatch.setattr(os, name, program.refusing(getattr(os, name)))
    yield program
    program.close()


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def train(cli, colours, timm_model):
    return lambda out, *flags: cli("train", colours, "--out", out, *flags_of(timm_model), *flags)


def assert_names_the_cause(result, name):
    status, _, said = result
    error = said.splitlines()[-1]
    assert status == 2 and name in error and "is open in another program" in error and "disk" not in error
    return error


def hidden_names(run):
    return {path.name for path in run.glob(".*")} - {".lock"}


def test_a_file_that_is_held_for_a_moment_is_waited_for(other, copy, monkeypatch):
    monkeypatch.setattr(held_files, "PATIENCE_SECONDS", 60)
    other.hold(copy / "report.html")
    pauses = on_call(monkeypatch, held_files.time, "sleep", 3, other.close)
    sightsmith.calibrate(copy, max_error="30%")
    assert len(pauses) >= 3 and sightsmith.load(copy).calibration.max_error == 0.3 and not hidden_names(copy)


def test_a_file_that_stays_held_is_named_and_left(other, tmp_path):
    write_json(tmp_path / "a.json", 1)
    other.hold(tmp_path / "a.json")
    with pytest.raises(FileInUse, match=r"a\.json is open in another program"):
        write_json(tmp_path / "a.json", 2)
    assert files_of(tmp_path) == {"a.json": b"1\n"}


def test_what_its_holder_saves_during_the_wait_is_not_replaced(other, tmp_path, monkeypatch):
    def save_and_close():
        other.close()
        (tmp_path / "a.json").write_text("my notes")

    write_json(tmp_path / "a.json", 1)
    other.hold(tmp_path / "a.json")
    on_call(monkeypatch, held_files.time, "sleep", 1, save_and_close)
    with pytest.raises(FileInUse, match="has just changed"):
        write_json(tmp_path / "a.json", 2)
    assert files_of(tmp_path) == {"a.json": b"my notes"}


@pytest.mark.parametrize("name", ["report.html", "metrics.json"])
def test_calibrate_leaves_the_run_whole(other, copy, cli, name):
    before = files_of(copy)
    other.hold(copy / name)
    assert_names_the_cause(cli("calibrate", copy, "--max-error", "30%"), name)
    assert files_of(copy) == before


def test_overwrite_keeps_both_runs_while_a_table_is_open(other, copy, train):
    before = files_of(copy)
    other.hold(copy / "held_out.csv")
    assert "--resume in place of" in assert_names_the_cause(train(copy, "--overwrite"), "held_out.csv")
    assert files_of(copy).items() >= before.items()
    new_report = (copy / ".replacement/report.html").read_bytes()
    other.close()
    assert train(copy, "--resume")[0] == 0
    assert (copy / "report.html").read_bytes() == new_report and not hidden_names(copy)


def test_a_scanner_that_holds_the_new_report_costs_nothing(other, train, tmp_path, monkeypatch):
    run, report = tmp_path / "run", tmp_path / "run/.sightsmith-partial/report.html"
    if IS_WINE:  # Unlike Windows, it renames a folder in which a file is open.
        monkeypatch.setattr(os, "replace", other.refusing(os.replace))
    on_call(monkeypatch, staging, "commit", 1, lambda: other.hold(report))
    error = assert_names_the_cause(train(run, "--max-error", "30%"), str(run))
    assert "report are kept. Add --resume" in error
    kept_report = report.read_bytes()
    other.close()
    status, _, said = train(run, "--max-error", "30%", "--resume")
    assert status == 0 and "nothing to resume" in said and (run / "report.html").read_bytes() == kept_report
    assert sightsmith.load(run).calibration.max_error == 0.3 and not hidden_names(run)


def test_a_table_opened_at_the_last_moment_and_then_edited(other, copy, train, monkeypatch):
    table = copy / "held_out.csv"
    on_call(monkeypatch, RunDir, "_commit", 2, lambda: other.hold(table))
    error = assert_names_the_cause(train(copy, "--overwrite"), "held_out.csv")
    assert "The new model is saved" in error and "--resume in place of" in error
    assert sightsmith.load(copy).config.spec.name.startswith("test_resnet")
    other.close()

    table.write_bytes(table.read_bytes() + b"my notes")
    status, _, said = train(copy, "--resume")
    assert status == 2 and "has been edited" in said
    table.rename(copy / "notes.csv")
    assert train(copy, "--resume")[0] == 0
    assert read(copy / "recipe.json")["finished"] and table.exists() and not hidden_names(copy)


def test_a_file_that_cannot_even_be_read_is_not_taken_for_the_users(other, copy, cli, monkeypatch):
    open_file = Path.open

    def open_unless_table(file, *arguments, **options):
        if file.name == "held_out.csv":
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(file, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_table)
    assert_names_the_cause(cli("calibrate", copy, "--expect", "red=10%"), "held_out.csv")
