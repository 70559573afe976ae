"""What people are told first: what slips through and what is stopped, a score against its limit, or an error."""

import html
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import quoted, read, write_pictures
from PIL import Image

import sightsmith
from sightsmith.evaluation import report_pictures
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.verdict import ReportContext, advise
from sightsmith.model.calibration import Calibration
from sightsmith.model.heat import heat_map, overlay_heat
from sightsmith.support.charts import Axis, Chart
from sightsmith.support.formatting import score_against_limit
from sightsmith.tasks import DEFAULT_TASK, task_named
from sightsmith.tasks.metrics.single_label import SingleLabelMetrics
from sightsmith.tasks.telling.regression import RegressionTelling, quantity_name


def score_of(**confusion):
    """Return the score in which each class got the labels of the classes so many times, in their order."""
    metrics = SingleLabelMetrics(list(confusion))
    for true, row in enumerate(confusion.values()):
        metrics.add(np.eye(len(row)).repeat(row, 0), np.full(sum(row), true))
    return Score.of(metrics.to_json(), DEFAULT_TASK, "test")


def advice_on(score, catch=(), **run_metrics):
    context = ReportContext(name="run", data="test", run_metrics=run_metrics)
    return " ".join(advise(context, SimpleNamespace(calibration=Calibration(catch=catch)), score, None, False))


def words_of(file):
    return " ".join(
        html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", file.read_text("utf-8"), flags=re.S)).split()
    )


@pytest.mark.parametrize(
    ("confusion", "expected"),
    [
        (
            {"cracked": [15, 5], "good": [8, 72]},
            "5 of 20 defects (“cracked”) slip through: 75.0% are caught. 8 of 80 good parts are stopped: 10.0%.",
        ),
        (  # The good class is known by its name, even where it is the rare one.
            {"bad": [79, 1], "OK": [1, 9]},
            "1 of 80 defects (“bad”) slips through: 98.8% are caught. 1 of 10 good parts is stopped: 10.0%.",
        ),
        (  # A defect with another defect's label is caught.
            {"dent": [4, 3, 3], "good": [1, 7, 2], "scratch": [9, 1, 0]},
            "4 of 20 defects (“dent”, “scratch”) slip through: 80.0% are caught. "
            "3 of 10 good parts are stopped: 30.0%.",
        ),
        (
            {"fox": [0, 10], "grass": [0, 90]},
            "10 of 10 pictures of “fox” slip through: 0.0% are caught. 0 of 90 pictures of “grass” are stopped: 0.0%.",
        ),
        (
            {"bad": [0, 0], "good": [3, 17]},
            "The catch is unknown, as no defects (“bad”) were scored. 3 of 20 good parts are stopped: 15.0%.",
        ),
        ({"cat": [40, 10], "dog": [5, 45]}, ""),
        ({"fog": [40, 10], "normal": [5, 45]}, ""),
    ],
)
def test_a_verdict_begins_with_what_slips_through(confusion, expected):
    assert score_of(**confusion).verdict == expected


@pytest.mark.parametrize(
    ("confusion", "is_guessing"),
    [
        ({"a": [35, 15], "b": [99, 351]}, False),  # Its accuracy is far below that of always saying b.
        ({"a": [0, 50], "b": [0, 450]}, True),
        ({"a": [26, 24], "b": [220, 230]}, True),
        ({"a": [30, 0], "b": [0, 0]}, False),
    ],
)
def test_guessing_is_judged_class_by_class(confusion, is_guessing):
    assert ("better than guessing" in advice_on(score_of(**confusion))) == is_guessing


def test_advice_names_no_flag_that_is_set_and_no_target_that_cannot_be_shown():
    score = score_of(dent=[20, 20, 0], good=[0, 900, 0], scratch=[0, 20, 20])
    many, some, few = ({"independent": {"dent": count, "scratch": count}} for count in (30, 15, 5))
    assert quoted("--catch 'not good=95%'") in advice_on(score, held_out=many) and "--balance" in advice_on(score)
    assert quoted("--catch 'not good=90%'") in advice_on(score, held_out=some)
    assert "--" not in advice_on(score, held_out=few, balanced=True)
    assert "--" not in advice_on(score, catch=(("not good", 0.95),), held_out=many)


