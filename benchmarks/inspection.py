"""Measure what the inspection of parts needs: rare classes, learning from good parts alone, and numeric labels.

    python benchmarks/inspection.py DATA WORK [MEASUREMENT...]

DATA holds flowers, solar, tiles, bottle and maize. Each result is printed as a line of JSON.

- error_target: how much is automated, and how much goes wrong, under `--max-error 5%` and under `--catch`.
- normal: the AUROC and recalls of `--normal`. It also times that model beside the last one of `error_target`, which
  must have run before it.
- defects_among_good: what `--normal` does when some defective bottles are filed as good.
- numeric: the errors and the interval of `--numeric`, on the leaf counts of maize.
"""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from harness import main, print_json, read_metrics
from labelled_sets import LabelledFile, files_and_labels, infer_through_cache, labels_of, list_split, training_source

import sightsmith
from sightsmith.runs.loading import ensure_single_model
from sightsmith.tasks.operators import in_numpy

RARE_PERCENT = 3  # A class is made rare by cutting it to this share of the training pictures.
RARE_DRAWS = 3
SEEDS_BY_PLANTED_COUNT = {0: [0], 9: [0, 1, 2], 20: [0]}  # the draws of defective bottles that are filed as good
NETWORK_OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "ResNet-18 at 64 px": {"model": "timm:resnet18.a1_in1k", "size": 64},
}


class ReviewedPredictions(NamedTuple):
    """What a model answers for some pictures, as an array of each kind."""

    predicted_labels: np.ndarray
    needs_review: np.ndarray


def predict_with_review(model: sightsmith.Classifier, pictures: Sequence[LabelledFile]) -> ReviewedPredictions:
    """Return each picture's likeliest class, and whether the model sends the picture to a person."""
    inferences = infer_through_cache(model, pictures)
    probabilities = np.stack([inference.outputs for inference in inferences])
    novelties = np.array([inference.novelty for inference in inferences])
    predicted_labels = np.array(model.classes)[probabilities.argmax(1)]
    return ReviewedPredictions(predicted_labels, model.decide(in_numpy, probabilities, novelties)["needs_review"])


def measure_targets(data: Path) -> None:
    """Print the figures of `--max-error` on each set as it is and with one class made rare, and those of `--catch`."""
    for name, rare_class in (("flowers", "tulips"), ("solar", "defective")):
        pictures = list_split(data, name, "train")
        test = list_split(data, name, "test")
        of_other_classes = [picture for picture in pictures if picture.label != rare_class]
        of_rare_class = [picture for picture in pictures if picture.label == rare_class]
        print_error_target(f"{name}, whole", [of_other_classes + of_rare_class], test, rare_class)

        rare_count = len(of_other_classes) * RARE_PERCENT // (100 - RARE_PERCENT)
        draws = [of_other_classes + Random(seed).sample(of_rare_class, rare_count) for seed in range(RARE_DRAWS)]
        print_error_target(f"{name}, rare", draws, test, rare_class)

    print_catch_target(data)


def print_error_target(
    name: str, training_sets: Sequence[list[LabelledFile]], test: Sequence[LabelledFile], rare_class: str
) -> None:
    """Train on each set with `--max-error 5%`, and print the mean figures on the test pictures.

    `slipped` is the share of the rare class that gets another label and no review. `automated` is the share of all
    pictures that need no review, `errors` the error rate among those, and `promised` the run's forecast of `automated`.
    """
    labels = labels_of(test)
    figures = []
    for pictures in training_sets:
        model = sightsmith.train(files_and_labels(pictures), "run", max_error=0.05, overwrite=True)
        predicted_labels, needs_review = predict_with_review(model, test)
        passes_as_other_class = (predicted_labels != rare_class) & ~needs_review
        figures.append(
            {
                "slipped": passes_as_other_class[labels == rare_class].mean(),
                "automated": 1 - needs_review.mean(),
                "errors": (predicted_labels != labels)[~needs_review].mean(),
                "promised": read_metrics("run")["review"]["coverage"],
            }
        )
    print_json(name=name, **{key: np.mean([row[key] for row in figures]) for key in figures[0]})


def print_catch_target(data: Path) -> None:
    """Print the figures of `--catch defective=95%` on the solar cells. False alarms are a share of the good cells."""
    model = sightsmith.train(training_source(data, "solar"), "run", catch="defective=95%", overwrite=True)
    test = list_split(data, "solar", "test")
    predicted_labels, needs_review = predict_with_review(model, test)

    is_defective = labels_of(test) == "defective"
    raises_alarm = (predicted_labels == "defective") | needs_review
    print_json(
        name="solar, --catch",
        caught=raises_alarm[is_defective].mean(),
        automated=1 - needs_review.mean(),
        false_alarms=raises_alarm[~is_defective].mean(),
    )


