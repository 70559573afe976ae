"""An error target in plain words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any


def promise(review: Mapping[str, Any]) -> str:
    """`review` is that key of metrics.json."""
    target = f"{100 * review['max_error']:g}%"
    if review["threshold"] is not None:
        return (
            f"For at most {target} errors, with 95% confidence: answers at least {review['threshold']:.1%} sure are "
            f"accepted, unless the picture is unknown. That automates {review['coverage']:.1%} of the pictures."
        )
    more = review.get("more_pictures")
    way = f"label about {more:,} more independent pictures" if more else "the model must improve first"
    return f"At most {target} errors cannot be promised, so every answer needs review; {way}, or raise --max-error."


def outcome(review: Mapping[str, Any]) -> str:
    """For pictures that were scored under the target."""
    errors = "" if review["error"] is None else f", and {review['error']:.1%} of those are wrong"
    return (
        f"Under the target of {100 * review['max_error']:g}% errors, {review['coverage']:.1%} of these pictures are "
        f"accepted{errors}; the rest need review."
    )
