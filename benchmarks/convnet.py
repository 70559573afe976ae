"""The peer for learning from scratch: a plain convnet after the public CIFAR-10 speed runs. `scratch.py` runs it.

    python benchmarks/convnet.py DATA SECONDS PRECISION

DATA has class folders in train/ and test/, with pictures of one size. The seconds include loading and scoring.
PRECISION is auto, fp32 or bf16. It prints one line of JSON, with the accuracy on the test pictures (`test`) and the
number of `epochs` that it managed.

The first layer is frozen and whitens the pictures. Muon trains the other convolutions, and AdamW the rest. Both
learning rates fall linearly to zero as the time runs out.
"""

import time

STARTED = time.monotonic()  # The clock starts before torch is imported, as it does for `sightsmith train`.

import json  # noqa: E402
import sys  # noqa: E402
from collections.abc import Callable, Iterator  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from PIL import Image  # noqa: E402
from torch import Tensor, nn  # noqa: E402

from sightsmith.model.engines.hardware import autocast, choose_precision  # noqa: E402
from sightsmith.support.machine import keep_freed_memory  # noqa: E402

CPU = torch.device("cpu")
BATCH_SIZE = 256
MAX_SHIFT = 2  # Augmentation moves a picture by up to this many pixels each way.
WHITENING_PICTURES = 2000  # The first layer is computed from this many pictures.
ADAMW_LR = 0.006
MUON_LR = 0.1
MUON_MOMENTUM = 0.6


def read_pictures(folder: Path) -> tuple[Tensor, Tensor]:
    """Return the pictures in some class folders as N×3×H×W floats, and their class indices."""
    pictures = []
    labels = []
    for label, class_folder in enumerate(sorted(folder.iterdir())):
        for file in sorted(class_folder.iterdir()):
            pictures.append(np.asarray(Image.open(file).convert("RGB")))
            labels.append(label)
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).float(), torch.tensor(labels)


def whitening_layer(pictures: Tensor) -> nn.Conv2d:
    """Return a frozen convolution that whitens 2×2 patches. It has each of their 12 eigenvectors with both signs."""
    patches = F.unfold(pictures, 2).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)

    layer = nn.Conv2d(3, 24, 2)
    layer.weight.data = torch.cat([filters, -filters])
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer.requires_grad_(False)


def convolution_layers(in_width: int, width: int, pool: bool) -> list[nn.Module]:
    """Return a 3×3 convolution and the layers that follow it. Its first `in_width` filters start as the identity."""
    convolution = nn.Conv2d(in_width, width, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight.data[:in_width])
    pooling = [nn.MaxPool2d(2)] if pool else []
    return [convolution, *pooling, nn.BatchNorm2d(width, momentum=0.4), nn.GELU()]


def build_network(whitening_pictures: Tensor, class_count: int) -> nn.Module:
    """Return the network: the whitening layer, three stages of two convolutions, and a linear head."""
    layers = [whitening_layer(whitening_pictures), nn.GELU()]
    for in_width, width in ((24, 64), (64, 128), (128, 128)):
        layers += convolution_layers(in_width, width, pool=True)
        layers += convolution_layers(width, width, pool=False)
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, class_count)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values brought near to 1, by three Newton–Schulz iterations."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix


@torch.no_grad()
def muon_step(weights: list[nn.Parameter], velocities: list[Tensor], lr: float) -> None:
    """Update the weights by Muon, which is Nesterov momentum with each update made orthogonal."""
    for weight, velocity in zip(weights, velocities, strict=True):
        assert weight.grad is not None
        velocity.mul_(MUON_MOMENTUM).add_(weight.grad)
        update = orthogonalise(weight.grad.add(velocity, alpha=MUON_MOMENTUM).flatten(1))
        weight.mul_(len(weight) ** 0.5 / weight.norm())  # This keeps the filters at a mean square norm of 1.
        weight.sub_(update.view(weight.shape), alpha=lr)


