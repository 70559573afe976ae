"""Next month's model: a run on several sources, which starts from last month's."""

import shutil
from pathlib import Path

import pytest
from helpers import TINY, Killed, die, read, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.examples import Example
from sightsmith.datasets.splitting import choose_validation_examples


@pytest.fixture(scope="module")
def months(timm_model, tmp_path_factory):
    """A flat folder of good parts with its good-only run, and a labelled run that adds the first defects."""
    folder = tmp_path_factory.mktemp("months")
    shutil.move(write_pictures(folder, {"blue": 20}) / "blue", folder / "parts")
    write_pictures(folder / "feb", {"blue": 5, "red": 10}, seed=1)
    write_pictures(folder / "mar", {"green": 10}, seed=2)
    sightsmith.train(folder / "parts", folder / "first", normal="blue", **timm_model)
    sightsmith.train([folder / "parts", folder / "feb"], folder / "second", weights=folder / "first", tune="head")
    return folder


def files_on(side, run):
    split = read(run / "split.json")
    return {Path(split["folders"][side], name) for name in split[side]}


def test_classes_are_added_and_old_pictures_keep_their_side(months, cli, tmp_path):
    sources = [months / name for name in ("parts", "feb", "mar")]
    flags = "--weights", months / "second", "--epochs", 1, "--seed", 5
    status, _, said = cli("train", *sources, "--out", tmp_path, *flags)
    assert status == 0 and "Adding green to the classes" in said
    assert sightsmith.load(tmp_path).classes == ["blue", "green", "red"]
    for side in ("train", "val"):
        assert files_on(side, months / "first") < files_on(side, months / "second") < files_on(side, tmp_path)
        assert all(file.is_file() for file in files_on(side, tmp_path))


def test_a_class_that_the_data_lacks_is_lost_with_a_warning(months, cli):
    flags = "--weights", months / "second", "--tune", "head", "--dry-run"
    assert "knows red, of which this data has no" in cli("train", months / "parts", months / "mar", *flags)[2]
    status, _, said = cli("train", months / "mar", *flags)
    assert status == 2 and f"sightsmith train {months / 'parts'} {months / 'feb'} {months / 'mar'}" in said


def test_nothing_is_written_into_any_source(months, cli):
    status, _, said = cli("train", months / "mar", months / "feb", "--out", months / "feb/run")
    assert status == 2 and "inside the data folder" in said
    status, _, said = cli("predict", months / "second", months / "mar", "--sort-into", months / "feb/sorted")
    assert status == 2 and "inside the data folder" in said


def test_a_second_word_that_is_no_source(months, cli, tmp_path):
    assert "put --out before it" in cli("train", months / "feb", tmp_path / "new")[2]
    assert "put --weights before it" in cli("train", months / "feb", months / "first", "--out", tmp_path)[2]


def test_a_run_resumes_with_its_sources_and_its_split(months, tmp_path):
    write_pictures(tmp_path / "jan/train", {"blue": 6, "red": 6}, seed=3)
    write_pictures(tmp_path / "jan/val", {"blue": 2, "red": 2}, seed=4)
    sources = [tmp_path / "jan", months / "mar"]
    with pytest.raises(Killed):
        sightsmith.train(sources, tmp_path / "run", model=TINY, epochs=2, callbacks=[lambda _: die()])
    with pytest.raises(SightsmithError, match=r"It began with .*jan.train and .*mar, in that order"):
        sightsmith.train(sources[::-1], tmp_path / "run", resume=True)
    sightsmith.train(sources, tmp_path / "run", resume=True)
    supports = {name: rates["support"] for name, rates in read(tmp_path / "run/metrics.json")["per_class"].items()}
    assert supports == {"blue": 2, "green": 2, "red": 2}


@pytest.fixture(scope="module")
def third(months):
    """The run that adds a kind of defect, with some new pictures to compare on."""
    sources = [months / name for name in ("parts", "feb", "mar")]
    sightsmith.train(sources, months / "third", weights=months / "second", tune="head", catch="not blue=50%")
    write_pictures(months / "new", {"blue": 20, "green": 20, "red": 5, "grey": 2}, seed=9)
    return months / "third"


def test_compare_counts_the_new_class_against_the_old_model(months, third, cli):
    status, printed, said = cli("compare", months / "second", third, "--data", months / "new")
    assert status == 0 and "On 45 pictures" in printed and "does not know green (20)" in printed
    assert "No run is trained on grey, in" in said and "green" not in said
    assert (
        printed.splitlines()[-1]
        == sightsmith.compare([months / "second", third], months / "new")["differences"][0]["advice"]
    )


def test_compare_without_data_shows_the_old_model_what_the_new_one_held_out(months, third):
    result = sightsmith.compare([months / "second", third])
    metrics = read(third / "metrics.json")["held_out"]
    old, new = result["runs"]
    assert old["lacks"] == {"green": metrics["per_class"]["green"]["support"]} and old["top1"] < new["top1"]
    assert (result["count"], new["top1"]) == (metrics["count"], pytest.approx(metrics["top1"]))
    assert [new["rates"][key]["count"] for key in ("slipped", "stopped")] == [
        metrics["line"][key] for key in ("slipped", "stopped")
    ]


def test_compare_a_good_only_model_with_a_labelled_one(months, third):
    result = sightsmith.compare([months / "first", third], months / "new")
    line = sightsmith.evaluate(months / "first", months / "new")["line"]
    rates = result["runs"][0]["rates"]
    assert result["count"] == 47 and (rates["slipped"]["of"], rates["stopped"]["of"]) == (27, 20)
    assert (rates["slipped"]["count"], rates["stopped"]["count"]) == (line["slipped"], line["stopped"])


def test_training_pictures_are_held_out_too_unless_an_earlier_run_has_tuned_the_network(
    months, third, run, colours, tmp_path
):
    assert read(third / "metrics.json")["held_out"]["count"] == 45
    sightsmith.train(colours, tmp_path / "child", weights=run, tune="head")
    sightsmith.train(colours, tmp_path / "grandchild", weights=tmp_path / "child", tune="head")
    assert read(tmp_path / "grandchild/metrics.json")["held_out"]["count"] == 12


def test_a_group_that_an_earlier_run_had_on_both_sides_is_not_validated_on():
    groups = [[Example(f"{group}-{shot}", "a", f"{group}-{shot}") for shot in "xy"] for group in range(10)]
    sides = {groups[0][0]: "train", groups[0][1]: "val", groups[1][0]: "val"}
    validation = choose_validation_examples(groups, 0, sides)
    assert validation.isdisjoint(groups[0]) and validation.issuperset(groups[1])
