"""The INT8 pass of a frozen vision transformer: its graph, when it is chosen, and that every command agrees on it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import randomised, read, texture, weights_of
from PIL import Image
from safetensors.torch import save_file

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.features import int8_choice
from sightsmith.features.extractor import Extractor
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines import runtimes
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.timm_models.int8_weights import can_run_in_int8, has_int8_weights, with_int8_weights

CPU = torch.device("cpu")


def allow_int8(monkeypatch):
    monkeypatch.setattr(int8_choice, "MIN_WIDTH", 0)
    monkeypatch.setattr(int8_choice, "cpu_is_faster_in_int8", lambda: True)


@pytest.fixture(autouse=True)
def _tiny_networks_count(monkeypatch):
    allow_int8(monkeypatch)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("vit") / "w.safetensors"
    save_file(randomised(timm.create_model("test_vit")).state_dict(), file)
    return {"model": "timm:test_vit", "weights": file, "size": 48}


@pytest.fixture(scope="module")
def int8_run(vit, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8") / "run"
    with pytest.MonkeyPatch.context() as monkeypatch:
        allow_int8(monkeypatch)
        sightsmith.train(colours, folder, **vit)
    return folder


@pytest.fixture(scope="module")
def photos():
    """Pictures that lie between the classes, so that a small change in the features shows in the answers."""
    return [texture(seed, 70).convert("RGB") for seed in range(6)]


def transformer(size=(48, 64), name="test_vit", **model_args):
    torch.manual_seed(0)
    spec = replace(find_spec(f"timm:{name}", size), model_args=model_args)
    network = randomised(spec.build(2))
    network.use_transfer_head(network.trunk.head_taps, 2)
    config = ModelConfig(name, spec, ["a", "b"], Preprocessing(size=size), network.trunk.head_taps)
    return config, network.eval()


def pixels_for(config, photos):
    return np.stack([config.preprocessing.pixels(photo) for photo in photos])


def features_of(model, photos):
    return np.stack([inference.features for inference in model.infer(photos, 1, DecodeOptions())])


@pytest.mark.parametrize(
    "arguments",
    [
        {"init_values": None, "qkv_bias": False},
        {"size": (40, 50), "name": "vit_small_patch14_reg4_dinov2", "depth": 3, "embed_dim": 48},
    ],
)
def test_the_graph_gives_pytorchs_features_and_maps_but_for_rounding(arguments, photos):
    config, network = transformer(**arguments)
    rounded = with_int8_weights(network)
    pixels = pixels_for(config, photos)
    with torch.no_grad():
        expected = config.program(rounded, positions=True).module(config.preprocessing.normalise(pixels, CPU))
    engine = replace(config, int8=True).program(rounded).int8_engine()
    actual = engine.features_and_maps(pixels)

    assert np.array_equal(actual[0], engine(pixels))
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert 0 < np.linalg.norm(ours - theirs.numpy()) < 0.06 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    "model_args", [{"qk_norm": True}, {"pre_norm": True}, {"global_pool": "avg"}, {"act_layer": "gelu_tanh"}]
)
def test_a_transformer_that_the_graph_is_not_written_for_stays_in_floats(model_args):
    assert can_run_in_int8(transformer()[1]) and not can_run_in_int8(transformer(**model_args)[1])


def test_rounding_leaves_the_original_alone_and_is_done_once():
    _, network = transformer()
    rounded = with_int8_weights(network)
    assert has_int8_weights(rounded) and not has_int8_weights(network)
    torch.testing.assert_close(with_int8_weights(rounded).state_dict(), rounded.state_dict(), rtol=1e-6, atol=0)


def test_a_layer_with_a_few_huge_inputs_stays_in_floats(photos):
    config, network = transformer()
    mlp = network.trunk.model.blocks[2].mlp
    with torch.no_grad():  # One hidden unit is huge for the class token, silent for the others, and has no effect.
        network.trunk.model.cls_token[0, 0, 0] = 100
        mlp.fc1.weight[0] = 1000 * torch.eye(64)[0]
        mlp.fc1.bias[0] = -4500
        mlp.fc2.weight[:, 0] = 0
    rounded = with_int8_weights(network)
    assert torch.equal(rounded.trunk.model.blocks[2].mlp.fc2.weight, mlp.fc2.weight)
    assert not torch.equal(rounded.trunk.model.blocks[2].mlp.fc1.weight, mlp.fc1.weight)
    pixels = pixels_for(config, photos)
    features = replace(config, int8=True).program(rounded).int8_engine()(pixels)
    assert int8_choice.relative_error(features, config.program(network).run_eager(pixels, CPU)) < 0.15


@pytest.mark.parametrize("threads", [1, 4])
def test_an_answer_does_not_depend_on_the_batch_or_the_threads(int8_run, photos, threads, monkeypatch):
    expected = features_of(sightsmith.load(int8_run), photos)
    monkeypatch.setattr(runtimes, "thread_count", lambda: threads)
    model = sightsmith.load(int8_run)
    assert model.runner.name == "onnxruntime-int8"
    assert np.array_equal(features_of(model, photos[:1]), expected[:1])
    assert np.array_equal(features_of(model, [Image.new("RGB", (9, 9), "white"), *photos[:3]])[1:], expected[:3])


def test_the_exported_file_gives_the_runs_own_features_in_any_batch(int8_run, photos, tmp_path):
    result = sightsmith.export(int8_run, tmp_path / "m.onnx", int8=True)
    assert result["precision"] == "int8" and result["int8"]["largest_difference"] < 1e-4
    assert all("error" not in verdict for verdict in result["engines"].values())

    model = sightsmith.load(int8_run)
    expected = features_of(model, photos)
    bare = runtimes.open_with_all_outputs("onnxruntime", (tmp_path / "m.onnx").read_bytes())
    assert np.array_equal(bare(np.stack(photos))["features"], expected)
    exported = sightsmith.load(tmp_path / "m.onnx")
    assert np.array_equal(features_of(exported, photos), expected)
    for either in (model, exported):
        [explanation] = sightsmith.explain(either, photos[0])
        assert explanation.probability == pytest.approx(model.predict(photos[0])[0].probability, abs=1e-5)
    with pytest.raises(SightsmithError, match=r"INT8 file.*--precision fp32"):
        sightsmith.load(tmp_path / "m.onnx", precision="fp32")


@pytest.mark.slow
def test_an_int8_model_can_be_exported_in_floats(int8_run, photos, tmp_path):
    model = sightsmith.load(int8_run)
    assert sightsmith.export(model, tmp_path / "m.onnx", precision="fp32")["precision"] == "fp32"
    in_floats = features_of(sightsmith.load(int8_run, precision="fp32"), photos)
    np.testing.assert_allclose(features_of(sightsmith.load(tmp_path / "m.onnx"), photos), in_floats, atol=1e-3)
    assert model.config.int8


@pytest.mark.slow
def test_a_tiled_int8_model_is_exported_with_the_same_answers(vit, tiled, tmp_path):
    table, _ = tiled.data("classes")
    assert sightsmith.train(table, tmp_path / "run", **vit, tile=48).config.int8
    result = sightsmith.export(tmp_path / "run", tmp_path / "m.onnx")
    assert result["int8"]["largest_difference"] < 1e-4 and result["int8"]["box_agreement"] == 1


@pytest.mark.parametrize("options", [{"precision": "fp32"}, {"engine": "eager"}])
def test_float_engines_run_the_same_rounded_weights_and_cache_apart(int8_run, photos, options):
    model = sightsmith.load(int8_run)
    in_floats = sightsmith.load(int8_run, **options)
    assert in_floats.runner.name == "eager" and has_int8_weights(in_floats.network)
    assert 0 < int8_choice.relative_error(features_of(in_floats, photos), features_of(model, photos)) < 0.2

    reader = Reader(model.config.preprocessing, DecodeOptions())
    extractors = [Extractor(m.config, m.network, m.runner.compute, reader, on_disk=True) for m in (model, in_floats)]
    assert extractors[0].key_prefix != extractors[1].key_prefix


def test_a_pass_that_may_turn_to_half_precision_is_cached_apart_from_fp32(monkeypatch):
    assert Compute(CPU, "eager").arithmetic == Compute(CPU, precision="fp32").arithmetic
    monkeypatch.setattr(Compute, "candidate_engines", lambda _: ["eager", runtimes.OPENVINO_BF16])
    assert Compute(CPU).arithmetic != Compute(CPU, precision="fp32").arithmetic


@pytest.mark.parametrize("options", [{"precision": "fp32"}, {"normal": "red"}])
def test_fp32_and_good_only_models_have_no_int8(vit, colours, options, tmp_path):
    sightsmith.train(colours, tmp_path, **vit, **options)
    assert "int8" not in read(tmp_path / "model.json")
    assert torch.equal(
        weights_of(tmp_path)["trunk.model.blocks.0.mlp.fc1.weight"],
        sightsmith.create_model(vit["model"], weights=vit["weights"]).trunk.model.blocks[0].mlp.fc1.weight,
    )


def test_pictures_that_differ_less_than_the_rounding_stay_in_floats(vit, photos):
    pictures = []
    for number in range(12):
        pixels = np.array(photos[0].resize((48, 48)))
        pixels[4 * number, 4 * number] //= 2
        pictures.append(Image.fromarray(pixels))
    model = sightsmith.train((pictures, ["a", "b"] * 6), **vit, find_groups=False)
    assert not model.config.int8 and not has_int8_weights(model.network)


def test_changed_weights_leave_int8(int8_run, photos, tmp_path):
    model = sightsmith.load(int8_run)
    with torch.no_grad():
        model.network.trunk.model.blocks[-1].mlp.fc2.weight.add_(0.001)
    model.predict(photos)
    model.save(tmp_path / "saved")
    assert model.runner.name == "eager" and "int8" not in read(tmp_path / "saved/model.json")


def test_embed_takes_the_same_pass_as_train(vit, int8_run, colours, tmp_path):
    shutil.copytree(colours / "red", tmp_path / "red")
    files = sorted((tmp_path / "red").iterdir())
    rows = sightsmith.embed(tmp_path / "red", **vit)["features"]
    model = sightsmith.load(int8_run)
    assert np.array_equal(rows, features_of(model, files))
