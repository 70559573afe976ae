"""Accuracy of the recipes and of distillation. DATA holds cifar10, flowers and flowers-unlabelled.

python benchmarks/learning.py DATA WORK [GROUP...]
"""

import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from harness import emit, main, race

import sightsmith
from sightsmith.support.machine import keep_freed_memory

MINIS = ("coatnet-mini", "inception-mini")
RECIPES = ("scratch-small", "fast-small", "fast-whitened-small", "quick-small")
STUDENTS = {
    "coatnet-mini": {"recipe": {"steps": 400}},
    "timm:mobilenetv3_large_100.ra_in1k": {"size": 224, "epochs": 10},
    "coatnet-nano-rw": {"size": 96, "epochs": 4},
    "inception-v3": {"size": 79, "epochs": 4},
}


def trained(data, out, **options):
    """The run's metrics, and the processor time that it took. A finished run is not trained again."""
    began = time.process_time()
    sightsmith.train(data, out, resume=Path(out, "recipe.json").exists(), **options)
    return json.loads(Path(out, "metrics.json").read_text()), round(time.process_time() - began)


def cifar_part(data, each):
    """The first pictures of each class."""
    folder = Path(f"cifar10-{10 * each}")
    for kind in sorted((data / "cifar10/train").iterdir()) if not folder.exists() else ():
        (folder / kind.name).mkdir(parents=True)
        for file in sorted(kind.iterdir())[:each]:
            (folder / kind.name / file.name).write_bytes(file.read_bytes())
    return folder


def recipes(data):
    """On validation pictures, so that it may guide the choice of a recipe."""
    sets = {"cifar10": (cifar_part(data, 500), 4), "flowers": (data / "flowers/train", 12)}
    for model, name in product(MINIS, sets):
        for seed in range(3):
            for recipe in RECIPES:
                options = {"model": model, "size": 32, "recipe": recipe, "epochs": sets[name][1], "seed": seed}
                metrics, seconds = trained(sets[name][0], f"{name}-{model}-{recipe}-{seed}", **options)
                emit(data=name, **options, validation=metrics["top1"], processor_seconds=seconds)


def folder_of(model):
    return "student-" + model.removeprefix("timm:").split("_")[0]


def distillation(data):
    runs = {"teacher": {}, "alone": {"model": MINIS[0], **STUDENTS[MINIS[0]]}}
    taught = {"teacher": "teacher", "unlabelled": data / "flowers-unlabelled"}
    runs |= {folder_of(model): {"model": model, **options, **taught} for model, options in STUDENTS.items()}
    for name, options in runs.items():
        metrics, seconds = trained(data / "flowers", name, **options)
        emit(run=name, validation=metrics["top1"], test=metrics["test"]["top1"], processor_seconds=seconds)


def latency(data):
    """After `distillation`: each exported network on one prepared picture at a time, in ONNX Runtime."""

    def twenty(name):
        if not Path(f"{name}.onnx").exists():
            sightsmith.export(name, f"{name}.onnx", fixed_size=True)
        model = sightsmith.load(f"{name}.onnx")
        pixels = np.zeros((1, *model.config.preprocessing.size, 3), np.uint8)
        return lambda: [model.engine(pixels) for _ in range(20)]

    runs = [name for name in ("teacher", *map(folder_of, STUDENTS)) if Path(name, "report.html").exists()]
    race("twenty pictures", {name: twenty(name) for name in runs}, 3)


if __name__ == "__main__":
    keep_freed_memory()
    main([recipes, distillation, latency], __doc__)
