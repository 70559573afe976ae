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
RECIPES = ("scratch-small", "fast-small", "fast-whitened-small")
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


def cifar(data):
    """AdamW for six epochs, beside the default recipe for five, which take about as long."""
    for model, (recipe, epochs) in product(MINIS, [(RECIPES[0], 6), (RECIPES[-1], 5)]):
        options = {"model": model, "recipe": recipe, "epochs": epochs}
        metrics, seconds = trained(data / "cifar10", f"cifar-{model}-{recipe}", **options)
        emit(**options, validation=metrics["top1"], test=metrics["test"]["top1"], processor_seconds=seconds)


def half_hour(data):
    metrics, _ = trained(data / "cifar10", "half-hour", weights="none", time="30m")
    emit(name="--time 30m", epochs=metrics["epoch"], validation=metrics["top1"], test=metrics["test"]["top1"])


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
    """After `distillation`: each exported network on one prepared picture at a time, in ONNX Runtime.

    It draws accuracy-latency.svg in WORK.
    """

    def twenty(name):
        if not Path(f"{name}.onnx").exists():
            sightsmith.export(name, f"{name}.onnx", fixed_size=True)
        model = sightsmith.load(f"{name}.onnx")
        pixels = np.zeros((1, *model.card.preprocessing.size, 3), np.uint8)
        return lambda: [model.engine(pixels) for _ in range(20)]

    runs = [name for name in ("teacher", *map(folder_of, STUDENTS)) if Path(name, "report.html").exists()]
    seconds = race("twenty pictures", {name: twenty(name) for name in runs}, 3)
    tests = {name: json.loads(Path(name, "metrics.json").read_text())["test"]["top1"] for name in runs}
    plot({name.removeprefix("student-"): (1000 * seconds[name] / 20, tests[name]) for name in runs})


def plot(points):
    from matplotlib.figure import Figure

    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    for (name, point), marker in zip(points.items(), "*osD^", strict=False):
        axes.plot(*point, marker, label=name, markersize=8)
    axes.set(xscale="log", xlabel="milliseconds for a picture, exported", ylabel="accuracy on the test flowers")
    axes.set_xticks(ticks := [2, 5, 10, 20, 50, 100, 200], ticks)
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.get_major_locator().set_params(steps=[1, 2, 10])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig("accuracy-latency.svg", metadata={"Date": None})


if __name__ == "__main__":
    keep_freed_memory()
    main([recipes, cifar, half_hour, distillation, latency], __doc__)
