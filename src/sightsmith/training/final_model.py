"""The last steps of a run: calibrating its best candidate, scoring that, and writing the model and its report."""

from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import mean, stdev
from typing import Any, NamedTuple

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.evaluation.calibration import HeldOutScores, calibrate_model, learnt_priors
from sightsmith.evaluation.limiting_defects import mark_borrowed
from sightsmith.evaluation.model_card import write_model_card
from sightsmith.evaluation.report import write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.scorer import Scorer, score_pictures, scored_size_caveats, with_groups
from sightsmith.evaluation.unlabelled_report import UnlabelledAnswers, write_unlabelled_report
from sightsmith.evaluation.verdict import ReportContext
from sightsmith.features.extractor import Extractor
from sightsmith.features.held_out import predict_validation
from sightsmith.model.engines.runner import Compute
from sightsmith.model.prediction_table import HELD_OUT_FILE, PredictionTable
from sightsmith.model.torch_model import Classifier, write_model
from sightsmith.model.zero_shot import ZERO_SHOT_KEY
from sightsmith.runs import migrations
from sightsmith.runs.seen import VALIDATED_MODEL, SeenPictures
from sightsmith.runs.stored_model import read_model
from sightsmith.runs.tables import write_tables
from sightsmith.support.errors import join_with_and
from sightsmith.support.files import write_json
from sightsmith.support.intervals import best_model_interval, out_of_fold_interval
from sightsmith.training.candidate import Candidate, Validation
from sightsmith.training.fitters import head_fitter_of
from sightsmith.training.job import TrainJob
from sightsmith.training.plan import Tuning
from sightsmith.training.words_advice import review_record, words_suggestion

_UNSCORED_METRICS = {"split": "val", "epoch": 0, "weights": "head", "role": None, "count": 0, "per_class": {}}


class _Scored(NamedTuple):
    """A score with the predictions that it is of."""

    score: Score
    scorer: Scorer


def finish(job: TrainJob, best: Candidate | None) -> None:
    """Make the final model of the best candidate. Only the main process works, and the others wait for it."""
    job.group.on_main(partial(_finish, job, best))


def _finish(job: TrainJob, best: Candidate | None) -> None:
    """Calibrate, score and save the model. Without validation pictures, only test pictures can give it a score."""
    best = best or _saved_candidate(job)
    model = _build_classifier(job, best)

    held_out = _calibrate(job, best, model) if job.data.val else None
    metrics = _held_out_metrics(job, best, held_out) if held_out else _UNSCORED_METRICS | job.data.left_out
    test = _score_test(job, model, job.data.test) if job.data.test else None
    if test:
        mark_borrowed(test.score.values, len(held_out.borrowed) if held_out else 0)
        metrics["test"] = test.score.values
    if job.fold_count:
        metrics["folds"] = _fold_summary(job)
    if best.unlabelled:
        metrics[ZERO_SHOT_KEY] = review_record(job) | {"answers": best.unlabelled.counts(model.classes)}
    if suggestion := words_suggestion(job):
        metrics["words_advice"] = suggestion
    _save(job, model, metrics, held_out, test, best.unlabelled)

    if held_out and not job.state.history:
        _call_back_once(job, _validation_of(job, best, held_out))


def _saved_candidate(job: TrainJob) -> Candidate:
    """Return the best model from before a resumption. A head is fitted again, to get its held-out predictions."""
    validation = job.state.best
    assert validation
    _, network = read_model(job.run.folder)
    if validation.weights == "head" and job.plan.model.taps:
        return head_fitter_of(job.task, job.config).fit_head(job, job.new_extractor(job.plan.model, network))
    return Candidate(network.state_dict(), validation)


def _scoring_compute(job: TrainJob) -> Compute:
    """Return how the final model is run. Scores are taken as `evaluate` takes them, whatever training's precision."""
    precision = "fp32" if job.config.precision == "fp32" else "auto"
    return replace(job.plan.compute(job.config, job.group.device), precision=precision)


def _build_classifier(job: TrainJob, best: Candidate) -> Classifier:
    """Return an uncalibrated classifier with the best candidate's weights."""
    # The training loop may have wrapped or sharded the job's network, so after that a new one is built.
    was_trained = job.record.tuning and job.record.tuning.recipe
    network = job.plan.model.build() if was_trained else job.network
    network.load_state_dict(best.weights)
    return Classifier(job.plan.model, network, replace(_scoring_compute(job), engine=job.config.engine))


