import csv
import io
import json
import shutil

import numpy as np
import pytest
from helpers import TINY, finish, read, start, weights_of, write_pictures
from PIL import Image
from safetensors.torch import save_file
from sklearn import metrics as oracle

import sightsmith
from sightsmith import SightsmithError
from sightsmith.tasks.metrics.single_label import SingleLabelMetrics


def edited(run, folder, **changes):
    shutil.copytree(run, folder)
    (folder / "model.json").write_text(json.dumps(read(run / "model.json") | changes))
    return folder


def test_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    probabilities, labels = random.dirichlet([0.3] * 8, 300), random.integers(7, size=300)
    halves = SingleLabelMetrics("abcdefgh"), SingleLabelMetrics("abcdefgh")
    halves[0].add(probabilities[:100], labels[:100])
    halves[1].add(probabilities[100:], labels[100:])
    ours, predicted, every = (halves[0] + halves[1]).to_json(), probabilities.argmax(1), range(8)
    assert ours["top1"] == oracle.accuracy_score(labels, predicted)
    assert ours["top5"] == oracle.top_k_accuracy_score(labels, probabilities, k=5, labels=every)
    assert ours["confusion"] == oracle.confusion_matrix(labels, predicted, labels=every).tolist()
    expected = oracle.precision_recall_fscore_support(labels, predicted, labels=every, zero_division=0)
    assert np.allclose([list(row.values()) for row in ours["per_class"].values()], np.transpose(expected))


def test_calibration_error():
    metrics = SingleLabelMetrics("ab")
    metrics.add(np.array([[0.9, 0.1]] * 2 + [[0.45, 0.55]] * 2), np.array([0, 1, 1, 1]))
    assert metrics.to_json()["ece"] == pytest.approx((0.4 + 0.45) / 2)


def test_paths_images_and_arrays_give_the_same(run, colours):
    classifier, file = sightsmith.load(run), colours / "green/green03.png"
    sources = [file, str(file), Image.open(file), np.asarray(Image.open(file))]
    assert [(p.label, round(p.probability, 5)) for p in classifier.predict(sources)] == [
        ("green", round(classifier.predict(sources[3])[0].probability, 5))
    ] * 4
    assert classifier.embed(sources).shape == (4, 16) and classifier.embed([]).shape == (0, 16)
    with pytest.raises(SightsmithError, match=r"missing\.png"):
        classifier.embed(["missing.png"])


def test_two_files_are_the_model_offline_in_a_new_process(run, colours, tmp_path):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(run / name, tmp_path)
    printed, _ = finish(
        start("-m", "sightsmith", "predict", tmp_path, colours, "--format", "jsonl", HF_HUB_OFFLINE="1")
    )
    assert list(map(json.loads, printed.splitlines())) == [p.to_json() for p in sightsmith.predict(run, colours)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "upgrade sightsmith"),
        ({"classes": ["a", "b"]}, "shapes differ"),
        ({"classes": ["a", "a", "b"]}, "no class may repeat"),
        ({"network": 3}, "damaged at 'network'"),
        ({"taps": ["s9"]}, "stages that the network lacks"),
    ],
)
def test_a_damaged_model_is_refused(run, tmp_path, changes, message):
    with pytest.raises(SightsmithError, match=message):
        sightsmith.load(edited(run, tmp_path / "copy", **changes))


def test_a_bad_input_gets_an_error_row_in_its_place(cli, run, colours, tmp_path):
    (tmp_path / "bad.jpg").write_text("words")
    inputs = [colours / "red/red00.png", tmp_path / "bad.jpg", tmp_path / "gone.jpg", colours / "blue/blue00.png"]
    status, printed, _ = cli("predict", run, *inputs, "--format", "jsonl", "--top", 2)
    rows = list(map(json.loads, printed.splitlines()))
    assert status == 1 and [row["path"] for row in rows] == list(map(str, inputs))
    assert [row.get("label") for row in rows] == ["red", None, None, "blue"]
    assert set(rows[1]) == {"path", "error"} and len(rows[0]["top"]) == 2
    assert set(rows[0]) == {"path", "label", "probability", "top", "unknown", "novelty", "needs_review"}


