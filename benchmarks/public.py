"""Check our networks with their public ImageNet weights against timm's, on real photos.

    python benchmarks/public.py DATA WORK [MEASUREMENT...]

DATA holds imagenet-250, whose labels.csv has each photo's `path` and class `index`. Each measurement prints a line of
JSON for each network.

- agreement: the share of photos that get the `same_label` from both sides, and each side's accuracy.
- crops: how many photos we get `right` with 1, 12 and 144 crops of each.
"""

import csv
from pathlib import Path

import numpy as np
import timm
import torch
from harness import main, print_json
from PIL import Image

import sightsmith

TIMM_NAMES = {"inception-v3": "inception_v3.tv_in1k", "coatnet-nano-rw": "coatnet_nano_rw_224.sw_in1k"}


def list_photos(data: Path, stride: int) -> tuple[list[Path], np.ndarray]:
    """Return the file and the class index of one photo in every `stride`."""
    folder = data / "imagenet-250"
    with (folder / "labels.csv").open() as table:
        rows = list(csv.DictReader(table))[::stride]
    return [folder / row["path"] for row in rows], np.array([int(row["index"]) for row in rows])


def our_predictions(name: str, files: list[Path], crops: int = 1) -> np.ndarray:
    """Return the class index that our network gives each photo, in fp32."""
    model = sightsmith.load(name, precision="fp32")
    labels = [prediction.label for prediction in model.predict(files, crops=crops)]
    return np.array([model.classes.index(str(label)) for label in labels])


def timm_predictions(timm_name: str, files: list[Path]) -> np.ndarray:
    """Return the class index that timm's network gives each photo, with timm's own preprocessing."""
    network = timm.create_model(timm_name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    indices = []
    for file in files:
        picture = transform(Image.open(file).convert("RGB"))
        indices.append(network(picture[None]).argmax().item())
    return np.array(indices)


@torch.inference_mode()
def measure_agreement(data: Path) -> None:
    """Print how often both sides agree on every second photo. Each side reads the files in its own way."""
    files, labels = list_photos(data, stride=2)
    for name, timm_name in TIMM_NAMES.items():
        timm_labels = timm_predictions(timm_name, files)
        our_labels = our_predictions(name, files)
        print_json(
            name=name,
            count=len(files),
            same_label=(our_labels == timm_labels).mean(),
            top1=(our_labels == labels).mean(),
            timm_top1=(timm_labels == labels).mean(),
        )


def compare_crop_counts(data: Path) -> None:
    """Print the number of right answers for each number of crops, on every sixteenth photo."""
    files, labels = list_photos(data, stride=16)
    for name in TIMM_NAMES:
        right_by_crops = {crops: int((our_predictions(name, files, crops) == labels).sum()) for crops in (1, 12, 144)}
        print_json(name=name, count=len(files), right=right_by_crops)


if __name__ == "__main__":
    main({"agreement": measure_agreement, "crops": compare_crop_counts}, __doc__)
