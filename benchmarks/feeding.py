"""Measure how many pictures a second reach a network from JPEG files, beside timm.

    python benchmarks/feeding.py WORK [DEVICE] [MEASUREMENT...]

It needs no download: it writes its own files into WORK, and the weights are random. On a CPU everything runs at a tiny
size, which only shows that the script works, unless `loader` is the one measurement named.

The first line of JSON names the device. The others hold pictures a second, and `of_timm` is our rate over timm's.

- loader: the training loader alone, on one core.
- training: steps fed from `files`, and from a `synthetic` batch that is on the device already.
- prediction: from the first file to the last answer.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import timm
import torch
from harness import print_json
from PIL import Image
from timm.data import create_dataset, create_loader, resolve_model_data_config
from torch import Tensor, nn

import sightsmith
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import autocast, choose_device, choose_precision, to_device
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.catalogue import CATALOGUE, find_spec
from sightsmith.support.parallel import default_workers
from sightsmith.tasks import DEFAULT_TASK
from sightsmith.training.config import TrainConfig
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.loader import Batch, Loader
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import RECIPES
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Batching

CLASSES = ["a", "b"]
RECIPE = RECIPES["scratch"]  # It has AdamW, random crops and flips, and timm's side is set up to match.
DISTINCT_PHOTOS = 100  # Further files repeat these, since nothing here looks at their content.
LOADER_SIDE = 224  # the size of the pictures when the loader is timed alone

BatchConsumer = Callable[[Tensor, Tensor], None]  # It takes a batch's pictures and labels.


def write_photos(folder: Path, count: int) -> None:
    """Write made-up JPEG files into class folders. They have about the pixels and the bytes of ImageNet's."""
    random = np.random.default_rng(0)
    contents = []
    for number in range(count):
        file = folder / CLASSES[number % 2] / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number < DISTINCT_PHOTOS:
            make_photo(random).save(file, quality=90)
            contents.append(file.read_bytes())
        else:
            file.write_bytes(contents[number % DISTINCT_PHOTOS])


