"""timm models in sightsmith, against timm's own forward pass and preprocessing."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from helpers import read
from PIL import Image
from safetensors.torch import save_file

import sightsmith
from sightsmith import SightsmithError
from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.heat import picture_heat_map
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.creation import create_model
from sightsmith.networks.timm_models import token_trunk
from sightsmith.networks.timm_models.spec import timm_pretrained_config


def perturb_weights(model):
    """Move the model's statistics, biases and scales off their initial values, which would hide a lost layer."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.7, 1.3)
        elif tensor.is_floating_point() and tensor.ndim == 1:
            tensor.add_(torch.randn_like(tensor) * 0.1)
        elif tensor.is_floating_point() and not tensor.any():
            tensor.normal_(std=0.02)
    return model.eval()


@torch.no_grad()
def check_against_timm(name, folder, size=None, **model_args):
    """Check that a checkpoint gives timm's logits and takes a transfer head. Return our network and the pictures."""
    spec = replace(find_spec(f"timm:{name}", size), model_args=model_args)
    size_option = {"img_size": spec.size[0]} if timm_pretrained_config(name).fixed_input_size else {}
    reference = perturb_weights(timm.create_model(name, num_classes=7, **size_option, **model_args))
    file = folder / "w.safetensors"
    save_file({key: value.contiguous().clone() for key, value in reference.state_dict().items()}, file)

    pictures = torch.randn(2, 3, *spec.size) + torch.randn(2, 3, 1, 1)
    expected = reference(pictures)
    ours = create_model(spec, 7, file).eval()
    torch.testing.assert_close(ours(pictures), expected, rtol=0, atol=1e-4 * expected.abs().max().item())

    transfer = create_model(spec, 3, file).eval()
    transfer.use_transfer_head(transfer.trunk.head_taps, 3)
    assert transfer(pictures[:1]).isfinite().all()
    file.unlink()
    return ours, pictures


@pytest.mark.parametrize(
    "name",
    ["shvit_s1", "efficientvit_m0", "levit_128s", "volo_d1_224", "deit_tiny_distilled_patch16_224", "caformer_s18"],
)
def test_a_head_of_several_layers_is_kept_whole(name, tmp_path):
    size = None if name in ("efficientvit_m0", "levit_128s") else 64
    ours, pictures = check_against_timm(name, tmp_path, size)
    torch.save(ours.state_dict(), tmp_path / "ours.pt")
    again = create_model(f"timm:{name}", 7, tmp_path / "ours.pt", size)
    assert torch.equal(again.eval()(pictures), ours(pictures))


def small_model_name(family):
    """Return the model with the fewest parameters among a few of a timm family whose names suggest a small one."""

    def count_parameters(name):
        with torch.device("meta"):
            return sum(weight.numel() for weight in timm.create_model(name).parameters())

    names = timm.list_models(module=family, exclude_filters=["test_*", "*_enc"])
    small = [
        name for name in names if any(word in name for word in ("tiny", "nano", "atto", "small", "18", "b0", "base"))
    ]
    base_models_last = sorted(small or names, key=lambda name: "base" in name)
    return min(base_models_last[:8], key=count_parameters)


# These are checked too, for their heads.
OTHER_HEADS = """crossvit_9_240 efficientvim_m1_dist pit_ti_distilled_224 iformer_l_distilled levit_conv_128s
convformer_s18 poolformerv2_s12 tf_mobilenetv3_small_075 mobilenetv4_conv_small_050 flexivit_small"""


@pytest.mark.slow
@pytest.mark.parametrize("family", [*timm.list_modules(), *OTHER_HEADS.split()])
def test_a_small_model_of_every_family_gives_timms_logits(family, tmp_path):
    name = small_model_name(family) if family in timm.list_modules() else family
    size = 224 if timm_pretrained_config(name).input_size[1] > 384 else None
    model_args = {"depth": 2} if family == "deepseek_vit" else {}
    check_against_timm(name, tmp_path, size, **model_args)


@pytest.mark.parametrize("classes", [1000, 3])
def test_a_timm_model_that_differs_from_timm_is_refused(classes, tmp_path, monkeypatch):
    save_file(perturb_weights(timm.create_model("test_vit")).state_dict(), tmp_path / "w.safetensors")
    create_model("timm:test_vit", classes, tmp_path / "w.safetensors")
    monkeypatch.setattr(token_trunk._Embedding, "forward", lambda self, x: self.add_positions(self.patches(-x)))
    with pytest.raises(SightsmithError, match="other answers here than in timm"):
        create_model("timm:test_vit", classes, tmp_path / "w.safetensors")


def write_timm_folder(folder, name, **settings):
    """Write a model of the three colours as timm publishes one, with `settings` as its `pretrained_cfg`."""
    reference = perturb_weights(timm.create_model(name, num_classes=3))
    folder.mkdir()
    save_file(reference.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "label_names": ["blue", "green", "red"], "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))


def photo(width, height):
    """Return a picture of smooth random colours."""
    noise = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)


