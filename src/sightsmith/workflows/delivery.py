"""The end of a run: calibrating the best candidate, scoring it, and writing the model and its report."""

from collections import Counter
from dataclasses import replace
from statistics import mean, stdev
from typing import Any

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.prediction_table import write_rows
from sightsmith.classifier.storage import write_model
from sightsmith.deploy.model_card import write_model_card
from sightsmith.evaluation.findings import Findings
from sightsmith.evaluation.results import fit_calibration, set_error_target
from sightsmith.evaluation.scoring import identified, score
from sightsmith.features.extractor import Extractor
from sightsmith.files import read_json, write_json
from sightsmith.report.model_page import write_report
from sightsmith.report.verdict import Subject
from sightsmith.training.context import Context
from sightsmith.training.formats import write_plan
from sightsmith.training.predictions import predict_validation
from sightsmith.training.run_dir import RunDir
from sightsmith.training.state import Candidate, State
from sightsmith.training.trainer import validation_record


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
    results = fit_calibration(model, held_out, job.config.refuse)
    target = set_error_target(model, results.whole.rows, job.config.max_error)

    metrics = validation_record(best.score, results.validation.to_json())
    metrics |= {
        **data.left_out,
        "refitted": best.refitted,
        "training_counts": dict(data.train.class_counts() + (data.val.class_counts() if best.refitted else Counter())),
        "uncalibrated": results.uncalibrated,
        **_fold_scores(context),
    }
    metrics |= {"held_out": results.whole.to_json() | target | {"confusion": None}, "review": target["review"]}
    if context.lesson:
        taught = context.lesson.summary
        student = taught["student"] | {"score": results.validation.metrics.score(False)}
        metrics["teacher"] = taught | {"student": student}
    findings = results.whole if data.own_split else results.validation
    if data.test:
        metrics["test"], findings = score(model, identified(data.test, job.config.decoding), job.config.decoding)
    with job.run.changing() as staged:
        write_rows(staged.held_out, results.whole.rows)
        write_json(staged.metrics, metrics)
        write_json(staged.history, state.history)
        if job.config.fold is None:
            _report(staged, context, state, best, model, metrics, findings)
            write_model_card(job.run, staged, model.card, metrics)
        write_model(staged.folder, model.card, best.weights)
        write_plan(staged.plan, replace(plan, finished=True))
    for name in ("lesson.pt", "held-out.safetensors"):  # only a run in progress needs them
        job.run.discard(name)


def _report(
    staged: RunDir,
    context: Context,
    state: State,
    best: Candidate,
    model: Classifier,
    metrics: dict[str, Any],
    findings: Findings,
) -> None:
    job, data = context.job, context.data
    crossed = findings.metrics.count > metrics["count"]
    role = "test" if data.test else "chose" if context.plan.recipe else "held out"
    subject = Subject(
        name=job.run.name,
        data=(data.test or data.val).title + " (held out)" * (data.own_split and not data.test and not data.leaks),
        role="crossed" if crossed and role == "held out" else role,
        history=state.history,
        delivered=metrics,
        answered_earlier=best.refitted and not data.test,
        table=None if data.test else job.run.held_out.name,
        folds=metrics.get("folds"),
        leaks=data.leaks,
        max_pixels=job.config.max_pixels,
    )
    if best.scored_weights and not data.test:  # the mistakes are explained by the weights that made them
        network = context.plan.model.build()
        network.load_state_dict(best.scored_weights)
        model = Classifier(model.card, network, model.runner.compute)
    scored = metrics.get("test") or metrics | (metrics["held_out"] if data.own_split else {})
    write_report(staged.report, subject, model, scored, findings)


def _fold_scores(context: Context) -> dict[str, Any]:
    config, run = context.job.config, context.job.run
    if not config.folds or config.fold is not None:
        return {}
    folds = [read_json(run.fold(number).metrics) for number in range(config.folds)]
    names = [name for name in ("top1", "balanced_accuracy", "map", "f1") if name in folds[0]]
    scores = {name: [fold[name] for fold in folds] for name in names}
    summary = {name: {"each": each, "mean": mean(each), "deviation": stdev(each)} for name, each in scores.items()}
    return {"folds": {"counts": [fold["count"] for fold in folds], **summary}}
