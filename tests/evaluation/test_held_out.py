"""The table of held-out predictions, what is built on it, and the leaks that would spoil it."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import SINGLE_LABEL, TINY, prediction_table, read, write_pictures
from PIL import Image
from recorded_runs import PICTURES, STOPPED
from scipy.stats import binom

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.grouping.components import pairs_with_equal_keys
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.evaluation.calibration import fit_temperature
from sightsmith.evaluation.error_target import fit_error_threshold
from sightsmith.features.backbone_candidates import DINOV2
from sightsmith.features.blend import Blend
from sightsmith.features.near_copies import find_near_copies
from sightsmith.model.engines.runtimes import open_session
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.support.errors import WeightsUnavailable
from sightsmith.support.intervals import paired_interval
from sightsmith.tasks.multi_label import best_threshold
from sightsmith.training.loop.loader import Loader

COLUMNS = ["path", "label", "predicted", "probability", "novelty", "group"]
QUICK = {"model": TINY, "epochs": 2, "batch_size": 8}


def overlapping(folder, each, seed=0, copies=1):
    """Smooth patterns in two classes whose colours overlap, so that some answers are wrong."""
    random = np.random.default_rng(seed)
    for name, red in {"warm": 150, "cool": 105}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pixels = random.normal((random.normal(red, 14), 128, 128), 25, (4, 4, 3)).clip(0, 255).astype(np.uint8)
            picture = Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC)
            for copy in range(copies):
                picture.save(folder / name / f"{seed}-{number}-{copy}.jpg", quality=98 - copy)
    return folder


@pytest.fixture(scope="module")
def world(tmp_path_factory, timm_model):
    folder = tmp_path_factory.mktemp("world")
    sightsmith.train(overlapping(folder / "data", 250), folder / "run", **timm_model, max_error="8%")
    overlapping(folder / "new", 250, seed=1)
    return folder


@pytest.fixture
def targeted(world, tmp_path):
    return shutil.copytree(world / "run", tmp_path / "run")


def test_a_frozen_head_holds_every_picture_out(world, cli, tmp_path):
    table, metrics = pd.DataFrame(sightsmith.load(world / "run").held_out), read(world / "run/metrics.json")
    pd.testing.assert_frame_equal(table, pd.read_csv(world / "run/held_out.csv"))
    assert list(table) == COLUMNS and set(table.path) == {str(file) for file in world.glob("data/*/*")}
    top1 = (table.label == table.predicted).mean()
    assert (metrics["count"], metrics["held_out"]["count"], metrics["held_out"]["top1"]) == (100, 500, top1)
    fresh = sightsmith.evaluate(world / "run", world / "new", predictions=tmp_path / "p.csv")["top1"]
    assert 0.7 < top1 < 0.95 and abs(top1 - fresh) < 0.06
    other = pd.read_csv(tmp_path / "p.csv")
    expected = sightsmith.load(world / "run").predict(list(other.path))
    assert list(other) == COLUMNS and list(other.predicted) == [p.label for p in expected]
    assert list(other.probability) == pytest.approx([p.probability for p in expected], abs=1e-4)
    assert "95% interval" in cli("evaluate", world / "run", "--data", world / "new/")[1]
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(SightsmithError, match="something else or has been edited"):
        sightsmith.evaluate(world / "run", world / "new", predictions=tmp_path / "labels.csv")


def test_names_stay_text_and_come_back_unchanged(tmp_path):
    names = ["=1+1", "'=x", "-1", "it's", 'a,"b"\nc', " @a"]
    rows = [prediction_table([True], [0.5]).rows()[0] | {"path": name, "label": name, "group": name} for name in names]
    (tmp_path / "t.csv").write_bytes(PredictionTable.from_rows(LabelEncoder("ab"), rows).to_csv())
    assert PredictionTable.from_csv(LabelEncoder("ab"), (tmp_path / "t.csv").read_bytes(), "").rows() == rows
    with (tmp_path / "t.csv").open(newline="") as stream:
        assert not any(cell.lstrip().startswith(tuple("=-+@")) for row in csv.reader(stream) for cell in row)


@pytest.mark.parametrize(("overconfidence", "copies"), [(1, 1), (3, 1), (1, 6)])
def test_the_promise_holds_over_many_draws(overconfidence, copies):
    random, broken, coverages = np.random.default_rng(0), 0, []
    population = np.sort(1 - 0.5 * random.beta(0.6, 2, 100_000))[::-1]  # each picture's chance of a right answer
    claimed, risk = 1 - (1 - population) / overconfidence, np.cumsum(1 - population) / np.arange(1, 100_001)
    for _ in range(400):
        drawn = random.integers(100_000, size=600)
        columns = random.random(600) < population[drawn], claimed[drawn], np.arange(600)
        threshold = fit_error_threshold(
            prediction_table(*(column.repeat(copies) for column in columns)), 0.05
        ).confidence
        accepted = 0 if threshold is None else (claimed >= threshold).sum()
        broken += accepted and risk[accepted - 1] > 0.05
        coverages.append(accepted / 100_000)
    assert broken <= binom.ppf(0.99, 400, 0.05)
    assert overconfidence > 1 or np.mean(coverages) > 0.55 * (risk <= 0.05).mean()


def test_too_few_pictures_are_told_how_many_more():
    def target(count, right=True):
        return fit_error_threshold(prediction_table([right] * count, [0.99] * count), 0.05)

    assert (target(58).confidence, target(59).confidence) == (None, 0.99)  # 0.95^59 is the first power below 0.05
    assert 39 <= target(20).more_pictures <= 55 and target(500, right=False).more_pictures is None


def test_needs_review_is_the_same_everywhere(world, targeted, cli, tmp_path, page):
    Image.new("RGB", (32, 32), "green").save(stranger := tmp_path / "stranger.png")
    files, model = [*sorted(world.glob("new/*/*")), stranger], sightsmith.load(targeted)
    answers, review = model.predict(files), read(targeted / "metrics.json")["review"]
    assert [p.needs_review for p in answers] == [p.unknown or p.probability < review["threshold"] for p in answers]
    accepted = [p for p in answers if not p.needs_review]
    wrong = np.mean([p.label != Path(p.path).parent.name for p in accepted])
    assert answers[-1].needs_review and wrong <= 0.08 and abs(len(accepted) / 500 - review["coverage"]) < 0.1

    scored = sightsmith.evaluate(model, world / "new", report=tmp_path / "page.html")["review"]
    assert (scored["accepted"], scored["error"]) == (len(accepted), pytest.approx(wrong))
    page.goto((tmp_path / "page.html").as_uri())
    assert f"{len(accepted) / 500:.1%} of these pictures are accepted, and {wrong:.1%}" in page.inner_text("#review")
    cli("predict", targeted, world / "new", stranger, "--sort-into", tmp_path / "sorted")
    assert len(list(tmp_path.glob("sorted/_review/*"))) == 501 - len(accepted)

    sightsmith.export(targeted, tmp_path / "m.onnx")
    pictures = np.stack([Image.open(file) for file in files])
    [bare] = open_session((tmp_path / "m.onnx").read_bytes()).run(["needs_review"], {"pictures": pictures})
    for found in (bare, [p.needs_review for p in sightsmith.load(tmp_path / "m.onnx").predict(files)]):
        assert np.mean(np.array(found) == [p.needs_review for p in answers]) > 0.99
    with TestClient(make_app(model, Limits())) as client:
        for answer in (accepted[0], answers[-1]):
            served = client.post("/predict", files={"file": Path(answer.path).read_bytes()}).json()
            assert served["needs_review"] is answer.needs_review


def test_calibrate_changes_the_target_and_the_report_follows(targeted, world, cli, page):
    before, photo = read(targeted / "metrics.json")["review"], world / "new/warm/1-0-0.jpg"
    looser = json.loads(cli("calibrate", targeted, "--max-error", "15%", "--refuse", "1%", "--json")[1])
    assert looser["threshold"] < before["threshold"] and looser["coverage"] > before["coverage"]
    assert (looser["max_error"], sightsmith.load(targeted).review_limit) == (0.15, looser["threshold"])
    page.goto((targeted / "report.html").as_uri())
    assert f"automates {looser['coverage']:.1%}" in page.inner_text("#review") and page.locator("#classes").count()
    assert "cannot be promised" in cli("calibrate", targeted, "--max-error", "0.001")[1]
    assert sightsmith.load(targeted).predict(photo)[0].needs_review is True
    assert sightsmith.calibrate(targeted, max_error="none")["max_error"] is None
    assert json.loads(cli("predict", targeted, photo, "--format", "jsonl")[1])["needs_review"] is None
    for bad in ("5", "0", "five"):
        assert cli("calibrate", targeted, "--max-error", bad)[0] == 2


def test_calibrating_on_new_pictures_leaves_out_those_that_trained(targeted, world, tmp_path):
    with pytest.raises(SightsmithError, match="has trained the model"):
        sightsmith.calibrate(targeted, data=world / "data")
    mixed = overlapping(shutil.copytree(world / "data", tmp_path / "mixed"), 100, seed=2)
    assert (
        sightsmith.calibrate(targeted, data=mixed)["count"]
        == read(targeted / "metrics.json")["held_out"]["count"]
        == 200
    )
    assert {Path(row["path"]).name[0] for row in sightsmith.load(targeted).held_out} == {"2"}


def test_a_stopped_run_can_be_calibrated(tmp_path, capsys):
    run = shutil.copytree(STOPPED / "coatnet", tmp_path / "run")
    with pytest.raises(SightsmithError, match="--data"):
        sightsmith.calibrate(run, max_error=0.1)
    assert sightsmith.calibrate(run, data=PICTURES)["count"] == len(read(run / "split.json")["val"])
    assert sightsmith.load(run).predict(PICTURES / "red/red00.png")[0].unknown is not None
    assert "too few to calibrate" in capsys.readouterr().err


def test_few_pictures_move_the_temperature_little():
    random = np.random.default_rng(0)
    for count, least, most in [(20, 0.25, 1), (5000, 0, 0.15)]:
        labels = random.integers(3, size=count)
        assert least < fit_temperature(SINGLE_LABEL, 0.3 * np.eye(3)[labels], labels) < most


def test_copies_neither_narrow_the_interval_nor_make_pictures_unknown(world, timm_model, tmp_path):
    widths = []
    for copies in (1, 6):
        run = tmp_path / f"run{copies}"
        model = sightsmith.train(overlapping(tmp_path / str(copies), 60, copies=copies), run, **timm_model)
        held, fresh = read(run / "metrics.json")["held_out"], sightsmith.evaluate(model, world / "new")
        assert held["groups"] == 120 and fresh["refused"] < 0.12 and held["top1"] < fresh["top1"] + 0.1
        widths.append(np.ptp(held["top1_interval"]))
    assert widths[1] == pytest.approx(widths[0], rel=0.25)
    assert sightsmith.evaluate(model, overlapping(tmp_path / "again", 10, seed=3, copies=3))["groups"] == 20


def test_later_generations_keep_the_sides_of_earlier_ones(tmp_path):
    data, sides = tmp_path / "data", {"train": set(), "val": set()}
    for generation in range(3):
        overlapping(data, 25, seed=generation)
        if generation == 1:  # some of the first run's pictures are away for a generation
            (data / "warm").rename(tmp_path / "warm")
            overlapping(data, 25, seed=generation)
        if generation == 2:
            shutil.copytree(tmp_path / "warm", data / "warm", dirs_exist_ok=True)
        start = {"weights": tmp_path / f"run{generation - 1}"} if generation else {"model": TINY}
        sightsmith.train(data, tmp_path / f"run{generation}", **start, epochs=1, seed=generation)
        for side, names in sides.items():
            names.update(read(tmp_path / f"run{generation}/split.json")[side])
        assert not sides["train"] & sides["val"]
    assert len(sides["val"]) >= 28


def test_a_validation_folder_that_the_starting_weights_have_learnt(run, colours, tmp_path, capsys):
    sightsmith.train(write_pictures(tmp_path / "data", 5, seed=5), tmp_path / "run", val=colours, weights=run, epochs=1)
    assert "have learnt 48 val pictures" in capsys.readouterr().err
    assert "48 of these pictures" in (tmp_path / "run/report.html").read_text("utf-8")


def test_resaved_training_pictures_are_not_independent(world, tmp_path, page):
    for file in sorted(world.glob("data/*/*"))[::10]:
        (tmp_path / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).resize((48, 48)).save(tmp_path / "data" / file.parent.name / f"{file.stem}.png")
    met = sightsmith.evaluate(world / "run", tmp_path / "data", report=tmp_path / "page.html")["met"]
    assert met["copies"] == met["train"] + met["val"] == 50 and met["val_learnt"] == met["val"] > 0
    page.goto((tmp_path / "page.html").as_uri())
    assert "went on to learn" in page.inner_text("#verdict .note") and not page.locator(".note.good").count()


def test_near_copies_stand_out_from_their_neighbours(monkeypatch):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 64)).astype(np.float32)
    rows[-20:] = rows[:20] + 0.2 * random.normal(size=(20, 64))
    planted = [(index, 2980 + index) for index in range(20)]
    assert find_near_copies(rows) == planted
    monkeypatch.setattr("sightsmith.features.near_copies._LEAF_SIZE", 500)
    assert len(found := set(find_near_copies(rows))) >= 18 and found <= set(planted)


def twin_pair(name):
    """Pair red00.png with red01.png, red02.png with red03.png, and so on."""
    return name[:-6], int(name[-6:-4]) // 2


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """Pictures that come in pairs, which only their features show."""

    def find_twins(examples, _):
        return pairs_with_equal_keys(twin_pair(example.name) for example in examples)

    monkeypatch.setattr("sightsmith.training.fitters.linear_head.near_copies_among", find_twins)
    return write_pictures(tmp_path / "data", {"red": 20, "blue": 20})


def test_near_copies_that_only_the_features_show_do_not_flatter_a_head(twins, timm_model, tmp_path, monkeypatch):
    fitted_on = []
    fit_ensemble = Blend.fit_ensemble

    def record_fit(blend, table):
        fitted_on.append({example.name for example in table.examples})
        return fit_ensemble(blend, table)

    monkeypatch.setattr(Blend, "fit_ensemble", record_fit)
    run = sightsmith.train(twins, tmp_path / "run", **timm_model, tune="head").folder
    metrics = read(run / "metrics.json")
    assert (metrics["held_out"]["count"], metrics["held_out"]["groups"], metrics["leaks"]) == (40, 20, {})
    assert len(fitted_on) == 6 and len(fitted_on[-1]) == 40
    for names in fitted_on:
        assert set(Counter(map(twin_pair, names)).values()) == {2}


@pytest.mark.parametrize("is_stopped", [False, True])
def test_fine_tuning_learns_no_near_copy_of_a_validation_picture(twins, timm_model, tmp_path, monkeypatch, is_stopped):
    trained_on = set()
    training_targets = Loader.training_targets

    def record_batch(loader, examples):
        trained_on.update(example.name for example in examples)
        return training_targets(loader, examples)

    def stop_in_second_epoch(row):
        if row["epoch"] == 2:
            raise InterruptedError

    monkeypatch.setattr(Loader, "training_targets", record_batch)
    monkeypatch.setattr("sightsmith.training.candidate.Validation.beats", lambda *_: True)
    run = tmp_path / "run"
    if is_stopped:
        with pytest.raises(InterruptedError):
            sightsmith.train(twins, run, **timm_model, epochs=2, batch_size=2, callbacks=[stop_in_second_epoch])
        trained_on.clear()
    sightsmith.train(twins, run, **timm_model, epochs=2, batch_size=2, resume=is_stopped)

    split = read(run / "split.json")
    validation_pairs = set(map(twin_pair, split["val"]))
    unrelated = {name for name in split["train"] if twin_pair(name) not in validation_pairs}
    assert trained_on == unrelated != set(split["train"])
    metrics = read(run / "metrics.json")
    assert (metrics["weights"], metrics["held_out"]["leaked"]) == ("live", 0)
    assert sum(metrics["training_counts"].values()) == len(unrelated)


@pytest.mark.slow
def test_audit_and_train_find_cropped_copies(shared_data, tmp_path, capsys):
    network = {"model": DINOV2, "size": 112}
    try:
        locate_weights("auto", find_spec(DINOV2))
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")
    for kind in ("daisy", "roses"):
        for number, file in enumerate(sorted((shared_data / "flowers/train" / kind).iterdir())[:40]):
            (folder := tmp_path / "data" / ("train" if number < 35 else "val") / kind).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(file, folder)
    picture = Image.open(original := min(tmp_path.glob("data/train/daisy/*")))
    picture.crop((0.08 * picture.width, 0, *picture.size)).save(crop := tmp_path / "data/val/daisy/crop.png")
    audited = sightsmith.audit(tmp_path / "data", **network)
    assert (
        audited["across_splits"] == [[str(original), str(crop)]]
        and audited["across_splits"][0] in audited["near_duplicates"]
    )
    for search, words in {True: "a leak that", False: "near-copies of training pictures, which"}.items():
        sightsmith.train(tmp_path / "data", tmp_path / str(search), **network, find_groups=search)
        assert f"{words} flatters the score: {crop}" in capsys.readouterr().err
        assert read(tmp_path / str(search) / "metrics.json")["leaks"] == {"val": 1}


def test_compare(world, targeted, cli, tmp_path):
    sightsmith.train(world / "data", weak := tmp_path / "weak", **QUICK | {"epochs": 1}, lr=1e-7, seed=1)
    result = json.loads(cli("compare", targeted, weak, "--data", world / "new", "--json")[1])
    scores = [sightsmith.evaluate(run, world / "new")["top1"] for run in (targeted, weak)]
    [pair] = result["differences"]
    assert result["count"] == 500 and [run["top1"] for run in result["runs"]] == scores
    assert (pair["run"], pair["than"], pair["resolved"]) == (str(weak), str(targeted), True)
    assert pair["interval"][0] < pair["difference"] == pytest.approx(scores[1] - scores[0])
    assert sum(entry["change"] for entry in pair["gained"] + pair["lost"]) == round(500 * pair["difference"])
    assert result["settings"]["seed"] == [None, 1] and result["runs"][0]["bytes"] > result["runs"][1]["bytes"]
    assert not sightsmith.compare([targeted, world / "run"])["differences"][0]["resolved"]
    assert "On 100 pictures" in (printed := cli("compare", targeted, weak)[1]) and "worse" in printed
    assert "has trained one of these runs" in cli("compare", targeted, weak, "--data", world / "data")[2]
    assert "ensemble" in cli("evaluate", targeted, weak, "--data", world / "new")[1]


def test_the_paired_interval_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        outcome = random.choice(3, 80, p=[0.88, 0.09, 0.03])  # both right; only the first; only the second
        low, high = paired_interval(outcome < 2, outcome != 1, 80)
        covered += low <= 0.06 <= high
    assert 940 <= covered <= 990


def test_a_class_that_is_not_learnt_gets_no_tiny_threshold():
    random = np.random.default_rng(0)
    assert best_threshold(random.uniform(0.01, 0.03, 300), np.arange(300) < 6) >= 0.2
