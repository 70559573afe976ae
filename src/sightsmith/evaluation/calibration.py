"""Fitting a model's temperature, thresholds and limit for novelty to its held-out predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example, path_of
from sightsmith.evaluation.limiting_defects import are_too_few, defects_in, joined
from sightsmith.evaluation.scorer import Scorer
from sightsmith.evaluation.targets import set_review_limits, with_targets
from sightsmith.features.held_out import HeldOut
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig
from sightsmith.model.novelty import fit_margin_penalty, novelty
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.single_model import Model
from sightsmith.support.console import warn
from sightsmith.support.errors import short_list
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import Task

CALIBRATION_PICTURES = 5000  # No more of the validation pictures than this are used to fit the calibration.
FEW_PICTURES = 50
_LOG_TEMPERATURE_BOUNDS = (-3.0, 3.0)
_LOG_TEMPERATURE_DEVIATION = 0.4  # The log of the temperature has a normal prior around 0, with this deviation.
_ROUNDING = 1e-5  # A limit lies this much above the picture that set it, so that rounding cannot refuse that picture.
_NAMED_OUTLIERS = 20


@dataclass(frozen=True)
class HeldOutScores:
    """How a model that has just been calibrated does on its held-out pictures."""

    validation: Scorer
    all_held_out: Scorer  # It has the out-of-fold training pictures too. Without any, it is the same object.
    uncalibrated: dict[str, float | None]  # The validation loss and calibration error without the temperature.
    outliers: list[Example]  # These are labelled ordinary, but are too unusual to be learnt or to set the limit.
    review_keys: dict[str, Any]  # The keys of a score that `set_review_limits` returned.
    borrowed: PredictionTable  # These defects among the test pictures have set the limit for novelty.

    @property
    def extra_keys(self) -> dict[str, Any]:
        """The keys that a held-out score has beside its metrics."""
        if not self.outliers:
            return self.review_keys
        return self.review_keys | {"outliers": list(map(path_of, self.outliers))}


def calibrate_model(
    model: Model,
    held_out: HeldOut,
    targets: Calibration,
    training_shares: np.ndarray,
    group_size: float = 1.0,
    predict_test: Callable[[], PredictionTable] | None = None,
) -> HeldOutScores:
    """Give a model its whole calibration, with the limits for its targets, and score it on the held-out pictures.

    `training_shares` are the class priors that the model has learnt. `group_size` is the usual size of a group in the
    data that the held-out pictures stand for. `predict_test` is called only if the test defects have to be borrowed.
    """
    stream = iter(held_out.validation)
    first_batches = _take_rows(stream, CALIBRATION_PICTURES)
    sample = PredictionTable.concatenate(first_batches)[:CALIBRATION_PICTURES]
    sample = PredictionTable.concatenate([sample, *held_out.out_of_fold])
    sample, outliers = _without_outliers(sample, held_out.outliers)

    # A model that is calibrated again keeps its margin penalty, so that the novelties in its tables stay true.
    earlier = model.calibration
    margin_penalty = earlier.novelty_lead if earlier.novelty_percentiles else None
    calibration = fit_calibration(sample, targets.refuse, margin_penalty)
    config = replace(model.config, calibration=calibration, references=held_out.references)
    defects = defects_in(sample)
    borrowed = defects[:0]
    if predict_test and are_too_few(config, targets, list(defects.groups)):
        borrowed = defects_in(predict_test())
    model.set_config(with_targets(config, targets, training_shares, joined(defects, borrowed)))
    if model.calibration.score_limit is None:
        borrowed = borrowed[:0]

    validation, all_held_out, uncalibrated = _score(model, chain(first_batches, stream), held_out.out_of_fold)
    review_keys = set_review_limits(model, all_held_out.table, group_size)
    return HeldOutScores(validation, all_held_out, uncalibrated, outliers, review_keys, borrowed)


def _score(
    model: Model, validation_batches: Iterator[PredictionTable], out_of_fold: Sequence[PredictionTable]
) -> tuple[Scorer, Scorer, dict[str, float | None]]:
    """Score uncalibrated predictions as the model now answers. Return the first three fields of `HeldOutScores`."""
    validation = Scorer(model)
    all_held_out = Scorer(model) if out_of_fold else validation
    raw_metrics = model.encoder.metrics()
    for batch in validation_batches:
        assert batch.logits is not None
        raw_metrics.add(model.task.deciding.outputs(batch.logits), batch.labels)
        calibrated = _calibrated(model, batch)
        validation.add(calibrated)
        if all_held_out is not validation:
            all_held_out.add(calibrated)
    for batch in out_of_fold:
        all_held_out.add(_calibrated(model, batch))

    uncalibrated = {"loss": raw_metrics.loss, "ece": model.task.scoring.calibration_error(raw_metrics.to_json())}
    return validation, all_held_out, uncalibrated


def fit_calibration(
    table: PredictionTable, refuse: float, margin_penalty: tuple[float, float] | None = None
) -> Calibration:
    """Return the temperature, the thresholds and the distribution of novelty for uncalibrated predictions."""
    assert table.logits is not None and table.novelties is not None
    task = table.encoder.task
    logits = table.logits
    distances = table.novelties
    count = effective_count(table.groups)
    if count < FEW_PICTURES:
        outcome = task.telling.words.rough_calibration
        warn(f"{count:.0f} independent held-out pictures are too few to calibrate on, so {outcome}.")

    temperature = task.calibrating.fixed_temperature(logits, table.labels)
    if temperature is None:
        temperature = fit_temperature(task, logits, table.labels, count)
    outputs = task.deciding.outputs(logits / temperature)

    if margin_penalty is None:
        margin_penalty = fit_margin_penalty(task, distances, logits)
    is_ordinary = task.calibrating.is_ordinary(table.labels)
    novelties = novelty(in_numpy, task, distances, logits, margin_penalty)[is_ordinary]
    # Weibull's positions give the share that a new picture will exceed, also in a small sample.
    percentiles = np.percentile(novelties, range(101), method="weibull") + _ROUNDING
    tail = np.sort(novelties)[::-1][: max(10, len(novelties) // 20)] + _ROUNDING
    return Calibration(
        temperature=temperature,
        thresholds=task.calibrating.fit_thresholds(outputs, table.labels, count),
        novelty_percentiles=tuple(percentiles.tolist()),
        novelty_tail=tuple(tail.tolist()),
        novelty_lead=margin_penalty,
        pictures=len(novelties),
        independent=effective_count(table.groups[is_ordinary]),
        refuse=refuse,
    )


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray, count: float | None = None) -> float:
    """Return the temperature with the least log loss.

    It is drawn towards 1, the more so the smaller the `count` of independent pictures is.
    """
    penalty = 1 / (2 * _LOG_TEMPERATURE_DEVIATION**2 * (count or len(labels)))
    return 1 / task.training.fit_logit_scale(logits, labels, _LOG_TEMPERATURE_BOUNDS, penalty)


def learnt_priors(
    config: ModelConfig, class_counts: Mapping[str, int], picture_count: int, balanced: bool
) -> np.ndarray:
    """Return the share of each class that a model's probabilities take for granted, from its training pictures."""
    counts = np.array([class_counts.get(name, 0) for name in config.classes], float).clip(0.5)
    return config.task.calibrating.training_shares(counts, picture_count, balanced)


