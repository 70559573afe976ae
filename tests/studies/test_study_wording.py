"""What a study shows of made-up results."""

import io

import pytest
from PIL import Image

from sightsmith.studies.report import write_study_report
from sightsmith.studies.study import _show_results
from sightsmith.studies.wording import describe_resolvable_effect, difference_text, top1_text


@pytest.fixture
def results():
    """Two seeds that score a third and two thirds, whose interval by Student's t is ± 211.8 points."""
    row = {"parameters": 1000, "multiply_adds": 1000, "latency": 0.001, "paper_top1": None, "still_falling": False}
    row |= {"top1": [1 / 3, 2 / 3], "mean": 0.5, "reach": 2.118, "train_top1": [1], "train_loss": [0.1], "gap": [0.5]}
    row |= {"curve": [[1, 0.2, 1.0], [2, 0.5, 0.1]], "length_factor": 1, "pretraining_still_falling": False}
    claim = {"text": "A beats B", "measure": "top1", "difference": 0, "reach": 4.236, "paper_points": None}
    claim |= {"verdict": "not resolved at this scale", "needs_pictures": False, "seeds_needed": None}
    method = {"data": "few", "scale": "small", "seeds": 2, "steps": 2, "epochs": 2, "hardware": "A CPU"}
    method |= {"pictures": {"train": 6, "val": 3, "test": 0}, "pretraining": None, "source": ""}
    method |= {"leaks": {}, "seeds_seen_before": None}
    return method | {"title": "T", "question": "Q", "rows": [row | {"name": name} for name in "AB"], "claims": [claim]}


@pytest.mark.parametrize(
    ("mean", "reach", "text"),
    [
        (0.421, 0.029, "42.1% ± 2.9"),
        (0.421, None, "42.1%"),
        (0.97, 0.055, "97.0% (91.5 to 100.0)"),
        (0.02, 0.05, "2.0% (0.0 to 7.0)"),
    ],
)
def test_an_accuracy_stays_between_none_and_all(mean, reach, text):
    assert top1_text({"mean": mean, "reach": reach}) == text


@pytest.mark.parametrize(
    ("measure", "difference", "reach", "text"),
    [
        ("top1", 0.034, 0.065, "+3.4 ± 6.5 points"),
        ("top1", -0.0001, None, "+0.0 points"),
        ("early_top1", -0.5, 0.7, "-50.0 points early on (-100.0 to +20.0)"),
        ("gap", 0.5, 3, "+50.0 points of gap (-100.0 to +100.0)"),
        ("train_loss", 0.5, 3, "+0.500 ± 3.000 in loss"),
    ],
)
def test_a_difference_stays_possible(measure, difference, reach, text):
    assert difference_text({"measure": measure, "difference": difference, "reach": reach}) == text


def test_a_study_that_is_too_small_promises_no_effect_of_100_points():
    assert "larger than any that is possible" in describe_resolvable_effect(3, 2)
    assert "about 2.5 points" in describe_resolvable_effect(2000, 3)


def test_the_terminal_and_both_files_agree(results, tmp_path, capsys):
    write_study_report(tmp_path, results)
    _show_results(results, tmp_path)
    files = [(tmp_path / name).read_text("utf-8") for name in ("results.md", "report.html")]
    for text in [capsys.readouterr().out, *files]:
        assert "50.0% (0.0 to 100.0)" in text and "adding seeds until a verdict appears voids" in text
    assert all("+0.0 points (-100.0 to +100.0)" in text for text in files)


@pytest.mark.parametrize(("scheme", "card", "ink"), [("light", 255, 35), ("dark", 32, 233)])
def test_the_plot_has_the_colours_of_the_page(results, tmp_path, page, scheme, card, ink):
    write_study_report(tmp_path, results)
    page.emulate_media(color_scheme=scheme)
    page.goto((tmp_path / "report.html").as_uri())
    plot = Image.open(io.BytesIO(page.locator(".plot").screenshot())).convert("L")
    assert plot.getpixel((plot.width // 2, 2)) == pytest.approx(card, abs=2)
    assert sorted(plot.getextrema()) == pytest.approx(sorted((card, ink)), abs=30)
