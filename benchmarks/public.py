"""Our networks with their public weights, beside timm's. A line of JSON for each goes to standard output.

    python benchmarks/public.py DATA WORK [GROUP...]

DATA holds imagenet-250, whose labels.csv has each picture's `path` and class `index`.
"""

import csv

import numpy as np
import timm
import torch
from harness import emit, main
from PIL import Image

import sightsmith

NETWORKS = {"inception-v3": "inception_v3.tv_in1k", "coatnet-nano-rw": "coatnet_nano_rw_224.sw_in1k"}


def labelled(data, step):
    with (data / "imagenet-250/labels.csv").open() as table:
        rows = list(csv.DictReader(table))[::step]
    return [data / "imagenet-250" / row["path"] for row in rows], np.array([int(row["index"]) for row in rows])


def answers(name, files, crops=1):
    model = sightsmith.load(name, precision="fp32")
    return np.array([model.classes.index(answer.label) for answer in model.predict(files, crops=crops)])


@torch.inference_mode()
def agreement(data):
    """Each side reads the files in its own way."""
    files, truth = labelled(data, 2)
    for name, theirs in NETWORKS.items():
        peer = timm.create_model(theirs, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(peer))
        expected = np.array([peer(transform(Image.open(file).convert("RGB"))[None]).argmax().item() for file in files])
        found = answers(name, files)
        scores = {"top1": (found == truth).mean(), "timm_top1": (expected == truth).mean()}
        emit(name=name, count=len(files), same_label=(found == expected).mean(), **scores)


def crops(data):
    files, truth = labelled(data, 16)
    for name in NETWORKS:
        emit(
            name=name, count=len(files), right={n: int((answers(name, files, n) == truth).sum()) for n in (1, 12, 144)}
        )


if __name__ == "__main__":
    main((agreement, crops), __doc__)
