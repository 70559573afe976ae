"""Measure the accuracy of the recipes for small networks, and the accuracy and speed of distilled students.

    python benchmarks/learning.py DATA WORK [MEASUREMENT...]

DATA holds flowers, flowers-unlabelled and cifar10, the last as an unpacked folder. Each result is printed as a line of
JSON. A run that is in WORK already is resumed, so its `processor_seconds` count only what was left to do.

- recipes: the validation accuracy of each recipe, for two networks, two data sets and three seeds.
- distillation: the accuracy of the teacher, of one network trained alone, and of each student.
- latency: how many times as fast as the teacher each student is, once exported. It needs `distillation` first.
"""

import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from harness import main, print_json, read_metrics, time_in_turn

import sightsmith
from sightsmith.model.onnx_model import ExportedModel
from sightsmith.support.machine import keep_freed_memory

MINI_MODELS = ("coatnet-mini", "inception-mini")
RECIPES = ("scratch-small", "fast-small", "fast-whitened-small", "quick-small")
EPOCHS_BY_SET = {"cifar10": 4, "flowers": 12}
SEEDS = 3

TEACHER_RUN = "teacher"
OPTIONS_BY_STUDENT: dict[str, dict[str, Any]] = {
    "coatnet-mini": {"recipe": {"steps": 400}},
    "timm:mobilenetv3_large_100.ra_in1k": {"size": 224, "epochs": 10},
    "coatnet-nano-rw": {"size": 96, "epochs": 4},
    "inception-v3": {"size": 79, "epochs": 4},
}


def train_or_resume(pictures: Path, run: str, options: dict[str, Any]) -> int:
    """Bring a run to its end, and return the processor seconds that this took. A finished run is not trained again."""
    started = time.process_time()
    sightsmith.train(pictures, run, resume=Path(run, "recipe.json").exists(), **options)
    return round(time.process_time() - started)


def copy_cifar_subset(data: Path, per_class: int) -> Path:
    """Copy the first training pictures of each CIFAR-10 class into WORK, once, and return their folder."""
    folder = Path(f"cifar10-{10 * per_class}")
    if folder.exists():
        return folder
    for class_folder in sorted((data / "cifar10/train").iterdir()):
        target = folder / class_folder.name
        target.mkdir(parents=True)
        for file in sorted(class_folder.iterdir())[:per_class]:
            (target / file.name).write_bytes(file.read_bytes())
    return folder


def compare_recipes(data: Path) -> None:
    """Print each recipe's accuracy. It is taken on validation pictures, so that it may guide the choice of a recipe."""
    folders = {"cifar10": copy_cifar_subset(data, 500), "flowers": data / "flowers/train"}
    for model, name, seed, recipe in product(MINI_MODELS, folders, range(SEEDS), RECIPES):
        run = f"{name}-{model}-{recipe}-{seed}"
        options = {"model": model, "size": 32, "recipe": recipe, "epochs": EPOCHS_BY_SET[name], "seed": seed}
        seconds = train_or_resume(folders[name], run, options)
        print_json(data=name, **options, validation=read_metrics(run)["top1"], processor_seconds=seconds)


def student_run(model: str) -> str:
    """Return the name of a student's run folder, such as "student-mobilenetv3"."""
    return "student-" + model.removeprefix("timm:").split("_")[0]


def distil_students(data: Path) -> None:
    """Train the default model on the flowers, then `coatnet-mini` without a teacher, and then each student."""
    options_by_run = {TEACHER_RUN: {}, "alone": {"model": "coatnet-mini", **OPTIONS_BY_STUDENT["coatnet-mini"]}}
    teaching = {"teacher": TEACHER_RUN, "unlabelled": data / "flowers-unlabelled"}
    for model, options in OPTIONS_BY_STUDENT.items():
        options_by_run[student_run(model)] = {"model": model, **options, **teaching}

    for run, options in options_by_run.items():
        seconds = train_or_resume(data / "flowers", run, options)
        metrics = read_metrics(run)
        print_json(run=run, validation=metrics["top1"], test=metrics["test"]["top1"], processor_seconds=seconds)


def compare_latencies(_data: Path) -> None:
    """Time the exported teacher and students in ONNX Runtime. A run that has not finished is left out."""
    runs = [TEACHER_RUN, *map(student_run, OPTIONS_BY_STUDENT)]
    finished_runs = [run for run in runs if Path(run, "report.html").exists()]
    time_in_turn("twenty pictures", {run: prepare_twenty_passes(run) for run in finished_runs}, rounds=3)


def prepare_twenty_passes(run: str) -> Callable[[], None]:
    """Export a run, and return a function that runs its network twenty times on one prepared picture."""
    file = f"{run}.onnx"
    if not Path(file).exists():
        sightsmith.export(run, file, fixed_size=True)
    model = sightsmith.load(file)
    assert isinstance(model, ExportedModel)
    pixels = np.zeros((1, *model.config.preprocessing.size, 3), np.uint8)

    def run_twenty_passes() -> None:
        for _ in range(20):
            model.engine(pixels)

    return run_twenty_passes


if __name__ == "__main__":
    keep_freed_memory()
    main({"recipes": compare_recipes, "distillation": distil_students, "latency": compare_latencies}, __doc__)
