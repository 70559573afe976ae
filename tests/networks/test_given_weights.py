"""Checkpoints that the user gives: how their configs are obeyed, and how a bare state dict is recognised."""

import argparse
import json

import pytest
import timm
import torch
from helpers import pictures_of, randomised, read
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features.backbone import choose_backbone
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.creation import create_model
from sightsmith.networks.weights.public import public_checkpoint_name
from sightsmith.networks.weights.recognition import CANDIDATES, LOOKALIKES
from sightsmith.training.config import TrainConfig


def backbone_for(weights, **options):
    """Return the backbone that `train` would start from, with these weights and options."""
    return choose_backbone(TrainConfig.parse({"weights": str(weights), **options}), pictures_of(224), 0, None)


def edit_config(folder, **changes):
    """Set top-level keys of the folder's config.json."""
    (folder / "config.json").write_text(json.dumps(read(folder / "config.json") | changes))


@pytest.fixture
def folder(tmp_path):
    """A model saved by timm, with another activation. That changes no shape, so only the config tells of it."""
    reference = randomised(timm.create_model("test_resnet", num_classes=3, act_layer="silu"))
    save_for_hf(
        reference, tmp_path / "timm", {"label_names": ["x", "y", "z"]}, {"act_layer": "silu"}, safe_serialization=True
    )
    settings = read(tmp_path / "timm/config.json")["pretrained_cfg"] | {
        "input_size": [3, 48, 48],
        "mean": [0.1, 0.2, 0.3],
    }
    edit_config(tmp_path / "timm", pretrained_cfg=settings)
    return tmp_path / "timm"


@pytest.mark.parametrize("inside", ["", "model.safetensors"])
def test_a_timm_folder_answers_as_in_timm(folder, colours, inside):
    reference = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    expected = reference(transform(Image.open(colours / "red/red00.png"))[None]).softmax(1)[0]
    [answer] = sightsmith.load("timm:test_resnet", weights=folder / inside).predict(colours / "red/red00.png")
    probabilities = {guess.label: guess.probability for guess in answer.top}
    assert probabilities == pytest.approx(dict(zip("xyz", expected.tolist(), strict=True)), abs=1e-3)
    pictures = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(
        create_model("timm:test_resnet", 3, folder / inside).eval()(pictures), reference(pictures)
    )


def test_a_run_keeps_what_the_config_said(folder, colours, tmp_path):
    config = sightsmith.train(colours, tmp_path / "run", weights=folder).config
    assert (config.spec.model_args["act_layer"], config.spec.size, config.preprocessing.mean) == (
        "silu",
        (48, 48),
        (0.1, 0.2, 0.3),
    )
    assert backbone_for(tmp_path / "run", model="timm:test_resnet").spec == config.spec
    assert backbone_for(folder, model="timm:test_resnet", size=160).spec.size == (160, 160)
    with pytest.raises(SightsmithError, match="made for timm:test_resnet"):
        backbone_for(tmp_path / "run", model="timm:resnet18")
    with pytest.raises(SightsmithError, match="is a run"):
        sightsmith.load("timm:test_resnet", weights=tmp_path / "run")


