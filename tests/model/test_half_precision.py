"""A server judges half precision on the pictures that it is sent, and not on those that warm it up."""

import time

import numpy as np
import pytest
import torch

import sightsmith
from sightsmith.model.engines import trial
from sightsmith.model.engines.program import Program
from sightsmith.model.engines.runner import Compute
from sightsmith.serving.serve import _warm_up


def roughened(features, error):
    return features + error * np.abs(features).mean()


@pytest.mark.parametrize("engine", ["eager-fp16", "openvino-bf16"])
@pytest.mark.parametrize("agrees_on_photos", [True, False])
def test_a_server_judges_half_precision_on_its_first_eight_different_pictures(
    run, colours, empty_cache, monkeypatch, engine, agrees_on_photos
):
    run_eager, cpu = Program.run_eager, torch.device("cpu")
    error = 1 if agrees_on_photos else 0  # The made-up pictures would give the opposite verdict.

    def run_on_a_gpu(program, pixels, device, precision="fp32"):
        return roughened(run_eager(program, pixels, device), 0 if precision == "fp32" else error)

    def open_engine(name, _):
        def run_on_openvino(pixels):
            time.sleep(0 if "bf16" in name else 0.05)
            return roughened(run_eager(model.runner.program, pixels, cpu), error if "bf16" in name else 0)

        return run_on_openvino

    if engine == "eager-fp16":
        monkeypatch.setattr(Compute, "candidate_half_precisions", lambda _: ["fp16"])
        monkeypatch.setattr(Program, "run_eager", run_on_a_gpu)
        model = sightsmith.load(run, engine="eager")
    else:
        monkeypatch.setattr(Program, "graph", lambda *_: b"unused")
        monkeypatch.setattr(trial, "open_engine", open_engine)
        model = sightsmith.load(run, engine="openvino", precision="bf16")
    _warm_up(model)

    error = 1 - error
    *first_photos, eighth = sorted(colours.glob("*/*"))[::7][:8]
    for photo in first_photos * 2:
        model.predict(photo)
    assert model.runner.name in ("eager", "openvino")
    model.predict(eighth)
    assert (model.runner.name == engine) == agrees_on_photos
    assert "openvino-bf16" not in trial.EngineTrial(model.runner.program).timings  # No verdict is left for `predict`.
