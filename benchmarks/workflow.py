"""Folds in scikit-learn, search by picture, and the estimates of --dry-run. A line of JSON for each is printed.

    python benchmarks/workflow.py DATA WORK [GROUP...]

DATA holds eurosat/train, solar/train, flowers/train and cifar10.tar.xz.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from harness import cifar, emit, main, python, race, sightsmith
from sklearn.model_selection import cross_val_score

import sightsmith as api
from sightsmith.features.backbone_candidates import MOBILENET
from sightsmith.sklearn import ImageClassifier


def folds(data):
    """The first fit has an empty cache. It has done the frozen pass, so the folds add only their own work."""
    paths = sorted(data.glob("eurosat/train/*/*"))
    labels, times = [path.parent.name for path in paths], [time.monotonic()]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SIGHTSMITH_CACHE=cache):
        ImageClassifier().fit(paths, labels)
        times.append(time.monotonic())
        scores = cross_val_score(ImageClassifier(), paths, labels, cv=5)
        times.append(time.monotonic())
    emit(name="one fit, then five folds", seconds=np.diff(times).round().tolist(), top1=round(scores.mean(), 3))


def second_search(data):
    """Among 10,000 pictures, beside a search among ten, which is all start-up."""
    files = sorted((cifar(data) / "test").glob("*/*"))
    Path("ten").mkdir(exist_ok=True)
    for file in files[::1000]:
        Path("ten", f"{file.parent.name}.jpg").write_bytes(file.read_bytes())
    words = "similar", files[0], "--model", MOBILENET, "--size", 96, "--among"
    race("similar", {"ten": lambda: sightsmith(*words, "ten"), "all": lambda: sightsmith(*words, "cifar10/test")}, 2)


def neighbours(data):
    """The share of a picture's ten nearest that are of its class."""
    from sightsmith.features.head import View
    from sightsmith.features.neighbours import find_most_similar

    views = View("", slice(1536, 2304)), View("", slice(2304, 2688))
    for name in ("flowers", "solar"):
        found = api.embed(data / name / "train")
        labels, rows = np.array([Path(path).parent.name for path in found["paths"]]), found["features"]
        near = [[p for p, _ in find_most_similar(row, rows.__getitem__, len(rows), views, 11)[1:]] for row in rows[::5]]
        emit(name=name, same_class=round((labels[near] == labels[::5, None]).mean(), 3))


def dry_run(data):
    """It goes first, since a process inherits the peak memory of the one that starts it."""
    for name, options in {"a head": {}, "from scratch": {"weights": "none", "epochs": 20}}.items():
        call = f"import sightsmith; r = sightsmith.train({str(data / 'eurosat/train')!r}, **{options}"
        plan = python("-c", f"{call}, dry_run=True); print(r['seconds'], r['bytes'] / 2**20)", SIGHTSMITH_CACHE_MB="0")
        real = python("-c", f"{call})", SIGHTSMITH_CACHE_MB="0")
        estimate = [round(float(word)) for word in plan.printed.split()]
        emit(name=name, estimated_seconds_and_mb=estimate, real=[round(real.seconds), real.peak_mb])


if __name__ == "__main__":
    main((dry_run, folds, second_search, neighbours), __doc__)
