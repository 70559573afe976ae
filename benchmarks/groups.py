"""What finding bursts and repeated shots does to the score, and what it costs.

Usage: groups.py DATA WORK [GROUP...]
"""

import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path
from random import Random

import numpy as np
from harness import emit, main, sightsmith
from PIL import Image, ImageEnhance

SEARCHES = {"found": (), "not looked for": ("--no-find-groups",)}


def held_out(name, data, *flags):
    sightsmith("train", data, "--out", "run", "--overwrite", *flags)
    metrics = json.loads(Path("run/metrics.json").read_text())
    score = {key: metrics["held_out"][key] for key in ("top1", "top1_interval", "count", "groups")}
    emit(name=name, **score, test=metrics.get("test", {}).get("top1"))


def reshot(files, folder, shots):
    """Each file several times: turned by up to 10°, cropped to 80% or more, at another exposure and with noise."""
    random = Random(0)
    for number, file in enumerate(files):
        picture = Image.open(file).convert("RGB")
        (home := Path(folder, random.choice("ab"))).mkdir(parents=True, exist_ok=True)
        for _ in range(shots):
            (width, height), kept = picture.size, random.uniform(0.8, 0.97)
            left, top = random.uniform(0, 1 - kept) * width, random.uniform(0, 1 - kept) * height
            seen = picture.rotate(random.uniform(-10, 10), Image.Resampling.BICUBIC)
            seen = ImageEnhance.Brightness(seen.crop((left, top, left + kept * width, top + kept * height)))
            pixels = np.asarray(seen.enhance(random.uniform(0.6, 1.4)))
            pixels = (pixels + np.random.default_rng(number).normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(home / f"{random.getrandbits(48):x}.jpg", quality=85)
    return folder


def scores(data):
    held_out("tiles, by tile", data / "tiles/by-tile.csv", "--no-find-groups")
    again = reshot(Random(0).sample(sorted(data.glob("birds/train/*/*")), 100), "again", 4)
    sets = {"tiles": data / "tiles/photos", "birds shot four times, with arbitrary labels": again}
    for name, folder in (sets | {n: data / n / "train" for n in ("flowers", "birds", "eurosat", "solar")}).items():
        for search, flags in SEARCHES.items():
            held_out(f"{name}, {search}", folder, *flags)


def third_shots(data):
    """Train on two exposures of 40 tiles, and ask evaluate about a third, and about 40 other tiles."""
    by_tile = defaultdict(list)
    with (data / "tiles/by-tile.csv").open() as stream:
        for row in csv.DictReader(stream):
            by_tile[row["group"]].append(data / "tiles" / row["path"])
    tiles = Random(0).sample([shots for shots in by_tile.values() if len(shots) >= 3], 80)
    parts = {
        "two": [file for shots in tiles[:40] for file in shots[:2]],
        "third": [shots[2] for shots in tiles[:40]],
        "others": [shots[2] for shots in tiles[40:]],
    }
    for name, files in parts.items():
        for file in files:
            Path(name, file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(name, file.parent.name))
    held_out("two exposures of 40 tiles", "two")
    for name in ("third", "others"):
        score = json.loads(sightsmith("evaluate", "run", "--data", name, "--json").printed)
        emit(name=name, top1=score["top1"], count=score["count"], met=score["met"])


def reviewed(data):
    """The data's own labels stand in for a person, who labels six batches that review chooses."""
    pool, table = data / "flowers/train", Path("labels.csv")
    table.write_text("path,label,source\n")
    for _ in range(6):
        listed = sightsmith("review", pool, "--unlabelled", pool, "--out", table, "--list", 24).printed.splitlines()
        table.write_text(table.read_text() + "".join(f"{path},{Path(path).parent.name},person\n" for path in listed))
    held_out("labels that review chose", table)
    emit(
        name="on the test photos",
        top1=json.loads(sightsmith("evaluate", "run", "--data", pool.parent, "--json").printed)["top1"],
    )


def cost(data):
    def cold(*words):
        shutil.rmtree("cold", ignore_errors=True)
        finished = sightsmith(*words, SIGHTSMITH_CACHE="cold")
        return {"seconds": round(finished.seconds, 1), "peak_mb": finished.peak_mb}

    photos = sorted([*data.glob("flowers/*/*/*"), *data.glob("flowers-unlabelled/*")])
    for search, flags in SEARCHES.items():
        emit(name=f"train, {search}", **cold("train", data / "flowers/train", "--out", "run", "--overwrite", *flags))
    for count in (250, 2500):
        folder = reshot(photos[:count], f"{4 * count}-photos", 4)
        for search, flags in SEARCHES.items():
            emit(name=f"data on {folder}, {search}", **cold("data", folder, *flags))


if __name__ == "__main__":
    main((scores, third_shots, reviewed, cost), __doc__)
