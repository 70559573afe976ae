"""What `--model auto` chooses among, and a budget on many classes. A line of JSON for each goes to standard output.

    python benchmarks/ladder.py DATA WORK [GROUP...]

DATA holds flowers/{train,test}, solar/{train,test} and cifar10.tar.xz. `rungs` uses training pictures only.
"""

import json
import shutil
import time
from pathlib import Path

from harness import cifar, emit, main, sightsmith

import sightsmith as api
from sightsmith.features.backbone_candidates import BACKBONE_CANDIDATES


def rungs(data):
    """Held-out accuracy among 1,000 training pictures of each set, and the seconds that the last of them took."""
    tiny = [file for folder in sorted((cifar(data) / "train").iterdir()) for file in sorted(folder.iterdir())[:100]]
    sets = {
        "flowers": data / "flowers/train",
        "solar": data / "solar/train",
        "cifar": (tiny, [f.parent.name for f in tiny]),
    }
    for rung in BACKBONE_CANDIDATES:
        scores = {}
        for name, pictures in sets.items():
            began = time.monotonic()
            api.train(pictures, "rung", model=rung.model, size=rung.side, fit="squash", overwrite=True)
            scores[name] = json.loads(Path("rung/metrics.json").read_text())["held_out"]["top1"]
        emit(name=str(rung), seconds=round(time.monotonic() - began), **scores)


def growth(data):
    """The whole command on ten times the pictures, with the last rung so that the head's share shows."""
    for count in (1000, 10_000):
        for folder in sorted((cifar(data) / "train").iterdir()):
            (home := Path(f"{count}-pictures", folder.name)).mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir())[: count // 10]:
                shutil.copy(file, home)
        flags = "--model", BACKBONE_CANDIDATES[-1].model, "--size", BACKBONE_CANDIDATES[-1].side, "--overwrite"
        finished = sightsmith("train", f"{count}-pictures", "--out", "grown", *flags, SIGHTSMITH_CACHE_MB="0")
        emit(name=f"{count:,} pictures", seconds=round(finished.seconds, 1), peak_mb=finished.peak_mb)


def many_classes(data):
    """15,000 CIFAR-10 pictures under 1,000 arbitrary labels. Only the time is of interest."""
    for number, file in enumerate(sorted((cifar(data) / "train").glob("*/*"))[:15_000]):
        (folder := Path("many", f"{number // 15:04}")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{number}.jpg")
    shutil.rmtree("cache", ignore_errors=True)
    emit(
        name="1,000 classes, --time 40s",
        seconds=sightsmith("train", "many", "--out", "many-run", "--overwrite", "--time", 40).seconds,
    )


if __name__ == "__main__":
    main((rungs, growth, many_classes), __doc__)
