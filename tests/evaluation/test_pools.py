"""One target for several classes, the figures of the line, and the reason for review, on made-up probabilities."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import MULTI_LABEL, SINGLE_LABEL, TINY
from scipy.stats import binom

from sightsmith import SightsmithError
from sightsmith.evaluation.promises import promise_text
from sightsmith.evaluation.review_figures import expected_shares, limit_figures, line_outcome
from sightsmith.evaluation.targets import check_targets, set_review_limits, with_targets
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.options import parse_shares
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Inference
from sightsmith.model.single_model import Model
from sightsmith.tasks.normal_only import NormalOnly
from sightsmith.tasks.operators import in_numpy
from sightsmith.training.config import TrainConfig
from sightsmith.training.inherited_targets import with_inherited_targets

CLASSES = ["dent", "good", "scratch"]
USUAL = np.array([0.15, 0.7, 0.15])
GOOD_ONLY = NormalOnly(normal="good", defects=("dent", "scratch"))


class Deciding(Model):
    """A model without a network, which takes each "picture" for its probabilities followed by its novelty."""

    linear = feature_maps = features_and_maps = size = seconds = None

    def expect(self, views):
        pass

    def infer(self, sources, crops, decoding, locate=True):
        return [Inference(np.float32(source[:-1]), np.zeros(1), source[-1]) for source in sources]


def config_of(classes=CLASSES, task=SINGLE_LABEL, **calibration):
    return ModelConfig("", TINY, classes, Preprocessing(size=(8, 8)), task=task, calibration=Calibration(**calibration))


def model_with(task=SINGLE_LABEL, **targets):
    return Deciding(with_targets(config_of(task=task), Calibration(**targets), USUAL, []), None, 1, None)


def table_of(model, true, probabilities, size=1):
    outputs = np.float32(probabilities)
    return PredictionTable(
        model.encoder,
        paths=np.full(len(true), "", object),
        true=np.array(true, object),
        predicted=np.array(model.task.scoring.answer_cells(outputs, model.thresholds, model.classes), object),
        confidences=model.task.deciding.decide(in_numpy, outputs, model.thresholds)["confidence"].astype(float),
        novelties=np.zeros(len(true)),
        groups=np.arange(len(true)) // size,
        outputs=outputs,
    )


def drawn(model, random, count, shares=USUAL, size=1):
    """Answers for parts of which a dent is plain to see, while a scratch often passes for good or for a dent."""
    labels = random.choice(3, count, p=shares).repeat(size)
    logits = np.array([[4, 0, 1], [-2, 1.5, -1.5], [0.5, 0, 1]])[labels] + random.normal(size=(count, 3)).repeat(
        size, 0
    )
    outputs = model.task.deciding.outputs(logits + model.config.offsets)
    return table_of(model, np.array(CLASSES)[labels].tolist(), outputs, size)


@pytest.mark.parametrize(
    ("task", "targets", "size", "has_outputs"),
    [
        (SINGLE_LABEL, {}, 1, True),
        (SINGLE_LABEL, {}, 3, True),
        (SINGLE_LABEL, {}, 1, False),
        (SINGLE_LABEL, {"expect": (("dent", 0.005), ("scratch", 0.045))}, 1, True),
        (MULTI_LABEL, {}, 1, True),
    ],
)
def test_a_pool_is_caught_as_promised(task, targets, size, has_outputs):
    random = np.random.default_rng(0)
    model = model_with(task, catch=(("not good", 0.95),), **targets)
    in_use = drawn(model, random, 8000, [0.1, 0, 0.9] if targets else [0.5, 0, 0.5])
    caught = []
    for _ in range(100):
        held_out = drawn(model, random, 600, size=size)
        set_review_limits(model, held_out if has_outputs else replace(held_out, outputs=None))
        caught.append(line_outcome(model, in_use).is_caught.mean())
    assert np.sum(np.array(caught) < 0.95) <= binom.ppf(0.99, 100, 0.05)
    assert np.mean(caught) < 0.995  # It does not keep the promise by stopping everything.


def test_a_pool_needs_59_pictures_in_all():
    true = ["dent"] * 30 + ["scratch"] * 29 + ["good"] * 41
    probabilities = [[0.05, 0.05, 0.9]] * 58 + [[0.2, 0.6, 0.2]] + [[0.05, 0.9, 0.05]] * 38 + [[0.25, 0.5, 0.25]] * 3
    pooled = model_with(catch=(("scratch,dent", 0.95),))
    figures = set_review_limits(pooled, table_of(pooled, true, probabilities))
    line = figures["line"]
    assert (line["defects"], line["slipped"], line["good"], line["stopped"]) == (59, 0, 41, 3)
    assert line["false_alarm_rate_interval"][0] < line["false_alarm_rate"] == 3 / 41
    assert figures["review"]["catch"][0]["false_alarms"] == 30
    assert "95% of “dent” and “scratch” together" in promise_text(figures["review"])

    apart = model_with(catch=(("dent", 0.95), ("scratch", 0.95)))
    review = set_review_limits(apart, table_of(apart, true, probabilities))["review"]
    assert [(entry["more_pictures"], entry["good"]) for entry in review["catch"]] == [(29, 41), (30, 41)]
    assert "--catch 'A,B=95%'" in promise_text(review)


def test_an_error_target_holds_beside_a_pool():
    random = np.random.default_rng(0)
    model = model_with(catch=(("not good", 0.95),), max_error=0.1)
    set_review_limits(model, drawn(model, random, 2000))
    figures = limit_figures(model, drawn(model, random, 10_000))
    assert figures["review"]["error"] < 0.1 and figures["review"]["coverage"] > 0.5
    assert figures["line"]["caught"] > 0.95


@pytest.mark.parametrize(("name", "defects"), [("not good", 2), ("dent,scratch", 1)])
def test_a_new_class_is_never_a_good_part(name, defects):
    model = model_with(catch=((name, 0.9),))
    line = limit_figures(model, table_of(model, ["crack", "dent", "good"], [[0.1, 0.8, 0.1]] * 3))["line"]
    assert (line["defects"], line["slipped"], line["good"]) == (defects, defects, 1)


@pytest.mark.parametrize("targets", [{"max_error": 0.1}, {"catch": (("", 0.9),)}])
def test_no_class_is_taken_for_good_unless_the_targets_say_so(targets):
    model = model_with(**targets)
    assert limit_figures(model, drawn(model, np.random.default_rng(0), 20))["line"] is None


@pytest.mark.parametrize(
    ("argument", "classes", "members"),
    [
        ("scratch, dent=95%", CLASSES, ["dent", "scratch"]),
        ({("scratch", "dent"): 0.95}, CLASSES, ["dent", "scratch"]),
        ("Not good=95%", CLASSES, ["dent", "scratch"]),
        ("not good,dent=95%", CLASSES, ["scratch"]),
        ("not good=95%", [*CLASSES, "not good"], ["not good"]),
        ("not good,dent=95%", [*CLASSES, "not good"], ["dent", "not good"]),
        ("not not good=95%", ["good", "not good"], ["good"]),
        ("dent,scratch=95%", [*CLASSES, "dent,scratch"], ["dent,scratch"]),
        ("tench, Tinca,dent=95%", [*CLASSES, "tench, Tinca"], ["dent", "tench, Tinca"]),
        (["not good=95%", "dent,scratch=90%"], CLASSES, ["dent", "scratch"]),
    ],
)
def test_what_a_name_means(argument, classes, members):
    [(pool, share)] = SINGLE_LABEL.calibrating.catch_targets(parse_shares(argument), classes).items()
    assert (pool.members(classes), share) == (members, 0.95)


@pytest.mark.parametrize("name", ["not good", "scratch,dent", "anomalous", ""])
def test_a_good_only_model_pools_all_defects(name):
    [pool] = GOOD_ONLY.calibrating.catch_targets([(name, 0.9)], ["good", "anomalous"])
    assert pool.name == "anomalous"


@pytest.mark.parametrize(
    ("config", "targets", "message"),
    [
        (config_of(), {"catch": "scratch,dnet=95%"}, "'dnet', which is not a class of the model; did you mean 'dent'"),
        (config_of(), {"catch": "not god=95%"}, "did you mean 'good'"),
        (config_of(), {"catch": "dent,good,scratch=95%"}, "pools every class"),
        (config_of(), {"catch": "not dent,good,scratch=95%"}, "leaves no class"),
        (config_of(), {"catch": "dent=90%,scratch=95%"}, "repeat the flag"),
        (config_of(), {"expect": ["not good=5%", "dent=1%"]}, "'dent' twice"),
        (config_of(task=MULTI_LABEL), {"expect": "not good=5%"}, "give each class its own share"),
        (config_of(["good", "anomalous"], GOOD_ONLY), {"catch": "dent=95%"}, "name 'not good'"),
    ],
)
def test_a_pool_that_makes_no_sense_is_refused(config, targets, message):
    with pytest.raises(SightsmithError, match=message):
        check_targets(config, Calibration(**{name: parse_shares(value) for name, value in targets.items()}))


def test_an_expected_share_is_divided_within_its_pool():
    shares = expected_shares(config_of(), (("not good", 0.04),), np.array([0.1, 0.6, 0.3]))
    assert shares == pytest.approx([0.01, 0.96, 0.03])


@pytest.mark.parametrize(
    "parent",
    [config_of(catch=(("not good", 0.9),)), config_of(["good", "anomalous"], GOOD_ONLY, catch=(("", 0.9),))],
)
def test_an_inherited_target_for_any_defect_covers_new_classes(parent):
    new = config_of(["crack", *CLASSES])
    inherited = with_inherited_targets(TrainConfig(), parent, new, "the run").catch
    [pool] = new.task.calibrating.catch_targets(inherited, new.classes)
    assert pool.members(new.classes) == ["crack", "dent", "scratch"]


@pytest.fixture
def watchful():
    config = config_of(
        novelty_percentiles=(1.0, 1.0),
        max_error=0.05,
        review_threshold=0.8,
        catch=(("not good", 0.95),),
        pool_limits=(0.1,),
        watch=(2, 0.3, 2),
    )
    return Deciding(replace(config, references=np.zeros((1, 1))), None, 1, None)


REASONS = {
    (0.02, 0.96, 0.02, 0): None,
    (0.9, 0.02, 0.08, 0): None,
    (0.06, 0.88, 0.06, 2): "it is an unknown picture, unlike the training ones",
    (0.06, 0.88, 0.06, 0): "it may be not good (dent, scratch), which must not be missed",
    (0.6, 0.35, 0.05, 0): "it may be good, which the error target protects",
    (0.6, 0.05, 0.35, 0): "the model is too unsure for the error target",
}


def test_an_answer_says_why_it_needs_review(watchful):
    for prediction, reason in zip(watchful.predict(list(np.array(list(REASONS)))), REASONS.values(), strict=True):
        assert (prediction.reason, prediction.needs_review) == (reason, reason is not None)
        assert prediction.to_json().get("reason", "absent") == (reason or "absent")


def test_a_graph_gives_the_same_reasons(watchful):
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("outputs", "novelty")]
    graph = onnx.helper.make_graph([], "rule", inputs, [])
    write = GraphWriter(graph)
    reason = watchful.decide(write, "outputs", "novelty")["reason"]
    graph.node.extend(write.nodes)
    graph.output.append(onnx.helper.make_tensor_value_info(reason, onnx.TensorProto.INT64, None))
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 18)])

    rows = np.float32(list(REASONS))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    [numbers] = session.run(None, {"outputs": rows[:, :3], "novelty": rows[:, 3]})
    assert [watchful.reasons[number] for number in numbers] == list(REASONS.values())
