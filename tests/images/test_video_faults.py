"""Videos as cameras, browsers and failed copies leave them."""

import json
import shutil
import struct
from fractions import Fraction

import av
import pytest
from films import cut_short, write_film

import sightsmith
from sightsmith.images import video
from sightsmith.support.errors import UnreadablePicture

KINDS = {
    "a.mp4": {"codec": "libx264", "movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {"codec": "libx264"},
    "a.webm": {"codec": "libvpx"},
    "piped.webm": {"codec": "libvpx", "piped": True},
    "a.avi": {"codec": "mjpeg"},
    "h264.avi": {"codec": "libx264"},
    "piped.avi": {"piped": True},
    "a.flv": {"codec": "flv"},
    "a.mts": {"codec": "libx264"},
    "a.wmv": {"codec": "wmv2"},
    "a.mpg": {"codec": "mpeg2video"},
}


def sample(file):
    """Return the times of the frames that training takes, and the error that follows them, or ""."""
    times = []
    try:
        for time, _ in video.read_frames(file, 1, 10**6, 100):
            times.append(time)
    except UnreadablePicture as error:
        return times, str(error)
    return times, ""


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_file_is_told_from_a_cut_and_a_damaged_one(tmp_path, name):
    file = write_film(tmp_path / name, range(200), **KINDS[name])
    assert sample(file) == (list(range(20)), "")

    whole = file.read_bytes()
    times, error = sample(cut_short(file))
    assert 8 < len(times) < 18 and "cut short" in error

    middle, length = len(whole) // 2, len(whole) // 10
    file.write_bytes(whole[:middle] + bytes(length) + whole[middle + length :])
    times, error = sample(file)
    assert len(times) > 6 and "damaged" in error


@pytest.mark.parametrize("name", [name for name in KINDS if name != "a.mpg"])  # MPEG-2 has no such frame rates.
@pytest.mark.parametrize("step", [1, 30])
def test_a_whole_file_of_few_frames_gives_them_all(tmp_path, name, step):
    step = (
        min(step, 5) if name == "a.mts" else step
    )  # FFmpeg cannot find a transport stream's frames if they are rarer.
    file = write_film(tmp_path / name, range(8), Fraction(1, step), **KINDS[name])
    assert sample(file) == (list(range(0, 8 * step, step)), "")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "piped.webm", "a.flv", "a.mts", "a.wmv"])
def test_times_count_from_the_first_frame(tmp_path, name):
    assert sample(write_film(tmp_path / name, range(36_000, 36_050), **KINDS[name])) == (list(range(5)), "")


@pytest.mark.parametrize("name", ["a.webm", "piped.webm", "piped.avi"])
def test_a_long_video_gives_a_hundred_frames_from_end_to_end(tmp_path, name):
    assert sample(write_film(tmp_path / name, range(600), 1, **KINDS[name])) == (list(range(0, 600, 6)), "")


@pytest.mark.parametrize("seconds", [2, 5000])
def test_a_false_duration_changes_nothing(tmp_path, seconds):
    file = write_film(tmp_path / "a.mkv", range(300), 1)
    content = file.read_bytes()
    assert content.count(struct.pack(">d", 300_000)) == 1
    file.write_bytes(content.replace(struct.pack(">d", 300_000), struct.pack(">d", 1000 * seconds)))
    assert sample(file) == (list(range(0, 300, 3)), "")


def test_a_pause_in_the_recording_costs_no_frames(tmp_path):
    file = write_film(tmp_path / "a.mkv", [*range(50), *range(36_000, 36_050)])
    assert sample(file) == ([*range(5), *range(3600, 3605)], "")


def test_the_times_of_joined_recordings_run_on(tmp_path):
    file = write_film(tmp_path / "a.mpg", range(125), 25, "mpeg2video")
    file.write_bytes(2 * file.read_bytes())
    assert sample(file) == (list(range(10)), "")


def test_no_frame_is_taken_between_damage_and_the_next_keyframe(tmp_path):
    file = write_film(tmp_path / "a.mp4", range(30))
    with av.open(file) as container:
        packet = list(container.demux())[14]
    content = bytearray(file.read_bytes())
    content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    file.write_bytes(content)

    ticks = []
    with pytest.raises(UnreadablePicture, match="damaged"):
        for time, _ in video.read_frames(file, 0.1, 10**6):
            ticks.append(round(10 * time))
    assert ticks == [*range(14), *range(20, 30)]


