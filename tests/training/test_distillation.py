import shutil
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_weights, read, weights_of, write_pictures
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features import backbone
from sightsmith.features.backbone_candidates import BackboneCandidate
from sightsmith.training.distillation import objective, teacher
from sightsmith.training.distillation.targets import TeacherSnapshot

STUDENT = {"model": replace(TINY, size=(12, 12)), "epochs": 3, "batch_size": 8, "precision": "fp32"}


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("more"), 10, seed=7)


def test_a_student_is_an_ordinary_run_with_its_teacher_beside_it(cli, run, colours, more, tmp_path, page):
    out = tmp_path / "student"
    words = ("--model", "inception-mini", "--epochs", 4, "--batch-size", 8, "--teacher", run, "--unlabelled", more)
    status, printed, said = cli("train", colours, "--out", out, *words)
    assert status == 0 and "30 unlabelled pictures will be model-labelled" in said and "student" in printed
    metrics = read(out / "metrics.json")
    assert metrics["teacher"]["score"] == 1 and metrics["teacher"]["student"]["score"] == metrics["top1"] > 0.9
    assert read(out / "recipe.json")["batching"]["steps_per_epoch"] == (48 + 30) // 8
    assert read(out / "split.json")["val"] == read(run / "split.json")["val"]
    assert not any("projection" in key for key in weights_of(out)) and not (out / "lesson.pt").exists()
    assert sightsmith.evaluate(out, more)["met"]["train"] == 30
    page.goto((out / "report.html").as_uri())
    shown = page.inner_text("#teacher")
    assert "30 pictures that were model-labelled" in shown and f"{metrics['teacher']['seconds'] * 1000:.1f} ms" in shown


def test_the_student_learns_the_teacher_and_not_only_the_labels(run, colours, more, tmp_path, monkeypatch):
    """With the teacher's classes rotated and the labels given no weight, the student must answer rotated too."""
    wrong = shutil.copytree(run, tmp_path / "wrong")
    text = (wrong / "model.json").read_text("utf-8")
    (wrong / "model.json").write_text(text.replace('"blue"', '"x"').replace('"red"', '"blue"').replace('"x"', '"red"'))
    monkeypatch.setattr(objective, "LABEL_SHARE", 0.0)
    monkeypatch.setattr("sightsmith.training.candidate.Validation.beats", lambda *_: True)
    student = sightsmith.train(colours, tmp_path / "student", teacher=wrong, **STUDENT | {"epochs": 6})
    assert {p.label for p in student.predict(sorted(more.glob("red/*")))} == {"blue"}


