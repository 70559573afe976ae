"""Time sightsmith beside timm on the CPU, for docs/performance.md.

    python benchmarks/speed.py DATA WORK [MEASUREMENT...]

DATA holds flowers/train. The networks have random weights, so nothing is downloaded. Each result is printed as a line
of JSON. Its `seconds` and `ratios` are [median, least, greatest] over the rounds, and a ratio is timm's time over ours.

- predicting: the whole `predict` command on 1,000 photos, with the cache warm and cold.
- networks: each side's ONNX graph, on each installed engine.
- int8: our quantised Inception-v3 beside timm's in eager PyTorch.
- steps: one training step.
- memory: the peak `megabytes` of training steps at 384 px.
- decoding: the way from a 12-megapixel JPEG file to a network's input.

`int8`, `steps` and `decoding` switch to the command line's allocator setting, which lasts for the rest of the process.
So run `decoding` alone, since its first row is meant to be taken without that setting.
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from harness import main, print_comparison, print_json, run_python, run_sightsmith, time_in_turn
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import save_file
from timm.data import create_transform, resolve_model_data_config
from torch import Tensor, nn

import sightsmith
from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.exporting.quantisation import quantise_trunk
from sightsmith.images.decoding import MAX_PIXELS, preview
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import autocast, choose_precision
from sightsmith.model.engines.program import Normalise, Program, export_to_onnx
from sightsmith.model.engines.runtimes import OPENVINO_BF16, installed_runtimes, open_engine
from sightsmith.support.machine import keep_freed_memory
from sightsmith.training.config import TrainConfig
from sightsmith.training.distributed.parallel_network import ParallelNetwork
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.recipes import Recipe

SCRIPT_FOLDER = Path(__file__).resolve().parent
TIMM_NAMES = {"inception-v3": "inception_v3.tv_in1k", "coatnet-0-rw": "coatnet_0_rw_224.sw_in1k"}
CPU = torch.device("cpu")
FASTEST_PRECISION = choose_precision("auto", CPU)
BATCH_SIZE = 8

LARGE_WIDTH = 4000
LARGE_HEIGHT = 3000
MOSAIC_PATCH_SIDE = 200
EXIF_UPRIGHT = 1
EXIF_ON_ITS_SIDE = 6

# This takes two training steps at 384 px, in a process of its own.
MEMORY_SCRIPT = """
import sys
sys.path.insert(0, {folder!r})
import speed
{setup}
step = speed.make_training_step("coatnet-0-rw", {library!r}, side=384)
step()
step()
"""


class NetworkPair(NamedTuple):
    """One network in timm and in sightsmith, with the same weights, and a batch to run it on."""

    timm_network: nn.Module
    program: Program  # our network together with its preprocessing
    pixels: np.ndarray  # photos that are resized but not normalised, as N×H×W×3 bytes


def pick_photos(data: Path, count: int) -> list[Path]:
    """Return `count` photos of flowers, spread evenly over the classes."""
    files = sorted((data / "flowers/train").glob("*/*"))
    return files[:: len(files) // count][:count]


def write_random_weights(name: str, data: Path) -> tuple[nn.Module, Path]:
    """Return timm's network with random weights, and the file that they are saved in.

    BatchNorm's statistics are taken from photos, so that the activations are as large as in a trained network.
    """
    torch.manual_seed(0)
    network = timm.create_model(TIMM_NAMES[name])
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # One batch then sets the statistics.
    transform = create_transform(**resolve_model_data_config(network))
    with torch.no_grad():
        network(torch.stack([transform(Image.open(photo)) for photo in pick_photos(data, BATCH_SIZE)]))

    file = Path(f"{name}.safetensors")
    save_file(network.state_dict(), file)
    return network.eval(), file


def make_network_pair(name: str, data: Path) -> NetworkPair:
    """Build timm's network with random weights, and load those into ours."""
    timm_network, weights = write_random_weights(name, data)
    model = sightsmith.load(name, weights=weights, device="cpu")
    assert isinstance(model, sightsmith.Classifier)
    program = model.runner.program
    preprocessing = program.preprocessing
    pixels = np.stack([preprocessing.pixels(preprocessing.read(photo)) for photo in pick_photos(data, BATCH_SIZE)])
    return NetworkPair(timm_network, program, pixels)


