"""What a run without labels says and refuses, in every command and page, and when a run suggests words."""

import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from helpers import read, split_command, write_pictures
from PIL import Image

import sightsmith
from sightsmith.datasets.class_list import parse_classes
from sightsmith.datasets.examples import Example
from sightsmith.datasets.random_draws import draw_key, memory_file
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.evaluation.exposure import find_exposure
from sightsmith.evaluation.unlabelled_report import UnlabelledAnswers
from sightsmith.exporting.metadata import file_metadata
from sightsmith.features.backbone import choose_backbone
from sightsmith.model.engines.program import PositionFeatureModule
from sightsmith.networks.timm_models.spec import TimmSpec
from sightsmith.serving.wording import verdict_html
from sightsmith.support.errors import SightsmithError
from sightsmith.support.formatting import shell_word

UNKNOWN = "its accuracy is unknown and its probabilities are uncalibrated"
PUBLIC_COMMAND = f"sightsmith review PICTURES --classes {shell_word('red,green,blue')} --out labels.csv"


@pytest.fixture
def own_run(zero_shot_run, tmp_path):
    return shutil.copytree(zero_shot_run, tmp_path / "run")


def review_words(text):
    return split_command(re.search(r"sightsmith (review .*)", text)[1])


def reviewed_table(colours, folder, fair_count):
    """A table from `review`, in which the hard pictures all have a wrong label."""
    files = sorted(colours.glob("*/*"), key=lambda file: file.name[-6:])[: fair_count + 6]
    rows = [f"{file},{file.parent.name},confirmed" for file in files[:fair_count]]
    rows += [f"{file},{'red' if file.parent.name == 'blue' else 'blue'},person" for file in files[fair_count:]]
    table = folder / "labels.csv"
    table.write_text("\n".join(["path,label,source", *rows]))
    draws = {draw_key(Example("", "", str(file))): number < fair_count for number, file in enumerate(files)}
    memory_file(table).write_text(json.dumps({"drawn": draws}))
    return table


def test_the_terminal_gives_the_verdict_and_a_command_with_the_class_file(words, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_pictures(tmp_path / "my photos", {"red": 3, "blue": 1}))
    (tmp_path / "my list.txt").write_text("<b>sea</b>: blue water\nfox: red fur\nleaf: green")
    status, printed, _ = cli("train", ".", "--classes", "../my list.txt", "--out", tmp_path / "run", "--time", "1m")
    assert status == 0 and UNKNOWN in printed
    assert re.findall(r"^\s*(\S+) +(\d) +[\d.]+%", printed, re.M) == [("fox", "3"), ("<b>sea</b>", "1"), ("leaf", "0")]

    _, data, _, classes, _, labels = review_words(printed)
    assert (data, labels) == (str(tmp_path / "my photos"), str(tmp_path / "labels.csv"))
    monkeypatch.chdir(tmp_path)
    assert classes.endswith("my list.txt") and parse_classes(classes)[1] == ("fox", "red fur")

    report = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<b>sea" not in report and "3 of 3" in report and "red/red00.png" in report
    card = (tmp_path / "run/README.md").read_text("utf-8")
    assert parse_classes(review_words(card)[3]) == parse_classes(classes)
    assert str(tmp_path) not in card


def test_every_page_gives_the_verdict(zero_shot_run, colours):
    model = sightsmith.load(zero_shot_run)
    command = PUBLIC_COMMAND.replace("PICTURES", str(colours))
    for page, expected in [
        ((zero_shot_run / "report.html").read_text("utf-8"), command),
        (model._repr_html_(), command),
        ((zero_shot_run / "README.md").read_text("utf-8"), PUBLIC_COMMAND),
        (str(verdict_html(model)), PUBLIC_COMMAND),
    ]:
        assert UNKNOWN in page and expected in html.unescape(page)
        assert "are calibrated" not in page


def test_an_exported_files_metadata_has_the_verdict_and_no_path(zero_shot_run, colours):
    metadata = file_metadata(sightsmith.load(zero_shot_run), fixed_size=False)
    assert UNKNOWN in metadata["verdict"] and PUBLIC_COMMAND in json.loads(metadata["verdict"])
    assert str(colours) not in json.dumps(metadata)


@pytest.mark.slow
def test_an_export_carries_the_verdict_and_no_path(zero_shot_run, colours, tmp_path):
    file = sightsmith.export(zero_shot_run, tmp_path / "out")["file"]
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    card = (tmp_path / "out/README.md").read_text("utf-8")
    for text in (json.loads(metadata["verdict"]), card, html.unescape(verdict_html(sightsmith.load(file)))):
        assert UNKNOWN in text and PUBLIC_COMMAND in text
    assert str(colours) not in card + json.dumps(metadata)


@pytest.mark.parametrize("target", [{}, {"max_error": 0.05}, {"catch": "red=90%"}, {"expect": "red=5%"}])
def test_targets_are_refused_with_the_command_that_gets_labels(zero_shot_run, target):
    with pytest.raises(SightsmithError, match=r'made without labels.* --data.*: sightsmith review .* --classes "?red,'):
        sightsmith.calibrate(zero_shot_run, **target)


def test_labels_turn_the_verdict_into_a_measured_one(own_run, colours):
    result = sightsmith.calibrate(own_run, data=colours)
    assert result["verdict"].startswith("On 60 held-out pictures: accuracy 100.0%") and not result["doubts"]
    assert sightsmith.calibrate(own_run, max_error=0.2)["coverage"] > 0.5
    model = sightsmith.load(own_run)
    pages = [(own_run / name).read_text("utf-8") for name in ("report.html", "README.md")]
    for page in [*pages, model._repr_html_(), verdict_html(model)]:
        assert "100.0%" in page and UNKNOWN not in page


