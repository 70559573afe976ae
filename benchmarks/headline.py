"""The default model beside its peer, `probe.py`, on five kinds of picture.

Usage: headline.py DATA WORK [GROUP...]

`default` comes first, since the other groups use its runs, its cache and the peer's times. The tiles have no test
pictures, so they are cross-validated by tile. SETS=birds,solar in the environment chooses some of the sets.
"""

import csv
import json
import os
import pickle
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import probe
from harness import emit, main, python, sightsmith
from PIL import Image
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import sightsmith as api
from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.features.extractor import Extractor

SETS = os.environ.get("SETS", "birds,flowers,solar,eurosat,tiles").split(",")


def listed(data, name, split="train"):
    """The file, the label and the group of each picture."""
    if name != "tiles":
        return [(str(file), file.parent.name, str(file)) for file in sorted((data / name / split).glob("*/*"))]
    with (data / "tiles/by-tile.csv").open() as table:
        return [(str(data / "tiles" / row["path"]), row["label"], row["group"]) for row in csv.DictReader(table)]


def source(data, name):
    return data / "tiles/by-tile.csv" if name == "tiles" else data / name / "train"


def answers(model, pictures):
    """As `predict` gives them, but through the cache, so that several heads share one pass."""
    reader = Reader(model.config.preprocessing, DecodeOptions())
    extractor = Extractor(model.config, model.network, model.runner.compute, reader, on_disk=True)
    extractor.expect(len(pictures))
    rows = extractor.rows(Example(file, label, file) for file, label, _ in pictures)
    return model.infer_from_features(np.stack([row for _, row in rows]))


def top1(model, pictures):
    said = [model.classes[answer.outputs.argmax()] for answer in answers(model, pictures)]
    return float(np.mean([own == label for own, (_, label, _) in zip(said, pictures, strict=True)]))


def timed(data, name, run, *flags):
    """The whole command, with an empty cache. The scoring afterwards is not timed."""
    os.environ["SIGHTSMITH_CACHE"] = str(Path(f"cache-{run}").resolve())
    assert not Path(f"cache-{run}").exists(), "give an empty WORK folder"
    finished, model = sightsmith("train", source(data, name), "--out", run, *flags), api.load(run)
    held_out = json.loads(Path(run, "metrics.json").read_text())["held_out"]["top1"]
    return {
        "network": f"{model.config.name} at {model.config.preprocessing.size[0]}",
        "seconds": round(finished.seconds, 1),
        "peak_mb": finished.peak_mb,
        "held_out": held_out,
        "top1": held_out if name == "tiles" else top1(model, listed(data, name, "test")),
    }


@cache
def peer_rows(data, name):
    """Of the training pictures and of the test pictures, and the peer's model."""
    rows, model = pickle.loads(Path(f"{name}.pickle").read_bytes())
    return rows, rows if name == "tiles" else probe.features([file for file, *_ in listed(data, name, "test")]), model


def default(data):
    for name in SETS:
        Path("pictures.json").write_text(json.dumps(pictures := listed(data, name)))
        seconds = python(Path(probe.__file__), "pictures.json", f"{name}.pickle").seconds
        Path(f"{name}.seconds").write_text(str(seconds))
        ours, (rows, tested, model) = timed(data, name, name), peer_rows(data, name)
        _, labels, groups = map(np.array, zip(*pictures, strict=True))
        if name == "tiles":
            folds = StratifiedGroupKFold(5).split(rows, labels, groups)
            right = np.hstack(
                [probe.fit(rows[a], labels[a], groups[a]).predict(rows[b]) == labels[b] for a, b in folds]
            )
        else:
            right = model.predict(tested) == [label for _, label, _ in listed(data, name, "test")]
        emit(name=name, **ours, peer_top1=right.mean(), peer_seconds=round(seconds, 1), ratio=ours["seconds"] / seconds)


