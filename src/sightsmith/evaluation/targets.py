"""Setting the limits that keep a model's targets: `--catch`, `--max-error` and `--expect`.

It happens in two steps. `with_targets` sets what changes the model's answers, and `set_review_limits` then sets what
only marks some of those answers for review.

A picture of a class is "caught" if it gets that label or goes to a person. A class is "watched" if it has a limit of
its own: any other answer needs review once that class's probability reaches the limit. A pool of classes is treated
as one class, whose probability is the sum of theirs, and which any of their labels catches.
"""

import math
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sightsmith.evaluation.error_target import RISK, ErrorThreshold, fit_error_threshold, p_values
from sightsmith.evaluation.limiting_defects import limiting_share, shortage_text
from sightsmith.evaluation.review_figures import (
    defects_outcome,
    expected_shares,
    limit_figures,
    listed_pools,
    needs_review,
    picture_weights,
    review_figures,
    weights_within,
)
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.single_model import Model
from sightsmith.support.console import warn
from sightsmith.support.intervals import effective_count, weighted_effective_count
from sightsmith.tasks.parts.pools import Pool

# An error target alone could be met while a whole rare class slips through. So under one, this share of every class
# must be caught. For a rare class that has to be shown by a test, with the risk below.
MIN_CAUGHT = 0.85
_MIN_CAUGHT_RISK = 0.1
_RARE_SHARE = 0.75  # A class is rare if it has less than this share of the mean number of pictures in a class.
_UNWATCHED = 2.0  # No probability reaches this limit.
_ROUNDING = 1e-5  # A limit lies this much below the picture that set it, so that rounding cannot lose that picture.


def check_targets(config: ModelConfig, targets: Calibration) -> None:
    """Refuse targets that do not suit a model's task or classes, before any work is done."""
    config.task.check_options(name for name in ("max_error", "catch", "expect") if getattr(targets, name))
    config.task.calibrating.catch_targets(targets.catch, config.classes)
    if targets.expect:
        expected_shares(config, targets.expect, np.ones(len(config.classes)))


def with_targets(
    config: ModelConfig, targets: Calibration, training_shares: np.ndarray, anomalies: PredictionTable
) -> ModelConfig:
    """Return the config with new targets, and with the offsets and the limit for novelty that follow from them.

    `training_shares` are the class priors that the model has learnt. `anomalies` are its held-out predictions for the
    pictures that are not ordinary, which only anomaly detection has.
    """
    novelty_limit = None
    if share := limiting_share(config, targets):
        if anomalies.novelties is not None:
            novelty_limit = catching_limit(anomalies.novelties, effective_count(anomalies.groups), share, RISK)
        if novelty_limit is None:  # To keep the target, the model would have to stop every picture.
            shortage = shortage_text(config, targets, list(anomalies.groups))
            warn(f"--catch cannot be kept, so --refuse sets the model's limit. {shortage}.")
            targets = replace(targets, catch=())

    offsets: tuple[float, ...] = ()
    if targets.expect:
        expected = expected_shares(config, targets.expect, training_shares)
        offsets = config.task.calibrating.prior_offsets(expected, training_shares)

    calibration = replace(
        config.calibration,
        refuse=targets.refuse,
        max_error=targets.max_error,
        catch=targets.catch,
        expect=targets.expect,
        offsets=offsets,
        score_limit=novelty_limit,
        review_threshold=None,
        watch=(),
        pool_limits=(),
    )
    return replace(config, calibration=calibration)


def set_review_limits(model: Model, table: PredictionTable, group_size: float = 1.0) -> dict[str, Any]:
    """Set a model's limits for review from its held-out predictions. Return the keys of a score that depend on them."""
    if model.calibration.refusal_caveat:
        warn(model.calibration.refusal_caveat)
    if model.review_limit is None:
        return limit_figures(model, table)
    review = _ReviewLimits(model, table, group_size).fit()
    return limit_figures(model, table) | {"review": review}


