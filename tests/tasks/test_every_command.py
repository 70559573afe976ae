"""Every command on every task, with parts before a fixed camera.

Each cell gives an answer that is checked against `train`'s, or is refused in a sentence whose advice works.
"""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import flags_of, part, read, saved_as

import sightsmith
from sightsmith.tasks import TASKS

MIXED = ["", "r", "g", "b", "rg", "rb", "gb", "rgb"]
# For each task: the marks on its parts, their label, and the flags that ask for it.
DATA = {
    "single-label": (["r", "g", "b"], str, []),
    "multi-label": (MIXED, ";".join, []),
    "regression": (MIXED, lambda marks: 1_700_000_004 + 3 * len(marks), ["--numeric"]),
    "normal-only": (["", "", "", "rg"], lambda marks: "marked" if marks else "good", ["--normal", "good"]),
}
COUNTS = {"train": 48, "test": 24}


def rows_of(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def labels_in(file):
    return sorted(
        sorted(json.loads(cell) if "[" in cell else cell.split(";")) for cell in (row["label"] for row in rows_of(file))
    )


@pytest.fixture(scope="module", params=TASKS, ids=lambda task: task.name)
def world(request, timm_model, frozen, tmp_path_factory):
    """A run with targets, and tables of its training pictures, its test pictures and both."""
    task, folder = request.param, tmp_path_factory.mktemp("line")
    kinds, label, flags = DATA[task.name]
    lines = {}
    for start, (split, count) in zip((0, 1000), COUNTS.items(), strict=True):
        marks = {f"{split}-{number}.png": kinds[number % len(kinds)] for number in range(count)}
        for seed, name in enumerate(marks, start):
            saved_as(part(seed, marks[name]), folder / "data" / name)
        lines[split] = [f"{name},{label(own)}" for name, own in marks.items()]
        (folder / f"data/{split}.csv").write_text("\n".join(["path,label", *lines[split]]))
    both = [f"{line},{split}" for split in lines for line in lines[split]]
    (folder / "data/both.csv").write_text("\n".join(["path,label,split", *both]))

    targets = {
        name: share for name, share in {"max_error": 0.3, "catch": 0.5}.items() if name not in task.unsupported_options
    }
    kind = {"numeric": "--numeric" in flags, "normal": "good" if "--normal" in flags else None}
    model = sightsmith.train(folder / "data/both.csv", folder / "run", **timm_model | {"size": 64}, **kind, **targets)
    return SimpleNamespace(
        task=task,
        model=model,
        run=folder / "run",
        metrics=read(folder / "run/metrics.json"),
        flags=flags,
        network=flags_of(frozen | {"size": 64}),
        **{name: folder / f"data/{name}.csv" for name in ("train", "test", "both")},
    )


@pytest.fixture
def copy(world, tmp_path):
    return shutil.copytree(world.run, tmp_path / "run")


@pytest.fixture
def answer(cli):
    """What a command prints as JSON. It must succeed."""

    def call(*words):
        status, printed, said = cli(*words, "--json")
        assert status == 0, said
        return json.loads(printed)

    return call


def refusal(cli, *words):
    status, _, said = cli(*words)
    assert status == 2
    return said.splitlines()[-1]


def assert_same_score(task, found, expected):
    for key in (*task.scoring.summary_metrics, "count", "groups"):
        assert found[key] == pytest.approx(expected[key], abs=1e-3), key


def test_train_learns_the_marks_and_takes_no_part_for_another(world):
    held_out, test = world.metrics["held_out"], world.metrics["test"]
    assert (held_out["groups"], test["groups"], world.metrics["leaks"]) == (*COUNTS.values(), {})
    assert test[world.task.scoring.summary_metrics[0]] > 0.8


def test_data(world, answer):
    found, split = answer("data", world.both, *world.flags), read(world.run / "split.json")
    assert (found["train"], found["validation"], found["test"]) == (len(split["train"]), len(split["val"]), 24)
    assert (found["groups"], found["task"], found["classes"]) == (48, world.task.name, world.model.classes)


def test_audit_leaves_out_only_a_true_copy(world, answer, tmp_path):
    table = shutil.copytree(world.both.parent, tmp_path / "data") / "both.csv"
    first = rows_of(table)[1]
    shutil.copy(table.with_name(first["path"]), table.with_name("again.png"))
    table.write_text(f"{table.read_text()}\nagain.png,{first['label']},train")
    numeric = [flag for flag in world.flags if flag == "--numeric"]
    found = answer("audit", table, *world.network, *numeric, "--write", tmp_path / "clean.csv")
    assert found["duplicates"] == [[str(table.with_name(name)) for name in ("again.png", first["path"])]]
    assert labels_in(tmp_path / "clean.csv") == labels_in(world.both)


def test_evaluate(world, answer):
    found = answer("evaluate", world.run, "--data", world.test)
    assert_same_score(world.task, found, world.metrics["test"])
    assert (found["role"], found["review"]) == ("new", world.metrics["test"]["review"])
    met = answer("evaluate", world.run, "--data", world.train)["met"]
    assert met["train"] + met["val"] == COUNTS["train"]


def test_per_group(world, cli, answer, tmp_path):
    lines = [f"{row['path']},{row['label']},G{number // 3}" for number, row in enumerate(rows_of(world.test))]
    table = tmp_path / "groups.csv"
    table.write_text("\n".join(["path,label,group", *lines]))
    flags = ["--per-group", "--pictures", world.test.parent]
    status, printed, _ = cli("predict", world.run, table, *flags, "--format", "csv")
    predicted = list(csv.DictReader(printed.splitlines()))
    assert (status, [(row["group"], row["count"]) for row in predicted]) == (0, [(f"G{n}", "3") for n in range(8)])
    assert not any(row.get("needs_review") for row in predicted)

    found = answer("evaluate", world.run, "--data", table, *flags, "--predictions", tmp_path / "answers.csv")
    assert (found["count"], found["frames"], found["review"]) == (8, 24, None)
    scored = {row["group"]: row for row in rows_of(tmp_path / "answers.csv")}
    for row in predicted:
        other = scored[row["group"].lower()]
        assert other["path"] == row["path"]
        if "value" in row:
            assert float(other["predicted"]) == pytest.approx(float(row["value"]), abs=1e-3, rel=0)
        else:
            assert set(other["predicted"].split(";")) == set(row.get("labels", row["label"]).split(";"))


def test_predict(world, cli):
    rows = rows_of(world.run / "test_predictions.csv")
    printed = cli("predict", world.run, *(row["path"] for row in rows), "--format", "jsonl")[1]
    for found, row in zip(map(json.loads, printed.splitlines()), rows, strict=True):
        if "value" in found:
            assert found["value"] == pytest.approx(float(row["predicted"]), abs=1e-3, rel=0)
        else:
            assert ";".join(sorted(found.get("labels", [found["label"]]))) == row["predicted"]


@pytest.mark.parametrize("crops", [2, 12])
def test_crops_are_honoured_or_refused(world, cli, crops):
    picture = world.test.with_name("test-0.png")
    refused = {"normal-only": (2, 12), "regression": (12,)}.get(world.task.name, ())
    for words in (("predict", world.run, picture), ("evaluate", world.run, "--data", world.test, "--no-find-groups")):
        if crops in refused:
            assert refusal(cli, *words, "--crops", crops).endswith("leave it out.")
        else:
            assert cli(*words, "--crops", crops)[0] == 0
    if crops in refused:
        with pytest.raises(sightsmith.SightsmithError, match=f"--crops {crops} makes no sense"):
            world.model.predict(picture, crops=crops)


def test_calibrate_on_pictures_and_evaluate_on_the_same(world, copy, cli, answer, tmp_path):
    assert refusal(cli, "calibrate", copy, "--data", world.train).endswith("give new ones.")
    assert answer("calibrate", copy, "--data", world.both)["count"] == COUNTS["test"]
    found = answer("evaluate", copy, "--data", world.test, "--report", tmp_path / "page.html")
    assert_same_score(world.task, found, read(copy / "metrics.json")["held_out"])
    assert (found["role"], found["met"]["calibration"], found["met"]["train"]) == ("met", COUNTS["test"], 0)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "24 of these pictures set the model" in page and "is independent" not in page


def test_calibrate_keeps_trains_limits_though_the_tables_are_sorted(world, copy, answer):
    for file in (copy / "held_out.csv", copy / "test_predictions.csv"):
        header, *lines = file.read_text("utf-8").splitlines()
        file.write_text("\n".join([header, *sorted(lines, reverse=True)]))
    answer("calibrate", copy)
    metrics, calibration = read(copy / "metrics.json"), read(copy / "model.json")["calibration"]
    assert metrics["review"] == world.metrics["review"] and metrics["test"]["review"] == world.metrics["test"]["review"]
    assert calibration == read(world.run / "model.json")["calibration"]
    assert sightsmith.load(copy).held_out == world.model.held_out


def test_export_and_compare(world, answer, tmp_path):
    assert answer("export", world.run, "--out", tmp_path / "m.onnx", "--data", world.test)["fp32"]["agreement"] == 1
    found, key = (
        answer("compare", world.run, tmp_path / "m.onnx", "--data", world.test),
        world.task.scoring.compared.key,
    )
    expected = world.metrics["test"]["exact_match" if world.task.reading.multi_label else key]
    assert [run[key] for run in found["runs"]] == pytest.approx([expected] * 2, abs=1e-3)


def test_a_run_that_starts_from_it_keeps_its_targets_and_its_split(world, cli, tmp_path):
    status, _, said = cli(
        "train", world.both, "--out", tmp_path, "--weights", world.run, *world.flags, "--tune", "head"
    )
    assert status == 0, said
    old, new = world.model.calibration, sightsmith.load(tmp_path).calibration
    assert (new.max_error, new.catch) == (old.max_error, old.catch) and ("Keeping --" in said) == bool(old.catch)
    assert read(tmp_path / "split.json")["val"] == read(world.run / "split.json")["val"]


def test_embed_and_similar(world, answer, tmp_path):
    picture = world.test.with_name("test-1.png")
    assert answer("similar", picture, "--among", world.test, "--model", world.run)[0]["path"].endswith(".png")
    sightsmith.embed(world.test, out=tmp_path / "features.npz", model=str(world.run))
    with np.load(tmp_path / "features.npz") as stored:
        assert len(stored["paths"]) == COUNTS["test"]
        if not world.model.config.feature_is_novelty:  # whose own feature is only its score
            np.testing.assert_allclose(stored["features"], world.model.embed(list(stored["paths"])), atol=1e-2)


def test_pack(world, cli, answer, tmp_path):
    if world.task.reading.multi_label:
        assert refusal(cli, "pack", world.both, "--out", tmp_path / "shards").endswith("to train as it is.")
        return
    assert cli("pack", world.both, "--out", tmp_path / "shards")[0] == 0
    found = answer("evaluate", world.run, "--data", tmp_path / "shards")
    assert_same_score(world.task, found, world.metrics["test"])


def test_review(world, cli, tmp_path):
    saved_as(part(5000), tmp_path / "new/new.png")
    words = "review", world.train, "--unlabelled", tmp_path / "new", "--out", tmp_path / "labels.csv", "--list", 1
    if world.task.reading.multi_label:
        assert "several labels" in refusal(cli, *words, *world.network)
    else:
        assert cli(*words, *world.network)[1].splitlines() == [str(tmp_path / "new/new.png")]
