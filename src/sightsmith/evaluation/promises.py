"""What a model's targets promise and what they cost, in sentences and charts.

`review` is always that key of a score, as `review_figures` makes it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sightsmith.evaluation.review_figures import picture_weights
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.charts import Axis, Chart

_NAMED_CLASSES = 5
_CURVE_POINTS = 100


def has_set_limits(review: Mapping[str, Any]) -> bool:
    """Tell whether these figures are of the very pictures that set the limits."""
    return "more_pictures" in review


def promise_text(review: Mapping[str, Any]) -> str:
    """Return what the targets promise, from the figures of the held-out pictures that set the limits."""
    sentences = [_error_promise(review)] if review["max_error"] else []
    # The classes that the user has named come first, and then the rarest.
    classes = sorted(review.get("catch", ()), key=lambda entry: (not entry["target"], entry["count"]))
    sentences += map(_class_promise, classes[:_NAMED_CLASSES])
    if len(classes) > _NAMED_CLASSES:
        sentences.append(f"The JSON lists {len(classes) - _NAMED_CLASSES:,} more classes.")
    if review["threshold"] is not None or not review["max_error"]:
        sentences.append(f"That automates {review['coverage']:.1%} of the pictures{_expected_shares_phrase(review)}.")
    return " ".join(sentences)


def _error_promise(review: Mapping[str, Any]) -> str:
    """Return the sentence on `--max-error`."""
    target = f"{100 * review['max_error']:g}%"
    if review["threshold"] is not None:
        return (
            f"For at most {target} errors, with 95% confidence: answers at least {review['threshold']:.1%} sure are "
            "accepted, unless the picture is unknown."
        )
    more = review.get("more_pictures")
    fix = f"label about {more:,} more independent pictures" if more else "the model must improve first"
    return f"At most {target} errors cannot be promised, so every answer needs review; {fix}, or raise --max-error."


def _class_promise(entry: Mapping[str, Any]) -> str:
    """Return what is promised for one watched class."""
    name = f"“{entry['class']}”"
    more = entry.get("more_pictures")
    if not entry["target"]:
        text = f"So that {name} does not slip through, answers that could be it go to a person."
        if more:
            text += f" About {more:,} more independent pictures of it would automate more."
        return text
    target = f"{100 * entry['target']:g}%"
    if more:
        return (
            f"The held-out pictures cannot show that {target} of {name} is caught, so every "
            f"other answer needs review; {more:,} more independent pictures of it would do."
        )
    return (
        f"At least {target} of {name} gets that label or goes to a person, with 95% "
        f"confidence, for {entry['false_alarms']:.0f} false alarms in 1,000 pictures."
    )


def outcome_text(review: Mapping[str, Any]) -> str:
    """Return what the limits have done on pictures that did not set them."""
    target = f"the target of {100 * review['max_error']:g}% errors" if review["max_error"] else "--catch"
    accepted = f"{review['coverage']:.1%} of these pictures are accepted{_expected_shares_phrase(review)}"
    if review["error"] is not None:
        accepted += f", and {review['error']:.1%} of those are wrong"
    sentences = [f"Under {target}, {accepted}; the rest need review."]
    for entry in _scored_classes(review):
        sentences.append(
            f"Of “{entry['class']}”, {entry['caught']:.1%} is caught, "
            f"for {entry['false_alarms']:.0f} false alarms in 1,000 pictures."
        )
    return " ".join(sentences)


def _expected_shares_phrase(review: Mapping[str, Any]) -> str:
    """Return a phrase such as " where 1% are “cracked”", or nothing without `--expect`."""
    shares = ", ".join(f"{100 * share:g}% are “{name}”" for name, share in review.get("expect", {}).items())
    return f" where {shares}" if shares else ""


def _scored_classes(review: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of the first few watched classes that have pictures."""
    return [entry for entry in review.get("catch", ()) if entry["count"]][:_NAMED_CLASSES]


def trade_off_charts(model: Predictor, table: PredictionTable, review: Mapping[str, Any] | None) -> list[Chart]:
    """Return the charts that show what catching more of each watched class would cost."""
    names = [entry["class"] for entry in _scored_classes(review or {})]
    if not names or table.outputs is None:
        return []
    weights = picture_weights(model, table)
    alarm_curves = {}
    precision_curves = {}
    for name in names:
        number = model.classes.index(name)
        likeliest_first = np.argsort(-table.outputs[:, number], kind="stable")
        has_class = np.isin(likeliest_first, table.rows_of_class(number))

        # Each point lowers the limit to one of the class's pictures.
        ranks = np.flatnonzero(has_class)
        cuts = ranks[np.linspace(0, len(ranks) - 1, min(_CURVE_POINTS, len(ranks))).round().astype(int)]
        caught = np.cumsum(has_class * weights[likeliest_first])[cuts]
        flagged = np.cumsum(weights[likeliest_first])[cuts]
        recalls = (caught / caught[-1]).tolist()
        false_alarms = (1000 * (flagged - caught) / len(table)).tolist()
        alarm_curves[name] = list(zip(recalls, false_alarms, strict=True))
        precision_curves[name] = list(zip(recalls, (caught / flagged).tolist(), strict=True))

    all_alarms = [alarms for curve in alarm_curves.values() for _, alarms in curve]
    alarm_axis = Axis.covering("false alarms in 1,000 pictures", [0, 10, *all_alarms])
    caught_axis = Axis.percentages("share of the class that is caught")
    quoted = ", ".join(f"“{name}”" for name in names)
    return [
        Chart(
            "What catching costs",
            f"As the limit on the probability of {quoted} falls.",
            caught_axis,
            alarm_axis,
            alarm_curves,
        ),
        Chart(
            "Precision against recall",
            f"Of {quoted}.",
            Axis.percentages("recall"),
            Axis.percentages("precision"),
            precision_curves,
        ),
    ]