def catching_limit(
    scores: np.ndarray, independent: float, share: float, risk: float, weights: np.ndarray | None = None
) -> float | None:
    """Return the highest limit that the given share of a class's scores reaches, by an exact binomial bound.

    The scores are worth that many `independent` pictures. It returns None if they are too few to show any limit.
    """
    if len(scores) == 0:
        return None
    order = np.argsort(scores, kind="stable")
    weights = np.ones(len(scores)) if weights is None else weights[order]
    missed_shares = (weights.cumsum() - weights) / weights.sum()
    allowed = int((p_values(missed_shares, independent, 1 - share) <= risk).sum())
    if not allowed:
        return None
    return float(scores[order[allowed - 1]]) * (1 - _ROUNDING)


def _more_pictures_needed(independent: float, share: float, risk: float, missed: int = 0) -> int:
    """Return how many more independent pictures would show that a share is caught, although some are missed."""
    lower_bound = math.floor(max(math.log(risk) / math.log(share), missed / (1 - share)))
    needed = next(n for n in count(max(1, lower_bound)) if p_values(np.array(missed / n), n, 1 - share) <= risk)
    return max(1, math.ceil(needed - independent))


class _PoolScores(NamedTuple):
    """A score and a weight for each picture of a class or a pool."""

    scores: np.ndarray  # The picture's probability of that class or pool, or infinity if it is caught already.
    weights: np.ndarray
    independent: float  # The pictures are worth this many independent ones.