def test_a_whole_head_is_saved_exported_explained_and_trained_on(colours, tmp_path, monkeypatch):
    # The head is what matters here, and the full trunk takes half a minute to export.
    create = timm.models.shvit._create_shvit
    small = {"embed_dim": (32, 32, 32), "depth": (1, 1, 1), "partial_dim": (8, 8, 8), "types": ("i", "i", "s")}
    monkeypatch.setattr(timm.models.shvit, "_create_shvit", lambda name, **given: create(name, **given | small))
    write_timm_folder(tmp_path / "timm", "shvit_s1", input_size=[3, 64, 64])
    model = sightsmith.load("timm:shvit_s1", weights=tmp_path / "timm")
    picture = photo(90, 70)
    model.save(tmp_path / "saved")
    assert sightsmith.load(tmp_path / "saved").predict(picture) == model.predict(picture)
    assert sightsmith.export(tmp_path / "saved", tmp_path / "m.onnx")["fp32"]["agreement"] == 1
    assert picture_heat_map(model, picture, 0).shape == (70, 90)
    for weights in ("saved", "timm"):
        out = tmp_path / f"from-{weights}"
        sightsmith.train(colours, out, model="timm:shvit_s1", weights=tmp_path / weights, epochs=1)
        assert read(out / "model.json")["network"]["head_classes"] == (3 if weights == "saved" else 0)


@pytest.mark.parametrize(
    ("mode", "fraction"),
    [
        ("border", 1.0),
        pytest.param("border", 0.9, marks=pytest.mark.slow),
        pytest.param("border", 1.15, marks=pytest.mark.slow),
        ("center", 1.15),
        pytest.param("squash", 1.15, marks=pytest.mark.slow),
    ],
)
def test_borders_are_timms_in_prediction_training_export_and_heat(mode, fraction, colours, tmp_path):
    settings = {"crop_mode": mode, "crop_pct": fraction, "input_size": (3, 64, 64), "mean": (0.2, 0.4, 0.6)}
    write_timm_folder(tmp_path / "timm", "test_resnet", **settings)
    model = sightsmith.load("timm:test_resnet", weights=tmp_path / "timm")
    preprocessing = model.config.preprocessing
    transform = timm.data.create_transform(interpolation=preprocessing.interpolation, normalize=False, **settings)

    # The graph is made to give its preprocessed pixels as well.
    sightsmith.export(model, tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    graph.graph.output.append(onnx.ValueInfoProto(name="pixels"))
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    for sides in ((128, 85), (128, 87), (50, 121), (77, 77), (100, 96), (20, 13)):
        picture = photo(*sides)
        expected = transform(picture).permute(1, 2, 0).numpy().astype(int)
        decoded = preprocessing.read(picture)
        for pixels in (
            preprocessing.pixels(decoded),
            np.asarray(Augmentation(crop="none").crop_picture(decoded, preprocessing, None)),
            session.run(["pixels"], {"pictures": np.asarray(picture)[None]})[0][0],
        ):
            assert np.abs(pixels - expected).mean() < 0.5
        heat = picture_heat_map(model, decoded, 0)
        assert heat.shape == decoded.size[::-1] and heat.max() > 0

    assert sightsmith.load(tmp_path / "m.onnx").config.preprocessing == preprocessing
    trained = sightsmith.train(colours, tmp_path / "run", weights=tmp_path / "timm")
    assert trained.config.preprocessing == preprocessing


def test_a_stored_fraction_above_one_still_keeps_the_whole_picture():
    stored = Preprocessing(size=(32, 32), crop_fraction=1.15)
    picture = photo(60, 40)
    assert np.array_equal(stored.pixels(picture), replace(stored, crop_fraction=1.0).pixels(picture))


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "vit_relpos_small_patch16_224"])
def test_a_timm_model_takes_any_size_that_timm_builds(name):
    assert sightsmith.create_model(f"timm:{name}", 3, size=100)(torch.zeros(2, 3, 100, 100)).shape == (2, 3)


def test_an_option_that_a_timm_model_lacks_is_named():
    with pytest.raises(SightsmithError, match="has no stochastic depth"):
        sightsmith.create_model("timm:densenet121", 3, stochastic_depth=0.1)
    with pytest.raises(SightsmithError, match="has no option 'heads'"):
        sightsmith.create_model("timm:test_resnet", 3, model_args={"heads": 2})


def test_only_the_option_at_fault_is_named():
    model_args = {"act_layer": "silu", "heads": 2}
    with pytest.raises(SightsmithError, match="has no option 'heads' that takes 2"):
        sightsmith.create_model("timm:test_resnet", 3, stochastic_depth=0.1, model_args=model_args)
