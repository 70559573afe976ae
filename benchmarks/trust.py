"""Measure how far a model's answers and the audit can be trusted, for docs/results.md.

    python benchmarks/trust.py DATA WORK [MEASUREMENT...]

DATA holds flowers and solar, each with train/ and test/, and imagenet-250 and cifar10.tar.xz. Each result is printed as
a line of JSON.

- confidence: how well a model of flowers tells ImageNet photos from flowers.
- error_target: a run's held-out figures under `--max-error 5%`, beside the same figures on test pictures.
- export: what `export --int8` reports for the model of flowers.
- wrong_labels: how many of 50 planted wrong labels the audit ranks in its top 50, in each of three draws.
- copies: how many of 200 planted copies the audit finds, and which other pictures it takes for copies.
- near_copies: the same for crops, changed colours and the frames of a burst.
- large_audit: the seconds, peak memory and number of findings of an audit of CIFAR-10.
"""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
from harness import main, print_json, read_metrics, run_sightsmith, unpack_cifar
from PIL import Image, ImageEnhance
from sklearn.metrics import roc_auc_score

PLANTED_FOLDER = "planted"  # This holds a copy of a data set, with faults planted in it.
COPY_PREFIX = "copy-"  # The name of every planted copy starts with this.
WRONG_LABELS = 50
COPIES = 200
NEAR_COPIES_PER_KIND = 30


def train_once(data: Path, name: str) -> str:
    """Train on a data set unless WORK has that run already, and return the run's folder.

    The only flag is an error target, which changes no label.
    """
    if not Path(name).exists():
        run_sightsmith("train", data / name / "train", "--out", name, "--max-error", "5%")
    return name


def detect_imagenet_photos(data: Path) -> None:
    """Print the AUROC of novelty, and of the top probability, at telling ImageNet photos from the test flowers.

    `refused` holds the shares that get "none of these": first of the flowers, and then of the ImageNet photos.
    """
    imagenet_files = sorted((data / "imagenet-250").rglob("*.*"))
    imagenet_photos = [file for file in imagenet_files if file.suffix.lower().startswith(".jp")]
    run = train_once(data, "flowers")
    process = run_sightsmith("predict", run, data / "flowers/test", *imagenet_photos, "--format", "jsonl")
    predictions = [json.loads(line) for line in process.stdout.splitlines()]

    flower_count = len(predictions) - len(imagenet_photos)
    is_imagenet = np.arange(len(predictions)) >= flower_count
    is_refused = np.array([prediction["unknown"] for prediction in predictions])
    novelties = np.array([prediction["novelty"] for prediction in predictions])
    probabilities = np.array([prediction["probability"] for prediction in predictions])
    print_json(
        name="flowers and strangers",
        auroc=round(roc_auc_score(is_imagenet, novelties), 4),
        auroc_by_softmax=round(roc_auc_score(is_imagenet, -probabilities), 4),
        refused=[is_refused[~is_imagenet].mean(), is_refused[is_imagenet].mean()],
    )


def check_error_target(data: Path) -> None:
    """Print each run's held-out figures beside those on the test pictures."""
    keys = ("count", "top1", "top1_interval", "ece", "review")
    for name in ("flowers", "solar"):
        run = train_once(data, name)
        test = run_sightsmith("evaluate", run, "--data", data / name / "test", "--json").json()
        held_out = read_metrics(run)["held_out"]
        print_json(name=name, held_out={key: held_out[key] for key in keys}, test={key: test[key] for key in keys})


def export_int8(data: Path) -> None:
    """Print the report of an export in INT8. Any loss of accuracy is allowed, so that it is shown and not refused."""
    flags = ("--out", "flowers.onnx", "--data", data / "flowers", "--int8", "--max-loss", 100, "--overwrite", "--json")
    print_json(name="export", **run_sightsmith("export", train_once(data, "flowers"), *flags).json())


def copy_for_planting(data: Path, name: str) -> list[Path]:
    """Replace `PLANTED_FOLDER` with a fresh copy of a data set's training pictures, and return its files."""
    shutil.rmtree(PLANTED_FOLDER, ignore_errors=True)
    shutil.copytree(data / name / "train", PLANTED_FOLDER)
    return sorted(Path(PLANTED_FOLDER).glob("*/*"))


def find_wrong_labels(data: Path) -> None:
    """Move 50 flowers into wrong class folders, and print how many of them are among the audit's top 50 suspects."""
    found_counts = []
    for seed in range(3):
        random = Random(seed)
        files = copy_for_planting(data, "flowers")
        class_folders = sorted({file.parent for file in files})
        planted_paths = set()
        for file in random.sample(files, WRONG_LABELS):
            wrong_folder = random.choice([folder for folder in class_folders if folder != file.parent])
            planted_paths.add(str(file.rename(wrong_folder / file.name)))

        issues = run_sightsmith("audit", PLANTED_FOLDER, "--json").json()["label_issues"]
        suspect_paths = {issue["path"] for issue in issues[:WRONG_LABELS]}
        found_counts.append(len(planted_paths & suspect_paths))
    print_json(name=f"planted labels in the top {WRONG_LABELS}", found=found_counts)