@pytest.mark.parametrize(
    ("header", "unit", "errors", "expected"),
    [
        ("Leaves", "", (0.9, 2.84), "It is off by 0.9 leaves on average; guessing is off by 2.8."),
        ("weight", "g", (35182.4, 2.5e6), "It is off by 35,180 g on average; guessing is off by 2,500,000 g."),
        ("mass", "", (2.1e-5, 9.97), "Its “mass” is off by 0.000021 on average; guessing is off by 10."),
        ("labels", "", (12.3, 40), "It is off by 12 on average; guessing is off by 40."),
    ],
)
def test_an_error_is_told_in_a_sentence(header, unit, errors, expected):
    telling = RegressionTelling(0, 1, unit, quantity_name(header))
    metrics = {"mae": errors[0], "baseline_mae": errors[1], "reach": 3 * errors[0], "r2": 0.5, "coverage": 0.9}
    assert telling.verdict(metrics) == expected
    assert not re.search(r"\de[+-]", str([*map(str, telling.figures(metrics)), str(telling.baseline(metrics))]))


def test_both_curves_of_a_loss_are_in_one_unit():
    epochs = Axis.covering("epoch", [1, 2])
    # Both are off by 20 g, which is half a deviation.
    chart = RegressionTelling(100, 40, "g").loss_chart(epochs, [(1, 400)], [(1, 0.5**2 / 2)], 1)
    assert chart.lines == {"validation": [(1, 20)], "training": [(1, 20)]} and chart.y.title.endswith("(g)")
    chart = task_named("multi-label").telling.loss_chart(epochs, [(1, 0.5)], [(1, 2.0)], 4)
    assert chart.lines["validation"] == chart.lines["training"]


def test_long_ticks_are_written_out_and_kept_apart():
    axis = Axis.covering("price", [0, 3e6])
    labels = Chart("", "", Axis.covering("price", [0, 2.5e6]), axis, {}).x_labels
    assert [label for _, label in labels] == ["0", "1,000,000", "2,000,000"]


def test_the_scores_of_every_earlier_release_give_a_verdict():
    files = sorted((Path(__file__).parents[1] / "fixtures").glob("[0f]*/*/metrics.json"))
    verdicts = [sightsmith.load(file.parent).task.telling.run_verdict(read(file)) for file in files]
    assert files and all(verdict.figures for verdict in verdicts)


def test_a_score_is_told_apart_from_its_limit():
    assert score_against_limit(0.30004, 0.3) == "score 0.30004, over the limit of 0.30000"
    assert score_against_limit(0.2, 0.3) == "score 0.200, within the limit of 0.300"


@pytest.mark.parametrize(
    ("usual", "worst", "painted"), [(0.5, 0.85, False), (0.5, 1.01, True), (0.5, 3, True), (5, 30, True)]
)
def test_heat_by_the_limit_lies_on_the_defect_alone(usual, worst, painted):
    distances = np.full((8, 8, 1), usual, float)
    distances[2, 5] = worst
    config = SimpleNamespace(feature_is_novelty=True, calibration=SimpleNamespace(novelty_limit=1.0))
    heat = heat_map(SimpleNamespace(config=config, feature_maps=lambda _: [distances]), np.zeros((8, 8, 3)), 0)
    assert np.argwhere(heat).tolist() == [[2, 5]] * painted


