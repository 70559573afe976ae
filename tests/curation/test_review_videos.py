"""In review, a video is one tile and one row, and `train` takes its frames as one group."""

import io
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import COLOURS, write_pictures
from PIL import Image
from playwright.sync_api import expect
from test_review import decide, rows_of, session_with_features
from test_review_page import labels, open_page, press, table  # noqa: F401 (the fixtures)

import sightsmith
from sightsmith.curation.labelling.app import make_app
from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.random_draws import mark_hard_examples

# ruff: noqa: F811 (the tests' arguments are those fixtures)


def write_video(file, colours, seed=0, **options):
    """Write a video that shows each of these colours for a second, under a coarse noise of its own."""
    file.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream("mpeg4", rate=2, width=32, height=32, bit_rate=400_000)
        for colour in np.repeat(colours, 2):
            pixels = random.normal(COLOURS[colour], 30, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.repeat(2, 0).repeat(2, 1), "rgb24")))
        container.mux(stream.encode())
    return file


@pytest.fixture
def open_client(timm_model, table):
    return lambda data: TestClient(make_app(session_with_features(data, table, timm_model)), "http://127.0.0.1")


def test_videos_are_labelled_on_the_page_and_trained_on(open_page, page, table, tmp_path, timm_model):
    data = tmp_path / "data"
    for seed, colour in enumerate([*COLOURS] * 4):
        write_video(data / colour / f"{seed}.mp4", [colour] * 3, seed)
    for seed, colour in enumerate(COLOURS, start=20):
        write_video(data / f"unlabelled/{colour}.mkv", [colour] * 12, seed)
    open_page(data)
    expect(page.locator("#counts")).to_have_text("12 of 15 pictures are labelled, in 3 classes")
    expect(page.locator(".tile", has_text="▶ video")).to_have_count(3)
    page.wait_for_function("() => [...document.querySelectorAll('.tile img')].every((image) => image.naturalWidth)")
    press(page, "\n\n\n")
    assert len(rows_of(table)) == 15 and all(labels(table)[f"{colour}.mkv"] == colour for colour in COLOURS)

    summary = sightsmith.data(table)
    assert (summary["train"] + summary["validation"], summary["groups"]) == (12 * 3 + 3 * 12, 15)
    classifier = sightsmith.train(table, tmp_path / "run", **timm_model)
    assert {answer.label for answer in sightsmith.predict(tmp_path / "run", data / "unlabelled/red.mkv")} == {"red"}
    assert classifier.classes == sorted(COLOURS)


def test_a_tile_shows_frames_from_all_over_the_video(open_client, tmp_path):
    colours = ["red", "green", "blue", "red"]
    api = open_client(write_video(tmp_path / "data/a.mp4", np.repeat(colours, 3)).parent)
    [entry] = api.get("/next").json()
    sheet = Image.open(io.BytesIO(api.get(f"/pictures/{entry['id']}").content))
    quarters = np.asarray(sheet.resize((2, 2), Image.Resampling.BOX), int).reshape(4, 3)
    assert abs(quarters - [COLOURS[colour] for colour in colours]).max() < 20


def test_the_check_tells_copied_damaged_and_unreadable_videos(open_client, tmp_path):
    data = write_pictures(tmp_path / "data", 5)
    shutil.copy(write_video(data / "red/a.mp4", ["red"] * 4), data / "red/copy.mp4")
    write_video(data / "red/same start.mp4", ["red", "red", "red", "blue"])
    cut = write_video(data / "red/cut.mp4", ["red"] * 20, seed=1, movflags="faststart")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (data / "red/text.mp4").write_text("no video")

    sections = open_client(data).get("/findings").json()["groups"]
    notes = {s["title"]: {Path(entry["path"]).name: entry["note"] for entry in s["pictures"]} for s in sections}
    assert notes["Copies"].keys() == {"a.mp4", "copy.mp4"} and notes["Unreadable files"].keys() == {"text.mp4"}
    assert "cut short" in notes["Oddities"]["cut.mp4"]


def test_a_decision_follows_its_video_and_not_its_name(open_client, table, tmp_path):
    data = write_video(tmp_path / "data/a.mp4", ["red"] * 2).parent
    write_video(data / "b.mp4", ["blue"] * 2)
    api = open_client(data)
    for entry in api.get("/next").json():
        decide(api, entry, "mine")
    (data / "a.mp4").rename(data / "moved.mp4")
    write_video(data / "b.mp4", ["green"] * 2)
    assert [Path(entry["path"]).name for entry in api.get("/next").json()] == ["b.mp4"]
    assert labels(table) == {"moved.mp4": "mine"}


def test_the_videos_that_were_drawn_at_random_are_scored(timm_model, table, tmp_path):
    for seed in range(64):
        write_video(tmp_path / f"data/{seed}.mp4", ["red"] * 2, seed)
    session = session_with_features(tmp_path / "data", table, timm_model)
    entries = session.next_pictures(64)
    session.store.decide(
        {entry["id"]: (entry["decision"], entry["decision"]._make(["a", "person"])) for entry in entries}
    )

    frames = mark_hard_examples(read_layout(table).splits["train"].examples, [table]).examples
    drawn = [Path(entry["path"]).name for entry in entries if entry["reason"] == "random"]
    assert sorted(frame.source.file.name for frame in frames if not frame.hard) == sorted(drawn * 2)
