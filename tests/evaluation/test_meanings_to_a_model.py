"""Labels are read against the model's classes, and what is ambiguous is refused."""

import shutil

import numpy as np
import pytest
from helpers import files_of, part, read, saved_as, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.tasks import task_named


def parts(folder, seeds, marks=""):
    for seed in seeds:
        saved_as(part(seed, marks), folder / f"{seed}.png")
    return folder


def stained(seed, colour):
    picture = part(seed)
    picture.paste(colour, (16, 16, 48, 48))
    return picture


@pytest.fixture(scope="module")
def options(timm_model):
    return timm_model | {"size": 64, "normal": "good", "find_groups": False}


@pytest.fixture(scope="module")
def inspector(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("inspector")
    sightsmith.train(parts(folder / "train/good", range(40)).parent, folder / "run", **options)
    return folder / "run"


@pytest.mark.parametrize(
    "folders", [["broken"], ["all/broken"], ["all/ok", "all/ng"], ["all/good", "all/good_2024"]], ids=" ".join
)
def test_pictures_that_may_be_good_or_not_are_refused(inspector, tmp_path, options, folders):
    for number, name in enumerate(folders, 1):
        parts(tmp_path / name, range(100 * number, 100 * number + 3), "r")
    data, before = tmp_path / folders[0].split("/")[0], files_of(inspector)
    good = parts(tmp_path / "train/good", range(3)).parent
    for command in (
        lambda: sightsmith.calibrate(inspector, data=data),
        lambda: sightsmith.evaluate(inspector, data),
        lambda: sightsmith.compare([inspector, inspector], data),
        lambda: sightsmith.train(good, val=data, **options),
    ):
        with pytest.raises(SightsmithError, match=r"unclear whether .* good or anomalous\.$"):
            command()
    assert files_of(inspector) == before


@pytest.mark.parametrize(
    ("folders", "supports"),
    [
        (["good"], [3, 0]),
        (["anomalous"], [0, 3]),
        (["all/GOOD"], [3, 0]),
        (["all/Good", "all/not_good", "all/dent"], [3, 6]),
    ],
)
def test_folders_that_say_which_they_are(inspector, tmp_path, folders, supports):
    for number, name in enumerate(folders, 1):
        parts(tmp_path / name, range(100 * number, 100 * number + 3))
    found = sightsmith.evaluate(inspector, tmp_path / folders[0].split("/")[0])
    assert [row["support"] for row in found["per_class"].values()] == supports


def test_defects_alone_cannot_set_the_limit(inspector, tmp_path):
    with pytest.raises(SightsmithError, match="set by pictures of 'good'"):
        sightsmith.calibrate(inspector, data=parts(tmp_path / "anomalous", range(100, 103), "r"))


def test_a_classifier_knows_its_classes_in_any_letter_case(run, tmp_path):
    data = write_pictures(tmp_path / "data", 3, seed=5)
    expected = sightsmith.evaluate(run, data)["confusion"]
    (data / "red").rename(data / "Red")
    assert sightsmith.evaluate(run, data)["confusion"] == expected


def test_one_class_alone_cannot_calibrate_a_classifier(run, tmp_path):
    data = write_pictures(tmp_path / "data", {"red": 3}, seed=5)
    with pytest.raises(SightsmithError, match="has the label 'red', and limits set by those alone"):
        sightsmith.calibrate(shutil.copytree(run, tmp_path / "run"), data=data)


def test_defects_among_the_good_parts_are_named_and_not_learnt(inspector, options, tmp_path, capsys):
    good = parts(tmp_path / "train/good", range(40))
    stains = ["red", "lime", "blue"]
    planted = {str(saved_as(stained(500 + n, colour), good / f"{colour}.png")) for n, colour in enumerate(stains)}
    model = sightsmith.train(good.parent, tmp_path / "run", **options)
    said, page = capsys.readouterr().err, (tmp_path / "run/report.html").read_text("utf-8")
    assert set(read(tmp_path / "run/metrics.json")["held_out"]["outliers"]) == planted
    assert (
        all(path in said for path in planted)
        and page.split('id="outliers"')[1].split("</section>")[0].count("<img") == 3
    )
    assert {answer.label for answer in model.predict([stained(600, colour) for colour in stains])} == {"anomalous"}
    clean = sightsmith.load(inspector).calibration.novelty_limit
    assert model.calibration.novelty_limit == pytest.approx(clean, rel=0.2)

    new = parts(tmp_path / "new/good", range(700, 720))
    saved_as(stained(720, "red"), new / "720.png")
    sightsmith.calibrate(model, data=new, refuse="5%")
    assert read(tmp_path / "run/metrics.json")["held_out"]["outliers"][0] == str(new / "720.png")  # the strangest
    assert model.predict(stained(601, "red"))[0].label == "anomalous"


@pytest.mark.parametrize("count", [20, 120, 1000])
@pytest.mark.parametrize("kind", ["lognormal", "gamma", "two kinds"])
def test_clean_pictures_are_hardly_ever_taken_for_defects(kind, count):
    random, task = np.random.default_rng(0), task_named("normal-only")
    draw = {
        "lognormal": lambda: random.lognormal(-2, 0.3, count),
        "gamma": lambda: random.gamma(4, 0.05, count),
        "two kinds": lambda: random.lognormal(-2, 0.1, count) * np.where(np.arange(count) < 0.3 * count, 4, 1),
    }[kind]
    assert np.mean([task.calibrating.find_outliers(draw()).mean() for _ in range(40)]) < 0.005
