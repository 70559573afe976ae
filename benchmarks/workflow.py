"""Measure the estimates of `--dry-run`, cross-validation in scikit-learn, and search by picture.

    python benchmarks/workflow.py DATA WORK [MEASUREMENT...]

DATA holds eurosat/train, solar/train, flowers/train and cifar10.tar.xz. Each result is printed as a line of JSON.

- dry_run: the estimated and the real seconds and peak memory of two runs. It must come first, because a process
  inherits the peak memory of the one that starts it.
- folds: the seconds of one fit of `ImageClassifier` and of five folds after it, and the folds' accuracy.
- second_search: the seconds of `similar` once the features are cached, among ten pictures and among 10,000.
- neighbours: the share of a picture's ten nearest neighbours that are of its class.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from harness import main, print_json, run_python, run_sightsmith, time_in_turn, unpack_cifar
from sklearn.model_selection import cross_val_score

import sightsmith
from sightsmith.features.backbone_candidates import MOBILENET
from sightsmith.features.head import FeatureSet
from sightsmith.features.neighbours import find_most_similar
from sightsmith.sklearn import ImageClassifier

NEIGHBOURS = 10
QUERY_STRIDE = 5  # The neighbours are looked up for one picture in this many.
# These are the columns of DINOv2-S's features that `similar` compares.
COMPARED_VIEWS = (FeatureSet("peaks", slice(1536, 2304)), FeatureSet("last", slice(2304, 2688)))


def check_dry_run(data: Path) -> None:
    """Print what a dry run estimates and what the real run takes. Each is a process of its own, without a cache."""
    folder = str(data / "eurosat/train")
    for name, options in {"a head": {}, "from scratch": {"weights": "none", "epochs": 20}}.items():
        dry_script = (
            f"import sightsmith; plan = sightsmith.train({folder!r}, **{options}, dry_run=True); "
            "print(plan['seconds'], plan['bytes'] / 2**20)"
        )
        real_script = f"import sightsmith; sightsmith.train({folder!r}, **{options})"
        dry_run = run_python("-c", dry_script, SIGHTSMITH_CACHE_MB="0")
        real_run = run_python("-c", real_script, SIGHTSMITH_CACHE_MB="0")

        estimates = [round(float(number)) for number in dry_run.stdout.split()]
        print_json(name=name, estimated_seconds_and_mb=estimates, real=[round(real_run.seconds), real_run.peak_mb])


def time_folds(data: Path) -> None:
    """Time one fit with an empty cache, and then five folds. Those find the features cached, so they only fit heads."""
    paths = sorted(data.glob("eurosat/train/*/*"))
    labels = [path.parent.name for path in paths]
    times = [time.monotonic()]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SIGHTSMITH_CACHE=cache):
        ImageClassifier().fit(paths, labels)
        times.append(time.monotonic())
        scores = cross_val_score(ImageClassifier(), paths, labels, cv=5)
        times.append(time.monotonic())
    print_json(name="one fit, then five folds", seconds=np.diff(times).round().tolist(), top1=round(scores.mean(), 3))


def time_second_search(data: Path) -> None:
    """Time a search among 10,000 pictures beside one among ten, which is all start-up."""
    test_folder = unpack_cifar(data) / "test"
    files = sorted(test_folder.glob("*/*"))
    ten_folder = Path("ten")
    ten_folder.mkdir(exist_ok=True)
    for file in files[::1000]:  # This takes one picture of each class.
        (ten_folder / f"{file.parent.name}.jpg").write_bytes(file.read_bytes())

    # The round of warm-up is the first search, which fills the cache.
    search_among = partial(run_sightsmith, "similar", files[0], "--model", MOBILENET, "--size", 96, "--among")
    contenders = {"ten": partial(search_among, ten_folder), "all": partial(search_among, test_folder)}
    time_in_turn("similar", contenders, rounds=2)


def score_neighbours(data: Path) -> None:
    """Print the share of a picture's ten nearest neighbours that are of its class, for the flowers and solar cells."""
    for name in ("flowers", "solar"):
        embedding = sightsmith.embed(data / name / "train")
        features = embedding["features"]
        labels = np.array([Path(path).parent.name for path in embedding["paths"]])

        neighbour_indices = []
        for query in features[::QUERY_STRIDE]:
            matches = find_most_similar(query, features.__getitem__, len(features), COMPARED_VIEWS, top=1 + NEIGHBOURS)
            neighbour_indices.append([index for index, _ in matches[1:]])  # The best match is the query itself.
        is_same_class = labels[neighbour_indices] == labels[::QUERY_STRIDE, None]
        print_json(name=name, same_class=round(is_same_class.mean(), 3))


if __name__ == "__main__":
    measurements = {
        "dry_run": check_dry_run,
        "folds": time_folds,
        "second_search": time_second_search,
        "neighbours": score_neighbours,
    }
    main(measurements, __doc__)
