"""sightsmith beside timm, for docs/performance.md. A line of JSON for each row goes to standard output.

    python benchmarks/speed.py DATA WORK [GROUP...]

DATA holds flowers/{train,test}. Inception and CoAtNet run with random weights, the same on both sides.
"""

import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from harness import compare, emit, main, python, race, sightsmith
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import save_file
from timm.data import create_transform, resolve_model_data_config

import sightsmith as api
from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.exporting.quantisation import quantised
from sightsmith.images.decoding import MAX_PIXELS, preview
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import autocast, choose_precision
from sightsmith.model.engines.program import Normalise, export_to_onnx
from sightsmith.model.engines.runtimes import OPENVINO_BF16, installed_runtimes, open_engine
from sightsmith.support.machine import keep_freed_memory
from sightsmith.training.config import TrainConfig
from sightsmith.training.distributed.parallel_network import ParallelNetwork
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.recipes import Recipe

HERE = Path(__file__).resolve()
PEERS = HERE.with_name("peers.py")
NETWORKS = {"inception-v3": "inception_v3.tv_in1k", "coatnet-0-rw": "coatnet_0_rw_224.sw_in1k"}
LAST = torch.channels_last
CPU = torch.device("cpu")
FASTEST = choose_precision("auto", CPU)


def random_checkpoint(name, data):
    """With BatchNorm statistics taken from photos, so that activations have the sizes of a trained network's."""
    file = Path(f"{name}.safetensors")
    torch.manual_seed(0)
    model = timm.create_model(NETWORKS[name])
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    transform = create_transform(**resolve_model_data_config(model))
    with torch.no_grad():
        model(torch.stack([transform(Image.open(photo)) for photo in photos(data, 8)]))
    save_file(model.state_dict(), file)
    return model.eval(), file