def test_names_stay_text(cli, run, colours, tmp_path):
    model = edited(run, tmp_path / "copy", classes=["[bold]\x1b[2J", "a,b", "=1+1"])
    _, printed, _ = cli("predict", model, colours / "red/red00.png", "--format", "csv")
    [row] = csv.DictReader(io.StringIO(printed))
    assert row["label"] == "'=1+1" and "a,b" in (row["label_2"], row["label_3"])
    _, printed, _ = cli("predict", model, colours / "blue/blue00.png")
    assert "[bold]\\x1b[2J" in printed


def test_two_crops_average_the_mirror_image(run, colours):
    classifier, pixels = sightsmith.load(run), np.asarray(Image.open(colours / "red/red00.png"))
    plain, mirrored = (p.probability for p in classifier.predict([pixels, pixels[:, ::-1]]))
    assert plain != mirrored
    assert classifier.predict(pixels, crops=2)[0].probability == pytest.approx((plain + mirrored) / 2)


@pytest.mark.parametrize("crops", [12, 144])
def test_many_crops_run_in_small_batches(run, tmp_path, crops):
    classifier, sizes = sightsmith.load(run, device="cpu", engine="eager"), []
    classifier.network.trunk.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    assert sightsmith.evaluate(classifier, write_pictures(tmp_path, 4), crops=crops)["top1"] == 1
    assert sum(sizes) == 12 * crops and max(sizes) <= 128


def test_an_ensemble_matches_classes_by_name(cli, run, colours, tmp_path):
    other = tmp_path / "other"
    sightsmith.train(colours, other, model=TINY, size=24, epochs=1, seed=1)
    reordered = edited(other, tmp_path / "reordered", classes=["red", "green", "blue"])
    flipped = {k: v.flip(0) if k.startswith("head.linear") else v for k, v in weights_of(other).items()}
    save_file(flipped, reordered / "model.safetensors")

    file = colours / "red/red00.png"
    alone = [{g.label: g.probability for g in sightsmith.load(r).predict(file)[0].top} for r in (run, other)]
    together = json.loads(cli("predict", run, reordered, file, "--format", "jsonl")[1])
    for guess in together["top"]:
        assert guess["probability"] == pytest.approx((alone[0][guess["label"]] + alone[1][guess["label"]]) / 2)
    assert json.loads(cli("evaluate", run, reordered, "--data", colours, "--json")[1])["count"] == 60
    with pytest.raises(SightsmithError, match="do not share the classes pink, red"):
        sightsmith.load([run, edited(run, tmp_path / "pink", classes=["blue", "green", "pink"])])


def test_exclusion_lists_as_people_write_them(run, data, tmp_path, capsys):
    shutil.copy(data / "red/red00.png", data / "red/ILSVRC2012_val_00000036.JPEG")
    lines = [
        "# doubtful",
        "red00.png",
        "",
        "RED\\Red01.PNG ",
        "blue05",
        "./green/green00.png",
        str(data / "red/red02.png"),
        "36",
    ]
    (tmp_path / "list.txt").write_text("\ufeff" + "\r\n".join([*lines, "absent.png"]), "utf-8", newline="")
    metrics = sightsmith.evaluate(run, data, exclude=tmp_path / "list.txt")
    assert (metrics["count"], metrics["excluded"]) == (55, 6) and "absent.png" in capsys.readouterr().err

    shutil.copy(data / "red/red00.png", data / "blue/red00.png")
    for text, message in (("red00.png", "fits both"), ("nothing", "match no picture")):
        (tmp_path / "list.txt").write_text(text)
        with pytest.raises(SightsmithError, match=message):
            sightsmith.evaluate(run, data, exclude=tmp_path / "list.txt")
