"""Measure `--region` and `--tile` on large pictures in which one small part decides.

    python benchmarks/large_pictures.py DATA WORK [MEASUREMENT...]

DATA holds trays and modules. Each has train/ and test/ with the folders good/ and defective/, and a boxes.csv that
gives each defective part's path, left, top, right and bottom. A picture is 2,400 by 1,700 pixels, and has twelve
bottles or solar cells within `REGION`. Each result is printed as a line of JSON.

- accuracy: the test AUROC of the whole picture, of the region and of its tiles, and how often `box` is on the part.
- time: what `predict` takes, beside the network alone on the same tiles. `accuracy` must have run before it.
- memory: the peak memory of `predict` for few pictures, for many, and for 100 megapixels. It needs `accuracy` too.
"""

import csv
from pathlib import Path
from typing import Any

from harness import main, print_json, run_python, run_sightsmith, time_in_turn
from sklearn.metrics import roc_auc_score

import sightsmith

REGION = "300,150,2140,1530"
TILE = 460
FRAMINGS: dict[str, dict[str, Any]] = {
    "whole": {},
    "region": {"region": REGION},
    "tiles": {"region": REGION, "tile": TILE},
}
TASKS: dict[str, dict[str, Any]] = {"trays": {"normal": "good"}, "modules": {}}
TIMED_PICTURES = 8


def measure_accuracy(data: Path) -> None:
    """Train on each set in each framing, and print the scores on the test pictures."""
    for name, task in TASKS.items():
        files = sorted(data.glob(f"{name}/test/*/*"))
        is_defective = [file.parent.name == "defective" for file in files]
        for framing, options in FRAMINGS.items():
            model = sightsmith.train(data / name / "train", f"{name}-{framing}", overwrite=True, **task, **options)
            predictions = model.predict(files)
            scores = [defect_score(prediction) for prediction in predictions]
            figures = {"auroc": roc_auc_score(is_defective, scores)}
            if "tile" in options:
                figures |= {"pooling": model.config.pooling, **box_figures(data / name, predictions)}
            print_json(name=f"{name}, {framing}", **figures)


def defect_score(prediction: sightsmith.Prediction) -> float:
    """Return a good-only model's novelty, or another model's probability of a defect."""
    probabilities = {guess.label: guess.probability for guess in prediction.top}
    return probabilities.get("defective", prediction.novelty)


def box_figures(folder: Path, predictions: list[sightsmith.Prediction]) -> dict[str, float]:
    """Return how many defective pictures are caught, and in how many of those the box's centre is on the part."""
    with (folder / "boxes.csv").open(newline="") as table:
        parts = {str(folder / path): list(map(int, box)) for path, *box in list(csv.reader(table))[1:]}

    is_on_part = []
    for prediction in predictions:
        if prediction.path in parts and prediction.label != "good":
            left, top, right, bottom = parts[prediction.path]
            x = (prediction.box[0] + prediction.box[2]) / 2
            y = (prediction.box[1] + prediction.box[3]) / 2
            is_on_part.append(left <= x < right and top <= y < bottom)
    return {"caught": len(is_on_part), "box_on_part": sum(is_on_part)}


def measure_time(data: Path) -> None:
    """Print the time of the network alone over that of `predict`, which also decodes, cuts, pools and finds the box."""
    for name in TASKS:
        model = sightsmith.load(f"{name}-tiles")
        files = sorted(data.glob(f"{name}/test/*/*"))[:TIMED_PICTURES]
        tiles = [model.config.preprocessing.read_tiles(file) for file in files]
        model.expect(10_000)  # Both sides then run on the engine that a long job would get.
        contenders = {
            "network": lambda model=model, tiles=tiles: [model.tile_features(each) for each in tiles],
            "predict": lambda model=model, files=files: model.predict(files),
        }
        time_in_turn(name, contenders, rounds=3)


def measure_memory(data: Path) -> None:
    """Print the peak memory of `predict`. Run this alone, since a child's count starts from this process's memory."""
    files = sorted(data.glob("modules/test/*/*"))
    for count in (8, 40):
        process = run_sightsmith("predict", "modules-tiles", *files[:count], "--engine", "eager")
        print_json(name=f"{count} pictures", peak_mb=process.peak_mb)

    run_python("-c", f"from PIL import Image; Image.open({str(files[0])!r}).resize((10000, 10000)).save('huge.jpg')")
    run_sightsmith(
        "train", data / "trays/train", "--out", "no-region", "--overwrite", "--tile", TILE, "--normal", "good"
    )
    process = run_sightsmith("predict", "no-region", "huge.jpg", "--engine", "eager")
    print_json(name="100 megapixels", peak_mb=process.peak_mb, seconds=round(process.seconds))


if __name__ == "__main__":
    main({"accuracy": measure_accuracy, "time": measure_time, "memory": measure_memory}, __doc__)
