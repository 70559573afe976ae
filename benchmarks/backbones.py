"""Measure the backbones that `--model auto` chooses among, and how training a head scales.

    python benchmarks/backbones.py DATA WORK [MEASUREMENT...]

DATA holds flowers/train, solar/train and cifar10.tar.xz. Each result is printed as a line of JSON.

- candidates: each backbone candidate's held-out accuracy on three data sets. It uses no test pictures.
- growth: the seconds and peak memory of `train` on 1,000 pictures and on 10,000.
- many_classes: the seconds that `train --time 40` takes on 1,000 classes.
"""

import shutil
import time
from pathlib import Path

from harness import (
    copy_into_class_folders,
    first_cifar_files,
    main,
    print_json,
    read_metrics,
    run_sightsmith,
    unpack_cifar,
)

import sightsmith
from sightsmith.features.backbone_candidates import BACKBONE_CANDIDATES

MANY_CLASSES = 1000
PICTURES_PER_CLASS = 15  # in each of those many classes


def compare_backbones(data: Path) -> None:
    """Print each candidate's held-out accuracy among 1,000 pictures of each set, and its `seconds` on CIFAR-10."""
    cifar_files = first_cifar_files(data, 1000)
    sets = {
        "flowers": data / "flowers/train",
        "solar": data / "solar/train",
        "cifar": (cifar_files, [file.parent.name for file in cifar_files]),
    }
    run = "candidate"
    for backbone in BACKBONE_CANDIDATES:
        accuracies = {}
        seconds = {}
        for name, pictures in sets.items():
            started = time.monotonic()
            sightsmith.train(pictures, run, model=backbone.model, size=backbone.side, fit="squash", overwrite=True)
            accuracies[name] = read_metrics(run)["held_out"]["top1"]
            seconds[name] = time.monotonic() - started
        print_json(name=str(backbone), seconds=round(seconds["cifar"]), **accuracies)


def measure_growth(data: Path) -> None:
    """Print the cost of the whole command, without a cache, on 1,000 pictures and on ten times as many."""
    backbone = BACKBONE_CANDIDATES[-1]  # With the fastest backbone, the head's share of the cost shows.
    flags = ("--model", backbone.model, "--size", backbone.side, "--overwrite")
    for count in (1000, 10_000):
        folder = Path(f"{count}-pictures")
        copy_into_class_folders(first_cifar_files(data, count), folder)
        process = run_sightsmith("train", folder, "--out", "grown", *flags, SIGHTSMITH_CACHE_MB="0")
        print_json(name=f"{count:,} pictures", seconds=round(process.seconds, 1), peak_mb=process.peak_mb)


def time_many_classes(data: Path) -> None:
    """Print the time that a budget of 40 s really takes, on 15,000 CIFAR-10 pictures under 1,000 arbitrary labels."""
    files = sorted((unpack_cifar(data) / "train").glob("*/*"))
    for number, file in enumerate(files[: MANY_CLASSES * PICTURES_PER_CLASS]):
        class_folder = Path("many", f"{number // PICTURES_PER_CLASS:04}")
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, class_folder / f"{number}.jpg")

    shutil.rmtree("cache", ignore_errors=True)
    process = run_sightsmith("train", "many", "--out", "many-run", "--overwrite", "--time", 40)
    print_json(name=f"{MANY_CLASSES:,} classes, --time 40s", seconds=process.seconds)


if __name__ == "__main__":
    main({"candidates": compare_backbones, "growth": measure_growth, "many_classes": time_many_classes}, __doc__)
