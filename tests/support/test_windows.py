"""What Windows does differently. These tests run on every system, with a stand-in where one is needed."""

import errno
import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import sightsmith
from sightsmith import SightsmithError
from sightsmith.cli import commands, main
from sightsmith.datasets.sources.tables import locating
from sightsmith.support import errors, formatting
from sightsmith.support.interrupts import deferred_signals
from sightsmith.support.machine import peak_memory_bytes


class OnWindows:
    """Stands in for `sys` in one module, so that no library takes this system for Windows."""

    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def test_messages_are_utf_8_when_redirected(monkeypatch, tmp_path):
    raw = io.BytesIO()
    monkeypatch.setattr("sys.stderr", io.TextIOWrapper(raw, "cp1252", "backslashreplace", write_through=True))
    monkeypatch.setattr("sys.argv", ["sightsmith", "data", str(tmp_path / "薔薇")])
    with pytest.raises(SystemExit):
        main()
    assert "薔薇" in raw.getvalue().decode()


@pytest.mark.parametrize(
    ("word", "quoted"),
    [("薔薇", "薔薇"), ("*.csv", '"*.csv"'), ("^(a)", '"^(a)"'), ("a b\\", '"a b\\\\"'), ('5" pipe', '"5"" pipe"')],
)
def test_advice_is_quoted_for_cmd(monkeypatch, word, quoted):
    monkeypatch.setattr(formatting, "sys", OnWindows())
    assert formatting.shell_word(word) == quoted


def test_wildcards_are_expanded_in_arguments_and_not_in_flags(cli, run, data, monkeypatch):
    monkeypatch.setattr(commands, "sys", OnWindows())
    monkeypatch.chdir(data)
    Path("red").rename("red [1]")
    status, printed, _ = cli("predict", run, "red [1]/red0?.png", "blue/*19.png", "--format", "jsonl")
    assert (status, len(printed.splitlines())) == (0, 11)

    shutil.copy("blue/blue00.png", "stray00.png")  # the only file that the pattern fits in this folder itself
    counts = json.loads(cli("data", ".", "--ignore", "*00.png", "--json")[1])["counts"]
    assert sum(sum(split.values()) for split in counts.values()) == 57


def test_link_makes_hard_links_for_a_user_who_may_make_no_others(run, data, tmp_path, cli, monkeypatch):
    def refuse(*_):
        error = OSError(errno.EINVAL, "A required privilege is not held by the client")
        error.winerror = 1314
        raise error

    monkeypatch.setattr(os, "symlink", refuse)
    for _ in range(2):
        assert cli("predict", run, data / "red/red00.png", "--sort-into", tmp_path / "sorted", "--link")[0] == 0
    [link] = tmp_path.glob("sorted/*/*")
    assert link.samefile(data / "red/red00.png") and not link.is_symlink()


@pytest.fixture
def short_paths_only(monkeypatch):
    """Refuse long paths as Windows does by default. Other systems take them."""

    def limited(function):
        def call(path, *arguments, **options):
            if isinstance(path, str | Path) and len(str(path)) > 259:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))
            return function(path, *arguments, **options)

        return call

    monkeypatch.setattr(errors, "sys", OnWindows())
    for name, function in {"os.open": os.open, "io.open": io.open, "builtins.open": open}.items():
        monkeypatch.setattr(name, limited(function))


def test_a_run_whose_last_files_would_have_too_long_a_path_is_refused_at_once(colours, tmp_path, short_paths_only):
    out = tmp_path / "x".ljust(200 - len(str(tmp_path)), "x")
    with pytest.raises(SightsmithError, match=r"too long for Windows.*LongPathsEnabled.*shorter path"):
        sightsmith.train(colours, out, model="coatnet-mini", epochs=1)
    assert not (out / "recipe.json").exists()


def test_a_picture_with_too_long_a_path_is_not_called_missing(run, tmp_path, cli, short_paths_only):
    _, printed, _ = cli("predict", run, tmp_path / f"{'x' * 240}.png")
    assert "too long for Windows" in printed


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has Ctrl-Break")
def test_ctrl_break_waits_like_ctrl_c():
    with deferred_signals() as signals:
        signal.raise_signal(signal.SIGBREAK)
    assert signals == [signal.SIGBREAK]


def test_the_peak_of_memory_is_known():
    assert 50 * 2**20 < peak_memory_bytes() < 2**40


def test_a_table_in_another_letter_case_gives_the_names_that_are_on_disk(data, monkeypatch):
    is_file = os.path.isfile
    monkeypatch.setattr(locating, "_SYSTEM_IGNORES_CASE", True)
    monkeypatch.setattr(os.path, "isfile", lambda path: is_file(path) or is_file(str(path).lower()))
    monkeypatch.chdir(data)
    locator = locating.PictureLocator(locating.BaseFolder(locating.NearbyPictures(lambda: None), Path()))
    assert [file.as_posix() for file in locator.follow("Red\\RED00.PNG")] == ["red/red00.png"]
