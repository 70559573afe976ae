"""A tiny run on each training path. `fixtures/curves.json` holds the losses that release 0.1.0 gave for them."""

import shutil
from dataclasses import replace
from pathlib import Path

from helpers import TINY

import sightsmith
from sightsmith.networks.catalogue import find_spec

STOPPED = Path(__file__).parent / "fixtures/stopped-runs"
PICTURES, TABLE, SHARDS = (STOPPED / "data" / name for name in ("pictures", "labels.csv", "shards"))
PRETRAINED = {"model": TINY, "weights": STOPPED / "data/pretrained.safetensors"}
SCRATCH = {"model": TINY, "recipe": "scratch-small", "epochs": 3, "batch_size": 4}
# BatchNorm over so few values would magnify rounding until the curve depended on the processor.
INCEPTION = replace(find_spec("inception-mini"), width=0.1, batch_norm=False, auxiliary="plain")
RUNS = {
    "scratch": (PICTURES, SCRATCH),
    "inception": (PICTURES, SCRATCH | {"model": INCEPTION, "recipe": "inception"}),
    "coatnet": (PICTURES, SCRATCH | {"recipe": "coatnet"}),
    "head": (PICTURES, PRETRAINED),
    "fine-tuned": (PICTURES, PRETRAINED | {"recipe": "finetune", "epochs": 3, "batch_size": 4}),
    "multi-label": (TABLE, SCRATCH),
    "shards": (SHARDS, SCRATCH),
    "two-processes": (PICTURES, SCRATCH | {"devices": 2}),
    "sharded": (PICTURES, SCRATCH | {"devices": 2, "shard": True}),
    "folds": (PICTURES, SCRATCH | {"folds": 2}),
}


def train(name, out):
    data, options = RUNS[name]
    return sightsmith.train(data, out, **options, device="cpu", precision="fp32", engine="eager")


def resume(name, out):
    """Continue a copy of the run that 0.1.0 left in the middle of its second epoch."""
    shutil.copytree(STOPPED / name, out)
    return sightsmith.train(RUNS[name][0], out, resume=True, device="cpu")


def curve(history, metrics):
    return {
        "train_loss": [row["train_loss"] for row in history],
        "val_loss": [row["val_loss"] for row in history],
        "delivered_loss": metrics["uncalibrated"]["loss"],
    }
