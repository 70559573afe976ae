"""The last steps of a run: calibrating the best candidate, scoring it, and writing the model and its report."""

from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import mean, stdev
from typing import Any

import torch

from sightsmith.datasets.picture_warnings import doubt_sizes
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.base import Pictures
from sightsmith.datasets.training_data import SplitOptions, TrainingData
from sightsmith.evaluation.calibration import Results, fit_calibration, learnt_shares
from sightsmith.evaluation.findings import Findings, identified, score_pictures
from sightsmith.evaluation.model_card import write_model_card
from sightsmith.evaluation.report import write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.targets import set_targets
from sightsmith.evaluation.verdict import Subject
from sightsmith.features.extractor import Extractor
from sightsmith.features.held_out import predict_validation
from sightsmith.model.prediction import HELD_OUT_FILE
from sightsmith.model.torch_model import Classifier, write_model
from sightsmith.networks.network import Network
from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
from sightsmith.runs.tables import Table, write_tables
from sightsmith.support.files import write_json
from sightsmith.support.intervals import chosen_interval, crossed_interval
from sightsmith.tasks.task import Task
from sightsmith.training.config import TrainConfig
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.loop.state import Candidate, Validation
from sightsmith.training.plan import Plan, Tuning
from sightsmith.training.run_record import RunRecord


def calibrated(
    best: Candidate,
    plan: Plan,
    network: Network | None,
    data: TrainingData,
    reader: Reader,
    config: TrainConfig,
    device: torch.device,
) -> tuple[Classifier, Results]:
    """Without a `network`, one is built, since training may have wrapped or sharded its own."""
    network = network or plan.model.build()
    network.load_state_dict(best.weights)
    # Scores are taken as `evaluate` takes them, whatever the precision of training.
    precision = "fp32" if config.precision == "fp32" else "auto"
    compute = replace(plan.compute(config, device), precision=precision)
    held_out = best.held_out or predict_validation(
        Extractor(plan.model, network, compute, reader, False), data, plan.seed
    )
    model = Classifier(plan.model, network, replace(compute, engine=config.engine))
    pictures, balanced = (
        len(data.train) + len(data.val) * best.refitted,
        plan.recipe.balance if plan.recipe else config.balance,
    )
    results = fit_calibration(
        model, held_out, config.asked, learnt_shares(plan.model, _learnt(best, data), pictures, balanced)
    )
    return model, replace(results, target=set_targets(model, results.whole.answers, data.group_size))


def _learnt(best: Candidate, data: TrainingData) -> dict[str, int]:
    return dict(data.train.class_counts() + (data.val.class_counts() if best.refitted else Counter()))


def measured(
    model: Classifier,
    best: Candidate,
    results: Results,
    data: TrainingData,
    config: TrainConfig,
    lesson: DistillationTargets | None,
    tuning: Tuning,
    history: list[dict[str, Any]],
) -> tuple[dict[str, Any], Findings]:
    """The content of metrics.json, and the findings that the report shows."""
    leaks = data.leaks | ({"val": data.leaks.get("val", 0) + tuning.near_copies} if tuning.near_copies else {})
    score = partial(Score.of, task=model.task, table=HELD_OUT_FILE, leaked=leaks.get("val", 0), doubts=data.doubts)
    role = "held out" if best.validation.weights == "head" else "chose"
    rivals = [row[key] for row in history for key in ("val_top1", "averaged_top1") if row.get(key) and role == "chose"]
    validation = whole = score(
        results.validation.to_json(partial(chosen_interval, rivals=rivals), data.group_size), role=role
    )
    if results.whole is not results.validation:
        whole = score(results.whole.to_json(partial(crossed_interval, classes=len(data.classes))), role="crossed")
    metrics = best.validation.record(validation) | {
        **data.left_out,
        "leaks": leaks,
        "refitted": best.refitted,
        "training_counts": _learnt(best, data),
        "uncalibrated": results.uncalibrated,
        "held_out": whole.values
        | results.target
        | results.outliers_json
        | {"confusion": None, "group_size": data.group_size},
        "review": results.target["review"],
    }
    if lesson:
        student = lesson.summary["student"] | {"score": results.validation.metrics.score(False)}
        metrics["teacher"] = lesson.summary | {"student": student}
    if not data.test:
        return metrics, results.whole if data.own_split else results.validation
    tested, findings = _tested(model, data.test, config, leaks.get("test", 0))
    return metrics | {"test": tested.values}, findings


