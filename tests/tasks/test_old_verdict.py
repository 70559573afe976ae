"""The verdict on a score that an earlier release stored."""

from sightsmith.tasks.telling.normal_only import NormalOnlyTelling


def test_a_calibrated_good_only_score_ends_with_the_good_parts():
    per_class = {"good": {"support": 20, "recall": 0.9}, "anomalous": {"support": 10, "recall": 0.8}}
    line = NormalOnlyTelling("good").line({"per_class": per_class, "review": {"share": 0.1}})
    assert line.text == "2 of 10 defects slip through: 80.0% are caught. 2 of 20 good parts are stopped: 10.0%."
