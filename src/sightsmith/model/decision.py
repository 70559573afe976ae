"""The rules that mark an answer as `unknown` or as `needs_review`, whatever the task.

They run in NumPy, and are also written into an exported file; see `tasks/operators.py`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sightsmith.tasks.operators import Operate
from sightsmith.tasks.parts.deciding import Decision


def mark_answers(
    operate: Operate, confidence: Any, novelty: Any, novelty_limit: float | None, review_limit: float | None
) -> Decision:
    """Return the two marks for each picture. A mark whose limit is None is left out.

    A picture is `unknown` if its novelty is above the limit. It `needs_review` if it is unknown, or if the model's
    confidence is below the review limit.
    """
    marks = {}
    if novelty is not None and novelty_limit is not None:
        marks["unknown"] = operate("Greater", novelty, novelty_limit)
    if review_limit is not None:
        # "Not at least" differs from "less than" in that a confidence of NaN needs review too.
        is_unsure = operate("Not", operate("GreaterOrEqual", confidence, review_limit))
        marks["needs_review"] = operate("Or", is_unsure, marks.get("unknown", False))
    return marks


def may_be_watched_class(operate: Operate, probabilities: Any, present: Any, watch_limits: Sequence[float]) -> Any:
    """Tell for each picture whether a class that it was not given is at least as likely as that class's limit.

    `present` marks the classes that each picture was given. If it is None, a picture was given its likeliest class.
    """
    if present is None:
        greatest = operate("ReduceMax", probabilities, [1], keepdims=1)
        present = operate("GreaterOrEqual", probabilities, greatest)
    excess = operate("Sub", probabilities, np.array(watch_limits, np.float32))
    excess_of_absent = operate("Where", present, -1.0, excess)
    return operate("GreaterOrEqual", operate("ReduceMax", excess_of_absent, [1], keepdims=0), 0.0)
