"""`audit`: its findings, its page and its cleaned table."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, read, write_pictures
from PIL import Image

import sightsmith
from sightsmith.support.errors import WeightsUnavailable

MARKUP_NAME = "&lt;script&gt;.jpg" if sys.platform == "win32" else "<script>alert(1)<.jpg"  # Windows forbids < and >.


def write_scenes(folder, count, seed=0):
    """Write pictures of smooth random patterns, which survive resizing as photos do."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        pattern = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
        pattern.resize((120, 90), Image.Resampling.BICUBIC).save(folder / f"{number}.png")


@pytest.fixture
def flawed(tmp_path):
    """Data with a copy in another class, a copy in another split, an unreadable file and a 12-bit picture."""
    root = tmp_path / "data"
    for seed, name in enumerate(["train/a", "train/b", "test/a"]):
        write_scenes(root / name, 8, seed)
    shutil.copy(root / "train/a/0.png", root / "train/b/same.png")
    Image.open(root / "train/a/1.png").resize((60, 45)).save(root / "test/a/small.jpg", quality=70)
    (root / "train/a" / MARKUP_NAME).write_text("no picture")
    Image.fromarray(np.random.default_rng(0).integers(0, 4096, (90, 120), np.uint16)).save(root / "train/b/12.png")
    return root


def test_the_audit_finds_each_flaw_and_changes_nothing(cli, flawed, tmp_path, page):
    before = {file: file.stat().st_mtime_ns for file in flawed.rglob("*")}
    result = json.loads(cli("audit", flawed, "--weights", "none", "--json", "--report", tmp_path / "audit.html")[1])

    def names(key):
        return sorted(sorted(path.removeprefix(f"{flawed}/") for path in paths) for paths in result[key])

    leak, twins = ["test/a/small.jpg", "train/a/1.png"], ["train/a/0.png", "train/b/same.png"]
    assert names("duplicates") == [leak, twins] and names("across_splits") == [leak]
    assert names("across_classes") == names("exact_duplicates") == [twins]
    assert result["unreadable"] == [str(flawed / "train/a" / MARKUP_NAME)]
    assert not result["oddities"]  # the 12-bit picture is read in its own range
    assert result["classes"] == {"a": {"train": 8, "test": 9}, "b": {"train": 10, "test": 0}}
    assert "across splits" in cli("audit", flawed, "--weights", "none")[1]
    assert before == {file: file.stat().st_mtime_ns for file in flawed.rglob("*")}
    page.goto((tmp_path / "audit.html").as_uri())
    assert MARKUP_NAME in page.inner_text("#unreadable") and page.locator("#copies img").count() == 4


def test_wrong_labels_come_first_with_a_suggestion(tmp_path, timm_model):
    data = write_pictures(tmp_path)
    (data / "red/red03.png").rename(data / "blue/red03.png")
    (data / "green/green07.png").rename(data / "red/green07.png")
    issues = sightsmith.audit(data, model=timm_model["model"], weights=timm_model["weights"], size=32)["label_issues"]
    assert {(Path(i["path"]).name, i["label"], i["suggested"]) for i in issues} == {
        ("red03.png", "blue", "red"),
        ("green07.png", "red", "green"),
    }


@pytest.mark.parametrize("groups", ["(png)", "^([a-z]+)/"], ids=["one in all", "one for each class"])
def test_the_audit_says_when_its_groups_leave_no_label_to_judge(tmp_path, timm_model, groups, capsys):
    result = sightsmith.audit(write_pictures(tmp_path), **timm_model, group_from=groups)
    assert result["labels_judged_by"] is None
    assert "Labels are not judged: each class is one picture or one group" in capsys.readouterr().err


def test_train_warns_of_a_leak_in_the_users_split(flawed, tmp_path, capsys):
    sightsmith.train(flawed, tmp_path / "run", model=TINY, epochs=1)
    assert "1 test pictures have copies" in capsys.readouterr().err
    assert read(tmp_path / "run/metrics.json")["leaks"] == {"test": 1}
    assert "have copies or other shots among" in (tmp_path / "run/report.html").read_text("utf-8")


def test_trains_own_split_keeps_copies_together(tmp_path):
    for seed, name in enumerate("ab"):
        write_scenes(tmp_path / "data" / name, 15, seed)
    for file in list(tmp_path.glob("data/*/*")):
        Image.open(file).resize((80, 60)).save(file.with_suffix(".jpg"))
    sightsmith.train(tmp_path / "data", tmp_path / "run", model=TINY, epochs=1)
    train, val = ({name[:-4] for name in read(tmp_path / "run/split.json")[part]} for part in ("train", "val"))
    assert len(val) == 6 and not train & val


def test_no_clean_table_is_written_when_the_weights_cannot_be_had(cli, tmp_path, monkeypatch):
    def unavailable(*_):
        raise WeightsUnavailable("the default", "the hub is out of reach")

    monkeypatch.setattr("sightsmith.curation.auditing.findings.choose_frozen_network", unavailable)
    data = write_pictures(tmp_path / "data", 3)
    table = tmp_path / "clean.csv"
    status, _, stderr = cli("audit", data, "--write", table)
    assert status == 2 and "--write needs weights" in stderr and not table.exists()
    assert cli("audit", data)[0] == 0
    assert "whose labels were not judged" in cli("audit", data, "--write", table, "--weights", "none")[1]


def test_a_copy_in_another_class_is_shown_with_both_labels(data, tmp_path, page):
    (data / "blue/copy.png").write_bytes((data / "red/red00.png").read_bytes())
    sightsmith.audit(data, weights="none", report=tmp_path / "audit.html")
    page.goto((tmp_path / "audit.html").as_uri())
    assert sorted(page.locator("#copies small b").all_inner_texts()) == ["blue", "red"]
