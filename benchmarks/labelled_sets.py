"""Listing the labelled data sets that `headline.py` and `inspection.py` use, and running a model on their pictures.

Most sets have class folders in train/ and test/. The tiles have only a table, by-tile.csv, which also says which tile
each picture shows.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.features.extractor import Extractor
from sightsmith.model.predictor import Inference
from sightsmith.model.torch_model import Classifier


class LabelledFile(NamedTuple):
    """One picture of a data set."""

    file: str
    label: str
    group: str  # Pictures of one tile share a group. In the other sets it is the file, so each picture is alone.


def training_source(data: Path, name: str) -> Path:
    """Return the table or the folder that `train` is given for a data set."""
    return data / "tiles/by-tile.csv" if name == "tiles" else data / name / "train"


def list_split(data: Path, name: str, split: str) -> list[LabelledFile]:
    """Return the pictures in the split "train" or "test" of a data set. For the tiles, each is the whole set."""
    if name != "tiles":
        return list_class_folders(data / name, f"{split}/*/*")
    with (data / "tiles/by-tile.csv").open() as table:
        rows = list(csv.DictReader(table))
    return [LabelledFile(str(data / "tiles" / row["path"]), row["label"], row["group"]) for row in rows]


def list_class_folders(folder: Path, pattern: str) -> list[LabelledFile]:
    """Return the pictures that match a glob pattern, each labelled with the name of the folder that holds it."""
    return [LabelledFile(str(file), file.parent.name, group=str(file)) for file in sorted(folder.glob(pattern))]


def labels_of(pictures: Sequence[LabelledFile]) -> np.ndarray:
    return np.array([picture.label for picture in pictures])


def groups_of(pictures: Sequence[LabelledFile]) -> np.ndarray:
    return np.array([picture.group for picture in pictures])


def files_and_labels(pictures: Sequence[LabelledFile]) -> tuple[list[str], list[str]]:
    """Return the pictures in the form that `sightsmith.train` takes."""
    return [picture.file for picture in pictures], [picture.label for picture in pictures]


def infer_through_cache(model: Classifier, pictures: Sequence[LabelledFile]) -> list[Inference]:
    """Return each picture's outputs and novelty, as `predict` would compute them.

    Unlike `predict`, this keeps the features in the cache, so that several heads on one backbone share one pass.
    """
    reader = Reader(model.config.preprocessing, DecodeOptions())
    extractor = Extractor(model.config, model.network, model.runner.compute, reader, on_disk=True)
    extractor.expect(len(pictures))
    examples = (Example(name=picture.file, label=picture.label, source=picture.file) for picture in pictures)
    features = np.stack([row for _, row in extractor.extract(examples)])
    return model.infer_from_features(features)
