"""Giving a finished or stopped run another calibration.

`retarget` sets new targets from the run's stored predictions, and `calibrate_on_pictures` fits everything anew. Each
changes the run's files together or not at all, and returns the new held-out score. The caller has claimed the run.
"""

import os
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example, group_of
from sightsmith.datasets.framing import tiles_per_picture
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.random_draws import hard_picture_caveats
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import REFERENCE_PICTURES
from sightsmith.evaluation.calibration import CALIBRATION_PICTURES, calibrate_model, learnt_priors
from sightsmith.evaluation.exposure import Exposure, find_exposure
from sightsmith.evaluation.limiting_defects import are_too_few, defects_in, joined, mark_borrowed, shortage_text
from sightsmith.evaluation.model_card import write_model_card
from sightsmith.evaluation.report import revise_report, write_report
from sightsmith.evaluation.review_figures import limit_figures
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.scorer import Scorer, check_framing_of, with_groups
from sightsmith.evaluation.targets import set_review_limits, with_targets
from sightsmith.evaluation.verdict import ReportContext
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.held_out import HeldOut, References, predict_features, references_of
from sightsmith.features.table import FeatureTable, max_table_pictures
from sightsmith.model.calibration import Calibration
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.torch_model import Classifier, write_model
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.runs.folder import RunDir
from sightsmith.runs.rebuilding import rebuild_calibration_record
from sightsmith.runs.seen import VALIDATED_MODEL, SeenPictures
from sightsmith.runs.tables import read_held_out, read_test, write_tables
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import write_json
from sightsmith.support.intervals import out_of_fold_interval, wilson_interval
from sightsmith.support.ownership import refuse_foreign_files
from sightsmith.tasks.operators import in_numpy

MAX_PICTURES = 20_000  # More pictures of --data would not move the calibration.
_ENOUGH_REFERENCES = 100
_OUTDATED = (
    "The model has been calibrated anew since, so its confidence on these pictures, and whatever depends on its "
    "limits, is no longer as shown."
)
_NO_RECORD = "There is no record of which pictures made this model. If these did, its probabilities are too confident."
_PICTURES_GONE = "The pictures can no longer be read, so the rest of this page is from before that calibration."


@dataclass
class _StoredScore:
    """One of the scores in a run's metrics.json, with the predictions that it is computed from."""

    values: dict[str, Any]  # This dictionary is a part of the run's metrics, so changing it changes those.
    table: PredictionTable
    scorer: Scorer | None = None  # It is set once the pictures have been answered anew.


def retarget(run: RunDir, model: Classifier, targets: Calibration, max_pixels: int) -> dict[str, Any]:
    """Give a run new targets, from the held-out predictions that it has stored."""
    metrics = run.read_metrics()
    held_out = _StoredScore(metrics.get("held_out", {}), read_held_out(run, model))
    _check_has_score(run, metrics)
    require(
        held_out.table and model.calibration.novelty_percentiles,
        f"{run.folder} was stopped, or made by release 0.1, so it has no held-out predictions; give --data.",
    )
    # After `calibrate --data`, the validation and test tables are of an earlier temperature, and cannot be updated.
    is_first_calibration = "data" not in held_out.values
    validation = _StoredScore(metrics, held_out.table[: metrics.get("count", 0)])
    test = _StoredScore(metrics.get("test", {}), read_test(run, model))
    others = [score for score in (validation, test) if score.table and is_first_calibration]

    old_offsets = model.config.offsets
    defects = defects_in(held_out.table)
    borrowed = _borrow_defects(model, targets, list(defects.groups), test.table, is_first_calibration)
    priors = _learnt_priors(model, run, metrics)
    model.set_config(with_targets(model.config, targets, priors, joined(defects, borrowed)))

    had_borrowed = "set_limit" in test.values
    with run.stage_changes() as staged:
        if borrowed and not had_borrowed:
            _record_borrowed(run, staged, model, borrowed, held_out, max_pixels)
        mark_borrowed(test.values, len(borrowed))

        if (model.config.offsets != old_offsets).any():
            has_outputs = held_out.table.outputs is not None
            require(has_outputs, f"{run.folder} has not kept each class's probability; give --data too.")
            for score in (held_out, *others):
                _answer_anew(model, score, old_offsets)
            write_tables(run, staged, held_out.table, test.table)

        held_out.values["count"] = len(held_out.table)
        held_out.values |= set_review_limits(model, held_out.table, held_out.values.get("group_size", 1))
        for score in others:
            score.values |= limit_figures(model, score.table)
        if not is_first_calibration:
            _mark_outdated(metrics, test.table, model)
        elif model.review_limit is not None:
            _warn_of_leaks(metrics)

        shown_test = test if test.table and is_first_calibration else None
        _update_report(run, staged, model, metrics, held_out, shown_test, max_pixels)
        _write_calibration(run, staged, model, metrics, held_out.values)
    if had_borrowed and is_first_calibration and not borrowed:
        run.discard(run.seen_in_calibration.name)
    return held_out.values


