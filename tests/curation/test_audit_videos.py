"""`audit` on data that has videos."""

import csv
import shutil
from pathlib import Path

import pytest
from films import cut_short, pattern, write_film
from helpers import COLOURS

import sightsmith


def shoot(file, colour, seed, seconds=3):
    """Write a video that shows another pattern around a colour in each second."""
    return write_film(file, range(seconds), 1, "mjpeg", show=lambda tick: pattern([seed, tick], COLOURS[colour], 25))


def rows_of(table):
    with table.open() as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def clips(tmp_path):
    for number, colour in enumerate(COLOURS):
        for seed in range(10 * number, 10 * number + 5):
            shoot(tmp_path / f"clips/{colour}/{chr(97 + seed % 10)}{colour}.mkv", colour, seed)
    return tmp_path / "clips"


def test_the_table_gives_train_the_same_frames_and_groups(clips, tmp_path):
    write_film(clips / "red/still.mkv", range(4), 1, "mjpeg", show=lambda _: pattern(99, COLOURS["red"]))
    result = sightsmith.audit(clips, write=tmp_path / "clean.csv", weights="none")
    assert (result["count"], result["videos"], result["unreadable"], result["duplicates"]) == (49, 16, [], [])
    assert (result["written"]["count"], result["written"]["left_out"]) == (16, [])
    assert rows_of(tmp_path / "clean.csv")[0] == {"path": "clips/blue/ablue.mkv", "label": "blue"}

    table = sightsmith.data(tmp_path / "clean.csv", strict=True, find_groups=False)
    assert table["train"] + table["validation"] == 49 and table["groups"] == 16


def test_a_video_goes_whole_or_not_at_all(clips, tmp_path):
    shutil.copy(clips / "red/ared.mkv", clips / "red/copy.mkv")
    shoot(clips / "red/0-start.mkv", "red", list(COLOURS).index("red") * 10 + 1, seconds=2)  # a part of bred.mkv
    shutil.copy(clips / "blue/ablue.mkv", clips / "green/twice.mkv")
    cut_short(shoot(clips / "blue/cut.mkv", "blue", 77, seconds=9))
    for seed, name in enumerate(["red/fade.mkv", "blue/dawn.mkv"], 80):  # They share only their black frames.
        write_film(clips / name, range(4), 1, "mjpeg", show=lambda tick, seed=seed: pattern([seed, tick]) * (tick > 1))

    result = sightsmith.audit(clips, write=tmp_path / "clean.csv", weights="none")
    left_out = result["written"]["left_out"]
    assert {Path(entry["path"]).relative_to(clips).as_posix(): entry["reason"] for entry in left_out} == {
        "blue/cut.mkv": "unreadable",
        "red/copy.mkv": "a copy",
        "red/0-start.mkv": "a copy",
        "blue/ablue.mkv": "copies whose labels disagree",
        "green/twice.mkv": "copies whose labels disagree",
    }
    assert len(rows_of(tmp_path / "clean.csv")) == 16
    assert len(result["duplicates"]) == 4 and len(result["across_classes"]) == 2 and not result["near_duplicates"]
    assert [f"{clips / 'red' / name} at 0 s" for name in ("ared.mkv", "copy.mkv")] in result["exact_duplicates"]
    assert "cut short" in result["errors"][str(clips / "blue/cut.mkv")]
    assert [oddity["note"] for oddity in result["oddities"]] == 2 * [
        "it is one flat colour (in 2 frames of this video)"
    ]


def test_a_label_is_judged_by_most_of_its_frames(run, clips, tmp_path):
    wrong = shoot(clips / "red/wrong.mkv", "blue", 50, seconds=5)
    colours = ["green", "red", "red", "red"]
    write_film(
        clips / "red/late.mkv", range(4), 1, "mjpeg", show=lambda tick: pattern(tick, COLOURS[colours[tick]], 25)
    )
    # These faint patterns of one colour would be taken for repeated shots, and a label is not judged by its own group.
    outputs = {"write": tmp_path / "clean.csv", "report": tmp_path / "audit.html"}
    result = sightsmith.audit(clips, **outputs, weights=str(run), find_groups=False)

    [issue] = result["label_issues"]
    assert issue["path"].startswith(f"{wrong} at ") and issue["suggested"] == "blue" and result["wrong_labels"] == 1
    assert result["written"]["left_out"] == [{"path": str(wrong), "reason": "a label that is almost surely wrong"}]
    page = (tmp_path / "audit.html").read_text("utf-8")
    assert issue["path"] in page and "data:image/jpeg" in page and "the frames of 17 videos" in page


def test_the_table_keeps_the_groups_and_numbers_of_videos(clips, tmp_path):
    files = sorted(clips.glob("*/*.mkv"))
    lines = [
        f"{file.relative_to(tmp_path).as_posix()},{number % 4}.5,p{number // 2}" for number, file in enumerate(files)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *lines]))
    sightsmith.audit(tmp_path / "labels.csv", numeric=True, write=tmp_path / "clean.csv", weights="none")
    assert [",".join(row.values()).replace("patient ", "") for row in rows_of(tmp_path / "clean.csv")] == lines


def test_videos_without_labels_are_audited(clips):
    result = sightsmith.audit(clips / "red", weights="none")
    assert (result["count"], result["videos"], result["unreadable"]) == (15, 5, [])
