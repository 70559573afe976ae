"""Measure what the search for bursts and repeated shots does to the held-out score, and what it costs.

    python benchmarks/groups.py DATA WORK [MEASUREMENT...]

DATA holds tiles, flowers, flowers-unlabelled, birds, eurosat and solar. Each result is printed as a line of JSON.

- scores: the held-out accuracy on each data set, with the search and without it.
- third_shots: how many pictures `evaluate` takes for further shots of a run's pictures (`met`), where all or none are.
- reviewed: the held-out accuracy on labels that `review` chose, and then that model's accuracy on the test photos.
- cost: the seconds and peak memory of `train` and `data`, with the search and without it.
"""

import csv
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
from harness import main, print_json, read_metrics, run_sightsmith
from PIL import Image, ImageEnhance

# The flags that turn the search for groups on and off, by the words that name each case in the output.
SEARCH_FLAGS = {"found": (), "not looked for": ("--no-find-groups",)}
SHOTS = 4  # the number of made-up shots of each photo
TRAINING_TILES = 40
REVIEW_BATCHES = 6
REVIEW_BATCH_SIZE = 24


def train_and_print_score(name: str, pictures: str | Path, *flags: str) -> None:
    """Train into the folder `run`, and print the held-out score, with the test accuracy if there is one."""
    run_sightsmith("train", pictures, "--out", "run", "--overwrite", *flags)
    metrics = read_metrics("run")
    score = {key: metrics["held_out"][key] for key in ("top1", "top1_interval", "count", "groups")}
    print_json(name=name, **score, test=metrics.get("test", {}).get("top1"))


def write_repeated_shots(files: Sequence[Path], folder: Path) -> None:
    """Write `SHOTS` shots of each photo under random names. A photo's shots all go into class `a` or `b`, at random."""
    random = Random(0)
    for number, file in enumerate(files):
        picture = Image.open(file).convert("RGB")
        class_folder = folder / random.choice("ab")
        class_folder.mkdir(parents=True, exist_ok=True)
        for _ in range(SHOTS):
            shot = shoot_again(picture, random, noise_seed=number)
            shot.save(class_folder / f"{random.getrandbits(48):x}.jpg", quality=85)


def shoot_again(picture: Image.Image, random: Random, noise_seed: int) -> Image.Image:
    """Return the picture turned by up to 10°, cropped to 80% or more, at another exposure and with noise."""
    width, height = picture.size
    crop_share = random.uniform(0.8, 0.97)
    left = random.uniform(0, 1 - crop_share) * width
    top = random.uniform(0, 1 - crop_share) * height

    shot = picture.rotate(random.uniform(-10, 10), Image.Resampling.BICUBIC)
    shot = shot.crop((left, top, left + crop_share * width, top + crop_share * height))
    shot = ImageEnhance.Brightness(shot).enhance(random.uniform(0.6, 1.4))

    pixels = np.asarray(shot)
    noise = np.random.default_rng(noise_seed).normal(0, 3, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def compare_scores(data: Path) -> None:
    """Print the tiles' score under their true groups, and then each set's score with the search and without it.

    One set has arbitrary labels, so whatever it scores above chance has leaked from other shots of the same photo.
    """
    train_and_print_score("tiles, by tile", data / "tiles/by-tile.csv", "--no-find-groups")

    repeated_birds = Path("again")
    write_repeated_shots(Random(0).sample(sorted(data.glob("birds/train/*/*")), 100), repeated_birds)
    folders = {"tiles": data / "tiles/photos", "birds shot four times, with arbitrary labels": repeated_birds}
    folders |= {name: data / name / "train" for name in ("flowers", "birds", "eurosat", "solar")}

    for name, folder in folders.items():
        for search, flags in SEARCH_FLAGS.items():
            train_and_print_score(f"{name}, {search}", folder, *flags)


def evaluate_third_shots(data: Path) -> None:
    """Train on two exposures of 40 tiles. Then evaluate on their third exposure, and on that of 40 other tiles."""
    shots_by_tile = defaultdict(list)
    with (data / "tiles/by-tile.csv").open() as table:
        for row in csv.DictReader(table):
            shots_by_tile[row["group"]].append(data / "tiles" / row["path"])
    tiles = Random(0).sample([shots for shots in shots_by_tile.values() if len(shots) >= 3], 2 * TRAINING_TILES)

    training_tiles = tiles[:TRAINING_TILES]
    copy_into_class_folders([file for shots in training_tiles for file in shots[:2]], "two")
    copy_into_class_folders([shots[2] for shots in training_tiles], "third")
    copy_into_class_folders([shots[2] for shots in tiles[TRAINING_TILES:]], "others")

    train_and_print_score(f"two exposures of {TRAINING_TILES} tiles", "two")
    for folder in ("third", "others"):
        score = run_sightsmith("evaluate", "run", "--data", folder, "--json").json()
        print_json(name=folder, top1=score["top1"], count=score["count"], met=score["met"])


def copy_into_class_folders(files: Sequence[Path], folder: str) -> None:
    """Copy the files into `folder`, each under the name of the class folder that it comes from."""
    for file in files:
        class_folder = Path(folder, file.parent.name)
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, class_folder)


def score_reviewed_labels(data: Path) -> None:
    """Label the batches that `review` chooses, train on them and score. The data's own labels stand in for a person."""
    pool = data / "flowers/train"
    table = Path("labels.csv")
    table.write_text("path,label,source\n")
    for _ in range(REVIEW_BATCHES):
        review = run_sightsmith("review", pool, "--unlabelled", pool, "--out", table, "--list", REVIEW_BATCH_SIZE)
        new_rows = [f"{path},{Path(path).parent.name},person\n" for path in review.stdout.splitlines()]
        table.write_text(table.read_text() + "".join(new_rows))

    train_and_print_score("labels that review chose", table)
    test_score = run_sightsmith("evaluate", "run", "--data", data / "flowers", "--json").json()
    print_json(name="on the test photos", top1=test_score["top1"])


def measure_cost(data: Path) -> None:
    """Print the cost of `train` on the flowers, and of `data` on 1,000 and 10,000 made-up shots."""
    for search, flags in SEARCH_FLAGS.items():
        print_cost(f"train, {search}", "train", data / "flowers/train", "--out", "run", "--overwrite", *flags)

    photos = sorted([*data.glob("flowers/*/*/*"), *data.glob("flowers-unlabelled/*")])
    for count in (250, 2500):
        folder = Path(f"{SHOTS * count}-photos")
        write_repeated_shots(photos[:count], folder)
        for search, flags in SEARCH_FLAGS.items():
            print_cost(f"data on {folder}, {search}", "data", folder, *flags)


def print_cost(name: str, *arguments: object) -> None:
    """Run a sightsmith command with an empty cache, and print its seconds and peak memory."""
    shutil.rmtree("cold", ignore_errors=True)
    process = run_sightsmith(*arguments, SIGHTSMITH_CACHE="cold")
    print_json(name=name, seconds=round(process.seconds, 1), peak_mb=process.peak_mb)


if __name__ == "__main__":
    measurements = {
        "scores": compare_scores,
        "third_shots": evaluate_third_shots,
        "reviewed": score_reviewed_labels,
        "cost": measure_cost,
    }
    main(measurements, __doc__)