def _tested(model: Classifier, test: Pictures, config: TrainConfig, leaked: int) -> tuple[Score, Findings]:
    decoding = config.part(DecodeOptions)
    pictures = identified(test, decoding, config.find_groups)
    values, findings = score_pictures(model, pictures, decoding)
    examples = [example for example in pictures.in_order() if example.group_id] if pictures.random_access else []
    doubts = doubt_sizes(examples, decoding.max_pixels)
    return Score.of(values, model.task, "test", "test_predictions.csv", leaked, doubts), findings


def head_row(score: Validation, seconds: float) -> dict[str, Any]:
    """For the callbacks of a run without epochs, in the form of an epoch's row."""
    row = {"epoch": 0, "step": 0, "lr": 0.0, "train_loss": None, "skipped_steps": 0}
    return row | {
        "val_top1": score.top1,
        "val_loss": score.loss,
        "val_score": score.merit,
        "best": True,
        "seconds": seconds,
    }


def fold_scores(run: RunDir, options: SplitOptions, task: Task) -> dict[str, Any]:
    if not options.folds or options.fold is not None:
        return {}
    folds = [run.fold(number).read_metrics() for number in range(options.folds)]
    scores = {name: [fold[name] for fold in folds] for name in task.scored}
    summary = {name: {"each": each, "mean": mean(each), "deviation": stdev(each)} for name, each in scores.items()}
    return {"folds": {"counts": [fold["count"] for fold in folds], **summary}}


def save(
    run: RunDir,
    record: RunRecord,
    model: Classifier,
    metrics: dict[str, Any],
    results: Results,
    findings: Findings,
    data: TrainingData,
    history: list[dict[str, Any]],
) -> None:
    """The files take effect together."""
    subject = Subject(
        name=run.name,
        data=(data.test or data.val).title + " (held out)" * (data.own_split and not data.test and not data.leaks),
        history=history,
        delivered=metrics,
        answered_earlier=metrics["refitted"] and not data.test,
        folds=metrics.get("folds"),
        groups=data.found_groups,
        outliers=results.outliers,
        max_pixels=record.config.max_pixels,
    )
    shown = Score(metrics.get("test") or metrics | (metrics["held_out"] if data.own_split else {}))
    with run.changing() as staged:
        write_tables(run, staged, results.whole.answers.table, findings.answers.table if data.test else Table())
        write_json(staged.metrics, metrics)
        write_json(staged.history, history)
        if record.config.fold is None:
            write_report(staged.report, subject, model, shown, findings)
            write_model_card(run, staged, model.config, metrics)
        write_model(staged.folder, model.config, model.network.state_dict())
        replace(record, finished=True).write(staged)
    run.discard(run.seen_in_calibration.name)  # it is of a calibration that the run was given while it was stopped
    for name in (run.lesson.name, *migrations.LEFT_BY_STOPPED_RUNS):  # only a run in progress needs them
        run.discard(name)


def save_unscored(
    run: RunDir, record: RunRecord, network: Network, data: TrainingData, config: TrainConfig, device: torch.device
) -> None:
    """Where no picture could be held out, the model has no calibration, and only test pictures give it a score."""
    model = Classifier(record.plan.model, network, record.plan.compute(config, device))
    metrics: dict[str, Any] = {"split": "val", "epoch": 0, "weights": "head", "role": None, "count": 0, "per_class": {}}
    metrics |= data.left_out
    with run.changing() as staged:
        if data.test:
            score, findings = _tested(model, data.test, config, data.leaks.get("test", 0))
            subject = Subject(name=run.name, data=data.test.title, max_pixels=config.max_pixels)
            write_tables(run, staged, Table(), findings.answers.table)
            write_report(staged.report, subject, model, score, findings)
            metrics["test"] = score.values
        write_json(staged.metrics, metrics)
        write_model(staged.folder, model.config, network.state_dict())
        replace(record, finished=True).write(staged)
