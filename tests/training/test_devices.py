"""What `make gpu-check` runs on a GPU. Without SIGHTSMITH_DEVICE, the same checks run small on the CPU."""

import copy
import json
import math
import os
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from helpers import FAMILIES, MULTI_LABEL, SINGLE_LABEL, TINY, assert_same_weights, read, small_network
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import sightsmith
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import ListedPictures, ProcessShare
from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import choose_device
from sightsmith.model.engines.memory_formats import safe_memory_formats
from sightsmith.model.engines.program import FeatureModule, Program
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.training.config import TrainConfig
from sightsmith.training.distributed.parallel_network import ParallelNetwork
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop import loader
from sightsmith.training.loop.device_augmentation import augment_batch
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import RECIPES
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Batching

CPU, DEVICE = torch.device("cpu"), choose_device(os.environ.get("SIGHTSMITH_DEVICE", "cpu"))
QUICK = {"model": TINY, "epochs": 4, "batch_size": 8, "device": str(DEVICE)}
OPTIMISERS = ["fast", "scratch", "inception"]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def step_for(recipe, device=DEVICE):
    torch.manual_seed(0)
    objective = Objective(RECIPES[recipe], SINGLE_LABEL, [1] * 3, device)
    step = TrainStep(TINY.build(3), objective, TrainConfig(), "fp32", ProcessGroup(device, ProcessShare()))
    step.train_mode()
    return step


def batch(seed, device=DEVICE):
    pictures = torch.randn(6, 16, 16, 3, generator=torch.Generator().manual_seed(seed))
    return pictures.to(device).permute(0, 3, 1, 2), (torch.arange(6) % 3).to(device)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((function.__name__.split(".")[0], args))
        return function(*args, **(kwargs or {}))