def make_photo(random: np.random.Generator) -> Image.Image:
    """Return a 500×375 picture of smooth blotches of colour, with grain."""
    colours = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
    blotches = np.asarray(colours.resize((500, 375), Image.Resampling.BICUBIC))
    pixels = blotches + random.normal(0, 12, blotches.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


class FeedingBenchmark:
    """The three measurements, on one device and one folder of photos. Making it writes the photos."""

    def __init__(self, folder: Path, device: torch.device, tiny: bool) -> None:
        self.folder = folder
        self.device = device
        self.precision = choose_precision("auto", device)
        if tiny:
            self.side_by_model = {"coatnet-nano-rw": 64}
            self.batch_size = 4
            self.steps = 4
            self.workers = 0
        else:
            self.side_by_model = {"inception-v3": 299, "coatnet-0-rw": 224}
            self.batch_size = 64
            self.steps = 24 if device.type == "cpu" else 120  # At this size, a CPU times only the loader.
            self.workers = default_workers()

        write_photos(folder, self.batch_size * self.steps)
        self.pictures = find_splits(folder, DataOptions())["train"]

    def measure_loader(self) -> None:
        """Print the rates of both training loaders, on one core and with no network behind them."""

        def discard(pictures: Tensor, labels: Tensor) -> None:
            pass

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        our_rate = self._rate(self._our_batches(LOADER_SIDE, workers=0), discard)
        timm_rate = self._rate(self._timm_batches(LOADER_SIDE, workers=0, is_training=True), discard)
        torch.set_num_threads(threads)
        print_json(name="the loader on one core", ours=our_rate, timm=timm_rate, of_timm=round(our_rate / timm_rate, 2))

    def measure_training(self) -> None:
        """Print the rates of training for each model."""
        for name, side in self.side_by_model.items():
            self._compare_training(name, side)

    @torch.inference_mode()
    def measure_prediction(self) -> None:
        """Print the rates of prediction for each model."""
        for name, side in self.side_by_model.items():
            self._compare_prediction(name, side)

    def _compare_training(self, name: str, side: int) -> None:
        """Time our training on one repeated batch and on the files, and timm's on the files."""
        our_step = self._our_step(name, side)
        timm_step = self._timm_step(name, side)

        first_batch = next(self._our_batches(side, self.workers))
        synthetic_rate = self._rate(repeat(first_batch, self.steps), our_step)
        our_rate = self._rate(self._our_batches(side, self.workers), our_step)
        timm_rate = self._rate(self._timm_batches(side, self.workers, is_training=True), timm_step)
        print_json(
            name="training",
            model=name,
            synthetic=synthetic_rate,
            files=our_rate,
            timm=timm_rate,
            of_synthetic=round(our_rate / synthetic_rate, 2),
            of_timm=round(our_rate / timm_rate, 2),
        )

    def _compare_prediction(self, name: str, side: int) -> None:
        """Time both sides from the first file to the last answer. Only the second time through counts."""
        spec = find_spec(name, side)
        peer = self._timm_network(name, side).eval()
        crop_fraction = resolve_model_data_config(peer)["crop_pct"]
        config = ModelConfig(name, spec, CLASSES, Preprocessing(size=spec.size, crop_fraction=crop_fraction))
        model = sightsmith.Classifier(config, spec.build(len(CLASSES)), Compute(self.device))
        files = [example.source for example in self.pictures.in_order()]

        for _ in range(2):
            started = time.perf_counter()
            model.predict(files)
            our_seconds = time.perf_counter() - started

            started = time.perf_counter()
            self._predict_with_timm(peer, side, crop_fraction)
            timm_seconds = time.perf_counter() - started

        print_json(
            name="prediction",
            model=name,
            engine=model.runner.name,
            ours=round(len(files) / our_seconds, 1),
            timm=round(len(files) / timm_seconds, 1),
            of_timm=round(timm_seconds / our_seconds, 2),
        )

    def _rate(self, batches: Iterable[Batch], consume: BatchConsumer) -> float:
        """Pass each batch to `consume`, and return the pictures a second. The first quarter is a warm-up."""
        warm_up_steps = self.steps // 4
        times = []
        for number, batch in enumerate(batches, 1):
            consume(*batch)
            if number in (warm_up_steps, self.steps):
                torch.zeros(1, device=self.device).item()  # Reading a value waits for the device.
                times.append(time.perf_counter())
        started, ended = times
        return round((self.steps - warm_up_steps) * self.batch_size / (ended - started), 1)

    def _our_batches(self, side: int, workers: int) -> Iterator[Batch]:
        """Return one epoch of augmented batches from our loader."""
        reader = Reader(Preprocessing(size=(side, side)), DecodeOptions(workers=workers))
        loader = Loader(reader, LabelEncoder(CLASSES), self.device, ProcessShare())
        batching = Batching(self.batch_size, passes=1, processes=1, steps_per_epoch=self.steps)
        return loader.training_batches(self.pictures, RECIPE.augmentation, batching, seed="0", first_step=0)

    def _our_step(self, name: str, side: int) -> BatchConsumer:
        """Return a function that takes our training step on a new network, which has no auxiliary head."""
        network = find_spec(name, side).for_training(None, auxiliary_heads=False).build(len(CLASSES))
        objective = Objective(RECIPE, DEFAULT_TASK, [1, 1], self.device)
        group = ProcessGroup(self.device, ProcessShare())
        train_step = TrainStep(network, objective, TrainConfig(), self.precision, group)

        def step(pictures: Tensor, labels: Tensor) -> None:
            train_step([(pictures, labels)], passes=1, lr=1e-3, random=Random(0))

        return step

    def _timm_batches(self, side: int, workers: int, **options: Any) -> Iterable[Batch]:
        """Return timm's loader for the photos, with further options for `create_loader`."""
        return create_loader(
            create_dataset("", str(self.folder)),
            (3, side, side),
            self.batch_size,
            num_workers=workers,
            persistent_workers=False,
            pin_memory=self.device.type == "cuda",
            device=self.device,
            interpolation="bicubic",
            scale=(0.5, 1),
            color_jitter=None,
            **options,
        )

    def _timm_network(self, name: str, side: int) -> nn.Module:
        """Return timm's version of one of our networks, on the device."""
        timm_name = CATALOGUE[name].checkpoint
        assert timm_name
        size_option: dict[str, Any] = {"img_size": side} if "coatnet" in name else {}
        return to_device(timm.create_model(timm_name, num_classes=len(CLASSES), **size_option), self.device)

    def _timm_step(self, name: str, side: int) -> BatchConsumer:
        """Return a function that takes a training step on timm's network, with label smoothing and clipping."""
        network = self._timm_network(name, side)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

        def step(pictures: Tensor, labels: Tensor) -> None:
            with autocast(self.precision, self.device):
                logits = network(pictures.contiguous(memory_format=torch.channels_last))
                loss = nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

        return step

    def _predict_with_timm(self, network: nn.Module, side: int, crop_fraction: float) -> Tensor:
        """Return the probabilities for all the photos, on the CPU, from timm's loader and network."""
        probabilities = []
        with autocast(self.precision, self.device):
            for pictures, _ in self._timm_batches(side, self.workers, crop_pct=crop_fraction):
                probabilities.append(network(pictures.contiguous(memory_format=torch.channels_last)).softmax(1))
            return torch.cat(probabilities).cpu()


def main(work: str | Path, device_name: str | None = None, *names: str) -> None:
    """Print the device, and run the named measurements, or all of them."""
    device = choose_device(device_name)
    description = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    print_json(device=description, torch=torch.__version__)

    benchmark = FeedingBenchmark(Path(work), device, tiny=device.type == "cpu" and names != ("loader",))
    measurements = {
        "loader": benchmark.measure_loader,
        "training": benchmark.measure_training,
        "prediction": benchmark.measure_prediction,
    }
    for name in names or measurements:
        measurements[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
