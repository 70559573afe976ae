"""The device is one that the installed PyTorch can drive, also for a model that was pickled elsewhere."""

import pickle

import pytest
import torch

import sightsmith
from sightsmith import SightsmithError
from sightsmith.model.engines import hardware
from sightsmith.model.engines.hardware import choose_device
from sightsmith.sklearn import ImageClassifier

PYPI = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
OLDER = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"


@pytest.fixture
def cards(monkeypatch):
    """Give the machine cards of these compute capabilities, and a build with these architectures."""

    def install(*capabilities, build=PYPI):
        hardware._warn_once.cache_clear()
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", build.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")

    return install


@pytest.mark.parametrize(
    ("capability", "build"),
    [((7, 5), PYPI), ((8, 9), PYPI), ((12, 1), PYPI), ((6, 1), OLDER), ((12, 0), "sm_90a compute_90"), ((6, 1), "")],
)
def test_a_card_that_the_build_has_code_for_is_taken(cards, capsys, capability, build):
    cards(capability, build=build)
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("capability", "build", "advice"),
    [((6, 1), PYPI, "whl/cu126"), ((7, 0), PYPI, "whl/cu126"), ((12, 0), OLDER, "whl/cu130"), ((3, 7), PYPI, "look")],
)
def test_another_card_gives_the_cpu_and_the_build_that_would_work(cards, capsys, capability, build, advice):
    cards(capability, build=build)
    assert choose_device(None) == choose_device("auto") == torch.device("cpu")
    [warning] = capsys.readouterr().err.splitlines()
    assert "Running on the CPU" in warning and "card 0" in warning and advice in warning
    with pytest.raises(SightsmithError, match=f"{advice}.*--device cpu"):
        choose_device("cuda")


def test_of_two_cards_the_usable_one_is_taken(cards):
    cards((6, 1), (8, 6))
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda:1")
    with pytest.raises(SightsmithError, match=r"card 0 \(compute capability 6.1\)"):
        choose_device("cuda:0")
    with pytest.raises(SightsmithError, match="finds no device"):
        choose_device("cuda:2")


def test_amds_cards_are_not_judged_by_nvidias_numbers(cards, monkeypatch):
    cards((9, 0), build="gfx90a")
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert choose_device(None).type == "cuda"


def test_a_build_without_cuda_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(SightsmithError, match=r"this build has no CUDA.*whl/cu130"):
        choose_device("cuda")


def test_a_pickle_keeps_its_device_where_it_can(run, colours, cards, capsys):
    estimator = ImageClassifier(device="cpu")
    estimator.classifier_ = sightsmith.load(run, device="cpu")
    on_cpu = pickle.dumps(estimator)
    estimator.device = "cuda:7"
    estimator.classifier_.device = torch.device("cuda:7")
    from_elsewhere = pickle.dumps(estimator), pickle.dumps(estimator.classifier_)

    cards((3, 7))
    for model in (pickle.loads(from_elsewhere[0]).classifier_, pickle.loads(from_elsewhere[1])):
        assert model.predict(colours / "red/red00.png")[0].label == "red"
    assert capsys.readouterr().err.count("pickled on cuda:7, which cannot be used here, so it runs on cpu") == 2
    cards((8, 6))
    assert pickle.loads(on_cpu).classifier_.device.type == "cpu"
