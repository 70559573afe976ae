"""`export` checks the answer that users act on, in every task."""

from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.exporting import graph_checks
from sightsmith.exporting.comparison import as_named_outputs, compare_answers
from sightsmith.exporting.graph import assembly
from sightsmith.exporting.int8_checks import _check_marks
from sightsmith.images import decoding
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.calibration import Calibration
from sightsmith.model.engines.runner import Compute
from sightsmith.model.predictor import Inference
from sightsmith.model.torch_model import Classifier
from sightsmith.tasks.multi_label import MultiLabel
from sightsmith.tasks.regression import LabelScale, Regression

CPU = Compute(torch.device("cpu"))


@pytest.fixture(autouse=True)
def _one_engine(monkeypatch):
    monkeypatch.setattr(graph_checks, "installed_runtimes", lambda: ["onnxruntime"])


@pytest.fixture(scope="module")
def labelling(run):
    """A model of one label, with both marks. The next two share its trunk, which is written as ONNX only once."""
    model = sightsmith.load(run, device="cpu")
    calibration = replace(model.calibration, max_error=0.05, review_threshold=0.6)
    model.set_config(replace(model.config, calibration=calibration))
    return model


@pytest.fixture(scope="module")
def tagging(labelling):
    config = replace(labelling.config, task=MultiLabel(), calibration=Calibration(), references=None)
    return Classifier(config, labelling.network, CPU)


def measuring(labelling, centre, spread):
    """Make a numeric model, whose interval is a fifth of the labels' spread wide."""
    network = deepcopy(labelling.network)
    layer = network.head.linear
    layer.weight.data, layer.bias.data = layer.weight.data[:1].clone(), layer.bias.data[:1].clone()
    task, calibration = Regression(LabelScale(centre, spread)), Calibration(thresholds=(spread / 10,))
    config = replace(labelling.config, classes=["value"], task=task, calibration=calibration, references=None)
    return Classifier(config, network, CPU)


def changed(model, **attributes):
    other = copy(model)
    vars(other).update(attributes)
    return other


def assert_refused(model, written, outputs, folder):
    """Export `model` with a graph that was written from another, and expect a refusal that names those outputs."""
    assemble_graph = assembly.assemble_graph
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "assemble_graph", lambda _, *rest: assemble_graph(written, *rest))
        with pytest.raises(SightsmithError, match=rf"\(in {outputs}\), so nothing was written"):
            sightsmith.export(model, folder / "wrong.onnx")
    assert not (folder / "wrong.onnx").exists()


def test_a_wrong_mark_fails_the_export(labelling, tmp_path):
    assert sightsmith.export(labelling, tmp_path / "m.onnx")["fp32"]["agreement"] == 1
    assert_refused(labelling, changed(labelling, novelty_limit=2.9), "unknown.*", tmp_path)
    lenient = changed(labelling, novelty_limit=2.9)
    assert_refused(lenient, changed(lenient, review_limit=1.1), "needs_review", tmp_path)


def test_wrong_labels_among_several_fail_the_export(tagging, tmp_path):
    assert sightsmith.export(tagging, tmp_path / "m.onnx")["fp32"]["agreement"] == 1
    assert_refused(tagging, changed(tagging, thresholds=np.ones(3, np.float32)), "present", tmp_path)


@pytest.mark.parametrize(("centre", "spread"), [(1000.0, 3.0), (4e-12, 1e-12)])
def test_a_wrong_value_or_interval_fails_the_export(labelling, centre, spread, tmp_path):
    model = measuring(labelling, centre, spread)
    assert sightsmith.export(model, tmp_path / "m.onnx")["fp32"]["largest_difference"] < 0.01
    assert_refused(model, measuring(labelling, centre + spread / 50, spread), "value, interval", tmp_path)
    assert_refused(model, changed(model, thresholds=2 * model.thresholds), "interval", tmp_path)


def test_a_wrong_verdict_on_normal_pictures_fails_the_export(colours, timm_model, tmp_path):
    model = sightsmith.train(colours, tmp_path / "run", normal="green", **timm_model)
    assert sightsmith.export(model, tmp_path / "m.onnx", data=colours)["fp32"]["agreement"] == 1
    lenient = replace(model.config, calibration=replace(model.calibration, score_limit=1e6))
    assert_refused(model, changed(model, config=lenient), "probabilities", tmp_path)


@pytest.mark.parametrize("fixed_size", [False, True])
def test_a_decoder_that_gives_other_pixels_fails_the_export(labelling, tmp_path, monkeypatch, fixed_size):
    """One picture among many is enough."""
    (tmp_path / "data/red").mkdir(parents=True)
    for number in range(120):
        Image.new("RGB", (16, 16), (200, 40, number)).save(tmp_path / f"data/red/{number}.png")

    def read(_, source, max_pixels=None):
        misread = str(source).endswith("119.png")
        return Image.new("RGB", (16, 16), "green") if misread else decoding.decode(source)

    monkeypatch.setattr(Preprocessing, "read", read)
    with pytest.raises(SightsmithError, match="on 1 of 120 pictures"):
        sightsmith.export(labelling, tmp_path / "m.onnx", data=tmp_path / "data", fixed_size=fixed_size)


def test_a_model_loaded_in_half_precision_is_checked_in_single(run, tmp_path):
    model = sightsmith.load(run, device="cpu", engine="eager", precision="bf16")
    assert sightsmith.export(model, tmp_path / "m.onnx")["fp32"]["largest_difference"] < 1e-4


def outputs(model, *pictures):
    """Give the outputs for pictures that each have some probabilities and a novelty."""
    return as_named_outputs(
        model, [Inference(np.array(row, np.float32), np.zeros(1), novelty) for row, novelty in pictures]
    )


def test_pictures_on_a_threshold_are_no_fault_but_lower_the_agreement(labelling):
    model, sure = changed(labelling, novelty_limit=0.3), [0.9, 0.1, 0]
    expected = outputs(model, ([0.501, 0.499, 0], 0.1), ([0.601, 0.399, 0], 0.1), (sure, 0.299), (sure, 0.1))
    found = outputs(model, ([0.499, 0.501, 0], 0.1), ([0.599, 0.401, 0], 0.1), (sure, 0.301), (sure, 0.101))
    comparison = compare_answers(model, expected, found)
    assert not comparison.has_fault.any()
    assert comparison.figures()["agreement"] == 0.25


def test_nan_is_a_fault(labelling):
    expected = outputs(labelling, ([0.9, 0.1, 0], 0.1), ([0.9, 0.1, 0], 0.1))
    found = outputs(labelling, ([np.nan, 0.1, 0], 0.1), ([0.9, 0.1, 0], np.nan))
    assert compare_answers(labelling, expected, found).has_fault.all()


def test_int8_may_move_marks_both_ways_but_not_change_their_share():
    numbers = np.arange(200)
    expected = {"unknown": numbers < 10}
    _check_marks(expected, {"unknown": (numbers >= 4) & (numbers < 17)}, max_loss=1)
    with pytest.raises(SightsmithError, match=r"INT8 marks 20\.0% of 200 pictures as unknown against 5\.0%"):
        _check_marks(expected, {"unknown": numbers < 40}, max_loss=1)
    _check_marks(expected, {"unknown": numbers < 40}, max_loss=10)
