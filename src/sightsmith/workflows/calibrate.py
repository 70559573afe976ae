"""`sightsmith calibrate`: set a run's error target, or calibrate it on other pictures. Its weights stay as they are."""

from dataclasses import replace
from random import Random
from typing import Any, Unpack

import torch

from sightsmith.arguments import public
from sightsmith.classifier.card import check_max_error, check_refuse
from sightsmith.classifier.card_format import run_folder
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.novelty import directions
from sightsmith.classifier.prediction_table import write_rows
from sightsmith.classifier.storage import write_model
from sightsmith.console import say, track, warn
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Data, find_splits, open_data
from sightsmith.data.labels import unknown_classes
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions, Example, Reader, commonest_cause
from sightsmith.data.sources.base import Pictures
from sightsmith.data.tasks import SINGLE_LABEL
from sightsmith.data.training_data import REFERENCE_PICTURES
from sightsmith.deploy.model_card import write_model_card
from sightsmith.engines.hardware import choose_device
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, require
from sightsmith.evaluation.held_out import HeldOut
from sightsmith.evaluation.results import fit_calibration, set_error_target
from sightsmith.evaluation.scoring import identified
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.files import PathLike, read_json, write_json
from sightsmith.report.model_page import rewrite_target, write_report
from sightsmith.report.verdict import Subject
from sightsmith.schema import parse_share
from sightsmith.training.predictions import held_out_rows, owners_of
from sightsmith.training.run_dir import RunDir
from sightsmith.training.seen import CHOSE, Seen

MOST_PICTURES = 20_000  # of --data; more would not move the calibration


@public
def calibrate(
    run: Classifier | PathLike,
    *,
    max_error: float | str | None = None,
    refuse: float | str | None = None,
    data: Data | None = None,
    device: str | torch.device | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Store a new calibration in a run, and return what `sightsmith calibrate --json` prints.

    Args:
        run: The run's folder, or the classifier that was loaded from it.
        max_error: A share such as 0.05 or "5%". Answers are marked `needs_review` so that the errors among the
            others stay under it, with 95% confidence. "none" removes the target. Default: the run's own.
        refuse: The share of ordinary pictures to call unknown. Default: the run's own.
        data: Labelled pictures to calibrate on, of which any that trained the model are left out. Default: the
            run's held-out predictions.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    folder = run.folder if isinstance(run, Classifier) else run_folder(run)
    if folder is None:
        raise SightsmithError("Only a run can be calibrated; give a folder made by `sightsmith train`, then export it.")
    target = None if max_error in (None, "none") else parse_share(max_error, "--max-error")
    share = None if refuse is None else parse_share(refuse, "--refuse")
    check_max_error(target)
    check_refuse(share or 0)
    opened, files = None if data is None else open_data(data), RunDir(folder)
    with files.claimed(), files.changing() as staged:
        model = Classifier.read(folder, Compute(choose_device(device, engine), engine))
        own, metrics = model.card.calibration, read_json(files.metrics) if files.metrics.exists() else {}
        target, share = own.max_error if max_error is None else target, own.refuse if share is None else share
        metrics.get("test", {}).update(review=None)  # it was scored under another threshold
        if opened is None:
            figures = _from_table(model, files, metrics, target, share)
            rewrite_target(files.report, staged.report, figures)
        else:
            splits = find_splits(opened, DataOptions.from_keywords(reading), model.labels)
            decoding = DecodeOptions(max_pixels=max_pixels, workers=workers)
            figures = _from_pictures(model, files, staged, metrics, splits, decoding, target, share)
        write_model(staged.folder, model.card, model.network.state_dict())
        if metrics:
            metrics |= {"held_out": figures, "review": figures["review"]}
            write_json(staged.metrics, metrics)
            write_model_card(files, staged, model.card, metrics)
    if isinstance(run, Classifier):
        run.adopt(model.card)
    unset = {"threshold": None, "coverage": 1 - (figures["refused"] or 0), "max_error": None}
    temperature = model.card.calibration.temperature
    return {
        **unset,
        **(figures["review"] or {}),
        "count": figures["count"],
        "refuse": share,
        "temperature": temperature,
    }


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
    figures = metrics.get("held_out", {}) | {"count": len(rows)} | set_error_target(model, rows, max_error)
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
    max_error: float | None,
    refuse: float,
) -> dict[str, Any]:
    seen, reader = Seen.read(run.folder), Reader(model.card.preprocessing, decoding)
    pictures, new, learnt = _unlearnt(model, splits, seen, reader)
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
    subject = Subject(
        name=run.name,
        data=pictures.title,
        role="calibrated" if seen else "unknown",
        history=read_json(run.history) if run.history.exists() else [],
        delivered=metrics,
        table=run.held_out.name,
        max_pixels=decoding.max_pixels,
    )
    write_rows(staged.held_out, results.whole.rows)
    write_report(
        staged.report, subject, model, figures | {"skipped": reader.skipped, "unknown_classes": {}}, results.whole
    )
    return figures


def _unlearnt(
    model: Classifier, splits: dict[str, Pictures], seen: Seen | None, reader: Reader
) -> tuple[Pictures, list[Example], list[Example]]:
    """The first split with pictures that have not trained the model, those pictures, and some that have."""
    if seen is None:
        warn("There is no record of which pictures made this model. If these did, the calibration is too bold.")
    learnt: list[Example] = []
    for name in (name for name in ("val", "train", "test") if name in splits):
        pictures = splits[name]
        require(
            pictures.task in (model.task, SINGLE_LABEL), f"{pictures.root} has several labels to a picture; give one."
        )
        unknown_classes(pictures, model.labels.numbers, strict=False)
        examples = list(
            filter(model.labels.can_score, identified(pictures.listed().checked(reader), reader.decoding).in_order())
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
