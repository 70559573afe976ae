"""A user's own block or family of networks, defined in a file of their own."""

import os
import re
import sys
from dataclasses import dataclass

import pytest
import torch
from helpers import ROOT, TINY, Killed, assert_same_weights, die, finish, on_call, randomised, read, start

import sightsmith
from sightsmith import SightsmithError
from sightsmith.networks.folding import fold_for_inference
from sightsmith.networks.mbconv import MBConv, MBConvStyle
from sightsmith.training.loop.step import TrainStep

# This is the example of the manual, without the lines that train it.
EXAMPLE = re.search(r"```python\n(# residual\.py.*?)```", (ROOT / "docs/networks.md").read_text("utf-8"), re.DOTALL)[1]
EXAMPLE = EXAMPLE.partition("\nif __name__")[0]
SHORT_RUN = {"epochs": 3, "batch_size": 8, "precision": "fp32"}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """The manual's example, imported as the module `residual`."""
    folder = tmp_path_factory.mktemp("researcher")
    (folder / "residual.py").write_text(EXAMPLE)
    sys.path.insert(0, str(folder))
    yield __import__("residual")
    sys.path.remove(str(folder))


def test_a_users_family_trains_resumes_and_exports_and_opens_only_with_its_module(
    module, colours, tmp_path, monkeypatch
):
    spec = module.ResidualSpec(size=(16, 16), widths=(8, 16))
    run = tmp_path / "run"
    red = colours / "red/red00.png"
    assert sightsmith.train(colours, tmp_path / "whole", model=spec, **SHORT_RUN).predict(red)[0].label == "red"

    with monkeypatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 9, die)
        sightsmith.train(colours, run, model=spec, **SHORT_RUN)
    assert sightsmith.train(colours, run, resume=True).config.spec == spec
    assert_same_weights(run, tmp_path / "whole")

    sightsmith.export(run, tmp_path / "own.onnx")
    # The module is on the path of the other process, which still must not import it.
    environment = {"PYTHONPATH": os.pathsep.join([str(sys.path[0]), *filter(None, [os.environ.get("PYTHONPATH")])])}
    assert "`import residual`" in finish(start("-m", "sightsmith", "predict", run, red, **environment), 2)[1]
    assert "red " in finish(start("-m", "sightsmith", "predict", tmp_path / "own.onnx", red))[0]


def test_a_users_family_joins_a_study(module, colours, tmp_path):
    rows = "".join(f'[[rows]]\nname = "{n}"\nmodel.widths = [{n}]\n' for n in (4, 8))
    (tmp_path / "own.toml").write_text(f'model.family = "ResidualSpec"\n{rows}')
    narrow, wide = sightsmith.study(tmp_path / "own.toml", colours, tmp_path / "out", seeds=1, epochs=1)["rows"]
    assert 0 < narrow["multiply_adds"] < wide["multiply_adds"] and wide["network"]["module"] == "residual"


@pytest.mark.slow
def test_a_scripts_own_class_reaches_other_processes(colours, tmp_path):
    call = f"sightsmith.train({str(colours)!r}, {str(tmp_path / 'run')!r}, model=ResidualSpec(), epochs=1, devices=2)"
    (tmp_path / "script.py").write_text(EXAMPLE + call)
    finish(start(tmp_path / "script.py"))
    assert read(tmp_path / "run/model.json")["network"]["module"] == "script"


def test_a_subclass_of_ours_is_never_taken_for_its_parent(colours, tmp_path):
    class Doubled(MBConv):
        def forward(self, x):
            return super().forward(x) + self.shortcut(self.pre_norm(x))

    class OwnBlock(sightsmith.CoAtNetSpec):
        def block(self, letter, widths, stride, grid, drop_rate):
            return Doubled(*widths, stride, self.mbconv, drop_rate)

    network = sightsmith.train(colours, tmp_path, model=OwnBlock(**vars(TINY)), epochs=1).network
    assert sum(isinstance(part, Doubled) for part in network.modules()) == 2
    pictures = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(fold_for_inference(randomised(network), (16, 16))(pictures), network(pictures))


def test_what_cannot_be_stored_is_refused(module, colours):
    @dataclass(frozen=True, kw_only=True)
    class WithCode(module.ResidualSpec):
        activation: type = torch.nn.ReLU

    class Impostor(module.ResidualSpec):
        family = "coatnet"

    for model, message in [(WithCode(), "cannot be stored"), (Impostor(), "another `family`"), (WithCode, "instance")]:
        with pytest.raises(SightsmithError, match=message):
            sightsmith.train(colours, model=model)


@pytest.mark.parametrize("same_padding", [False, True])
@pytest.mark.parametrize("side", [8, 9])
def test_mbconvs_kernel_and_gate_are_switches(same_padding, side):
    style = MBConvStyle(kernel_size=5, squeeze_excitation=False, stride_in="depthwise", same_padding=same_padding)
    block = MBConv(4, 8, 2, style, 0)
    assert block.depthwise.weight.shape == (32, 1, 5, 5) and not list(block.gate.parameters())
    assert block(torch.zeros(2, 4, side, side)).shape == (2, 8, (side + 1) // 2, (side + 1) // 2)
    with pytest.raises(SightsmithError, match="must be odd"):
        sightsmith.create_model("coatnet-mini", mbconv={"kernel_size": 4})
