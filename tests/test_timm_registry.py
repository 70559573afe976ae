"""Our networks as timm's programs use them."""

import pytest
import timm
import torch
from helpers import randomised
from safetensors.torch import save_file
from timm.data import create_transform, resolve_model_data_config
from timm.optim import create_optimizer_v2

import sightsmith
import sightsmith.timm
from sightsmith.networks.catalogue import CATALOGUE, find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.errors import SightsmithError, WeightsUnavailable

THIN = {"width": 0.1}
SHALLOW = {"depths": [1, 1, 1, 1], "widths": [8, 8, 16, 16], "attention": {"head_size": 8}}
SMALL = {
    "sightsmith_googlenet": THIN,
    "sightsmith_inception_v2": THIN,
    "sightsmith_inception_v3": THIN,
    "sightsmith_coatnet_0": {**SHALLOW, "stem_widths": [8, 8]},
    "sightsmith_maxvit_t": {**SHALLOW, "stem_width": 8},
}
COATNET = "sightsmith_coatnet_0"


def small(name=COATNET, **options):
    return timm.create_model(name, **SMALL[name] | {"img_size": 96} | options)


def test_every_network_is_listed_and_only_those_with_weights_as_pretrained():
    assert len(timm.list_models("sightsmith_*")) == len(CATALOGUE)
    pretrained = timm.list_models("sightsmith_*", pretrained=True)
    assert len(pretrained) == sum(bool(entry.checkpoint) for entry in CATALOGUE.values())
    assert "sightsmith_inception_v3.tv_in1k" in pretrained
    assert timm.get_pretrained_cfg("sightsmith_inception_v3").input_size == (3, 299, 299)
    assert timm.get_pretrained_cfg("sightsmith_maxvit_t").mean == CATALOGUE["maxvit-t"].mean


def test_the_classifier_interface(tmp_path):
    ours = randomised(sightsmith.create_model("coatnet-0", 5, size=96, **SMALL[COATNET]))
    save_file(ours.state_dict(), file := tmp_path / "w.safetensors")
    model = small(num_classes=5, checkpoint_path=file).eval()
    pictures = torch.randn(2, 3, 96, 96)
    assert torch.equal(model(pictures), ours(pictures))
    assert resolve_model_data_config(model)["input_size"] == (3, 96, 96)
    assert model.get_submodule(model.pretrained_cfg["first_conv"]).in_channels == 3

    last_map = model.forward_features(pictures)
    features = model.forward_head(last_map, pre_logits=True)
    assert last_map.shape == (2, model.num_features, 3, 3)
    assert torch.equal(model.get_classifier()(features), ours(pictures))

    model.reset_classifier(0)
    assert torch.equal(model(pictures), features)
    model.reset_classifier(0, "max")
    assert torch.equal(model(pictures), ours.head.features({"s4": last_map.amax((2, 3), keepdim=True)}))
    model.reset_classifier(0, "")
    torch.testing.assert_close(model(pictures)[:, :, 0, 2], ours.head.features({"s4": last_map[:, :, :1, 2:]}))
    model.reset_classifier(7, "avg")
    assert model(pictures).shape == (2, model.num_classes) == (2, 7)

    grey = small(num_classes=5, in_chans=1, pretrained=True, pretrained_cfg_overlay={"file": str(file)}).eval()
    torch.testing.assert_close(grey(pictures[:, :1]), ours(pictures[:, :1].expand(-1, 3, -1, -1)))