def _calibrate(job: TrainJob, best: Candidate, model: Classifier) -> HeldOutScores:
    """Calibrate the model on its held-out predictions, and set the limits for the user's targets."""
    data = _data_of(job, best)
    held_out = best.held_out
    if held_out is None:
        extractor = Extractor(job.plan.model, model.network, _scoring_compute(job), job.reader, on_disk=False)
        held_out = predict_validation(extractor, data, job.plan.seed)
    picture_count = len(data.train) + len(data.val) if best.refitted else len(data.train)
    priors = learnt_priors(job.plan.model, _learnt_counts(job, best), picture_count, job.balanced)
    predict_test = partial(_predict_test, job, model, data.test) if data.test else None
    return calibrate_model(model, held_out, job.config.targets, priors, data.group_size, predict_test)


def _predict_test(job: TrainJob, model: Classifier, test: Pictures) -> PredictionTable:
    """Return the model's predictions for the test pictures."""
    return _score_test(job, model, test).scorer.table


def _data_of(job: TrainJob, best: Candidate) -> TrainingData:
    """Return the pictures that a candidate was made with."""
    return job.data if best.head else job.tuning_data


def _learnt_counts(job: TrainJob, best: Candidate) -> Counter[str]:
    """Return the number of pictures of each class that the final model has learnt."""
    counts = _data_of(job, best).train.class_counts()
    return counts + job.data.val.class_counts() if best.refitted else counts


def _validation_of(job: TrainJob, best: Candidate, held_out: HeldOutScores) -> Validation:
    """Return the candidate's validation score. One that could not be scored before its calibration is scored now."""
    if best.validation:
        return best.validation
    metrics = held_out.validation.metrics
    return Validation(job.task.scoring.main_score(metrics), metrics.top1, metrics.loss, epoch=0, weights="head")


def _held_out_metrics(job: TrainJob, best: Candidate, held_out: HeldOutScores) -> dict[str, Any]:
    """Return the content of metrics.json, apart from the test score and the folds."""
    data = job.data
    validation = _validation_of(job, best, held_out)
    leaks = dict(data.leaks)
    if near_copies := _learnt_near_copies(job, best):
        leaks["val"] = leaks.get("val", 0) + near_copies
    make_score = partial(Score.of, task=job.task, table=HELD_OUT_FILE, leaked=leaks.get("val", 0), caveats=data.caveats)

    # An epoch was chosen for its validation score, so its interval allows for the epochs that came close to it.
    is_epoch = validation.weights != "head"
    interval = partial(best_model_interval, rivals=_epoch_accuracies(job) if is_epoch else [])
    role = "chose" if is_epoch else "held out"
    validation_score = make_score(held_out.validation.to_json(interval, data.group_size), role=role)
    held_out_score = validation_score
    if held_out.all_held_out is not held_out.validation:
        interval = partial(out_of_fold_interval, classes=len(data.classes))
        held_out_score = make_score(held_out.all_held_out.to_json(interval), role="crossed")

    metrics = validation.to_json(validation_score) | {
        **data.left_out,
        "leaks": leaks,
        "refitted": best.refitted,
        "balanced": job.balanced,
        "training_counts": dict(_learnt_counts(job, best)),
        "uncalibrated": held_out.uncalibrated,
        "held_out": {**held_out_score.values, **held_out.extra_keys, "confusion": None, "group_size": data.group_size},
        "review": held_out.review_keys["review"],
    }
    if data.shrinking:
        metrics["shrunk"] = {"factor": data.shrinking.factor, "advice": data.shrinking.advice(_changes_for_tiles(job))}
    if job.distillation_targets:
        summary = job.distillation_targets.summary
        student = summary["student"] | {"score": held_out.validation.metrics.score()}
        metrics["teacher"] = summary | {"student": student}
    return metrics


def _learnt_near_copies(job: TrainJob, best: Candidate) -> int:
    """Return the number of validation pictures that were scored by weights which had learnt a near-copy of them."""
    tuning = job.record.tuning
    if tuning is None:
        return 0
    were_kept_apart = best.head.keeps_near_copies_apart if best.head else bool(tuning.held_back)
    return 0 if were_kept_apart else tuning.near_copies


def _changes_for_tiles(job: TrainJob) -> str:
    """Return a clause that says what else must change in a run's command before it takes --tile, if anything must."""
    flags = job.config.flags_against_tiles()
    flags += [flag for flag, is_given in (("--words", job.config.words), ("--classes", job.config.classes)) if is_given]
    if job.plan.weights is None and job.config.weights != "none" and job.config.model != "auto":
        flags.append("--model")  # That network has no pretrained weights.
    return f", and without {join_with_and(flags)}" if flags else ""


def _epoch_accuracies(job: TrainJob) -> list[float]:
    """Return the validation accuracy of every epoch's weights, live and averaged."""
    return [epoch[key] for epoch in job.state.history for key in ("val_top1", "averaged_top1") if epoch.get(key)]


