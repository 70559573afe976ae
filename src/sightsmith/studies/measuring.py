"""The numbers of one row under one seed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.ensemble import Ensemble
from sightsmith.classifier.predictor import Predictor
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.training_data import TrainingData
from sightsmith.engines.runner import Compute
from sightsmith.evaluation.scoring import score
from sightsmith.files import read_json
from sightsmith.studies.arms import Arm
from sightsmith.studies.jobs import Job
from sightsmith.training.budget import forward_seconds

SPLIT_SEED = 0
TRAINING_SAMPLE = 2000  # pictures, for the accuracy on those trained on


def views_needed(arm: Arm, data: TrainingData) -> int:
    setting = arm.setting
    rescored = setting.crops > 1 or setting.ensemble > 1
    return setting.ensemble * (min(TRAINING_SAMPLE, len(data.train)) + rescored * setting.crops * len(data.val))


def measure(
    arm: Arm, jobs: Sequence[Job], data: TrainingData, compute: Compute, decoding: DecodeOptions
) -> dict[str, Any]:
    members = [Classifier.read(job.run.folder, compute) for job in jobs]
    model: Predictor = members[0] if len(members) == 1 else Ensemble(members)
    if arm.setting.crops == arm.setting.ensemble == 1:
        top1 = read_json(jobs[0].run.metrics)["top1"]
    else:
        top1 = score(model, data.val, decoding, arm.setting.crops)[0]["top1"]
    trained_on = data.train.listed().part(arm.setting.share, SPLIT_SEED)
    sample = replace(trained_on, examples=list(islice(trained_on.shuffled("sample"), TRAINING_SAMPLE)))
    train_top1, history = score(model, sample, decoding)[0]["top1"], read_json(jobs[0].run.history)
    return {
        "top1": top1,
        "train_top1": train_top1,
        "gap": train_top1 - top1,
        "train_loss": history[-1]["train_loss"],
        "early_top1": history[(len(history) - 1) // 3]["val_top1"],
        "latency": forward_seconds(members[0].runner.program, compute) * arm.setting.crops * len(members),
        "curve": [[row["step"], row["val_top1"], row["train_loss"]] for row in history],
    }
