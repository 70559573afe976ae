import csv
import io
import json
import shutil
import struct
import tracemalloc

import av
import numpy as np
import pytest
from helpers import CAN_MAKE_LINKS, COLOURS, TINY, read

import sightsmith
from sightsmith.images.video import read_frames

RATE = 10


def film(file, seconds, seed=0, codec="mpeg4", **options):
    """`seconds` has a colour's name, or a picture, for each."""
    random = np.random.default_rng(seed)
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream(codec, rate=RATE, width=32, height=16, bit_rate=400_000)
        for shown in (shown for shown in seconds for _ in range(RATE)):
            pixels = random.normal(COLOURS[shown], 30, (16, 32, 3)) if isinstance(shown, str) else shown
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8), "rgb24")))
        container.mux(stream.encode())
    return file


@pytest.mark.parametrize("name", ["a.mp4", "A.MOV", "a.mkv", "a.avi", "a.mts"])
def test_each_step_has_a_row_with_its_time(cli, run, colours, tmp_path, name):
    video = film(tmp_path / name, ["red", "red", "blue", "green"])
    rows = [json.loads(line) for line in cli("predict", run, video, "--format", "jsonl")[1].splitlines()]
    assert [(row.get("time"), row.get("label")) for row in rows] == list(enumerate(["red", "red", "blue", "green"]))
    printed = cli("predict", run, colours / "red/red00.png", video, "--every", "1500ms", "--format", "csv")[1]
    assert [row["time"] for row in csv.DictReader(io.StringIO(printed))] == ["", "0.0", "1.5", "3.0"]


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_rotation_is_obeyed(tmp_path, matrix, upright):
    pixels = np.zeros((16, 32, 3))
    pixels[:8, :8] = 255
    content = bytearray(film(tmp_path / "a.mp4", [pixels]).read_bytes())
    a, b, c, d = (entry << 16 for entry in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "a.mp4").write_bytes(content)
    [(_, picture)] = read_frames(tmp_path / "a.mp4", 1, 10**6)
    assert np.abs(np.asarray(picture) - upright(pixels)).mean() < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_file_gives_its_frames_and_an_error(cli, run, tmp_path, name):
    video = film(tmp_path / name, ["red"] * 20, **{"movflags": "faststart"} if name == "a.mp4" else {})
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    (tmp_path / "text.mp4").write_text("#EXTM3U\n")
    status, printed, _ = cli("predict", run, tmp_path, "--format", "jsonl")
    *rows, cut, other = map(json.loads, printed.splitlines())
    assert status == 1 and 8 < len(rows) < 18 and {row["label"] for row in rows} == {"red"}
    assert "cut short" in cut["error"] and "damaged video" in other["error"]


def test_memory_does_not_grow_with_the_length(run, tmp_path):
    model, peaks = sightsmith.load(run, engine="eager"), []
    for seconds in (2, 2, 40):
        video = film(tmp_path / "a.mp4", ["red"] * seconds)
        tracemalloc.start()
        assert sum(1 for _ in sightsmith.predict(model, video, every=0.1)) == RATE * seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000


def test_the_frames_of_one_file_are_one_group(tmp_path):
    for name in COLOURS:
        (tmp_path / "data" / name).mkdir(parents=True)
        for seed in range(5):
            film(tmp_path / "data" / name / f"{seed}.mp4", [name] * 4, seed)
    model = sightsmith.train(tmp_path / "data", tmp_path / "run", model=TINY, epochs=6, batch_size=8)
    split = read(tmp_path / "run/split.json")
    train, val = ({name.partition(" at ")[0] for name in split[side]} for side in ("train", "val"))
    assert (len(split["train"]), len(train), len(val), train & val) == (48, 12, 3, set())
    assert (model.scores["held_out_top1"], model.scores["held_out_groups"]) == (1, 3)
    assert sightsmith.evaluate(model, tmp_path / "data")["met"]["train"] == 48


def test_without_the_extra_a_video_is_named(cli, run, data, monkeypatch):
    video = film(data / "red/clip.mp4", ["red"])
    for module in ("video", "unsupported_formats"):
        monkeypatch.setattr(f"sightsmith.images.{module}.find_spec", lambda _: None)
    status, printed, _ = cli("predict", run, video)
    assert status == 1 and '"sightsmith[video]"' in printed
    assert "clip.mp4: a video, which needs an extra" in cli("data", data)[2]


def test_sorting_links_pictures_and_saves_frames(run, colours, tmp_path):
    inputs = shutil.copytree(colours / "red", tmp_path / "in")
    film(inputs / "clip.mp4", ["blue", "blue"])
    (mine := tmp_path / "out/red/red00.png").parent.mkdir(parents=True)
    mine.write_text("mine")
    for _ in range(2):
        list(sightsmith.predict(run, inputs, sort_into=tmp_path / "out", link=True, refuse=0))
    links = [file for file in mine.parent.iterdir() if file != mine]
    assert sorted(link.stat().st_ino for link in links) == sorted(file.stat().st_ino for file in inputs.glob("*.png"))
    assert all(link.is_symlink() == CAN_MAKE_LINKS for link in links) and mine.read_text("utf-8") == "mine"
    assert sorted(file.name for file in tmp_path.glob("out/blue/*")) == ["clip-00000.000s.jpg", "clip-00001.000s.jpg"]


def test_a_cut_file_is_named_each_time_that_it_is_read(cli, data):
    video = film(data / "red/clip.mkv", ["red"] * 20)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    assert ["cut short" in cli("data", data)[2] for _ in range(2)] == [True, True]
