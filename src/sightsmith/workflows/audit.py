"""`sightsmith audit`: what is wrong with the data, before any training. It changes no file."""

from collections import Counter
from pathlib import Path
from typing import Any

from sightsmith.auditing.labels import Suspect, suspects
from sightsmith.auditing.oddities import oddities
from sightsmith.console import say, track, warn
from sightsmith.data.copies import copies
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import check_columns, find_splits
from sightsmith.data.labels import Labels
from sightsmith.data.pictures import FilePictures
from sightsmith.data.preprocessing import TINY_SIDE, Preprocessing
from sightsmith.data.reader import Example, Reader, Reading
from sightsmith.data.signatures import examined
from sightsmith.data.tables import Columns
from sightsmith.engines.hardware import choose_device, to_device
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Runner
from sightsmith.errors import SightsmithError, WeightsUnavailable, require
from sightsmith.files import PathLike
from sightsmith.networks.creation import build
from sightsmith.networks.weights import load_weights
from sightsmith.report.audit_page import write_audit
from sightsmith.report.pages import check_page
from sightsmith.training.features import Extractor
from sightsmith.workflows.options import Options
from sightsmith.workflows.planning import spec_under
from sightsmith.workflows.starting_point import choose_start


def audit(
    data: PathLike,
    *,
    model: PathLike = "auto",
    weights: PathLike = "auto",
    size: int | str | None = None,
    report: PathLike | None = None,
    device: str | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **columns: Any,
) -> dict[str, Any]:
    """Labels are judged on the features of `model`; with `weights="none"` they are not judged."""
    data, page = Path(data).expanduser(), Path(report).expanduser() if report else None
    if page:
        check_page(page, data)
    asked = {"model": model, "weights": weights, "size": size, "device": device, "engine": engine}
    options = Options.parse({**asked, "tune": "head", "max_pixels": max_pixels, "workers": workers, "cache_mb": 0})
    check_columns(layout := Columns.parse(columns), data)
    examples, homes, unreadable = _read(data, layout, options.reading)
    families = copies(examples)
    doubted, judge = _judge_labels(FilePictures(data, examples), families, options)

    def paths(chosen: list[list[int]]) -> list[list[str]]:
        return [[str(examples[index]) for index in family] for family in chosen]

    counts = Counter((home, label) for home, e in zip(homes, examples, strict=True) for label in e.all_labels)
    result = {
        "count": len(examples),
        "unreadable": list(unreadable),
        "errors": unreadable,
        "duplicates": paths(families),
        "exact_duplicates": paths([f for f in families if len({examples[i].digest for i in f}) == 1]),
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
        write_audit(page, data.resolve().name, result, max_pixels)
    return result


def _read(data: Path, columns: Columns, reading: Reading) -> tuple[list[Example], list[str], dict[str, str]]:
    """The readable examples, the split of each, and why the others cannot be read."""
    reader, examples, homes, unreadable = Reader(Preprocessing(size=(48, 48)), reading), [], [], {}
    for name, pictures in find_splits(data, columns).items():
        require(
            isinstance(pictures, FilePictures), f"{data} holds shards; audit the folder that they were packed from."
        )
        for example, error in track(examined(pictures.in_order(), reader), "Reading", len(pictures)):
            if error:
                unreadable[str(example)] = str(error)
            else:
                examples.append(example)
                homes.append(name)
    return examples, homes, unreadable


def _judge_labels(
    pictures: FilePictures, families: list[list[int]], options: Options
) -> tuple[list[Suspect], str | None]:
    classes = sorted(pictures.class_counts())
    if options.weights == "none" or len(classes) < 2:
        say("Labels are not judged: that takes two classes and pretrained weights.")
        return [], None
    typical = pictures.typical_size(options.max_pixels) or (1, 1)
    if max(typical) <= TINY_SIDE and options.size is None and (options.model, options.weights) == ("auto", "auto"):
        options = Options.parse({**options.given(), "size": TINY_SIDE})  # more pixels would cost much and show little
    try:
        start = choose_start(options, typical, lambda _: None)
    except WeightsUnavailable as error:
        if (options.model, options.weights) != ("auto", "auto"):
            raise
        warn(f"Labels are not judged: no weights can be had ({error.reason}); give a local file with --weights PATH.")
        return [], None
    if start.file is None:
        raise SightsmithError(f"{start.name} has no public weights to judge labels with; give --weights.")
    spec = spec_under(None, start.spec)  # as train builds it, which so finds these features in the cache
    network = build(spec, len(classes))
    load_weights(network, spec, start.file)
    network.use_transfer_head(network.trunk.transfer_taps, len(classes))
    compute = options.compute(choose_device(options.device, options.engine))
    program = Program(Features(to_device(network, compute.device).eval()), spec, start.preprocessing)
    extractor = Extractor(Runner(program, compute), Reader(start.preprocessing, options.reading), on_disk=True)
    return suspects(pictures.examples, Labels(classes, pictures.multi_label), families, extractor), start.name
