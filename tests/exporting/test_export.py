import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from helpers import FAMILIES, small_network, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.exporting import graph_checks
from sightsmith.exporting.check_set import made_up_pictures
from sightsmith.exporting.graph import assembly
from sightsmith.exporting.graph.preprocessing import _shrink_if_large
from sightsmith.images.decoding import decode
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.engines.runner import Compute
from sightsmith.model.engines.runtimes import installed_runtimes, open_session, open_with_all_outputs
from sightsmith.model.torch_model import Classifier

CPU = Compute(torch.device("cpu"))


@pytest.fixture(scope="module")
def trunk(run):
    base = sightsmith.load(run)
    return replace(base.config, preprocessing=Preprocessing(size=(16, 24))).program(base.network).graph()


def probabilities(model, pictures, **options):
    tops = (prediction.top for prediction in model.predict(pictures, top=len(model.classes), **options))
    return np.array([[{g.label: g.probability for g in top}[name] for name in model.classes] for top in tops])


# These share their blocks with a family that is always tested.
ALIKE = ("googlenet", "inception-mini", "coatnet-0-tutorial", "coatnet-0-rw", "vit-rel", "maxvit-t")


@pytest.mark.parametrize("family", [pytest.param(f, marks=pytest.mark.slow if f in ALIKE else []) for f in FAMILIES])
def test_every_family_exports(family, tmp_path):
    spec, network = small_network(family)
    if taps := network.trunk.head_taps if spec.timm_name else None:
        network.use_transfer_head(taps, 3)
    classifier = Classifier(
        ModelConfig(family, spec, ["a", "b", "ç"], Preprocessing(size=spec.size), taps), network, CPU
    )
    result = sightsmith.export(classifier, tmp_path / "m.onnx", fixed_size=True)
    assert result["fp32"]["difference"] < 2e-3
    assert {name: found["agrees"] for name, found in result["engines"].items()} == dict.fromkeys(
        installed_runtimes(), True
    )
    content = (tmp_path / "m.onnx").read_bytes()
    assert {"Resize", "If", "Loop"}.isdisjoint(node.op_type for node in onnx.load_model_from_string(content).graph.node)
    assert b"site-packages" not in content and b".py" not in content[-20_000:]
    stored = open_session(content).get_modelmeta().custom_metadata_map
    assert json.loads(stored["labels"]) == ["a", "b", "ç"] and json.loads(stored["preprocessing"])["size"] == [80, 112]

    pixels = np.stack([picture.resize(spec.size[::-1]) for picture in made_up_pictures(spec.size, 3)])
    outputs, expected = open_with_all_outputs("onnxruntime", content)(pixels), classifier.embed(pixels)
    assert expected.std(0).mean() > 1e-4
    for engine in installed_runtimes():
        np.testing.assert_allclose(
            sightsmith.load(tmp_path / "m.onnx", engine=engine).embed(pixels), expected, atol=2e-4, rtol=2e-4
        )
    ours, theirs = (sightsmith.explain(model, pixels[1])[0].heat for model in (classifier, tmp_path / "m.onnx"))
    np.testing.assert_allclose(theirs, ours, atol=5e-3)
    assert np.corrcoef(outputs["heat"][1].ravel(), ours.ravel())[0, 1] > 0.9


def test_the_export_says_which_engines_agree(cli, run, tmp_path, monkeypatch):
    data = write_pictures(tmp_path / "data", {"red": 6}, side=60)
    assert "openvino gives the same answers" in cli("export", run, "--out", tmp_path / "a.onnx", "--data", data)[1]

    def skipping_pixels(engine, content):
        """Stand in for an engine that does not smooth as it shrinks."""
        outputs = open_with_all_outputs("onnxruntime", content)
        return outputs if engine == "onnxruntime" else lambda pictures: outputs(pictures[:, ::4, ::4])

    monkeypatch.setattr(graph_checks, "open_with_all_outputs", skipping_pixels)
    assert "openvino differs; --fixed-size" in cli("export", run, "--out", tmp_path / "b.onnx", "--data", data)[1]


def test_large_pictures_are_reduced_exactly_as_pillow_does():
    write = GraphWriter(bare := onnx.GraphProto())
    ends = [
        [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.UINT8, None)]
        for n in ("pictures", _shrink_if_large(write, "pictures", 8))
    ]
    whole = onnx.helper.make_graph(write.nodes, "reduce", *ends, bare.initializer)
    opened = open_session(
        onnx.helper.make_model(
            whole, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9
        ).SerializeToString()
    )
    for height, width in [(5, 90), (16, 17), (25, 41), (35, 32), (47, 101), (61, 59)]:
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        np.testing.assert_array_equal(opened.run(None, {"pictures": pixels[None]})[0][0], decode(pixels, least_side=8))


