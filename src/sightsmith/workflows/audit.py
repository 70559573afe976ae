"""`sightsmith audit`: what is wrong with the data, before any training. It changes no picture."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from sightsmith.arguments import public
from sightsmith.auditing.cleaning import write_clean
from sightsmith.auditing.copy_sets import copy_sets
from sightsmith.auditing.labels import Suspect, feature_rows, suspects
from sightsmith.auditing.oddities import oddities
from sightsmith.console import say, warn
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Data, check_table_flags, open_data, read_layout
from sightsmith.data.label_table import check_files
from sightsmith.data.labels import Labels
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions, Example
from sightsmith.data.signatures import examined_for_copies
from sightsmith.data.sources.base import Pictures
from sightsmith.data.sources.listed import ListedPictures
from sightsmith.errors import WeightsUnavailable, require
from sightsmith.files import PathLike
from sightsmith.networks.network import Spec
from sightsmith.outputs import output_file, output_path
from sightsmith.report.audit_page import write_audit
from sightsmith.schema import Size
from sightsmith.training.config import Config
from sightsmith.training.frozen import frozen_network


@public
def audit(
    data: Data,
    *,
    model: PathLike | dict[str, Any] | Spec = "auto",
    weights: PathLike | None = "auto",
    size: int | str | Size | None = None,
    report: PathLike | None = None,
    write: PathLike | None = None,
    device: str | torch.device | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Find unreadable files, copies, doubtful labels and oddities. Returns what `sightsmith audit --json` prints.

    Args:
        data: Pictures in any form that `train` takes, or a folder without labels.
        model: The network whose features judge the labels.
        weights: Its weights: "auto", a file, a run or `hf:REPO`. With "none", labels are not judged.
        size: The network's input: one side, or (height, width).
        report: An HTML file to write the findings to.
        write: A new CSV file for `train`, without unreadable files, copies and the labels most surely wrong.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    opened = open_data(data)
    inputs = opened, reading.get("pictures")
    page = output_file(report, "--report", ".html .htm", *inputs) if report else None
    if write:
        require(not output_path(write, "--write", *inputs).exists(), f"{write} exists; give --write another file.")
    table = output_file(write, "--write", ".csv", *inputs) if write else None
    asked = {"model": model, "weights": weights, "size": size, "device": device, "engine": engine}
    config = Config.parse({**asked, "tune": "head", "max_pixels": max_pixels, "workers": workers, "cache_mb": 0})
    layout = read_layout(opened, options := DataOptions.from_keywords(reading), need_labels=False)
    check_table_flags(options, layout)
    layout.announce(notes=layout.from_table)
    splits = layout.splits or {
        "unlabelled": ListedPictures(opened if isinstance(opened, Path) else "", layout.unlabelled)
    }
    splits = {name: pictures.listed() for name, pictures in splits.items()}
    if table:
        check_files((example for pictures in splits.values() for example in pictures.in_order()), "--write")
    first = next(iter(splits.values()))
    examples, homes, unreadable = _read(splits, config.decoding)
    pictures = ListedPictures(first.root, examples, first.task)
    rows, judge = _features(pictures, config, needed=bool(table))
    families, alike = copy_sets(examples, rows)
    near = sorted(set(map(tuple, families)) - set(map(tuple, alike)))
    labels, doubted, wrong = Labels(sorted(pictures.class_counts()), first.task), list[Suspect](), None
    if rows is None or len(labels.classes) < 2:
        say("Labels are not judged: that takes two classes and pretrained weights.")
    else:
        doubted, wrong = suspects(examples, labels, families, rows)

    def paths(chosen: Sequence[Sequence[int]]) -> list[list[str]]:
        return [[str(examples[index]) for index in family] for family in chosen]

    counts = Counter((home, label) for home, e in zip(homes, examples, strict=True) for label in e.all_labels)
    result: dict[str, Any] = {
        "count": len(examples),
        "unreadable": list(unreadable),
        "errors": unreadable,
        "duplicates": paths(families),
        "exact_duplicates": paths([f for f in families if len({examples[i].digest for i in f}) == 1]),
        "near_duplicates": paths(near),
        "across_splits": paths([f for f in families if len({homes[i] for i in f}) > 1]),
        "across_classes": paths([f for f in families if len({examples[i].all_labels for i in f}) > 1]),
        "label_issues": [suspect.to_json() for suspect in doubted],
        "labels_judged_by": None if wrong is None else judge,
        "wrong_labels": None if wrong is None else round(wrong),
        "classes": {
            label: {home: counts[home, label] for home in dict.fromkeys(homes)}
            for label in sorted({label for _, label in counts})
        },
        "oddities": oddities(examples, max_pixels),
    }
    if table:
        result["written"] = write_clean(table, examples, homes, result, paths(alike))
    if page:
        name = opened.resolve().name if isinstance(opened, Path) else first.title
        write_audit(
            page, name, result, {str(e): (e, home) for e, home in zip(examples, homes, strict=True)}, max_pixels
        )
    return result


def _read(splits: dict[str, Pictures], decoding: DecodeOptions) -> tuple[list[Example], list[str], dict[str, str]]:
    """The readable examples, the split of each, and why the others cannot be read."""
    examples, homes, unreadable = [], [], {}
    for name, pictures in splits.items():
        for example, error in examined_for_copies(pictures.listed().examples, decoding):
            if error:
                unreadable[str(example)] = str(error)
            else:
                examples.append(example)
                homes.append(name)
    return examples, homes, unreadable


def _features(pictures: ListedPictures, config: Config, needed: bool) -> tuple[np.ndarray | None, str | None]:
    """The rows that labels and near-copies are judged by, and the name of their network."""
    if config.weights == "none" or len(pictures) < 2:
        return None, None
    try:
        name, extractor = frozen_network(pictures, config)
    except WeightsUnavailable as error:
        if (config.model, config.weights) != ("auto", "auto"):
            raise
        require(
            not needed,
            f"--write needs weights to judge the labels, and none can be had ({error.reason}); give a local file "
            "with --weights PATH, or add --weights none to leave out only copies and unreadable files.",
        )
        warn(f"No weights can be had ({error.reason}); give a local file with --weights PATH.")
        return None, None
    return feature_rows(pictures.examples, extractor), name