def few(data):
    """Three labels to a class, from different groups, in three draws."""
    for name in SETS:
        os.environ["SIGHTSMITH_CACHE"] = str(Path(f"cache-{name}").resolve())
        pictures, tests, (rows, tested, _) = listed(data, name), listed(data, name, "test"), peer_rows(data, name)
        ours, peers = [], []
        for seed in range(3):
            taken = {}
            for index in Random(seed).sample(range(len(pictures)), len(pictures)):
                _, label, group = pictures[index]
                if group not in taken and sum(pictures[other][1] == label for other in taken.values()) < 3:
                    taken[group] = index
            files, labels, groups = zip(*(pictures[index] for index in taken.values()), strict=True)
            rest = [index for index, (*_, group) in enumerate(tests) if group not in taken]
            ours.append(top1(api.train((files, labels), "few", overwrite=True), [tests[index] for index in rest]))
            peer = probe.fit(rows[list(taken.values())], labels, groups)
            peers.append(np.mean(peer.predict(tested[rest]) == [tests[index][1] for index in rest]))
        emit(name=f"{name}, three to a class", top1=np.mean(ours), peer_top1=np.mean(peers), draws=ours)


def half(data):
    for name in SETS:
        budget = round(float(Path(f"{name}.seconds").read_text()) / 2)
        emit(name=f"{name}, --time {budget}", **timed(data, name, f"{name}-half", "--time", budget))


def long(data):
    for name in SETS:
        emit(name=f"{name}, --time 20m", **timed(data, name, f"{name}-long", "--time", "20m"))


def strangers(data):
    """Each of three classes in turn is left out of training. Its test pictures are the strangers."""
    for name in (name for name in SETS if name not in ("solar", "tiles")):
        os.environ["SIGHTSMITH_CACHE"] = str(Path(f"cache-{name}").resolve())
        tests, found = listed(data, name, "test"), []
        for absent in Random(0).sample(sorted({label for _, label, _ in tests}), 3):
            model = api.train(source(data, name), "without", ignore=absent, overwrite=True, find_groups=False)
            novelty = np.array([answer.novelty for answer in answers(model, tests)])
            strange, unknown = np.array([label == absent for _, label, _ in tests]), novelty > model.novelty_limit
            found.append((roc_auc_score(strange, novelty), unknown[strange].mean(), unknown[~strange].mean()))
        emit(
            name=f"{name}, a class left out",
            **dict(zip(("auroc", "caught", "refused"), np.mean(found, 0), strict=True)),
        )


def heat(data):
    """Of new defects that are rightly classed: how often the peak is within a sixteenth of the picture of one."""
    bottles = [(str(file), file.parent.name, str(file)) for file in sorted(data.glob("bottle/t*/*/*"))]
    for name, pictures, masks in (("tiles", listed(data, "tiles"), "masks"), ("bottle", bottles, "ground_truth")):
        os.environ["SIGHTSMITH_CACHE"] = str(Path(f"cache-{name}").resolve())
        files, labels, groups = map(np.array, zip(*pictures, strict=True))
        learnt, new = next(StratifiedGroupKFold(3, shuffle=True, random_state=0).split(files, labels, groups))
        model, hits, chances = api.train((files[learnt].tolist(), labels[learnt]), "heat", overwrite=True), [], []
        for file in map(Path, files[new]):
            mask = next((data / name / masks / file.parent.name).glob(f"{file.stem}[._]*"), None)
            if mask and (explanation := api.explain(model, file)[0]).label == file.parent.name:
                seen = np.asarray(Image.open(mask).convert("L").resize((224, 224), Image.Resampling.BOX)) > 30
                warmth = np.asarray(Image.fromarray(explanation.heat).resize((224, 224), Image.Resampling.BILINEAR))
                hits.append((near := distance_transform_edt(~seen) <= 14).flat[warmth.argmax()])
                chances.append(near.mean())
        emit(name=f"{name}, heat", defects=len(hits), near=np.mean(hits), by_chance=np.mean(chances))


if __name__ == "__main__":
    main((default, few, half, long, strangers, heat), __doc__)
