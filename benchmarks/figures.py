"""Measure the figures in docs/results.md: whole commands, with their time and peak memory (Linux).

    python benchmarks/figures.py DATA WORK [GROUP...]

DATA holds flowers/{train,test} and cifar10.tar.xz. Runs go to WORK, and a line of JSON for each to standard output.
`pretraining` needs the runs of `scratch`, and `crops` those of `pretraining`.
"""

import shutil
import tarfile
from pathlib import Path

from harness import emit, main, sightsmith

FAMILIES = ("coatnet", "inception")


def measure(name: str, *words: object) -> None:
    shutil.rmtree("cache", ignore_errors=True)
    finished = sightsmith(*words)
    scores = [line for line in finished.printed.splitlines() if "top-1" in line]
    emit(name=name, seconds=round(finished.seconds), peak_mb=finished.peak_mb, scores=scores)


def train(run: str, data: object, *flags: object) -> None:
    flags = flags if {"--recipe", "--weights"} & set(flags) else (*flags, "--recipe", "scratch-small")
    measure(run, "train", data, "--out", run, "--overwrite", *flags)


def evaluate(runs: list[str], data: Path, crops: int = 1) -> None:
    measure(f"{' + '.join(runs)}, {crops} crops", "evaluate", *runs, "--data", data / "flowers/test", "--crops", crops)


def cifar(data: Path) -> Path:
    if not Path("cifar10").is_dir():
        with tarfile.open(data / "cifar10.tar.xz") as archive:
            archive.extractall(filter="data")
    return Path("cifar10")


def demo(_: Path) -> None:
    shutil.rmtree("demo", ignore_errors=True)
    measure("demo", "demo", "--out", "demo")


def scratch(data: Path) -> None:
    for family in FAMILIES:
        train(f"cifar-{family}", cifar(data), "--model", f"{family}-mini")


def recipes(data: Path) -> None:
    for family in FAMILIES:
        train(f"recipe-{family}", cifar(data), "--model", f"{family}-mini", "--recipe", family, "--epochs", 2)


def pretraining(data: Path) -> None:
    starts = {
        "flowers-coatnet": ("--weights", "cifar-coatnet"),
        "flowers-inception": ("--weights", "cifar-inception"),
        "flowers-scratch": ("--model", "coatnet-mini", "--recipe", "scratch-small"),
    }
    for run, flags in starts.items():
        train(run, data / "flowers/train", "--size", 64, "--epochs", 10, *flags)
        evaluate([run], data)


def crops(data: Path) -> None:
    for count in (12, 144):
        evaluate(["flowers-coatnet"], data, count)
    for count in (1, 12):
        evaluate(["flowers-coatnet", "flowers-inception"], data, count)


def scale(data: Path) -> None:
    full, part = cifar(data) / "train", Path("cifar-5000")
    for folder in full.iterdir():
        (part / folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir())[:500]:
            shutil.copy(file, part / folder.name)
    for count, folder in {5_000: part, 50_000: full}.items():
        shutil.rmtree(f"shards-{count}", ignore_errors=True)
        measure(f"pack-{count}", "pack", folder, "--out", f"shards-{count}")
        train(f"scale-folder-{count}", folder, "--epochs", 1)
        train(f"scale-shards-{count}", f"shards-{count}", "--epochs", 1)


if __name__ == "__main__":
    main((demo, scratch, recipes, pretraining, crops, scale), __doc__)
