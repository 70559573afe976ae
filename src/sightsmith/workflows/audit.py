"""`sightsmith audit`: what is wrong with the data, before any training. It changes no file."""

from collections import Counter
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from sightsmith.arguments import public
from sightsmith.auditing.labels import feature_rows, suspects
from sightsmith.auditing.oddities import oddities
from sightsmith.classifier.card import Card
from sightsmith.console import say, warn
from sightsmith.data import copies
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Data, find_splits, open_data
from sightsmith.data.labels import Labels
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions, Example, Reader
from sightsmith.data.signatures import examined_for_copies
from sightsmith.data.sources.base import Pictures
from sightsmith.data.sources.listed import ListedPictures
from sightsmith.engines.hardware import choose_device
from sightsmith.errors import SightsmithError, WeightsUnavailable
from sightsmith.features.extractor import Extractor
from sightsmith.features.near_copies import near_copies
from sightsmith.files import PathLike
from sightsmith.networks.creation import build
from sightsmith.networks.network import Spec
from sightsmith.networks.weights import load_weights
from sightsmith.report.audit_page import write_audit
from sightsmith.report.pages import check_page
from sightsmith.schema import Size
from sightsmith.training.backbone import choose_backbone
from sightsmith.training.budget import Budget, ladder_limit
from sightsmith.training.config import Config


@public
def audit(
    data: Data,
    *,
    model: PathLike | dict[str, Any] | Spec = "auto",
    weights: PathLike | None = "auto",
    size: int | str | Size | None = None,
    report: PathLike | None = None,
    device: str | torch.device | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Find unreadable files, copies, doubtful labels and oddities. Returns what `sightsmith audit --json` prints.

    Args:
        data: Labelled pictures, in any form that `train` takes.
        model: The network whose features judge the labels.
        weights: Its weights: "auto", a file, a run or `hf:REPO`. With "none", labels are not judged.
        size: The network's input: one side, or (height, width).
        report: An HTML file to write the findings to.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    opened, page = open_data(data), Path(report).expanduser() if report else None
    if page:
        check_page(page, opened)
    asked = {"model": model, "weights": weights, "size": size, "device": device, "engine": engine}
    config = Config.parse({**asked, "tune": "head", "max_pixels": max_pixels, "workers": workers, "cache_mb": 0})
    splits = find_splits(opened, DataOptions.from_keywords(reading))
    first = next(iter(splits.values()))
    examples, homes, unreadable = _read(splits, config.decoding)
    pictures = ListedPictures(first.root, examples, first.task)
    rows, judge = _features(pictures, config)
    pairs = copies.copy_pairs(examples)
    alike = {tuple(family) for family in copies.families(len(examples), pairs) if len(family) > 1}
    joined = copies.families(len(examples), pairs + ([] if rows is None else near_copies(rows))) if examples else []
    families = [family for family in joined if len(family) > 1]
    doubted = (
        [] if rows is None else suspects(examples, Labels(sorted(pictures.class_counts()), first.task), families, rows)
    )

    def paths(chosen: list[list[int]]) -> list[list[str]]:
        return [[str(examples[index]) for index in family] for family in chosen]

    counts = Counter((home, label) for home, e in zip(homes, examples, strict=True) for label in e.all_labels)
    result = {
        "count": len(examples),
        "unreadable": list(unreadable),
        "errors": unreadable,
        "duplicates": paths(families),
        "exact_duplicates": paths([f for f in families if len({examples[i].digest for i in f}) == 1]),
        "near_duplicates": paths([f for f in families if tuple(f) not in alike]),
        "across_splits": paths([f for f in families if len({homes[i] for i in f}) > 1]),
        "across_classes": paths([f for f in families if len({examples[i].all_labels for i in f}) > 1]),
        "label_issues": [suspect.to_json() for suspect in doubted],
        "labels_judged_by": judge,
        "classes": {
            label: {home: counts[home, label] for home in dict.fromkeys(homes)}
            for label in sorted({label for _, label in counts})
        },
        "oddities": oddities(examples, max_pixels),
    }
    if page:
        write_audit(
            page,
            opened.resolve().name if isinstance(opened, Path) else first.title,
            result,
            {str(e): e.source for e in examples},
            max_pixels,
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


def _features(pictures: ListedPictures, config: Config) -> tuple[np.ndarray | None, str | None]:
    """The rows that labels and near-copies are judged by, and the name of their network."""
    classes = sorted(pictures.class_counts())
    if config.weights == "none" or len(classes) < 2:
        say("Labels are not judged: that takes two classes and pretrained weights.")
        return None, None
    compute = config.compute(choose_device(config.device, config.engine))
    typical = pictures.typical_size(config.max_pixels)
    try:
        backbone = choose_backbone(config, typical, ladder_limit(Budget(None, 0), compute, len(pictures), len(classes)))
    except WeightsUnavailable as error:
        if (config.model, config.weights) != ("auto", "auto"):
            raise
        warn(f"Labels are not judged: no weights can be had ({error.reason}); give a local file with --weights PATH.")
        return None, None
    if backbone.file is None:
        raise SightsmithError(f"{backbone.name} has no public weights to judge labels with; give --weights.")
    spec = backbone.spec.for_training(None, auxiliary_heads=False)  # as `train` builds it, so both share the cache
    network = build(spec, len(classes))
    load_weights(network, spec, backbone.file)
    network.use_transfer_head(network.trunk.transfer_taps, len(classes))
    card = Card(backbone.name, spec, classes, backbone.preprocessing)
    extractor = Extractor(card, network, compute, Reader(backbone.preprocessing, config.decoding), on_disk=True)
    return feature_rows(pictures.examples, extractor), backbone.name
