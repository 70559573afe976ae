"""Measuring each row of a study under each seed, and summarising that as the rows and claims of results.json."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from statistics import mean, median
from typing import Any

from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.evaluation.scorer import score_pictures
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.runner import Compute
from sightsmith.model.ensemble import Ensemble
from sightsmith.model.predictor import Predictor
from sightsmith.model.torch_model import Classifier
from sightsmith.networks.catalogue import spec_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.runs.stored_model import read_classifier
from sightsmith.studies.arms import Arm
from sightsmith.studies.definition import Claim
from sightsmith.studies.jobs import Job
from sightsmith.studies.options import SPLIT_SEED
from sightsmith.studies.verdicts import MEMORISED_ACCURACY, interval_half_width, is_loss_still_falling, judge_claim
from sightsmith.support import schema
from sightsmith.support.files import read_json
from sightsmith.training.loop.checkpoint import read_checkpoint

TRAINING_SAMPLE_SIZE = 2000  # The training accuracy is measured on at most this many pictures.
_SHOWN_PRECISION = 0.001  # The tables show accuracies to a tenth of a point.
# For these measures, a row of results.json lists the value of every seed.
_PER_SEED_MEASURES = ("top1", "last_top1", "train_top1", "gap", "train_loss", "early_top1")


def is_measured(score_file: Path) -> bool:
    """Return whether a measurement is stored already. An old one that lacks "last_top1" must be made again."""
    return score_file.exists() and "last_top1" in read_json(score_file)


def scored_pictures(data: TrainingData) -> Pictures:
    """Return the pictures that the rows are scored on. The data has test pictures only if --test asks for them."""
    return data.test or data.val


def count_scored_views(arm: Arm, data: TrainingData) -> int:
    """Return how many views of pictures `measure` passes through a network for an arm."""
    view_count = min(TRAINING_SAMPLE_SIZE, len(data.train))
    if _needs_rescoring(arm, data):
        view_count += arm.settings.ensemble * arm.settings.crops * len(scored_pictures(data))
    if data.test:  # The last epoch's weights are scored too.
        view_count += len(data.test)
    return view_count


def measure(
    arm: Arm, jobs: Sequence[Job], data: TrainingData, compute: Compute, reader_for: Callable[[Preprocessing], Reader]
) -> dict[str, Any]:
    """Return the numbers of one arm under one seed. `jobs` are its finished runs, one for each member of its ensemble.

    "top1" and "latency" are those of the whole ensemble with all its crops. The others are of the first member alone.
    `reader_for` returns the reader for a preprocessing, which may hold pictures that an earlier call has decoded.
    """
    members = [read_classifier(job.run.folder, compute) for job in jobs]
    run = jobs[0].run
    history = run.read_history()
    metrics = run.read_metrics()
    reader = reader_for(members[0].config.preprocessing)

    def accuracy(model: Predictor, pictures: Pictures, crops: int = 1) -> float:
        if crops > 1:  # Further crops need the whole picture, and not the reader's.
            return score_pictures(model, pictures, reader.decoding, crops)[0]["top1"]
        _fill_cache(reader, pictures)
        return score_pictures(model, pictures, reader.decoding, reader=reader)[0]["top1"]

    if _needs_rescoring(arm, data):
        whole_model: Predictor = members[0] if len(members) == 1 else Ensemble(members)
        top1 = accuracy(whole_model, scored_pictures(data), arm.settings.crops)
    else:
        top1 = metrics["top1"]

    # The gap between the training pictures and the scored ones is taken at the last epoch, because the best epoch is
    # often an early one, whose gap is still small. Without a checkpoint, only the best epoch's weights are left.
    if run.checkpoint.exists():
        network = members[0].config.build()
        network.load_state_dict(read_checkpoint(run).saved["network"])
        last_model = Classifier(members[0].config, network, compute)
        last_validation_top1 = history[-1]["val_top1"]
    else:
        last_model = members[0]
        last_validation_top1 = metrics["top1"]
    is_last_epoch_the_model = metrics["weights"] == "live" and metrics["epoch"] == len(history)
    if not data.test:
        last_top1 = last_validation_top1
    elif is_last_epoch_the_model and len(members) == 1 and arm.settings.crops == 1:
        last_top1 = top1
    else:
        last_top1 = accuracy(last_model, data.test)
    train_top1 = accuracy(last_model, _training_sample(arm, data))

    pretraining_job = jobs[0].starts_from
    early_epoch = history[(len(history) - 1) // 3]  # a third of the way through the run
    return {
        "top1": top1,
        "last_top1": last_top1,
        "train_top1": train_top1,
        "gap": train_top1 - last_top1,
        "train_loss": history[-1]["train_loss"],
        "early_top1": early_epoch["val_top1"],
        "latency": members[0].seconds() * arm.settings.crops * len(members),
        "curve": _curve(history),
        "pretraining": _pretraining_progress(pretraining_job.run) if pretraining_job else None,
    }


def summarise_row(arm: Arm, measurements: Sequence[dict[str, Any]], data: TrainingData) -> dict[str, Any]:
    """Return an arm's row of results.json, from its measurement under each seed."""
    values_by_measure = {key: [measurement[key] for measurement in measurements] for key in _PER_SEED_MEASURES}
    curve = _mean_curve([measurement["curve"] for measurement in measurements])
    return {
        "name": arm.row.name,
        "parameters": arm.cost["parameters"] * arm.settings.ensemble,
        "multiply_adds": arm.cost["multiply_adds"] * arm.settings.ensemble * arm.settings.crops,
        **values_by_measure,
        "mean": mean(values_by_measure["top1"]),
        "reach": interval_half_width(values_by_measure["top1"], _min_deviation(data)),
        "paper_top1": arm.row.paper_top1,
        "latency": median(measurement["latency"] for measurement in measurements),
        "length_factor": arm.settings.length_factor,
        "curve": curve,
        "still_falling": is_loss_still_falling(curve, len(data.classes)),
        "pretraining_still_falling": _is_pretraining_still_falling(measurements),
        "network": spec_to_values(arm.training.spec),
        "recipe": schema.to_plain_values(arm.training.recipe),
    }


