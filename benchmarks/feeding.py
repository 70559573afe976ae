"""Pictures a second from JPEG files, beside timm and beside the same network on tensors that are already there.

    python benchmarks/feeding.py WORK [DEVICE] [GROUP...]

It needs no download: the files are made up and the weights are random. On the CPU everything runs small.
"""

import sys
import time
from itertools import repeat
from pathlib import Path
from random import Random

import numpy as np
import timm
import torch
from harness import emit
from PIL import Image
from timm.data import create_dataset, create_loader, resolve_model_data_config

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
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import RECIPES
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Batching

CLASSES, RECIPE = ["a", "b"], RECIPES["scratch"]  # AdamW, random crops and flips, on both sides


def write_photos(folder, count):
    """Of about ImageNet's size and weight. A hundred files are repeated, as nothing here looks at their content."""
    random, contents = np.random.default_rng(0), []
    for number in range(count):
        file = folder / CLASSES[number % 2] / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number < 100:
            smooth = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375), 3)
            Image.fromarray((smooth + random.normal(0, 12, (375, 500, 3))).clip(0, 255).astype(np.uint8)).save(
                file, quality=90
            )
            contents.append(file.read_bytes())
        else:
            file.write_bytes(contents[number % 100])


class Bench:
    def __init__(self, folder, device, small):
        self.folder, self.device, self.precision = folder, device, choose_precision("auto", device)
        self.batch, self.steps = (4, 4) if small else (64, 120)
        self.models = {"coatnet-nano-rw": 64} if small else {"inception-v3": 299, "coatnet-0-rw": 224}
        self.workers = 0 if small else default_workers()
        self.steps = 24 if device.type == "cpu" and not small else self.steps  # for the loader alone
        write_photos(folder, self.batch * self.steps)
        self.pictures = find_splits(folder, DataOptions())["train"]

    def rate(self, batches, work):
        """The first quarter of the batches is the warm-up."""
        times = []
        for number, batch in enumerate(batches, 1):
            work(*batch)
            if number in (self.steps // 4, self.steps):
                torch.zeros(1, device=self.device).item()  # waits for the device
                times.append(time.perf_counter())
        return round((self.steps - self.steps // 4) * self.batch / (times[1] - times[0]), 1)

    def ours(self, side):
        reader = Reader(Preprocessing(size=(side, side)), DecodeOptions(workers=self.workers))
        loader = Loader(reader, LabelEncoder(CLASSES), self.device, ProcessShare())
        return loader.training_batches(
            self.pictures, RECIPE.augmentation, Batching(self.batch, 1, 1, self.steps), "0", 0
        )

    def theirs(self, side, **options):
        pinned = self.device.type == "cuda"
        options |= {
            "num_workers": self.workers,
            "persistent_workers": False,
            "pin_memory": pinned,
            "device": self.device,
        }
        options |= {"interpolation": "bicubic", "scale": (0.5, 1), "color_jitter": None}
        return create_loader(create_dataset("", str(self.folder)), (3, side, side), self.batch, **options)

    def peer(self, name, side):
        sized = {"img_size": side} if "coatnet" in name else {}
        return to_device(timm.create_model(CATALOGUE[name].checkpoint, num_classes=2, **sized), self.device)

    def training(self):
        for name, side in self.models.items():
            self.train(name, side)

    def train(self, name, side):
        network = find_spec(name, side).for_training(None, auxiliary_heads=False).build(2)
        objective = Objective(RECIPE, DEFAULT_TASK, [1, 1], self.device)
        step = TrainStep(network, objective, TrainConfig(), self.precision, ProcessGroup(self.device, ProcessShare()))
        peer = self.peer(name, side)
        optimizer = torch.optim.AdamW(peer.parameters(), fused=True)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

        def our_step(*batch):
            step([batch], 1, 1e-3, Random(0))

        def their_step(pictures, labels):
            with autocast(self.precision, self.device):
                logits = peer(pictures.contiguous(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

        synthetic = self.rate(repeat(next(self.ours(side)), self.steps), our_step)
        ours, theirs = self.rate(self.ours(side), our_step), self.rate(self.theirs(side, is_training=True), their_step)
        ratios = {"of_synthetic": round(ours / synthetic, 2), "of_timm": round(ours / theirs, 2)}
        emit(name="training", model=name, synthetic=synthetic, files=ours, timm=theirs, **ratios)

    @torch.inference_mode()
    def prediction(self):
        """Each side is timed from the first file to the last answer, the second time through."""
        for name, side in self.models.items():
            spec, peer = find_spec(name, side), self.peer(name, side).eval()
            fraction = resolve_model_data_config(peer)["crop_pct"]
            config = ModelConfig(name, spec, CLASSES, Preprocessing(size=spec.size, crop_fraction=fraction))
            model = sightsmith.Classifier(config, spec.build(2), Compute(self.device))
            files, seconds = [example.source for example in self.pictures.in_order()], {}
            for _ in range(2):
                began = time.perf_counter()
                model.predict(files)
                seconds["ours"], began = time.perf_counter() - began, time.perf_counter()
                with autocast(self.precision, self.device):
                    batches = self.theirs(side, crop_pct=fraction)
                    torch.cat(
                        [peer(x.contiguous(memory_format=torch.channels_last)).softmax(1) for x, _ in batches]
                    ).cpu()
                seconds["timm"] = time.perf_counter() - began
            rates = {key: round(len(files) / value, 1) for key, value in seconds.items()}
            emit(
                name="prediction",
                model=name,
                engine=model.runner.name,
                **rates,
                of_timm=round(seconds["timm"] / seconds["ours"], 2),
            )

    def loader(self):
        """Alone and on one core, at 224 px."""
        workers, threads, self.workers = self.workers, torch.get_num_threads(), 0
        torch.set_num_threads(1)
        ours, theirs = (self.rate(b, lambda *_: None) for b in (self.ours(224), self.theirs(224, is_training=True)))
        emit(name="the loader on one core", ours=ours, timm=theirs, of_timm=round(ours / theirs, 2))
        self.workers = workers
        torch.set_num_threads(threads)


def main(work, device=None, *groups):
    device = choose_device(device)
    emit(device=torch.cuda.get_device_name(device) if device.type == "cuda" else str(device), torch=torch.__version__)
    bench = Bench(Path(work), device, small=device.type == "cpu" and groups != ("loader",))
    for group in groups or ("loader", "training", "prediction"):
        getattr(bench, group)()


if __name__ == "__main__":
    main(*sys.argv[1:])
