"""Measure learning from scratch, beside the plain convnet of `convnet.py` with the same time budget.

    python benchmarks/scratch.py DATA WORK [MEASUREMENT...]

DATA holds cifar10.tar.xz, and eurosat with train/ and test/. Each result is printed as a line of JSON.

- five_minutes: each side's real seconds, test accuracy and epochs on CIFAR-10, with a budget of five minutes. That is
  in bf16 if the processor is fast in it, and in fp32.
- half_hour: the same with thirty minutes, in the processor's best precision.
- eurosat: the same on eurosat with one minute, and also for `coatnet-mini`.
- profile: the seconds in each part of a run of one epoch on CIFAR-10.

On CIFAR-10 the two sides run at the same time, each on half of the cores, so that a change in the machine's speed
falls on both alike. This needs Linux.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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


def compare_at_the_same_time(folder: Path, budget: int, precision: str) -> None:
    """Train the peer and our default network from scratch, each as a whole process on its own half of the cores."""
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2
    os.environ["OMP_NUM_THREADS"] = str(half)

    def run_on(own_cores: list[int], work: Callable[[], None]) -> None:
        os.sched_setaffinity(0, own_cores)  # This binds only the calling thread, and the process that it starts.
        work()

    peer = partial(train_convnet, folder, budget, precision)
    ours = partial(train_from_scratch, f"--weights none in {precision}", folder, budget, "--precision", precision)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run_on, [cores[:half], cores[-half:]], [peer, ours]))
    del os.environ["OMP_NUM_THREADS"]


def train_convnet(folder: Path, budget: int, precision: str) -> None:
    """Run the peer with a budget in seconds, and print its figures."""
    peer = run_python(CONVNET_SCRIPT, folder, budget, precision)
    name = f"convnet in {precision}"
    print_json(data=folder.name, budget=budget, name=name, seconds=round(peer.seconds), **peer.json())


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
    for precision in dict.fromkeys([choose_precision("auto", CPU), "fp32"]):
        compare_at_the_same_time(unpack_cifar(data), 5 * 60, precision)


def compare_in_half_an_hour(data: Path) -> None:
    compare_at_the_same_time(unpack_cifar(data), 30 * 60, "auto")


def compare_on_eurosat(data: Path) -> None:
    """Give one minute each to the peer, to our default network and to `coatnet-mini`."""
    budget = 60
    train_convnet(data / "eurosat", budget, "auto")
    train_from_scratch("--weights none", data / "eurosat", budget)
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
