"""What a model's targets promise and cost, in words and charts. `review` is that key of a score."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sightsmith.evaluation.answers import Answers
from sightsmith.support.charts import Axis, Chart

_NAMED = 5  # classes


def promise(review: Mapping[str, Any]) -> str:
    """For the held-out pictures that set the limits."""
    sentences = [_error_promise(review)] if review["max_error"] else []
    classes = sorted(review.get("catch", ()), key=lambda entry: (not entry["target"], entry["count"]))
    for entry in classes[:_NAMED]:
        name, more = f"“{entry['class']}”", entry.get("more_pictures")
        if not entry["target"]:
            sentences.append(f"So that {name} does not slip through, answers that could be it go to a person.")
            sentences += [f"About {more:,} more independent pictures of it would automate more."] if more else []
        elif more:
            sentences.append(
                f"The held-out pictures cannot show that {100 * entry['target']:g}% of {name} is caught, so every "
                f"other answer needs review; {more:,} more independent pictures of it would do."
            )
        else:
            sentences.append(
                f"At least {100 * entry['target']:g}% of {name} gets that label or goes to a person, with 95% "
                f"confidence, for {entry['false_alarms']:.0f} false alarms in 1,000 pictures."
            )
    sentences += [f"The JSON lists {len(classes) - _NAMED:,} more classes."] * (len(classes) > _NAMED)
    if review["threshold"] is not None or not review["max_error"]:
        sentences.append(f"That automates {review['coverage']:.1%} of the pictures{_in_use(review)}.")
    return " ".join(sentences)


def _error_promise(review: Mapping[str, Any]) -> str:
    target = f"{100 * review['max_error']:g}%"
    if review["threshold"] is not None:
        return (
            f"For at most {target} errors, with 95% confidence: answers at least {review['threshold']:.1%} sure are "
            "accepted, unless the picture is unknown."
        )
    more = review.get("more_pictures")
    way = f"label about {more:,} more independent pictures" if more else "the model must improve first"
    return f"At most {target} errors cannot be promised, so every answer needs review; {way}, or raise --max-error."


def outcome(review: Mapping[str, Any]) -> str:
    """For pictures that were scored under the limits."""
    errors = "" if review["error"] is None else f", and {review['error']:.1%} of those are wrong"
    under = f"the target of {100 * review['max_error']:g}% errors" if review["max_error"] else "--catch"
    caught = [
        f" Of “{entry['class']}”, {entry['caught']:.1%} is caught, "
        f"for {entry['false_alarms']:.0f} false alarms in 1,000 pictures."
        for entry in review.get("catch", ())
        if entry["count"]
    ]
    accepted = f"{review['coverage']:.1%} of these pictures are accepted{_in_use(review)}{errors}"
    return f"Under {under}, {accepted}; the rest need review.{''.join(caught[:_NAMED])}"


def _in_use(review: Mapping[str, Any]) -> str:
    shares = ", ".join(f"{100 * share:g}% are “{name}”" for name, share in review.get("expect", {}).items())
    return f" where {shares}" * bool(shares)


def trade_charts(answers: Answers, review: Mapping[str, Any] | None) -> list[Chart]:
    """What catching more of each watched class would cost."""
    costs, precisions, weights = {}, {}, answers.weights
    for entry in [entry for entry in (review or {}).get("catch", ()) if entry["count"]][:_NAMED]:
        if answers.chances is not None:
            order = np.argsort(
                -answers.chances[:, number := answers.model.classes.index(entry["class"])], kind="stable"
            )
            hits = np.isin(order, answers.having(number))
            steps = np.flatnonzero(hits)[np.linspace(0, hits.sum() - 1, min(100, hits.sum())).round().astype(int)]
            right, flagged = np.cumsum(hits * weights[order])[steps], weights[order].cumsum()[steps]
            recalls = (right / right[-1]).tolist()
            costs[entry["class"]] = list(zip(recalls, (1000 * (flagged - right) / len(order)).tolist(), strict=True))
            precisions[entry["class"]] = list(zip(recalls, (right / flagged).tolist(), strict=True))
    if not costs:
        return []
    alarms = Axis.over("false alarms in 1,000 pictures", [0, 10, *(y for line in costs.values() for _, y in line)])
    named, caught = ", ".join(f"“{name}”" for name in costs), Axis.shares("share of the class that is caught")
    return [
        Chart("What catching costs", f"As the limit on the probability of {named} falls.", caught, alarms, costs),
        Chart("Precision against recall", f"Of {named}.", Axis.shares("recall"), Axis.shares("precision"), precisions),
    ]
