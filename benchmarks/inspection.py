"""Rare classes, good parts alone, and numbers.

Usage: inspection.py DATA WORK [GROUP...]
"""

import json
from pathlib import Path
from random import Random

import numpy as np
from harness import emit, main
from headline import answers, listed, source

import sightsmith
from sightsmith.tasks.operators import in_numpy


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def marked(model, pictures):
    """Each picture's true label, the one given, and whether it needs review."""
    found = answers(model, pictures)
    chances, novelty = np.stack([own.outputs for own in found]), np.array([own.novelty for own in found])
    given = np.array(model.classes)[chances.argmax(1)]
    return (
        np.array([label for _, label, _ in pictures]),
        given,
        model.decide(in_numpy, chances, novelty)["needs_review"],
    )


def error_target(data):
    """With --max-error 5%: as the data is, and with one class cut to 3% of the training pictures, in three draws."""
    for name, rare in (("flowers", "tulips"), ("solar", "defective")):
        pictures, tests = listed(data, name), listed(data, name, "test")
        common, own = ([one for one in pictures if (one[1] == rare) == side] for side in (False, True))
        for title, draws in (
            ("whole", [own]),
            ("rare", [Random(n).sample(own, len(common) * 3 // 97) for n in range(3)]),
        ):
            found = []
            for few in draws:
                files, labels, _ = zip(*common, *few, strict=True)
                true, given, review = marked(
                    sightsmith.train((files, labels), "run", max_error=0.05, overwrite=True), tests
                )
                slipped, errors = ((given != rare) & ~review)[true == rare].mean(), (given != true)[~review].mean()
                found.append((slipped, 1 - review.mean(), errors, metrics("run")["review"]["coverage"]))
            emit(
                name=f"{name}, {title}",
                **dict(zip(("slipped", "automated", "errors", "promised"), np.mean(found, 0), strict=True)),
            )
    true, given, review = marked(
        sightsmith.train(source(data, "solar"), "run", catch="defective=95%", overwrite=True), tests
    )
    alarms = (given == rare) | review
    emit(
        name="solar, --catch",
        caught=alarms[true == rare].mean(),
        automated=1 - review.mean(),
        false_alarms=1000 * (alarms & (true != rare)).mean(),
    )


def normal(data):
    for name, place, options in (
        ("bottle", data / "bottle", {"normal": "good"}),
        ("eight-bottles", data / "bottle", {}),
        ("tiles", source(data, "tiles"), {"normal": "free"}),
        ("solar", data / "solar", {"normal": "functional"}),
    ):
        if name == "eight-bottles":
            model = sightsmith.train(
                (Random(0).sample(sorted(data.glob("bottle/train/good/*")), 8), ["good"] * 8),
                name,
                normal="good",
                overwrite=True,
            )
            score = sightsmith.evaluate(model, place)
        else:
            sightsmith.train(place, name, **options, overwrite=True)
            score = metrics(name).get("test") or metrics(name)["held_out"]
        emit(
            name=name, auroc=score["auroc"], recall={label: row["recall"] for label, row in score["per_class"].items()}
        )
    models = [sightsmith.load(run) for run in ("solar", "run")]
    seconds = np.min([[model.seconds() for model in models] for _ in range(3)], 0)
    emit(
        name="beside the default model",
        time=seconds[0] / seconds[1],
        mb=Path("solar/model.safetensors").stat().st_size / 1e6,
    )


def defects_among_good(data):
    """Some defective bottles are filed among the good ones, in three draws. Only the other test bottles are scored."""
    good, tests = sorted(data.glob("bottle/train/good/*")), sorted(data.glob("bottle/test/*/*"))
    defects = [file for file in tests if file.parent.name != "good"]
    networks = {"default": {}, "ResNet-18 at 64 px": {"model": "timm:resnet18.a1_in1k", "size": 64}}
    for name, network in networks.items():
        for count, seed in [(0, 0), (9, 0), (9, 1), (9, 2), (20, 0)]:
            planted = Random(seed).sample(defects, count)
            files = good + planted
            model = sightsmith.train((files, ["good"] * len(files)), "run", normal="good", overwrite=True, **network)
            named = set(map(Path, metrics("run")["held_out"].get("outliers", ())))
            others = [file for file in tests if file not in planted]
            stopped = np.array([answer.label != "good" for answer in model.predict(others)])
            is_defect = np.isin(others, defects)
            emit(
                name=f"{name}, {count} planted",
                defects_named=len(named.intersection(planted)),
                good_named=len(named.intersection(good)),
                caught=stopped[is_defect].mean(),
                false_alarms=stopped[~is_defect].mean(),
            )


def numeric(data):
    score = sightsmith.evaluate(
        sightsmith.train(data / "maize/train.csv", "maize", numeric=True, overwrite=True), data / "maize/test.csv"
    )
    emit(name="maize", **{key: score[key] for key in ("mae", "baseline_mae", "r2", "coverage", "reach")})


if __name__ == "__main__":
    main((error_target, normal, defects_among_good, numeric), __doc__)