def measure_anomaly_detection(data: Path) -> None:
    """Print the scores of `--normal` on each set, and then what its model costs."""
    print_anomaly_score("bottle", train_on_normal_class(data / "bottle", "bottle", "good"))

    eight_bottles = Random(0).sample(sorted(data.glob("bottle/train/good/*")), 8)
    model = sightsmith.train((eight_bottles, ["good"] * 8), "eight-bottles", normal="good", overwrite=True)
    print_anomaly_score("eight-bottles", sightsmith.evaluate(model, data / "bottle"))

    print_anomaly_score("tiles", train_on_normal_class(training_source(data, "tiles"), "tiles", "free"))
    print_anomaly_score("solar", train_on_normal_class(data / "solar", "solar", "functional"))
    print_anomaly_cost(anomaly_run="solar", classifier_run="run")


def train_on_normal_class(source: Path, run: str, normal_class: str) -> dict[str, Any]:
    """Train with `--normal`, and return the score on the test pictures, or the held-out score if there are none."""
    sightsmith.train(source, run, normal=normal_class, overwrite=True)
    metrics = read_metrics(run)
    return metrics.get("test") or metrics["held_out"]


def print_anomaly_score(name: str, score: dict[str, Any]) -> None:
    """Print a score's AUROC, and the recall of each class."""
    recalls = {label: figures["recall"] for label, figures in score["per_class"].items()}
    print_json(name=name, auroc=score["auroc"], recall=recalls)


def print_anomaly_cost(anomaly_run: str, classifier_run: str) -> None:
    """Print an anomaly model's `time` for a picture as a multiple of a classifier's, and the size of its file."""
    models = [ensure_single_model(anomaly_run), ensure_single_model(classifier_run)]
    rounds = [[model.seconds() for model in models] for _ in range(3)]
    anomaly_seconds, classifier_seconds = np.min(rounds, 0)
    megabytes = Path(anomaly_run, "model.safetensors").stat().st_size / 1e6
    print_json(name="beside the default model", time=anomaly_seconds / classifier_seconds, mb=megabytes)


def plant_defects_among_good(data: Path) -> None:
    """File some defective bottles among the good ones, train with `--normal`, and score the other test bottles.

    `defects_named` and `good_named` count the planted and the good training bottles that the run lists as outliers.
    """
    good = sorted(data.glob("bottle/train/good/*"))
    test = sorted(data.glob("bottle/test/*/*"))
    defects = [file for file in test if file.parent.name != "good"]
    plantings = [
        Random(seed).sample(defects, count) for count, seeds in SEEDS_BY_PLANTED_COUNT.items() for seed in seeds
    ]

    for name, options in NETWORK_OPTIONS.items():
        for planted in plantings:
            files = good + planted
            model = sightsmith.train((files, ["good"] * len(files)), "run", normal="good", overwrite=True, **options)
            outliers = {Path(path) for path in read_metrics("run")["held_out"].get("outliers", ())}

            scored_files = [file for file in test if file not in planted]
            is_rejected = np.array([prediction.label != "good" for prediction in model.predict(scored_files)])
            is_defect = np.array([file in defects for file in scored_files])
            print_json(
                name=f"{name}, {len(planted)} planted",
                defects_named=len(outliers.intersection(planted)),
                good_named=len(outliers.intersection(good)),
                caught=is_rejected[is_defect].mean(),
                false_alarms=is_rejected[~is_defect].mean(),
            )


def count_maize_leaves(data: Path) -> None:
    """Print the test score of `--numeric`. `reach` is the interval's half-width, and `coverage` the share within it."""
    model = sightsmith.train(data / "maize/train.csv", "maize", numeric=True, overwrite=True)
    score = sightsmith.evaluate(model, data / "maize/test.csv")
    print_json(name="maize", **{key: score[key] for key in ("mae", "baseline_mae", "r2", "coverage", "reach")})


if __name__ == "__main__":
    measurements = {
        "error_target": measure_targets,
        "normal": measure_anomaly_detection,
        "defects_among_good": plant_defects_among_good,
        "numeric": count_maize_leaves,
    }
    main(measurements, __doc__)
