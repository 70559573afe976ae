"""Measure learning from scratch, beside the plain convnet of `convnet.py` with the same time budget.

    python benchmarks/scratch.py DATA WORK [MEASUREMENT...]

DATA holds cifar10.tar.xz, and eurosat with train/ and test/. Each result is printed as a line of JSON.

- five_minutes: each side's real seconds, test accuracy and epochs on CIFAR-10, with a budget of five minutes.
- half_hour: the same with thirty minutes.
- eurosat: the same on eurosat with one minute, and also for `coatnet-mini`.
- profile: the seconds in each part of a run of one epoch on CIFAR-10.
"""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from harness import main, print_json, read_metrics, run_python, run_sightsmith, unpack_cifar

import sightsmith
from sightsmith.datasets.augmented_batches import BatchAugmenter
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.support.machine import keep_freed_memory
from sightsmith.training import pipeline, resuming
from sightsmith.training.budget import matrix_rate
from sightsmith.training.loop import loader
from sightsmith.training.loop.muon import Muon
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.loop.trainer import Trainer

CONVNET_SCRIPT = Path(__file__).with_name("convnet.py")
CPU = torch.device("cpu")
FORWARD_PASSES_PER_STEP = 3  # The backward pass is counted as two forward passes.

# The functions whose time makes up each part of a run, each as its class or module and its name. A function that is
# imported by name has to be replaced in the module that calls it.
PROFILED_FUNCTIONS: dict[str, list[tuple[object, str]]] = {
    "checking and decoding": [(resuming, "prepare")],
    "augmenting": [(BatchAugmenter, "__call__"), (loader, "augment_batch")],
    "forward and backward": [(TrainStep, "_forward"), (torch.Tensor, "backward")],
    "optimiser": [(Muon, "_update"), (torch.optim.AdamW, "step")],
    "validation": [(Trainer, "validate")],
    "closing": [(pipeline, "finish")],
}


def compare_with_convnet(folder: Path, budget: int) -> None:
    """Train the peer and then our default network from scratch. Each is a whole process with `budget` seconds."""
    peer = run_python(CONVNET_SCRIPT, folder, budget)
    print_json(data=folder.name, budget=budget, name="convnet", seconds=round(peer.seconds), **peer.json())
    train_from_scratch("--weights none", folder, budget)


def train_from_scratch(name: str, folder: Path, budget: int, *flags: str) -> None:
    """Run `sightsmith train --weights none` with a budget in seconds, and print its figures."""
    run = Path(f"{folder.name}-in-{budget}s")
    process = run_sightsmith(
        "train", folder, "--out", run, "--overwrite", "--weights", "none", "--time", budget, *flags
    )
    metrics = read_metrics(run)
    history = json.loads((run / "history.json").read_text())
    print_json(
        data=folder.name,
        budget=budget,
        name=name,
        seconds=round(process.seconds),
        test=metrics["test"]["top1"],
        validation=metrics["top1"],
        epochs=len(history),
    )


def compare_in_five_minutes(data: Path) -> None:
    compare_with_convnet(unpack_cifar(data), budget=5 * 60)


def compare_in_half_an_hour(data: Path) -> None:
    compare_with_convnet(unpack_cifar(data), budget=30 * 60)


def compare_on_eurosat(data: Path) -> None:
    """Give one minute each to the peer, to our default network and to `coatnet-mini`."""
    budget = 60
    compare_with_convnet(data / "eurosat", budget)
    train_from_scratch("coatnet", data / "eurosat", budget, "--model", "coatnet-mini")


def profile_one_epoch(data: Path) -> None:
    """Print the seconds in each part of a run, and the step's rate as a share of the best in a matrix product."""
    seconds_by_part = install_timers()
    keep_freed_memory()
    model = sightsmith.train(unpack_cifar(data), "profile", weights="none", epochs=1, overwrite=True)

    picture_count = len(json.loads(Path("profile/split.json").read_text())["train"])
    multiply_adds_per_picture = sightsmith.describe_model(model.config.spec, classes=10)["multiply_adds"]
    multiply_adds = FORWARD_PASSES_PER_STEP * picture_count * multiply_adds_per_picture
    training_rate = multiply_adds / seconds_by_part["forward and backward"]
    # One timing of the matrix product is so short that a moment's other work can halve its rate.
    best_rate = max(matrix_rate(CPU, choose_precision("auto", CPU)) for _ in range(50))
    print_json(
        seconds={part: round(seconds, 1) for part, seconds in seconds_by_part.items()},
        of_matrix_rate=round(training_rate / best_rate, 2),
    )


def install_timers() -> dict[str, float]:
    """Wrap each of `PROFILED_FUNCTIONS` in a timer, for good. Return the totals by part, which their calls add to."""
    seconds_by_part: dict[str, float] = defaultdict(float)

    def with_timer(function: Callable[..., Any], part: str) -> Callable[..., Any]:
        def timed_function(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            seconds_by_part[part] += time.perf_counter() - started
            return result

        return timed_function

    for part, functions in PROFILED_FUNCTIONS.items():
        for owner, name in functions:
            setattr(owner, name, with_timer(getattr(owner, name), part))
    return seconds_by_part


if __name__ == "__main__":
    measurements = {
        "five_minutes": compare_in_five_minutes,
        "half_hour": compare_in_half_an_hour,
        "eurosat": compare_on_eurosat,
        "profile": profile_one_epoch,
    }
    main(measurements, __doc__)
