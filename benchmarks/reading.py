"""Time `sightsmith data` beside Pillow decoding the same pictures once.

    python benchmarks/reading.py DATA WORK [MEASUREMENT...]

DATA holds flowers/train and cifar10.tar.xz. It prints a line of JSON for each folder of pictures, with both sides'
`seconds`, the `ratio` of ours to Pillow's, and our peak memory.

- photos: 1,000 photos of flowers.
- growth: 15,000 and 150,000 pictures of 32 px.
"""

import shutil
from pathlib import Path

import numpy as np
from harness import main, print_json, run_python, run_sightsmith, unpack_cifar
from PIL import Image

DECODING_SCRIPT = """
import pathlib, sys, PIL.Image
for file in pathlib.Path(sys.argv[1]).glob("*/*"):
    PIL.Image.open(file).convert("RGB")
"""


def compare_with_decoding(name: str, folder: Path) -> None:
    """Time both sides as whole processes, with an empty cache, and print the result."""
    shutil.rmtree("cache", ignore_errors=True)
    decoding = run_python("-c", DECODING_SCRIPT, folder)
    command = run_sightsmith("data", folder, "--json")
    print_json(
        name=name,
        seconds={"decoding": round(decoding.seconds, 1), "data": round(command.seconds, 1)},
        ratio=round(command.seconds / decoding.seconds, 2),
        peak_mb=command.peak_mb,
    )


def time_photos(data: Path) -> None:
    compare_with_decoding("1,000 photos", data / "flowers/train")


def time_many_tiny_pictures(data: Path) -> None:
    """Compare both sides on many made-up pictures.

    Each has the top half of one CIFAR-10 picture and the bottom half of another, so that they are not copies.
    """
    files = sorted((unpack_cifar(data) / "train").glob("*/*"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    random = np.random.default_rng(0)

    for count in (15_000, 150_000):
        folder = Path(f"tiny-{count}")
        index_pairs = random.integers(len(files), size=(count, 2))
        for number, (top_index, bottom_index) in enumerate(index_pairs):
            class_folder = folder / files[top_index].parent.name
            class_folder.mkdir(parents=True, exist_ok=True)
            halves = [pixels[top_index, :16], pixels[bottom_index, 16:]]
            Image.fromarray(np.vstack(halves)).save(class_folder / f"{number}.jpg")
        compare_with_decoding(f"{count:,} pictures of 32 px", folder)


if __name__ == "__main__":
    main({"photos": time_photos, "growth": time_many_tiny_pictures}, __doc__)