def _check_has_score(run: RunDir, metrics: dict[str, Any]) -> None:
    """Refuse a finished run that no label has measured, and say how to get one that does."""
    if verdict := unmeasured_verdict(metrics):
        raise SightsmithError(
            f"{run.folder} was made without labels, so nothing can calibrate it or show that a target is kept; give "
            f"labelled pictures with --data, which this command makes: {verdict.review_command}"
        )
    has_no_score = metrics.get("count") == 0 and "held_out" not in metrics
    require(not has_no_score, f"{run.folder} had too few labels to hold any picture out; give new ones with --data.")


def _borrow_defects(
    model: Classifier, targets: Calibration, groups: list[str], test: PredictionTable, may_join: bool
) -> PredictionTable:
    """Return the test defects if those in these groups are too few for `--catch`, and refuse if even all are too few.

    `may_join` is False for pictures of `--data`, which may be the test pictures again, and must not count twice.
    """
    if not are_too_few(model.config, targets, groups):
        return test[:0]
    borrowed = defects_in(test) if may_join or not groups else test[:0]
    groups = [*groups, *borrowed.groups]
    if are_too_few(model.config, targets, groups):
        last_resort = ", or drop the target with --catch none" if model.calibration.catch else ""
        raise SightsmithError(f"{shortage_text(model.config, targets, groups)}{last_resort}.")
    return borrowed


def _borrowed_record(borrowed: PredictionTable, reader: Reader) -> SeenPictures:
    """Return the record by which `evaluate` will know the test defects that set the limit, made from their files."""
    record = rebuild_calibration_record(borrowed, reader)
    if lost_count := len(borrowed) - len(record.roles):
        warn(f"{lost_count:,} test defects cannot be read, so `evaluate` will not know that they set the limit.")
    return record


def _record_borrowed(
    run: RunDir, staged: RunDir, model: Classifier, borrowed: PredictionTable, held_out: _StoredScore, max_pixels: int
) -> None:
    """Add the borrowed defects to the record of the pictures that `calibrate --data` was given, if it was."""
    reader = Reader(model.config.preprocessing, DecodeOptions(max_pixels=max_pixels))
    record = _borrowed_record(borrowed, reader)
    if run.seen_in_calibration.exists():
        record += SeenPictures.from_file(run.seen_in_calibration)
    elif "data" in held_out.values:  # Earlier releases stored no record.
        record += rebuild_calibration_record(held_out.table, reader)
    record.write(staged.seen_in_calibration)