def time_predict_command(data: Path) -> None:
    """Time `sightsmith predict` beside `peers.py predict`: once with an empty cache, and then in two rounds."""
    folder = data / "flowers/train"
    for name, timm_name in TIMM_NAMES.items():
        _, weights = write_random_weights(name, data)
        run_timm = partial(run_python, SCRIPT_FOLDER / "peers.py", "predict", timm_name, weights, folder)
        run_ours = partial(run_sightsmith, "predict", name, folder, "--weights", weights, "--format", "jsonl")

        shutil.rmtree("cache", ignore_errors=True)
        cold_seconds = run_ours().seconds
        timm_seconds = []
        warm_seconds = []
        for _ in range(2):
            timm_seconds.append(run_timm().seconds)
            warm_seconds.append(run_ours().seconds)

        print_comparison(f"predict {name}", {"timm": timm_seconds, "warm": warm_seconds})
        print_comparison(f"predict {name}", {"timm": timm_seconds[:1], "cold": [cold_seconds]})


def time_onnx_graphs(data: Path) -> None:
    """Time our graph beside timm's network as it is exported by hand, with both on the same engine."""
    engines = list(installed_runtimes())
    if FASTEST_PRECISION == "bf16":
        engines.append(OPENVINO_BF16)

    for name in TIMM_NAMES:
        timm_network, program, pixels = make_network_pair(name, data)
        timm_on_pixels = nn.Sequential(Normalise(program.preprocessing), timm_network).eval()
        graphs = {"timm": export_to_onnx(timm_on_pixels, torch.from_numpy(pixels)), "ours": program.graph()}
        for engine in engines:
            contenders = {library: partial(open_engine(engine, graph), pixels) for library, graph in graphs.items()}
            time_in_turn(f"{name} on {engine}", contenders, rounds=11)


def time_int8(data: Path) -> None:
    """Time our INT8 Inception-v3 on each engine, beside timm's in eager PyTorch with channels last."""
    keep_freed_memory()  # Both sides gain from this.
    timm_network, program, pixels = make_network_pair("inception-v3", data)
    graph = quantise_trunk(program.graph(), pixels)
    timm_network.to(memory_format=torch.channels_last)
    pictures = program.preprocessing.normalise(pixels, CPU)

    @torch.inference_mode()
    def run_timm() -> Tensor:
        return timm_network(pictures)

    engines = {name: partial(open_engine(name, graph), pixels) for name in installed_runtimes()}
    time_in_turn("int8", {"timm": run_timm, **engines}, rounds=11)


def build_for_training(name: str, library: str, side: int | None) -> nn.Module:
    """Return the network of the library "timm" or "ours", with channels last and no auxiliary head."""
    options: dict[str, Any]
    if library == "timm":
        options = {"img_size": side} if side else {}
        return timm.create_model(TIMM_NAMES[name], **options).to(memory_format=torch.channels_last)

    options = {"auxiliary": "none"} if "inception" in name else {}
    network = sightsmith.create_model(name, size=side, **options)
    ParallelNetwork(network, TrainConfig(), ProcessGroup(CPU, ProcessShare()))  # This sets the network up in place.
    return network


def make_training_step(name: str, library: str, side: int | None = None, precision: str = "fp32") -> Callable[[], None]:
    """Return a function that runs forward, backward and fused AdamW on one batch of random pixels.

    Without `side`, the pictures have the size that the network's public weights were trained at.
    """
    network = build_for_training(name, library, side)
    if side is None:
        timm_config = timm.get_pretrained_cfg(TIMM_NAMES[name])
        assert timm_config
        side = timm_config.input_size[1]
    pictures = torch.randn(BATCH_SIZE, 3, side, side).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), Recipe().lr, fused=True)

    def step() -> None:
        with autocast(precision, CPU):
            loss = nn.functional.cross_entropy(network(pictures), torch.arange(BATCH_SIZE))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_training_steps(_data: Path) -> None:
    """Time each network's training step in fp32, and also in half precision if this CPU is faster in that."""
    keep_freed_memory()  # Both sides gain from this.
    precisions = ["fp32"] if FASTEST_PRECISION == "fp32" else ["fp32", FASTEST_PRECISION]
    for name in TIMM_NAMES:
        for precision in precisions:
            steps = {library: make_training_step(name, library, precision=precision) for library in ("timm", "ours")}
            time_in_turn(f"step {name} in {precision}", steps, rounds=7)


