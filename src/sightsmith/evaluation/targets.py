"""The limits that keep a model's promises: the share of a class that is caught, and the error among the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, count
from typing import Any

import numpy as np

from sightsmith.evaluation.answers import Answers, by_number
from sightsmith.evaluation.error_target import RISK, ErrorTarget, fit_target, p_values, unknown_share
from sightsmith.model.config import Calibration, ModelConfig
from sightsmith.model.predictor import Model
from sightsmith.support.console import warn
from sightsmith.support.intervals import effective_count

# Under an error target, no more than this share of any class passes as another, and of a rare one with this risk.
GUARDED, _GUARD_RISK = 0.85, 0.1
_RARE = 0.75  # of the mean number of pictures in a class
_UNWATCHED = 2.0
_MARGIN = 1e-5  # that a limit lies below the picture that set it, against rounding


def check_targets(config: ModelConfig, asked: Calibration) -> None:
    """Before any work is done."""
    config.task.check(name for name in ("max_error", "catch", "expect") if getattr(asked, name))
    by_number(asked.catch, config, "--catch")
    if asked.expect:
        config.task.expected(by_number(asked.expect, config, "--expect"), np.ones(len(config.classes)))


def steered(
    config: ModelConfig, asked: Calibration, learnt: np.ndarray, odd: Sequence[tuple[float, str]]
) -> ModelConfig:
    """With what is asked, and the limits that change its answers; `set_targets` adds those that only mark them.

    `learnt` are the classes' shares in training, and `odd` the novelty and group of each picture that is not ordinary.
    """
    task, offsets, limit = config.task, np.empty(0), None
    if task.normal and asked.catch and odd:
        [share], (scores, groups) = by_number(asked.catch, config, "--catch").values(), zip(*odd, strict=True)
        limit = catching(np.array(scores), effective_count(groups), share, RISK)
    elif asked.expect and not task.normal:
        wanted = task.expected(by_number(asked.expect, config, "--expect"), learnt)
        offsets = task.logits_of(wanted) - task.logits_of(learnt)
    changes: dict[str, Any] = {name: getattr(asked, name) for name in ("refuse", "max_error", "catch", "expect")}
    changes |= {"offsets": tuple(offsets.tolist()), "score_limit": limit, "review_threshold": None, "watch": ()}
    return replace(config, calibration=replace(config.calibration, **changes))


def catching(scores: np.ndarray, independent: float, share: float, risk: float) -> float | None:
    """The highest limit that so many of a class's scores reach, by an exact binomial bound. None if none is shown."""
    passed = int((p_values(np.arange(len(scores)) / max(1, len(scores)), independent, 1 - share) <= risk).sum())
    return float(np.sort(scores)[passed - 1]) * (1 - _MARGIN) if passed else None


def pictures_needed(share: float, risk: float, missed: int = 0) -> int:
    """To show the share although so many of them are missed."""
    start = math.floor(max(math.log(risk) / math.log(share), missed / (1 - share)))
    return next(n for n in count(max(1, start)) if p_values(np.array(missed / n), n, 1 - share) <= risk)


def set_targets(model: Model, answers: Answers, group_size: float = 1.0) -> dict[str, Any]:
    """Give a steered model its limits for review. Returns the figures of these answers that depend on them."""
    asked, more, watch = model.calibration, dict[int, int](), np.full(len(model.classes), _UNWATCHED)
    if asked.refusal_note:
        warn(asked.refusal_note)
    target, guarded = None, list[int]()
    if model.review_limit is not None:
        _limit(model, answers, watch, 0.0)
        promised, marked = by_number(asked.catch, model, "--catch"), answers.needs_review()
        for number, share in promised.items():
            scores, independent = _suspicions(answers, number, marked)
            least = catching(scores, independent, share, RISK)
            watch[number] = min(least or 0.0, _UNWATCHED)
            if least is None:
                more[number] = max(1, math.ceil(pictures_needed(share, RISK) - independent))
        target = _with_error_target(model, answers, watch, 0.0, group_size)
    if target and target.threshold is not None:
        marked = answers.needs_review()
        for number in set(range(len(watch))) - promised.keys():
            least, lacking = _guard(answers, number, marked)
            if least <= 1:
                watch[number], guarded = least, [*guarded, number]
                more |= {number: lacking} if lacking else {}
        target = _with_error_target(model, answers, watch, target.threshold, group_size) if guarded else target
    if review := answers.figures(guarded):
        review["more_pictures"] = target and target.more_pictures
        for entry in review.get("catch", ()):
            entry["more_pictures"] = more.get(model.classes.index(entry["class"]))
    return {"refused": unknown_share(answers.rows, model.novelty_limit), "review": review}


def _suspicions(answers: Answers, number: int, marked: np.ndarray) -> tuple[np.ndarray, float]:
    """For each picture of a class, its probability of that; infinite if it is caught anyway. And what they are worth.

    Where only the answer's probability was kept, the rest of that stands for it.
    """
    having = answers.having(number)
    rows, caught = [answers.rows[index] for index in having], (answers.given(number) | marked)[having]
    own = (
        1 - np.array([row["probability"] for row in rows])
        if answers.chances is None
        else answers.chances[having, number]
    )
    return np.where(caught, np.inf, own), effective_count(row["group"] for row in rows)


def _guard(answers: Answers, number: int, marked: np.ndarray) -> tuple[float, int]:
    """The limit that keeps a class from slipping through, and how many more of its pictures would let that rise."""
    scores, independent = _suspicions(answers, number, marked)
    usual = np.mean([len(answers.having(other)) for other in range(len(answers.model.classes))[:100]])
    if len(scores) >= _RARE * usual and len(scores):
        return float(np.sort(scores)[int((1 - GUARDED) * len(scores))]) * (1 - _MARGIN), 0
    if (least := catching(scores, independent, GUARDED, _GUARD_RISK)) is not None:
        missed = round((scores < least).mean() * independent)
        return least, max(1, math.ceil(pictures_needed(GUARDED, _GUARD_RISK, missed + 1) - independent))
    # Too few to show anything: whatever makes the class likelier than it is among all pictures goes to a person.
    share = (len(scores) + 1) / len(answers.rows) if answers.chances is None else answers.chances[:, number].mean()
    own = scores if answers.chances is None else answers.chances[answers.having(number), number]
    least = float(own.min(initial=share)) * (1 - _MARGIN)
    return least, max(1, math.ceil(pictures_needed(GUARDED, _GUARD_RISK) - independent))


def _with_error_target(
    model: Model, answers: Answers, watch: np.ndarray, least: float, group_size: float
) -> ErrorTarget | None:
    """It is shown on the answers that the watched classes leave, with a threshold of at least `least`."""
    floor, max_error = _limit(model, answers, watch, 0.0), model.calibration.max_error
    if not max_error:
        return None
    left = ~answers.needs_review()
    target = fit_target(list(compress(answers.rows, left)), max_error, None, group_size, answers.weights[left])
    _limit(model, answers, watch, None if target.threshold is None else max(least, floor, target.threshold))
    return target


def _limit(model: Model, answers: Answers, watch: np.ndarray, threshold: float | None) -> float:
    """Without each class's probabilities, a limit on the answer's own has to watch them all. That is returned."""
    watched = watch.min() <= 1
    floor = 1 - float(watch.min()) + 1e-9 if watched and answers.chances is None else 0.0
    limits = tuple(watch.tolist()) if watched and answers.chances is not None else ()
    least = None if threshold is None else max(threshold, floor)
    model.adopt(replace(model.config, calibration=replace(model.calibration, watch=limits, review_threshold=least)))
    return floor