def test_a_lost_first_keyframe_is_reported(tmp_path):
    file = write_film(tmp_path / "a.avi", range(50), codec="libx264")
    with av.open(file) as container:
        packet = next(container.demux())
    content = bytearray(file.read_bytes())
    end = content.index(bytes(packet)) + packet.size
    start = content.rindex(b"\0\0\1", 0, end)
    content[start:end] = b"\xff" * (end - start)
    file.write_bytes(content)
    assert "damaged" in sample(file)[1]


@pytest.mark.parametrize("encoder", [{}, {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}])
def test_a_long_video_is_decoded_only_near_the_frames_that_are_taken(tmp_path, monkeypatch, encoder):
    file = write_film(tmp_path / "a.mp4", range(600), codec="libx264", encoder=encoder)
    decoded = []
    monkeypatch.setattr(video, "check_pixel_limit", lambda *size: decoded.append(size))
    in_full = [(time, picture.tobytes()) for time, picture in video.read_frames(file, 7.9, 10**6)]
    assert len(decoded) == 600

    decoded.clear()
    monkeypatch.setattr(video, "_MAX_PIXELS_DECODED_IN_FULL", 0)
    assert [(time, picture.tobytes()) for time, picture in video.read_frames(file, 7.9, 10**6)] == in_full
    assert len(decoded) < 120


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mp4", "a.flv"])
def test_a_title_may_be_in_any_encoding(tmp_path, name):
    file = write_film(tmp_path / name, range(30), title="CafX", **KINDS[name])
    assert b"CafX" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"CafX", "Café".encode("latin-1")))
    assert sample(file) == ([0, 1, 2], "")


@pytest.mark.parametrize("fault", ["cut short", "damaged video"])
@pytest.mark.parametrize("command", ["data", "train", "evaluate", "pack", "embed", "similar"])
def test_strict_refuses_a_faulty_video(cli, run, data, tmp_path, command, fault):
    clip = cut_short(write_film(data / "red/clip.mkv", range(100)))
    if fault == "damaged video":
        clip.write_text("not a video")
    words = {
        "data": [data],
        "train": [data, "--out", tmp_path / "out", "--weights", run],
        "evaluate": [run, "--data", data],
        "pack": [data, "--out", tmp_path / "out"],
        "embed": [data, "--model", run, "--out", tmp_path / "out.npz"],
        "similar": [data / "red/red00.png", "--among", data, "--model", run],
    }
    status, _, error = cli(command, *words[command], "--strict")
    assert status and f"Cannot read {clip}" in error and fault in error


def test_a_cut_video_is_listed_and_its_frames_are_used(cli, run, data, tmp_path):
    before = sightsmith.evaluate(run, data)["count"]
    clip = cut_short(write_film(data / "red/clip.mkv", range(100)))
    _, printed, warned = cli("evaluate", run, "--data", data, "--json")
    result = json.loads(printed)
    assert 4 < result["count"] - before < 9 and [entry["path"] for entry in result["skipped"]] == [str(clip)]
    assert f"Skipping a part of {clip}: a video that is cut short" in warned
    assert "cut short" in cli("calibrate", shutil.copytree(run, tmp_path / "run"), "--data", data)[2]


def test_embed_takes_a_list_of_videos(run, tmp_path):
    clip = write_film(tmp_path / "a.mp4", range(20))
    assert list(sightsmith.embed([clip], model=str(run))["paths"]) == [f"{clip} at 0 s", f"{clip} at 1 s"]


@pytest.mark.parametrize(
    "command", ["data", "train", "evaluate", "calibrate", "predict", "pack", "audit", "embed", "similar"]
)
def test_frames_obey_the_limit_on_pixels(cli, run, data, tmp_path, command):
    clip = write_film(data / "red/clip.mkv", range(30))
    words = {
        "data": [data],
        "train": [data, "--out", tmp_path / "out", "--weights", run, "--dry-run"],
        "evaluate": [run, "--data", data],
        "calibrate": [shutil.copytree(run, tmp_path / "run"), "--data", data],
        "predict": [run, clip],
        "pack": [data, "--out", tmp_path / "out"],
        "audit": [data, "--weights", "none"],
        "embed": [data, "--model", run, "--out", tmp_path / "out.npz"],
        "similar": [data / "red/red00.png", "--among", data, "--model", run],
    }
    _, printed, warned = cli(command, *words[command], "--max-pixels", 3000)
    assert "64x48 is over the limit of 3,000 pixels" in printed + warned
    assert f"{clip} at " not in printed + warned