def _answer_anew(model: Classifier, score: _StoredScore, old_offsets: np.ndarray) -> None:
    """Bring a stored score and its table up to date, now that the model's offsets have changed its answers."""
    table = score.table
    assert table.outputs is not None and table.novelties is not None
    temperature = model.calibration.temperature
    logits = model.task.calibrating.recover_logits(table.outputs, table.novelties, temperature, old_offsets)
    outputs = model.config.calibrated_outputs(in_numpy, logits)
    answers = PredictionTable.from_outputs(
        table.encoder, _examples_of(table), outputs, table.novelties, model.thresholds
    )

    score.scorer = Scorer(model)
    score.scorer.add(replace(answers, paths=table.paths))
    score.table = score.scorer.table
    is_out_of_fold = score.values.get("role") == "crossed"
    interval = partial(out_of_fold_interval, classes=len(model.classes)) if is_out_of_fold else wilson_interval
    score.values |= score.scorer.to_json(interval)


def _examples_of(table: PredictionTable) -> list[Example]:
    """Return an example for each row of a stored table. Its name is its path below the folder that all share."""
    # Whatever the first and the last of the sorted paths begin with, all the others begin with too.
    last_path = max(table.paths)
    folders = (f"{folder}{os.sep}" for folder in Path(min(table.paths)).parents)
    shared_folder = next((folder for folder in folders if last_path.startswith(folder)), "")

    examples = []
    for path, cell, group in zip(table.paths, table.true, table.groups, strict=True):
        labels = tuple(table.encoder.classes[number] for number in table.class_numbers(cell))
        first_label = labels[0] if labels else ""
        examples.append(Example(path.removeprefix(shared_folder), first_label, path, labels, group_id=group))
    return examples


def _warn_of_leaks(metrics: dict[str, Any]) -> None:
    """Warn if the held-out predictions may flatter the model whose targets they have just set."""
    if metrics.get("leaks", {}).get("val"):
        warn("Some of these pictures, or copies, have trained the model; to be sure of the target, give new --data.")
    elif metrics.get("refitted") and metrics["weights"] != "head":
        warn("The network was trained further after these predictions; to be sure of the target, give new --data.")


def _update_report(
    run: RunDir,
    staged: RunDir,
    model: Classifier,
    metrics: dict[str, Any],
    held_out: _StoredScore,
    test: _StoredScore | None,
    max_pixels: int,
) -> None:
    """Write the whole report anew if the answers have changed, and otherwise only what the limits decide."""
    shown = test or replace(held_out, values=metrics | held_out.values)
    score = Score(shown.values)
    context = ReportContext(
        name=run.name,
        data="the test pictures" if test else "the held-out pictures",
        history=run.read_history(),
        run_plan=run.read_plan(),
        run_metrics=metrics | {"review": held_out.values["review"]},
        refitted_since=bool(metrics.get("refitted")) and not test and "data" not in held_out.values,
        outliers=[Example(Path(path).name, "", path) for path in held_out.values.get("outliers", ())],
        max_pixels=max_pixels,
    )
    if not shown.scorer:
        revise_report(run.report, staged.report, context, model, score, shown.table)
        return
    try:
        write_report(staged.report, context, model, score, shown.scorer)
    except UnreadablePicture:
        revise_report(run.report, staged.report, context, model, score, shown.table, _PICTURES_GONE)


class _NewPictures(NamedTuple):
    """The split of `--data` that a model is calibrated on."""

    split: Pictures
    unlearnt: list[Example]
    learnt: list[Example]  # These have trained the model. They may be from splits that were passed over too.
    exposure: Exposure | None


