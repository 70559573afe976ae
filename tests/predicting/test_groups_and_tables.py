"""Answers in the user's own units: one for each group, and one for each row of a table."""

import gc
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from films import write_film
from helpers import COLOURS, TINY, saved_as, texture, without_the_heavy_packages
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.model.group_answers import GroupRule, find_background
from sightsmith.model.inference import Inference
from sightsmith.tasks import DEFAULT_TASK, TASKS
from sightsmith.tasks.parts.pools import Pool

EMPTY, FOX, DEER = [0.99, 0.005, 0.005], [0.1, 0.85, 0.05], [0.0, 0.01, 0.99]
DECIDING = {task.name: task.deciding for task in TASKS}


@pytest.fixture(scope="module")
def model(run):
    return sightsmith.load(run)


def patch(colour, shape=(48, 64)):
    return np.random.default_rng(0).normal(COLOURS[colour], 30, (*shape, 3)).clip(0, 255).astype(np.uint8)


def clip(file, *colours):
    return write_film(file, range(len(colours)), rate=1, codec="mjpeg", show=lambda tick: patch(colours[tick]))


def pool(frames, background=(), task="single-label", novelties=None):
    return DECIDING[task].pool_frames(np.array(frames), np.array(novelties or [0] * len(frames)), background)


@pytest.mark.parametrize(
    ("frames", "answer", "best"),
    [
        ([EMPTY, EMPTY, FOX, EMPTY, EMPTY], 1, 2),
        ([FOX, FOX, DEER, FOX, FOX], 1, 0),
        ([EMPTY, FOX, FOX, DEER, EMPTY], 1, 1),
        ([[0.7, 0.2, 0.1]] * 50, 0, 0),
        ([[0.45, 0.55, 0.0], [0.6, 0.0, 0.4]], 1, 0),
    ],
)
def test_one_frame_outweighs_empty_ones_but_not_another_animal(frames, answer, best):
    pooled, found = pool(frames, [0])
    assert (pooled.argmax(), found, pooled.sum()) == (answer, best, pytest.approx(1))


def test_each_task_has_its_rule():
    assert pool([FOX], [0])[0] == pytest.approx(FOX)
    assert pool([[0.42, 0.28, 0.3]] * 4 + [FOX])[0].argmax() == pool([FOX] * 4 + [DEER])[0].argmax() == 1
    assert pool([EMPTY, FOX, DEER], [0], "multi-label")[0] == pytest.approx([0, 0.85, 0.99])
    assert pool([[90.0], [5.0], [4.0]], task="regression") == ([5], 1)
    assert pool([[1, 0]] * 3, task="normal-only", novelties=[0.1, 0.3, 0.2])[1] == 1


@pytest.mark.parametrize(("background", "limit", "best"), [([], 0.5, 2), ([], 0.05, 0), ([0], 0.5, 0)])
def test_unknown_frames_give_way_only_where_no_class_is_for_empty_ones(background, limit, best):
    frames = [Inference(np.array(row), None, novelty) for row, novelty in [(DEER, 0.9), (DEER, 0.9), (FOX, 0.1)]]
    assert GroupRule(DEFAULT_TASK, "abc", background, limit).pool(frames)[1] == best


def test_a_timm_network_pickles(tiled):
    model = sightsmith.load(tiled.run("good-only"))
    table, _ = tiled.data("good-only")
    assert next(sightsmith.predict(pickle.loads(pickle.dumps(model)), table)) == next(sightsmith.predict(model, table))


@pytest.mark.parametrize(
    ("classes", "defects", "sizes", "expected"),
    [
        ("fox 0_Blank deer", None, {"fox": 90, "deer": 5}, [1]),
        ("fox NoAnimal false_trigger", None, {}, [1, 2]),
        ("fire no_fire smoke", None, {}, [1]),
        ("stop no_entry blanket", None, {}, []),
        ("fox grass deer", None, {"fox": 20, "grass": 60, "deer": 25}, [1]),
        ("fox grass deer", None, {"fox": 20, "grass": 30, "deer": 25}, []),
        ("fox grass deer", Pool("not grass", (0, 2), is_open=True), {}, [1]),
        ("fox grass deer", Pool("fox", (0,)), {}, []),
    ],
)
def test_the_background_is_known_by_name_target_or_size(classes, defects, sizes, expected):
    assert find_background(DEFAULT_TASK, classes.split(), defects, sizes) == expected


