"""Our networks against timm's and torchvision's, through real checkpoint files."""

from dataclasses import replace

import pytest
import timm
import torch
from helpers import TINY, pictures_of, randomised
from PIL import Image
from safetensors.torch import save_file

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features.backbone import choose_backbone
from sightsmith.networks.catalogue import CATALOGUE, find_spec
from sightsmith.networks.creation import create_model
from sightsmith.networks.weights.public import checkpoint_classes, locate_weights, public_pretrained_config
from sightsmith.support.errors import WeightsUnavailable
from sightsmith.training.config import TrainConfig

CHECKPOINTS = {name: entry.checkpoint for name, entry in CATALOGUE.items() if entry.checkpoint}
SLOW_MODELS = ("coatnet-1-rw", "coatnet-2-rw")


@torch.no_grad()
def assert_same_logits(ours, reference, side):
    """Check that two networks give the same logits for two random pictures."""
    pictures = torch.randn(2, 3, side, side) + torch.randn(2, 3, 1, 1)
    expected = reference(pictures)
    assert (expected[0] - expected[1]).abs().max() > 0.01  # Otherwise the comparison would show nothing.
    torch.testing.assert_close(ours.eval()(pictures), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW_MODELS else []) for name in CHECKPOINTS]
)
def test_logits_equal_timms(name, tmp_path):
    reference = randomised(timm.create_model(CHECKPOINTS[name]))
    save_file(reference.state_dict(), tmp_path / "w.safetensors")
    assert_same_logits(create_model(name, weights=tmp_path / "w.safetensors"), reference, find_spec(name).size[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CHECKPOINTS, "timm:resnet18.a1_in1k"])
def test_real_checkpoints(name, shared_data):
    try:
        locate_weights("auto", find_spec(name))
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")
    classifier = sightsmith.load(name, device="cpu")
    reference = timm.create_model(CHECKPOINTS.get(name, name.removeprefix("timm:")), pretrained=True).eval()
    assert_same_logits(classifier.network, reference, classifier.config.spec.size[0])

    rows = [line.split(",") for line in (shared_data / "imagenet-250/labels.csv").read_text("utf-8").splitlines()[1:21]]
    predictions = classifier.predict([shared_data / "imagenet-250" / row[0] for row in rows])
    assert sum(p.label == classifier.classes[int(row[-1])] for p, row in zip(predictions, rows, strict=True)) >= 14


def test_torchvisions_inception_with_its_input_transform_and_auxiliary_head(tmp_path):
    import torchvision

    reference = randomised(torchvision.models.inception_v3(transform_input=True, init_weights=False))
    torch.save(reference.state_dict(), tmp_path / "tv.pth")
    ours = sightsmith.load("inception-v3", weights=tmp_path / "tv.pth", device="cpu")
    pixels = torch.randint(256, (2, 299, 299, 3), dtype=torch.uint8)
    as_torchvision = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    # This only makes it return the auxiliary logits. Its layers stay in evaluation mode.
    reference.training = True
    with torch.no_grad():
        expected = torch.stack(reference(as_torchvision(pixels.permute(0, 3, 1, 2) / 255)))
        logits = ours.network(ours.config.preprocessing.normalise(pixels.numpy(), ours.device), with_auxiliary=True)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def nano():
    """timm's own version of coatnet-nano-rw, with random weights."""
    return randomised(timm.create_model(CHECKPOINTS["coatnet-nano-rw"]))


def test_older_forms_of_a_checkpoint(nano, tmp_path):
    state = {f"module.{key}": value.squeeze() if ".mlp." in key else value for key, value in nano.state_dict().items()}
    state = {key: value for key, value in state.items() if "num_batches" not in key}
    state["module.stages.2.blocks.0.attn.rel_pos.relative_position_index"] = torch.zeros(5)
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "old.pth")
    assert_same_logits(create_model("coatnet-nano-rw", weights=tmp_path / "old.pth"), nano, 224)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("stages.1.blocks.0.conv2_kxk.weight"), "lacks trunk.stages.s2.0.depthwise.weight"),
        (lambda state: state.pop("norm.weight"), "lacks head.norm.weight"),
        (lambda state: state.pop("head.fc.bias"), "lacks head.linear"),
        (lambda state: state.update(extra=torch.zeros(1)), "has no extra"),
        (lambda state: state.update({"stem.conv1.weight": torch.zeros(32, 1, 3, 3)}), r"\[32, 1, 3, 3\] for \[32, 3"),
    ],
)
@pytest.mark.parametrize("classes", [1000, 5])
def test_a_wrong_checkpoint_is_refused_by_name(nano, tmp_path, change, message, classes):
    state = nano.state_dict()
    change(state)
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(SightsmithError, match=message):
        create_model("coatnet-nano-rw", classes, weights=tmp_path / "w.safetensors")


