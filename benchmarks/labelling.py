"""`sightsmith review`, simulated with the data's own labels. A line of JSON for each goes to standard output.

    python benchmarks/labelling.py DATA WORK [GROUP...]

DATA holds flowers and solar, each with train and test. `curves` draws labelling.svg in WORK.
"""

import time

import numpy as np
from harness import emit, main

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
from sightsmith.features.frozen import frozen_network
from sightsmith.features.head import View, views_of
from sightsmith.features.table import FeatureTable
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions

COUNTS = (25, 50, 100, 150, 200, 300)
SEEDS = 5


def tables(folder):
    splits = find_splits(folder)
    labels, (_, extractor) = (
        LabelEncoder(sorted(splits["train"].counts())),
        frozen_network(splits["train"], NetworkOptions(), EngineOptions(), DecodeOptions()),
    )
    extractor.expect(sum(map(len, splits.values())))
    pairs = {name: list(extractor.rows(part.in_order())) for name, part in splits.items()}
    prior = Blend(labels, views_of(extractor.network))
    return prior, {name: FeatureTable.collect(own, len(own), len(own[0][1]), labels) for name, own in pairs.items()}


def chosen_order(prior, pool, count):
    """The pool is shuffled, as the page's is."""
    taken, heads = [], ReviewHeads(prior.views)
    while len(taken) < count:
        rest = np.setdiff1d(np.arange(len(pool)), taken)
        names = [example.label for example in pool.examples[taken]]
        choices = choose_batch(
            heads,
            pool.rows[taken],
            names,
            [""] * len(names),
            pool.rows[rest],
            BATCH_SIZE,
            round(RANDOM_SHARE * BATCH_SIZE),
        )
        taken += [rest[choice.position] for choice in choices]
    return np.array(taken)


def accuracies(prior, pool, order, test):
    """Of the head that `train` would fit on the first pictures of that order."""
    taught = (pool[order[:count]] for count in COUNTS)
    heads = (cross_validate(prior, part).fit(part) for part in taught)
    return [prior.encoder.metrics(head.logits(test.rows), test.labels).top1 for head in heads]


def curves(data):
    from matplotlib.figure import Figure

    figure = Figure((8, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("flowers", "solar"), strict=True):
        prior, splits = tables(data / name)
        scores = {"chosen by review": [], "random": []}
        for seed in range(SEEDS):
            pool = splits["train"][np.random.default_rng(seed).permutation(len(splits["train"]))]
            for own, order in zip(
                scores.values(), (chosen_order(prior, pool, max(COUNTS)), np.arange(len(pool))), strict=True
            ):
                own.append(accuracies(prior, pool, order, splits["test"]))
        for way, own in scores.items():
            emit(name=name, way=way, top1=dict(zip(COUNTS, np.mean(own, 0).round(4).tolist(), strict=True)))
            axes.plot(COUNTS, np.mean(own, 0), "o-", label=way)
            axes.fill_between(COUNTS, np.min(own, 0), np.max(own, 0), alpha=0.15)
        axes.set(title=name, xlabel="labels", ylabel="accuracy on the test pictures")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.yaxis.get_major_locator().set_params(steps=[1, 2, 5, 10])
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig("labelling.svg", metadata={"Date": None})


def refitting(_):
    """Fitting the head and choosing a batch, on random features as wide as DINOv2-S's."""
    rows = np.random.default_rng(0).standard_normal((9000, 2688), np.float32)
    views = View("earlier", slice(0, 1536), 1, True), View("peaks", slice(1536, 2304)), View("last", slice(2304, 2688))
    for labelled, waiting, classes in ((1000, 1000, 5), (1900, 100, 200), (MAX_TRAINING_LABELS, MAX_CANDIDATES, 200)):
        names, times = [str(number % classes) for number in range(labelled)], []
        heads = ReviewHeads(views)
        for _ in range(3):
            began = time.perf_counter()
            choose_batch(heads, rows[:labelled], names, [""] * labelled, rows[-waiting:], BATCH_SIZE, 4)
            times.append(time.perf_counter() - began)
        emit(labelled=labelled, waiting=waiting, classes=classes, seconds=round(np.median(times), 2))


if __name__ == "__main__":
    main((curves, refitting), __doc__)
