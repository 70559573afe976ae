"""Models from the names of their classes, alone and with labels."""

import shutil

import numpy as np
import pytest
from helpers import COLOURS, read, weights_of, write_pictures

import sightsmith
from sightsmith.support.errors import SightsmithError


@pytest.fixture(scope="module")
def new_pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("new"), 5, seed=1)


def accuracy(model, folder, names=None):
    files = sorted(folder.glob("*/*"))
    expected = [names[file.parent.name] if names else file.parent.name for file in files]
    return np.mean([one.label == label for one, label in zip(model.predict(files), expected, strict=True)])


def test_names_alone_give_an_ordinary_run_without_a_text_network(zero_shot_run, new_pictures):
    model = sightsmith.load(zero_shot_run)
    assert model.classes == ["blue", "green", "red"]
    assert accuracy(model, new_pictures) == 1
    assert all(key.startswith(("trunk.model.", "head.linear.")) for key in weights_of(zero_shot_run))


def test_the_pictures_that_the_names_were_adapted_to_can_score_them(zero_shot_run, colours):
    score = sightsmith.evaluate(zero_shot_run, colours)
    assert (score["top1"], score["count"], score["doubts"]) == (1, 60, [])


def test_labels_are_not_read_and_a_description_counts(words, colours, new_pictures, tmp_path):
    (tmp_path / "classes.txt").write_text(
        "\ufeffDeepSea: blue water\n\nA_leaf\tgreen\r\n003.Red_Fox\n", "utf-8", newline=""
    )
    model = sightsmith.train(colours, classes=tmp_path / "classes.txt")
    assert accuracy(model, new_pictures, {"blue": "DeepSea", "green": "A_leaf", "red": "003.Red_Fox"}) == 1
    assert {"deep sea, blue water", "this is a photo of red fox"} <= set(words.encoded)


def test_a_finished_run_from_names_resumes_as_finished(words, zero_shot_run, colours, tmp_path, capsys):
    shutil.copytree(zero_shot_run, tmp_path / "run")
    sightsmith.train(colours, tmp_path / "run", resume=True, classes=["red", "green", "blue"])
    assert "is finished" in capsys.readouterr().err


@pytest.mark.parametrize("count", [1, 3])
def test_words_work_from_one_label_a_class(words, new_pictures, tmp_path, count):
    model = sightsmith.train(write_pictures(tmp_path / "few", count), tmp_path / "run", words=True)
    assert accuracy(sightsmith.load(tmp_path / "run"), new_pictures) == 1
    assert model.config.spec.family == "pair"


def test_a_class_without_labels_is_known_by_its_name(words, new_pictures, tmp_path, capsys):
    few = write_pictures(tmp_path / "few", {"red": 3, "green": 3})
    (few / "red").rename(few / "moved").rename(few / "Red")  # Wine ignores a change of letter case alone.
    model = sightsmith.train(few, words=True, classes=list(COLOURS))
    assert model.classes == ["Red", "blue", "green"]
    assert {one.label for one in model.predict(sorted(new_pictures.glob("blue/*")))} == {"blue"}
    assert "No picture is labelled blue" in capsys.readouterr().err


def test_a_run_with_words_exports_and_is_followed_by_the_next(words, colours, new_pictures, tmp_path):
    first = sightsmith.train(colours, tmp_path / "first", words=True, max_error=0.2)
    assert read(first.folder / "recipe.json")["head_blend"].keys() >= {"words", "second network", "last stage"}
    exported = sightsmith.load(sightsmith.export(first.folder, tmp_path / "model.onnx")["file"])
    assert accuracy(exported, new_pictures) == 1
    second = sightsmith.train(colours, words=True, weights=first.folder)
    assert second.max_error == 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "red,blue", "max_error": 0.05}, "nothing can show that a target is kept; leave out --max-error"),
        ({"classes": "red,blue", "catch": "red=90%", "refuse": 0.01}, "leave out --refuse(,| and) --catch"),
        ({"classes": "red,blue", "folds": 3}, "reads no labels; leave out --folds"),
        ({"classes": "red,blue", "normal": "red"}, "--classes makes no sense"),
        ({"classes": "red"}, "there is no file red"),
        ({"classes": "red,Red"}, "more than once"),
        ({"words": True, "epochs": 2, "size": 64}, "leave out --epochs(,| and) --size"),
        ({"words": True, "numeric": True}, "--words makes no sense"),
    ],
)
def test_what_words_cannot_do_is_refused_before_any_download(colours, monkeypatch, options, message):
    monkeypatch.delattr("sightsmith.features.text.fetch_model")
    with pytest.raises(SightsmithError, match=message):
        sightsmith.train(colours, **options)


def test_words_follow_no_other_kind_of_run(words, colours, run):
    with pytest.raises(SightsmithError, match="only a run that was trained with --words"):
        sightsmith.train(colours, words=True, weights=run)
