"""`create_model` as a source of backbones: features, channels, other sizes, and PyTorch's tracers."""

import json
from dataclasses import dataclass, replace

import pytest
import timm
import torch
from helpers import TINY, randomised
from safetensors.torch import save_file
from timm.data import resolve_model_data_config
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from sightsmith.images.preprocessing import Preprocessing
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.conventions.channels import adapt_filters
from sightsmith.networks.creation import create_model
from sightsmith.networks.network import Head, Network, Spec, StagedTrunk
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.errors import SightsmithError, WeightsUnavailable

THIN = {"width": 0.1, "depth": 0.3}
SHALLOW = {"depths": [1, 1, 1, 1], "widths": [8, 8, 16, 16], "attention": {"head_size": 8}, "stochastic_depth": 0.1}
SMALL = {
    "googlenet": {**THIN, "size": 64},
    "inception-v2": {**THIN, "size": 80},
    "inception-v3": {**THIN, "size": 80},
    "inception-quick": {"width": 0.2},
    "coatnet-0": {**SHALLOW, "stem_widths": [8, 8], "size": 64},
    "coatnet-nano-rw": {**SHALLOW, "stem_widths": [8, 8], "size": 64},
    "maxvit-t": {**SHALLOW, "stem_width": 8, "size": 64},
    "vit-rel": {"depths": [3], "widths": [32], "stem_widths": [32, 32], "size": 64},
}
HIDDEN = replace(TINY, head="hidden")


def small(name, *arguments, **options):
    return create_model(name, *arguments, **SMALL[name] | options)


def saved(network, folder):
    save_file(network.state_dict(), folder / "w.safetensors")
    return folder / "w.safetensors"


def slow_except(*names):
    return [pytest.param(name, marks=[] if name in names else pytest.mark.slow) for name in SMALL]


def test_no_classes_gives_the_input_of_the_classifying_layer(tmp_path):
    whole = randomised(create_model(HIDDEN, 5))
    pooled = create_model(HIDDEN, 0, saved(whole, tmp_path)).eval()
    pictures = torch.randn(2, 3, 16, 16)
    assert pooled(pictures).shape == (2, pooled.num_features)
    assert torch.equal(whole.head.linear(pooled(pictures)), whole(pictures))
    assert torch.equal(create_model(HIDDEN, 0, saved(pooled, tmp_path)).eval()(pictures), pooled(pictures))


def test_pooled_features_never_pass_through_a_random_layer(tmp_path):
    tuned = create_model(HIDDEN)
    tuned.use_transfer_head(["s1", "s2"], 3)
    pooled = create_model(HIDDEN, 0, saved(randomised(tuned), tmp_path)).eval()
    pictures = torch.randn(2, 3, 16, 16)
    assert torch.equal(pooled(pictures), tuned.trunk(pictures, ["s2"])["s2"].mean((2, 3)))


def test_pooled_features_have_no_dropout_and_no_idle_parameters():
    network = small("googlenet", 0)
    pictures = torch.randn(2, 3, 64, 64)
    assert torch.equal(network(pictures), network(pictures))
    network(pictures).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("in_chans", [1, 2, 4, 7])
def test_adapted_filters_answer_a_grey_picture_as_before(in_chans, tmp_path):
    original = randomised(create_model(TINY, 3))
    adapted = create_model(TINY, 3, saved(original, tmp_path), in_chans=in_chans).eval()
    grey = torch.randn(2, 1, 16, 16)
    torch.testing.assert_close(adapted(grey.expand(-1, in_chans, -1, -1)), original(grey.expand(-1, 3, -1, -1)))
    assert len(adapted.mean) == len(adapted.std) == adapted.input_size[0] == in_chans

    pictures = torch.randn(2, in_chans, 16, 16)
    again = create_model(TINY, 3, saved(adapted, tmp_path), in_chans=in_chans).eval()
    assert torch.equal(again(pictures), adapted(pictures))


def test_each_channel_takes_its_own_colours_filter():
    weight = torch.tensor([2.0, 4, 8]).view(1, 3, 1, 1)
    assert adapt_filters(weight, 2).flatten().tolist() == [6, 8]
    assert adapt_filters(weight, 4).flatten().tolist() == [1, 4, 8, 1]


def test_random_filters_differ_between_channels():
    weight = create_model(TINY, in_chans=4).trunk.stages.s0[0].conv1.weight
    assert not torch.equal(weight[:, 0], weight[:, 3])


