"""`compare` on made-up answers: the common classes, the rates under each run's targets, and the closing sentence."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import MULTI_LABEL, SINGLE_LABEL

from sightsmith import SightsmithError
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.options import TaskOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.evaluation.common_classes import CommonClasses
from sightsmith.evaluation.compared_answers import Answers, Rivals
from sightsmith.evaluation.comparison import compare_tables
from sightsmith.evaluation.replacement import find_line_classes, find_rates, judge
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.tasks import task_named
from sightsmith.tasks.parts.pools import Pool


def model(classes, catch="", task=SINGLE_LABEL, aliases=None, review_limit=None):
    classes = classes.split()
    named = catch.removeprefix("not ").split()
    is_open = catch.startswith("not ")
    numbers = tuple(number for number, name in enumerate(classes) if (name in named) != is_open)
    defects = Pool(catch, numbers, is_open) if catch else None
    encoder = LabelEncoder(classes, task, aliases)
    return SimpleNamespace(classes=classes, task=task, encoder=encoder, defects=defects, review_limit=review_limit)


GOOD_ONLY = model("good anomalous", "not good", TaskOptions(normal="good").task)
OLD = model("good scratch", "not good")
NEW = model("dent good scratch", "not good")


def rivals_of(*models):
    names = ["old", "new"]
    return Rivals(names, list(models), CommonClasses.of(names, models), DecodeOptions(), True)


def compared(rows, models=(OLD, NEW)):
    """Compare two models on rows of "count label answer answer". An answer that ends in ? needs review."""
    rivals = rivals_of(*models)
    cells = [cells for count, *cells in map(str.split, rows) for _ in range(int(count))]
    answers = []
    for column in (1, 2):
        table_rows = [
            {"path": "", "label": row[0], "predicted": row[column].rstrip("?"), "group": "", "probability": None}
            | {"novelty": None}
            for row in cells
        ]
        is_marked = np.array([row[column].endswith("?") for row in cells])
        answers.append(Answers(PredictionTable.from_rows(rivals.common.encoder, table_rows), is_marked))
    rates = find_rates(rivals, answers, find_line_classes(rivals))
    result = compare_tables(rivals.names, [own.table for own in answers], rates)
    return result | judge(result["differences"][0], rivals.common.task)


def test_classes_are_joined_whatever_their_spelling_or_alias():
    common = rivals_of(model("Roses tench", aliases={"n01": "tench"}), model("n01 roses tulip")).common
    assert common.encoder.classes == ["Roses", "tench", "tulip"]
    assert [common.lacked_by(0), common.lacked_by(1)] == [["tulip"], []]
    assert common.translate(1, "n01;roses") == "Roses;tench"


def test_a_good_only_model_makes_it_good_against_not_good():
    common = rivals_of(model("Good dent"), GOOD_ONLY).common
    assert common.class_maps[0] == {"Good": "good", "dent": "anomalous"} and not common.lacked_by(0)
    for other, message in (
        (model("ok dent"), "has no class 'good'"),
        (model("good dent", task=MULTI_LABEL), "runs of one kind"),
        (model("value", task=task_named("regression")), "runs of one kind"),
    ):
        with pytest.raises(SightsmithError, match=message):
            rivals_of(GOOD_ONLY, other)


@pytest.mark.parametrize(
    ("old", "new", "defects", "good"),
    [
        (OLD, model("dent good scratch"), ["scratch", "dent"], ["good"]),
        (model("good scratch"), model("dent good scratch", "dent scratch"), ["scratch", "dent"], ["good"]),
        (model("good scratch", "scratch"), model("dent good scratch", "scratch"), ["scratch"], ["good"]),
        (OLD, model("fine good scratch", "not fine good"), ["scratch"], ["good", "fine"]),
        (model("dent good scratch", "dent"), GOOD_ONLY, ["anomalous"], ["good"]),
        (model("good scratch"), model("dent good scratch"), [], []),
    ],
)
def test_which_classes_are_defects(old, new, defects, good):
    assert find_line_classes(rivals_of(old, new)) == (defects, good)


def test_a_defect_is_stopped_by_any_defects_label_or_for_review():
    result = compared(["2 dent good dent", "3 dent scratch good?", "4 good good? good", "5 good good dent"])
    counts = [[(rate["count"], rate["of"]) for rate in run["rates"].values()] for run in result["runs"]]
    assert counts == [[(2, 5), (4, 9)], [(0, 5), (5, 9)]]


@pytest.mark.parametrize(
    ("rows", "verdict", "words"),
    [
        (["20 dent good dent"], "replace", "Replace old with new, which lets fewer defects slip through and gets"),
        (["20 dent scratch dent"], "replace", "no clear difference in defects that slip through and good parts"),
        (["3 dent good dent"], "unclear", "cannot show that new is better or worse"),
        (["20 scratch scratch good"], "keep", "Keep old: new lets more defects slip through"),
        (["20 dent good dent", "20 good good good?"], "trade-off", "than old, but stops more good parts"),
        (["30 dent scratch dent", "1 scratch scratch good"], "unclear", "more defects slip through, which may be"),
        (["30 good scratch good"], "unclear", "none of these pictures is a defect"),
    ],
)
def test_the_advice_is_no_surer_than_the_test(rows, verdict, words):
    result = compared(["50 good good good", *rows])
    assert result["verdict"] == verdict and words in result["advice"]


def test_equal_models_are_seldom_told_apart():
    random = np.random.default_rng(0)
    verdicts = []
    for _ in range(400):
        rows = []
        for label, wrong in (("good", "scratch"), ("scratch", "good")):
            counts = iter(random.multinomial(100, [0.64, 0.16, 0.16, 0.04]))
            rows += [f"{next(counts)} {label} {old} {new}" for old in (label, wrong) for new in (label, wrong)]
        verdicts.append(compared(rows)["verdict"])
    assert verdicts.count("unclear") >= 0.93 * 400


def test_an_error_target_is_compared_by_what_passes_and_what_is_reviewed():
    result = compared(["50 a a a", "20 a b b?"], [model("a b"), model("a b", review_limit=0.9)])
    assert result["verdict"] == "trade-off" and "fewer errors pass without review" in result["advice"]
