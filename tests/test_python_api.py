"""The Python functions: their arguments, pictures in memory, and what a classifier offers."""

import inspect
import pydoc
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, assert_same_weights, read, small_network
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import sightsmith
from sightsmith import SightsmithError
from sightsmith.training.config import TrainConfig

QUICK = {"model": TINY, "epochs": 4, "batch_size": 8, "precision": "fp32"}
FUNCTIONS = [name for name in sightsmith.__all__ if name.islower()]


@pytest.fixture(scope="module")
def arrays(colours):
    files = sorted(colours.glob("*/*"))
    return np.stack([Image.open(file) for file in files]), [file.parent.name for file in files]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_is_named_typed_and_documented(name):
    function = getattr(sightsmith, name)
    described = function.__doc__
    assert name in dir(sightsmith)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert f"{parameter.name}:" in described or f"`{parameter.name}`" in described
        assert parameter.kind is not parameter.VAR_KEYWORD or name == "create_model"


def test_the_package_shows_only_its_public_names():
    import sightsmith.sklearn

    assert dir(sightsmith) == sorted([*sightsmith.__all__, "__version__"])
    assert dir(sightsmith.sklearn) == sightsmith.sklearn.__all__ == ["ImageClassifier"]
    for name in ("find_spec", "import_module", "Any", "TYPE_CHECKING", "VERSION", "DEFINING_MODULES"):
        assert not hasattr(sightsmith, name)

    # Python itself makes each subpackage that has been imported an attribute.
    others = [value for name, value in vars(sightsmith).items() if name[0] != "_" and name not in sightsmith.__all__]
    assert all(inspect.ismodule(value) and value.__name__.startswith("sightsmith.") for value in others)


def test_train_names_every_option():
    options = set(TrainConfig.declarations()) - {"custom_loss", "videos"}
    assert options <= set(inspect.signature(sightsmith.train).parameters)
    assert "Train for this many passes over the data" in pydoc.render_doc(sightsmith)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data, out: sightsmith.train(data, out, model=sightsmith.create_model(TINY)), "cannot be an nn.Module"),
        (lambda data, out: sightsmith.train(data, out, epochs="3"), "'epochs' takes a number"),
        (lambda data, out: sightsmith.train(data, out, loss="focal"), "'loss' takes a function"),
        (lambda data, out: sightsmith.train(data, out, callbacks=[3]), "must be a function"),
        (lambda data, out: sightsmith.train(data, out, recipe={"lr": list(range(999))}), "'lr' should be"),
        (lambda data, out: sightsmith.train(data, out, **QUICK, loss=lambda x, y: x), "one number"),
        (lambda data, out: sightsmith.train(None, out), "'data' takes"),
        (lambda data, out: sightsmith.train(np.zeros((4, 8, 8, 3)), ["a", "b"]), "'out' takes"),
        (lambda data, out: sightsmith.train(np.zeros((4, 8, 8, 3)), out), r"\(pictures, labels\)"),
        (lambda data, out: sightsmith.train((np.zeros((4, 8, 8, 3)), [0, 1]), out), "4 pictures and 2 labels"),
        (lambda data, out: sightsmith.train((np.zeros((2, 8, 8)), [0.5, 1]), out), "give names, or pass numeric=True"),
        (lambda data, out: sightsmith.train((-torch.ones(2, 3, 8, 8), [0, 1]), out), "without normalising"),
        (lambda data, out: sightsmith.evaluate(3, data), "'model' takes"),
        (lambda data, out: sightsmith.evaluate(out, data, crop=2), "did you mean 'crops'"),
    ],
    ids=range(14),
)
def test_a_wrong_argument_gets_one_sentence(colours, tmp_path, call, message):
    with pytest.raises(SightsmithError, match=message) as raised:
        call(colours, tmp_path / "run")
    assert len(str(raised.value)) < 200 and "\n" not in str(raised.value)


