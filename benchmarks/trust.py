"""Measure the figures of trust in docs/results.md. A line of JSON for each goes to standard output.

    python benchmarks/trust.py DATA WORK [GROUP...]

DATA holds flowers and solar, each with train and test, and imagenet-250 and cifar10.tar.xz.
"""

import json
import shutil
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
from harness import cifar, emit, main, sightsmith
from PIL import Image, ImageEnhance
from sklearn.metrics import roc_auc_score

RESNET18 = ("--model", "timm:resnet18.a1_in1k")


def trained(data, name="flowers"):
    """With no flag but an error target, which changes no label."""
    if not Path(name).exists():
        sightsmith("train", data / name / "train", "--out", name, "--max-error", "5%")
    return name


def predictions(run, *inputs):
    return [json.loads(line) for line in sightsmith("predict", run, *inputs, "--format", "jsonl").printed.splitlines()]


def confidence(data):
    strangers = [file for file in sorted((data / "imagenet-250").rglob("*.*")) if file.suffix.lower().startswith(".jp")]
    answers = predictions(trained(data), data / "flowers/test", *strangers)
    strange = np.arange(len(answers)) >= len(answers) - len(strangers)
    unknown = np.array([answer["unknown"] for answer in answers])
    emit(
        name="flowers and strangers",
        auroc=round(roc_auc_score(strange, [answer["novelty"] for answer in answers]), 4),
        auroc_by_softmax=round(roc_auc_score(strange, [-answer["probability"] for answer in answers]), 4),
        refused=[unknown[~strange].mean(), unknown[strange].mean()],
    )


def error_target(data):
    for name in ("flowers", "solar"):
        test = json.loads(sightsmith("evaluate", trained(data, name), "--data", data / name / "test", "--json").printed)
        held = json.loads(Path(name, "metrics.json").read_text())["held_out"]
        keys = ("count", "top1", "top1_interval", "ece", "review")
        emit(name=name, held_out={key: held[key] for key in keys}, test={key: test[key] for key in keys})


def export(data):
    flags = ("--out", "flowers.onnx", "--data", data / "flowers", "--int8", "--max-loss", 100, "--overwrite", "--json")
    emit(name="export", **json.loads(sightsmith("export", trained(data), *flags).printed))


def fresh_copy(data, name="flowers"):
    shutil.rmtree("planted", ignore_errors=True)
    return sorted(Path(shutil.copytree(data / name / "train", "planted")).glob("*/*"))


def wrong_labels(data):
    found = []
    for seed in range(3):
        files, random = fresh_copy(data), Random(seed)
        classes, planted = sorted({file.parent for file in files}), set()
        for file in random.sample(files, 50):
            planted.add(str(file.rename(random.choice([c for c in classes if c != file.parent]) / file.name)))
        issues = json.loads(sightsmith("audit", "planted", "--json").printed)["label_issues"]
        found.append(len(planted & {issue["path"] for issue in issues[:50]}))
    emit(name="planted labels in the top 50", found=found)


def copies(data):
    """Each copy is the same bytes, or at 30 to 150% of the size and a JPEG quality of 30 to 95, in any orientation."""
    files, random, planted = fresh_copy(data), Random(0), {}
    for number, file in enumerate(random.sample(files, 200)):
        copy = planted[str(file)] = str(file.with_name(f"copy-{number}.jpg"))
        if number % 10:
            picture, scale = Image.open(file), random.choice((1, random.uniform(0.3, 1.5), random.uniform(0.3, 1)))
            picture = picture.transpose(random.choice(list(Image.Transpose))) if number % 2 else picture
            picture.resize([round(side * scale) for side in picture.size]).save(copy, quality=random.randint(30, 95))
        else:
            shutil.copy(file, copy)
    families = json.loads(sightsmith("audit", "planted", "--json", "--weights", "none").printed)["duplicates"]
    found = sum(any({*pair} <= {*family} for family in families) for pair in planted.items())
    others = [family for family in families if sum("copy-" not in path for path in family) > 1]
    emit(name="planted copies of 200", found=found, other_sets=others)


def near_copies(data):
    """Thirty each: crops to 70–90% of each side; other brightness and saturation; a slight turn and shift."""

    def cropped(picture, random):
        share, (width, height) = random.uniform(0.7, 0.9), picture.size
        left, top = random.uniform(0, 1 - share) * width, random.uniform(0, 1 - share) * height
        return picture.crop((left, top, left + share * width, top + share * height))

    def recoloured(picture, random):
        brighter = ImageEnhance.Brightness(picture).enhance(random.choice((0.7, 1.3)))
        return ImageEnhance.Color(brighter).enhance(random.choice((0.5, 1.5)))

    def burst(picture, random):
        shift, (width, height) = random.uniform(-0.03, 0.03) * picture.width, picture.size
        turned = picture.rotate(random.uniform(-4, 4), Image.Resampling.BICUBIC, translate=(shift, 0))
        return turned.crop((0.06 * width, 0.06 * height, 0.94 * width, 0.94 * height))

    for name in ("flowers", "solar"):
        files, random, planted = fresh_copy(data, name), Random(1), []
        for file, change in zip(random.sample(files, 90), (cropped, recoloured, burst) * 30, strict=True):
            change(Image.open(file).convert("RGB"), random).save(copy := file.with_name(f"copy-{file.stem}.jpg"))
            planted.append((change.__name__, {str(file), str(copy)}))
        families = json.loads(sightsmith("audit", "planted", "--json").printed)["duplicates"]
        found = Counter(kind for kind, pair in planted if any(pair <= {*family} for family in families))
        others = [originals for family in families if len(originals := [p for p in family if "copy-" not in p]) > 1]
        emit(name=name, found_of_30=found, other_sets=len(others), other_pictures=sum(map(len, others)))


def large_audit(data):
    finished = sightsmith("audit", cifar(data) / "train", "--json", "--size", 32, *RESNET18)
    result = json.loads(finished.printed)
    found = {key: len(result[key]) for key in ("duplicates", "label_issues", "oddities")}
    emit(name="audit", count=result["count"], seconds=round(finished.seconds), peak_mb=finished.peak_mb, **found)


if __name__ == "__main__":
    main((confidence, error_target, export, wrong_labels, copies, near_copies, large_audit), __doc__)