def photos(data, count):
    files = sorted((data / "flowers/train").glob("*/*"))
    return files[:: len(files) // count][:count]


def predicting(data):
    folder = data / "flowers/train"
    for name, theirs in NETWORKS.items():
        _, file = random_checkpoint(name, data)
        ours = partial(sightsmith, "predict", name, folder, "--weights", file, "--format", "jsonl")
        shutil.rmtree("cache", ignore_errors=True)
        cold = ours().seconds
        rounds = [(python(PEERS, "predict", theirs, file, folder).seconds, ours().seconds) for _ in range(2)]
        compare(f"predict {name}", dict(zip(("timm", "warm"), zip(*rounds, strict=True), strict=True)))
        compare(f"predict {name}", {"timm": [rounds[0][0]], "cold": [cold]})


def prepared(name, data):
    theirs, file = random_checkpoint(name, data)
    program = api.load(name, weights=file, device="cpu").runner.program
    read = program.preprocessing.read
    return theirs, program, np.stack([program.preprocessing.pixels(read(photo)) for photo in photos(data, 8)])


def networks(data):
    for name in NETWORKS:
        theirs, program, pixels = prepared(name, data)
        by_hand = torch.nn.Sequential(Normalise(program.preprocessing), theirs).eval()
        graphs = {"timm": export_to_onnx(by_hand, torch.from_numpy(pixels)), "ours": program.graph()}
        for engine in installed_runtimes() + [OPENVINO_BF16] * (FASTEST == "bf16"):
            rivals = {side: partial(open_engine(engine, graph), pixels) for side, graph in graphs.items()}
            race(f"{name} on {engine}", rivals, 11)


def int8(data):
    keep_freed_memory()  # for both sides
    theirs, program, pixels = prepared("inception-v3", data)
    graph = quantised(program.graph(), pixels)
    peer = torch.inference_mode()(partial(theirs.to(memory_format=LAST), program.preprocessing.normalise(pixels, CPU)))
    race(
        "int8", {"timm": peer, **{name: partial(open_engine(name, graph), pixels) for name in installed_runtimes()}}, 11
    )


def training_step(name, side, batch_size, size=None, precision="fp32"):
    """Forward, backward and fused AdamW, channels-last, with no auxiliary head."""
    if side == "timm":
        model = timm.create_model(NETWORKS[name], **({"img_size": size} if size else {})).to(memory_format=LAST)
    else:
        model = api.create_model(name, size=size, **({"auxiliary": "none"} if "inception" in name else {}))
        ParallelNetwork(model, TrainConfig(), ProcessGroup(CPU, ProcessShare()))
    side_length = size or timm.get_pretrained_cfg(NETWORKS[name]).input_size[1]
    pictures = torch.randn(batch_size, 3, side_length, side_length).to(memory_format=LAST)
    optimizer = torch.optim.AdamW(model.parameters(), Recipe().lr, fused=True)

    def step():
        with autocast(precision, CPU):
            loss = torch.nn.functional.cross_entropy(model(pictures), torch.arange(batch_size))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def steps(_):
    keep_freed_memory()  # for both sides
    for name in NETWORKS:
        for precision in dict.fromkeys(("fp32", FASTEST)):
            rivals = {side: training_step(name, side, 8, precision=precision) for side in ("timm", "ours")}
            race(f"step {name} in {precision}", rivals, 7)


def memory(_):
    """Each in its own process; ours with the allocator setting of the command line."""
    peaks = {}
    for side, setup in {"timm": "", "ours": "keep_freed_memory(); "}.items():
        code = f"from speed import *; {setup}step = training_step('coatnet-0-rw', '{side}', 8, 384); step(); step()"
        peaks[side] = python("-c", f"import sys; sys.path.insert(0, {str(HERE.parent)!r}); {code}").peak_mb
    emit(name="peak memory at 384", megabytes=peaks)


def large_photos(data):
    """Write 12-megapixel JPEG files: enlarged photos, with the fine texture of others and a camera's grain.

    Every third is stored on its side, as a phone stores an upright photo.
    """
    random = np.random.default_rng(0)
    mosaic = Image.new("RGB", (4000, 3000))
    for number, photo in enumerate(photos(data, 300)):
        patch = ImageOps.fit(Image.open(photo).convert("RGB"), (200, 200))
        mosaic.paste(patch, (number % 20 * 200, number // 20 * 200))
    texture = np.asarray(mosaic, np.float32) - np.asarray(mosaic.reduce(8).resize(mosaic.size))
    files = []
    for number, photo in enumerate(photos(data, 6)):
        subject = np.asarray(Image.open(photo).convert("RGB").resize(mosaic.size))
        pixels = subject + texture / 2 + random.normal(0, 4, (3000, 4000, 1))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if number % 3 == 2 else 1
        files.append(Path(f"large-{number}.jpg"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(files[-1], quality=92, exif=exif)
    return files


def decoding(data):
    """Time the way from a large file to the network's input, and on to its features, in CPU seconds for six photos.

    "preview" lets the JPEG decoder shrink the picture, which is the fastest way but gives other pixels.
    """
    files = large_photos(data)
    megabytes = np.mean([file.stat().st_size for file in files]) / 1e6
    ours = Preprocessing(size=(224, 224), crop_fraction=0.875)
    theirs = create_transform(224, interpolation="bicubic", crop_pct=0.875)
    network = timm.create_model("vit_small_patch14_dinov2", img_size=224).eval()

    def timms():
        return torch.stack([theirs(ImageOps.exif_transpose(Image.open(file))) for file in files])

    def whole():
        return ours.normalise(np.stack([ours.pixels(ours.read(file)) for file in files]), CPU)

    def previewed():
        pictures = (preview(file, MAX_PIXELS, ours.least_side) for file in files)
        return ours.normalise(np.stack([ours.pixels(picture) for picture in pictures]), CPU)

    @torch.inference_mode()
    def features(read):
        return network(read())

    readers = {"timm": timms, "ours": whole, "preview": previewed}
    race(f"12-megapixel JPEGs of {megabytes:.1f} MB, from Python", readers, 7, clock=time.process_time)
    keep_freed_memory()  # this lasts, so this group comes last
    race("the same with the command line's allocator", readers, 7, clock=time.process_time)
    with_network = {name: partial(features, read) for name, read in readers.items()}
    race("and through the default network", with_network, 7, clock=time.process_time)


if __name__ == "__main__":
    main((predicting, networks, int8, steps, memory, decoding), __doc__)