def calibrate_on_pictures(
    run: RunDir,
    model: Classifier,
    targets: Calibration,
    splits: dict[str, Pictures],
    decoding: DecodeOptions,
    find_groups: bool,
) -> dict[str, Any]:
    """Calibrate a run anew, on those of some labelled pictures that have not trained it."""
    refuse_foreign_files({run.held_out, run.report} & set(run.files_in_the_way()), "give it another name")
    metrics = run.read_metrics()
    test = replace(read_test(run, model), outputs=None)  # Its outputs are of the earlier temperature.
    reader = Reader(model.config.preprocessing, decoding)
    new = _find_new_pictures(model, splits, reader, find_groups)
    sample = _sample(new.unlearnt, min(MAX_PICTURES, _pictures_that_fit(model, new.split, reader)))
    answers = {example.answer for example in sample[:CALIBRATION_PICTURES]}
    model.task.calibrating.check_answers(answers, new.split.root)
    borrowed = _borrow_defects(model, targets, _defect_groups(model, sample), test, may_join=False)

    held_out = _predict(model, sample, new, reader)
    priors = _learnt_priors(model, run, metrics)
    scores = calibrate_model(model, held_out, targets, priors, predict_test=lambda: borrowed)
    values = scores.all_held_out.to_json() | scores.extra_keys | {"data": new.split.display_name}
    caveats = hard_picture_caveats(sample)
    if new.exposure:
        caveats += new.exposure.caveats
    score = Score.of(
        values, model.task, "calibrated" if new.exposure else "unknown", run.held_out.name, caveats=caveats
    )

    context = ReportContext(
        name=run.name,
        data=new.split.display_name,
        history=run.read_history(),
        run_plan=run.read_plan(),
        run_metrics=metrics and metrics | {"held_out": score.values},  # A stopped run has none.
        outliers=scores.outliers,
        max_pixels=decoding.max_pixels,
    )
    shown = Score(score.values | {"skipped": reader.skipped, "unknown_classes": {}})
    with run.stage_changes() as staged:
        write_tables(run, staged, scores.all_held_out.table, test)
        record = SeenPictures.from_examples([], sample, reader, VALIDATED_MODEL)
        if borrowed:
            record += _borrowed_record(borrowed, reader)
        record.write(staged.seen_in_calibration)
        mark_borrowed(metrics.get("test", {}), len(borrowed))
        write_report(staged.report, context, model, shown, scores.all_held_out)
        _mark_outdated(metrics, test, model)
        _write_calibration(run, staged, model, metrics, score.values)
    return score.values


def _defect_groups(model: Classifier, sample: list[Example]) -> list[str]:
    """Return the group of each defect among the pictures that will set the limit for novelty."""
    examples = sample[:CALIBRATION_PICTURES]
    labels = np.array([example.label for example in examples], object)
    return [group_of(examples[row]) for row in model.task.calibrating.anomalous_rows(labels)]


def _find_new_pictures(
    model: Classifier, splits: dict[str, Pictures], reader: Reader, find_groups: bool
) -> _NewPictures:
    """Return the first of the splits val, train and test that has pictures which have not trained the model."""
    encoder = model.encoder
    learnt: list[Example] = []
    candidates = [splits[name] for name in ("val", "train", "test") if name in splits]
    for split in candidates:
        if split.multi_label:
            model.task.reading.check_multi_label_data(split.root)
        unknown_classes(split, encoder.class_numbers, strict=False)
        check_framing_of([model], split, reader.decoding.max_pixels)
        readable = split.as_listed().keep_readable(reader)
        grouped = with_groups(readable, reader.decoding, reader.preprocessing.region, find_groups)
        examples = list(filter(encoder.can_score, grouped.in_order()))

        exposure = find_exposure(model, examples, reader.decoding)
        is_learnt = exposure.training.is_learnt if exposure else np.zeros(len(examples), bool)
        learnt += compress(examples, is_learnt)
        unlearnt = list(compress(examples, ~is_learnt))
        if not unlearnt:
            continue

        for caveat in exposure.caveats if exposure else [_NO_RECORD]:
            warn(caveat)
        message = f"Calibrating on {len(unlearnt):,} pictures of {split.root}"
        if is_learnt.any():
            message += f"; {is_learnt.sum():,} that trained the model, or are other shots of those, are left out"
        say(f"{message}.")
        return _NewPictures(split, unlearnt, learnt, exposure)

    require(learnt, f"None of these pictures can be read{commonest_skip_reason(reader.skipped)}; give others.")
    raise SightsmithError(
        "Each of these pictures, or a copy or another shot of it, has trained the model, so none can calibrate it; "
        "give new ones."
    )


