"""The pictures of a run that has no labels, but only the names of its classes."""

from dataclasses import replace
from pathlib import Path
from random import Random

from sightsmith.datasets.finding import list_all_pictures
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import OpenedData, SeveralSources, each_source
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.support.console import say
from sightsmith.support.errors import require

# The classes are adapted to a sample of this many pictures, or of this many for each class, up to the most.
_SAMPLE_PICTURES = 500
_SAMPLE_PER_CLASS = 20
_MAX_SAMPLE_PICTURES = 2000


def read_unlabelled_layout(data: OpenedData | SeveralSources, options: DataOptions) -> Layout:
    """Return a layout whose one split has every picture of the data, without any label that it may have."""
    sources = each_source(data)
    examples = [example for source in sources for example in list_all_pictures(source, options)]
    require(examples, f"There is no picture in {data}; give a folder or a table of them.")
    root = sources[0] if isinstance(sources[0], Path) else str(data)
    unlabelled = [replace(example, label="", labels=()) for example in examples]
    return Layout(splits={"train": ListedPictures(root, unlabelled)})


def prepare_unlabelled_data(layout: Layout, reader: Reader, classes: list[str], seed: int) -> TrainingData:
    """Return a readable sample of the pictures as the training data. There is nothing to validate on."""
    pictures = layout.splits["train"].as_listed()
    sample_size = min(max(_SAMPLE_PICTURES, _SAMPLE_PER_CLASS * len(classes)), _MAX_SAMPLE_PICTURES, len(pictures))
    sample = replace(pictures, examples=Random(seed).sample(pictures.examples, sample_size)).keep_readable(reader)
    require(sample, f"{pictures.root} has no readable picture{commonest_skip_reason(reader.skipped)}.")
    say(
        f"{len(classes):,} classes, from their names alone, adapted to {len(sample):,} of {len(pictures):,} pictures. "
        "No labels are read; if there are some, --words uses them too."
    )
    return TrainingData(
        train=sample,
        val=ListedPictures(pictures.root, []),
        test=None,
        val_is_drawn=False,
        encoder=LabelEncoder(classes, layout.task),
        fingerprints={"train": sample.fingerprint()},
        left_out={"skipped": reader.skipped, "unknown_classes": {}, "leaks": {}},
    )
