"""Measure the figures of trust in docs/results.md. A line of JSON for each goes to standard output.

    python benchmarks/trust.py DATA WORK [GROUP...]

DATA holds flowers/{train,test}, imagenet-250 and cifar10.tar.xz. `confidence` and `export` need the runs of
`figures.py DATA WORK transfer`.
"""

import json
import shutil
from pathlib import Path
from random import Random

import numpy as np
from figures import cifar
from harness import emit, main, sightsmith
from PIL import Image
from sklearn.metrics import roc_auc_score

RUNS = ("auto", "resnet18")
RESNET18 = ("--model", "timm:resnet18.a1_in1k")


def predictions(run, *inputs):
    return [json.loads(line) for line in sightsmith("predict", run, *inputs, "--format", "jsonl").printed.splitlines()]


def confidence(data):
    from sightsmith.evaluation.metrics import Confidences

    strangers = [file for file in sorted((data / "imagenet-250").rglob("*.*")) if file.suffix.lower().startswith(".jp")]
    for run in RUNS:
        answers = predictions(run, data / "flowers/test", *strangers)
        flowers, others = answers[: -len(strangers)], answers[-len(strangers) :]
        right = np.array([answer["label"] == Path(answer["path"]).parent.name for answer in flowers])
        chances = np.array([[guess["probability"] for guess in answer["top"]] for answer in flowers])
        temperature = json.loads(Path(run, "model.json").read_text())["calibration"]["temperature"]
        ece = {}
        for name, rows in {"ece": chances, "ece_uncalibrated": chances**temperature}.items():
            confidences = Confidences()
            confidences.add(rows[:, 0] / rows.sum(1), right)
            ece[name] = round(confidences.ece, 4)
        strange = [0] * len(flowers) + [1] * len(others)
        emit(
            name=run,
            top1=right.mean(),
            temperature=round(temperature, 3),
            **ece,
            auroc=round(roc_auc_score(strange, [answer["novelty"] for answer in answers]), 4),
            auroc_by_softmax=round(roc_auc_score(strange, [-answer["probability"] for answer in answers]), 4),
            refused=[np.mean([answer["unknown"] for answer in part]) for part in (flowers, others)],
        )


def export(data):
    flags = ("--out", "resnet18.onnx", "--data", data / "flowers", "--int8", "--max-loss", 100, "--overwrite", "--json")
    emit(name="export", **json.loads(sightsmith("export", "resnet18", *flags).printed))


def fresh_copy(data):
    shutil.rmtree("planted", ignore_errors=True)
    return sorted(Path(shutil.copytree(data / "flowers/train", "planted")).glob("*/*"))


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
    """Each copy is the same bytes, or at 30 to 150% of the size and a JPEG quality of 30 to 95."""
    files, random, planted = fresh_copy(data), Random(0), {}
    for number, file in enumerate(random.sample(files, 200)):
        copy = planted[str(file)] = str(file.with_name(f"copy-{number}.jpg"))
        if number % 10:
            picture, scale = Image.open(file), random.choice((1, random.uniform(0.3, 1.5), random.uniform(0.3, 1)))
            picture.resize([round(side * scale) for side in picture.size]).save(copy, quality=random.randint(30, 95))
        else:
            shutil.copy(file, copy)
    families = json.loads(sightsmith("audit", "planted", "--json", "--weights", "none").printed)["duplicates"]
    found = sum(any({*pair} <= {*family} for family in families) for pair in planted.items())
    others = [family for family in families if sum("copy-" not in path for path in family) > 1]
    emit(name="planted copies of 200", found=found, other_sets=others)


def large_audit(data):
    finished = sightsmith("audit", cifar(data) / "train", "--json", "--size", 32, *RESNET18)
    result = json.loads(finished.printed)
    found = {key: len(result[key]) for key in ("duplicates", "label_issues", "oddities")}
    emit(name="audit", count=result["count"], seconds=round(finished.seconds), peak_mb=finished.peak_mb, **found)


if __name__ == "__main__":
    main((confidence, export, wrong_labels, copies, large_audit), __doc__)