def _take_rows(batches: Iterator[PredictionTable], row_count: int) -> list[PredictionTable]:
    """Take batches from a stream until they hold this many rows, or until the stream ends."""
    taken = []
    for batch in batches:
        taken.append(batch)
        row_count -= len(batch)
        if row_count <= 0:
            break
    return taken


def _without_outliers(table: PredictionTable, unlearnt: Sequence[Example]) -> tuple[PredictionTable, list[Example]]:
    """Find the ordinary pictures that are too unusual to set the limit, and warn of them.

    Return the table without them, and those outliers together with the ones that training has left `unlearnt`.
    """
    assert table.examples is not None and table.novelties is not None
    calibrating = table.encoder.task.calibrating
    ordinary = np.flatnonzero(calibrating.is_ordinary(table.labels))
    most_novel_first = ordinary[np.argsort(-table.novelties[ordinary], kind="stable")]
    outlier_rows = most_novel_first[calibrating.find_outliers(table.novelties[most_novel_first])]
    outliers = dict.fromkeys([*table.examples[outlier_rows], *unlearnt])
    if not outliers:
        return table, []

    label = next(iter(outliers)).label
    warn(
        f"Some pictures of {label} ({len(outliers):,}) are far more unusual than the rest, so they are taken "
        "for defects, and the model neither learns them nor sets its limit by them: "
        f"{short_list(outliers, _NAMED_OUTLIERS)}. The report shows them."
    )
    is_kept = np.array([example not in outliers for example in table.examples])
    return table[is_kept], list(outliers)


def _calibrated(model: Model, batch: PredictionTable) -> PredictionTable:
    """Return a batch of uncalibrated predictions as the calibrated model answers them."""
    assert batch.examples is not None
    outputs = model.config.calibrated_outputs(in_numpy, batch.logits)
    novelties = novelty(in_numpy, model.task, batch.novelties, batch.logits, model.calibration.novelty_lead)
    calibrated = PredictionTable.from_outputs(batch.encoder, batch.examples, outputs, novelties, model.thresholds)
    return replace(calibrated, head_weights=batch.head_weights)
