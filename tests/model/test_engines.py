"""Every engine and derived form gives the readable network's numbers."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY, finish, small_network, start

import sightsmith
from sightsmith import SightsmithError
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines import hardware, runner, trial
from sightsmith.model.engines.program import FeatureModule, Program
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.model.engines.runtimes import open_engine
from sightsmith.networks.folding import fold_for_inference
from sightsmith.support import cache

CPU = torch.device("cpu")


def program_of(network, spec):
    return Program(FeatureModule(network), spec, Preprocessing(size=spec.size))


def pixels_for(spec, count=5):
    return np.random.default_rng(0).integers(0, 256, (count, *spec.size, 3), np.uint8)


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return program_of(TINY.build(3).eval(), TINY)


def test_engines_equal_eager():
    """test_export.py does the same for every family."""
    spec, network = small_network("timm:test_vit")
    program, pixels = program_of(network, spec), pixels_for(spec)
    expected, graph = program.run_eager(pixels, CPU), program.graph()
    assert expected.std(0).mean() > 1e-4
    for engine in ("onnxruntime", "openvino"):
        np.testing.assert_allclose(open_engine(engine, graph)(pixels), expected, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("family", ["inception-v3", "coatnet-0"])
def test_folding_leaves_no_batch_norm_and_the_original_alone(family):
    spec, network = small_network(family)
    before = copy.deepcopy(network.state_dict())
    assert not any(
        isinstance(m, torch.nn.BatchNorm2d) for m in fold_for_inference(network, spec.size).trunk.stages.modules()
    )
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_a_small_job_stays_eager_and_a_large_one_is_tried_once(tiny, empty_cache, monkeypatch):
    pixels, exports, export = pixels_for(TINY), [], Program.graph
    monkeypatch.setattr(Program, "graph", lambda *given: exports.append(1) or export(*given))
    for expected, total_exports in ((10, 0), (10**9, 1), (10**9, 1)):
        running = Runner(tiny, Compute(CPU, precision="fp32"))
        running.expect(expected)
        monkeypatch.setattr(runner, "REOPEN_SECONDS", 60)
        monkeypatch.setattr(runner, "COMPILE_SECONDS", 60)
        for _ in range(3):
            np.testing.assert_allclose(running(pixels), tiny.run_eager(pixels, CPU), atol=1e-4)
        assert len(exports) == total_exports
    seconds = trial.EngineTrial(tiny).timings
    assert seconds.keys() == {"eager", "onnxruntime", "openvino"}


@pytest.mark.parametrize(("error", "taken"), [(0.001, "openvino-bf16"), (0.2, "openvino")])
def test_bf16_is_taken_only_where_it_agrees(tiny, empty_cache, monkeypatch, error, taken):
    monkeypatch.setattr(Program, "graph", lambda *_: b"unused")
    pixels = pixels_for(TINY)
    exact = tiny.run_eager(pixels, CPU)

    def opener(name, _):
        rough = exact + error * (exact - exact.mean(0))
        return (lambda batch: rough[: len(batch)]) if "bf16" in name else lambda batch: tiny.run_eager(batch, CPU)

    monkeypatch.setattr(trial, "open_engine", opener)
    running = Runner(tiny, Compute(CPU, "openvino", "bf16"))
    running(pixels)
    assert running.name == taken


def test_timings_are_repeated_ties_go_to_the_steadier_engine_and_a_verdict_expires(tiny, empty_cache, monkeypatch):
    monkeypatch.setattr(Program, "graph", lambda *_: b"unused")
    now, pixels, names = [0.0], pixels_for(TINY), ["eager", "onnxruntime", "openvino"]
    times = {"eager": iter([9, 0.95, 0.95, 0.95]), "onnxruntime": iter([9, 1, 1, 1]), "openvino": iter([9, 5, 1, 5])}

    def engine(name):
        return lambda batch: now.__setitem__(0, now[0] + next(times[name])) or tiny.run_eager(batch, CPU)

    monkeypatch.setattr(trial, "open_engine", lambda name, _: engine(name))
    monkeypatch.setattr(trial.EngineTrial, "_run_eager", staticmethod(engine("eager")))
    monkeypatch.setattr(trial.time, "perf_counter", lambda: now[0])
    assert trial.EngineTrial(tiny).fastest(names, pixels)[0] == "openvino" and trial.EngineTrial(tiny).has_timed(names)
    later = trial.time.time() + trial.CACHE_SECONDS + 1
    monkeypatch.setattr("time.time", lambda: later)
    assert not trial.EngineTrial(tiny).has_timed(names)


def test_an_engine_that_disagrees_is_not_used(tiny, empty_cache, monkeypatch):
    other = program_of(TINY.build(3).eval(), TINY).graph()
    monkeypatch.setattr(Program, "graph", lambda *_: other)
    with pytest.raises(SightsmithError, match="other answers"):
        Runner(tiny, Compute(CPU, "onnxruntime"))(pixels_for(TINY))
    running = Runner(tiny, Compute(CPU))
    running.expect(10**9)
    assert [running(pixels_for(TINY)) is not None and running.name for _ in range(3)] == ["eager"] * 3


def test_a_network_that_cannot_be_exported_stays_eager_unless_an_engine_is_named(
    tiny, empty_cache, monkeypatch, capsys
):
    def fail(*_, **__):
        raise RuntimeError("no such operator; sorry")

    monkeypatch.setattr(torch.onnx, "export", fail)
    problem = "This network cannot be written as ONNX (no such operator; sorry)"
    with pytest.raises(SightsmithError) as raised:
        Runner(tiny, Compute(CPU, "onnxruntime"))(pixels_for(TINY))
    assert str(raised.value) == f"{problem}; use the run with --engine eager."

    running = Runner(tiny, Compute(CPU))
    running.expect(10**9)
    for _ in range(4):
        running(pixels_for(TINY))
    assert running.name == "eager"
    assert " ".join(capsys.readouterr().err.split()).count(f"Staying with eager PyTorch. {problem}.") == 1


def test_the_fingerprint_follows_weights_and_preprocessing_but_not_the_last_layer(tiny):
    first = tiny.fingerprint
    tiny.module.head.linear.bias.data += 1
    assert replace(tiny).fingerprint == first
    assert replace(tiny, preprocessing=replace(tiny.preprocessing, fit="squash")).fingerprint != first
    next(tiny.module.trunk.parameters()).data += 1
    assert replace(tiny).fingerprint != first


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_the_engine_flag(cli, run, colours, engine):
    eager = cli("predict", run, colours, "--engine", "eager")[1]
    status, printed, said = cli("predict", run, colours, "--engine", engine, "--precision", "fp32")
    assert status == 0 and f"Running on {engine}" in said
    assert [line.split()[:2] for line in printed.splitlines()] == [line.split()[:2] for line in eager.splitlines()]
    with pytest.raises(SightsmithError, match="--engine takes"):
        sightsmith.load(run, engine="tensorrt")


def test_signals_arrive_after_engines_are_closed_oldest_first(tiny, tmp_path):
    (tmp_path / "graph").write_bytes(tiny.cached_graph())
    code = (
        "import signal; from sightsmith.model.engines.runtimes import *; graph = open(sys.argv[1], 'rb').read();"
        "old, new = open_engine('openvino', graph), open_engine('openvino', graph); del old, new;"
        "signal.signal(signal.SIGINT, lambda *_: print('arrived')); signal.raise_signal(signal.SIGINT)"
    )
    assert finish(start("-c", code, tmp_path / "graph"))[0].strip() == "arrived"


def test_no_telemetry_is_loaded():
    code = (
        "import os, sys; from sightsmith.model.engines.runtimes import *; import_onnxruntime(); import_openvino();"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], [m for m in sys.modules if 'openvino_telemetry' in m])"
    )
    assert finish(start("-c", code, ORT_DISABLE_TELEMETRY="0"))[0].strip() == "1 []"


@pytest.mark.parametrize(
    ("maker", "amx", "precision"),
    [("GenuineIntel", False, "fp32"), ("GenuineIntel", True, "bf16"), ("AuthenticAMD", False, "bf16")],
)
def test_bf16_on_the_processors_that_gain(monkeypatch, maker, amx, precision):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    monkeypatch.setattr(hardware, "processor_description", lambda: maker)
    assert hardware.choose_precision("auto", CPU) == precision


def test_the_cache_is_bounded_and_drops_the_longest_unused(empty_cache, monkeypatch):
    monkeypatch.setenv("SIGHTSMITH_CACHE_MB", "1")
    for number in range(30):
        cache.store({bytes([number]): bytes(40_000)})
        assert cache.fetch([b"\0"])
    kept = {key[0] for key in cache.fetch(bytes([n]) for n in range(30))}
    assert {0, 29} <= kept and 1 not in kept
    assert sum(file.stat().st_size for file in empty_cache.rglob("*") if file.is_file()) < 1.3 * 2**20


def test_a_damaged_cache_is_named_and_done_without(empty_cache, capsys):
    empty_cache.mkdir()
    (empty_cache / "cache.db").write_text("not a database, but long enough to be read as one")
    cache.store({b"key": b"value"})
    assert cache.fetch([b"key"]) == {}
    assert capsys.readouterr().err.count("without the cache") == 1
