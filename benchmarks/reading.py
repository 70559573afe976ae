"""`sightsmith data` beside Pillow decoding the same pictures once. A line of JSON for each goes to standard output.

    python benchmarks/reading.py DATA WORK [GROUP...]

DATA holds flowers/train and cifar10.tar.xz.
"""

import shutil
from pathlib import Path

import numpy as np
from harness import cifar, emit, main, python, sightsmith
from PIL import Image

DECODE = """
import pathlib, sys, PIL.Image
for file in pathlib.Path(sys.argv[1]).glob("*/*"):
    PIL.Image.open(file).convert("RGB")
"""


def measure(name, folder):
    shutil.rmtree("cache", ignore_errors=True)
    peer, ours = python("-c", DECODE, folder), sightsmith("data", folder, "--json")
    times = {"decoding": round(peer.seconds, 1), "data": round(ours.seconds, 1)}
    emit(name=name, seconds=times, ratio=round(ours.seconds / peer.seconds, 2), peak_mb=ours.peak_mb)


def photos(data):
    measure("1,000 photos", data / "flowers/train")


def growth(data):
    """Each picture has the top of one CIFAR-10 picture and the bottom of another, so that none is a copy."""
    files = sorted((cifar(data) / "train").glob("*/*"))
    pixels, random = np.stack([np.asarray(Image.open(file)) for file in files]), np.random.default_rng(0)
    for count in (15_000, 150_000):
        for number, (top, bottom) in enumerate(random.integers(len(files), size=(count, 2))):
            (folder := Path(f"tiny-{count}", files[top].parent.name)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.vstack([pixels[top, :16], pixels[bottom, 16:]])).save(folder / f"{number}.jpg")
        measure(f"{count:,} pictures of 32 px", f"tiny-{count}")


if __name__ == "__main__":
    main((photos, growth), __doc__)