def measure_training_memory(_data: Path) -> None:
    """Print each side's peak memory in training. Ours has the allocator setting that our command line makes."""
    peaks = {}
    for library, setup in {"timm": "", "ours": "speed.keep_freed_memory()"}.items():
        script = MEMORY_SCRIPT.format(folder=str(SCRIPT_FOLDER), setup=setup, library=library)
        peaks[library] = run_python("-c", script).peak_mb
    print_json(name="peak memory at 384", megabytes=peaks)


def make_fine_texture(data: Path) -> np.ndarray:
    """Return 12 megapixels of real fine detail: a mosaic of small photos, less a blurred copy of itself."""
    columns = LARGE_WIDTH // MOSAIC_PATCH_SIDE
    rows = LARGE_HEIGHT // MOSAIC_PATCH_SIDE
    mosaic = Image.new("RGB", (LARGE_WIDTH, LARGE_HEIGHT))
    for number, photo in enumerate(pick_photos(data, rows * columns)):
        patch = ImageOps.fit(Image.open(photo).convert("RGB"), (MOSAIC_PATCH_SIDE, MOSAIC_PATCH_SIDE))
        row, column = divmod(number, columns)
        mosaic.paste(patch, (column * MOSAIC_PATCH_SIDE, row * MOSAIC_PATCH_SIDE))
    blurred = mosaic.reduce(8).resize(mosaic.size)
    return np.asarray(mosaic, np.float32) - np.asarray(blurred)


def write_large_photos(data: Path) -> list[Path]:
    """Write six 12-megapixel JPEG files: enlarged photos, with the fine texture of others and a camera's grain.

    Every third is stored on its side, as a phone stores an upright photo.
    """
    random = np.random.default_rng(0)
    texture = make_fine_texture(data)
    files = []
    for number, photo in enumerate(pick_photos(data, 6)):
        subject = np.asarray(Image.open(photo).convert("RGB").resize((LARGE_WIDTH, LARGE_HEIGHT)))
        grain = random.normal(0, 4, (LARGE_HEIGHT, LARGE_WIDTH, 1))
        pixels = subject + texture / 2 + grain

        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = EXIF_ON_ITS_SIDE if number % 3 == 2 else EXIF_UPRIGHT
        file = Path(f"large-{number}.jpg")
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=92, exif=exif)
        files.append(file)
    return files


def time_decoding(data: Path) -> None:
    """Time the way from a large file to the network's input, and on to its features, in CPU seconds for six photos.

    "preview" lets the JPEG decoder shrink the picture, which is the fastest way but gives other pixels.
    """
    files = write_large_photos(data)
    megabytes = np.mean([file.stat().st_size for file in files]) / 1e6
    preprocessing = Preprocessing(size=(224, 224), crop_fraction=0.875)
    timm_transform = create_transform(224, interpolation="bicubic", crop_pct=0.875)
    network = timm.create_model("vit_small_patch14_dinov2", img_size=224).eval()

    def read_with_timm() -> Tensor:
        return torch.stack([timm_transform(ImageOps.exif_transpose(Image.open(file))) for file in files])

    def read_whole() -> Tensor:
        pixels = [preprocessing.pixels(preprocessing.read(file)) for file in files]
        return preprocessing.normalise(np.stack(pixels), CPU)

    def read_previews() -> Tensor:
        previews = (preview(file, MAX_PIXELS, preprocessing.least_side) for file in files)
        pixels = [preprocessing.pixels(picture) for picture in previews]
        return preprocessing.normalise(np.stack(pixels), CPU)

    @torch.inference_mode()
    def compute_features(read: Callable[[], Tensor]) -> Tensor:
        return network(read())

    readers = {"timm": read_with_timm, "ours": read_whole, "preview": read_previews}
    compare = partial(time_in_turn, rounds=7, clock=time.process_time)
    compare(f"12-megapixel JPEGs of {megabytes:.1f} MB, from Python", readers)
    keep_freed_memory()
    compare("the same with the command line's allocator", readers)
    readers_with_network = {name: partial(compute_features, read) for name, read in readers.items()}
    compare("and through the default network", readers_with_network)


if __name__ == "__main__":
    measurements = {
        "predicting": time_predict_command,
        "networks": time_onnx_graphs,
        "int8": time_int8,
        "steps": time_training_steps,
        "memory": measure_training_memory,
        "decoding": time_decoding,
    }
    main(measurements, __doc__)
