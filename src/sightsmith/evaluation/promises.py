"""What a model's targets promise and what they cost, in sentences.

`review` is always that key of a score, as `review_figures` makes it.
"""

from collections.abc import Mapping
from typing import Any

from sightsmith.support.errors import short_list

_NAMED_CLASSES = 5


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
            f"An answer is accepted if it is at least {review['threshold']:.1%} sure and the picture is not unknown. "
            f"With 95% confidence, at most {target} of the accepted answers are wrong."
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
    if new := review.get("new_classes"):
        sentences.append(
            f"These figures leave out {new['count']:,} defects of classes that the model lacks; "
            f"it lets {new['slipped']:,} of those slip through."
        )
    return " ".join(sentences)


def _expected_shares_phrase(review: Mapping[str, Any]) -> str:
    """Return a phrase such as " where 1% are “cracked”", or nothing without `--expect`."""
    shares = ", ".join(f"{100 * share:g}% are “{name}”" for name, share in review.get("expect", {}).items())
    return f" where {shares}" if shares else ""


def scored_entries(review: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries of the first few watched classes or pools that have pictures."""
    return [entry for entry in review.get("catch", ()) if entry["count"]][:_NAMED_CLASSES]
