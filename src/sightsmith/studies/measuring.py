"""The numbers of one row under one seed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.training_data import TrainingData
from sightsmith.evaluation.findings import score_pictures
from sightsmith.model.engines.runner import Compute
from sightsmith.model.ensemble import Ensemble
from sightsmith.model.predictor import Predictor
from sightsmith.model.torch_model import Classifier
from sightsmith.runs.storage import read_classifier
from sightsmith.studies.arms import Arm
from sightsmith.studies.jobs import Job
from sightsmith.studies.request import SPLIT_SEED
from sightsmith.support.files import read_json
from sightsmith.training.loop.checkpoint import read_checkpoint

TRAINING_SAMPLE = 2000  # pictures, for the accuracy on those trained on


def views_needed(arm: Arm, data: TrainingData) -> int:
    setting = arm.setting
    rescored = setting.crops > 1 or setting.ensemble > 1
    return min(TRAINING_SAMPLE, len(data.train)) + rescored * setting.ensemble * setting.crops * len(data.val)


def measure(
    arm: Arm, jobs: Sequence[Job], data: TrainingData, compute: Compute, decoding: DecodeOptions
) -> dict[str, Any]:
    members = [read_classifier(job.run.folder, compute) for job in jobs]
    model: Predictor = members[0] if len(members) == 1 else Ensemble(members)
    if arm.setting.crops == arm.setting.ensemble == 1:
        top1 = jobs[0].run.read_metrics()["top1"]
    else:
        top1 = score_pictures(model, data.val, decoding, arm.setting.crops)[0]["top1"]
    trained_on = data.train.listed().part(arm.setting.share, SPLIT_SEED)
    sample = replace(trained_on, examples=list(islice(trained_on.shuffled("sample"), TRAINING_SAMPLE)))
    # The best epoch is often an early one, whose gap is still small. Without a checkpoint, only that one is left.
    run, last = jobs[0].run, members[0]
    history, last_top1 = run.read_history(), run.read_metrics()["top1"]
    if run.checkpoint.exists():
        (network := last.config.build()).load_state_dict(read_checkpoint(run).saved["network"])
        last, last_top1 = Classifier(last.config, network, compute), history[-1]["val_top1"]
    train_top1 = score_pictures(last, sample, decoding)[0]["top1"]
    return {
        "top1": top1,
        "last_top1": last_top1,
        "train_top1": train_top1,
        "gap": train_top1 - last_top1,
        "train_loss": history[-1]["train_loss"],
        "early_top1": history[(len(history) - 1) // 3]["val_top1"],
        "latency": members[0].seconds() * arm.setting.crops * len(members),
        "curve": [[row["step"], row["val_top1"], row["train_loss"]] for row in history],
    }


def is_measured(file: Path) -> bool:
    """A measurement that lacks a figure is made again."""
    return file.exists() and "last_top1" in read_json(file)