class RoundedToTf32(TorchDispatchMode):
    """Rounds what convolutions take to ten bits after the point, as cuDNN does by default from Ampere on."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__.startswith("convolution"):
            args = [self.rounded(value) if isinstance(value, torch.Tensor) else value for value in args]
        return function(*args, **(kwargs or {}))

    @staticmethod
    def rounded(tensor):
        return ((tensor.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def gradients(network, forward, pictures):
    network.zero_grad()
    forward(pictures).square().sum().backward()
    return torch.cat([weight.grad.cpu().flatten() for weight in network.trunk.parameters()])


def error_from_tf32(network, pictures):
    """How far TF32 may move the gradients on this device: twice as far as its rounding moves them on the CPU."""
    if DEVICE.type != "cuda":
        return 0
    exact = gradients(network, network, pictures)
    with RoundedToTf32():
        return 2 * (gradients(network, network, pictures) - exact).norm()


def test_the_rounding_of_tf32_is_imitated():
    values, one = torch.tensor([1 + 2**-10, 1 + 2**-12]).view(2, 1, 1, 1), torch.ones(1, 1, 1, 1)
    with RoundedToTf32():
        assert torch.conv2d(values, one).flatten().tolist() == [1 + 2**-10, 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_equal_those_of_the_plain_network_on_the_cpu(family, monkeypatch):
    spec, plain = small_network(family)
    for layer in plain.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train()
    placed, pictures = copy.deepcopy(plain), torch.randn(4, *spec.size, 3).permute(0, 3, 1, 2)
    forward = ParallelNetwork(
        placed, TrainConfig(checkpoint_activations=True), ProcessGroup(DEVICE, ProcessShare())
    ).forward
    tf32_error = error_from_tf32(plain, pictures)
    expected = gradients(plain, plain.double(), pictures.double().contiguous())
    tolerance = 0.05 * expected.norm()  # BatchNorm over so few values magnifies rounding
    assert (gradients(placed, forward, pictures.to(DEVICE)) - expected).norm() < tolerance + tf32_error

    if tf32_error:  # That was the setting which users get. Its rounding could hide a faulty kernel, and this cannot.
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        assert (gradients(placed, forward, pictures.to(DEVICE)) - expected).norm() < tolerance


@pytest.mark.parametrize(
    ("kind", "family", "kernel"),
    [("cuda", "inception-mini", "avg_pool2d_backward"), ("mps", "coatnet-0", "native_batch_norm_backward")],
)
def test_kernels_with_known_faults_get_contiguous_tensors(kind, family, kernel):
    spec, network = small_network(family)
    network.to(memory_format=torch.channels_last)
    for device, contiguous in (("cpu", False), (kind, True)):
        with safe_memory_formats(device):
            logits = network(torch.randn(2, *spec.size, 3).permute(0, 3, 1, 2))
        with Calls() as seen:
            logits.sum().backward()
        inputs = [args[1] for name, args in seen.calls if name == kernel]
        assert inputs and all(tensor.is_contiguous() for tensor in inputs) == contiguous


@pytest.mark.parametrize("recipe", OPTIMISERS)
def test_a_step_that_decides_on_the_device_never_waits_and_leaves_out_what_is_not_finite(recipe):
    if DEVICE.type == "mps":
        pytest.skip("on MPS a step waits for the device")
    waiting, free = step_for(recipe), step_for(recipe)
    waiting.decides_on_device, free.decides_on_device = False, True
    for seed in range(14):
        pictures, labels = batch(seed)
        batches = [(pictures * (float("nan") if seed in (0, 12) else 1), labels)]
        expected = waiting(batches, 1, 1e-3, Random(seed))
        with Calls() as seen:
            loss = free(batches, 1, 1e-3, Random(seed))
        torch.testing.assert_close(loss, expected, equal_nan=True, atol=1e-2, rtol=0)
        if seed > 11:  # BatchNorm's first batches are counted on the host
            assert "_local_scalar_dense" not in [name for name, _ in seen.calls]
    close = 1e-5 if DEVICE == CPU else 1e-2
    torch.testing.assert_close(free.network.state_dict(), waiting.network.state_dict(), atol=close, rtol=close)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="in older releases, fake CUDA tensors may need a driver")
@pytest.mark.parametrize("family", [family for family in FAMILIES if not family.startswith("timm")])
@pytest.mark.skipif(
    sys.platform == "win32" and not torch.backends.cuda.is_built(),
    reason="torch's CPU build for Windows cannot make fake CUDA tensors",
)
def test_nothing_is_left_on_the_cpu_beside_fake_cuda_tensors(family):
    spec, _ = small_network(family)
    cuda, recipe = torch.device("cuda:0"), replace(RECIPES["coatnet"], balance=True)
    with FakeTensorMode(), torch.no_grad():
        with cuda:
            network = spec.build(3)
        pixels, draws = torch.zeros(2, *spec.size, 3, dtype=torch.uint8, device=cuda), torch.ones(2, 6, device=cuda)
        pictures = Preprocessing(size=spec.size).normalise(augment_batch(pixels, draws, Augmentation(colour=0.4)), cuda)
        for task, labels in {SINGLE_LABEL: torch.zeros(2).long(), MULTI_LABEL: torch.ones(2, 3)}.items():
            objective = Objective(recipe, task, [1] * 3, cuda)
            loss = objective(partial(network, with_auxiliary=True), pictures, labels.to(cuda), Random(0))
            assert loss.device == cuda
        with pytest.raises(RuntimeError, match="device"):
            network(pictures.cpu())


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("augmentation", [Augmentation(colour=0.4), Augmentation(crop="shift", shift=0.2)])
def test_an_accelerators_loader_gives_the_cpus_batches(colours, monkeypatch, augmentation, processes):
    examples = [Example(file.name, file.parent.name, str(file)) for file in sorted(colours.glob("*/*"))]
    pictures, labels = ListedPictures(colours, examples), LabelEncoder(["blue", "green", "red"])
    reader = Reader(Preprocessing(size=(12, 16)), DecodeOptions(workers=2))

    def batches(device):
        feeder = loader.Loader(reader, labels, device, ProcessShare())
        return list(feeder.training_batches(pictures, augmentation, Batching(8, 1, 1, 7), "seed", 2))

    expected, started, process_map = batches(CPU), [], loader.process_map
    monkeypatch.setattr(loader.Loader, "accelerated", True)
    monkeypatch.setattr(loader, "FEWEST_PROCESSES", 2)
    monkeypatch.setattr(loader, "PROCESS_PICTURES", 1 if processes else 1000)
    monkeypatch.setattr(loader, "process_map", lambda *given: started.append(1) or process_map(*given))
    torch.testing.assert_close(batches(DEVICE), expected, atol=3 / 64, rtol=0, check_device=False)
    assert len(expected) == 5 and bool(started) == processes


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_with_losses_read_late(colours, tmp_path, monkeypatch, precision):
    made = TrainStep.__init__
    on_device = DEVICE.type != "mps"
    monkeypatch.setattr(
        TrainStep, "__init__", lambda s, *a: (made(s, *a), setattr(s, "decides_on_device", on_device))[0]
    )
    classifier = sightsmith.train(colours, tmp_path, precision=precision, **QUICK)
    assert read(tmp_path / "metrics.json")["top1"] > 0.9
    assert classifier.history[-1]["train_loss"] < 0.8 * np.log(3)


def test_inference_takes_half_precision_only_where_it_agrees(monkeypatch):
    spec, network = small_network("coatnet-0")
    program = Program(FeatureModule(network.to(DEVICE)), spec, Preprocessing(size=spec.size))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 1, 1, 3), np.uint8) + np.zeros((*spec.size, 3), np.uint8)
    expected = program.run_eager(pixels, DEVICE)
    monkeypatch.setattr(Compute, "candidate_half_precisions", lambda _: ["fp16", "bf16"])  # as on a recent GPU
    for tolerance, name in ((0.03, "eager-fp16"), (0, "eager")):
        monkeypatch.setattr("sightsmith.model.engines.trial.HALF_TOLERANCE", tolerance)
        runner = Runner(program, Compute(DEVICE))
        np.testing.assert_allclose(runner(pixels), expected, atol=0.05)
        assert runner.name == name


def test_resuming(colours, tmp_path):
    def fail(row):
        if row["epoch"] == 3:
            raise RuntimeError

    sightsmith.train(colours, tmp_path / "whole", precision="fp32", **QUICK)
    with pytest.raises(RuntimeError):
        sightsmith.train(colours, tmp_path / "parts", precision="fp32", callbacks=[fail], **QUICK)
    sightsmith.train(colours, tmp_path / "parts", resume=True, device=DEVICE)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts", 0 if DEVICE == CPU else 0.02)


def test_a_compiled_network_has_the_same_gradients(monkeypatch):
    if DEVICE.type != "cuda":  # generating code for the CPU takes minutes
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    pooled = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.AvgPool2d(3, 1, 1))
    plain = TINY.build(3)
    plain.trunk.stages["s0"] = pooled
    compiled = copy.deepcopy(plain)
    tf32_error = error_from_tf32(copy.deepcopy(plain), batch(0, CPU)[0])
    ParallelNetwork(compiled, TrainConfig(compile=True), ProcessGroup(DEVICE, ProcessShare())).forward(
        batch(0)[0]
    ).square().sum().backward()
    plain(batch(0, CPU)[0]).square().sum().backward()
    found, expected = (torch.cat([p.grad.cpu().flatten() for p in n.parameters()]) for n in (compiled, plain))
    assert (found - expected).norm() < 0.01 * expected.norm() + tf32_error


@pytest.mark.skipif(DEVICE.type == "mps", reason="MPS runs one process")
@pytest.mark.slow
def test_a_process_group_trains_even_with_a_space_in_the_temporary_folder(colours, tmp_path, monkeypatch):
    """On CUDA this is NCCL: over two GPUs, or as a group of one where there is only one."""
    (odd := tmp_path / "a #b c").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    count = 2 if DEVICE == CPU else min(2, torch.cuda.device_count())
    if count == 1:
        for name, value in {"RANK": "0", "WORLD_SIZE": "1", "SIGHTSMITH_STORE": str(odd / "store")}.items():
            monkeypatch.setenv(name, value)
    sightsmith.train(colours, tmp_path / "run", devices=count, shard=count == 1, **QUICK | {"batch_size": 4})
    assert read(tmp_path / "run/metrics.json")["top1"] > 0.9


@pytest.mark.skipif(DEVICE != CPU, reason="make gpu-check runs it next, at full size")
def test_the_benchmark_of_feeding_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import_module("feeding").main(tmp_path, "cpu")
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row["name"] for row in rows] == ["the loader on one core", "training", "prediction"]
    assert all(0 < row["of_timm"] < math.inf for row in rows)