@pytest.mark.parametrize("model", ["timm:resnet18", "inception-v3", "coatnet-mini"])
def test_a_model_that_contradicts_the_config_is_refused(folder, model):
    for call in (backbone_for, lambda weights, model: sightsmith.load(model, weights=weights)):
        with pytest.raises(SightsmithError, match=r"made for timm:test_resnet.*not the network that you named"):
            call(folder, model=model)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "inception-v3"),
        ({"model_args": {"global_pool": "avg", "in_chans": 3, "num_classes": 4}}, "inception-v3"),
        ({"model_args": {"global_pool": "max"}}, "timm:inception_v3"),
    ],
)
def test_our_own_network_is_taken_only_if_it_is_the_same(folder, changes, name):
    (folder / "config.json").write_text(json.dumps({"architecture": "inception_v3"} | changes))
    assert backbone_for(folder).name == name


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ({"2": "c", "0": "a", "1": "b"}, ["a", "b", "c"]),
        ({"1": "b"}, ["0", "b", "2"]),
        (["a", "a", "b"], ["a (0)", "a (1)", "b"]),
    ],
)
def test_label_names_in_each_of_timms_forms(folder, names, classes):
    edit_config(folder, label_names=names)
    assert sightsmith.load("timm:test_resnet", weights=folder).classes == classes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_names": ["a", "b"]}, "no head for the 2 classes"),
        ({"label_names": None}, "no known classes"),
        ({"architecture": "hf-hub:a/b"}, "cannot be built here"),
        ({"model_args": {"checkpoint_path": "other.pth"}}, "take out checkpoint_path"),
        ({"model_args": {"no_such": 1}}, "no_such"),
        ({"model_args": {"in_chans": 1}}, "1 channels"),
        ({"model_args": [1]}, "'model_args'"),
        ({"pretrained_cfg": {"crop_mode": "other"}}, "crop_mode 'other'"),
    ],
)
def test_a_config_that_cannot_be_obeyed_is_refused(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(SightsmithError, match=message):
        sightsmith.load("timm:test_resnet", weights=folder)


def test_a_checkpoint_of_timms_training_script(tmp_path):
    reference = randomised(timm.create_model("test_resnet", num_classes=3, act_layer="silu"))
    flags = {"img_size": 48, "input_size": None, "mean": [0.3], "interpolation": "", "gp": None, "num_classes": 3}
    args = argparse.Namespace(model="test_resnet", model_kwargs={"act_layer": "silu"}, **flags)
    unaveraged = timm.create_model("test_resnet", num_classes=3).state_dict()
    checkpoint = {
        "arch": "test_resnet",
        "args": args,
        "state_dict": unaveraged,
        "state_dict_ema": reference.state_dict(),
    }
    file = tmp_path / "model_best.pth.tar"
    torch.save(checkpoint, file)

    backbone = backbone_for(tmp_path)
    pictures = torch.randn(2, 3, 48, 48)
    assert (backbone.name, backbone.spec.size, backbone.preprocessing.mean) == (
        "timm:test_resnet",
        (48, 48),
        (0.3,) * 3,
    )
    torch.testing.assert_close(create_model("timm:test_resnet", 3, file).eval()(pictures), reference(pictures))

    torch.save(checkpoint, tmp_path / "last.pth.tar")
    with pytest.raises(SightsmithError, match=r"several checkpoints \(last.pth.tar, model_best"):
        backbone_for(tmp_path)


def test_a_bare_state_dict_is_taken_only_for_the_one_network_that_it_can_be(tmp_path):
    file = tmp_path / "w.safetensors"
    save_file(timm.create_model("tf_mobilenetv3_large_100").state_dict(), file)
    with pytest.raises(SightsmithError, match="timm:mobilenetv3_large_100, timm:tf_mobilenetv3_large_100 alike"):
        backbone_for(file)
    save_file(timm.create_model("coatnet_nano_rw_224").state_dict(), file)
    assert backbone_for(file).name == "coatnet-nano-rw"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deit3_small_patch16_224", "maxvit_tiny_tf_384"])
def test_weights_that_would_fit_only_when_resized_are_not_recognised(name, tmp_path):
    file = tmp_path / "w.safetensors"
    save_file(timm.create_model(name).state_dict(), file)
    with pytest.raises(SightsmithError, match="fits none of"):
        backbone_for(file)


@pytest.mark.slow
@pytest.mark.parametrize("name", CANDIDATES)
def test_every_lookalike_in_timm_is_listed(name):
    def shapes(architecture):
        with torch.device("meta"):
            return {key: value.shape for key, value in timm.create_model(architecture).state_dict().items()}

    checkpoint = public_checkpoint_name(find_spec(name))
    architecture = checkpoint.split(".")[0]
    family = timm.models.model_entrypoint(architecture).__module__.rpartition(".")[2]
    pattern = "*vit*small*" if architecture.startswith("vit") else f"*{architecture[:3]}*"
    relatives = timm.list_models(pattern, family, exclude_filters=architecture)

    candidate_shapes = shapes(architecture)
    lookalikes = tuple(relative for relative in relatives if shapes(relative) == candidate_shapes)
    assert lookalikes == LOOKALIKES.get(checkpoint, ())
