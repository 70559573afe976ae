"""Weights that the user gives are read as they describe themselves."""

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
from sightsmith.networks.weights.public import checkpoint_name
from sightsmith.networks.weights.recognition import CANDIDATES, LOOKALIKES
from sightsmith.training.config import TrainConfig


def chosen(weights, **options):
    return choose_backbone(TrainConfig.parse({"weights": str(weights), **options}), pictures_of(224), 0, None)


def edit(folder, **changes):
    (folder / "config.json").write_text(json.dumps(read(folder / "config.json") | changes))


@pytest.fixture
def folder(tmp_path):
    """Its activation changes no shape, so only the config tells of it."""
    theirs = randomised(timm.create_model("test_resnet", num_classes=3, act_layer="silu"))
    save_for_hf(
        theirs, tmp_path / "timm", {"label_names": ["x", "y", "z"]}, {"act_layer": "silu"}, safe_serialization=True
    )
    settings = read(tmp_path / "timm/config.json")["pretrained_cfg"] | {
        "input_size": [3, 48, 48],
        "mean": [0.1, 0.2, 0.3],
    }
    edit(tmp_path / "timm", pretrained_cfg=settings)
    return tmp_path / "timm"


@pytest.mark.parametrize("inside", ["", "model.safetensors"])
def test_a_timm_folder_answers_as_in_timm(folder, colours, inside):
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    expected = theirs(transform(Image.open(colours / "red/red00.png"))[None]).softmax(1)[0]
    [answer] = sightsmith.load("timm:test_resnet", weights=folder / inside).predict(colours / "red/red00.png")
    found = {guess.label: guess.probability for guess in answer.top}
    assert found == pytest.approx(dict(zip("xyz", expected.tolist(), strict=True)), abs=1e-3)
    pictures = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(create_model("timm:test_resnet", 3, folder / inside).eval()(pictures), theirs(pictures))


def test_a_run_keeps_what_the_config_said(folder, colours, tmp_path):
    config = sightsmith.train(colours, tmp_path / "run", weights=folder).config
    assert (config.spec.model_args["act_layer"], config.spec.size, config.preprocessing.mean) == (
        "silu",
        (48, 48),
        (0.1, 0.2, 0.3),
    )
    assert chosen(tmp_path / "run", model="timm:test_resnet").spec == config.spec
    assert chosen(folder, model="timm:test_resnet", size=160).spec.size == (160, 160)
    with pytest.raises(SightsmithError, match="made for timm:test_resnet"):
        chosen(tmp_path / "run", model="timm:resnet18")
    with pytest.raises(SightsmithError, match="is a run"):
        sightsmith.load("timm:test_resnet", weights=tmp_path / "run")


@pytest.mark.parametrize("model", ["timm:resnet18", "inception-v3", "coatnet-mini"])
def test_a_model_that_contradicts_the_config_is_refused(folder, model):
    for call in (chosen, lambda weights, model: sightsmith.load(model, weights=weights)):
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
    assert chosen(folder).name == name


@pytest.mark.parametrize(
    ("names", "classes"),
    [({"2": "c", "0": "a", "1": "b"}, "a b c"), ({"1": "b"}, "0 b 2"), (["a", "a", "b"], "a_(0) a_(1) b")],
)
def test_label_names_in_each_of_timms_forms(folder, names, classes):
    edit(folder, label_names=names)
    found = sightsmith.load("timm:test_resnet", weights=folder).classes
    assert found == [name.replace("_", " ") for name in classes.split()]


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
    edit(folder, **changes)
    with pytest.raises(SightsmithError, match=message):
        sightsmith.load("timm:test_resnet", weights=folder)


def test_a_checkpoint_of_timms_training_script(tmp_path):
    theirs = randomised(timm.create_model("test_resnet", num_classes=3, act_layer="silu"))
    flags = {"img_size": 48, "input_size": None, "mean": [0.3], "interpolation": "", "gp": None, "num_classes": 3}
    args = argparse.Namespace(model="test_resnet", model_kwargs={"act_layer": "silu"}, **flags)
    live = timm.create_model("test_resnet", num_classes=3).state_dict()
    saved = {"arch": "test_resnet", "args": args, "state_dict": live, "state_dict_ema": theirs.state_dict()}
    torch.save(saved, file := tmp_path / "model_best.pth.tar")
    backbone, pictures = chosen(tmp_path), torch.randn(2, 3, 48, 48)
    assert (backbone.name, backbone.spec.size, backbone.preprocessing.mean) == (
        "timm:test_resnet",
        (48, 48),
        (0.3,) * 3,
    )
    torch.testing.assert_close(create_model("timm:test_resnet", 3, file).eval()(pictures), theirs(pictures))
    torch.save(saved, tmp_path / "last.pth.tar")
    with pytest.raises(SightsmithError, match=r"several checkpoints \(last.pth.tar, model_best"):
        chosen(tmp_path)


def test_a_bare_state_dict_is_taken_only_for_the_one_network_that_it_can_be(tmp_path):
    save_file(timm.create_model("tf_mobilenetv3_large_100").state_dict(), file := tmp_path / "w.safetensors")
    with pytest.raises(SightsmithError, match="timm:mobilenetv3_large_100, timm:tf_mobilenetv3_large_100 alike"):
        chosen(file)
    save_file(timm.create_model("coatnet_nano_rw_224").state_dict(), file)
    assert chosen(file).name == "coatnet-nano-rw"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deit3_small_patch16_224", "maxvit_tiny_tf_384"])
def test_weights_that_would_fit_only_when_resized_are_not_recognised(name, tmp_path):
    save_file(timm.create_model(name).state_dict(), file := tmp_path / "w.safetensors")
    with pytest.raises(SightsmithError, match="fits none of"):
        chosen(file)


@pytest.mark.slow
@pytest.mark.parametrize("name", CANDIDATES)
def test_every_lookalike_in_timm_is_listed(name):
    def shapes(architecture):
        with torch.device("meta"):
            return {key: value.shape for key, value in timm.create_model(architecture).state_dict().items()}

    checkpoint = checkpoint_name(find_spec(name))
    own = checkpoint.split(".")[0]
    family = timm.models.model_entrypoint(own).__module__.rpartition(".")[2]
    relatives = timm.list_models(f"*{own[:3]}*{'small*' * own.startswith('vit')}", family, exclude_filters=own)
    wanted = shapes(own)
    assert tuple(other for other in relatives if shapes(other) == wanted) == LOOKALIKES.get(checkpoint, ())