def test_pictures_that_review_chose_for_being_hard_are_not_scored(own_run, colours, tmp_path):
    table = reviewed_table(colours, tmp_path, fair_count=12)
    score = sightsmith.evaluate(own_run, table)
    assert (score["count"], score["top1"]) == (12, 1)
    assert sightsmith.calibrate(own_run, data=table)["count"] == 12

    memory_file(table).unlink()  # Now they are merely labels that a person has corrected.
    assert sightsmith.evaluate(own_run, table)["count"] == 18


def test_a_score_on_hard_pictures_has_a_caveat_and_a_weak_one_has_advice(own_run, colours, tmp_path, capsys):
    table = reviewed_table(colours, tmp_path, fair_count=3)
    advice = "the names alone are not clearly better than guessing"
    for command in (sightsmith.evaluate, sightsmith.calibrate):
        result = command(own_run, data=table)
        assert result["count"] == 9 and result["doubts"][0].startswith("Review chose 6 of these pictures for being")
        assert advice in capsys.readouterr().err
    assert advice in (own_run / "report.html").read_text("utf-8")


def test_no_picture_is_suspected_of_having_trained_it(zero_shot_run):
    # Only a picture with enough detail is searched for among other shots.
    example = Example("", "red", "", least_grade=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sightsmith.runs.seen.SeenPictures.overlap", lambda *_: None)
        assert not find_exposure(sightsmith.load(zero_shot_run), [example], DecodeOptions()).caveats


def test_other_commands_take_a_run_from_names(words, zero_shot_run, colours):
    assert sightsmith.train(colours, classes="red,blue", dry_run=True)["pictures"]["train"] == 60
    with pytest.raises(SightsmithError, match="no held-out predictions in a run; give pictures with --data"):
        sightsmith.compare([zero_shot_run, zero_shot_run])
    child = sightsmith.train(colours, weights=zero_shot_run)
    assert child.scores["held_out_top1"] == 1 and UNKNOWN not in child._repr_html_()


def test_a_stopped_run_resumes_with_its_descriptions(words, tmp_path, monkeypatch, capsys):
    (tmp_path / "large").mkdir()
    Image.new("RGB", (640, 640), "red").save(tmp_path / "large/one.png")
    classes = {"fox": "red fur", "Jay, Blue": "blue"}
    with monkeypatch.context() as patch:
        patch.delattr("sightsmith.training.final_model._save")
        with pytest.raises(NameError):
            sightsmith.train(tmp_path / "large", tmp_path / "run", classes=classes)
    model = sightsmith.train(tmp_path / "large", tmp_path / "run", resume=True)
    command = read(model.folder / "metrics.json")["zero_shot"]["review"]
    assert dict(parse_classes(review_words(command)[3])) == classes
    assert "--tile" not in capsys.readouterr().err


def test_a_class_lists_its_pictures_from_the_clearest():
    examples = [Example(name, "", "") for name in "abcd"]
    answers = UnlabelledAnswers(examples, np.array([[9, 8, 0], [0, 0, 1], [3, 0, 0], [2, 0, 0]]))
    assert [[example.name for example in own] for own in answers.by_class()] == [["c", "d", "a"], [], ["b"]]
    assert list(answers.counts("xyz").items()) == [("x", 3), ("z", 1), ("y", 0)]


@pytest.mark.parametrize(
    ("count", "names", "is_suggested"),
    [(1, "red blue", True), (3, "red blue", True), (10, "red blue", False), (3, "class_1 class_2", False)],
)
def test_few_labels_with_real_names_suggest_words(timm_model, tmp_path, cli, count, names, is_suggested):
    data = write_pictures(tmp_path / "few", {"red": count, "blue": count})
    for old, new in zip(["red", "blue"], names.split(), strict=True):
        (data / old).rename(data / new)
    network = ["--model", timm_model["model"], "--weights", timm_model["weights"]]
    _, printed, _ = cli("train", data, "--out", tmp_path / "run", *network)
    assert ("with --words, and without --model and --weights. That downloads 1.4 GB" in printed) == is_suggested


def test_the_card_of_a_run_with_words_credits_both_networks(words, tmp_path, monkeypatch):
    monkeypatch.setattr("sightsmith.features.words_backbone.choose_backbone", _from_the_hub)
    sightsmith.train(write_pictures(tmp_path / "few", 1), tmp_path / "run", words=True)
    card = (tmp_path / "run/README.md").read_text("utf-8")
    assert 'base_model: ["timm/partner", "timm/ViT-B-16-SigLIP2"]' in card and card.count("descends from") == 2
    assert "words_advice" not in read(tmp_path / "run/metrics.json")


def _from_the_hub(*arguments, **options):
    return replace(choose_backbone(*arguments, **options), origin="hf:timm/partner")


@torch.inference_mode()
def test_attention_pooling_gets_positions_that_follow_the_tokens():
    arguments = {"global_pool": "map", "class_token": False}
    network = TimmSpec(name="test_vit", size=(32, 48), model_args=arguments).build(2).eval()
    network.use_transfer_head(("pooled:unit",), 2)
    model = network.trunk.model
    pictures = torch.randn(2, 3, 32, 48)
    features, positions = PositionFeatureModule(network)(pictures)
    assert torch.allclose(features, F.normalize(model.forward_head(model.forward_features(pictures))), atol=1e-5)

    alone = model.attn_pool(model.forward_features(pictures)[1:, 5:6])[0]
    assert positions.shape == (2, 2, 3, 64)
    assert torch.cosine_similarity(positions[1, 1, 2], alone, dim=0) > 0.9999

    network.use_transfer_head(("s1.patches", "pooled"), 2)  # Such a head has positions of its own.
    assert PositionFeatureModule(network)(pictures)[2].shape == (2, 1, 1, 64)
