import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FAMILIES, small_network

import sightsmith
from sightsmith import Classifier, SightsmithError
from sightsmith.classifier.card import Card
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.deploy import checking, graph
from sightsmith.deploy.quantisation import quantised
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Compute
from sightsmith.engines.runtimes import installed, open_engine, session
from sightsmith.workflows import export as exporting

CPU = Compute(torch.device("cpu"))


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("export") / "model.onnx"
    result = sightsmith.export(run, file)
    assert (result["pictures"], result["count"], result["fp32"]["agreement"]) == ("validation", 12, 1)
    return file


def probabilities(model, pictures, **options):
    tops = (prediction.top for prediction in model.predict(pictures, top=len(model.classes), **options))
    return np.array([[{g.label: g.probability for g in top}[name] for name in model.classes] for top in tops])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_exports(family, tmp_path):
    spec, network = small_network(family)
    classifier = Classifier(Card(family, spec, ["a", "b", "ç"], Preprocessing(size=spec.size)), network, CPU)
    assert sightsmith.export(classifier, tmp_path / "m.onnx")["fp32"]["difference"] < 2e-3
    opened = session((tmp_path / "m.onnx").read_bytes())
    assert json.loads(opened.get_modelmeta().custom_metadata_map["labels"]) == ["a", "b", "ç"]
    assert opened.run(None, {"pictures": np.zeros((3, 50, 71, 3), np.uint8)})[0].shape == (3, 3)


@pytest.mark.parametrize("fit", ["crop", "squash", "pad"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_the_graph_prepares_pictures_as_predict_does(run, fit, interpolation):
    import onnx

    base = sightsmith.load(run)
    fraction = 1.0 if fit == "pad" else 0.875
    preprocessing = Preprocessing(size=(16, 24), fit=fit, crop_fraction=fraction, interpolation=interpolation)
    classifier = Classifier(replace(base.card, preprocessing=preprocessing), base.network, CPU)
    model = onnx.load_model_from_string(graph.whole_model(classifier, classifier.runner.program.graph()))
    front = session(onnx.utils.Extractor(model).extract_model(["pictures"], ["pixels"]).SerializeToString())
    whole = session(model.SerializeToString())  # which the runtime rearranges in other ways
    assert whole.run(None, {"pictures": np.zeros((2, 9, 40, 3), np.uint8)})[0].shape == (2, 3)
    for picture in checking.made_up_pictures((30, 30), 8):
        for sized in (picture, picture.resize((9, 5)), picture.resize((1, 1)), picture.resize((200, 3))):
            [[found]] = front.run(None, {"pictures": np.asarray(sized)[None]})
            assert np.abs(found.astype(int) - preprocessing.pixels(preprocessing.read(sized))).mean() < 1


@pytest.mark.parametrize("engine", ["auto", "openvino"])
def test_the_file_loads_as_the_model(run, exported, colours, engine):
    pictures, original = sorted(colours.glob("*/*"))[::7], sightsmith.load(run)
    loaded = sightsmith.load(exported, engine=engine)
    for crops in (1, 12):
        np.testing.assert_allclose(*(probabilities(m, pictures, crops=crops) for m in (original, loaded)), atol=1e-4)
    np.testing.assert_allclose(loaded.embed(pictures), original.embed(pictures), atol=1e-4)


def test_the_commands_take_the_file(cli, run, exported, colours):
    assert json.loads(cli("evaluate", exported, run, "--data", colours, "--json")[1])["top1"] == 1
    assert "blue" in cli("predict", run, exported, colours / "blue/blue00.png")[1].splitlines()[1].split()[1]


def test_a_wrong_graph_fails_the_export(run, tmp_path, monkeypatch):
    def upside_down(classifier, trunk):
        classifier.network.head.linear.weight.data *= -1
        return graph.whole_model(classifier, trunk)

    monkeypatch.setattr(exporting, "whole_model", upside_down)
    with pytest.raises(SightsmithError, match="nothing was written"):
        sightsmith.export(run, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_int8_is_measured_beside_the_original(cli, run, colours, tmp_path):
    status, printed, _ = cli("export", run, "--out", tmp_path / "m.onnx", "--int8", "--data", colours, "--json")
    result = json.loads(printed)
    assert status == 0 and result["count"] == 45 and result["int8"]["top1"] == result["fp32"]["top1"] == 1
    assert result["int8"]["difference"] > result["fp32"]["difference"]
    assert sightsmith.evaluate(tmp_path / "m.onnx", colours)["top1"] == 1


def test_int8_that_loses_accuracy_is_refused_unless_allowed(run, colours, tmp_path, monkeypatch):
    untrained = sightsmith.load(run)
    for weight in untrained.network.trunk.parameters():
        weight.data.zero_()
    monkeypatch.setattr(exporting, "quantised", lambda *_: untrained.runner.program.graph())
    with pytest.raises(SightsmithError, match="--max-loss"):
        sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=colours)
    assert not list(tmp_path.iterdir())
    assert sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=colours, max_loss=100)["int8"]["top1"] < 0.6


def test_mistakes(cli, run, exported, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    (tmp_path / "foreign.onnx").write_bytes(sightsmith.load(run).runner.program.graph())
    for words, message in {
        ("export", run, "--out", exported): "--overwrite",
        ("export", run, "--out", tmp_path / "m.pt"): "ends in .onnx",
        ("export", run, "--out", tmp_path / "m.onnx", "--int8"): "--data",
        ("export", exported, "--out", tmp_path / "m.onnx"): "give one run",
        ("predict", tmp_path / "cut.onnx", tmp_path): "damaged",
        ("predict", tmp_path / "foreign.onnx", tmp_path): "was not made by",
        ("predict", tmp_path / "absent.onnx", tmp_path): "check the path",
    }.items():
        status, _, said = cli(*words)
        assert status == 2 and message in said


@pytest.mark.parametrize("engine", installed())
def test_int8_inception_runs_on_each_engine(engine):
    spec, network = small_network("inception-mini")
    program = Program(Features(network), spec, Preprocessing(size=spec.size))
    pixels = np.random.default_rng(0).integers(0, 256, (4, *spec.size, 3), np.uint8)
    expected = program.eager(pixels, torch.device("cpu"))
    found = open_engine(engine, quantised(program.graph(), pixels))(pixels)
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
