"""Giving a finished or stopped run another calibration."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_cause
from sightsmith.datasets.sources.base import Pictures
from sightsmith.datasets.training_data import REFERENCE_PICTURES
from sightsmith.evaluation.answers import Answers
from sightsmith.evaluation.calibration import fit_calibration, learnt_shares
from sightsmith.evaluation.error_target import unknown_share
from sightsmith.evaluation.findings import Findings, identified
from sightsmith.evaluation.independence import Overlap, overlap_with
from sightsmith.evaluation.model_card import write_model_card
from sightsmith.evaluation.report import rewrite_target, target_section, write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.targets import set_targets, steered
from sightsmith.evaluation.verdict import Subject
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.held_out import HeldOut, held_out_rows, owners_of
from sightsmith.features.table import FeatureTable
from sightsmith.model.config import Calibration
from sightsmith.model.novelty import directions
from sightsmith.model.prediction import Answer
from sightsmith.model.torch_model import Classifier, write_model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import CHOSE, Seen
from sightsmith.runs.tables import Table, read_held_out, read_test, write_tables
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.files import write_json
from sightsmith.support.intervals import crossed_interval, wilson_interval
from sightsmith.support.ownership import check_none
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import ANOMALOUS

MOST_PICTURES = 20_000  # of --data; more would not move the calibration
_RECALIBRATED = (
    "The model has been calibrated anew since, so its confidence on these pictures, and whatever depends on its "
    "limits, is no longer as shown."
)
_NO_RECORD = "There is no record of which pictures made this model. If these did, the calibration is too bold."


def recalibrate(
    run: RunDir,
    model: Classifier,
    splits: dict[str, Pictures] | None,
    decoding: DecodeOptions,
    search: bool,
    asked: Calibration,
) -> dict[str, Any]:
    """On those pictures, or else on its held-out predictions. Returns their figures. The caller has claimed the run."""
    metrics = run.read_metrics()
    if splits is not None:  # before the work, and not after it
        check_none({run.held_out, run.report} & set(run.in_the_way()), "give it another name")
    test = read_test(run, model)
    tested = Answers(model, *test)
    with run.changing() as staged:
        if splits is None:
            figures = _from_table(model, run, staged, metrics, asked, tested, decoding.max_pixels)
        else:
            figures = _from_pictures(model, run, staged, metrics, splits, decoding, search, asked, test)
            _outdate(metrics, tested)
        write_model(staged.folder, model.config, model.network.state_dict())
        if metrics:
            metrics |= {"held_out": figures, "review": figures["review"]}
            write_json(staged.metrics, metrics)
            write_model_card(run, staged, model.config, metrics)
    return figures


def _learnt(model: Classifier, run: RunDir, metrics: dict[str, Any]) -> np.ndarray:
    split, plan = run.read_split(), run.read_plan()
    pictures = len(split.get("train", ())) + len(split.get("val", ())) * bool(metrics.get("refitted"))
    supports = {name: row["support"] for name, row in metrics.get("per_class", {}).items()}
    counts, pictures = (
        (own, pictures) if (own := metrics.get("training_counts")) else (supports, metrics.get("count", 0))
    )
    balanced = (plan.get("recipe") or plan.get("options", {})).get("balance", False)
    return learnt_shares(model.config, counts, pictures, balanced)


def _outdate(metrics: dict[str, Any], tested: Answers) -> None:
    """The validation and test scores are of another temperature, so what depends on that is left out."""
    for score, rows in ((metrics, []), (metrics.get("test", {}), tested.rows)):
        if "held_out" in metrics and score:
            score["refused"], score["review"] = unknown_share(rows, tested.model.novelty_limit) if rows else None, None
            score["doubts"] = list(dict.fromkeys([*score.get("doubts", ()), _RECALIBRATED]))
    if metrics:
        metrics["table"] = None


def _from_table(
    model: Classifier,
    run: RunDir,
    staged: RunDir,
    metrics: dict[str, Any],
    asked: Calibration,
    tested: Answers,
    max_pixels: int,
) -> dict[str, Any]:
    held = Answers(model, *read_held_out(run, model))
    rows, before, figures = held.rows, model.config.offsets, metrics.get("held_out", {})
    require(
        rows and model.calibration.novelty_percentiles,
        f"{run.folder} was stopped, or made by release 0.1, so it has no held-out predictions; give --data.",
    )
    odd = [(row["novelty"] or 0, row["group"]) for row in rows if row["label"] == ANOMALOUS]
    model.adopt(steered(model.config, asked, _learnt(model, run, metrics), odd))
    own = "data" not in figures  # whether the validation and test tables are of this temperature
    scores: dict[str, Any] = (
        {"": (metrics, held[: metrics.get("count", 0)]), "test": (metrics.get("test"), tested)} if own else {}
    )
    scores = {name: pair for name, pair in ({"held_out": (figures, held)} | scores).items() if pair[1].rows}
    findings: dict[str, Findings] = {}
    if (moved := model.config.offsets - before).any():
        require(held.chances is not None, f"{run.folder} has not kept each class's probability; give --data too.")
        for name, (score, answers) in scores.items():
            findings[name] = _answered_anew(model, answers, moved)
            crossed = partial(crossed_interval, classes=len(model.classes))
            score |= findings[name].to_json(crossed if score.get("role") == "crossed" else wilson_interval)
            scores[name] = score, findings[name].answers
        held, tested = scores["held_out"][1], scores["test"][1] if "test" in scores else tested
        write_tables(run, staged, held.table, tested.table)
    figures = figures | {"count": len(rows)} | set_targets(model, held, figures.get("group_size", 1))
    for score, answers in (pair for name, pair in scores.items() if name != "held_out"):
        score |= {"refused": unknown_share(answers.rows, model.novelty_limit), "review": answers.figures()}
    if not own:
        _outdate(metrics, tested)
    elif model.review_limit is not None:
        _warn_of_leaks(metrics)
    name = "test" if "test" in scores else "held_out"
    score, answers = scores["test"] if "test" in scores else (metrics | figures, held)
    section = target_section(score, figures["review"] if name == "test" else None, answers)
    if findings:
        delivered, earlier = metrics | {"review": figures["review"]}, bool(metrics.get("refitted")) and name != "test"
        subject = Subject(name=run.name, data=f"the {name.replace('_', '-')} pictures", history=run.read_history())
        subject = replace(subject, delivered=delivered, answered_earlier=earlier and own, max_pixels=max_pixels)
        subject = replace(subject, outliers=[Example(Path(p).name, "", p) for p in figures.get("outliers", ())])
        with suppress(UnreadablePicture):
            write_report(staged.report, subject, model, Score(score), findings[name])
            return figures
        section["sentences"].append("The pictures are no longer at hand, so the rest of this page is from before.")
    rewrite_target(run.report, staged.report, section)
    return figures


def _answered_anew(model: Classifier, answers: Answers, moved: np.ndarray) -> Findings:
    """As the model answers those pictures now that its offsets have moved."""
    task, findings, novelties = model.task, Findings(model), answers.column("novelty")
    assert answers.chances is not None
    if task.normal:
        chances = model.config.calibrated(in_numpy, model.logits(novelties.astype(np.float32)[:, None]))
    else:
        chances = task.probabilities(task.logits_of(answers.chances) + moved)
    paths = [row["path"] for row in answers.rows]
    shared = next((f"{f}{os.sep}" for f in Path(min(paths)).parents if max(paths).startswith(f"{f}{os.sep}")), "")
    for row, own in zip(answers.rows, chances, strict=True):
        labels = tuple(model.classes[number] for number in answers.numbers(row["label"]))
        name = row["path"].removeprefix(shared)
        example = Example(name, "".join(labels[:1]), row["path"], labels, group_id=row["group"])
        findings.add(example, Answer(own, np.empty(0), row["novelty"]))
        findings.rows[-1]["path"] = row["path"]
    return findings


def _warn_of_leaks(metrics: dict[str, Any]) -> None:
    if metrics.get("leaks", {}).get("val"):
        warn("Some of these pictures, or copies, have trained the model; to be sure of the target, give new --data.")
    elif metrics.get("refitted") and metrics["weights"] != "head":
        warn("The network was trained further after these predictions; to be sure of the target, give new --data.")


def _from_pictures(
    model: Classifier,
    run: RunDir,
    staged: RunDir,
    metrics: dict[str, Any],
    splits: dict[str, Pictures],
    decoding: DecodeOptions,
    search: bool,
    asked: Calibration,
    test: Table,
) -> dict[str, Any]:
    reader = Reader(model.config.preprocessing, decoding)
    pictures, new, learnt, overlap = _unlearnt(model, splits, reader, search)
    _check_variety(model, new, pictures)
    extractor, linear = (
        Extractor(model.config, model.network, model.runner.compute, reader, True),
        model.network.head.linear,
    )

    def features(examples: list[Example], most: int) -> FeatureTable:
        sample = Random(0).sample(examples, min(len(examples), most))
        extractor.expect(len(sample))
        rows = track(extractor.rows(sample), "Features", len(sample))
        return FeatureTable.collect(rows, len(sample), linear.in_features, model.labels)

    table, references = features(new, MOST_PICTURES), model.config.references
    if references is None and not model.task.normal:  # a stopped run has none
        familiar = (
            features(learnt, REFERENCE_PICTURES) if len(learnt) >= min(len(new), 100) else table[:REFERENCE_PICTURES]
        )
        references, owners = (
            directions(familiar.rows, model.network.trunk.widths[model.network.head.taps[-1]]),
            owners_of(familiar),
        )
    else:
        owners = None
    held_out = HeldOut(references, held_out_rows(table, LinearHead.of(linear), references, owners))
    results = fit_calibration(model, held_out, asked, _learnt(model, run, metrics))
    target = set_targets(model, results.whole.answers)
    # The test pictures' probabilities are of the earlier temperature.
    write_tables(run, staged, results.whole.answers.table, Table(test.rows))
    Seen.of([], list(table.examples), reader, CHOSE).write(staged.seen_in_calibration)
    figures = results.whole.to_json() | target | results.outliers_json | {"data": pictures.title}
    role, doubts = ("calibrated", overlap.doubts) if overlap else ("unknown", ())
    score = Score.of(figures, model.task, role, run.held_out.name, doubts=doubts)
    subject = Subject(
        name=run.name,
        data=pictures.title,
        history=run.read_history(),
        delivered=metrics,
        outliers=results.outliers,
        max_pixels=decoding.max_pixels,
    )
    left_out = {"skipped": reader.skipped, "unknown_classes": {}}
    write_report(staged.report, subject, model, Score(score.values | left_out), results.whole)
    return score.values


def _check_variety(model: Classifier, examples: list[Example], pictures: Pictures) -> None:
    """Refuse pictures that cannot stand for those that the model will meet."""
    answers, normal = {example.answer for example in examples}, model.task.normal
    if normal:
        require(
            (normal,) in answers,
            f"No new picture in {pictures.root} is of the class '{normal}', and the limit is set by pictures of "
            f"'{normal}'; give some.",
        )
    else:
        require(
            len(answers) > 1,
            f"Every new picture in {pictures.root} has the label '{';'.join(min(answers))}', and limits set by those "
            "alone would not hold for others; give pictures in the mix that the model will meet.",
        )


def _unlearnt(
    model: Classifier, splits: dict[str, Pictures], reader: Reader, search: bool
) -> tuple[Pictures, list[Example], list[Example], Overlap | None]:
    """Return the first split with pictures that have not trained the model, those, some that have, and its overlap."""
    learnt: list[Example] = []
    for name in (name for name in ("val", "train", "test") if name in splits):
        pictures = splits[name]
        require(
            model.task.several or not pictures.several, f"{pictures.root} has several labels to a picture; give one."
        )
        unknown_classes(pictures, model.labels.numbers, strict=False)
        examples = list(
            filter(
                model.labels.can_score,
                identified(pictures.listed().checked(reader), reader.decoding, search).in_order(),
            )
        )
        overlap = overlap_with(model, examples, reader.decoding)
        trained = overlap.learnt if overlap else np.zeros(len(examples), bool)
        learnt += compress(examples, trained)
        if new := list(compress(examples, ~trained)):
            for doubt in overlap.doubts if overlap else [_NO_RECORD]:
                warn(doubt)
            left_out = f"; {trained.sum():,} that trained the model, or show the same, are left out"
            say(f"Calibrating on {len(new):,} pictures of {pictures.root}{left_out if trained.any() else ''}.")
            return pictures, new, learnt, overlap
    raise SightsmithError(
        "Each of these pictures, or a copy or another shot of it, has trained the model, so none can calibrate it; "
        "give new ones."
        if learnt
        else f"None of these pictures can be read{commonest_cause(reader.skipped)}; give others."
    )
