"""A stated rate is the true rate, in seeded simulations of the product's own functions."""

import numpy as np
import pytest
from helpers import prediction_table

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.splitting import choose_validation_examples
from sightsmith.evaluation.calibration import fit_calibration
from sightsmith.evaluation.comparison import compare_tables
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import FeatureSet
from sightsmith.features.table import FeatureTable
from sightsmith.model.calibration import Calibration
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.predicting.drift import has_drifted
from sightsmith.support.intervals import best_model_interval, effective_count, out_of_fold_interval, wilson_interval

LEAST_COVERAGE = 0.93


@pytest.fixture
def random():
    return np.random.default_rng(0)


def coverage(intervals, truths):
    low, high = np.array(list(intervals)).T
    print(covered := float(((low <= truths) & (truths <= high)).mean()))
    return covered


@pytest.mark.parametrize("truth", [0.5, 0.7, 0.85, 0.95, 0.98])
def test_three_groups_that_are_right_or_wrong_as_wholes(random, truth):
    count = effective_count("abc" * 20)
    assert coverage((wilson_interval(n / 3, count) for n in random.binomial(3, truth, 2000)), truth) >= LEAST_COVERAGE


@pytest.mark.parametrize(("share", "count"), [(0.9, 100), (0.95, 200), (0.7, 50), (0.97, 1000)])
def test_the_ordinary_interval_is_at_most_a_fifth_wider_than_wilsons_plain_one(share, count):
    plain = 2 * 1.96 * np.sqrt(share * (1 - share) / count + 1.96**2 / (4 * count**2)) / (1 + 1.96**2 / count)
    assert plain < np.ptp(wilson_interval(share, count)) < 1.2 * plain
    assert np.ptp(out_of_fold_interval(share, 10 * count, 5)) < 1.2 * np.ptp(wilson_interval(share, 10 * count))


@pytest.mark.parametrize("whole", [True, False], ids=["every picture", "the validation side"])
def test_a_few_large_groups_that_score_worse(random, whole):
    intervals = []
    for seed in range(200):
        sizes = [1] * 200 + [40] * (1 + random.poisson(2))
        units = [
            [Example(f"{u} {n}", "ab"[u % 2], "", group_id=str(u)) for n in range(size)] for u, size in enumerate(sizes)
        ]
        everything = [example for unit in units for example in unit]
        scored = everything if whole else sorted(choose_validation_examples(units, seed), key=str)
        chances = [0.95 if size == 1 else random.beta(3, 2) for size in sizes]
        share = np.mean([random.random() < chances[int(example.group_id)] for example in scored])
        usual = len(everything) / effective_count(example.group_id for example in everything)
        intervals.append(wilson_interval(share, effective_count((example.group_id for example in scored), usual)))
    assert coverage(intervals, (200 * 0.95 + 120 * 0.6) / 320) >= LEAST_COVERAGE


@pytest.mark.parametrize("alike", [0, 0.7])
@pytest.mark.parametrize("truth", [0.6, 0.85])
def test_the_best_of_thirty_epochs_on_fifty_pictures(random, truth, alike):
    draws = np.where(random.random((1000, 30, 50)) < alike, random.random((1000, 1, 50)), random.random((1000, 30, 50)))
    scores = (draws < truth).mean(2)
    assert coverage((best_model_interval(own.max(), 50, own) for own in scores), truth) >= LEAST_COVERAGE


@pytest.mark.parametrize(
    ("classes", "count", "width", "apart"),
    [
        (2, 20, 64, 2),
        pytest.param(4, 20, 100, 3.5, marks=pytest.mark.slow),
        pytest.param(5, 100, 64, 2.5, marks=pytest.mark.slow),
    ],
)
def test_cross_validation_on_few_pictures_against_the_delivered_head(random, classes, count, width, apart):
    def drawn(n):
        labels = np.arange(n) % classes
        rows = (apart * np.eye(width)[labels] + random.normal(size=(n, width))).astype(np.float32)
        return FeatureTable(rows, labels, np.array([Example(str(i), "", "") for i in range(n)], object))

    def right(head, part):
        return head.logits(part.rows).argmax(1) == part.labels

    intervals, truths, fresh = [], [], drawn(2000)
    for _ in range(100):
        table = drawn(count)
        chosen = cross_validate(
            Blend(LabelEncoder("abcde"[:classes]), (FeatureSet("all", slice(0, width)),)), table, count // 5
        )
        answers = [right(head, table[rows]) for rows, head in chosen.folds]
        intervals.append(out_of_fold_interval(np.concatenate(answers).mean(), count, classes))
        truths.append(right(chosen.fit(table), fresh).mean())
    assert coverage(intervals, np.array(truths)) >= LEAST_COVERAGE


def calibrated(novelties, refuse):
    examples = [Example(str(n), "ab"[n % 2], str(n)) for n in range(len(novelties))]
    logits = np.eye(2)[np.arange(len(novelties)) % 2]
    return fit_calibration(PredictionTable.from_logits(LabelEncoder("ab"), examples, logits, novelties), refuse)


@pytest.mark.parametrize(("count", "refuse", "trials"), [(36, 0.01, 400), (36, 0.05, 400), (5000, 0.005, 25)])
@pytest.mark.parametrize("skew", [0.1, 0.4])
def test_the_share_that_is_refused(random, count, refuse, trials, skew):
    fresh = random.lognormal(-1, skew, 200_000)
    found = [calibrated(random.lognormal(-1, skew, count), refuse) for _ in range(trials)]
    print(rate := np.mean([(fresh > one.novelty_limit).mean() for one in found]))
    shown = not found[0].refusal_caveat
    assert shown == (refuse > 1 / count) and (0.85 if shown else 0.4) * refuse < rate < 1.15 * refuse
    assert shown or "99 would show it" in found[0].refusal_caveat


def test_a_stored_limit_stays_as_it_was():
    assert Calibration(novelty_percentiles=tuple(range(101)), refuse=0.005).novelty_limit == 99.5


@pytest.mark.parametrize(("calibrated_on", "burst"), [(20, 1), (36, 1), (500, 1), (500, 10), (36, 10)])
def test_drift_seldom_raises_a_false_alarm(random, calibrated_on, burst):
    rank = 0.05 * (calibrated_on + 1)
    unknown = burst * random.binomial(500 // burst, random.beta(rank, calibrated_on + 1 - rank, 5000))
    alarms = {n: has_drifted(n, 500, 0.05, calibrated_on, burst) for n in set(unknown.tolist())}
    print(rate := np.mean([alarms[n] for n in unknown]))
    assert rate <= 0.003 and has_drifted(250, 500, 0.05, calibrated_on, burst)


def test_five_equal_runs_are_seldom_told_apart(random):
    def table(right):
        return prediction_table(right)

    trials = (compare_tables("abcde", list(map(table, random.random((5, 200)) < 0.85))) for _ in range(400))
    print(rate := np.mean([any(pair["resolved"] for pair in trial["differences"]) for trial in trials]))
    assert rate <= 0.07