def summarise_claim(claim: Claim, rows: Sequence[dict[str, Any]], data: TrainingData) -> dict[str, Any]:
    """Return a claim's entry in results.json: its verdict, and the paper's difference in points where that is known."""
    rows_by_name = {row["name"]: row for row in rows}
    row = rows_by_name[claim.row]
    baseline = rows_by_name[claim.than]

    judgement = judge_claim(
        claim,
        row[claim.measure],
        baseline[claim.measure],
        _min_deviation(data),
        still_falling=row["still_falling"] or baseline["still_falling"],
        memorised=min(mean(row["train_top1"]), mean(baseline["train_top1"])) >= MEMORISED_ACCURACY,
    )

    paper_points = None
    if claim.measure == "top1" and row["paper_top1"] is not None and baseline["paper_top1"] is not None:
        paper_points = round(row["paper_top1"] - baseline["paper_top1"], 2)
    return judgement | {"paper_points": paper_points}


def _needs_rescoring(arm: Arm, data: TrainingData) -> bool:
    """Return whether an arm is scored otherwise than its run was: on other pictures, or with more models or crops."""
    return bool(data.test) or arm.settings.crops > 1 or arm.settings.ensemble > 1


def _fill_cache(reader: Reader, pictures: Pictures) -> None:
    """Decode as many of the pictures as the reader has room for. It passes quickly over those that it holds."""
    if pictures.random_access:
        for example in takewhile(lambda _: reader.has_room, pictures.in_order()):
            reader.try_read(example)


def _curve(history: Sequence[dict[str, Any]]) -> list[list[float]]:
    """Return the point [step, validation top-1, training loss] for each epoch of a run."""
    return [[epoch["step"], epoch["val_top1"], epoch["train_loss"]] for epoch in history]


def _pretraining_progress(run: RunDir) -> dict[str, Any]:
    """Return what shows whether a pretraining run has settled: its curve, and its number of classes."""
    return {"curve": _curve(run.read_history()), "class_count": len(run.read_metrics()["per_class"])}


def _is_pretraining_still_falling(measurements: Sequence[dict[str, Any]]) -> bool:
    """Return whether a row's loss was still falling fast when its pretraining ended. Most rows have no pretraining."""
    runs = [measurement["pretraining"] for measurement in measurements if measurement.get("pretraining")]
    if not runs:
        return False
    curve = _mean_curve([run["curve"] for run in runs])
    return is_loss_still_falling(curve, runs[0]["class_count"])


def _training_sample(arm: Arm, data: TrainingData) -> Pictures:
    """Return a fixed random sample of the pictures that an arm was trained on."""
    trained_on = data.train.as_listed().subsample(arm.settings.share, SPLIT_SEED)
    sample = islice(trained_on.shuffled("sample"), TRAINING_SAMPLE_SIZE)
    return replace(trained_on, examples=list(sample))


def _mean_curve(curves: Sequence[list[list[float]]]) -> list[list[float]]:
    """Return the mean of the seeds' curves. A curve has the point [step, top-1, training loss] for each epoch."""
    mean_points = []
    for epoch_points in zip(*curves, strict=True):
        mean_points.append([mean(values) for values in zip(*epoch_points, strict=True)])
    return mean_points


def _min_deviation(data: TrainingData) -> float:
    """Return the least standard deviation to assume between seeds: one scored picture, or what the tables show."""
    return max(1 / len(scored_pictures(data)), _SHOWN_PRECISION)