@pytest.mark.parametrize("name", ["test_resnet", "inception_v3"])
def test_a_timm_model_loads_its_own_checkpoint_and_refuses_a_partial_one(name, tmp_path):
    reference = randomised(timm.create_model(name))
    state = reference.state_dict()
    save_file(state, tmp_path / "w.safetensors")
    assert_same_logits(create_model(f"timm:{name}", weights=tmp_path / "w.safetensors"), reference, 160)
    missing = next(iter(state))
    save_file({key: value for key, value in state.items() if key != missing}, tmp_path / "part.safetensors")
    with pytest.raises(SightsmithError, match=missing):
        create_model(f"timm:{name}", weights=tmp_path / "part.safetensors")


def test_a_checkpoint_that_holds_code_is_not_run(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module.pt")
    with pytest.raises(SightsmithError, match="holds more than tensors"):
        create_model(TINY, weights=tmp_path / "module.pt")


def test_weights_load_at_another_size(tmp_path):
    original = randomised(create_model(TINY, 3, size="32x48"))
    save_file(original.state_dict(), tmp_path / "w.safetensors")
    same_size = torch.randn(2, 3, 32, 48)
    larger = torch.randn(2, 3, 80, 48)
    assert torch.equal(
        create_model(TINY, 3, tmp_path / "w.safetensors", "32x48").eval()(same_size), original(same_size)
    )
    resized = create_model(TINY, 3, tmp_path / "w.safetensors", "80x48").eval()
    assert resized.trunk.stages["s2"][0].attention.bias.table.shape == (2, 19, 11)
    torch.testing.assert_close(resized(larger), original(larger))


def test_a_changed_network_has_no_public_weights():
    with pytest.raises(SightsmithError, match="no public weights"):
        create_model(replace(find_spec("inception-v3"), factor_activation="linear"), weights="auto")


def test_imagenet_names_are_unique():
    names, by_id = checkpoint_classes(find_spec("inception-v3"))
    assert len(set(names)) == 1000 and (names, by_id) == checkpoint_classes(find_spec("timm:resnet18"))
    assert names[0] == by_id["n01440764"] == "tench"
    assert [name for name in names if name.startswith("crane")] == ["crane (n02012849)", "crane (n03126707)"]


def test_preprocessing_is_timms(nano, shared_data, tmp_path):
    save_file(nano.state_dict(), tmp_path / "w.safetensors")
    preprocessing = sightsmith.load("coatnet-nano-rw", weights=tmp_path / "w.safetensors").config.preprocessing
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(nano))
    for file in sorted((shared_data / "flowers/test").glob("*/*"))[:10]:
        ours = preprocessing.normalise(preprocessing.pixels(preprocessing.read(file))[None].copy(), "cpu")[0]
        levels = (ours - transform(Image.open(file).convert("RGB"))).abs() * 127.5
        assert levels.mean() < 0.3  # We resize only the part that is kept, which rounds differently.


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_our_record_of_a_checkpoint_is_timms(name):
    ours = public_pretrained_config(find_spec(name))
    reference = timm.get_pretrained_cfg(CHECKPOINTS[name]).to_dict()
    assert ours == {key: reference.get(key, "apache-2.0") for key in ours} and len(ours) == 6


def test_a_timm_name_with_weights_never_starts_from_scratch_in_silence():
    for old, new in timm.models.get_deprecated_models().items():
        try:
            assert find_spec(f"timm:{old}").timm_name == new
        except SightsmithError as error:  # A few of timm's old names lead nowhere.
            assert new not in timm.list_pretrained() and "did you mean" in str(error)
    name = next(n for n in timm.list_pretrained() if not timm.get_pretrained_cfg(n).hf_hub_id)
    with pytest.raises(SightsmithError, match=r"not on the hub; download http.*--weights none"):
        choose_backbone(TrainConfig(model=f"timm:{name}"), pictures_of(224), 0, None)
