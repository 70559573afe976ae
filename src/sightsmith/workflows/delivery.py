"""The end of a run: calibrating the best candidate, scoring it, and writing the model and its report."""

from dataclasses import replace
from itertools import chain, islice
from statistics import mean, stdev
from typing import Any

import numpy as np

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.predictor import Answer
from sightsmith.classifier.storage import write_model
from sightsmith.evaluation.calibration import calibrate
from sightsmith.evaluation.findings import Findings
from sightsmith.evaluation.held_out import HeldOut
from sightsmith.evaluation.metrics import new_metrics
from sightsmith.evaluation.scoring import score
from sightsmith.features.extractor import Extractor
from sightsmith.files import read_json, write_json
from sightsmith.report.model_page import Subject, write_report
from sightsmith.training.context import Context
from sightsmith.training.predictions import predict_validation
from sightsmith.training.state import Candidate, State
from sightsmith.training.trainer import validation_record

CALIBRATION_PICTURES = 5000


def deliver(context: Context, state: State, best: Candidate) -> None:
    job, plan, data = context.job, context.plan, context.data
    network = plan.model.build() if plan.recipe else context.network  # training may have wrapped or sharded its own
    network.load_state_dict(best.weights)
    # Scores are taken as `evaluate` takes them, whatever the precision of training.
    precision = "fp32" if job.config.precision == "fp32" else "auto"
    extractor = Extractor(plan.model, network, replace(context.compute, precision=precision), context.reader, False)
    extractor.expect(data.reference_pictures + len(data.val))
    held_out = best.held_out or predict_validation(replace(context, network=network), extractor.rows)
    model = Classifier(plan.model, network, replace(job.config.compute(job.group.device), precision=precision))
    findings, uncalibrated = _calibrate(model, held_out, job.config.refuse, plan.from_run)

    metrics = validation_record(best.score, findings.to_json())
    metrics |= {**data.left_out, "refitted": best.refitted, "uncalibrated": uncalibrated, **_fold_scores(context)}
    scored, role = metrics, "held out" if plan.recipe is None else "chose"
    if data.test:
        metrics["test"], findings = score(model, data.test, job.config.decoding)
        scored, role = metrics["test"], "test"
    write_json(job.run.metrics, metrics)
    write_json(job.run.history, state.history)
    if job.config.fold is None:
        source = (data.test or data.val).title + " (held out)" * (data.own_split and not data.test)
        subject = Subject(job.run.name, source, role, state.history, metrics.get("folds"))
        subject = replace(subject, leaks=data.leaks, max_pixels=job.config.max_pixels)
        write_report(job.run.report, subject, model, scored, findings)
    # Last, because a resumed run scores the saved weights, which must not have learnt the validation pictures.
    write_model(job.run.folder, model.card, best.weights)
    job.run.old_head.unlink(missing_ok=True)
    context.amend_plan(finished=True)


def _calibrate(
    model: Classifier, held_out: HeldOut, refuse: float, from_run: bool
) -> tuple[Findings, dict[str, float]]:
    """Give the model its calibration. Returns the validation results with it, and the loss and ECE without."""
    stream, task, encode = iter(held_out.validation), model.task, model.labels.encode
    first = list(islice(stream, CALIBRATION_PICTURES))
    rows = [*first, *held_out.crossed]
    logits, labels = np.stack([row.logits for row in rows]), encode([row.example for row in rows])
    # A run's network may have learnt the training pictures, which would make them look too familiar.
    novelties = np.array([row.novelty for row in (first if from_run else rows)])
    calibration = calibrate(task, logits, labels, novelties, refuse)
    model.adopt(replace(model.card, calibration=calibration, references=held_out.references))

    findings, raw = Findings(model), new_metrics(model.labels)
    for row in chain(first, stream):
        raw.add(task.probabilities(row.logits[None]), encode([row.example]))
        [probabilities] = task.probabilities(row.logits[None] / calibration.temperature)
        findings.add(row.example, Answer(probabilities, np.empty(0), row.novelty))
    return findings, {"loss": raw.loss, "ece": raw.confidences.ece}


def _fold_scores(context: Context) -> dict[str, Any]:
    config, run = context.job.config, context.job.run
    if not config.folds or config.fold is not None:
        return {}
    folds = [read_json(run.fold(number).metrics) for number in range(config.folds)]
    names = [name for name in ("top1", "balanced_accuracy", "map", "f1") if name in folds[0]]
    scores = {name: [fold[name] for fold in folds] for name in names}
    summary = {name: {"each": each, "mean": mean(each), "deviation": stdev(each)} for name, each in scores.items()}
    return {"folds": {"counts": [fold["count"] for fold in folds], **summary}}