def _score_test(job: TrainJob, model: Classifier, test: Pictures) -> _Scored:
    """Score the final model on the test pictures."""
    decoding = job.config.subset(DecodeOptions)
    pictures = with_groups(test, decoding, model.config.preprocessing.region, job.config.find_groups)
    metrics, scorer = score_pictures(model, pictures, decoding, reader=job.reader)
    caveats = scored_size_caveats(pictures, decoding.max_pixels)
    leaked = job.data.leaks.get("test", 0)
    return _Scored(Score.of(metrics, job.task, "test", job.run.test_table.name, leaked, caveats), scorer)


def _fold_summary(job: TrainJob) -> dict[str, Any]:
    """Return each fold's main metrics, with their mean and standard deviation."""
    folds = [job.run.fold(number).read_metrics() for number in range(job.fold_count)]
    summary: dict[str, Any] = {"counts": [fold["count"] for fold in folds]}
    for key in job.task.scoring.summary_metrics:
        scores = [fold[key] for fold in folds]
        summary[key] = {"each": scores, "mean": mean(scores), "deviation": stdev(scores)}
    return summary


def _save(
    job: TrainJob,
    model: Classifier,
    metrics: dict[str, Any],
    held_out: HeldOutScores | None,
    test: _Scored | None,
    unlabelled: UnlabelledAnswers | None,
) -> None:
    """Write the run's last files, which take effect together."""
    run = job.run
    is_fold = job.config.fold is not None
    no_rows = PredictionTable.empty(model.encoder)
    held_out_table = held_out.all_held_out.table if held_out else no_rows
    test_table = test.scorer.table if test else no_rows
    reported = test or _reported_held_out(job, metrics, held_out)

    borrowed_record = _borrowed_record(job, held_out)

    with run.stage_changes() as staged:
        if borrowed_record:
            borrowed_record.write(staged.seen_in_calibration)
        write_json(staged.metrics, metrics)
        write_json(staged.history, job.state.history)
        if reported:
            write_tables(run, staged, held_out_table, test_table)
        if reported and not is_fold:
            write_report(staged.report, _report_context(job, metrics, held_out), model, reported.score, reported.scorer)
        if unlabelled:
            context = _report_context(job, metrics, held_out)
            write_unlabelled_report(staged.report, context, model, unlabelled, dict(job.config.classes))
        if (held_out or unlabelled or job.config.words) and not is_fold:
            write_model_card(run, staged, model.config, metrics)
        write_model(staged.folder, model.config, model.network.state_dict())
        replace(job.record, tuning=job.record.tuning or Tuning(None), finished=True).write(staged)

    if not borrowed_record:  # Any such file is of a calibration that the run was given while it was stopped.
        run.discard(run.seen_in_calibration.name)
    for name in (run.distillation_targets.name, *migrations.OBSOLETE_FILES):  # These serve only a run in progress.
        run.discard(name)


def _borrowed_record(job: TrainJob, held_out: HeldOutScores | None) -> SeenPictures | None:
    """Return the record of the test defects that have set the limit, if any have. A stream leaves no record."""
    test = job.data.test
    if not (held_out and held_out.borrowed and test and test.random_access):
        return None
    assert held_out.borrowed.examples is not None
    return SeenPictures.from_examples([], list(held_out.borrowed.examples), job.reader, VALIDATED_MODEL)


def _reported_held_out(job: TrainJob, metrics: dict[str, Any], held_out: HeldOutScores | None) -> _Scored | None:
    """Return the score for a report without test pictures. A validation split that the user gave stands alone."""
    if held_out is None:
        return None
    if job.data.val_is_drawn:
        return _Scored(Score(metrics | metrics["held_out"]), held_out.all_held_out)
    return _Scored(Score(metrics), held_out.validation)


def _report_context(job: TrainJob, metrics: dict[str, Any], held_out: HeldOutScores | None) -> ReportContext:
    """Return what the run's report says beside its score."""
    data = job.data
    source = (data.test or data.val or data.train).display_name
    if data.val_is_drawn and not data.test and not data.leaks:
        source += " (held out)"
    return ReportContext(
        name=job.run.name,
        data=source,
        history=job.state.history,
        run_metrics=metrics,
        run_plan=job.record.to_json(),
        refitted_since=bool(metrics.get("refitted")) and not data.test,
        folds=metrics.get("folds"),
        groups=data.found_groups,
        outliers=held_out.outliers if held_out else [],
        max_pixels=job.record.config.max_pixels,
    )


def _call_back_once(job: TrainJob, validation: Validation) -> None:
    """Give the callbacks of a run without epochs one row, in the form of an epoch's."""
    row = {
        "epoch": 0,
        "step": 0,
        "lr": 0.0,
        "train_loss": None,
        "skipped_steps": 0,
        "val_top1": validation.top1,
        "val_loss": validation.loss,
        "val_score": validation.score,
        "best": True,
        "seconds": job.budget.spent,
    }
    for callback in job.inputs.callbacks:
        callback(dict(row))