def _pictures_that_fit(model: Classifier, pictures: Pictures, reader: Reader) -> int:
    """Return how many of the pictures a table of the model's features has room for."""
    return max_table_pictures(model.feature_count, tiles_per_picture(pictures, reader))


def _sample(examples: list[Example], max_count: int) -> list[Example]:
    return Random(0).sample(examples, min(len(examples), max_count))


def _predict(model: Classifier, sample: list[Example], new: _NewPictures, reader: Reader) -> HeldOut:
    """Return the model's uncalibrated predictions for a sample of the new pictures."""
    extractor = Extractor(model.config, model.network, model.runner.compute, reader, on_disk=True)
    head = LinearHead.from_linear(model.network.head.linear, model.config.pooling)

    def features(examples: list[Example]) -> FeatureTable:
        extractor.expect(len(examples))
        rows = track(extractor.extract_unpooled(examples), "Computing features", len(examples))
        return FeatureTable.collect(
            rows, len(examples), model.feature_count, model.encoder, model.config.feature_is_novelty
        )

    table = features(sample)
    if model.config.measures_novelty:
        references = None if model.config.references is None else References(model.config.references)
    elif len(new.learnt) >= min(len(new.unlearnt), _ENOUGH_REFERENCES):  # A stopped run has no references yet.
        count = min(REFERENCE_PICTURES, _pictures_that_fit(model, new.split, reader))
        references = references_of(model.network, features(_sample(new.learnt, count)))
    else:
        references = references_of(model.network, table[:REFERENCE_PICTURES])
    batches = predict_features(table, head, references, model.encoder)
    return HeldOut(references.features if references else None, batches)


def _learnt_priors(model: Classifier, run: RunDir, metrics: dict[str, Any]) -> np.ndarray:
    """Return the class priors that a run's model has learnt, from its files."""
    if metrics.get("training_counts"):
        class_counts = metrics["training_counts"]
        split = run.read_split()
        picture_count = len(split.get("train", ()))
        if metrics.get("refitted"):
            picture_count += len(split.get("val", ()))
    else:  # The validation pictures have to stand for the training ones.
        class_counts = {name: rates["support"] for name, rates in metrics.get("per_class", {}).items()}
        picture_count = metrics.get("count", 0)
    plan = run.read_plan()
    settings = plan.get("recipe") or plan.get("options", {})
    return learnt_priors(model.config, class_counts, picture_count, settings.get("balance", False))


def _mark_outdated(metrics: dict[str, Any], test: PredictionTable, model: Classifier) -> None:
    """Give the validation and test scores a caveat, and drop from them what depends on the earlier temperature."""
    if not metrics:
        return
    metrics["table"] = None
    if "held_out" not in metrics:
        return
    for score in filter(None, (metrics, metrics.get("test"))):
        score["refused"] = None
        score["review"] = None
        score["line"] = None
        score["doubts"] = list(dict.fromkeys([*score.get("doubts", ()), _OUTDATED]))
    if test:  # A picture's novelty does not depend on the temperature, so this share can be brought up to date.
        metrics["test"]["refused"] = test.unknown_share(model.novelty_limit)


def _write_calibration(
    run: RunDir, staged: RunDir, model: Classifier, metrics: dict[str, Any], held_out: dict[str, Any]
) -> None:
    """Stage the calibrated model, and for a run that has metrics also those and its model card."""
    write_model(staged.folder, model.config, model.network.state_dict())
    if metrics:
        metrics |= {"held_out": held_out, "review": held_out["review"]}
        write_json(staged.metrics, metrics)
        write_model_card(run, staged, model.config, metrics)
