"""Measure `sightsmith review`, with the data's own labels standing in for a person.

    python benchmarks/labelling.py DATA WORK [MEASUREMENT...]

DATA holds flowers and solar, each with train/ and test/. Each result is printed as a line of JSON.

- curves: the test accuracy by the number of labels, when review chooses the pictures and when they come at random.
  It also draws labelling.svg in WORK.
- refitting: the seconds that it takes to fit the head and choose the next batch.
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from harness import main, print_json

from sightsmith.curation.labelling.choosing import (
    BATCH_SIZE,
    MAX_CANDIDATES,
    MAX_TRAINING_LABELS,
    RANDOM_SHARE,
    ReviewHeads,
    choose_batch,
)
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.frozen import choose_frozen_network
from sightsmith.features.head import FeatureSet, feature_sets_of
from sightsmith.features.table import FeatureTable
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_COUNTS = (25, 50, 100, 150, 200, 300)  # The curves have a point at each of these.
SEEDS = 5
RANDOM_PER_BATCH = round(RANDOM_SHARE * BATCH_SIZE)

# The width of DINOv2-S's features, and the ranges of columns that they fall into.
DINOV2_WIDTH = 2688
DINOV2_VIEWS = (
    FeatureSet("earlier", slice(0, 1536), standardised=True),
    FeatureSet("peaks", slice(1536, 2304)),
    FeatureSet("last", slice(2304, DINOV2_WIDTH)),
)


class SetFeatures(NamedTuple):
    """The frozen features of one data set."""

    train: FeatureTable
    test: FeatureTable
    prior: Blend  # the head's settings before cross-validation has tuned them


def extract_features(folder: Path) -> SetFeatures:
    """Return the features of a data set, from the backbone that `review` takes by default."""
    splits = find_splits(folder)
    encoder = LabelEncoder(sorted(splits["train"].counts()))
    _, extractor = choose_frozen_network(splits["train"], NetworkOptions(), EngineOptions(), DecodeOptions())
    extractor.expect(sum(len(pictures) for pictures in splits.values()))

    tables = {}
    for split, pictures in splits.items():
        examples_and_rows = list(extractor.extract(pictures.in_order()))
        _, first_row = examples_and_rows[0]
        tables[split] = FeatureTable.collect(examples_and_rows, len(examples_and_rows), len(first_row), encoder)
    return SetFeatures(tables["train"], tables["test"], Blend(encoder, feature_sets_of(extractor.network)))


def order_by_review(pool: FeatureTable, feature_sets: tuple[FeatureSet, ...], count: int) -> np.ndarray:
    """Return the indices of at least `count` pictures, in the order in which review would ask for their labels.

    The pool must be shuffled, as the page's is.
    """
    heads = ReviewHeads(feature_sets)
    labelled: list[int] = []
    while len(labelled) < count:
        candidates = np.setdiff1d(np.arange(len(pool)), labelled)
        labels = [example.label for example in pool.examples[labelled]]
        no_groups = [""] * len(labels)
        batch = choose_batch(
            heads, pool.rows[labelled], labels, no_groups, pool.rows[candidates], BATCH_SIZE, RANDOM_PER_BATCH
        )
        labelled += [candidates[choice.position] for choice in batch]
    return np.array(labelled)


def learning_curve(pool: FeatureTable, test: FeatureTable, prior: Blend) -> list[float | None]:
    """Return the test accuracy of the head that `train` would fit on the first pictures, for each of `LABEL_COUNTS`."""
    accuracies = []
    for count in LABEL_COUNTS:
        labelled = pool[:count]
        head = cross_validate(prior, labelled).fit(labelled)
        accuracies.append(prior.encoder.metrics(head.logits(test.rows), test.labels).top1)
    return accuracies


def simulate_labelling(folder: Path) -> dict[str, np.ndarray]:
    """Return the learning curves of a data set for each way to choose pictures, as seeds × `LABEL_COUNTS`."""
    train, test, prior = extract_features(folder)
    review_curves = []
    random_curves = []
    for seed in range(SEEDS):
        pool = train[np.random.default_rng(seed).permutation(len(train))]
        review_order = order_by_review(pool, prior.feature_sets, max(LABEL_COUNTS))
        review_curves.append(learning_curve(pool[review_order], test, prior))
        random_curves.append(learning_curve(pool, test, prior))
    return {"chosen by review": np.array(review_curves), "random": np.array(random_curves)}


def draw_curves(data: Path) -> None:
    """Print the mean learning curves of both data sets, and draw them in labelling.svg."""
    from matplotlib.figure import Figure  # The other measurement runs without matplotlib.

    figure = Figure((8, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("flowers", "solar"), strict=True):
        curves_by_way = simulate_labelling(data / name)
        for way, curves in curves_by_way.items():
            mean_curve = curves.mean(0).round(4).tolist()
            print_json(name=name, way=way, top1=dict(zip(LABEL_COUNTS, mean_curve, strict=True)))
        plot_curves(axes, name, curves_by_way)
    figure.savefig("labelling.svg", metadata={"Date": None})


def plot_curves(axes: "Axes", title: str, curves_by_way: dict[str, np.ndarray]) -> None:
    """Plot each way's mean over the seeds as a line, and its range as a band."""
    for way, curves in curves_by_way.items():
        axes.plot(LABEL_COUNTS, curves.mean(0), "o-", label=way)
        axes.fill_between(LABEL_COUNTS, curves.min(0), curves.max(0), alpha=0.15)
    axes.set(title=title, xlabel="labels", ylabel="accuracy on the test pictures")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.locator_params("y", steps=[1, 2, 5, 10])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def time_refitting(_data: Path) -> None:
    """Time the choice of a batch on random features, at three sizes. The last is the most that review works on."""
    rows = np.random.default_rng(0).standard_normal((9000, DINOV2_WIDTH), np.float32)
    print_refitting_time(rows[:1000], rows[-1000:], class_count=5)
    print_refitting_time(rows[:1900], rows[-100:], class_count=200)
    print_refitting_time(rows[:MAX_TRAINING_LABELS], rows[-MAX_CANDIDATES:], class_count=200)


def print_refitting_time(labelled_rows: np.ndarray, candidate_rows: np.ndarray, class_count: int) -> None:
    """Print the median time of three choices. Only the first of them tunes the head's settings."""
    labels = [str(number % class_count) for number in range(len(labelled_rows))]
    no_groups = [""] * len(labels)
    heads = ReviewHeads(DINOV2_VIEWS)

    times = []
    for _ in range(3):
        started = time.perf_counter()
        choose_batch(heads, labelled_rows, labels, no_groups, candidate_rows, BATCH_SIZE, RANDOM_PER_BATCH)
        times.append(time.perf_counter() - started)
    seconds = round(np.median(times), 2)
    print_json(labelled=len(labelled_rows), waiting=len(candidate_rows), classes=class_count, seconds=seconds)


if __name__ == "__main__":
    main({"curves": draw_curves, "refitting": time_refitting}, __doc__)
