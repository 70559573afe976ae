"""Everything that the audit finds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sightsmith.curation.auditing.labels import Suspect, feature_rows, suspects, usual_values
from sightsmith.curation.auditing.oddities import oddities
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.copies import find_conflicts
from sightsmith.datasets.grouping.groups import COPIES, found_groups, settle
from sightsmith.datasets.grouping.signatures import examined, small_reader
from sightsmith.datasets.labels import Labels
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.base import Pictures
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.features.blend import Blend
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import frozen_network
from sightsmith.features.near_copies import copy_sets
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import WeightsUnavailable, require
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class Audit:
    result: dict[str, Any]  # as JSON
    examples: list[Example]  # the readable ones
    homes: list[str]  # the split of each
    copies: list[list[int]]  # the sets of true copies, without the near ones, as positions
    conflicts: list[list[int]]  # the parts of those that give one picture several labels


def examine(
    splits: dict[str, Pictures],
    task: Task,
    network: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    must_judge: bool,
    find_groups: bool,
) -> Audit:
    """`must_judge` makes it an error if the default weights cannot be had."""
    first = next(iter(splits.values()))
    reader = small_reader(decoding, first)
    examples, homes, unreadable = _read(splits, reader)
    settled = settle(examples, reader, find_groups, quiet=True)
    examples = settled.examples
    pictures = ListedPictures(first.root, examples, first.several)
    judge, extractor = _judge(pictures, network, hardware, decoding, must_judge)
    rows, views = feature_rows(examples, extractor) if extractor else (None, ())
    families = copy_sets(settled, extractor.means(rows) if extractor and rows is not None else None)
    near = sorted(set(map(tuple, families)) - set(map(tuple, settled.copies)))
    doubted, wrong = list[Suspect](), None
    if rows is None or len({example.answer for example in examples}) < 2:
        say("Labels are not judged: that takes two classes or values, and pretrained weights.")
    else:
        labels = Labels(sorted(pictures.class_counts()), task.fitted(usual_values(examples)))
        doubted, wrong = suspects(examples, Blend(labels, views), families, rows)

    def paths(chosen: Sequence[Sequence[int]]) -> list[list[str]]:
        return [[str(examples[index]) for index in family] for family in chosen]

    classed = ((home, example) for home, example in zip(homes, examples, strict=True) if example.value is None)
    counts = Counter((home, label) for home, example in classed for label in example.all_labels)
    result: dict[str, Any] = {
        "count": len(examples),
        "unreadable": list(unreadable),
        "errors": unreadable,
        "duplicates": paths(families),
        "exact_duplicates": paths([f for f in families if len({examples[i].digest for i in f}) == 1]),
        "near_duplicates": paths(near),
        "repeated_shots": [[*map(str, unit)] for unit in found_groups(examples) if unit[0].grouping_reason != COPIES],
        "across_splits": paths([f for f in families if len({homes[i] for i in f}) > 1]),
        "across_classes": paths([f for f in families if len({examples[i].answer for i in f}) > 1]),
        "label_issues": [suspect.to_json() for suspect in doubted],
        "labels_judged_by": None if wrong is None else judge,
        "wrong_labels": None if wrong is None else round(wrong),
        "classes": {
            label: {home: counts[home, label] for home in dict.fromkeys(homes)}
            for label in sorted({label for _, label in counts})
        },
        "oddities": oddities(examples, reader),
    }
    return Audit(result, examples, homes, settled.copies, find_conflicts(examples, settled.copies, reader))


def _read(splits: dict[str, Pictures], reader: Reader) -> tuple[list[Example], list[str], dict[str, str]]:
    """The readable examples, the split of each, and why the others cannot be read."""
    examples, homes, unreadable = [], [], {}
    for name, pictures in splits.items():
        for example, error in track(examined(pictures.listed().examples, reader), "Reading", len(pictures)):
            if error:
                unreadable[str(example)] = str(error)
            else:
                examples.append(example)
                homes.append(name)
    return examples, homes, unreadable


def _judge(
    pictures: ListedPictures, network: NetworkOptions, hardware: EngineOptions, decoding: DecodeOptions, needed: bool
) -> tuple[str | None, Extractor | None]:
    """The network whose features judge labels and near-copies, with its name."""
    if network.weights == "none" or len(pictures) < 2:
        return None, None
    try:
        return frozen_network(pictures, network, hardware, decoding)
    except WeightsUnavailable as error:
        if (network.model, network.weights) != ("auto", "auto"):
            raise
        require(
            not needed,
            f"--write needs weights to judge the labels, and none can be had ({error.reason}); give a local file "
            "with --weights PATH, or add --weights none to leave out only copies and unreadable files.",
        )
        warn(f"No weights can be had ({error.reason}); give a local file with --weights PATH.")
        return None, None