class _ReviewLimits:
    """The search for the limits. Each step applies its limits to the model, so that the next sees what they leave."""

    def __init__(self, model: Model, table: PredictionTable, group_size: float) -> None:
        self.model = model
        self.table = table
        self.group_size = group_size
        self.weights = picture_weights(model, table)
        self.watch_limits = np.full(len(model.classes), _UNWATCHED)
        self.pool_limits: list[float] = []
        # By the numbers of a pool's classes, how many more pictures would let its limit rise.
        self.more_pictures: dict[tuple[int, ...], int] = {}

    def fit(self) -> dict[str, Any]:
        """Set all the limits, and return the figures under them."""
        if self.model.calibration.score_limit is None:  # Otherwise the limit for novelty keeps the target already.
            self._watch_caught_classes()
        threshold = self._fit_threshold(minimum=0.0)
        protected = []
        if threshold.confidence is not None:
            protected = self._watch_other_classes()
            if protected:
                threshold = self._fit_threshold(minimum=threshold.confidence)

        figures = review_figures(self.model, self.table, also_list=protected)
        assert figures is not None
        figures["more_pictures"] = threshold.more_pictures
        for pool, entry in zip(listed_pools(self.model, protected), figures.get("catch", ()), strict=True):
            entry["more_pictures"] = self.more_pictures.get(pool.numbers)
        return figures

    def _watch_caught_classes(self) -> None:
        """Give a limit to each target of `--catch`. One with too few pictures gets 0, which sends all to review."""
        self._apply(threshold=0.0)
        is_marked = needs_review(self.model, self.table)
        for pool, share in self.model.catch_targets.items():
            scores, weights, independent = self._scores(pool, is_marked)
            limit = catching_limit(scores, independent, share, RISK, weights)
            if limit is None:
                self.more_pictures[pool.numbers] = _more_pictures_needed(independent, share, RISK)
            # Where the labels alone catch enough, the limit is infinite. A finite one that is never reached is stored.
            reachable_limit = min(limit or 0.0, _UNWATCHED * len(pool.numbers))
            if pool.is_single:
                self.watch_limits[pool.numbers[0]] = reachable_limit
            else:
                self.pool_limits.append(reachable_limit)

    def _watch_other_classes(self) -> list[int]:
        """Give a limit to each class of which too much would slip through the error target, and return those."""
        is_marked = needs_review(self.model, self.table)
        # The first hundred classes are enough for a mean.
        class_sizes = [len(self.table.rows_of_class(number)) for number in range(min(100, len(self.watch_limits)))]
        rare_below = _RARE_SHARE * float(np.mean(class_sizes))

        has_target = {number for pool in self.model.catch_targets for number in pool.numbers}
        protected = []
        for number in range(len(self.watch_limits)):
            if number in has_target:
                continue
            limit, more_pictures = self._protective_limit(number, is_marked, rare_below)
            if limit <= 1:
                self.watch_limits[number] = limit
                protected.append(number)
                if more_pictures:
                    self.more_pictures[(number,)] = more_pictures
        return protected

    def _protective_limit(self, number: int, is_marked: np.ndarray, rare_below: float) -> tuple[float, int]:
        """Return the limit that catches `MIN_CAUGHT` of a class, and how many more pictures would let it rise."""
        scores, _, independent = self._scores(Pool(self.model.classes[number], (number,)), is_marked)
        if len(scores) and len(scores) >= rare_below:
            quantile = np.sort(scores)[int((1 - MIN_CAUGHT) * len(scores))]
            return float(quantile) * (1 - _ROUNDING), 0

        limit = catching_limit(scores, independent, MIN_CAUGHT, _MIN_CAUGHT_RISK)
        if limit is not None:
            missed = round((scores < limit).mean() * independent)
            return limit, _more_pictures_needed(independent, MIN_CAUGHT, _MIN_CAUGHT_RISK, missed + 1)

        # The pictures are too few to show anything. So an answer goes to a person if the class is likelier in it than
        # among all pictures, or as likely as in any of the class's own.
        outputs = self.table.outputs
        if outputs is None:
            prior = (len(scores) + 1) / len(self.table)
        else:
            prior = outputs[:, number].mean()
            scores = outputs[self.table.rows_of_class(number), number]
        limit = float(scores.min(initial=prior)) * (1 - _ROUNDING)
        return limit, _more_pictures_needed(independent, MIN_CAUGHT, _MIN_CAUGHT_RISK)

    def _scores(self, pool: Pool, is_marked: np.ndarray) -> _PoolScores:
        """Return the scores of a pool's pictures, given the answers that need review already."""
        table = self.table
        outcome = defects_outcome(self.model, table, pool, is_marked)
        rows = np.flatnonzero(outcome.is_defect)
        if table.outputs is not None:
            probabilities = table.outputs[rows][:, list(pool.numbers)].sum(1)
        else:  # The table has kept only the answer's own probability, so all the rest stands for this pool.
            assert table.confidences is not None
            probabilities = 1 - table.confidences[rows]
        weights = weights_within(pool, self.weights)[rows]
        independent = weighted_effective_count(table.group_numbers[rows], weights)
        return _PoolScores(np.where(outcome.is_stopped[rows], np.inf, probabilities), weights, independent)

    def _fit_threshold(self, minimum: float) -> ErrorThreshold:
        """Fit the threshold for `--max-error` on the answers that the watched classes leave, and apply it."""
        self._apply(threshold=0.0)
        max_error = self.model.calibration.max_error
        if not max_error:
            return ErrorThreshold(None)
        is_left = ~needs_review(self.model, self.table)
        threshold = fit_error_threshold(self.table[is_left], max_error, self.group_size, self.weights[is_left])
        self._apply(None if threshold.confidence is None else max(minimum, threshold.confidence))
        return threshold

    def _apply(self, threshold: float | None) -> None:
        """Give the model the classes' limits so far, and a threshold of confidence. None sends all to review."""
        if self.table.outputs is not None:
            watch = tuple(self.watch_limits.tolist()) if self.watch_limits.min() <= 1 else ()
            self.model.change_calibration(watch=watch, pool_limits=tuple(self.pool_limits), review_threshold=threshold)
            return

        # The limits were set without each class's probability, so the threshold has to watch all the classes.
        lowest_limit = min([*self.watch_limits.tolist(), *self.pool_limits])
        if threshold is not None and lowest_limit <= 1:
            threshold = max(threshold, 1 - lowest_limit + 1e-9)
        self.model.change_calibration(watch=(), pool_limits=(), review_threshold=threshold)
