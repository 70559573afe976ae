"""The choice that `auto` makes, and timm's transformers."""

import pytest
import timm
import torch
from helpers import pictures_of, randomised, read, small_network, write_pictures
from safetensors.torch import save_file

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features import backbone
from sightsmith.features.backbone_candidates import DINOV2, DINOV2_BASE, MOBILENET
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model import heat
from sightsmith.networks.catalogue import find_spec
from sightsmith.support import console
from sightsmith.support.errors import WeightsUnavailable
from sightsmith.training import budget
from sightsmith.training.config import TrainConfig


@pytest.fixture
def choose(monkeypatch):
    def without_download(name, spec):
        return backbone.Backbone(name, spec, Preprocessing(size=spec.size))

    def chosen(pictures, side=300, device="cpu", int8=False, **options):
        config = TrainConfig.parse(options)
        limit = budget.backbone_limit(budget.Budget(config.time, 0), torch.device(device), pictures, 10, int8=int8)
        found = backbone.choose_backbone(config, pictures_of(side), 0, limit, config.tiny_side)
        chosen.passed_over = found.passed_over
        return found.name, found.spec.size[0]

    monkeypatch.setattr(backbone, "_from_public_weights", without_download)
    monkeypatch.setattr(budget.Budget, "spent", 0)
    return chosen


def test_without_a_budget_the_choice_follows_from_the_data_and_the_device(choose, monkeypatch):
    monkeypatch.setattr(budget, "matrix_rate", None)  # nothing is timed
    assert choose(1000) == choose(1000, side=32) == (DINOV2, 224)
    assert "--time 10m allows it" in choose.passed_over[-1]["reason"]
    assert choose(10**6, device="cuda") == (DINOV2_BASE, 224)
    assert choose(20_000) == (DINOV2, 112) and "--time 21m allows it" in choose.passed_over[-1]["reason"]
    assert choose(50_000) == (MOBILENET, 160) and choose(10**7) == (MOBILENET, 96)
    assert choose(1000, size=100) == (DINOV2, 100)
    assert choose(1000, side=8) == choose(1000, side=32, epochs=3) == ("inception-quick", 32)


def test_a_budget_takes_the_best_backbone_that_fits(choose, monkeypatch):
    monkeypatch.setattr(budget, "matrix_rate", lambda _: 58e9)
    assert [choose(1000, time=t)[1] for t in (10, 20, 50, 100, 200)] == [96, 160, 112, 140, 224]
    assert choose(1000, time="10m") == (DINOV2_BASE, 224)
    assert choose(20_000, time="30m")[1] >= 182


def test_int8_makes_room_for_a_better_backbone(choose, monkeypatch):
    assert choose(12_000) == (DINOV2, 140) and choose(12_000, int8=True) == (DINOV2, 224)
    assert 0 < budget.measure_int8_seconds() < 10
    monkeypatch.setattr(budget, "matrix_rate", lambda _: 58e9)
    monkeypatch.setattr(budget, "measure_int8_seconds", lambda: 0.02)
    assert [choose(1000, time=t, int8=True)[1] for t in (9, 13, 16, 25, 40)] == [96, 112, 140, 182, 224]
    assert choose(1000, time=100, int8=True) == (DINOV2_BASE, 224)


def test_a_hub_outage_is_an_error_and_not_another_choice(tmp_path, monkeypatch):
    asked = []

    def out_of_reach(_, spec):
        asked.append(spec)
        raise WeightsUnavailable("it", "the hub answered 503")

    monkeypatch.setattr(backbone, "locate_weights", out_of_reach)
    with pytest.raises(SightsmithError, match=r"503.*--weights none"):
        sightsmith.train(write_pictures(tmp_path / "data", 3, side=100), tmp_path / "run")
    assert len(asked) == 1


def test_a_transformer_gives_timms_tokens_at_any_multiple_of_its_patches(tmp_path):
    save_file(randomised(timm.create_model("test_vit")).state_dict(), file := tmp_path / "w.safetensors")
    theirs = timm.create_model(
        "test_vit", img_size=(64, 96), pretrained=True, pretrained_cfg_overlay={"file": str(file)}
    )
    ours, pictures = (
        sightsmith.create_model("timm:test_vit", weights=file, size=(64, 96)).eval(),
        torch.randn(2, 3, 64, 96),
    )
    assert ours.trunk.transfer_taps == ("s2.patches", "s3.patches", "pooled")
    torch.testing.assert_close(ours(pictures), theirs.eval()(pictures))
    [(patches, prefix)] = theirs.forward_intermediates(pictures, [2], True, norm=True, intermediates_only=True)
    maps, scale, shift = ours.trunk(pictures, ["s2.class", "s2.patches"]), theirs.norm.weight, theirs.norm.bias
    torch.testing.assert_close(maps["s2.class"].flatten(1) * scale + shift, prefix[:, 0])
    torch.testing.assert_close(maps["s2.patches"].movedim(1, 3) * scale + shift, patches.movedim(1, 3))


def test_a_transformers_default_size_and_its_last_pixels():
    assert find_spec(DINOV2).size == (224, 224) and find_spec("timm:vit_base_patch16_384").size == (384, 384)
    network, pictures = sightsmith.create_model("timm:vit_tiny_patch16_224", size=40), torch.zeros(2, 3, 40, 40)
    pictures[1, :, 36:, 36:] = 3
    assert not torch.allclose(*network.eval()(pictures), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050", "regnety_002", "test_byobnet"]
)
def test_each_stage_of_a_timm_model_can_have_its_own_rate(name):
    network, pictures = randomised(find_spec(f"timm:{name}", 64).build(3)), torch.randn(2, 3, 64, 64)
    network.use_transfer_head(network.trunk.transfer_taps, 3)
    stages, depths = list(network.trunk.stage_modules()), network.trunk.parameter_depths()
    assert len(stages) > 4 and depths.keys() == {id(weight) for weight in network.trunk.parameters()}
    staged = torch.nn.Sequential(*network.trunk.stage_modules().values())
    torch.testing.assert_close(staged(pictures).flatten(1), network.trunk(pictures, ["pooled"])["pooled"].flatten(1))


def test_a_transformer_from_training_to_int8_and_on_to_another_size(colours, tmp_path, monkeypatch):
    save_file(small_network("timm:test_vit", size=(64, 64))[1].state_dict(), file := tmp_path / "w.safetensors")
    monkeypatch.setattr(heat, "_occlusion_map", None)  # heat maps take one pass
    classifier = sightsmith.train(colours, tmp_path / "run", model="timm:test_vit", weights=file, size=64)
    [explanation] = sightsmith.explain(classifier, colours / "red/red00.png")
    assert explanation.label == "red" and explanation.heat.max() > 0.5
    result = sightsmith.export(classifier, tmp_path / "m.onnx", int8=True, data=colours)
    assert result["int8"]["top1"] == 1 and result["int8"]["bytes"] < 0.7 * result["fp32"]["bytes"]
    sightsmith.train(colours, tmp_path / "larger", weights=tmp_path / "run", size=96, epochs=1)
    assert read(tmp_path / "larger/recipe.json")["recipe"]["layer_decay"] == 0.75
    assert read(tmp_path / "larger/metrics.json")["top1"] == 1


def test_the_time_left_ignores_warm_up():
    slow_start = [(0, 0), (30, 0.001)]
    assert console.time_left(slow_start) == ""
    assert console.time_left([*slow_start, (31, 0.011), (32, 0.021), (33, 0.031)]) == "01:37 left"