def augmented_batches(pictures: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield shifted pictures and their labels, without end. Each epoch mirrors those that the one before did not."""
    count, _, height, width = pictures.shape
    padded = F.pad(pictures, (MAX_SHIFT,) * 4, "reflect")
    count_in_whole_batches = max(1, count // BATCH_SIZE) * BATCH_SIZE
    is_mirrored = torch.rand(count) < 0.5
    while True:
        is_mirrored = ~is_mirrored
        for indices in torch.randperm(count)[:count_in_whole_batches].split(BATCH_SIZE):
            tops, lefts = torch.randint(2 * MAX_SHIFT + 1, (2, len(indices), 1))
            rows = tops + torch.arange(height)
            columns = lefts + torch.arange(width)
            columns = torch.where(is_mirrored[indices, None], columns.flip(1), columns)
            crops = padded[indices[:, None, None], :, rows[:, :, None], columns[:, None]]  # N×H×W×3
            yield crops.permute(0, 3, 1, 2), labels[indices]


def fit(
    network: nn.Module, pictures: Tensor, labels: Tensor, seconds_left: Callable[[float], float], precision: str
) -> int:
    """Train until no time is left, and return the number of pictures shown.

    `seconds_left` is called with the seconds that training has taken for each picture so far.
    """
    filters = [weight for weight in network.parameters() if weight.requires_grad and weight.ndim == 4]
    velocities = [torch.zeros_like(weight) for weight in filters]
    adamw = torch.optim.AdamW([weight for weight in network.parameters() if weight.ndim < 4], fused=True)

    started = time.monotonic()
    shown_count = 0
    for batch, targets in augmented_batches(pictures, labels):
        elapsed = time.monotonic() - started
        remaining = seconds_left(elapsed / shown_count if shown_count else 0)
        if remaining <= 0:
            break
        lr_factor = remaining / (remaining + elapsed)

        with autocast(precision, CPU):
            F.cross_entropy(network(batch).float(), targets, label_smoothing=0.2).backward()
        adamw.param_groups[0]["lr"] = ADAMW_LR * lr_factor
        adamw.step()
        muon_step(filters, velocities, MUON_LR * lr_factor)
        network.zero_grad()
        shown_count += len(batch)
    return shown_count


@torch.no_grad()
def accuracy(network: nn.Module, pictures: Tensor, labels: Tensor, precision: str) -> float:
    """Return the share of the pictures that the network labels correctly."""
    network.eval()
    with autocast(precision, CPU):
        predictions = torch.cat([network(batch).argmax(1) for batch in pictures.split(BATCH_SIZE)])
    return (predictions == labels).float().mean().item()


def main(data: Path, budget: float, precision: str) -> None:
    """Read the pictures, train and score, all within `budget` seconds of the script's start."""
    keep_freed_memory()
    torch.manual_seed(0)
    precision = choose_precision(precision, CPU)

    pictures, labels = read_pictures(data / "train")
    test_pictures, test_labels = read_pictures(data / "test")
    mean = pictures.mean((0, 2, 3), keepdim=True)
    deviation = pictures.std((0, 2, 3), keepdim=True)
    pictures = (pictures - mean) / deviation
    test_pictures = (test_pictures - mean) / deviation

    sample = torch.randperm(len(pictures))[:WHITENING_PICTURES]
    network = build_network(pictures[sample], class_count=int(labels.max()) + 1)

    def seconds_left(seconds_per_picture: float) -> float:
        # Time is kept back for scoring, whose forward pass costs about a third of a training step.
        scoring_seconds = len(test_pictures) * seconds_per_picture / 3
        return budget - (time.monotonic() - STARTED) - scoring_seconds

    shown_count = fit(network, pictures, labels, seconds_left, precision)
    top1 = accuracy(network, test_pictures, test_labels, precision)
    print(json.dumps({"test": round(top1, 4), "epochs": round(shown_count / len(pictures), 2)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