def test_a_clip_gets_one_answer_everywhere(run, exported, model, cli, tmp_path):
    clips = tmp_path / "clips"
    visit = clip(clips / "red/visit.avi", "green", "green", "red", "green", "green")
    clip(clips / "blue/stay.avi", "blue", "red", "blue", "blue", "blue")
    flags = ["--per-group", "--background", "green"]
    status, printed, said = cli("predict", run, clips, *flags, "--format", "jsonl", "--sort-into", tmp_path / "sorted")
    stay, found = map(json.loads, printed.splitlines())
    assert (status, stay["label"], "2 groups" in said) == (0, "blue", True)
    assert [found[key] for key in ("group", "path", "count", "time", "label")] == [str(visit), str(visit), 5, 2, "red"]
    assert sorted(file.name for file in (tmp_path / "sorted").glob("*/*")) == ["stay.avi", "visit.avi"]

    assert cli("predict", run, exported, visit, *flags)[1].split()[:3] == ["group", "count", "path"]
    score = sightsmith.evaluate(model, clips, per_group=True, background="green")
    assert (score["count"], score["frames"], score["top1"]) == (2, 10, 1)
    assert [prediction.time for prediction in model.predict(visit, every="2s")] == [0, 2, 4]
    assert len(model.predict(clips)) == 10


def timed(picture, file, second):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = f"2024:05:01 10:{second // 60:02}:{second % 60:02}"
    return saved_as(picture, file, exif=exif)


@pytest.fixture
def card(tmp_path):
    """Two bursts of one scene, and then another scene soon after."""
    for number, (scene, second) in enumerate([(0, 0), (0, 1), (0, 2), (0, 600), (0, 601), (1, 605)]):
        timed(texture(scene), tmp_path / f"card/IMG_{number}.jpg", second)
    return tmp_path / "card"


def test_bursts_are_found_by_clock_and_scene(model, card):
    assert [answer.count for answer in model.predict(card, per_group=True)] == [3, 2, 1]
    assert len(model.predict(card, per_group=True, find_groups=False)) == 6


@pytest.mark.slow
def test_the_light_runtime_finds_bursts_by_the_clock(exported, card):
    [(status, printed, _)] = without_the_heavy_packages([["predict", exported, card, "--per-group", "--format=jsonl"]])
    assert (status, [json.loads(line)["count"] for line in printed.splitlines()]) == (0, [3, 3])


def test_paths_give_groups_but_class_folders_do_not(model, colours, tmp_path):
    for name in ("a/seq_1_x", "a/seq_1_y", "b/seq_1_x"):
        saved_as(Image.fromarray(patch("red")), tmp_path / f"{name}.png")
    assert [answer.count for answer in model.predict(tmp_path, per_group=True)] == [2, 1]
    by_pattern = model.predict(tmp_path, per_group=True, group_from=r"_([xy])\.")
    assert [(answer.group, answer.count) for answer in by_pattern] == [("x", 2), ("y", 1)]
    assert len(model.predict(colours, per_group=True)) == 60


def test_a_group_is_scored_by_its_animal_and_keeps_its_errors(model, colours):
    names = ["green/green00", "red/red00", "green/green01", "green/green02", "green/gone"]
    frame = pd.DataFrame({"file": [colours / f"{name}.png" for name in names], "sequence_id": list("AAABB")})
    answers = model.predict(frame, per_group=True, background="green").to_pandas()
    assert (list(answers.index), list(answers["group"])) == ([1, 3, 4], ["A", "B", "B"])
    assert (list(answers["label"][:2]), list(answers["error"].notna())) == (["red", "green"], [False, False, True])

    frame["label"] = [name.split("/")[0] for name in names]
    score = sightsmith.evaluate(model, frame, per_group=True, background="green")
    assert (score["count"], score["top1"], score["per_class"]["red"]["support"], len(score["skipped"])) == (2, 1, 1, 1)