@pytest.mark.parametrize("form", ["arrays", "images", "tensors", "image folder", "subset with tensors"])
def test_pictures_in_memory_train_as_their_files_do(colours, arrays, run, tmp_path, form):
    pictures, names = arrays
    data = {
        "arrays": (pictures, np.array(names)),
        "images": ([Image.fromarray(picture) for picture in pictures], names),
        "tensors": (torch.from_numpy(pictures).permute(0, 3, 1, 2), names),
        "image folder": ImageFolder(colours),
        "subset with tensors": Subset(ImageFolder(colours, transforms.ToTensor()), range(60)),
    }[form]
    classifier = sightsmith.train(data, tmp_path, **QUICK | {"epochs": 6})
    assert classifier.classes == ["blue", "green", "red"]
    assert_same_weights(run, tmp_path)
    assert sightsmith.evaluate(classifier, data, report=tmp_path / "page.html")["top1"] == 1
    assert "48 in training, 12 in validation" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("labels", "classes", "several"),
    [
        (lambda n: n, ["0", "1", "2"], False),
        (lambda n: n[:, None].float(), ["0", "1", "2"], False),
        (lambda n: F.one_hot(n), ["0", "1", "2"], False),
        (lambda n: torch.stack([n > 0, n > 1], 1), ["0", "1"], True),
    ],
)
def test_the_forms_of_labels(arrays, tmp_path, timm_model, labels, classes, several):
    data = TensorDataset(torch.from_numpy(arrays[0]).permute(0, 3, 1, 2), labels(torch.arange(60) // 20))
    classifier = sightsmith.train(data, tmp_path, **timm_model)
    assert (classifier.classes, classifier.task.reading.multi_label) == (classes, several)
    assert classifier.predict(arrays[0][25])[0].label == ("0" if several else "1")


def test_explain_takes_pictures_in_memory(run, colours, arrays, tmp_path):
    [expected] = sightsmith.explain(run, colours / "blue/blue00.png")
    few = arrays[0][:2]
    for inputs in (few[0], few, (few, arrays[1][:2]), tuple(few), Subset(ImageFolder(colours), [0, 1])):
        found = sightsmith.explain(run, inputs, tmp_path)
        assert len(found) == (1 if getattr(inputs, "ndim", 0) == 3 else 2)
        assert found[0].label == "blue" and np.array_equal(found[0].heat, expected.heat) and found[0].file.exists()


def test_a_loss_of_ones_own(colours, tmp_path, timm_model):
    sightsmith.train(colours, tmp_path / "ours", **QUICK, recipe={"label_smoothing": 0, "optimizer": "momentum"})
    own = sightsmith.train(colours, tmp_path / "own", **QUICK, recipe={"optimizer": "momentum"}, loss=F.cross_entropy)
    assert own.history == read(tmp_path / "own/history.json")
    assert_same_weights(tmp_path / "ours", tmp_path / "own", 1e-5)
    with pytest.raises(SightsmithError, match="pass it again"):
        sightsmith.train(colours, tmp_path / "own", resume=True)
    assert sightsmith.train(colours, tmp_path / "tuned", **timm_model, loss=F.cross_entropy).history


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_callbacks_see_each_epoch_and_can_stop_the_run(arrays, tmp_path, monkeypatch, devices):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    rows = []
    callbacks = [rows.append, lambda row: "text stops nothing", lambda row: row["epoch"] == 2]
    options = {"loss": lambda x, y: F.cross_entropy(x, y), "devices": devices, "device": "cpu"}
    classifier = sightsmith.train(arrays, tmp_path, **QUICK, **options, callbacks=callbacks)
    assert rows == classifier.history and len(rows) == 2 and read(tmp_path / "recipe.json")["finished"]


@pytest.mark.parametrize(
    "option",
    [
        {"tensorboard": True},
        {"compile": True},
        {"checkpoint_activations": True},
        {"callbacks": [print]},
        pytest.param({"devices": 2}, marks=pytest.mark.slow),
    ],
    ids=lambda option: next(iter(option)),
)
def test_observing_or_speeding_up_does_not_start_fine_tuning(colours, tmp_path, timm_model, monkeypatch, capfd, option):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert not sightsmith.train(colours, tmp_path, **timm_model, **option, device="cpu").history
    assert read(tmp_path / "recipe.json")["tune"] == "head"
    assert ("will do nothing" in capfd.readouterr().err) != ("callbacks" in option)


@pytest.mark.parametrize("family", ["coatnet-0", "maxvit-t"])
def test_attention_maps_are_the_weights_that_the_network_uses(family):
    spec, network = small_network(family)
    pictures, seen = torch.randn(2, 3, *spec.size), {}
    maps = network.attention_maps(pictures)
    name, weights = list(maps.items())[-1 if family == "coatnet-0" else -2]
    block = network.trunk.stages.get_submodule(name)
    block.attention.register_forward_hook(lambda _, inputs, output: seen.update(x=inputs[0], y=output))
    network(pictures)
    torch.testing.assert_close(weights.sum((4, 5)), torch.ones(weights.shape[:4]))

    # The first group of the first picture is its top left corner: CoAtNet's whole grid, or MaxViT's first window.
    height, width = weights.shape[4:]
    values = block.attention.qkv(seen["x"][0]).unflatten(2, (3, block.attention.heads, -1))[:, :, 2]
    mixed = torch.einsum("nijkl,klnd->ijnd", weights[0, :, :height, :width], values)
    torch.testing.assert_close(block.attention.project(mixed.flatten(2)), seen["y"][0], atol=1e-4, rtol=0)


def test_a_classifier_gives_attention_maps(run, colours):
    assert sightsmith.load(run).attention_maps(colours / "red/red00.png")["s2.0"].shape == (2, 2, 2, 2, 2)
    with pytest.raises(SightsmithError, match="no relative attention"):
        small_network("inception-mini")[1].attention_maps(torch.zeros(1, 3, 32, 32))


def test_other_weights_drop_the_calibration(run, colours, tmp_path, capsys):
    classifier, picture = sightsmith.load(run, engine="onnxruntime"), colours / "red/red00.png"
    [before] = classifier.predict(picture)
    classifier.network.load_state_dict(sightsmith.load(run).network.state_dict())
    classifier.save(tmp_path / "same")
    assert sightsmith.load(tmp_path / "same").predict(picture)[0].unknown == before.unknown is not None

    classifier.network.load_state_dict(sightsmith.create_model(TINY, 3).state_dict())
    [changed] = classifier.predict(picture)
    classifier.save(tmp_path / "other")
    [saved] = sightsmith.load(tmp_path / "other").predict(picture)
    assert saved.unknown is changed.unknown is None and saved.probability == pytest.approx(
        changed.probability, abs=1e-4
    )
    assert capsys.readouterr().err.count("weights have changed") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_model_does_not_keep_its_file_mapped(run, tmp_path):
    classifier = sightsmith.load(shutil.copytree(run, tmp_path / "run"))
    assert classifier.config.references is not None and str(tmp_path) not in Path("/proc/self/maps").read_text()
