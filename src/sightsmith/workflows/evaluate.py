"""`sightsmith evaluate`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from sightsmith.arguments import public
from sightsmith.classifier.ensemble import Ensemble
from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Predictor
from sightsmith.data.crops import check_crops
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.finding import Data, check_columns, find_held_out, open_data
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.signatures import short_digest
from sightsmith.data.sources.base import Pictures
from sightsmith.data.sources.tables import Columns, DataKeywords
from sightsmith.evaluation.scoring import score
from sightsmith.files import PathLike, read_json
from sightsmith.report.model_page import Subject, write_report
from sightsmith.report.pages import check_page
from sightsmith.training.run_dir import RunDir


@public
def evaluate(
    model: Predictor | PathLike | Sequence[PathLike],
    data: Data,
    *,
    crops: int = 1,
    exclude: PathLike | None = None,
    report: PathLike | None = None,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **columns: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Score a model on labelled pictures, and return the metrics that `sightsmith evaluate --json` prints.

    Args:
        model: A loaded model, a run or an exported file. Several are scored as an ensemble.
        data: Labelled pictures, in any form that `train` takes. Of splits, test/ is taken, or else val/.
        crops: The number of views to average for each picture: 1, 2, 12 or 144.
        exclude: A file that lists pictures to leave out.
        report: An HTML file to write the report to.
        strict: Stop at an unreadable file or an unknown class.
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    check_crops(crops)
    opened, page = open_data(data), Path(report).expanduser() if report else None
    if page:
        check_page(page, opened)
    check_columns(Columns.parse(columns), opened)
    decoding = DecodeOptions(max_pixels=max_pixels, strict=strict, workers=workers)
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    predictor = model if isinstance(model, Predictor) else load(model)
    pictures = find_held_out(opened, Columns.parse(columns).for_task(predictor.task))
    metrics, findings = score(predictor, pictures, decoding, crops, exclusion)
    if page:
        subject = replace(_subject(predictor, pictures, exclusion), max_pixels=max_pixels)
        write_report(page, subject, predictor, metrics, findings)
    return metrics


def _subject(model: Predictor, pictures: Pictures, exclusion: Exclusion | None) -> Subject:
    """Whether the model has met these pictures is told by their content, from each run's record of its split."""
    folders = [member.folder for member in (model.members if isinstance(model, Ensemble) else [model])]
    runs = [RunDir(folder) for folder in folders if folder and RunDir(folder).split.exists()]
    records = [read_json(run.split).get("digests") for run in runs]
    name = " + ".join(folder.resolve().name for folder in folders if folder) or "Classifier"
    history = read_json(runs[0].history) if len(folders) == len(runs) == 1 and runs[0].history.exists() else []
    if len(runs) < len(folders) or not all(records):
        return Subject(name, pictures.title, "unknown", history)
    known = {part: {digest for record in records for digest in record[part]} for part in ("train", "val")}
    met = dict.fromkeys(known, 0)
    for example in pictures.in_order():
        with suppress(OSError):
            if not (exclusion and exclusion.covers(example)):
                digest = short_digest(example)
                for part in met:
                    met[part] += digest in known[part]
    return Subject(name, pictures.title, "met" if any(met.values()) else "new", history, met=met)