def test_a_tiled_group_has_the_box_of_its_best_frame(tiled):
    table, _ = tiled.data("good-only")
    model = sightsmith.load(tiled.run("good-only"))
    frame = pd.DataFrame({"path": sorted(table.parent.glob("*.png"))[:6], "group": "g"})
    [answer] = model.predict(frame, per_group=True)
    assert (answer.count, answer.box) == (6, model.predict(answer.path)[0].box)

    sizes = []
    infer = model.infer
    model.infer = lambda sources, **options: sizes.append(len(sources)) or infer(sources, **options)
    next(sightsmith.predict(model, table))
    assert sizes == [4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--background", "red"], "add --per-group"),
        (["--group-from", "(.)"], "add --per-group"),
        (["--per-group", "--background", "pink"], "blue, green, red"),
        (["--per-group", "--group-column", "site"], "No input is a table"),
    ],
)
def test_idle_or_wrong_flags_are_refused(run, colours, cli, flags, message):
    status, _, said = cli("predict", run, colours, *flags)
    assert (status, message in said) == (2, True)


def test_a_table_gives_a_row_for_each_of_its_rows(run, data, cli):
    (data / "list.csv").write_text("site;File Name\nx;gone.png\nx;red/red00.png\ny;\nx;blue/blue00\nx;red/red00.png")
    (data / "notes.csv").write_text("just,words\nand,more")
    status, printed, _ = cli("predict", run, data / "list.csv", data / "notes.csv", "--format", "jsonl")
    rows = list(map(json.loads, printed.splitlines()))
    assert (status, [row.get("label") for row in rows]) == (1, [None, "red", None, "blue", "red", None])
    assert "list.csv, row 2" in rows[0]["error"]


@pytest.mark.parametrize("whole_frame", [True, False])
def test_to_pandas_keeps_the_index(model, colours, whole_frame):
    index = pd.MultiIndex.from_tuples([("b", 7), ("a", 7), ("a", 7), ("c", 1)], names=["site", "day"])
    frame = pd.DataFrame({"shot": [colours / "red/red00.png", None, "gone.png", colours / "blue/blue00.png"]}, index)
    predictions = model.predict(frame if whole_frame else frame["shot"], top=1)
    answers = pickle.loads(pickle.dumps(predictions)).to_pandas()
    pd.testing.assert_index_equal(answers.index, index)
    assert list(answers) == ["path", "label", "probability", "blue", "green", "red", "unknown", "novelty", "error"]
    assert list(answers["label"].fillna("-")) == ["red", "-", "-", "blue"]
    assert answers[model.classes].iloc[0].sum() == pytest.approx(1)
    assert ("at index ('a', 7)" in predictions[2].error) == whole_frame
    assert "error" not in sightsmith.predict(model, frame[:1]).to_pandas()


def test_an_error_in_training_data_gives_the_index(colours):
    frame = pd.DataFrame({"path": [colours / "red/red00.png", None], "label": ["red", "blue"]}, index=[40, 17])
    with pytest.raises(SightsmithError, match="row at index 17 has no path"):
        sightsmith.data(frame)


def test_a_classifier_without_a_folder_pickles_with_its_run(colours, tmp_path):
    model = sightsmith.train(colours, model=TINY, epochs=1, precision="fp32")
    expected = model.predict(colours / "red")
    content = pickle.dumps(model)
    del model
    gc.collect()
    restored = pickle.loads(content)
    assert restored.predict(colours / "red") == expected
    restored.save(tmp_path / "kept")
    assert (tmp_path / "kept/report.html").is_file()


def test_compiled_and_exported_models_pickle(run, exported, colours, tmp_path):
    file = shutil.copy(exported, tmp_path / "model.onnx")
    models = [sightsmith.load(run, engine="onnxruntime"), sightsmith.load([file, file], refuse=0.5)]
    expected = [model.predict(colours / "red") for model in models]
    content = pickle.dumps(models)
    file.unlink()
    assert [model.predict(colours / "red") for model in pickle.loads(content)] == expected