@pytest.mark.parametrize("fit", ["crop", "squash", "pad"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_the_graph_prepares_pictures_as_predict_does(run, trunk, fit, interpolation):
    base = sightsmith.load(run)
    fraction = 1.0 if fit == "pad" else 0.875
    preprocessing = Preprocessing(size=(16, 24), fit=fit, crop_fraction=fraction, interpolation=interpolation)
    classifier = Classifier(replace(base.config, preprocessing=preprocessing), base.network, CPU)
    model = onnx.load_model_from_string(assembly.assemble_graph(classifier, trunk))
    whole = open_session(model.SerializeToString())
    model.graph.output.append(onnx.ValueInfoProto(name="pixels"))
    front = open_session(model.SerializeToString())
    assert whole.run(None, {"pictures": np.zeros((2, 9, 40, 3), np.uint8)})[0].shape == (2, 3)
    for picture in made_up_pictures((30, 30), 8):
        for sized in (
            picture,
            picture.resize((211, 157)),
            picture.resize((9, 5)),
            picture.resize((1, 1)),
            picture.resize((200, 3)),
        ):
            [[found]] = front.run(["pixels"], {"pictures": np.asarray(sized)[None]})
            np.testing.assert_array_equal(found, preprocessing.pixels(preprocessing.read(sized)))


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
    def upside_down(classifier, *rest):
        classifier.network.head.linear.weight.data *= -1
        return assemble_graph(classifier, *rest)

    assemble_graph = assembly.assemble_graph
    monkeypatch.setattr(assembly, "assemble_graph", upside_down)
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
    monkeypatch.setattr(
        "sightsmith.exporting.quantisation.quantise_trunk", lambda *_: untrained.runner.program.cached_graph()
    )
    with pytest.raises(SightsmithError, match="--max-loss"):
        sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=colours)
    assert not list(tmp_path.iterdir())
    assert sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=colours, max_loss=100)["int8"]["top1"] < 0.6


def test_int8_is_judged_by_its_probabilities_and_never_on_noise(run, colours, tmp_path, monkeypatch):
    noise = write_pictures(tmp_path / "noise", {"a": 8, "b": 8})
    (noise / "a").rename(noise / "red"), (noise / "b").rename(noise / "blue")
    with pytest.raises(SightsmithError, match="does not tell the classes apart"):
        sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=noise)

    def faint(trunk, _):
        """Every label stays, and every probability moves."""
        model = onnx.load_model_from_string(trunk)
        next(node for node in model.graph.node if "features" in node.output).output[0] = "whole"
        write = GraphWriter(model.graph)
        write("Mul", "whole", write.constant(0.2, "fifth"), out="features")
        model.graph.node.extend(write.nodes)
        return model.SerializeToString()

    monkeypatch.setattr("sightsmith.exporting.quantisation.quantise_trunk", faint)
    with pytest.raises(SightsmithError, match="moves the probabilities"):
        sightsmith.export(run, tmp_path / "m.onnx", int8=True, data=colours)


def test_mistakes(cli, run, exported, trunk, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    (tmp_path / "foreign.onnx").write_bytes(trunk)
    for words, message in {
        ("export", run, "--out", exported): "--overwrite",
        ("export", run, "--out", tmp_path / "m.pt"): "takes FILE.onnx",
        ("export", run, "--out", tmp_path / "m.onnx", "--int8"): "--data",
        ("export", exported, "--out", tmp_path / "m.onnx"): "give one run",
        ("predict", tmp_path / "cut.onnx", tmp_path): "damaged",
        ("predict", tmp_path / "foreign.onnx", tmp_path): "was not made by",
        ("predict", tmp_path / "absent.onnx", tmp_path): "check the path",
    }.items():
        status, _, said = cli(*words)
        assert status == 2 and message in said


def test_int8_inception_keeps_its_probabilities_on_each_engine(colours, tmp_path):
    spec = replace(small_network("inception-mini")[0], size=(32, 32), depth=0.5)
    model = sightsmith.train(colours, tmp_path / "run", model=spec, epochs=4, batch_size=8)
    result = sightsmith.export(model, tmp_path / "m.onnx", int8=True, fixed_size=True, data=colours)
    assert 0 < result["int8"]["difference"] < 0.02
    # With the weights that Windows trains, rounding takes one picture across a limit.
    assert all(found["agrees"] or found["largest_difference"] < 0.005 for found in result["engines"].values())