def find_copies(data: Path) -> None:
    """Plant 200 copies among the flowers, and print how many the audit finds without a network.

    A tenth have the same bytes. The others are saved anew, and half of all are turned or mirrored too.
    """
    random = Random(0)
    files = copy_for_planting(data, "flowers")
    planted_pairs = []
    for number, file in enumerate(random.sample(files, COPIES)):
        copy = file.with_name(f"{COPY_PREFIX}{number}.jpg")
        if number % 10 == 0:
            shutil.copy(file, copy)
        else:
            write_resized_copy(file, copy, random, transpose=number % 2 == 1)
        planted_pairs.append((file, copy))

    duplicate_sets = run_sightsmith("audit", PLANTED_FOLDER, "--json", "--weights", "none").json()["duplicates"]
    found_count = sum(are_in_one_set(file, copy, duplicate_sets) for file, copy in planted_pairs)
    other_sets = [paths for paths in duplicate_sets if count_originals(paths) > 1]
    print_json(name=f"planted copies of {COPIES}", found=found_count, other_sets=other_sets)


def write_resized_copy(file: Path, copy: Path, random: Random, transpose: bool) -> None:
    """Save a picture at 30 to 150% of its size and a JPEG quality of 30 to 95, if asked in another orientation."""
    picture: Image.Image = Image.open(file)
    scale = random.choice((1, random.uniform(0.3, 1.5), random.uniform(0.3, 1)))
    if transpose:
        picture = picture.transpose(random.choice(list(Image.Transpose)))
    size = (round(picture.width * scale), round(picture.height * scale))
    picture.resize(size).save(copy, quality=random.randint(30, 95))


def are_in_one_set(file: Path, copy: Path, duplicate_sets: Sequence[Sequence[str]]) -> bool:
    """Say whether the audit has put both files into the same set of duplicates."""
    return any(str(file) in paths and str(copy) in paths for paths in duplicate_sets)


def count_originals(paths: Sequence[str]) -> int:
    """Return how many pictures in a set of duplicates were not planted."""
    return sum(COPY_PREFIX not in path for path in paths)


def crop_randomly(picture: Image.Image, random: Random) -> Image.Image:
    """Return a crop to 70–90% of each side."""
    width, height = picture.size
    share = random.uniform(0.7, 0.9)
    left = random.uniform(0, 1 - share) * width
    top = random.uniform(0, 1 - share) * height
    return picture.crop((left, top, left + share * width, top + share * height))


def recolour(picture: Image.Image, random: Random) -> Image.Image:
    """Return the picture with another brightness and saturation."""
    picture = ImageEnhance.Brightness(picture).enhance(random.choice((0.7, 1.3)))
    return ImageEnhance.Color(picture).enhance(random.choice((0.5, 1.5)))


def turn_and_shift(picture: Image.Image, random: Random) -> Image.Image:
    """Return the picture as the next frame of a burst: slightly turned and shifted, with its edges cut off."""
    width, height = picture.size
    shift = random.uniform(-0.03, 0.03) * width
    turned = picture.rotate(random.uniform(-4, 4), Image.Resampling.BICUBIC, translate=(shift, 0))
    return turned.crop((0.06 * width, 0.06 * height, 0.94 * width, 0.94 * height))


def find_near_copies(data: Path) -> None:
    """Plant thirty near copies of each of three kinds, and print how many of each the audit finds.

    `other_sets` counts the sets of duplicates that join several original pictures, and `other_pictures` those pictures.
    """
    change_by_kind = {"cropped": crop_randomly, "recoloured": recolour, "burst": turn_and_shift}
    kinds = list(change_by_kind) * NEAR_COPIES_PER_KIND
    for name in ("flowers", "solar"):
        random = Random(1)
        files = copy_for_planting(data, name)
        planted = []
        for file, kind in zip(random.sample(files, len(kinds)), kinds, strict=True):
            copy = file.with_name(f"{COPY_PREFIX}{file.stem}.jpg")
            change = change_by_kind[kind]
            change(Image.open(file).convert("RGB"), random).save(copy)
            planted.append((kind, file, copy))

        duplicate_sets = run_sightsmith("audit", PLANTED_FOLDER, "--json").json()["duplicates"]
        found_by_kind = Counter(kind for kind, file, copy in planted if are_in_one_set(file, copy, duplicate_sets))
        other_sets = [paths for paths in duplicate_sets if count_originals(paths) > 1]
        other_pictures = sum(count_originals(paths) for paths in other_sets)
        print_json(name=name, found_of_30=found_by_kind, other_sets=len(other_sets), other_pictures=other_pictures)


def audit_cifar(data: Path) -> None:
    """Audit CIFAR-10's 50,000 training pictures with a small network, and print the cost and the findings' counts."""
    folder = unpack_cifar(data) / "train"
    process = run_sightsmith("audit", folder, "--json", "--size", 32, "--model", "timm:resnet18.a1_in1k")
    audit = process.json()
    counts = {key: len(audit[key]) for key in ("duplicates", "label_issues", "oddities")}
    print_json(name="audit", count=audit["count"], seconds=round(process.seconds), peak_mb=process.peak_mb, **counts)


if __name__ == "__main__":
    measurements = {
        "confidence": detect_imagenet_photos,
        "error_target": check_error_target,
        "export": export_int8,
        "wrong_labels": find_wrong_labels,
        "copies": find_copies,
        "near_copies": find_near_copies,
        "large_audit": audit_cifar,
    }
    main(measurements, __doc__)