@pytest.mark.parametrize("same_view", [False, True])
def test_it_resumes_exactly_without_its_teacher(run, colours, more, tmp_path, monkeypatch, same_view):
    prepare, own = teacher.compute_distillation_targets, shutil.copytree(run, tmp_path / "teacher")

    def prepared(chosen, *arguments):
        kept = TeacherSnapshot(chosen.config, chosen.network.state_dict()) if same_view else None
        targets = replace(prepare(chosen, *arguments), teacher=kept)
        targets.write(arguments[-1])
        return targets

    def fail(row):
        if row["epoch"] == 2:
            raise RuntimeError

    monkeypatch.setattr("sightsmith.training.resuming.compute_distillation_targets", prepared)
    options = STUDENT | {"teacher": own, "unlabelled": more, "recipe": {"mixup": 0.2}, "engine": "eager"}
    sightsmith.train(colours, tmp_path / "whole", **options)
    with pytest.raises(RuntimeError):
        sightsmith.train(colours, tmp_path / "parts", **options, callbacks=[fail])
    shutil.rmtree(own)
    sightsmith.train(colours, tmp_path / "parts", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_with_time_to_spare_the_teacher_answers_the_students_view(run, colours, tmp_path, monkeypatch):
    made, build = [], objective.DistillationObjective.__init__
    monkeypatch.setattr(
        objective.DistillationObjective, "__init__", lambda self, *a: (made.append((self, a)), build(self, *a))[1]
    )
    sightsmith.train(colours, tmp_path, teacher=run, time="1h", **STUDENT)
    assert read(tmp_path / "metrics.json")["teacher"]["same_view"]
    [(distillation, (_, targets, data, student, _))] = made
    larger = replace(student, size=(16, 16))
    pixels = np.stack([larger.pixels(larger.read(example.source)) for example in data.train.in_order()])
    pictures = larger.normalise(pixels, torch.device("cpu"))
    torch.testing.assert_close(distillation._run_teacher(pictures), targets.outputs.float(), atol=0.02, rtol=0.01)
    shown = []

    def forward(batch):
        shown.append(batch.shape[2:])
        return torch.zeros(1, 48, 3), targets.outputs[:, 3:].float()

    loss = distillation(forward, pictures, torch.arange(48), Random(0))
    assert shown == [(12, 12)] and loss.item() == pytest.approx(np.log(3), abs=1e-3)


def test_copies_of_labelled_pictures_are_left_out(run, colours, more, tmp_path, capsys):
    mixed = shutil.copytree(more, tmp_path / "mixed")
    held, learnt = (read(run / "split.json")[part] for part in ("val", "train"))
    shutil.copy(colours / held[0], mixed / "same.png")
    Image.open(colours / held[1]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(mixed / "mirrored.bmp")
    shutil.copy(colours / learnt[0], mixed / "known.png")
    (mixed / "broken.jpg").write_bytes(b"no picture")
    sightsmith.train(colours, tmp_path / "out", teacher=run, unlabelled=mixed, **STUDENT)
    assert "3 more are left out" in capsys.readouterr().err
    assert read(tmp_path / "out/metrics.json")["teacher"]["model_labelled"] == 30


@pytest.mark.parametrize("kind", ["auto", "run"])
def test_a_head_never_learns_the_validation_pictures_and_features_are_cached(
    kind, timm_model, tmp_path, monkeypatch, empty_cache
):
    data = write_pictures(tmp_path / "data", 10, side=32)
    monkeypatch.setattr(
        "sightsmith.features.backbone.BACKBONE_CANDIDATES", [BackboneCandidate(timm_model["model"], 32, 0.0)]
    )
    monkeypatch.setattr(backbone, "locate_weights", lambda *_: timm_model["weights"])
    if kind == "run":
        sightsmith.train(data, kind := tmp_path / "teacher", **timm_model)
        assert read(kind / "metrics.json")["refitted"]
    fitted, fit, extractors, extractor = [], teacher.cross_validate, [], teacher.Extractor
    monkeypatch.setattr(teacher, "cross_validate", lambda fitter, table: (fitted.append(table), fit(fitter, table))[1])
    monkeypatch.setattr(
        teacher, "Extractor", lambda *a, **k: (extractors.append(extractor(*a, **k)), extractors[-1])[1]
    )
    for name in "ab":
        sightsmith.train(data, tmp_path / name, teacher=kind, **STUDENT | {"epochs": 1})
    assert {example.name for example in fitted[0].examples} == set(read(tmp_path / "a/split.json")["train"])
    assert extractors[1].computed_count == 0


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_pretrained_student_several_labels_and_two_processes(
    timm_model, colours, more, tmp_path, monkeypatch, devices
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    rows = [f"{file},{file.parent.name}{';warm' * (file.parent.name == 'red')}" for file in colours.glob("*/*")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,labels", *rows]))
    sightsmith.train(table, tmp_path / "teacher", **timm_model)
    options = {"teacher": tmp_path / "teacher", "unlabelled": more, "epochs": 2, "batch_size": 8, "balance": True}
    student = sightsmith.train(table, tmp_path / "student", **timm_model | options, devices=devices)
    assert len(student.history) == 2 and set(student.predict(more / "red/red00.png")[0].labels) == {"red", "warm"}


def test_mistakes(run, colours, more, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    other = write_pictures(tmp_path / "other", {"red": 5, "grey": 5})
    learnt = tmp_path / "learnt"
    for name in read(run / "split.json")["train"][::8]:
        (learnt / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(colours / name, learnt / name)
    for data, options, message in [
        (other, {"teacher": run}, "do not share the classes blue, green, grey"),
        (colours, {"teacher": run, "unlabelled": empty}, "has no pictures"),
        (colours, {"teacher": run, "unlabelled": tmp_path / "absent"}, "There is no folder"),
        (colours, {"teacher": run, "unlabelled": colours}, "is a copy of a labelled one"),
        (colours, {"unlabelled": more}, "needs a --teacher"),
        (colours, {"teacher": empty}, "holds no model"),
        (colours, {"teacher": run, "model": "auto"}, "needs a student"),
        (more, {"teacher": run, "val": learnt}, "has learnt 6 of the validation pictures"),
    ]:
        with pytest.raises(SightsmithError, match=message):
            sightsmith.train(data, tmp_path / "out", **STUDENT | options)
