"""`sightsmith evaluate`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sightsmith.classifier.ensemble import Ensemble
from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Predictor
from sightsmith.data.crops import check_crops
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.finding import check_columns, find_held_out
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Reading
from sightsmith.data.signatures import short_digest
from sightsmith.data.tables import Columns
from sightsmith.evaluation.scoring import score
from sightsmith.files import PathLike, read_json
from sightsmith.report.model_page import Subject, write_report
from sightsmith.report.pages import check_page
from sightsmith.training.run import Run


def evaluate(
    model: Predictor | PathLike | Sequence[PathLike],
    data: PathLike,
    *,
    crops: int = 1,
    exclude: PathLike | None = None,
    report: PathLike | None = None,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **columns: Any,
) -> dict[str, Any]:
    """Score a loaded model, a run, or several runs as an ensemble, on labelled pictures."""
    check_crops(crops)
    data, page = Path(data).expanduser(), Path(report).expanduser() if report else None
    if page:
        check_page(page, data)
    check_columns(Columns.parse(columns), data)
    reading = Reading(max_pixels=max_pixels, strict=strict, workers=workers)
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    predictor = model if isinstance(model, Predictor) else load(model)
    several = {"multi_label": True} if predictor.thresholds is not None else {}
    pictures = find_held_out(data, Columns.parse(columns | several))
    metrics, findings = score(predictor, pictures, reading, crops, exclusion)
    if page:
        subject = replace(_subject(predictor, pictures, exclusion), max_pixels=max_pixels)
        write_report(page, subject, predictor, metrics, findings)
    return metrics


def _subject(model: Predictor, pictures: Pictures, exclusion: Exclusion | None) -> Subject:
    """Whether the model has met these pictures is told by their content, from each run's record of its split."""
    folders = [member.folder for member in (model.members if isinstance(model, Ensemble) else [model])]
    runs = [Run(folder) for folder in folders if folder and Run(folder).split.exists()]
    records = [read_json(run.split).get("digests") for run in runs]
    name = " + ".join(folder.resolve().name for folder in folders if folder) or "Classifier"
    history = read_json(runs[0].history) if len(folders) == len(runs) == 1 and runs[0].history.exists() else []
    if len(runs) < len(folders) or not all(records):
        return Subject(name, pictures.root.name, "unknown", history)
    known = {part: {digest for record in records for digest in record[part]} for part in ("train", "val")}
    met = dict.fromkeys(known, 0)
    for example in pictures.in_order():
        with suppress(OSError):
            if not (exclusion and exclusion.covers(example)):
                digest = short_digest(example)
                for part in met:
                    met[part] += digest in known[part]
    return Subject(name, pictures.root.name, "met" if any(met.values()) else "new", history, met=met)
