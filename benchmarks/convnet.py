"""The peer for learning from scratch: a plain convnet after the public CIFAR-10 speed runs.

    python benchmarks/convnet.py DATA SECONDS

DATA has class folders in train/ and test/. The seconds include loading and scoring. It prints a line of JSON.
"""

import time

BEGAN = time.monotonic()  # before torch is imported, as for `sightsmith train`

import json  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from PIL import Image  # noqa: E402
from torch import nn  # noqa: E402

from sightsmith.model.engines.hardware import autocast, choose_precision  # noqa: E402
from sightsmith.support.machine import keep_freed_memory  # noqa: E402

BATCH, REACH = 256, 2
CPU = torch.device("cpu")


def read(folder):
    classes = sorted(folder.iterdir())
    pairs = [(file, number) for number, kind in enumerate(classes) for file in sorted(kind.iterdir())]
    pixels = torch.from_numpy(np.stack([np.asarray(Image.open(file).convert("RGB")) for file, _ in pairs]))
    return pixels.permute(0, 3, 1, 2).float(), torch.tensor([number for _, number in pairs])


def whitening(pictures):
    layer = nn.Conv2d(3, 24, 2)
    patches = F.unfold(pictures, 2).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    layer.weight.data = torch.cat([filters, -filters])
    nn.init.zeros_(layer.bias)
    return layer.requires_grad_(False)


def convolution(in_width, width, pool):
    layer = nn.Conv2d(in_width, width, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight.data[:in_width])
    return [layer, *[nn.MaxPool2d(2)] * pool, nn.BatchNorm2d(width, momentum=0.4), nn.GELU()]


def network(pictures, classes):
    layers = [whitening(pictures), nn.GELU()]
    for in_width, width in ((24, 64), (64, 128), (128, 128)):
        layers += convolution(in_width, width, True) + convolution(width, width, False)
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@torch.no_grad()
def muon(weights, velocities, rate):
    for weight, velocity in zip(weights, velocities, strict=True):
        x = weight.grad.add(velocity.mul_(0.6).add_(weight.grad), alpha=0.6).flatten(1)
        x = x / (x.norm() + 1e-7)
        for _ in range(3):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
        weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(x.view(weight.shape), alpha=rate)


def batches(pictures, labels):
    """Each epoch mirrors the pictures that the one before did not."""
    padded, (height, width) = F.pad(pictures, (REACH,) * 4, "reflect"), pictures.shape[2:]
    mirrored = torch.rand(len(pictures)) < 0.5
    while True:
        mirrored = ~mirrored
        order = torch.randperm(len(pictures))
        for chosen in order[: max(1, len(order) // BATCH) * BATCH].split(BATCH):
            down, across = torch.randint(2 * REACH + 1, (2, len(chosen), 1))
            rows, columns = down + torch.arange(height), across + torch.arange(width)
            columns = torch.where(mirrored[chosen, None], columns.flip(1), columns)
            shifted = padded[chosen[:, None, None], :, rows[:, :, None], columns[:, None]]
            yield shifted.permute(0, 3, 1, 2), labels[chosen]


def fit(model, pictures, labels, seconds_left, precision):
    """`seconds_left` takes the time of a picture's step. Returns the number of pictures shown."""
    filters = [weight for weight in model.parameters() if weight.requires_grad and weight.ndim == 4]
    velocities = [torch.zeros_like(weight) for weight in filters]
    adam = torch.optim.AdamW([weight for weight in model.parameters() if weight.ndim < 4], fused=True)
    began, shown = time.monotonic(), 0
    for batch, targets in batches(pictures, labels):
        spent = time.monotonic() - began
        if (left := seconds_left(spent / shown if shown else 0)) <= 0:
            return shown
        share = left / (left + spent)
        with autocast(precision, CPU):
            F.cross_entropy(model(batch).float(), targets, label_smoothing=0.2).backward()
        adam.param_groups[0]["lr"] = 0.006 * share
        adam.step()
        muon(filters, velocities, 0.1 * share)
        model.zero_grad()
        shown += len(batch)


@torch.no_grad()
def accuracy(model, pictures, labels, precision):
    with autocast(precision, CPU):
        answers = torch.cat([model.eval()(batch).argmax(1) for batch in pictures.split(BATCH)])
    return (answers == labels).float().mean().item()


def main(folder, seconds):
    keep_freed_memory()
    torch.manual_seed(0)
    (pictures, labels), (tests, answers) = read(folder / "train"), read(folder / "test")
    mean, deviation = pictures.mean((0, 2, 3), keepdim=True), pictures.std((0, 2, 3), keepdim=True)
    pictures, tests, precision = (
        (pictures - mean) / deviation,
        (tests - mean) / deviation,
        choose_precision("auto", CPU),
    )
    model = network(pictures[torch.randperm(len(pictures))[:2000]], int(labels.max()) + 1)

    def seconds_left(each):
        return seconds - (time.monotonic() - BEGAN) - len(tests) * each / 3

    shown = fit(model, pictures, labels, seconds_left, precision)
    top1 = accuracy(model, tests, answers, precision)
    print(json.dumps({"test": round(top1, 4), "epochs": round(shown / len(pictures), 2)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
