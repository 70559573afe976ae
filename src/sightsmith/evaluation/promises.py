"""What a model's targets promise and what they cost, in sentences.

`review` is always that key of a score, as `review_figures` makes it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sightsmith.evaluation.review_figures import listed_pools, picture_weights, target_outcome, weights_within
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.charts import Axis, Chart, Points
from sightsmith.support.errors import short_list
from sightsmith.tasks.parts.pools import Pool

_NAMED_CLASSES = 5
_CURVE_POINTS = 100


def has_set_limits(review: Mapping[str, Any]) -> bool:
    """Tell whether these figures are of the very pictures that set the limits."""
    return "more_pictures" in review


def promise_text(review: Mapping[str, Any]) -> str:
    """Return what the targets promise, from the figures of the held-out pictures that set the limits."""
    if review.get("labels_only"):
        [entry] = review["catch"]
        cost = _cost_phrase(entry, "held-out good parts")
        return f"At least {100 * entry['target']:g}% of the defects are caught, with 95% confidence{cost}."
    sentences = [_error_promise(review)] if review["max_error"] else []
    # The classes that the user has named come first, and then the rarest.
    classes = sorted(review.get("catch", ()), key=lambda entry: (not entry["target"], entry["count"]))
    sentences += map(_class_promise, classes[:_NAMED_CLASSES])
    if len(classes) > _NAMED_CLASSES:
        sentences.append(f"The JSON lists {len(classes) - _NAMED_CLASSES:,} more classes.")
    if sum(bool(entry["target"] and entry.get("more_pictures")) for entry in classes) > 1:
        sentences.append("One target for several classes, as in --catch 'A,B=95%', needs fewer pictures of each.")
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
    name = _entry_name(entry)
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
    label = "one of those labels" if _is_pool(entry) else "that label"
    cost = _cost_phrase(entry, "other held-out pictures")
    return f"At least {target} of {name} gets {label} or goes to a person, with 95% confidence{cost}."


def _is_pool(entry: Mapping[str, Any]) -> bool:
    return len(entry.get("classes", ())) > 1


def _entry_name(entry: Mapping[str, Any]) -> str:
    """Return the quoted name of a class, or the names of a pool's classes."""
    if not _is_pool(entry):
        return f"“{entry['class']}”"
    if entry["class"] == ",".join(entry["classes"]):
        return " and ".join(f"“{name}”" for name in entry["classes"]) + " together"
    return f"“{entry['class']}” ({short_list(entry['classes'])})"


def _cost_phrase(entry: Mapping[str, Any], others: str = "other pictures") -> str:
    """Return the words on an entry's false alarms. The scores of earlier releases lack their share."""
    if not entry.get("good"):
        return ""
    return f", for false alarms on {entry['false_alarm_rate']:.1%} of the {others}"


def outcome_text(review: Mapping[str, Any]) -> str:
    """Return what the limits have done on pictures that did not set them."""
    if review.get("labels_only"):
        return "The limit alone decides, so no answer goes to a person."
    target = f"the target of {100 * review['max_error']:g}% errors" if review["max_error"] else "--catch"
    accepted = f"{review['coverage']:.1%} of these pictures are accepted{_expected_shares_phrase(review)}"
    if review["error"] is not None:
        accepted += f", and {review['error']:.1%} of those are wrong"
    sentences = [f"Under {target}, {accepted}; the rest need review."]
    entries = scored_entries(review)
    if len(entries) == 1 and entries[0]["target"]:  # The verdict has given a lone target's figures already.
        entries = []
    for entry in entries:
        sentences.append(f"Of {_entry_name(entry)}, {entry['caught']:.1%} is caught{_cost_phrase(entry)}.")
    return " ".join(sentences)


def _expected_shares_phrase(review: Mapping[str, Any]) -> str:
    """Return a phrase such as " where 1% are “cracked”", or nothing without `--expect`."""
    shares = ", ".join(f"{100 * share:g}% are “{name}”" for name, share in review.get("expect", {}).items())
    return f" where {shares}" if shares else ""


def scored_entries(review: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of the first few watched classes or pools that have pictures."""
    return [entry for entry in review.get("catch", ()) if entry["count"]][:_NAMED_CLASSES]


def trade_off_charts(model: Predictor, table: PredictionTable, review: Mapping[str, Any] | None) -> list[Chart]:
    """Return the charts that show what catching more of each watched class or pool would cost."""
    names = list(chosen_points(review))
    if not names or table.outputs is None:
        return []
    pools = {pool.name: pool for pool in listed_pools(model)}
    alarm_curves = {}
    precision_curves = {}
    for name in names:
        pool = pools.get(name) or Pool(name, (model.classes.index(name),))
        alarm_curves[name], precision_curves[name] = _curves(model, table, pool)

    quoted = ", ".join(f"“{name}”" for name in names)
    return [
        Chart(
            "What catching costs",
            f"As the limit for {quoted} falls.",
            Axis.percentages("defects caught"),
            Axis.percentages("good parts stopped"),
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


def chosen_points(review: Mapping[str, Any] | None) -> dict[str, tuple[float, float]]:
    """Return the share caught and the share of good parts stopped under the present limits, for each curve."""
    entries = [entry for entry in scored_entries(review or {}) if entry.get("good")]
    return {entry["class"]: (entry["caught"], entry["false_alarm_rate"]) for entry in entries}


def _curves(model: Predictor, table: PredictionTable, pool: Pool) -> tuple[Points, Points]:
    """Return the share of the good parts that is stopped, and the precision, against the share that is caught."""
    assert table.outputs is not None
    outcome = target_outcome(model, table, pool)
    weights = picture_weights(model, table)

    # An unknown picture is stopped at any limit. The novelty orders the probabilities that were rounded to 0 or 1.
    likelihoods = table.outputs[:, list(pool.numbers)].sum(1)
    likelihoods[table.is_unknown(model.novelty_limit)] = np.inf
    novelties = np.zeros(len(table)) if table.novelties is None else table.novelties
    order = np.lexsort((-novelties, -likelihoods))

    # Each point lowers the limit to one of the pool's pictures.
    ranks = np.flatnonzero(outcome.is_defect[order])
    cuts = ranks[np.linspace(0, len(ranks) - 1, min(_CURVE_POINTS, len(ranks))).round().astype(int)]

    def totals(values: np.ndarray) -> np.ndarray:
        return np.cumsum(values[order])[cuts]

    caught = totals(outcome.is_defect * weights_within(pool, weights))
    recalls = (caught / caught[-1]).tolist()
    false_alarm_rates = totals(outcome.is_good * weights) / weights[outcome.is_good].sum()
    precisions = totals(outcome.is_defect * weights) / totals(weights)
    alarm_curve = list(zip(recalls, false_alarm_rates.tolist(), strict=True))
    return alarm_curve, list(zip(recalls, precisions.tolist(), strict=True))
