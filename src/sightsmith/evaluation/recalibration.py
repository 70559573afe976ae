"""Giving a finished or stopped run another calibration."""

from dataclasses import replace
from random import Random
from typing import Any

from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.reader import DecodeOptions, Example, Reader, commonest_cause
from sightsmith.datasets.sources.base import Pictures
from sightsmith.datasets.training_data import REFERENCE_PICTURES
from sightsmith.evaluation.calibration import fit_calibration, set_error_target
from sightsmith.evaluation.error_target import review_figures, unknown_share
from sightsmith.evaluation.findings import identified
from sightsmith.evaluation.model_card import write_model_card
from sightsmith.evaluation.report import rewrite_target, write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.verdict import Subject
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.held_out import HeldOut, held_out_rows, owners_of
from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import directions
from sightsmith.model.prediction import parse_rows, write_rows
from sightsmith.model.torch_model import Classifier, write_model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import CHOSE, Seen
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import write_json

MOST_PICTURES = 20_000  # of --data; more would not move the calibration
_RECALIBRATED = "The model has been calibrated anew since, so its confidence on these pictures is no longer as shown."


def recalibrate(
    run: RunDir,
    model: Classifier,
    splits: dict[str, Pictures] | None,
    decoding: DecodeOptions,
    search: bool,
    max_error: float | None,
    refuse: float,
) -> dict[str, Any]:
    """On those pictures, or else on its held-out predictions. Returns their figures. The caller has claimed the run."""
    metrics = run.read_metrics()
    with run.changing() as staged:
        if splits is None:
            figures = _from_table(model, run, metrics, max_error, refuse)
            _follow_limits(model, run, metrics, same_temperature="data" not in figures)
            shown = (
                metrics["test"]
                if "data" not in figures and metrics.get("test", {}).get("refused") is not None
                else None
            )
            rewrite_target(run.report, staged.report, figures, shown)
        else:
            figures = _from_pictures(model, run, staged, metrics, splits, decoding, search, max_error, refuse)
            _follow_limits(model, run, metrics, same_temperature=False)
        write_model(staged.folder, model.card, model.network.state_dict())
        if metrics:
            metrics |= {"held_out": figures, "review": figures["review"]}
            write_json(staged.metrics, metrics)
            write_model_card(run, staged, model.card, metrics)
    return figures


def _follow_limits(model: Classifier, run: RunDir, metrics: dict[str, Any], same_temperature: bool) -> None:
    """Bring the validation and test scores up to date from their tables. What those cannot show is left out."""
    tested = parse_rows(run.test_table.read_bytes(), run.test_table) if run.test_table in run.contents() else []
    own = model.held_out[: metrics.get("count", 0)] if same_temperature else []
    for score, rows in ((metrics, own), (metrics.get("test", {}), tested)):
        if "held_out" in metrics and score:
            limit = model.review_limit if rows and same_temperature else None
            score["refused"] = unknown_share(rows, model.novelty_limit) if rows else None
            score["review"] = review_figures(rows, model.max_error or 0, limit, model.novelty_limit) if limit else None
            if not same_temperature:
                score["doubts"] = list(dict.fromkeys([*score.get("doubts", ()), _RECALIBRATED]))
    if metrics and not same_temperature:
        metrics["table"] = None


def _from_table(
    model: Classifier, run: RunDir, metrics: dict[str, Any], max_error: float | None, refuse: float
) -> dict[str, Any]:
    rows = model.held_out
    require(
        rows and model.card.references is not None,
        f"{run.folder} was stopped, or made by release 0.1, so it has no held-out predictions; give --data.",
    )
    calibration = replace(model.card.calibration, refuse=refuse, max_error=None, review_threshold=None)
    model.adopt(replace(model.card, calibration=calibration))
    figures = (
        metrics.get("held_out", {})
        | {"count": len(rows)}
        | set_error_target(model, rows, max_error, metrics.get("held_out", {}).get("group_size", 1))
    )
    if max_error and "data" not in figures:
        if metrics.get("leaks", {}).get("val"):
            warn(
                "Some of these pictures, or copies, have trained the model; to be sure of the target, give new --data."
            )
        elif metrics.get("refitted") and metrics["weights"] != "head":
            warn("The network was trained further after these predictions; to be sure of the target, give new --data.")
    return figures


def _from_pictures(
    model: Classifier,
    run: RunDir,
    staged: RunDir,
    metrics: dict[str, Any],
    splits: dict[str, Pictures],
    decoding: DecodeOptions,
    search: bool,
    max_error: float | None,
    refuse: float,
) -> dict[str, Any]:
    seen, reader = Seen.read(run.folder), Reader(model.card.preprocessing, decoding)
    pictures, new, learnt = _unlearnt(model, splits, seen, reader, search)
    extractor, linear = (
        Extractor(model.card, model.network, model.runner.compute, reader, True),
        model.network.head.linear,
    )

    def features(examples: list[Example], most: int) -> FeatureTable:
        sample = Random(0).sample(examples, min(len(examples), most))
        extractor.expect(len(sample))
        rows = track(extractor.rows(sample), "Features", len(sample))
        return FeatureTable.collect(rows, len(sample), linear.in_features, model.labels)

    table, references = features(new, MOST_PICTURES), model.card.references
    if references is None:  # a stopped run has none
        familiar = (
            features(learnt, REFERENCE_PICTURES) if len(learnt) >= min(len(new), 100) else table[:REFERENCE_PICTURES]
        )
        references, owners = (
            directions(familiar.rows, model.network.trunk.widths[model.network.head.taps[-1]]),
            owners_of(familiar),
        )
    else:
        owners = None
    results = fit_calibration(
        model, HeldOut(references, held_out_rows(table, LinearHead.of(linear), references, owners)), refuse
    )
    target = set_error_target(model, results.whole.rows, max_error)
    figures = results.whole.to_json() | target | {"data": pictures.title}
    score = Score.of(figures, model.task, "calibrated" if seen else "unknown", run.held_out.name)
    subject = Subject(
        name=run.name,
        data=pictures.title,
        history=run.read_history(),
        delivered=metrics,
        max_pixels=decoding.max_pixels,
    )
    write_rows(staged.held_out, results.whole.rows)
    left_out = {"skipped": reader.skipped, "unknown_classes": {}}
    write_report(staged.report, subject, model, Score(score.values | left_out), results.whole)
    return score.values


def _unlearnt(
    model: Classifier, splits: dict[str, Pictures], seen: Seen | None, reader: Reader, search: bool
) -> tuple[Pictures, list[Example], list[Example]]:
    """The first split with pictures that have not trained the model, those pictures, and some that have."""
    if seen is None:
        warn("There is no record of which pictures made this model. If these did, the calibration is too bold.")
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
        roles = seen.meetings(examples).roles.tolist() if seen else [0] * len(examples)
        learnt += [example for example, role in zip(examples, roles, strict=True) if role > CHOSE]
        if new := [example for example, role in zip(examples, roles, strict=True) if role <= CHOSE]:
            left_out = f"; {len(examples) - len(new):,} that trained the model are left out" * (
                len(new) < len(examples)
            )
            say(f"Calibrating on {len(new):,} pictures of {pictures.root}{left_out}.")
            return pictures, new, learnt
    raise SightsmithError(
        "Every one of these pictures has trained the model, so none can calibrate it; give new ones."
        if learnt
        else f"None of these pictures can be read{commonest_cause(reader.skipped)}; give others."
    )