def test_a_good_only_model_shows_scores_and_cold_good_parts(timm_model, tmp_path, cli):
    random = np.random.default_rng(0)
    for folder, count in {"data/train/good": 20, "new/test/good": 5, "new/test/stain": 2}.items():
        (tmp_path / folder).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(120, 12, (64, 64, 3))
            pixels[8:20, 40:52, 0] += 120 * ("stain" in folder)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / folder / f"{number}.png")
    run, new = tmp_path / "run", tmp_path / "new"
    model = sightsmith.train(tmp_path / "data", run, normal="good", **timm_model | {"size": 64, "find_groups": False})
    for text in (words_of(run / "report.html"), (run / "README.md").read_text("utf-8"), model._repr_html_()):
        assert "The catch is unknown" in text and "--catch" not in text and "guessing" not in text

    limit = model.calibration.novelty_limit
    [stain] = sightsmith.explain(model, new / "test/stain/0.png")
    for words in (["predict"], ["explain", "--out", tmp_path / "heat"]):
        printed = cli(*words, run, new / "test/stain/0.png")[1]
        assert re.search(rf"anomalous +{stain.novelty:.3f} +{limit:.3f}", printed) and "%" not in printed

    # The same part is cold once the limit is well above its score.
    model.change_calibration(score_limit=1.5 * stain.novelty)
    [passed] = sightsmith.explain(model, new / "test/stain/0.png")
    painted = np.asarray(overlay_heat(Image.new("RGB", (64, 64), "white"), passed.heat), int)
    assert stain.heat.max() > 0.19 and passed.label == "good" and not np.ptp(painted, axis=2).any()

    sightsmith.evaluate(model, new, report=tmp_path / "page.html", find_groups=False)
    text = words_of(tmp_path / "page.html")
    assert "2 of 2 defects slip through" in text and "within the limit of" in text and "% sure" not in text
    assert "test/stain/0.png" in text and "test/good/0.png" in text


def test_the_report_follows_a_new_target_and_shows_what_slips_through(run, tmp_path, page, monkeypatch):
    run = shutil.copytree(run, tmp_path / "run")
    assert 'id="defects"' not in (run / "report.html").read_text("utf-8")
    for _ in range(2):
        sightsmith.calibrate(run, catch="not green=50%")
    page.goto((run / "report.html").as_uri())
    line = read(run / "metrics.json")["held_out"]["line"]
    assert f"0 of 8 defects (“blue”, “red”) slip through: 100.0% are caught. {line['stopped']} of 4 good" in (
        page.inner_text("#verdict .lead")
    )
    assert page.locator("#defects").count() == 1 and page.locator("#caught figure").count() == 6

    data = write_pictures(tmp_path / "data", {"red": 3, "green": 8}, seed=1)
    passed = next(answer for answer in sightsmith.predict(run, data / "green") if not answer.needs_review)
    shutil.move(passed.path, data / "red/missed.png")
    explained = []
    monkeypatch.setattr(report_pictures, "heat_map", lambda *given: explained.append(given[2]) or heat_map(*given))
    sightsmith.evaluate(run, data, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.inner_text("#verdict .figures b") == "75.0%"
    assert page.locator("#slipped small").all_inner_texts() == ["red/missed.png"]
    assert page.inner_text("#slipped b") == page.inner_text("#mistakes b") == "red"
    assert set(explained) == {sightsmith.load(run).classes.index("red")}
    # The mark stands at three quarters of the axis of the defects that are caught.
    assert float(page.locator("#review .chosen").first.get_attribute("cx")) == 52 + 0.75 * 352

    # A part that is stopped is explained by its defect, although it is likelier to be good.
    model = sightsmith.load(run)
    assert sightsmith.explain(model, data / "red/missed.png")[0].label == "green"
    model.change_calibration(review_threshold=1.5)
    assert sightsmith.explain(model, data / "red/missed.png")[0].label in ("red", "blue")

    sightsmith.calibrate(run, catch="none")
    assert 'id="defects"' not in (run / "report.html").read_text("utf-8")
    assert "slip" not in words_of(run / "report.html")


@pytest.mark.parametrize(("good", "hot_cell"), [("good", 0), ("cat", 1)])
def test_a_defects_heat_is_set_against_the_good_parts(run, good, hot_cell):
    # The first feature is damage, which both defects have. The second only tells the first defect from the other.
    weight = np.array([[0, 0], [1, 0.8], [1, -0.8]], np.float32)
    features = np.zeros((1, 4, 2), np.float32)
    features[0, 0, 0] = features[0, 1, 1] = 1
    config = sightsmith.load(run).config
    model = SimpleNamespace(config=config, classes=[good, "a", "b"], defects=None, feature_maps=lambda _: [features])
    assert heat_map(model, np.zeros((1, 4, 3)), 1, weight).argmax() == hot_cell