class Normalise(nn.Module):
    def forward(self, x):
        return x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)


@dataclass(frozen=True, kw_only=True)
class NormalisingSpec(Spec):
    def build(self, num_classes):
        trunk = StagedTrunk()
        trunk.add_stage("s0", [Normalise(), nn.Conv2d(3, 4, 3)], 4)
        return Network(trunk, Head(["s0"], 4, num_classes))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("coatnet-0", {"pretrained": True}, "no public weights.*inception-v3"),
        ("inception-v3", {"pretrained": True, "width": 0.5}, "no public weights"),
        ("inception-v3", {"pretrained": True, "weights": "w.pt"}, "either it or `weights`"),
        (TINY, {"pretrained": "false"}, "True or False"),
        (TINY, {"num_classes": -1}, "at least 0"),
        (TINY, {"in_chans": 0}, "at least 1"),
        (TINY, {"in_chans": 1.5}, "whole number"),
        (TINY, {"num_classes": True}, "whole number"),
        (TINY, {"drop_path_rate": 0.1}, "give 'stochastic_depth'"),
        (TINY, {"global_pool": "max"}, "import sightsmith.timm"),
        (TINY, {"out_indices": [0]}, "add features_only=True"),
        (TINY, {"features_only": True, "out_indices": [3]}, "from 0 to 2"),
        (TINY, {"features_only": True, "out_indices": 4}, "the last 1 to 3"),
        ("timm:test_resnet", {"features_only": True, "out_indices": [9]}, "cannot give these feature maps"),
        (NormalisingSpec(size=(8, 8)), {"in_chans": 1}, "needs three colours"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(SightsmithError, match=message):
        create_model(name, **options)


@pytest.mark.parametrize("name", slow_except("googlenet", "inception-v3", "vit-rel"))
def test_feature_maps_have_the_channels_and_strides_that_are_told(name):
    network = small(name, features_only=True, in_chans=1)
    reductions = {"vit-rel": [16, 16, 16], "inception-quick": [1, 2, 4, 8]}.get(name, [2, 4, 8, 16, 32])
    assert network.feature_info.reduction() == reductions
    shapes = [x.shape[1:] for x in network(torch.randn(2, 1, 64, 100))]
    channels = network.feature_info.channels()
    assert shapes == [(width, 64 // step, -(-100 // step)) for width, step in zip(channels, reductions, strict=True)]


def test_out_indices_choose_maps_and_drop_later_layers(tmp_path):
    whole = randomised(create_model(TINY, 3))
    network = create_model(TINY, weights=saved(whole, tmp_path), features_only=True, out_indices=(-2, 0)).eval()
    pictures = torch.randn(2, 3, 16, 16)
    expected = whole.trunk(pictures, ["s0", "s1"])
    torch.testing.assert_close(network(pictures), [expected["s1"], expected["s0"]], atol=0, rtol=0)
    assert network.feature_info.reduction() == [4, 2]
    network(pictures)[0].sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("name", ["test_resnet", pytest.param("test_vit", marks=pytest.mark.slow)])
def test_timm_models_follow_the_same_conventions(name, tmp_path):
    reference = randomised(timm.create_model(name))
    file = saved(reference, tmp_path)
    grey = torch.randn(2, 1, 160, 160)
    rgb = grey.expand(-1, 3, -1, -1)
    close = {"atol": 1e-3, "rtol": 1e-3}

    pooled = create_model(f"timm:{name}", 0, file, in_chans=1).eval()
    expected = reference.forward_head(reference.forward_features(rgb), pre_logits=True)
    torch.testing.assert_close(pooled(grey), expected, **close)

    maps = create_model(f"timm:{name}", weights=file, in_chans=1, features_only=True, out_indices=(1, 2)).eval()
    expected = reference.forward_intermediates(rgb, [1, 2], intermediates_only=True)
    torch.testing.assert_close(maps(grey), expected, **close)
    assert maps.feature_info.channels() == [x.shape[1] for x in expected]


def test_a_timm_transformer_does_not_cut_a_larger_picture():
    with pytest.raises(SightsmithError, match="built for 32x32"):
        create_model("timm:test_vit", 0, size=32)(torch.zeros(1, 3, 32, 48))


def test_a_network_tells_its_input(tmp_path):
    network = create_model(TINY, size="16x24")
    default = Preprocessing(size=(16, 24))
    assert (network.input_size, network.mean, network.std) == ((3, 16, 24), default.mean, default.std)

    save_file(network.state_dict(), tmp_path / "model.safetensors")
    stored = {"mean": [0.1, 0.2, 0.6], "std": [1, 2, 3], "fit": "squash", "crop_fraction": 0.5}
    (tmp_path / "model.json").write_text(json.dumps({"preprocessing": stored}), "utf-8")
    config = resolve_model_data_config(create_model(TINY, weights=tmp_path))
    assert (config["mean"], config["std"]) == ((0.1, 0.2, 0.6), (1, 2, 3))
    assert (config["input_size"], config["crop_mode"], config["crop_pct"]) == ((3, 16, 16), "squash", 0.5)
    assert create_model(TINY, weights=tmp_path, in_chans=1).mean == pytest.approx((0.3,))


@pytest.mark.parametrize("name", ["coatnet-0", "maxvit-t"])
def test_another_size_at_run_time_equals_the_network_built_for_it(name, tmp_path):
    network = randomised(small(name, 3))
    file = saved(network, tmp_path)
    for size in [(96, 128), (70, 45)]:
        pictures = torch.randn(2, 3, *size)
        torch.testing.assert_close(network(pictures), small(name, 3, file, size=size).eval()(pictures))


def test_maxvits_groups_grow_with_the_picture():
    maps = small("maxvit-t").attention_maps(torch.randn(1, 3, 96, 130))
    assert {weights.shape[4:] for weights in maps.values()} == {(3, 5)}


@pytest.mark.parametrize("name", slow_except("maxvit-t"))
@pytest.mark.filterwarnings("ignore:.*nodes obtained by tracing")
def test_fx_extracts_features_at_any_size(name):
    network = randomised(small(name, 3))
    *_, stage = network.trunk.widths
    extractor = create_feature_extractor(network, {f"trunk.stages.{stage}": "map", "head.linear": "logits"})
    for size in [network.input_size[1:], (75, 110)]:
        pictures = torch.randn(2, 3, *size)
        expected = {"map": network.trunk(pictures, [stage])[stage], "logits": network(pictures)}
        torch.testing.assert_close(extractor(pictures), expected, atol=0, rtol=0)
    assert extractor.train()(pictures)["logits"].shape == (2, 3)
    with pytest.raises(AssertionError, match="no auxiliary heads"):
        extractor(pictures, True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "features_only"), [*((name, False) for name in SMALL), ("inception-quick", True)])
def test_export_and_compile_give_one_graph(name, features_only):
    network = randomised(small(name, 3, features_only=features_only))
    pictures = torch.randn(2, 3, 75, 110)
    for is_training in (False, True):
        network.train(is_training)
        torch.compiler.reset()
        exported = torch.export.export(network, (pictures,)).module()
        compiled = torch.compile(network, fullgraph=True, backend="eager")
        outputs = []
        for module in (network, exported, compiled):
            torch.manual_seed(0)
            outputs.append(module(pictures))
        torch.testing.assert_close(outputs[1:], [outputs[0]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception-v3", "coatnet-nano-rw", "timm:resnet18.a1_in1k"])
@torch.no_grad()
def test_pretrained_is_timms_network(name):
    try:
        file = locate_weights("auto", find_spec(name))
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")
    timm_name = file.parents[2].name.rpartition("--")[2]
    reference = timm.create_model(timm_name, pretrained=True).eval()
    network = create_model(name, pretrained=True).eval()
    pictures = torch.randn(1, *network.input_size)
    torch.testing.assert_close(network(pictures), reference(pictures), atol=1e-4, rtol=0)

    ours, theirs = resolve_model_data_config(network), resolve_model_data_config(reference)
    assert ours == theirs
    other_classes = create_model(name, 7, pretrained=True).eval()
    assert torch.equal(other_classes.features(pictures), network.features(pictures))


@pytest.mark.slow
def test_compiled_maxvit_gets_a_graph_of_plain_sizes_for_each_picture_size():
    network = small("maxvit-t", 3, depths=[1], widths=[8]).eval()
    graphs = []

    def keep_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend=keep_graph)
    for size in [(64, 64), (96, 130), (128, 162)]:
        pictures = torch.randn(2, 3, *size)
        assert torch.equal(compiled(pictures), network(pictures))
    assert len(graphs) == 3