def test_the_training_scripts_arguments_take_effect():
    options = {"drop_rate": 0.3, "drop_path_rate": 0.2, "bn_momentum": 0.5, "bn_eps": 0.01, "output_stride": 32}
    model = small(**options, scriptable=False, drop_block_rate=None, dtype=torch.float64)
    norm = model.trunk.stages.s0[0].norm1
    assert (model.head.dropout.p, model.trunk.stages.s4[0].drop.rate) == pytest.approx((0.3, 0.2))
    assert (norm.momentum, norm.eps, norm.weight.dtype) == (0.5, 0.01, torch.float64)

    groups = create_optimizer_v2(model, "adamw", lr=1, weight_decay=0.1, layer_decay=0.5).param_groups
    group_of = {parameter: group for group in groups for parameter in group["params"]}
    assert group_of[model.head.linear.weight]["lr_scale"] == 1
    assert group_of[norm.weight]["lr_scale"] == 0.5**5
    assert group_of[model.trunk.stages.s4[0].attention.bias.table]["weight_decay"] == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (COATNET, {"pretrained": True}, "no public weights.*sightsmith_inception_v3"),
        (COATNET, {"scriptable": True}, "TorchScript"),
        (COATNET, {"output_stride": 16}, "no dilated form"),
        (COATNET, {"drop_block_rate": 0.1}, "no DropBlock"),
        (COATNET, {"global_pool": "catavgmax"}, "global_pool takes"),
        (COATNET, {"attn_drop_rate": 0.1}, "attn_drop_rate"),
        ("sightsmith_inception_v3", {"drop_path_rate": 0.1}, "no residual blocks"),
        ("sightsmith_inception_v3", {"pretrained": True}, "not made for these changes"),
    ],
)
def test_what_cannot_be_met_is_refused(name, options, message):
    with pytest.raises(SightsmithError, match=message):
        small(name, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sightsmith_inception_v3", COATNET, "sightsmith_maxvit_t"])
def test_timms_feature_interface(name):
    pictures = torch.randn(2, 3, 96, 128)
    torch.manual_seed(0)
    features = small(name, features_only=True, out_indices=(1, 3))
    assert isinstance(features.feature_info, timm.models.FeatureInfo)
    assert features.feature_info.reduction() == [4, 16]
    first_width, second_width = features.feature_info.channels()
    maps = features(pictures)
    assert [x.shape[1:] for x in maps] == [(first_width, 24, 32), (second_width, 6, 8)]

    for kind in ("fx", "getter", "hook"):
        torch.manual_seed(0)
        other = small(name, features_only=True, out_indices=(1, 3), feature_cls=kind)
        torch.testing.assert_close(other(pictures), maps)

    model = small(name).eval()
    last_map, intermediates = model.forward_intermediates(pictures)
    assert [x.shape[1] for x in intermediates] == [level["num_chs"] for level in model.feature_info]
    assert torch.equal(last_map, model.forward_features(pictures))


@pytest.mark.slow
def test_export_and_compile_give_one_graph():
    model = small().eval()
    pictures = torch.randn(2, 3, 96, 128)
    assert torch.equal(torch.export.export(model, (pictures,)).module()(pictures), model(pictures))
    torch.compiler.reset()
    assert torch.equal(torch.compile(model, fullgraph=True, backend="eager")(pictures), model(pictures))


@pytest.mark.slow
@pytest.mark.parametrize("features_only", [False, True])
def test_gradient_checkpointing_runs_blocks_again_for_the_same_gradients(features_only):
    model = small(features_only=features_only, feature_cls="list").eval()
    stem = model.trunk.stages.s0[0]
    pictures = torch.randn(2, 3, 64, 64)
    [expected] = torch.autograd.grad(model(pictures)[-1].sum(), stem.conv1.weight)

    calls = []
    stem.register_forward_pre_hook(lambda *_: calls.append(1))
    model.set_grad_checkpointing()
    [gradient] = torch.autograd.grad(model(pictures)[-1].sum(), stem.conv1.weight)
    assert len(calls) == 2
    assert torch.equal(gradient, expected)


@pytest.mark.slow
def test_a_model_saved_by_timm_opens_again(tmp_path):
    from timm.models._hub import save_for_hf

    model = randomised(small(num_classes=4, in_chans=2))
    save_for_hf(model, tmp_path, model_args=SMALL[COATNET], safe_serialization=True)
    pictures = torch.randn(2, 2, 96, 96)
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(pictures), model(pictures))


def assert_a_step_lowers_the_loss(model):
    model.double()  # The step is tiny, since a deep network with random weights is far from linear.
    pictures = torch.randn(2, 1, 64, 96).double()
    masks = (pictures > 0).double()

    def loss():
        torch.manual_seed(0)
        return torch.nn.functional.binary_cross_entropy_with_logits(model(pictures), masks)

    before = loss()
    before.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.encoder.model.trunk.parameters())
    torch.optim.SGD(model.parameters(), lr=1e-9).step()
    assert loss() < before


@pytest.mark.slow
@pytest.mark.parametrize(("decoder", "name"), [*(("Unet", name) for name in SMALL), ("FPN", "sightsmith_inception_v3")])
def test_a_segmenter_trains(decoder, name):
    smp = pytest.importorskip("segmentation_models_pytorch")
    model = getattr(smp, decoder)(f"tu-{name}", encoder_weights=None, in_channels=1, **SMALL[name])
    assert_a_step_lowers_the_loss(model)


@pytest.mark.slow
def test_vit_rel_trains_under_the_decoder_for_transformers():
    smp = pytest.importorskip("segmentation_models_pytorch")
    decoder = {"decoder_intermediate_channels": (8, 8, 8, 8), "decoder_fusion_channels": 8, "decoder_readout": "ignore"}
    encoder = {"depths": [4], "widths": [32], "stem_widths": [32, 32]}
    model = smp.DPT("tu-sightsmith_vit_rel", encoder_weights=None, in_channels=1, **decoder, **encoder)
    assert_a_step_lowers_the_loss(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception-v3", "coatnet-nano-rw"])
@torch.no_grad()
def test_public_weights_through_timm(name):
    try:
        locate_weights("auto", find_spec(name))
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")
    reference = timm.create_model(CATALOGUE[name].checkpoint, pretrained=True).eval()
    model = timm.create_model("sightsmith_" + name.replace("-", "_"), pretrained=True).eval()
    config = resolve_model_data_config(model)
    assert config == resolve_model_data_config(reference)
    pictures = create_transform(**config)(torch.rand(3, 320, 400))[None]
    torch.testing.assert_close(model(pictures), reference(pictures), atol=1e-4, rtol=0)
